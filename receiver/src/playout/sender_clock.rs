use std::time::Duration;

use castflow_wire::NtpTime;
use castflow_wire::rtcp::Echo;
use tracing_flow_core::{ClockEstimator, Crossing, Side, Timestamp};

/// Once frames play, the offset in use follows the estimate by at most one part in this many:
/// too slowly to hear, and ten times faster than crystals drift.
const SLEW: i64 = 500;

/// An error this large is put right at once.
const JUMP_NANOS: u64 = 100_000_000;

/// No datagram is this late or early, so the sender's clock has been set.
const CLOCK_SET_NANOS: u64 = 30_000_000_000;

/// Puts the sender's times on this host's clock.
///
/// A stock sender never echoes the receiver's reports. The path's delay then passes for part of
/// the clocks' offset, and frames play that much later, as on any Cast device.
#[derive(Debug, Default)]
pub(crate) struct SenderClock {
    estimator: ClockEstimator,
    /// Nanoseconds by which this host's clock is ahead, and when that was last brought up to date.
    offset: i64,
    updated: Option<Timestamp>,
    round_trip: Option<Duration>,
    /// Whether a frame has been delivered, so that a sudden change would show.
    pub(crate) in_use: bool,
}

impl SenderClock {
    /// Takes a sender report stamped `sent`, with the echo that came with it.
    pub(crate) fn on_report(&mut self, now: Timestamp, sent: Timestamp, echo: Option<Echo>) {
        if now.nanos_since(sent).abs_diff(self.offset) > CLOCK_SET_NANOS {
            self.estimator = ClockEstimator::default();
        }
        self.estimator.add(Crossing { from: Side::Sender, sent, arrived: now });
        let was_one_way = self.round_trip.is_none();
        if let Some(echo) = echo
            && let Some(round_trip) = echo.round_trip(NtpTime::from_nanos(now.nanos()))
        {
            let held = Duration::from(echo.held);
            let (sent, arrived) = (now - round_trip - held, sent - held);
            self.estimator.add(Crossing { from: Side::Receiver, sent, arrived });
            self.round_trip =
                Some(self.round_trip.map_or(round_trip, |it| (it * 7 + round_trip) / 8));
        }
        let Some(estimate) = self.estimator.at(sent) else { return };
        let error = estimate.offset.saturating_sub(self.offset);
        let most = now.nanos_since(self.updated.replace(now).unwrap_or(now)).max(0) / SLEW;
        let learnt_the_path = was_one_way && self.round_trip.is_some();
        self.offset = match !self.in_use || learnt_the_path || error.unsigned_abs() > JUMP_NANOS {
            true => estimate.offset,
            false => self.offset.saturating_add(error.clamp(-most, most)),
        };
    }

    pub(crate) fn to_local(&self, sender_time: Timestamp) -> Timestamp {
        sender_time.shifted(self.offset)
    }

    /// The smoothed round-trip time, if the sender echoes reports.
    pub(crate) fn round_trip(&self) -> Option<Duration> {
        self.round_trip
    }
}
