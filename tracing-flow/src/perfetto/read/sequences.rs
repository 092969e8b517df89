//! Resolves what a packet leaves to earlier ones: interned names, defaults and clocks.

use rustc_hash::FxHashMap;

use super::ReadError;
use super::clocks::{OwnClock, convert, take_snapshot};
use super::interned::{Precedent, Table, text};
use super::view::{Event, Name, Packet, Value};
use crate::foreign::{Argument, side_of, stream_info};
use crate::perfetto::proto::{self, TracePacket};
use crate::{Side, Step};

/// The most bytes of tracks and interned names that are kept, roughly.
const MAX_WEIGHT: usize = 96 << 20;

/// What remembering a sequence or a track takes.
const ITEM_WEIGHT: usize = 256;

#[derive(Debug, Default)]
struct Sequence {
    categories: Table<(String, Option<Side>)>,
    event_names: Table<(String, Option<Step>)>,
    annotation_names: Table<String>,
    texts: Table<String>,
    default_clock: Option<u32>,
    default_track: u64,
    clocks: Vec<OwnClock>,
    has_events: bool,
}

impl Sequence {
    fn weight(&self) -> usize {
        let names = self.categories.weight + self.event_names.weight + self.annotation_names.weight;
        names + self.texts.weight + size_of_val(&self.clocks[..])
    }
}

/// The state that a trace's packets build up.
#[derive(Debug, Default)]
pub(super) struct Sequences {
    by_id: FxHashMap<u32, Sequence>,
    /// What to add to each global clock for the trace's timeline. Unknown ones are taken as it.
    offsets: Vec<(u32, i64)>,
    timeline: Option<u32>,
    categories: Precedent<(String, Option<Side>)>,
    event_names: Precedent<(String, Option<Step>)>,
    annotation_names: Precedent<String>,
    texts: Precedent<String>,
    weight: usize,
}

impl Sequences {
    /// Takes in `packet`, and returns its event if it has one with a time.
    #[inline(always)]
    pub(super) fn resolve<'a>(
        &'a mut self,
        packet: &'a Packet<'a>,
    ) -> Result<Option<Seen<'a>>, ReadError> {
        if packet.clears_state || packet.declares.is_some() {
            self.declare(packet.sequence, packet.clears_state, packet.declares.as_deref());
        }
        if self.weight + self.by_id.len() * ITEM_WEIGHT > MAX_WEIGHT {
            return Err(ReadError::TooMany {
                what: "MB of tracks and names",
                limit: MAX_WEIGHT >> 20,
            });
        }
        let sequence = self.by_id.entry(packet.sequence).or_default();
        let follows_loss = packet.follows_drop && sequence.has_events;
        let is_snapshot = packet.declares.as_ref().is_some_and(|it| it.clock_snapshot.is_some());
        let clock = packet.clock.or(sequence.default_clock).unwrap_or(proto::CLOCK_BOOTTIME);
        let timestamp = packet.timestamp.filter(|_| !is_snapshot);
        let nanos =
            timestamp.and_then(|it| convert(it as i64, clock, &mut sequence.clocks, &self.offsets));
        let has_event = packet.event.kind != 0 || !packet.event.legacy.is_empty();
        sequence.has_events |= has_event;
        let seen = Seen {
            nanos,
            follows_loss,
            event: &packet.event,
            sequence,
            sequence_id: packet.sequence,
        };
        Ok((follows_loss || (has_event && nanos.is_some())).then_some(seen))
    }

    /// Counts what its caller keeps of a track or stream with a name of this length.
    pub(super) fn charge(&mut self, name_len: usize) {
        self.weight += ITEM_WEIGHT / 2 + name_len;
    }

    #[cold]
    fn declare(&mut self, id: u32, clears_state: bool, declared: Option<&TracePacket>) {
        let sequence = self.by_id.entry(id).or_default();
        self.weight -= sequence.weight();
        if clears_state {
            let (clocks, has_events) = (std::mem::take(&mut sequence.clocks), sequence.has_events);
            *sequence = Sequence { clocks, has_events, ..Sequence::default() };
        }
        if let Some(defaults) = declared.and_then(|it| it.defaults) {
            sequence.default_clock = defaults.clock;
            sequence.default_track = defaults.event.map_or(0, |event| event.track);
        }
        if let Some(added) = declared.and_then(|it| it.interned.as_ref()) {
            let Sequence { categories, event_names, annotation_names, texts, .. } = sequence;
            let with_step = |name: &str| (name.into(), Step::from_name(name));
            categories.extend(&added.categories, &mut self.categories, |name| {
                (name.into(), side_of(name))
            });
            event_names.extend(&added.event_names, &mut self.event_names, with_step);
            annotation_names.extend(
                &added.annotation_names,
                &mut self.annotation_names,
                str::to_owned,
            );
            texts.extend(&added.texts, &mut self.texts, str::to_owned);
        }
        if let Some(snapshot) = declared.and_then(|it| it.clock_snapshot.as_ref()) {
            self.timeline = snapshot.primary.or(self.timeline);
            let timeline = self.timeline.unwrap_or(proto::CLOCK_BOOTTIME);
            take_snapshot(snapshot, timeline, &mut self.offsets, &mut sequence.clocks);
        }
        self.weight += sequence.weight();
    }
}

/// An annotation's value.
#[derive(Debug, Clone, Copy)]
pub(super) enum Field<'a> {
    Number(i64),
    Text(&'a str),
}

/// An event with its names and time resolved.
pub(super) struct Seen<'a> {
    /// Its time on the trace's timeline. A packet that only reports loss may have none.
    pub(super) nanos: Option<i64>,
    /// Whether its writer lost packets just before it.
    pub(super) follows_loss: bool,
    pub(super) event: &'a Event<'a>,
    sequence: &'a Sequence,
    sequence_id: u32,
}

impl<'a> Seen<'a> {
    pub(super) fn name(&self) -> &'a str {
        match self.sequence.event_names.get(self.event.name.iid) {
            Some((name, _)) => name,
            None => text(self.event.name.inline),
        }
    }

    /// The step that its name stands for.
    pub(super) fn step(&self) -> Option<Step> {
        match self.sequence.event_names.get(self.event.name.iid) {
            Some((_, step)) => *step,
            None => Step::from_name(self.name()),
        }
    }

    /// The side that its category names.
    pub(super) fn side(&self) -> Option<Side> {
        let Name { iid, inline } = self.event.category;
        self.sequence.categories.get(iid).map_or_else(|| side_of(text(inline)), |it| it.1)
    }

    pub(super) fn category(&self) -> &'a str {
        let Name { iid, inline } = self.event.category;
        self.sequence.categories.get(iid).map_or_else(|| text(inline), |it| &it.0)
    }

    /// Its track. Events that name none are on their sequence's own.
    pub(super) fn track_or_sequence(&self) -> u64 {
        Some(self.track()).filter(|&it| it != 0).unwrap_or(!u64::from(self.sequence_id))
    }

    pub(super) fn track(&self) -> u64 {
        self.event.track.unwrap_or(self.sequence.default_track)
    }

    /// Its arguments, with every number whole.
    pub(super) fn fields(&self) -> impl Iterator<Item = (&'a str, Field<'a>)> + use<'a> {
        self.arguments().map(|(name, value)| match value {
            Argument::Int(number) => (name, Field::Number(number)),
            Argument::Float(number) => (name, Field::Number(number.round() as i64)),
            Argument::Text(text) => (name, Field::Text(text)),
        })
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = (&'a str, Argument<'a>)> + use<'a> {
        let sequence = self.sequence;
        let resolve = |name: Name<'a>, table: &'a Table<String>| {
            table.get(name.iid).map_or_else(|| text(name.inline), String::as_str)
        };
        self.event.annotations().map(move |(name, value)| {
            let value = match value {
                Value::Number(number) => Argument::Int(number),
                Value::Float(number) => Argument::Float(number),
                Value::Text(text) => Argument::Text(resolve(text, &sequence.texts)),
            };
            (resolve(name, &sequence.annotation_names), value)
        })
    }

    pub(super) fn number(&self, name: &str) -> Option<i64> {
        self.fields().find_map(|field| match field {
            (found, Field::Number(number)) if found == name => Some(number),
            _ => None,
        })
    }

    pub(super) fn text(&self, name: &str) -> Option<&'a str> {
        self.fields().find_map(|field| match field {
            (found, Field::Text(text)) if found == name => Some(text),
            _ => None,
        })
    }

    /// What a `Stream.Info` event says.
    pub(super) fn stream_info(&self) -> crate::StreamInfo {
        stream_info(self.arguments())
    }
}
