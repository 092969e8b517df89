use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use tracing_flow::{Label, Role, Step, Timeline};

use super::{
    Advice, Audio, Cause, Delayed, FrameBudget, Headroom, Pacing, Problem, Smoothness, Target,
};
use crate::scope::Scope;
use crate::stream::series::Series;
use crate::units::{millis, rounded};
use crate::{Distribution, Spread};

/// The figures of one stream.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamReport {
    /// Its name, which no other stream of the report has.
    pub name: String,
    /// `video` or `audio`.
    pub kind: String,
    /// Who was at the other end.
    pub peer: Option<String>,
    /// Its latest frame rate.
    pub fps: Option<f64>,
    /// Whether its source sends nothing while the picture is still.
    #[serde(default)]
    pub variable_rate: bool,
    /// Its display's latest refresh rate.
    pub refresh_hz: Option<f64>,
    /// Which of `fps` and `refresh_hz` were found from its frames, as the recording does not say.
    #[serde(default)]
    pub inferred: Vec<String>,
    /// `measured` if a display or sound device gave the playout times, `estimated` if a model did.
    pub playout_times: Option<String>,
    /// What became of its frames.
    pub frames: FrameCounts,
    /// How many were dropped for each reason.
    #[serde(default)]
    pub drop_reasons: IndexMap<String, u64>,
    /// The time until its first frame played: from the start of connecting, where that is known, or
    /// else from its first frame event.
    pub first_frame_s: Option<f64>,
    /// What a viewer would have noticed, in order of time. A report of release 0.1.0 does not say.
    pub problems: Option<Vec<Problem>>,
    /// How many lesser stutters that leaves out.
    #[serde(default)]
    pub omitted_problems: u64,
    /// `end_to_end`, `sender_blocking`, `network_latency`, `receiver_queueing`,
    /// `application_latency` and `input_to_playout`.
    pub latency_ms: IndexMap<String, Distribution>,
    /// Each stage, in the order in which a frame passes them.
    pub stages_ms: IndexMap<String, Distribution>,
    /// What each stage and wait added to the latency of played frames. The means sum to its mean.
    #[serde(default)]
    pub critical_ms: IndexMap<String, Distribution>,
    /// `work`, `wait` or `travel`, for each of those.
    #[serde(default)]
    pub roles: IndexMap<String, String>,
    /// For each stage whose event was never recorded, the stage whose time includes it.
    #[serde(default)]
    pub absorbed: IndexMap<String, String>,
    /// How much later a frame could have arrived and still been ready when it was due.
    pub slack_ms: Option<Spread>,
    /// The least fixed playout delay that would have been as smooth.
    pub headroom: Option<Headroom>,
    /// What would take latency off, most first.
    #[serde(default)]
    pub advice: Vec<Advice>,
    /// What [`Options::target_latency`](crate::Options::target_latency) would take.
    pub target: Option<Target>,
    /// How far the two hosts' clocks may be apart. `network` is in doubt by as much.
    pub alignment_uncertainty_ms: Option<Distribution>,
    /// How many marks were stamped before the one that they follow.
    #[serde(default)]
    pub clamped_marks: u64,
    /// How many of those ended each stage, which then counts as taking no time.
    #[serde(default)]
    pub clamped: IndexMap<String, u64>,
    /// How smoothly video played.
    pub smoothness: Option<Smoothness>,
    /// The hundred worst presentations, worst first.
    #[serde(default)]
    pub delayed: Vec<Delayed>,
    /// The causes of all delayed presentations, worst first.
    #[serde(default)]
    pub causes: Vec<Cause>,
    /// Video against the time that a frame has.
    pub frame_budget: Option<FrameBudget>,
    /// Video against the display's refreshes.
    pub pacing: Option<Pacing>,
    /// How smoothly sound played.
    pub audio: Option<Audio>,
    /// What it took to carry the frames.
    pub transport: Option<Transport>,
    /// The stream's counters, such as `rtt_ms`, `loss_percent` and `target_bitrate_kbps`.
    #[serde(default)]
    pub counters: IndexMap<String, Counter>,
    /// The five played frames that took longest, slowest first.
    #[serde(default)]
    pub slowest: Vec<Waterfall>,
    /// What hurt most and what to try, in plain sentences.
    #[serde(default)]
    pub findings: Vec<String>,
    #[serde(skip)]
    pub(crate) charts: Option<Charts>,
}

/// How many frames came to each end. The last four sum to the first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FrameCounts {
    /// All that were recorded.
    pub captured: u64,
    /// Those shown or heard.
    pub played: u64,
    /// Those that one end said never would be.
    pub dropped: u64,
    /// Those that the sender gave up on, and of which no more is known.
    pub cancelled: u64,
    /// Those whose end was not recorded.
    pub unfinished: u64,
}

/// Totals of what was sent for a stream's frames.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transport {
    /// Frames that decoding can start at.
    pub key_frames: u64,
    /// Encoded bytes.
    pub bytes: u64,
    /// Packets that the frames were split into.
    pub packets: u64,
    /// Packets that were sent again.
    pub retransmitted: u64,
    /// Parity packets.
    pub parity: u64,
    /// Packets that the receiver asked for again.
    pub nacked: u64,
    /// Packets that the receiver rebuilt from parity.
    pub recovered: u64,
    /// Frames that needed any repair.
    pub repaired_frames: u64,
    /// Retransmitted and parity packets, over `packets`.
    pub overhead: f64,
    /// `packets`, frame by frame.
    pub packets_per_frame: Option<Distribution>,
    /// `retransmitted`, frame by frame.
    pub retransmitted_per_frame: Option<Distribution>,
}

/// The values that a counter took.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counter {
    /// The mean of its readings.
    pub mean: f64,
    /// The lowest.
    pub min: f64,
    /// The highest.
    pub max: f64,
    /// The latest.
    pub last: f64,
}

/// Where one frame's time went.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Waterfall {
    /// Its id, unless it was dropped before it got one.
    pub frame: Option<u64>,
    /// When its flow began, in seconds from the first frame event.
    pub at_s: f64,
    /// That time as Perfetto's `ts` column has it.
    pub trace_ns: i64,
    /// `played`, `dropped`, `cancelled` or `unfinished`.
    pub outcome: String,
    /// The time from its first mark to its last.
    pub total_ms: f64,
    /// Its stages in order.
    pub stages_ms: IndexMap<String, f64>,
    /// How long after the frame each of them began.
    #[serde(default)]
    pub begins_ms: IndexMap<String, f64>,
    /// What each usually took at that time.
    #[serde(default)]
    pub usual_ms: IndexMap<String, f64>,
    /// Those on its critical path, in order.
    #[serde(default)]
    pub critical_path: Vec<String>,
}

impl Waterfall {
    pub(crate) fn of(frame: &Timeline, usual: &[(Label, f64)], scope: &Scope) -> Self {
        let (mut stages_ms, mut begins_ms) = (IndexMap::<String, f64>::new(), IndexMap::new());
        for stage in frame.stages() {
            let total = stages_ms.entry(stage.name.into()).or_default();
            *total = rounded(*total + millis(stage.duration));
            begins_ms.entry(stage.name.into()).or_insert(millis(stage.begin - frame.begin()));
        }
        let usual = usual.iter().filter(|(stage, _)| stages_ms.contains_key(&**stage));
        let usual_ms = usual.map(|(stage, it)| (stage.to_string(), rounded(*it))).collect();
        Self {
            frame: frame.frame,
            at_s: scope.seconds(frame.begin()),
            trace_ns: scope.trace_ns(frame.begin()),
            outcome: frame.outcome.name().into(),
            total_ms: millis(frame.end() - frame.begin()),
            stages_ms,
            begins_ms,
            usual_ms,
            critical_path: frame.critical_path().iter().map(|it| it.name.into()).collect(),
        }
    }
}

/// What only the page draws.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Charts {
    pub(crate) start_s: f64,
    pub(crate) series: Series,
    /// Each stage's place in a bin, and its name, in order.
    pub(crate) stages: Vec<(usize, String)>,
    /// Each end-to-end latency in milliseconds, with how many frames had it.
    pub(crate) latencies: Vec<(f64, u64)>,
}

impl StreamReport {
    /// Whether `stage` holds the wait of a jitter buffer that was not marked.
    pub(crate) fn includes_jitter_buffer(&self, stage: &str) -> bool {
        Step::Ready.stage().and_then(|it| self.absorbed.get(it)).is_some_and(|it| it == stage)
    }

    /// An older report does not state roles, and its stages went by their names.
    pub(crate) fn role(&self, stage: &str) -> Role {
        self.roles.get(stage).and_then(|it| Role::from_name(it)).unwrap_or(Role::of_name(stage))
    }
}
