//! What a stream has sent, as advice to its encoder and as counters in the trace.

use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow_core::{Flow, Timestamp};

use super::send_queue::Load;

const INTERVAL: Duration = Duration::from_millis(250);

/// Encoders reconfigure for a new bitrate, so smaller changes than this are not announced.
const NOTABLE_CHANGE: f64 = 0.05;

#[derive(Debug, Default)]
pub(super) struct Counters {
    since: Option<Timestamp>,
    /// Bytes on the link since then, for frames' first transmission and for repairs.
    media: usize,
    repairs: usize,
    /// Repair bytes for each media byte, smoothed.
    pub(super) overhead: f64,
    /// What it took of the link in the latest interval.
    pub(super) load: Option<Bitrate>,
    pub(super) retransmitted: u64,
    pub(super) parity: u64,
    announced: Option<Bitrate>,
}

impl Counters {
    pub(super) fn count(&mut self, load: Load, packets: u16, bytes: usize) {
        match load {
            Load::Media => return self.media += bytes,
            Load::Parity => self.parity += u64::from(packets),
            Load::Repair(_) => self.retransmitted += u64::from(packets),
        }
        self.repairs += bytes;
    }

    pub(super) fn has_announced(&self) -> bool {
        self.announced.is_some()
    }

    /// Whether `target` is worth telling the encoder of. If so, it counts as told.
    pub(super) fn is_news(&mut self, target: Bitrate) -> bool {
        let change = |before: Bitrate| (target.bps() as f64 / before.bps() as f64 - 1.0).abs();
        let is_news = self.announced.is_none_or(|before| change(before) > NOTABLE_CHANGE);
        if is_news {
            self.announced = Some(target);
        }
        is_news
    }

    /// Ends the interval if it is time, and traces its figures. Returns whether it was.
    pub(super) fn sample(&mut self, now: Timestamp, flow: Flow) -> bool {
        let elapsed = now - *self.since.get_or_insert(now);
        if elapsed < INTERVAL {
            return false;
        } else if self.media == 0 {
            self.load = Some(Bitrate::from_bps(0));
            return false;
        }
        let (media, repairs) = (std::mem::take(&mut self.media), std::mem::take(&mut self.repairs));
        let (overhead, load) =
            (repairs as f64 / media as f64, Bitrate::of(media + repairs, elapsed));
        self.overhead += (overhead.min(1.0) - self.overhead) / 4.0;
        (self.since, self.load) = (Some(now), Some(load));
        flow.counter(now, "bitrate_kbps", load.bps() as f64 / 1e3);
        flow.counter(now, "overhead_percent", overhead * 100.0);
        true
    }
}
