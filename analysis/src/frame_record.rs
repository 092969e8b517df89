use std::time::Duration;

use tracing_flow::{Kind, Timeline};

use crate::scope::Scope;
use crate::stream::Stream;
use crate::stream::screen::Judged;

/// One frame, with what the analysis makes of it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FrameRecord {
    /// Its stream's name.
    pub stream: String,
    /// Audio or video.
    pub kind: Kind,
    /// When its flow began, in seconds from the recording's first frame event.
    pub at_s: f64,
    /// That time as Perfetto shows it.
    pub trace_ns: i64,
    /// All that was recorded of it.
    pub timeline: Timeline,
    /// The frames delay of the presentation that it ended: how long viewers waited for it.
    ///
    /// `None` for sound, for a frame that was not shown or was the first, and where events
    /// were lost.
    pub frames_delay: Option<Duration>,
    /// Why they waited, if they did.
    pub cause: Option<String>,
    /// What speaks for that cause.
    pub evidence: Option<String>,
}

impl FrameRecord {
    pub(crate) fn of(
        stream: &Stream,
        frame: &Timeline,
        ended: Option<&Judged>,
        scope: &Scope,
    ) -> Self {
        let verdict = ended.and_then(|ended| ended.verdict.as_ref());
        Self {
            stream: stream.name().into(),
            kind: stream.kind(),
            at_s: scope.seconds(frame.begin()),
            trace_ns: scope.trace_ns(frame.begin()),
            timeline: frame.clone(),
            frames_delay: ended.filter(|it| !it.unknown).map(|it| it.presentation.delay),
            cause: verdict.map(|verdict| verdict.first().cause.to_string()),
            evidence: verdict.map(|verdict| verdict.first().evidence()),
        }
    }
}
