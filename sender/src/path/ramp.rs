//! How fast the rate may rise. A fast burst does not prove that the path can keep that up.

use std::ops::Range;
use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow_core::Timestamp;

/// Low enough for a first key frame to cross 200 kbit/s in under a second.
const INITIAL: Bitrate = Bitrate::from_bps(1_000_000);

/// How long the rate takes to double: until the path first queues, after that, and near a rate
/// that it could not sustain though bursts pass freely.
const STARTUP_DOUBLING: Duration = Duration::from_millis(120);
const DOUBLING: Duration = Duration::from_millis(55);
const CAUTIOUS_DOUBLING: Duration = Duration::from_secs(2);

/// What counts as near, in shares of that rate, and how long it takes to fade.
const NEAR: Range<f64> = 0.85..1.3;
const SATURATION_MEMORY: Duration = Duration::from_secs(10);

/// Packets that wait this long show that the path is saturated,
const SATURATED: Duration = Duration::from_millis(25);

/// and those that wait less than this show nothing of its rate. So it is behind a token bucket.
const UNHINDERED: Duration = Duration::from_millis(3);

/// A gap in feedback earns no more of a rise than this long would.
const LONGEST_STEP: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Ramp {
    rate: Bitrate,
    updated: Timestamp,
    previous_wait: Duration,
    /// The most that the path has delivered of late while packets queued.
    saturation: Option<Bitrate>,
}

impl Ramp {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { rate: INITIAL, updated: now, previous_wait: Duration::ZERO, saturation: None }
    }

    pub(super) fn get(&self) -> Bitrate {
        self.rate
    }

    /// Moves towards `goal`, on word of a packet that had this `wait` while so much was `delivered`.
    pub(super) fn update(
        &mut self,
        now: Timestamp,
        goal: Bitrate,
        wait: Duration,
        delivered: Option<Bitrate>,
    ) {
        let elapsed = (now - std::mem::replace(&mut self.updated, now)).min(LONGEST_STEP);
        let fade = (-elapsed.div_duration_f64(SATURATION_MEMORY)).exp();
        self.saturation = self.saturation.map(|rate| rate.scaled(fade));
        if wait > SATURATED {
            self.saturation = self.saturation.max(delivered);
        }
        let is_unhindered = std::mem::replace(&mut self.previous_wait, wait).max(wait) < UNHINDERED;
        let is_near =
            |to: Bitrate| (to.scaled(NEAR.start)..to.scaled(NEAR.end)).contains(&self.rate);
        let doubling = match self.saturation {
            None => STARTUP_DOUBLING,
            Some(saturation) if is_unhindered && is_near(saturation) => CAUTIOUS_DOUBLING,
            Some(_) => DOUBLING,
        };
        self.rate = self.rate.scaled(elapsed.div_duration_f64(doubling).exp2()).min(goal);
    }
}
