//! Follow frames through a pipeline with `tracing`, and write and read Perfetto traces of them.
//!
//! A pipeline marks each frame's [`Step`]s through a [`Flow`]. They travel as `tracing` events at
//! TRACE level under the target [`TARGET`], and cost next to nothing when nobody listens.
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

mod brief;
mod clock;
mod event;
mod exchange;
mod flow;
mod join;
mod merge;
mod observer;
mod output;
mod perfetto;
mod record;
mod step;
mod stream;
mod timeline;
mod timestamp;

pub use clock::{Alignment, ClockEstimator, Crossing};
pub use event::{DropReason, Fact, Playback, Repair};
pub use exchange::{Exchange, ImportError};
pub use flow::{Flow, FrameFlow};
pub use merge::{MergeError, merge_traces, read_traces};
pub use observer::{Annotation, Observer, Overlay, Record, Value};
pub use output::{FlightLimits, Rotation};
pub use perfetto::{ReadError, TraceEnd, read_trace};
pub use record::{OfflineRecording, RecordError, Recorder, Recording};
pub use step::{Label, Step};
pub use stream::{Host, Kind, PlayoutTimes, Side, StreamInfo, StreamKey};
pub use timeline::{Facts, Mark, Outcome, Repaired, Stage, Timeline};
pub use timestamp::Timestamp;

/// The `tracing` target of every flow event. A filter must let its TRACE level through.
pub const TARGET: &str = "tracing_flow";

/// Declares an enum whose variants each have a name in traces.
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$doc:meta])* $variant:ident = $text:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $vis enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            /// Every variant, in order.
            $vis const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in traces.
            $vis const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            /// The variant that has this name in traces.
            $vis fn from_name(name: &str) -> Option<Self> {
                match name { $($text => Some(Self::$variant),)* _ => None }
            }
        }
    };
}
use named_enum;
