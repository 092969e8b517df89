//! The figures of what people saw and heard.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Waterfall;
use crate::{Distribution, Spread};

/// How smoothly video played. A presentation is one frame's time on screen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Smoothness {
    /// The time by which presentations outlasted their expected duration.
    pub frames_delay_s: f64,
    /// Delayed presentations up to 700 ms long.
    pub slow_frames: u64,
    /// Delayed presentations longer than that.
    pub frozen_frames: u64,
    /// The share of the time spent in delayed presentations longer than 30 ms.
    pub jank_rate: f64,
    /// The share spent in those longer than 70 ms.
    pub major_jank_rate: f64,
    /// The time that presentations lasted, without pauses and unknown ones.
    #[serde(default)]
    pub observed_s: f64,
    /// How many presentations were judged.
    #[serde(default)]
    pub presentations: u64,
    /// How many could not be, because events were lost.
    #[serde(default)]
    pub unknown_presentations: u64,
    /// The latest 3,600 seconds that had any frames delay or jank.
    #[serde(default)]
    pub seconds: Vec<Second>,
    /// The scenes that the embedder named.
    #[serde(default)]
    pub scenes: Vec<Scene>,
}

/// One second of video.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Second {
    /// When it begins, from the first frame event.
    pub second: u64,
    /// The frames delay within it.
    pub frames_delay_s: f64,
    /// The share of it that was jank.
    pub jank_rate: f64,
    /// The share of it that was major jank.
    pub major_jank_rate: f64,
}

/// All the time that a stream spent in one named scene.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scene {
    /// What the embedder called it.
    pub name: String,
    /// How long it was on screen.
    pub observed_s: f64,
    /// The frames delay within it.
    pub frames_delay_s: f64,
    /// The share of it that was jank.
    pub jank_rate: f64,
    /// The share of it that was major jank.
    pub major_jank_rate: f64,
}

/// A presentation that lasted too long.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delayed {
    /// The frame that was awaited.
    pub frame: Option<u64>,
    /// The frame that stayed on screen meanwhile.
    pub on_screen: Option<u64>,
    /// When the wait began, in seconds from the first frame event.
    pub at_s: f64,
    /// How long it lasted.
    pub frames_delay_s: f64,
    /// A stage's name, `cadence`, `buffering`, `embedder` or `unknown`.
    pub cause: String,
    /// What speaks for that cause.
    #[serde(default)]
    pub evidence: String,
    /// The frame that lost the time: the awaited one, or one that held it up.
    pub culprit: Option<Waterfall>,
}

/// All the delayed presentations that have one cause.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cause {
    /// A stage's name, `cadence`, `buffering`, `embedder` or `unknown`.
    pub cause: String,
    /// How many there were.
    pub presentations: u64,
    /// Their frames delay.
    pub frames_delay_s: f64,
    /// How many separate stutters they made: those within 200 ms of each other are one.
    #[serde(default)]
    pub stutters: u64,
    /// When the worst was, in seconds from the first frame event.
    #[serde(default)]
    pub worst_at_s: f64,
    /// The time at which the stutters recur, if they do.
    pub period_s: Option<f64>,
    /// In how many of the presentations a key frame lost the time.
    #[serde(default)]
    pub with_key_frames: u64,
    /// In how many the frame that lost the time also had packets asked for, resent or rebuilt.
    #[serde(default)]
    pub with_loss: u64,
}

/// Video against the time that a frame has.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FrameBudget {
    /// The frame interval, which each working stage must keep within.
    pub period_ms: f64,
    /// Capture to playout, in refreshes.
    pub refreshes_consumed: Option<Distribution>,
    /// Frames that played.
    pub frames_presented: u64,
    /// Frames that flawless playout would have shown in that time.
    pub frames_expected: u64,
    /// Frames between capture and playout, as each was captured.
    pub frames_in_flight: Distribution,
    /// Frames that came on cadence, but at least a refresh later than they could have.
    /// It is unknown for a receiver that records neither deadlines nor its jitter buffer.
    pub stale_frames: Option<u64>,
    /// Each working stage against the period.
    pub stages: IndexMap<String, StageLoad>,
    /// How many frames must be in flight for their work and travel alone.
    pub depth: Option<u64>,
    /// The stage that adds most to that.
    pub depth_set_by: Option<String>,
}

/// A working stage against the frame interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageLoad {
    /// The median time for which a frame kept it busy, as a share of the period.
    pub p50: f64,
    /// Its 99th percentile, as a share of the period.
    pub p99: f64,
    /// How many frames kept it busy for longer than the period.
    pub overruns: u64,
}

/// Counts of frames by refreshes, from 0 to 5 or more.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pacing {
    /// Whole refreshes from the end of rendering to playout.
    pub render_to_present: Option<[u64; 6]>,
    /// Refreshes from the one that the player aimed at to playout.
    pub requested_to_present: Option<[u64; 6]>,
    /// Refreshes from one playout to the next.
    pub present_to_present: Option<[u64; 6]>,
    /// Whole refreshes from the player's taking the frame to playout.
    pub start_to_present: Option<[u64; 6]>,
}

/// How smoothly sound played.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Audio {
    /// How often it ran dry for more than half a frame.
    pub gaps: u64,
    /// For how long in all.
    pub gaps_s: f64,
    /// For how long at most.
    pub longest_gap_s: f64,
    /// How long after the picture the sound played that was captured with it.
    pub skew_ms: Option<Spread>,
}
