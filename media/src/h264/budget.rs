use std::time::Duration;

use castflow::{Bitrate, Timestamp};

/// Bits over the target are paid back over about this long.
const PAYBACK: Duration = Duration::from_millis(200);

/// Pictures are skipped while the bits over the target would take longer than this to send.
const MAX_DEBT: Duration = Duration::from_millis(250);

/// Bits that were not used can be used later, up to those of this long.
const MAX_CREDIT: Duration = Duration::from_millis(50);

/// A leaky bucket that says how large each frame may be.
#[derive(Debug)]
pub(super) struct Budget {
    interval: Duration,
    /// The bits that have been made beyond what the target allowed.
    debt: f64,
    updated: Option<Timestamp>,
}

impl Budget {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, debt: 0.0, updated: None }
    }

    /// The bits for a frame that was `captured` then, unless it should be skipped.
    pub(super) fn next_frame(&mut self, captured: Timestamp, target: Bitrate) -> Option<f64> {
        let bits_in = |span: Duration| target.bps() as f64 * span.as_secs_f64();
        let elapsed = self.updated.replace(captured).map_or(self.interval, |last| captured - last);
        // What was owed at a higher target has long been sent, or lost.
        let debt = self.debt.min(bits_in(2 * MAX_DEBT + elapsed)) - bits_in(elapsed);
        self.debt = debt.max(-bits_in(MAX_CREDIT + self.interval));
        let owed = self.debt + bits_in(self.interval);
        let share = 1.0 - owed / bits_in(PAYBACK.max(self.interval)).max(1.0);
        (self.debt < bits_in(MAX_DEBT)).then(|| bits_in(self.interval) * share.max(0.3))
    }

    pub(super) fn spend(&mut self, bits: f64) {
        self.debt += bits;
    }
}
