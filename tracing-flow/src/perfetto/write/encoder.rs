//! Tracks and events as packets, in as few bytes as the format allows.
//!
//! Every track is a sequence of its own with an incremental clock. Time on one track hardly ever
//! runs backwards, so timestamps are small deltas, and no event has to name its track.

use std::ops::Range;

use prost::Message;

use super::event::EventBuilder;
use super::names::{INTERNED, STREAM_NAME_IID};
use crate::Timestamp;
use crate::perfetto::proto::{self, TracePacket, TrackDescriptor, packet};
use crate::perfetto::wire::Short;

const INCREMENTAL_CLOCK: u32 = proto::SEQUENCE_CLOCKS.start;

/// Past this many lanes of one name, the oldest is given up for each new one.
const MAX_LANES: usize = 4096;

/// A track that can take events.
#[derive(Debug)]
pub(super) struct Track {
    /// The field that names its sequence.
    sequence: Short,
    /// Where its incremental clock stands, in Unix nanoseconds.
    clock: u64,
}

/// Tracks that share a name and so show as one. Each takes slices that do not overlap.
#[derive(Debug, Default)]
pub(super) struct Lanes(Vec<(Track, Timestamp)>);

impl Lanes {
    /// The place of a lane that is free `during` a slice. `open` makes one if none is.
    pub(super) fn claim_place(
        &mut self,
        during: Range<Timestamp>,
        open: impl FnOnce() -> Track,
    ) -> usize {
        let free = self.0.iter().position(|(_, busy_until)| *busy_until <= during.start);
        let place = free.unwrap_or_else(|| {
            self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_LANES));
            self.0.push((open(), during.end));
            self.0.len() - 1
        });
        self.0[place].1 = during.end;
        place
    }

    /// The lane at `place`, until the next is claimed.
    pub(super) fn at(&mut self, place: usize) -> &mut Track {
        &mut self.0[place].0
    }

    pub(super) fn claim(
        &mut self,
        during: Range<Timestamp>,
        open: impl FnOnce() -> Track,
    ) -> &mut Track {
        let place = self.claim_place(during, open);
        self.at(place)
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
}

impl Encoder {
    pub(super) fn new(unix_offset: i64) -> Self {
        Self { bytes: Vec::new(), unix_offset, last_id: 0 }
    }

    pub(super) fn unix(&self, at: Timestamp) -> u64 {
        at.shifted(self.unix_offset).nanos().max(0) as u64
    }

    pub(super) fn next_id(&mut self) -> u32 {
        self.last_id = self.last_id % i32::MAX as u32 + 1;
        self.last_id
    }

    pub(super) fn packet(&mut self, packet: &TracePacket) {
        self.bytes.push(proto::PACKET_TAG);
        packet.encode_length_delimited(&mut self.bytes).expect("a vector grows as needed");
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
        Track { sequence: Short::number(packet::SEQUENCE, sequence.into()), clock: timestamp }
    }

    #[inline(always)]
    pub(super) fn begin(&mut self, track: &mut Track, at: Timestamp) -> EventBuilder<'_> {
        self.event(proto::SLICE_BEGIN, track, at)
    }

    #[inline(always)]
    pub(super) fn instant(&mut self, track: &mut Track, at: Timestamp) -> EventBuilder<'_> {
        self.event(proto::INSTANT, track, at)
    }

    #[inline(always)]
    pub(super) fn end(&mut self, track: &mut Track, at: Timestamp) {
        self.event(proto::SLICE_END, track, at).put();
    }

    pub(super) fn count(&mut self, track: &mut Track, at: Timestamp, value: f64) {
        self.event(proto::COUNTER, track, at).value(value).put();
    }

    #[inline(always)]
    fn event(&mut self, kind: i32, track: &mut Track, at: Timestamp) -> EventBuilder<'_> {
        let (unix, bytes) = (self.unix(at), &mut self.bytes);
        let (start, opening) =
            (bytes.len() + 2, Short::opening(u32::from(proto::PACKET_TAG) >> 3, 0));
        // A step back goes as an absolute time, as Perfetto's own SDK writes it.
        if unix < track.clock {
            opening.then(Short::number(packet::TIMESTAMP, unix)).append_to(bytes);
            Short::number(packet::CLOCK, proto::CLOCK_BOOTTIME.into()).append_to(bytes);
        } else {
            let delta = unix - std::mem::replace(&mut track.clock, unix);
            opening.then(Short::number(packet::TIMESTAMP, delta)).append_to(bytes);
        }
        // Only these use interned names.
        let flags = match kind {
            proto::SLICE_BEGIN | proto::INSTANT => {
                Short::number(packet::FLAGS, proto::NEEDS_STATE.into())
            }
            _ => Short::default(),
        };
        EventBuilder::new(bytes, start, track.sequence.then(flags), kind)
    }
}
