use std::ops::Range;
use std::time::Duration;

/// What an [`Analysis`](crate::Analysis) looks at, and what it assumes.
///
/// The rates apply to every video stream, in place of what the recording says. It may gain
/// fields, so end a literal with `..Options::default()`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Options {
    /// The part to report, from the recording's first frame event. [`Duration::MAX`] is its end.
    ///
    /// Frames count if their flow begins within it, and presentations as far as they overlap it.
    pub span: Option<Range<Duration>>,
    /// The time from one frame to the next.
    pub frame_interval: Option<Duration>,
    /// Whether sources send nothing while their picture is still.
    pub variable_rate: bool,
    /// The time from one refresh of the display to the next.
    pub refresh_period: Option<Duration>,
    /// Whether the embedder's own spans in the trace get a `frames_delay_s` argument.
    pub annotate_spans: bool,
    /// The median latency that the report is to say how to reach.
    pub target_latency: Option<Duration>,
    #[doc(hidden)]
    pub non_exhaustive: tracing_flow::NonExhaustive,
}
