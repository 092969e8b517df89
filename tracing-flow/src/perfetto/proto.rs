//! The few fields of `perfetto.protos.TracePacket` that flows and spans need.

/// The field of `Trace` that holds each packet: number 1, length-delimited.
pub(super) const PACKET_TAG: u8 = 0x0a;

pub(super) const STATE_CLEARED: u32 = 1;
pub(super) const NEEDS_STATE: u32 = 2;

/// The timeline of a trace that names no other.
pub(super) const CLOCK_BOOTTIME: u32 = 6;
/// Clocks with these ids belong to one sequence.
pub(super) const SEQUENCE_CLOCKS: std::ops::Range<u32> = 64..128;

pub(super) const SLICE_BEGIN: i32 = 1;
pub(super) const SLICE_END: i32 = 2;
pub(super) const INSTANT: i32 = 3;
pub(super) const COUNTER: i32 = 4;

pub(super) const ORDER_EXPLICIT: i32 = 3;

/// The numbers of `TracePacket`'s fields, for those who write and read them in place.
pub(super) mod packet {
    pub(crate) const SNAPSHOT: u32 = 6;
    pub(crate) const TIMESTAMP: u32 = 8;
    pub(crate) const SEQUENCE: u32 = 10;
    pub(crate) const EVENT: u32 = 11;
    pub(crate) const INTERNED: u32 = 12;
    pub(crate) const FLAGS: u32 = 13;
    pub(crate) const STATE_CLEARED: u32 = 41;
    pub(crate) const PREVIOUS_DROPPED: u32 = 42;
    pub(crate) const COMPRESSED: u32 = 50;
    pub(crate) const CLOCK: u32 = 58;
    pub(crate) const DEFAULTS: u32 = 59;
    pub(crate) const TRACK: u32 = 60;
    pub(crate) const ZSTD_COMPRESSED: u32 = 133;
}

/// The numbers of `TrackEvent`'s fields.
pub(super) mod event {
    pub(crate) const CATEGORY_IID: u32 = 3;
    pub(crate) const ANNOTATION: u32 = 4;
    pub(crate) const LEGACY: u32 = 6;
    pub(crate) const KIND: u32 = 9;
    pub(crate) const NAME_IID: u32 = 10;
    pub(crate) const TRACK: u32 = 11;
    pub(crate) const CATEGORY: u32 = 22;
    pub(crate) const NAME: u32 = 23;
    pub(crate) const WHOLE_COUNTER: u32 = 30;
    pub(crate) const OLD_FLOW: u32 = 36;
    pub(crate) const OLD_ENDED_FLOW: u32 = 42;
    pub(crate) const COUNTER: u32 = 44;
    pub(crate) const FLOW: u32 = 47;
    pub(crate) const ENDED_FLOW: u32 = 48;
}

/// The numbers of `TrackEvent.LegacyEvent`'s fields.
pub(super) mod legacy {
    pub(crate) const NAME_IID: u32 = 1;
    pub(crate) const PHASE: u32 = 2;
    pub(crate) const DURATION_US: u32 = 3;
    pub(crate) const UNSCOPED_ID: u32 = 6;
    pub(crate) const BIND_ID: u32 = 8;
    pub(crate) const LOCAL_ID: u32 = 10;
    pub(crate) const GLOBAL_ID: u32 = 11;
    pub(crate) const BIND_TO_ENCLOSING: u32 = 12;
}

/// The numbers of `DebugAnnotation`'s fields.
pub(super) mod annotation {
    pub(crate) const NAME_IID: u32 = 1;
    pub(crate) const BOOL: u32 = 2;
    pub(crate) const UINT: u32 = 3;
    pub(crate) const INT: u32 = 4;
    pub(crate) const DOUBLE: u32 = 5;
    pub(crate) const TEXT: u32 = 6;
    pub(crate) const NAME: u32 = 10;
    pub(crate) const TEXT_IID: u32 = 17;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct TracePacket {
    #[prost(message, optional, boxed, tag = "6")]
    pub(super) clock_snapshot: Option<Box<ClockSnapshot>>,
    #[prost(uint64, optional, tag = "8")]
    pub(super) timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub(super) sequence: u32,
    #[prost(message, optional, boxed, tag = "11")]
    pub(super) event: Option<Box<TrackEvent>>,
    #[prost(message, optional, boxed, tag = "12")]
    pub(super) interned: Option<Box<InternedData>>,
    #[prost(uint32, tag = "13")]
    pub(super) sequence_flags: u32,
    #[prost(uint32, optional, tag = "58")]
    pub(super) clock: Option<u32>,
    #[prost(message, optional, tag = "59")]
    pub(super) defaults: Option<PacketDefaults>,
    #[prost(message, optional, boxed, tag = "60")]
    pub(super) track: Option<Box<TrackDescriptor>>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct PacketDefaults {
    #[prost(message, optional, tag = "11")]
    pub(super) event: Option<EventDefaults>,
    #[prost(uint32, optional, tag = "58")]
    pub(super) clock: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct EventDefaults {
    #[prost(uint64, tag = "11")]
    pub(super) track: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ClockSnapshot {
    #[prost(message, repeated, tag = "1")]
    pub(super) clocks: Vec<Clock>,
    #[prost(uint32, optional, tag = "2")]
    pub(super) primary: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Clock {
    #[prost(uint32, tag = "1")]
    pub(super) id: u32,
    #[prost(uint64, tag = "2")]
    pub(super) timestamp: u64,
    #[prost(bool, tag = "3")]
    pub(super) incremental: bool,
    #[prost(uint64, optional, tag = "4")]
    pub(super) unit_nanos: Option<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub(super) annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    pub(super) kind: i32,
    #[prost(uint64, optional, tag = "11")]
    pub(super) track: Option<u64>,
    /// Texts are bytes here, because protobuf 2 does not promise UTF-8.
    #[prost(bytes = "vec", tag = "23")]
    pub(super) name: Vec<u8>,
    /// An encoded `SourceLocation`, passed through as it is.
    #[prost(bytes = "vec", tag = "33")]
    pub(super) source_location: Vec<u8>,
    #[prost(double, optional, tag = "44")]
    pub(super) counter: Option<f64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct DebugAnnotation {
    #[prost(oneof = "AnnotationValue", tags = "2, 3, 4, 5, 6")]
    pub(super) value: Option<AnnotationValue>,
    #[prost(bytes = "vec", tag = "10")]
    pub(super) name: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum AnnotationValue {
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(uint64, tag = "3")]
    Uint(u64),
    #[prost(int64, tag = "4")]
    Int(i64),
    #[prost(double, tag = "5")]
    Double(f64),
    #[prost(bytes, tag = "6")]
    Text(Vec<u8>),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct InternedData {
    #[prost(message, repeated, tag = "1")]
    pub(super) categories: Vec<Interned>,
    #[prost(message, repeated, tag = "2")]
    pub(super) event_names: Vec<Interned>,
    #[prost(message, repeated, tag = "3")]
    pub(super) annotation_names: Vec<Interned>,
    #[prost(message, repeated, tag = "29")]
    pub(super) texts: Vec<Interned>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Interned {
    #[prost(uint64, tag = "1")]
    pub(super) iid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) text: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub(super) uuid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) name: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub(super) process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub(super) thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub(super) parent: u64,
    #[prost(message, optional, tag = "8")]
    pub(super) counter: Option<CounterDescriptor>,
    #[prost(int32, tag = "11")]
    pub(super) child_ordering: i32,
    #[prost(int32, tag = "12")]
    pub(super) rank: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ProcessDescriptor {
    #[prost(int32, tag = "1")]
    pub(super) pid: i32,
    #[prost(bytes = "vec", tag = "6")]
    pub(super) name: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ThreadDescriptor {
    #[prost(int32, tag = "1")]
    pub(super) pid: i32,
    #[prost(int64, tag = "2")]
    pub(super) tid: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub(super) name: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct CounterDescriptor {}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Trace {
    #[prost(message, repeated, tag = "1")]
    pub(super) packets: Vec<TracePacket>,
}
