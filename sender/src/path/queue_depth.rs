//! How much the path's queue is known to hold.

use std::time::Duration;

use tracing_flow_core::Timestamp;

/// How quickly the longest wait is forgotten, and for how long an overflow is remembered.
const WAIT_MEMORY: Duration = Duration::from_secs(1);
const OVERFLOW_MEMORY: Duration = Duration::from_secs(10);

/// The share of a queue that has been seen which a burst may take. Bursts make waits of their own,
/// so it is well below one.
const BURST_SHARE: f64 = 0.4;

/// The share of a queue that has overflowed which may be filled.
const SAFE_SHARE: f64 = 0.7;

#[derive(Debug, Default)]
pub(super) struct QueueDepth {
    longest_wait: Duration,
    updated: Timestamp,
    /// The wait at which packets were dropped, and when.
    overflow: Option<(Duration, Timestamp)>,
}

impl QueueDepth {
    pub(super) fn on_wait(&mut self, now: Timestamp, wait: Duration) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        let fade = (-elapsed.div_duration_f64(WAIT_MEMORY)).exp();
        self.longest_wait = self.longest_wait.mul_f64(fade).max(wait);
        self.overflow.take_if(|overflow| now - overflow.1 > OVERFLOW_MEMORY);
    }

    /// Notes that packets were lost while others had this `wait`.
    pub(super) fn on_overflow(&mut self, now: Timestamp, wait: Duration) {
        self.overflow = Some((self.overflow.map_or(wait, |(before, _)| before.max(wait)), now));
    }

    /// How far a burst may run ahead of the link, where other flows keep a `standing` queue.
    pub(super) fn for_burst(&self, standing: Duration) -> Duration {
        match self.overflow {
            Some(_) => Duration::ZERO,
            None => (self.longest_wait + standing).mul_f64(BURST_SHARE),
        }
    }

    /// The longest queue that loses nothing, as far as is known.
    pub(super) fn safe(&self) -> Duration {
        self.overflow.map_or(Duration::MAX, |(wait, _)| wait.mul_f64(SAFE_SHARE))
    }
}
