//! Reads a trace of our own back into the very records that it was written from.

use rustc_hash::FxHashMap;

use super::ReadError;
use super::interned::text;
use super::sequences::{Field, Seen};
use crate::event::duration;
use crate::graph::Lineage;
use crate::perfetto::proto::{self, TrackDescriptor};
use crate::perfetto::{
    CLOCK_SAMPLE, EVENTS_LOST, FORMAT, MADE_FROM, ORIGIN, SHIFT_NS, STREAM_INFO, TRACE_END,
    TRACE_START,
};
use crate::{
    Crossing, DropReason, Fact, Host, Interval, Label, Mark, Outcome, Playback, Record, Repair,
    Repaired, Role, Side, Source, Step, StreamKey, Timeline, Timestamp,
};

#[derive(Debug, Default)]
pub(super) struct OwnTrace {
    pub(super) unix_offset: i64,
    pub(super) recorder: Host,
    /// Whether the last thing read was the mark of a complete trace.
    pub(super) ended: bool,
    streams: FxHashMap<String, StreamKey>,
    /// Streams by the uuids of their groups, and counters by the uuids of their tracks.
    groups: FxHashMap<u64, String>,
    counters: FxHashMap<u64, (u64, Label, Side)>,
    /// The frame being read, and how many of its events are still to come.
    frame: Option<(Timeline, i64)>,
    lineage: Lineage,
}

impl OwnTrace {
    pub(super) fn declare(&mut self, track: &TrackDescriptor) {
        let name = text(&track.name);
        if track.counter.is_some() {
            let side = if track.rank % 2 == 0 { Side::Sender } else { Side::Receiver };
            self.counters.insert(track.uuid, (track.parent, Label::new(name), side));
        } else if track.child_ordering == proto::ORDER_EXPLICIT {
            self.groups.insert(track.uuid, name.into());
        }
    }

    /// Takes an event, and returns the record that it completes.
    #[inline]
    pub(super) fn take(&mut self, seen: &Seen<'_>) -> Result<Option<Record>, ReadError> {
        let Some(nanos) = seen.nanos else { return Ok(None) };
        let at = Timestamp::from_nanos(nanos.saturating_sub(self.unix_offset));
        // The embedder's own spans and events are the only ones that name their track.
        let mut record = match seen.event.kind {
            _ if seen.event.track.is_some() => None,
            proto::SLICE_BEGIN if seen.event.annotation_count == 0 => None,
            proto::SLICE_BEGIN if self.frame.is_some() && seen.text("role").is_some() => {
                self.interval(seen, at)
            }
            proto::SLICE_BEGIN => {
                self.frame = self.summary(seen, at);
                None
            }
            proto::INSTANT if self.frame.is_some() => self.frame_event(seen, at),
            proto::INSTANT if seen.name() == TRACE_START => return self.start(seen).map(|()| None),
            proto::INSTANT => self.notice(seen, at),
            proto::COUNTER => self.counter(seen, at),
            _ => None,
        };
        record.iter_mut().for_each(|record| self.lineage.complete(record));
        Ok(record)
    }

    fn start(&mut self, seen: &Seen<'_>) -> Result<(), ReadError> {
        let format = seen.number("format").unwrap_or_default();
        if format > FORMAT {
            return Err(ReadError::NewerFormat { found: format, supported: FORMAT });
        }
        self.unix_offset = seen.number("unix_offset_ns").unwrap_or_default();
        (self.recorder, self.ended) = (host(seen), false);
        Ok(())
    }

    fn summary(&self, seen: &Seen<'_>, at: Timestamp) -> Option<(Timeline, i64)> {
        let mut frame = Timeline::new(StreamKey(0), -1);
        let (mut stream, mut outcome, mut events) = (None, None, 0);
        for (name, value) in seen.fields() {
            let number = match (name, value) {
                (_, Field::Number(number)) => number,
                ("stream", Field::Text(name)) => {
                    stream = self.streams.get(name).copied();
                    continue;
                }
                (name, Field::Text(text)) => {
                    outcome = outcome.or(Outcome::from_name(text).filter(|_| name == "outcome"));
                    continue;
                }
            };
            match name {
                "frame" => (frame.frame, frame.serial) = (Some(number as u64), number),
                "serial" => frame.serial = number,
                "is_source" => frame.is_source = number != 0,
                "events" => events = number,
                "uncertainty_ns" => frame.uncertainty = Some(duration(number)),
                _ if name == SHIFT_NS[0] => frame.shift[0] = number,
                _ if name == SHIFT_NS[1] => frame.shift[1] = number,
                _ => {
                    if let Some(fact) = Fact::from_name(name) {
                        let since = if fact.is_time() { at.nanos() } else { 0 };
                        frame.facts.set(fact, number.saturating_add(since));
                    }
                }
            }
        }
        Some((Timeline { stream: stream?, outcome: outcome?, ..frame }, events.min(1024)))
    }

    fn interval(&mut self, seen: &Seen<'_>, begin: Timestamp) -> Option<Record> {
        let (name, role, side) = (Label::new(seen.name()), role(seen)?, seen.side()?);
        let end = begin + duration(seen.number("for_ns")?);
        self.frame.as_mut()?.0.intervals.push(Interval { name, role, side, begin, end });
        self.count_event()
    }

    fn frame_event(&mut self, seen: &Seen<'_>, at: Timestamp) -> Option<Record> {
        let (frame, _) = self.frame.as_mut()?;
        let side = seen.side()?;
        let Some(mut step) = seen.step() else {
            let stream =
                StreamKey(seen.number("source_key").filter(|_| seen.name() == MADE_FROM)? as u64);
            let id = seen.number("source_frame")?.try_into().ok()?;
            frame.sources.push(Source { stream, frame: id, side, at });
            return self.count_event();
        };
        // Every step has `stream`, and nearly always `frame` and nothing else.
        let plain = seen.event.annotation_count == 2 && frame.frame.is_some();
        if let Some(role) = (!plain).then(|| role(seen)).flatten() {
            step = Step::custom_as(seen.name().strip_prefix("Frame.")?, role);
        }
        if let (Step::Custom(_), false) = (step, plain)
            && let Some((repair, packets)) =
                Repair::from_name(seen.name()).zip(seen.number("packets"))
        {
            let packets = packets as u32;
            frame.repairs.push(Repaired { repair, side, at, packets });
        } else {
            let clamped_by = (!plain).then(|| seen.number("clamped_ns")).flatten().unwrap_or(0);
            if step == Step::Dropped {
                frame.drop_reason = seen.text("reason").and_then(DropReason::from_name);
            }
            frame.place(Mark { step, side, at, clamped_by: duration(clamped_by) });
        }
        self.count_event()
    }

    /// Counts an event of the frame being read, and returns the frame if that was its last.
    #[inline]
    fn count_event(&mut self) -> Option<Record> {
        self.frame.as_mut()?.1 -= 1;
        let (mut frame, _) = self.frame.take_if(|(_, left)| *left <= 0)?;
        frame.intervals.sort_by_key(|it| (it.end, it.begin, it.name));
        // Observers may rely on the order, whatever a damaged file says.
        (frame.first_event().is_some() && frame.marks.is_sorted_by_key(|mark| mark.at))
            .then_some(Record::Frame(frame))
    }

    fn notice(&mut self, seen: &Seen<'_>, at: Timestamp) -> Option<Record> {
        match seen.name() {
            ORIGIN => return Some(Record::Origin { at, trace_ns: seen.nanos? }),
            EVENTS_LOST => {
                let during = at..at + duration(seen.number("for_ns")?);
                let stream = seen.number("key").map(|key| StreamKey(key as u64));
                return Some(Record::Lost {
                    stream,
                    events: seen.number("events")? as u64,
                    during,
                });
            }
            TRACE_END => self.ended = true,
            STREAM_INFO if self.streams.len() <= self.groups.len() => {
                let key = StreamKey(seen.number("key")? as u64);
                self.streams.insert(seen.text("stream")?.into(), key);
            }
            _ => {}
        }
        let (stream, side) = (*self.streams.get(seen.text("stream")?)?, seen.side()?);
        Some(match seen.name() {
            STREAM_INFO => {
                Record::Stream { stream, side, host: host(seen), at, info: seen.stream_info() }
            }
            CLOCK_SAMPLE => {
                let time = |name| seen.number(name).map(Timestamp::from_nanos);
                let (sent, arrived) = (time("sent_ns")?, time("arrived_ns")?);
                Record::Clock {
                    stream,
                    at,
                    crossing: Crossing { from: side.other(), sent, arrived },
                }
            }
            name => {
                let change = Playback::from_name(name, seen.text("scene"))?;
                Record::Playback { stream, side, at, change }
            }
        })
    }

    fn counter(&self, seen: &Seen<'_>, at: Timestamp) -> Option<Record> {
        let &(group, name, side) = self.counters.get(&seen.track())?;
        let stream = *self.streams.get(self.groups.get(&group)?)?;
        Some(Record::Counter { stream, side, at, name, value: seen.event.counter? })
    }
}

fn host(seen: &Seen<'_>) -> Host {
    let number = |name| seen.number(name).unwrap_or_default();
    Host { id: number("host") as u64, pid: number("pid") as u32 }
}

fn role(seen: &Seen<'_>) -> Option<Role> {
    Role::from_name(seen.text("role")?)
}
