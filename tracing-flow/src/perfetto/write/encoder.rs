//! Tracks and events as packets, in as few bytes as the format allows.
//!
//! Every track is a sequence of its own with an incremental clock. Time on one track hardly ever
//! runs backwards, so timestamps are small deltas, and no event has to name its track.

use std::ops::Range;
use std::sync::LazyLock;

use prost::Message;
use rustc_hash::FxHashMap;

use crate::perfetto::proto::{self, AnnotationValue, TracePacket, TrackDescriptor, TrackEvent};
use crate::{Annotation, Fact, Outcome, Side, Step, Timestamp, Value};

const INCREMENTAL_CLOCK: u32 = proto::SEQUENCE_CLOCKS.start;

/// The interned text that holds the name of a track's stream.
const STREAM_NAME_IID: u64 = 1;

/// Annotations common enough to intern, besides the facts.
const COMMON_ANNOTATIONS: &[&str] = &[
    "stream",
    "frame",
    "outcome",
    "events",
    "packets",
    "sender_shift_ns",
    "receiver_shift_ns",
    "uncertainty_ns",
    "frames_delay_ms",
];

/// What every slice track interns when it opens.
static INTERNED: LazyLock<proto::InternedData> = LazyLock::new(|| {
    let entry = |iid, text: &str| proto::Interned { iid, text: text.into() };
    let steps = Step::BUILT_IN.iter().flat_map(|step| {
        let stage = step.stage().map(|stage| entry(stage_iid(step), stage));
        stage.into_iter().chain([entry(step_iid(step), &step.name())])
    });
    let outcomes = Outcome::ALL.iter().map(|&it| entry(outcome_iid(it), it.name()));
    proto::InternedData {
        categories: Side::ALL.iter().map(|&side| entry(side as u64 + 1, side.name())).collect(),
        event_names: steps.collect(),
        annotation_names: ANNOTATION_IIDS.iter().map(|(name, &iid)| entry(iid, name)).collect(),
        texts: outcomes.collect(),
    }
});

static ANNOTATION_IIDS: LazyLock<FxHashMap<&str, u64>> = LazyLock::new(|| {
    let facts = Fact::ALL.iter().map(|fact| fact.name());
    COMMON_ANNOTATIONS.iter().copied().chain(facts).zip(1..).collect()
});

/// Zero for a step that is not interned.
fn step_iid(step: &Step) -> u64 {
    step.rank().map_or(0, |rank| 2 * rank as u64 + 1)
}

fn stage_iid(step: &Step) -> u64 {
    step.rank().map_or(0, |rank| 2 * rank as u64 + 2)
}

fn outcome_iid(outcome: Outcome) -> u64 {
    STREAM_NAME_IID + 1 + outcome as u64
}

/// A track that can take events.
#[derive(Debug)]
pub(super) struct Track {
    sequence: u32,
    /// Where its incremental clock stands, in Unix nanoseconds.
    clock: u64,
}

/// Tracks that share a name and so show as one. Each takes slices that do not overlap.
#[derive(Debug, Default)]
pub(super) struct Lanes(Vec<(Track, Timestamp)>);

impl Lanes {
    /// A lane that is free `during` a slice. `open` makes one if none is.
    pub(super) fn claim(
        &mut self,
        during: Range<Timestamp>,
        open: impl FnOnce() -> Track,
    ) -> &mut Track {
        let free = self.0.iter().position(|(_, busy_until)| *busy_until <= during.start);
        let index = free.unwrap_or_else(|| {
            self.0.push((open(), during.end));
            self.0.len() - 1
        });
        let (track, busy_until) = &mut self.0[index];
        *busy_until = during.end;
        track
    }
}

/// Where a track goes and what it is called.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) parent: u64,
    pub(super) name: &'a str,
    /// Siblings show in rising order of rank.
    pub(super) rank: i32,
}

impl Place<'_> {
    fn descriptor(self) -> TrackDescriptor {
        let Self { parent, name, rank } = self;
        TrackDescriptor { parent, name: name.into(), rank, ..Default::default() }
    }
}

/// Appends packets to a buffer.
#[derive(Debug)]
pub(super) struct Encoder {
    pub(super) bytes: Vec<u8>,
    pub(super) unix_offset: i64,
    /// Serves as a track's uuid and as its sequence's id.
    last_id: u32,
    /// The event being built. It is reused, so that its vectors are.
    packet: TracePacket,
}

impl Encoder {
    pub(super) fn new(unix_offset: i64) -> Self {
        Self { bytes: Vec::new(), unix_offset, last_id: 0, packet: TracePacket::default() }
    }

    pub(super) fn unix(&self, at: Timestamp) -> u64 {
        at.shifted(self.unix_offset).nanos().max(0) as u64
    }

    pub(super) fn next_id(&mut self) -> u32 {
        self.last_id = self.last_id % i32::MAX as u32 + 1;
        self.last_id
    }

    pub(super) fn packet(&mut self, packet: &TracePacket) {
        append(packet, &mut self.bytes);
    }

    /// Declares a track that takes no events of its own, and returns its uuid.
    pub(super) fn declare(&mut self, mut track: TrackDescriptor) -> u64 {
        let sequence = self.next_id();
        track.uuid = sequence.into();
        self.packet(&TracePacket { sequence, track: Some(track.into()), ..Default::default() });
        sequence.into()
    }

    pub(super) fn group(&mut self, place: Place<'_>) -> u64 {
        self.declare(TrackDescriptor {
            child_ordering: proto::ORDER_EXPLICIT,
            ..place.descriptor()
        })
    }

    pub(super) fn slice_track(&mut self, place: Place<'_>, stream: &str, at: Timestamp) -> Track {
        let mut interned = INTERNED.clone();
        interned.texts.push(proto::Interned { iid: STREAM_NAME_IID, text: stream.into() });
        self.open(place.descriptor(), Some(interned.into()), at)
    }

    pub(super) fn counter_track(&mut self, place: Place<'_>, at: Timestamp) -> Track {
        let counter = Some(proto::CounterDescriptor {});
        self.open(TrackDescriptor { counter, ..place.descriptor() }, None, at)
    }

    fn open(
        &mut self,
        track: TrackDescriptor,
        interned: Option<Box<proto::InternedData>>,
        at: Timestamp,
    ) -> Track {
        let (uuid, timestamp) = (self.declare(track), self.unix(at));
        let sequence = uuid as u32;
        // Unix time stands in for the default timeline, because `tracing-perfetto` stamps it so.
        let clocks = [proto::CLOCK_BOOTTIME, INCREMENTAL_CLOCK].map(|id| proto::Clock {
            id,
            timestamp,
            incremental: id == INCREMENTAL_CLOCK,
            unit_nanos: None,
        });
        self.packet(&TracePacket {
            sequence,
            sequence_flags: proto::STATE_CLEARED,
            clock_snapshot: Some(Box::new(proto::ClockSnapshot {
                clocks: clocks.into(),
                primary: None,
            })),
            defaults: Some(proto::PacketDefaults {
                event: Some(proto::EventDefaults { track: uuid }),
                clock: Some(INCREMENTAL_CLOCK),
            }),
            interned,
            ..Default::default()
        });
        Track { sequence, clock: timestamp }
    }

    pub(super) fn begin(&mut self) -> EventBuilder<'_> {
        self.event(proto::SLICE_BEGIN)
    }

    pub(super) fn instant(&mut self) -> EventBuilder<'_> {
        self.event(proto::INSTANT)
    }

    pub(super) fn end(&mut self, track: &mut Track, at: Timestamp) {
        self.event(proto::SLICE_END).put(track, at);
    }

    pub(super) fn count(&mut self, track: &mut Track, at: Timestamp, value: f64) {
        let mut event = self.event(proto::COUNTER);
        event.event().counter = Some(value);
        event.put(track, at);
    }

    fn event(&mut self, kind: i32) -> EventBuilder<'_> {
        let event = self.packet.event.get_or_insert_default();
        event.clear();
        event.kind = kind;
        EventBuilder(self)
    }
}

fn append(packet: &TracePacket, bytes: &mut Vec<u8>) {
    bytes.push(proto::PACKET_TAG);
    packet.encode_length_delimited(bytes).expect("a vector grows as needed");
}

pub(super) fn annotation_value(value: &Value) -> AnnotationValue {
    match value {
        Value::Int(number) => AnnotationValue::Int(*number),
        Value::Float(number) => AnnotationValue::Double(*number),
        Value::Text(text) => AnnotationValue::Text(text.as_bytes().into()),
    }
}

/// An event that is written when it is [`put`](Self::put) on a track.
#[must_use]
pub(super) struct EventBuilder<'a>(&'a mut Encoder);

impl EventBuilder<'_> {
    fn event(&mut self) -> &mut TrackEvent {
        self.0.packet.event.get_or_insert_default()
    }

    pub(super) fn named(mut self, name: impl std::fmt::Display) -> Self {
        use std::io::Write;
        write!(self.event().name, "{name}").expect("a vector grows as needed");
        self
    }

    pub(super) fn step(mut self, step: &Step) -> Self {
        self.event().name_iid = step_iid(step);
        if step.rank().is_some() { self } else { self.named(step.name()) }
    }

    pub(super) fn stage(mut self, step: &Step) -> Self {
        self.event().name_iid = stage_iid(step);
        if step.rank().is_some() { self } else { self.named(step.short_name()) }
    }

    pub(super) fn side(mut self, side: Side) -> Self {
        self.event().category_iids.push(side as u64 + 1);
        self
    }

    /// Continues the flow `id`, or if `ends`, ends it.
    pub(super) fn flow(mut self, id: Option<u64>, ends: bool) -> Self {
        let event = self.event();
        if ends { &mut event.ended_flows } else { &mut event.flows }.extend(id);
        self
    }

    pub(super) fn stream(self) -> Self {
        self.annotate("stream", AnnotationValue::TextIid(STREAM_NAME_IID))
    }

    pub(super) fn outcome(self, outcome: Outcome) -> Self {
        self.annotate("outcome", AnnotationValue::TextIid(outcome_iid(outcome)))
    }

    pub(super) fn number(self, name: &str, value: impl Into<Option<i64>>) -> Self {
        match value.into() {
            Some(value) => self.annotate(name, AnnotationValue::Int(value)),
            None => self,
        }
    }

    pub(super) fn text<'t>(self, name: &str, value: impl Into<Option<&'t str>>) -> Self {
        match value.into() {
            Some(value) => self.annotate(name, AnnotationValue::Text(value.into())),
            None => self,
        }
    }

    pub(super) fn annotations(self, annotations: &[Annotation]) -> Self {
        annotations
            .iter()
            .fold(self, |it, (name, value)| it.annotate(name, annotation_value(value)))
    }

    fn annotate(mut self, name: &str, value: AnnotationValue) -> Self {
        let (name_iid, name) = match ANNOTATION_IIDS.get(name) {
            Some(&iid) => (iid, Vec::new()),
            None => (0, name.into()),
        };
        self.event().annotations.push(proto::DebugAnnotation {
            name_iid,
            name,
            value: Some(value),
        });
        self
    }

    pub(super) fn put(self, track: &mut Track, at: Timestamp) {
        let unix = self.0.unix(at);
        let Encoder { packet, bytes, .. } = self.0;
        // A step back goes as an absolute time, as Perfetto's own SDK writes it.
        (packet.timestamp, packet.clock) = match unix.checked_sub(track.clock) {
            Some(delta) => (Some(delta), None),
            None => (Some(unix), Some(proto::CLOCK_BOOTTIME)),
        };
        track.clock = track.clock.max(unix);
        (packet.sequence, packet.sequence_flags) = (track.sequence, proto::NEEDS_STATE);
        append(packet, bytes);
    }
}
