//! Perfetto's protobuf trace format. `docs/trace-format.md` describes the layout.

mod proto;
mod read;
mod wire;
mod write;

pub(crate) use read::{Header, read_records};
pub use read::{ReadError, TraceEnd, is_recording, read_trace};
pub(crate) use write::{Span, TraceWriter};

/// The version of the layout, stated in the `Trace.Start` event.
const FORMAT: i64 = 2;

const TRACE_START: &str = "Trace.Start";
const TRACE_END: &str = "Trace.End";
const EVENTS_LOST: &str = "Trace.EventsLost";
const ORIGIN: &str = "Trace.Origin";
const CLOCK_SAMPLE: &str = "Clock.Sample";
const MADE_FROM: &str = "Flow.MadeFrom";
const BRANCH: &str = "Flow.Branch";
pub(crate) const STREAM_INFO: &str = "Stream.Info";

/// By [`Side`](crate::Side), the annotation that says how far its times were moved.
const SHIFT_NS: [&str; 2] = ["sender_shift_ns", "receiver_shift_ns"];
