//! What the sender learns of the path, which all of a session's streams share.

mod base_delay;
mod capacity;
mod datagram_size;
mod in_flight;
mod loss;
mod pacer;
mod parity;
mod queue_depth;
mod ramp;
mod rate_control;
mod round_trip;

use std::ops::RangeInclusive;
use std::time::Duration;

use castflow_link::SAFE_DATAGRAM;
use castflow_wire::Bitrate;
use tracing_flow_core::Timestamp;

use self::datagram_size::DatagramSize;
pub(crate) use self::in_flight::Mark;
pub(crate) use self::loss::Tally;
use self::pacer::Pacer;
pub(crate) use self::rate_control::Forecast;
use self::rate_control::RateControl;
use self::round_trip::RoundTrip;

/// What IP and UDP add to a datagram.
const HEADERS: usize = 28;

const MAX_PROBE_DELAY: Duration = Duration::from_millis(40);

#[derive(Debug)]
pub(crate) struct Path {
    pub(crate) round_trip: RoundTrip,
    pub(crate) rate: RateControl,
    pub(crate) pacer: Pacer,
    pub(crate) datagram_size: DatagramSize,
    /// What a datagram takes of a link besides its own bytes.
    pub(crate) overhead: usize,
    /// Whether the receiver's reports count packets, as those of a stock receiver should.
    pub(crate) counts_packets: bool,
    /// As of the latest call that knew the time.
    pub(crate) forecast: Forecast,
}

impl Path {
    /// A path of which nothing is known yet, for streams of `offered` in all.
    pub(crate) fn new(
        now: Timestamp,
        offered: Bitrate,
        sizes: RangeInclusive<usize>,
        ack_delay: Duration,
    ) -> Self {
        let rate = RateControl::new(now, offered, ack_delay);
        Self {
            round_trip: RoundTrip::default(),
            pacer: Pacer::new(rate.pacing(now)),
            forecast: rate.forecast(now, 0),
            rate,
            counts_packets: false,
            // A link that wraps datagrams offers that much less than the safe size.
            overhead: HEADERS + SAFE_DATAGRAM.saturating_sub(*sizes.start()),
            datagram_size: DatagramSize::new(sizes),
        }
    }

    /// Charges `count` datagrams from `first` on, of `len` bytes in all, to the budget. Returns
    /// what they take of a link.
    pub(crate) fn on_sent(&mut self, now: Timestamp, first: Mark, count: u16, len: usize) -> usize {
        let bytes = len + usize::from(count) * self.overhead;
        self.rate.on_sent(now, first, count, bytes);
        bytes
    }

    /// Whether a datagram of nothing but padding would hold no frame up for long.
    pub(crate) fn has_room_for_probe(&self) -> bool {
        let takes = self.rate.capacity().map(|it| it.time_for(self.datagram_size.get()));
        takes.is_some_and(|takes| self.forecast.wait + takes < MAX_PROBE_DELAY)
    }

    /// Acts on all that a datagram of feedback has shown.
    pub(crate) fn on_feedback_end(&mut self, now: Timestamp) {
        self.rate.on_feedback_end(now, self.counts_packets);
        self.pacer.set_rate(now, self.rate.pacing(now), self.rate.proven_queue(now));
    }
}
