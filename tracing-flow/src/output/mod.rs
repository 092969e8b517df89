//! Where a recording goes: one file, a series of them, or memory until something goes wrong.

mod file;
mod flight;
mod preamble;
mod series;

pub use self::file::Rotation;
pub(crate) use self::file::{Output, TraceFile};
pub(crate) use self::flight::Flight;
pub use self::flight::FlightLimits;
pub(crate) use self::series::Series;
use crate::perfetto::{Span, TraceWriter};
use crate::{Annotation, Overlay, Record, StreamKey};

/// Anything that goes into a trace.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most items are frames")]
pub(crate) enum Item {
    Record(Record),
    Overlay(Overlay),
    Span(Span, Vec<Annotation>),
    /// Nothing more will come of this stream.
    Over(StreamKey),
}

impl Item {
    fn write(&self, writer: &mut TraceWriter) {
        match self {
            Self::Record(record) => writer.record(record),
            Self::Overlay(overlay) => writer.overlay(overlay),
            Self::Span(span, annotations) => writer.span(span.clone(), annotations),
            Self::Over(stream) => writer.forget(*stream),
        }
    }
}
