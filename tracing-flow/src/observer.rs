use std::borrow::Cow;
use std::ops::Range;

use crate::{Crossing, Host, Label, Playback, Side, StreamInfo, StreamKey, Timeline, Timestamp};

/// One item of a recording. All times are on the recording's clock.
///
/// A stream's frames come in the order of capture, each after the other records that bear on it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "most records are frames")]
pub enum Record {
    /// Comes once, before the first frame.
    Origin {
        /// The time of the first frame event.
        at: Timestamp,
        /// That time as Perfetto shows it.
        trace_ns: i64,
    },
    /// One end described a stream.
    Stream {
        /// The stream.
        stream: StreamKey,
        /// The end that spoke.
        side: Side,
        /// Where that end runs.
        host: Host,
        /// From when it holds.
        at: Timestamp,
        /// All that both ends have said so far, with a name that no other stream has.
        info: StreamInfo,
    },
    /// A stream began to connect, paused, resumed, entered a scene, ended or was declined.
    Playback {
        /// The stream.
        stream: StreamKey,
        /// The end that spoke.
        side: Side,
        /// When.
        at: Timestamp,
        /// What happened.
        change: Playback,
    },
    /// A counter took a new value.
    Counter {
        /// The stream.
        stream: StreamKey,
        /// The end that keeps it.
        side: Side,
        /// When.
        at: Timestamp,
        /// Its name, which ends in its unit.
        name: Label,
        /// The new value.
        value: f64,
    },
    /// The quickest clock sample of a short while, kept so that a trace can be aligned anew.
    Clock {
        /// A stream of the session whose clocks it compares.
        stream: StreamKey,
        /// When it arrived.
        at: Timestamp,
        /// The sample, on the two hosts' own clocks.
        crossing: Crossing,
    },
    /// Events were lost, so frames around this time may lack steps or be missing.
    Lost {
        /// The stream that they were of, where that is known.
        stream: Option<StreamKey>,
        /// How many.
        events: u64,
        /// When they were emitted.
        during: Range<Timestamp>,
    },
    /// A frame's journey is over.
    Frame(Timeline),
}

impl Record {
    /// When it happened, or began.
    pub(crate) fn at(&self) -> Timestamp {
        match self {
            Self::Origin { at, .. }
            | Self::Stream { at, .. }
            | Self::Playback { at, .. }
            | Self::Counter { at, .. }
            | Self::Clock { at, .. } => *at,
            Self::Lost { during, .. } => during.start,
            Self::Frame(frame) => frame.begin(),
        }
    }
}

/// The value of an [`Annotation`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A whole number.
    Int(i64),
    /// Any other number.
    Float(f64),
    /// Text.
    Text(Cow<'static, str>),
}

/// A named value on a slice, which Perfetto shows among its arguments.
pub type Annotation = (&'static str, Value);

/// A slice that an observer adds to the trace, on a track of its own beside a stream's frames.
#[derive(Debug, Clone, PartialEq)]
pub struct Overlay {
    /// The stream.
    pub stream: StreamKey,
    /// The track's name.
    pub track: &'static str,
    /// The slice's name, which also decides its colour.
    pub name: Cow<'static, str>,
    /// Its extent.
    pub during: Range<Timestamp>,
    /// Its arguments.
    pub annotations: Vec<Annotation>,
    /// Whether it marks trouble that a flight recorder should keep, and how long that lasted.
    pub trouble: Option<std::time::Duration>,
}

/// Sees a recording as it is made, or as it is read back.
pub trait Observer: Send {
    /// Takes the next record, and may add slices to the trace.
    fn observe(&mut self, record: &Record, overlays: &mut Vec<Overlay>);

    /// Learns that every frame played before `horizon` has been observed.
    fn advance(&mut self, horizon: Timestamp) {
        let _ = horizon;
    }

    /// What to add to one of the embedder's own spans, or `None` to be asked again later.
    fn annotate_span(&mut self, span: Range<Timestamp>) -> Option<Vec<Annotation>> {
        let _ = span;
        Some(Vec::new())
    }

    /// Learns that no more records will come.
    fn finish(&mut self, overlays: &mut Vec<Overlay>) {
        let _ = overlays;
    }
}

/// A closure can observe, if it adds nothing to the trace.
impl<F: FnMut(&Record) + Send> Observer for F {
    fn observe(&mut self, record: &Record, _: &mut Vec<Overlay>) {
        self(record);
    }
}
