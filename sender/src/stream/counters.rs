//! What a stream has sent, as advice to its encoder and as counters in the trace.

use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow::Timestamp;

use super::Stream;
use crate::Event;
use crate::path::Path;

const INTERVAL: Duration = Duration::from_millis(250);

/// Encoders reconfigure for a new bitrate, so smaller changes than this are not announced.
const NOTABLE_CHANGE: f64 = 0.05;

/// The share of a full packet on the link that is payload.
const PAYLOAD_SHARE: f64 = 0.955;

#[derive(Debug, Default)]
pub(super) struct Counters {
    since: Option<Timestamp>,
    /// Bytes on the link since then, for frames' first transmission and for repairs.
    media: usize,
    repairs: usize,
    /// Repair bytes for each media byte, smoothed.
    overhead: f64,
    retransmitted: u64,
    parity: u64,
    announced: Option<Bitrate>,
}

impl Counters {
    pub(super) fn count_media(&mut self, bytes: usize) {
        self.media += bytes;
    }

    pub(super) fn count_repair(&mut self, bytes: usize, retransmitted: u64, parity: u64) {
        self.repairs += bytes;
        self.retransmitted += retransmitted;
        self.parity += parity;
    }
}

impl Stream {
    /// What its encoder should aim for, where the stream may take `budget` of the link.
    /// Repairs count against the budget, and against the bitrate that was offered.
    pub(crate) fn target(&self, budget: Bitrate) -> Bitrate {
        let allowed = budget.scaled(PAYLOAD_SHARE).min(self.offered());
        let least = Bitrate::from_bps(50_000).min(self.offered());
        allowed.scaled(1.0 / (1.0 + self.counters.overhead)).max(least)
    }

    /// What it takes of the link if it keeps to its offer.
    pub(crate) fn demand(&self) -> Bitrate {
        self.offered().scaled((1.0 + self.counters.overhead) / PAYLOAD_SHARE)
    }

    /// Packets sent in all, those that were retransmissions, and those that were parity.
    pub(crate) fn packet_counts(&self) -> [u64; 3] {
        [self.packetiser.packets_sent, self.counters.retransmitted, self.counters.parity]
    }

    /// Tells the embedder and the trace what has changed.
    pub(crate) fn publish(&mut self, now: Timestamp, target: Bitrate, path: &Path) {
        let change = |before: Bitrate| (target.bps() as f64 / before.bps() as f64 - 1.0).abs();
        if self.is_video() && self.counters.announced.is_none_or(|it| change(it) > NOTABLE_CHANGE) {
            self.counters.announced = Some(target);
            self.window.tell(Event::TargetBitrate(target));
        }
        let elapsed = now - *self.counters.since.get_or_insert(now);
        if elapsed < INTERVAL || self.counters.media == 0 {
            return;
        }
        let (media, repairs) = (self.counters.media, self.counters.repairs);
        let overhead = repairs as f64 / media as f64;
        self.counters.overhead += (overhead.min(1.0) - self.counters.overhead) / 4.0;
        (self.counters.since, self.counters.media, self.counters.repairs) = (Some(now), 0, 0);
        let kbps = |rate: Bitrate| rate.bps() as f64 / 1e3;
        let of_path = |value: Option<f64>| value.filter(|_| self.measures_path);
        let counters = [
            ("bitrate_kbps", Some(kbps(Bitrate::of(media + repairs, elapsed)))),
            ("frames_in_flight", Some(self.window.in_flight as f64)),
            ("overhead_percent", Some(overhead * 100.0)),
            ("target_bitrate_kbps", self.is_video().then(|| kbps(target))),
            ("rtt_ms", of_path(path.round_trip.measured().map(|rtt| rtt.as_secs_f64() * 1e3))),
            ("loss_percent", of_path(path.loss.share().map(|share| share * 100.0))),
        ];
        for (name, value) in counters {
            value.into_iter().for_each(|value| self.window.flow.counter(now, name, value));
        }
    }
}
