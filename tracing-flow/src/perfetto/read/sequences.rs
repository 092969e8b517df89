//! Resolves what a packet leaves to earlier ones: interned names, defaults and clocks.

use rustc_hash::FxHashMap;

use crate::perfetto::proto::{self, AnnotationValue, ClockSnapshot, TracePacket, TrackEvent};
use crate::{Side, Step};

/// Interned texts by iid. Writers count from 1, so a vector holds nearly all of them.
#[derive(Debug)]
struct Table<T> {
    dense: Vec<Option<T>>,
    sparse: FxHashMap<u64, T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { dense: Vec::new(), sparse: FxHashMap::default() }
    }
}

impl<T> Table<T> {
    const DENSE: u64 = 256;

    fn extend(&mut self, entries: &[proto::Interned], read: impl Fn(&str) -> T) {
        for entry in entries {
            let value = read(&String::from_utf8_lossy(&entry.text));
            if entry.iid < Self::DENSE {
                let index = entry.iid as usize;
                self.dense.resize_with(self.dense.len().max(index + 1), || None);
                self.dense[index] = Some(value);
            } else {
                self.sparse.insert(entry.iid, value);
            }
        }
    }

    fn get(&self, iid: u64) -> Option<&T> {
        match iid < Self::DENSE {
            true => self.dense.get(iid as usize)?.as_ref(),
            false => self.sparse.get(&iid),
        }
    }
}

/// A clock that belongs to one sequence.
#[derive(Debug, Clone, Copy)]
struct OwnClock {
    id: u32,
    unit_nanos: i64,
    /// Its latest reading, if timestamps are deltas.
    running: Option<i64>,
    /// What to add for a time on the global clock `base`.
    offset: i64,
    base: u32,
}

#[derive(Debug, Default)]
struct Sequence {
    categories: Table<Option<Side>>,
    event_names: Table<(String, Option<Step>)>,
    annotation_names: Table<String>,
    texts: Table<String>,
    default_clock: Option<u32>,
    default_track: u64,
    clocks: Vec<OwnClock>,
    has_events: bool,
}

/// The state that a trace's packets build up.
#[derive(Debug, Default)]
pub(super) struct Sequences {
    by_id: FxHashMap<u32, Sequence>,
    /// What to add to each global clock for the trace's timeline. Unknown ones are taken as it.
    offsets: Vec<(u32, i64)>,
    timeline: Option<u32>,
}

impl Sequences {
    /// Forgets every sequence, where a trace is known to start afresh, but for `kept`.
    pub(super) fn keep_only(&mut self, kept: u32) {
        self.by_id.retain(|&id, _| id == kept);
    }

    /// Takes in `packet`, and returns its event if it has one with a time.
    pub(super) fn resolve<'a>(&'a mut self, packet: &'a TracePacket) -> Option<Seen<'a>> {
        let sequence = self.by_id.entry(packet.sequence).or_default();
        let follows_loss = packet.previous_packet_dropped != 0 && sequence.has_events;
        if packet.sequence_flags & proto::STATE_CLEARED != 0 || packet.state_cleared {
            let (clocks, has_events) = (std::mem::take(&mut sequence.clocks), sequence.has_events);
            *sequence = Sequence { clocks, has_events, ..Sequence::default() };
        }
        if let Some(defaults) = packet.defaults {
            sequence.default_clock = defaults.clock;
            sequence.default_track = defaults.event.map_or(0, |event| event.track);
        }
        if let Some(interned) = &packet.interned {
            sequence.categories.extend(&interned.categories, side_of);
            sequence
                .event_names
                .extend(&interned.event_names, |it| (it.into(), Step::from_name(it)));
            sequence.annotation_names.extend(&interned.annotation_names, |it| it.into());
            sequence.texts.extend(&interned.texts, |it| it.into());
        }
        let nanos = if let Some(snapshot) = &packet.clock_snapshot {
            self.timeline = snapshot.primary.or(self.timeline);
            let timeline = self.timeline.unwrap_or(proto::CLOCK_BOOTTIME);
            take_snapshot(snapshot, timeline, &mut self.offsets, &mut sequence.clocks);
            None
        } else {
            let clock = packet.clock.or(sequence.default_clock).unwrap_or(proto::CLOCK_BOOTTIME);
            packet
                .timestamp
                .and_then(|it| convert(it as i64, clock, &mut sequence.clocks, &self.offsets))
        };
        let event = packet.event.as_deref().filter(|event| event.kind != 0);
        sequence.has_events |= event.is_some();
        (follows_loss || (event.is_some() && nanos.is_some())).then_some(Seen {
            nanos,
            follows_loss,
            event: packet.event.as_deref()?,
            sequence,
        })
    }
}

fn side_of(category: &str) -> Option<Side> {
    Side::ALL.iter().copied().find(|side| category.to_ascii_lowercase().contains(side.name()))
}

fn take_snapshot(
    snapshot: &ClockSnapshot,
    timeline: u32,
    offsets: &mut Vec<(u32, i64)>,
    own: &mut Vec<OwnClock>,
) {
    let unit = |clock: &proto::Clock| clock.unit_nanos.unwrap_or(1) as i64;
    let reading = |clock: &proto::Clock| (clock.timestamp as i64).wrapping_mul(unit(clock));
    let is_own = |clock: &&proto::Clock| proto::SEQUENCE_CLOCKS.contains(&clock.id);
    let global = snapshot.clocks.iter().filter(|clock| !is_own(clock));
    let known = |clock: &&proto::Clock| offsets.iter().any(|known| known.0 == clock.id);
    let Some(base) = global.clone().max_by_key(|clock| (clock.id == timeline, known(clock))) else {
        return;
    };
    let base_offset = if base.id == timeline { 0 } else { offset_of(base.id, offsets) };
    for clock in global {
        offsets.retain(|known| known.0 != clock.id);
        let offset = reading(base).wrapping_sub(reading(clock)).wrapping_add(base_offset);
        offsets.push((clock.id, offset));
    }
    for clock in snapshot.clocks.iter().filter(is_own) {
        own.retain(|known| known.id != clock.id);
        own.push(OwnClock {
            id: clock.id,
            unit_nanos: unit(clock),
            running: clock.incremental.then_some(reading(clock)),
            offset: reading(base).wrapping_sub(reading(clock)),
            base: base.id,
        });
    }
}

fn offset_of(clock: u32, offsets: &[(u32, i64)]) -> i64 {
    offsets.iter().find(|known| known.0 == clock).map_or(0, |known| known.1)
}

fn convert(
    timestamp: i64,
    clock: u32,
    own: &mut [OwnClock],
    offsets: &[(u32, i64)],
) -> Option<i64> {
    if !proto::SEQUENCE_CLOCKS.contains(&clock) {
        return Some(timestamp.wrapping_add(offset_of(clock, offsets)));
    }
    let clock = own.iter_mut().find(|known| known.id == clock)?;
    let mut nanos = timestamp.wrapping_mul(clock.unit_nanos);
    if let Some(running) = &mut clock.running {
        nanos = running.wrapping_add(nanos);
        *running = nanos;
    }
    Some(nanos.wrapping_add(clock.offset).wrapping_add(offset_of(clock.base, offsets)))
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
    pub(super) event: &'a TrackEvent,
    sequence: &'a Sequence,
}

impl<'a> Seen<'a> {
    pub(super) fn name(&self) -> &'a str {
        match self.sequence.event_names.get(self.event.name_iid) {
            Some((name, _)) => name,
            None => str::from_utf8(&self.event.name).unwrap_or_default(),
        }
    }

    /// The step that its name stands for.
    pub(super) fn step(&self) -> Option<Step> {
        match self.sequence.event_names.get(self.event.name_iid) {
            Some((_, step)) => *step,
            None => Step::from_name(self.name()),
        }
    }

    /// The side that its category names.
    pub(super) fn side(&self) -> Option<Side> {
        let interned = self.event.category_iids.iter();
        let inline = self.event.categories.iter();
        interned
            .filter_map(|&iid| *self.sequence.categories.get(iid)?)
            .chain(inline.filter_map(|category| side_of(str::from_utf8(category).ok()?)))
            .next()
    }

    pub(super) fn track(&self) -> u64 {
        self.event.track.unwrap_or(self.sequence.default_track)
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = (&'a str, Field<'a>)> + use<'a> {
        let sequence = self.sequence;
        self.event.annotations.iter().filter_map(move |annotation| {
            let name = match sequence.annotation_names.get(annotation.name_iid) {
                Some(name) => name,
                None => str::from_utf8(&annotation.name).ok()?,
            };
            let value = match annotation.value.as_ref()? {
                AnnotationValue::Bool(value) => Field::Number((*value).into()),
                AnnotationValue::Uint(value) => Field::Number(*value as i64),
                AnnotationValue::Int(value) => Field::Number(*value),
                AnnotationValue::Double(value) => Field::Number(value.round() as i64),
                AnnotationValue::Text(text) => Field::Text(str::from_utf8(text).ok()?),
                AnnotationValue::TextIid(iid) => Field::Text(sequence.texts.get(*iid)?),
            };
            Some((name, value))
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
        let mut info = crate::StreamInfo::default();
        for (name, value) in self.fields() {
            match value {
                Field::Number(number) => info.set_number(name, number),
                Field::Text(text) if name == "stream" => info.set_text("name", text),
                Field::Text(text) => info.set_text(name, text),
            }
        }
        info
    }
}
