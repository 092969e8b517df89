use std::time::Duration;

use tracing_flow_core::Timestamp;

use super::{PERIODS, PacingMode, Work, refreshes_for};
use crate::recent_peak::RecentPeak;

/// Each decision rests on this long a run of frames.
const WINDOW: Duration = Duration::from_secs(2);

/// More than one frame in this many over its time is reason to slow down.
const TOLERATED: usize = 10;

/// What work must have to spare.
const SPARE: Duration = Duration::from_millis(1);

/// The most frames that one decision looks at.
const MAX_SAMPLES: usize = 2048;

/// Chooses the swap interval, and whether to pipeline, from the work that frames need.
#[derive(Debug)]
pub(super) struct SwapInterval {
    mode: PacingMode,
    pub(super) pipelined: bool,
    /// The time that each frame must be given. As a time, it outlasts a change of refresh rate.
    pub(super) needed: Duration,
    total: RecentPeak,
    window: Vec<Work>,
    window_began: Timestamp,
}

impl SwapInterval {
    pub(super) fn new(mode: PacingMode) -> Self {
        Self {
            mode,
            pipelined: mode != PacingMode::AutoPipelining,
            needed: Duration::ZERO,
            total: RecentPeak::new(WINDOW * 5),
            window: Vec::new(),
            window_began: Timestamp::MIN,
        }
    }

    /// The swap interval, for a stream whose frames lie `natural` refreshes apart.
    pub(super) fn refreshes(&self, period: Duration, natural: u32) -> u32 {
        match self.mode {
            PacingMode::Fixed(refreshes) => refreshes.get().min(1000),
            _ => refreshes_for(self.needed, period).max(natural),
        }
    }

    /// How long before the latch work must start, at a swap interval that lasts `interval`.
    pub(super) fn time_for_work(&self, interval: Duration) -> Duration {
        if self.pipelined { 2 * interval } else { self.total.get() + SPARE }
    }

    pub(super) fn add(&mut self, now: Timestamp, work: Work, period: Duration, natural: u32) {
        let [decode, render] = [work.decode, work.render].map(|it| it.min(*PERIODS.end()));
        self.total.add(now, decode + render);
        if self.window.is_empty() {
            self.window_began = now;
        }
        self.window.push(Work { decode, render });
        if now - self.window_began >= WINDOW || self.window.len() == MAX_SAMPLES {
            if !matches!(self.mode, PacingMode::Fixed(_)) {
                self.decide(period, natural);
            }
            self.window.clear();
        }
    }

    fn decide(&mut self, period: Duration, natural: u32) {
        let sorted = |of: fn(&Work) -> Duration| {
            let mut times: Vec<_> = self.window.iter().map(of).collect();
            times.sort_unstable_by(|a, b| b.cmp(a));
            (times[0], times[times.len() / TOLERATED])
        };
        let (longest_stage, usual_stage) = sorted(|work| work.decode.max(work.render));
        let (_, usual_total) = sorted(|work| work.decode + work.render);
        let interval = period * self.refreshes(period, natural);
        if usual_stage > interval {
            self.needed = usual_stage + SPARE;
        } else {
            self.needed = self.needed.min(longest_stage + SPARE);
        }
        if self.mode == PacingMode::AutoPipelining {
            let interval = period * self.refreshes(period, natural);
            self.pipelined = usual_total * if self.pipelined { 3 } else { 2 } > interval * 2;
        }
    }
}
