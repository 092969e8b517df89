//! How much latency smoothness is worth.
//!
//! A longer delay costs every frame, and helps only those that would have been late. Up to a point
//! nobody minds it. Past that, each millisecond must save enough frames to pay for itself.

use std::time::Duration;

use tracing_flow_core::Timestamp;

/// This much beyond what frames usually need is worth paying for any lateness that recurs.
const FREE: Duration = Duration::from_millis(150);

/// The delay that would be worth paying to save every frame. So each 30 ms must save one in a
/// hundred, and a stall is hidden if it comes more often than this.
const WORTH: Duration = Duration::from_secs(3);

const MEMORY: Duration = Duration::from_secs(10);
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
const BIN: Duration = Duration::from_millis(20);

/// Enough for Cast's longest delay. The last takes all beyond that.
const BINS: usize = 256;

#[derive(Debug)]
pub(super) struct Price {
    /// How many frames needed each delay, of which the older count for less.
    frames: [f32; BINS],
    reviewed_at: Timestamp,
    most: Duration,
}

impl Default for Price {
    fn default() -> Self {
        Self { frames: [0.0; _], reviewed_at: Timestamp::MIN, most: Duration::MAX }
    }
}

impl Price {
    /// Takes the delay with which a frame would just have been on time.
    pub(super) fn add(&mut self, now: Timestamp, need: Duration) {
        self.frames[(need.div_duration_f32(BIN) as usize).min(BINS - 1)] += 1.0;
        let elapsed = now - self.reviewed_at;
        if elapsed >= REVIEW_INTERVAL {
            self.most = self.best_delay();
            let fade = (-elapsed.min(MEMORY).div_duration_f32(MEMORY)).exp();
            // Counts that have faded to nothing would be slow to work with.
            self.frames.iter_mut().for_each(|it| *it = if *it < 1e-6 { 0.0 } else { *it * fade });
            self.reviewed_at = now;
        }
    }

    pub(super) fn most_worth_paying(&self) -> Duration {
        self.most
    }

    fn best_delay(&self) -> Duration {
        let all: f32 = self.frames.iter().sum();
        let on_time = (1..).zip(self.frames).scan(0.0, |sum, (bins, frames)| {
            *sum += frames;
            Some((BIN * bins, *sum / all))
        });
        let usual = on_time.clone().find(|&(_, share)| share >= 0.5).map_or(BIN, |it| it.0);
        let cost =
            |&(delay, share): &(Duration, f32)| delay + WORTH.mul_f32((1.0 - share).max(0.0));
        on_time.filter(|it| it.0 >= usual + FREE).min_by_key(cost).map_or(Duration::MAX, |it| it.0)
    }
}
