//! From `tracing` events to observers and a trace file, off the media path.

mod layer;
mod offline;
mod pipeline;
mod queues;
mod shared;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

pub use self::offline::OfflineRecording;
use self::pipeline::Pipeline;
use self::queues::Queues;
pub(crate) use self::shared::{Shared, recording_of};
use crate::event;
use crate::output::{Flight, Output, Series};
use crate::{FlightLimits, Host, Observer, Rotation, Timestamp, TraceEnd};

/// Why a recording is not complete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The trace could not be created, or could not be written to its end.
    #[error("cannot write the trace {}", path.display())]
    Write {
        /// The trace's path.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A filter on the whole subscriber keeps flow events from the recording layer.
    #[error(
        "a filter hides flow events from the recorder: put the filter on your log layer with \
         `.with_filter(..)`, or let `tracing_flow=trace` through"
    )]
    Starved,
    /// [`Recording::save_flight`] was called without [`Recorder::flight`].
    #[error("this recording has no flight recorder")]
    NoFlightRecorder,
}

impl RecordError {
    /// Tells the log at once, for a failure that nobody is waiting to hear of.
    pub(crate) fn logged(self) -> Self {
        match std::error::Error::source(&self) {
            Some(cause) => tracing::error!(target: "castflow", "{self}: {cause}"),
            None => tracing::error!(target: "castflow", "{self}"),
        }
        self
    }
}

/// Sets up a recording.
pub struct Recorder {
    output: Option<Output>,
    flight: Option<(Series, FlightLimits)>,
    observers: Vec<Box<dyn Observer>>,
    span_level: LevelFilter,
    host: Host,
}

impl Recorder {
    /// A recorder with no file and no observers.
    pub fn new() -> Self {
        Self {
            output: None,
            flight: None,
            observers: Vec::new(),
            span_level: LevelFilter::INFO,
            host: Host::local(),
        }
    }

    /// Writes a Perfetto trace to `path` as frames finish. The file is created now, so that a
    /// bad path fails here.
    pub fn file(self, path: impl AsRef<Path>) -> Result<Self, RecordError> {
        Ok(Self { output: Some(Output::create(path.as_ref())?), ..self })
    }

    /// As [`file`](Self::file), but writes `trace-000001.pftrace` and so on into `folder`. Each
    /// loads alone. The oldest files of that name are deleted, those of earlier runs too.
    pub fn rotating(
        self,
        folder: impl AsRef<Path>,
        rotation: Rotation,
    ) -> Result<Self, RecordError> {
        Ok(Self { output: Some(Output::rotating(folder.as_ref(), rotation)?), ..self })
    }

    /// Keeps the last seconds in memory, and writes them as `flight-000001.pftrace` and so on into
    /// `folder` when an observer marks [`trouble`](crate::Overlay::trouble) or on
    /// [`Recording::save_flight`]. The oldest files of that name are deleted, those of earlier
    /// runs too.
    pub fn flight(
        self,
        folder: impl AsRef<Path>,
        limits: FlightLimits,
    ) -> Result<Self, RecordError> {
        Ok(Self { flight: Some((Series::open(folder.as_ref(), "flight")?, limits)), ..self })
    }

    /// Shows every record to `observer`, on the background thread.
    pub fn observer(mut self, observer: impl Observer + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Sets which of the embedder's own spans and events enter the trace. The default is INFO.
    pub fn spans(self, span_level: LevelFilter) -> Self {
        Self { span_level, ..self }
    }

    /// Sets whose clock the recording is on. Only a simulation has reason to change this.
    pub fn host(self, host: Host) -> Self {
        Self { host, ..self }
    }

    /// Starts the background thread. Install the layer, and keep the recording until the end.
    ///
    /// A thread that emits never waits: its events go into a queue of its own, and those that
    /// overflow it are counted as lost.
    pub fn start<S>(self) -> (impl Layer<S> + use<S>, Recording)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let span_level = self.span_level;
        let recording = self.spawn(false);
        (layer::build(Arc::clone(&recording.shared), span_level), recording)
    }

    /// As [`start`](Self::start), with no layer and no subscriber: the recording hears every flow
    /// event of the process, from any thread. It has none of the program's own spans.
    ///
    /// ```
    /// use tracing_flow::{Flow, Record, Recorder, Side, Step, StreamInfo, Timestamp};
    ///
    /// let (keep, records) = std::sync::mpsc::channel();
    /// let recording = Recorder::new().observer(move |it: &Record| _ = keep.send(it.clone())).attach();
    /// let frame = Flow::open(Side::Receiver, StreamInfo::video("preview")).frame(0);
    /// std::thread::spawn(move || frame.step(Step::PlayedOut, Timestamp::now())).join().unwrap();
    /// recording.finish()?;
    /// assert!(records.iter().any(|record| matches!(record, Record::Frame(_))));
    /// # Ok::<(), tracing_flow::RecordError>(())
    /// ```
    pub fn attach(self) -> Recording {
        self.spawn(false).attached()
    }

    /// As [`attach`](Self::attach), but it hears only the streams that are opened in its
    /// [`Scope`]. So each of a program's sessions or plugins can have a recording of its own.
    pub fn attach_scoped(self) -> Recording {
        self.spawn(true).attached()
    }

    fn spawn(self, is_scoped: bool) -> Recording {
        let shared = self.share(Some(Queues::new()), is_scoped);
        shared.pipeline.lock().begin(Timestamp::now());
        let worker = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("tracing-flow".into());
        let thread = thread.spawn(move || worker.run()).expect("cannot start a thread");
        shared.queues.iter().for_each(|queues| queues.wake_by(thread.thread().clone()));
        Recording { shared, thread: Some(thread), _second_dispatcher: None }
    }

    /// As [`start`](Self::start), for tests: each event is handled on the thread that emits it,
    /// so none is lost, and time is what the events say it is, so it may be simulated.
    pub fn start_synchronous<S>(self) -> (impl Layer<S> + use<S>, Recording)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let span_level = self.span_level;
        let shared = self.share(None, false);
        let second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
        let layer = layer::build(Arc::clone(&shared), span_level);
        (layer, Recording { shared, thread: None, _second_dispatcher: Some(second) })
    }

    fn share(self, queues: Option<Queues>, is_scoped: bool) -> Arc<Shared> {
        // The wall clock is read once, so that a step of it moves no flow event.
        let mut pipeline = Pipeline::new(self.host, Timestamp::unix_offset());
        self.output.into_iter().for_each(|output| pipeline.set_output(output));
        if let Some((series, limits)) = self.flight {
            pipeline.set_flight(Flight::new(pipeline.header(), series, limits));
        }
        pipeline.is_live = true;
        self.observers.into_iter().for_each(|observer| pipeline.add_observer(observer));
        let pipeline = Mutex::new(pipeline);
        let (stopping, starved, followed) =
            (false.into(), false.into(), is_scoped.then(Default::default));
        Arc::new(Shared { pipeline, queues, stopping, starved, followed })
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recorder").field("output", &self.output).finish_non_exhaustive()
    }
}

/// A recording in progress. Dropping it finishes it, without a word on what went wrong.
pub struct Recording {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// While only one dispatcher exists, `tracing` lets the first thread to reach an event decide
    /// whether anyone wants it. A test without a subscriber would then silence one that has one.
    _second_dispatcher: Option<Dispatch>,
}

impl Recording {
    fn attached(self) -> Self {
        event::attach(Arc::clone(&self.shared) as _);
        self
    }

    /// A handle by which streams are opened for this recording.
    pub fn scope(&self) -> Scope {
        Scope(Arc::clone(&self.shared))
    }

    /// Releases the frames still held back, completes the trace, and says if anything is amiss.
    ///
    /// A write that fails, as on a full disk, is logged at once and returned here. Observers go
    /// on regardless.
    pub fn finish(mut self) -> Result<(), RecordError> {
        self.stop()
    }

    /// Has the flight recorder write what it holds now, frames still on their way included, and
    /// returns the file's path. The calling thread does the writing.
    pub fn save_flight(&self) -> Result<PathBuf, RecordError> {
        self.shared.drain();
        self.shared.pipeline.lock().save_flight()
    }

    fn stop(&mut self) -> Result<(), RecordError> {
        if self.shared.stopping.swap(true, Ordering::AcqRel) {
            return Ok(());
        }
        event::detach(&*self.shared);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            if let Err(panic) = thread.join()
                && !std::thread::panicking()
            {
                std::panic::resume_unwind(panic);
            }
        }
        self.shared.drain();
        self.shared.pipeline.lock().finish(TraceEnd::Complete)?;
        match self.shared.starved.load(Ordering::Relaxed) {
            true => Err(RecordError::Starved),
            false => Ok(()),
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

impl std::fmt::Debug for Recording {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recording").finish_non_exhaustive()
    }
}

/// Opens streams for one [`Recording`]. Once that has finished, it does nothing.
#[derive(Clone)]
pub struct Scope(Arc<Shared>);

impl Scope {
    /// Calls `open`. Each [`Flow`](crate::Flow) and [`Exchange`](crate::Exchange) that it opens is
    /// heard by an [attached](Recorder::attach_scoped) recording from then on, on any thread.
    pub fn enter<T>(&self, open: impl FnOnce() -> T) -> T {
        event::in_scope(Arc::clone(&self.0) as _, open)
    }
}

impl std::fmt::Debug for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
