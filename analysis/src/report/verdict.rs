//! What a viewer would have noticed, and what would take latency off.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// What sort of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// The picture stood still.
    Stutter,
    /// The first frame was long in coming, or never came.
    SlowStart,
    /// Latency rose, and stayed up for a second or more.
    LatencyGrowth,
    /// Frames were not shown that the display had a refresh for.
    SkippedFrames,
    /// Sound ran dry.
    AudioGaps,
    /// The receiver turned the stream down.
    DeclinedStream,
    /// The recording does not say what was shown.
    Unjudged,
    /// A kind that a later release knows.
    #[serde(other)]
    Other,
}

impl ProblemKind {
    /// Its name in `report.json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stutter => "stutter",
            Self::SlowStart => "slow_start",
            Self::LatencyGrowth => "latency_growth",
            Self::SkippedFrames => "skipped_frames",
            Self::AudioGaps => "audio_gaps",
            Self::DeclinedStream => "declined_stream",
            Self::Unjudged => "unjudged",
            Self::Other => "other",
        }
    }
}

/// Something that a viewer would have noticed, or may have.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// What sort of thing it is.
    pub kind: ProblemKind,
    /// When it began, in seconds from the first frame event.
    pub at_s: f64,
    /// What it cost: the time waited, the frames' turns, the latency gained or the time unjudged.
    pub cost_s: Option<f64>,
    /// A stage's name, `cadence`, `buffering`, `embedder` or `unknown`.
    pub cause: Option<String>,
    /// How many frames or presentations it concerns.
    pub frames: Option<u64>,
    /// The latency before it grew.
    pub from_ms: Option<f64>,
    /// The latency after.
    pub to_ms: Option<f64>,
    /// What a slow start was spent on, longest first.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub spent_s: IndexMap<String, f64>,
    /// What happened, in a sentence. Its wording may change.
    pub detail: String,
}

impl Problem {
    pub(crate) fn new(kind: ProblemKind, at_s: f64, detail: String) -> Self {
        let (cost_s, cause, frames, from_ms, to_ms) = (None, None, None, None, None);
        Self { kind, at_s, cost_s, cause, frames, from_ms, to_ms, spent_s: IndexMap::new(), detail }
    }
}

/// The least fixed playout delay that would have been as smooth.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Headroom {
    /// That delay.
    pub playout_delay_ms: u64,
    /// The median latency that it gives.
    pub end_to_end_p50_ms: f64,
}

/// A change that would take latency off.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Advice {
    /// `playout_delay`, `stage`, `queue` or `phase`.
    pub kind: String,
    /// The stage that it concerns.
    pub stage: Option<String>,
    /// The most that it can take off. For a stage, that is with no time left in it.
    pub saves_ms: f64,
    /// What to do, in a sentence. Its wording may change.
    pub action: String,
}

/// What it would take to reach a median latency.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Target {
    /// That latency.
    pub latency_ms: f64,
    /// Whether the advice can take enough off.
    pub reachable: bool,
    /// What the quickest frames spent in travel, which no change at either end takes off.
    pub path_ms: Option<f64>,
    /// The advice to follow, each with what it must save.
    pub steps: Vec<Advice>,
    /// The answer, in sentences. Their wording may change.
    pub detail: String,
}
