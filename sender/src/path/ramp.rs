//! How fast the rate may rise. A fast burst does not prove that the path can keep that up.

use std::ops::Range;
use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow_core::Timestamp;

/// Low enough for a first key frame to cross 200 kbit/s in under a second.
const INITIAL: Bitrate = Bitrate::from_bps(1_000_000);

/// How long the rate takes to double: until the path first queues, after that, and near the rate
/// of a token bucket.
const STARTUP_DOUBLING: Duration = Duration::from_millis(160);
const DOUBLING: Duration = Duration::from_millis(55);
const CAUTIOUS_DOUBLING: Duration = Duration::from_secs(3);

/// What counts as near, in shares of that rate. A full bucket hides an excess for a while.
const NEAR: Range<f64> = 0.9..2.0;

/// Packets that wait this long show that the path is saturated,
const SATURATED: Duration = Duration::from_millis(25);

/// and those that wait less than this show nothing of its rate.
const UNHINDERED: Duration = Duration::from_millis(3);

/// A path that goes from this long without hindrance to saturation, within this long, is behind a
/// token bucket. Any other link spreads trains out before it queues them.
const BUCKET_SPELL: Duration = Duration::from_millis(100);
const BUCKET_ONSET: Duration = Duration::from_millis(150);

/// One that hinders nearly every train for this long without queueing has no bucket after all.
const BUCKET_MEMORY: Duration = Duration::from_millis(500);

/// A gap in feedback earns no more of a rise than this long would.
const LONGEST_STEP: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Ramp {
    rate: Bitrate,
    updated: Timestamp,
    has_queued: bool,
    /// When a packet was last hindered, and when the latest long spell without that ended.
    hindered_at: Timestamp,
    unhindered_at: Timestamp,
    /// When packets last queued behind a token bucket, and the rate that it then allowed.
    bucket: Option<(Timestamp, Bitrate)>,
}

impl Ramp {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            rate: INITIAL,
            updated: now,
            has_queued: false,
            hindered_at: now,
            unhindered_at: Timestamp::MIN,
            bucket: None,
        }
    }

    pub(super) fn get(&self) -> Bitrate {
        self.rate
    }

    /// Moves towards `goal`, on word of a packet that had this `wait`.
    pub(super) fn update(&mut self, now: Timestamp, goal: Bitrate, wait: Duration) {
        self.look_for_bucket(now, goal, wait);
        self.has_queued |= wait > SATURATED;
        let is_near =
            |to: Bitrate| (to.scaled(NEAR.start)..to.scaled(NEAR.end)).contains(&self.rate);
        let doubling = match self.bucket {
            Some((_, rate)) if is_near(rate) => CAUTIOUS_DOUBLING,
            _ if self.has_queued => DOUBLING,
            _ => STARTUP_DOUBLING,
        };
        let elapsed = (now - std::mem::replace(&mut self.updated, now)).min(LONGEST_STEP);
        self.rate = self.rate.scaled(elapsed.div_duration_f64(doubling).exp2()).min(goal);
    }

    fn look_for_bucket(&mut self, now: Timestamp, goal: Bitrate, wait: Duration) {
        if wait >= UNHINDERED {
            self.hindered_at = now;
        } else if now - self.hindered_at >= BUCKET_SPELL {
            self.unhindered_at = now;
        }
        let last_sign =
            self.bucket.map_or(self.unhindered_at, |(at, _)| at.max(self.unhindered_at));
        if wait > SATURATED && now - last_sign < BUCKET_ONSET {
            self.bucket = Some((now, goal));
        } else if now - last_sign > BUCKET_MEMORY {
            self.bucket = None;
        }
    }
}
