//! Follow frames through a pipeline with `tracing`, and write and read Perfetto traces of them.
//!
//! A pipeline marks each frame's [`Step`]s and stages through a [`Flow`]. They travel as `tracing`
//! events at TRACE level under the target [`TARGET`], and cost next to nothing when nobody listens.
//! That much is `tracing-flow-core`, which is all that a library needs.
//!
//! A [`Recorder`] listens. Off the media path it joins the events into one [`Timeline`] per frame,
//! shows those to its [`Observer`]s, and writes them as a trace for ui.perfetto.dev. [`read_trace`]
//! gives an observer the same [`Record`]s again from the file.
//!
//! Where a stream's two ends run on different hosts, an [`Exchange`] carries their events to each
//! other live, or [`merge_traces`] joins their traces afterwards. Either way the clocks are aligned.
//!
//! ```
//! use tracing_flow::{Flow, Recorder, Side, Step, StreamInfo, Timestamp};
//! use tracing_subscriber::prelude::*;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("trace.pftrace");
//! let (layer, recording) = Recorder::new().file(&path)?.start();
//! tracing_subscriber::registry().with(layer).init();
//!
//! let video = Flow::open(Side::Receiver, StreamInfo::video("preview"));
//! let frame = video.frame(0);
//! frame.step(Step::Capture, Timestamp::now());
//! frame.step(Step::custom("denoise"), Timestamp::now());
//! frame.step(Step::PlayedOut, Timestamp::now());
//! recording.finish()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod exchange;
pub mod foreign;
mod graph;
mod join;
mod merge;
mod observer;
mod output;
mod peer;
mod perfetto;
mod record;
mod timeline;

pub use exchange::Exchange;
pub use merge::{MergeError, merge_traces, read_traces};
pub use observer::{Annotation, Observer, Overlay, Record, Value};
pub use output::{FlightLimits, Rotation};
pub use peer::ImportError;
pub use perfetto::{ReadError, TraceEnd, is_recording, read_trace};
pub use record::{OfflineRecording, RecordError, Recorder, Recording, Scope};
pub use timeline::{Facts, Interval, Mark, Outcome, Repaired, Source, Stage, Timeline};
use tracing_flow_core::recorder as event;
#[doc(hidden)]
pub use tracing_flow_core::recorder::NonExhaustive;
pub use tracing_flow_core::{
    Alignment, ClockEstimator, Crossing, Deferred, DropReason, Fact, Flow, FrameFlow, Host, Kind,
    Label, Playback, PlayoutTimes, Repair, Role, Side, Step, StreamInfo, StreamKey, TARGET,
    Timestamp,
};
