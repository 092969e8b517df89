//! Reads a trace that another program wrote, in which only the events' names are ours.
//!
//! Its packets may come in any order, so the events are sorted by time and then joined as live
//! ones are.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ReadError;
use super::cadence::Cadence;
use super::identity::Identities;
use super::sequences::{Field, Seen};
use super::sorter::{Entry, Sorter};
use crate::event::{Event, OfFrame, OfStream, What};
use crate::join::Join;
use crate::perfetto::{STREAM_INFO, proto};
use crate::{
    DropReason, Fact, Host, Kind, Playback, Record, Repair, Side, Step, StreamInfo, StreamKey,
    Timestamp,
};

const MAX_STREAMS: usize = 1024;

/// The most distinct kinds of event: each step per stream, and each distinct notice.
const MAX_MEANINGS: usize = 65_536;

const RELEASE_INTERVAL: Duration = Duration::from_millis(250);

/// Stands for a missing `frame` annotation.
const UNNUMBERED: i64 = i64::MIN;

/// All of an event but its time, flow id and frame number, which vary from one to the next.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Meaning {
    /// `None` if the event names no stream.
    stream: Option<usize>,
    side: Option<Side>,
    what: Said,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Said {
    Step { step: Step, reason: Option<DropReason>, key_frame: Option<bool> },
    Repair(Repair),
    Info(StreamInfo),
    Playback(Playback),
    Loss,
}

/// The annotations that mean something on a step.
#[derive(Default)]
struct Arguments<'a> {
    stream: Option<Field<'a>>,
    kind: Option<Kind>,
    frame: Option<i64>,
    reason: Option<DropReason>,
    key_frame: Option<bool>,
}

impl<'a> Arguments<'a> {
    fn of(seen: &Seen<'a>) -> Self {
        let mut given = Self::default();
        for field in seen.fields() {
            match field {
                ("stream", stream) => given.stream = Some(stream),
                ("kind", Field::Text(kind)) => {
                    given.kind =
                        Kind::ALL.iter().copied().find(|it| it.name().eq_ignore_ascii_case(kind));
                }
                ("frame", Field::Number(frame)) => given.frame = Some(frame),
                ("reason", Field::Text(reason)) => given.reason = DropReason::from_name(reason),
                ("key_frame", Field::Number(key)) => given.key_frame = Some(key != 0),
                _ => {}
            }
        }
        given
    }
}

#[derive(Debug, Default)]
pub(super) struct ForeignTrace {
    /// Entries are a time, a meaning's index, a flow id and a frame number.
    sorter: Sorter,
    meanings: Vec<Meaning>,
    meaning_indexes: FxHashMap<Meaning, usize>,
    streams: Vec<StreamInfo>,
    stream_indexes: FxHashMap<String, usize>,
    latest: i64,
    steps_with_flows: u64,
    steps_without_flows: u64,
}

impl ForeignTrace {
    pub(super) fn take(&mut self, seen: &Seen<'_>) -> Result<(), ReadError> {
        self.latest = seen.nanos.unwrap_or(self.latest);
        if seen.follows_loss {
            self.push(Meaning { stream: None, side: None, what: Said::Loss }, 0, UNNUMBERED)?;
        }
        let event = seen.event;
        if seen.nanos.is_none() || !matches!(event.kind, proto::INSTANT | proto::SLICE_BEGIN) {
            return Ok(());
        }
        let flow = event.flow;
        let (step, name) = (seen.step(), seen.name());
        if step.is_none() && !name.starts_with("Stream.") {
            return Ok(());
        }
        let given = Arguments::of(seen);
        let what = match (step, name) {
            (Some(_), _) if flow.is_none() => {
                self.steps_without_flows += 1;
                return Ok(());
            }
            (Some(_), name) if let Some(repair) = Repair::from_name(name) => Said::Repair(repair),
            (Some(step), _) => {
                self.steps_with_flows += 1;
                Said::Step { step, reason: given.reason, key_frame: given.key_frame }
            }
            (None, STREAM_INFO) => Said::Info(seen.stream_info()),
            (None, name) => {
                match Playback::from_name(name, seen.text("scene").or(seen.text("name"))) {
                    Some(change) => Said::Playback(change),
                    None => return Ok(()),
                }
            }
        };
        let meaning = Meaning { stream: self.stream_of(&given)?, side: seen.side(), what };
        self.push(meaning, flow.unwrap_or(0), given.frame.unwrap_or(UNNUMBERED))
    }

    fn push(&mut self, meaning: Meaning, flow: u64, frame: i64) -> Result<(), ReadError> {
        let index = match self.meaning_indexes.get(&meaning) {
            Some(&index) => index,
            None if self.meanings.len() == MAX_MEANINGS => {
                return Err(ReadError::TooMany { what: "kinds of event", limit: MAX_MEANINGS });
            }
            None => {
                self.meaning_indexes.insert(meaning.clone(), self.meanings.len());
                self.meanings.push(meaning);
                self.meanings.len() - 1
            }
        };
        self.sorter
            .push([self.latest, index as i64, flow as i64, frame])
            .map_err(ReadError::Scratch)
    }

    /// The stream that the event's `stream` annotation names, or failing that, its `kind`.
    fn stream_of(&mut self, given: &Arguments<'_>) -> Result<Option<usize>, ReadError> {
        let kind = given.kind;
        let name = match (given.stream, kind) {
            (Some(Field::Text(name)), _) => name.into(),
            (Some(Field::Number(number)), _) => std::borrow::Cow::from(number.to_string()),
            (None, Some(kind)) => kind.name().into(),
            (None, None) => return Ok(None),
        };
        let index = match self.stream_indexes.get(&*name) {
            Some(&index) => index,
            None if self.streams.len() == MAX_STREAMS => {
                return Err(ReadError::TooMany { what: "streams", limit: MAX_STREAMS });
            }
            None => {
                let kind = Some(Kind::from_name(&name).unwrap_or(Kind::Video));
                self.streams.push(StreamInfo { kind, ..StreamInfo::video(&name) });
                self.stream_indexes.insert(name.into(), self.streams.len() - 1);
                self.streams.len() - 1
            }
        };
        self.streams[index].kind = kind.or(self.streams[index].kind);
        Ok(Some(index))
    }

    /// Joins the events, and gives `out` the records.
    pub(super) fn replay(mut self, out: &mut impl FnMut(Record)) -> Result<(), ReadError> {
        match (self.steps_with_flows, self.steps_without_flows) {
            (0, 0) => return Err(ReadError::NoFrames),
            (0, events) => return Err(ReadError::NoFlowIds { events }),
            _ => {}
        }
        if self.streams.is_empty() {
            self.streams.push(StreamInfo::video("video"));
        }
        self.survey()?;
        let mut replay = Replay {
            join: Join::new(Host::local(), 0),
            identities: Identities::default(),
            undescribed: self.streams.into_iter().map(Some).collect(),
            now: Timestamp::MIN,
        };
        let meanings = &self.meanings;
        let visit = |entry: Entry| replay.take(&meanings[entry[1] as usize], entry, out);
        self.sorter.for_each(visit).map_err(ReadError::Scratch)?;
        replay.join.finish(replay.now, out);
        Ok(())
    }

    /// Checks the flow ids before any figure is made of them, and finds each stream's interval.
    fn survey(&mut self) -> Result<(), ReadError> {
        let mut identities = Identities::default();
        let mut cadences: FxHashMap<usize, Cadence> = FxHashMap::default();
        let meanings = &self.meanings;
        let visit = |[nanos, meaning, flow, _]: Entry| {
            if let Meaning { stream, what: Said::Step { step, .. }, .. } =
                meanings[meaning as usize]
            {
                let ((stream, _), first) = identities.identify(stream, flow as u64, step);
                if step == Step::Capture || (first && step != Step::Input) {
                    cadences.entry(stream).or_default().add(nanos);
                }
            }
        };
        self.sorter.for_each(visit).map_err(ReadError::Scratch)?;
        for (index, stream) in self.streams.iter_mut().enumerate() {
            stream.frame_interval = cadences.get(&index).and_then(Cadence::interval);
        }
        identities.verdict()
    }
}

struct Replay {
    join: Join,
    identities: Identities,
    undescribed: Vec<Option<StreamInfo>>,
    now: Timestamp,
}

impl Replay {
    fn take(&mut self, meaning: &Meaning, entry: Entry, out: &mut impl FnMut(Record)) {
        let [nanos, _, flow, number] = entry;
        self.now = Timestamp::from_nanos(nanos);
        if self.join.is_due(self.now, RELEASE_INTERVAL) {
            self.join.release(self.now, out);
        }
        let side = meaning.side.unwrap_or(Side::Receiver);
        match &meaning.what {
            &Said::Step { step, reason, key_frame } => {
                let ((stream, serial), first) =
                    self.identities.identify(meaning.stream, flow as u64, step);
                // A small flow id is most likely the pipeline's own number for the frame.
                let own_number = u64::try_from(number).ok();
                let number =
                    own_number.or(u32::try_from(flow).ok().filter(|_| first).map(u64::from));
                let all = [
                    Some(
                        reason
                            .filter(|_| step == Step::Dropped)
                            .map_or(OfFrame::Step(step), OfFrame::Dropped),
                    ),
                    number.map(OfFrame::Renumbered),
                    key_frame.map(|key| OfFrame::Fact(Fact::KeyFrame, key.into())),
                ];
                for what in all.into_iter().flatten() {
                    self.push(stream, side, What::Frame(serial, what));
                }
            }
            &Said::Repair(repair) => {
                let step = Step::custom(repair.name());
                let ((stream, serial), _) =
                    self.identities.identify(meaning.stream, flow as u64, step);
                self.push(stream, side, What::Frame(serial, OfFrame::Repair(repair, 1)));
            }
            Said::Info(info) => {
                self.push(meaning.stream.unwrap_or(0), side, describe(info.clone()));
            }
            Said::Playback(change) => {
                for stream in meaning.stream.map_or(0..self.undescribed.len(), |it| it..it + 1) {
                    self.push(stream, side, What::Stream(OfStream::Playback(change.clone())));
                }
            }
            Said::Loss => self.join.lose(1),
        }
    }

    fn push(&mut self, stream: usize, side: Side, what: What) {
        let (key, at) = (StreamKey(stream as u64), self.now);
        let opening = self.undescribed[stream].take();
        let opening = opening.map(|info| describe(StreamInfo { session: Some(0), ..info }));
        for what in opening.into_iter().chain([what]) {
            self.join.push(Event { stream: key, side, at, what }, at);
        }
    }
}

fn describe(info: StreamInfo) -> What {
    What::info(info, Host::local())
}
