use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing_flow::{Annotation, Kind, Observer, Overlay, Record, Timestamp, Value};

use crate::report::{FrameCounts, Report};
use crate::streams::Streams;
use crate::units::seconds;
use crate::{FrameRecord, Options};

type Listener = Box<dyn FnMut(&FrameRecord) + Send>;

/// The few figures of a stream that a status line shows.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Live {
    /// The stream's name.
    pub name: String,
    /// Audio or video.
    pub kind: Kind,
    /// What has become of its frames so far.
    pub frames: FrameCounts,
    /// The median time from capture to playout, over the last hundred frames or so.
    pub latency: Option<Duration>,
    /// All of its frames delay so far. Sound has none.
    pub frames_delay: Option<Duration>,
    /// The cause of the latest delayed presentation.
    pub last_cause: Option<String>,
}

/// Works a recording out as it goes, in bounded memory.
///
/// Clones share everything: give one to a [`Recorder`](tracing_flow::Recorder) or to
/// [`read_trace`](tracing_flow::read_trace), and ask another for figures at any time.
#[derive(Clone)]
pub struct Analysis {
    streams: Arc<Mutex<Streams>>,
    /// Under a lock of their own, so that they may ask for figures.
    listeners: Arc<Mutex<Vec<Listener>>>,
}

impl Analysis {
    /// An analysis of everything, that takes the recording at its word.
    pub fn new() -> Self {
        Self::with_options(Options::default())
    }

    /// An analysis with these options.
    pub fn with_options(options: Options) -> Self {
        Self { streams: Arc::new(Streams::new(options).into()), listeners: Arc::default() }
    }

    /// Calls `listener` with every frame from now on, on the thread that observes.
    ///
    /// It may ask this analysis for figures, but must not add another listener.
    pub fn on_frame(&self, listener: impl FnMut(&FrameRecord) + Send + 'static) {
        self.listeners.lock().push(Box::new(listener));
    }

    /// Publishes live figures through the `metrics` facade from now on, to whichever exporter
    /// is installed.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        let already = std::mem::replace(&mut self.streams.lock().publishes_metrics, true);
        if !already {
            self.on_frame(crate::metrics::publish_frame);
        }
    }

    /// Each stream's status. It is cheap enough to ask for on every frame.
    pub fn live(&self) -> Vec<Live> {
        self.streams.lock().live()
    }

    /// The status of the newest video stream.
    pub fn live_video(&self) -> Option<Live> {
        self.streams.lock().live_video()
    }

    /// The frames delay within `span`, of the video stream that has most.
    ///
    /// The frame on screen counts as staying there until the span ends, so a span that ended
    /// less than a second ago may yet turn out better. `None` if nothing has been shown, if
    /// events were lost in it, or if 16,384 delayed presentations have come since it began.
    pub fn frames_delay(&self, span: Range<Timestamp>) -> Option<Duration> {
        self.streams.lock().frames_delay(&span)
    }

    /// Everything that is known so far.
    pub fn report(&self) -> Report {
        self.streams.lock().report()
    }

    /// Adds a sentence to the report, such as what its source could not know.
    pub fn note(&self, text: impl Into<String>) {
        self.streams.lock().notes.push(text.into());
    }

    /// Says that the records were inferred, as from a packet capture, and not measured.
    pub fn mark_estimate(&self) {
        self.streams.lock().estimate = true;
    }

    /// Calls `take`, and then the listeners with the rows that it gave.
    fn take(&self, take: impl FnOnce(&mut Streams, Option<&mut Vec<FrameRecord>>)) {
        let (mut listeners, mut rows) = (self.listeners.lock(), Vec::new());
        take(&mut self.streams.lock(), (!listeners.is_empty()).then_some(&mut rows));
        for row in &rows {
            listeners.iter_mut().for_each(|listener| listener(row));
        }
    }

    /// Says that the recording ends early.
    pub fn mark_cut_short(&self) {
        self.streams.lock().cut_short = true;
    }
}

impl Observer for Analysis {
    fn observe(&mut self, record: &Record, overlays: &mut Vec<Overlay>) {
        self.take(|streams, rows| _ = streams.observe(record, overlays, rows));
    }

    fn advance(&mut self, horizon: Timestamp) {
        self.streams.lock().horizon = horizon;
    }

    fn annotate_span(&mut self, span: Range<Timestamp>) -> Option<Vec<Annotation>> {
        let streams = self.streams.lock();
        if !streams.scope.options.annotate_spans {
            return Some(Vec::new());
        }
        let annotation = |delay| ("frames_delay_s", Value::Float(seconds(delay)));
        streams
            .is_settled(&span)
            .then(|| Vec::from_iter(streams.frames_delay(&span).map(annotation)))
    }

    fn finish(&mut self, overlays: &mut Vec<Overlay>) {
        self.take(|streams, rows| streams.finish(overlays, rows));
    }
}

impl Default for Analysis {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Analysis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Analysis").finish_non_exhaustive()
    }
}
