//! What events say apart from their times and ids, kept once for all that say the same.

use rustc_hash::FxHashMap;

use super::sorter::Entry;
use super::{Argument, Event};
use crate::perfetto::STREAM_INFO;
use crate::{DropReason, Kind, Playback, ReadError, Repair, Role, Side, Step, StreamInfo};

const MAX_STREAMS: usize = 1024;

/// The most distinct kinds of event: each name per stream, and each distinct notice.
const MAX_MEANINGS: usize = 65_536;

/// Names are cut to this many bytes.
const MAX_NAME: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Meaning {
    /// `None` if the event names no stream.
    pub(super) stream: Option<usize>,
    pub(super) side: Option<Side>,
    pub(super) said: Said,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Said {
    /// Something of a frame, by the index of its name.
    Named {
        name: u32,
        reason: Option<DropReason>,
        key_frame: Option<bool>,
    },
    Info(StreamInfo),
    Playback(Playback),
    Loss,
    Nothing,
}

/// What a name makes of a frame's event.
#[derive(Debug, Clone)]
pub(super) struct Name {
    /// As an instant.
    pub(super) step: Step,
    pub(super) repair: Option<Repair>,
    /// As a slice, unless that is a step too, at its begin.
    pub(super) stage: Option<(String, Role)>,
}

impl Name {
    fn of(text: &str) -> Self {
        let short = text.strip_prefix("Frame.");
        let step = match Step::from_name(text) {
            Some(step) => step,
            None if text.eq_ignore_ascii_case("capture") => Step::Capture,
            None if text.replace('_', "").eq_ignore_ascii_case("playedout") => Step::PlayedOut,
            None => Step::custom_as(text, Role::of_name(text)),
        };
        let stage = match short {
            _ if step == Step::Capture => Some("capture".into()),
            Some(name @ ("Encode" | "Decode" | "Render")) => Some(name.to_lowercase()),
            _ => step.rank().is_none().then(|| short.unwrap_or(text).to_owned()),
        };
        let stage = stage.map(|name| (Role::of_name(&name), name)).map(|(role, name)| (name, role));
        Self { step, repair: Repair::from_name(text), stage }
    }
}

#[derive(Debug)]
pub(super) struct Meanings {
    all: Vec<Meaning>,
    indexes: FxHashMap<Meaning, u32>,
    name_indexes: FxHashMap<Box<str>, u32>,
    /// Filled in once all are known. `None` for those that are of no frame.
    names: Vec<Option<Name>>,
    pub(super) streams: Vec<StreamInfo>,
    stream_indexes: FxHashMap<String, usize>,
}

impl Default for Meanings {
    fn default() -> Self {
        let all =
            [Said::Nothing, Said::Loss].map(|said| Meaning { stream: None, side: None, said });
        let (indexes, name_indexes, names, streams, stream_indexes) = Default::default();
        Self { all: all.into(), indexes, name_indexes, names, streams, stream_indexes }
    }
}

impl Meanings {
    pub(super) const NOTHING: u32 = 0;
    pub(super) const LOSS: u32 = 1;

    /// The index of what `event` says. One that is not `known` to be of a frame may yet turn out
    /// to be, through its end or a flow, but must not exhaust a limit.
    pub(super) fn of(&mut self, event: &Event<'_>, known: bool) -> Result<u32, ReadError> {
        let notice = match event.name {
            STREAM_INFO => Some(Said::Info(stream_info(event.arguments.iter().copied()))),
            name if name.starts_with("Stream.") => {
                Playback::from_name(name, event.text("scene").or(event.text("name")))
                    .map(Said::Playback)
            }
            _ => None,
        };
        let known = known || notice.is_some();
        let name = &event.name[..event.name.floor_char_boundary(MAX_NAME)];
        let name = match self.name_indexes.get(name) {
            Some(&index) => index,
            None if self.all.len() >= MAX_MEANINGS / 2
                && notice.is_none()
                && !name.starts_with("Frame.") =>
            {
                return Ok(Self::NOTHING);
            }
            None => {
                let index = self.name_indexes.len() as u32;
                *self.name_indexes.entry(name.into()).or_insert(index)
            }
        };
        let said = notice.unwrap_or_else(|| Said::Named {
            name,
            reason: event.text("reason").and_then(DropReason::from_name),
            key_frame: event.argument("key_frame").and_then(Argument::count).map(|it| it != 0),
        });
        let stream = if known { self.stream_of(event)? } else { None };
        self.index(Meaning { stream, side: side_of(event.category), said })
    }

    fn index(&mut self, meaning: Meaning) -> Result<u32, ReadError> {
        if let Some(&index) = self.indexes.get(&meaning) {
            return Ok(index);
        } else if self.all.len() == MAX_MEANINGS {
            return Err(ReadError::TooMany { what: "kinds of event", limit: MAX_MEANINGS });
        }
        self.all.push(meaning.clone());
        Ok(*self.indexes.entry(meaning).or_insert(self.all.len() as u32 - 1))
    }

    /// The index of what `entry` says, when it is said of `stream`.
    pub(super) fn in_stream(&mut self, entry: &Entry, stream: usize) -> Result<u32, ReadError> {
        self.index(Meaning { stream: Some(stream), ..self.get(entry).clone() })
    }

    /// The stream that the event's `stream` argument names, or failing that, its `kind`.
    fn stream_of(&mut self, event: &Event<'_>) -> Result<Option<usize>, ReadError> {
        let is_kind =
            |kind: &Kind| event.text("kind").is_some_and(|it| it.eq_ignore_ascii_case(kind.name()));
        let kind = Kind::ALL.iter().copied().find(is_kind);
        match (event.argument("stream"), kind) {
            (Some(Argument::Text(name)), _) => self.stream(name, kind),
            (Some(number), _) => self.stream(&(number.id() as i64).to_string(), kind),
            (None, Some(it)) => self.stream(it.name(), kind),
            (None, None) => return Ok(None),
        }
        .map(Some)
    }

    pub(super) fn stream(&mut self, name: &str, kind: Option<Kind>) -> Result<usize, ReadError> {
        let index = match self.stream_indexes.get(name) {
            Some(&index) => index,
            None if self.streams.len() == MAX_STREAMS => {
                return Err(ReadError::TooMany { what: "streams", limit: MAX_STREAMS });
            }
            None => {
                let kind = Kind::from_name(name).or(Some(Kind::Video));
                self.streams.push(StreamInfo { kind, ..StreamInfo::video(name) });
                *self.stream_indexes.entry(name.into()).or_insert(self.streams.len() - 1)
            }
        };
        self.streams[index].kind = kind.or(self.streams[index].kind);
        Ok(index)
    }

    /// Settles what each name stands for. Where some are steps' names, others may be of other work
    /// that has a flow of the same id, and `only_steps` leaves them out.
    pub(super) fn resolve(&mut self, only_steps: bool) {
        self.names = vec![None; self.name_indexes.len()];
        for (text, &index) in &self.name_indexes {
            let counts = if only_steps { text.starts_with("Frame.") } else { !text.is_empty() };
            self.names[index as usize] = counts.then(|| Name::of(text));
        }
    }

    pub(super) fn get(&self, entry: &Entry) -> &Meaning {
        &self.all[entry.meaning as usize]
    }

    /// What `entry` is to its frame and the index of its name, unless it is of no frame.
    pub(super) fn name(&self, entry: &Entry) -> Option<(&Name, u32)> {
        let Said::Named { name, .. } = self.get(entry).said else { return None };
        Some((self.names[name as usize].as_ref()?, name))
    }

    /// The name that has `index`. It takes a search.
    pub(super) fn text(&self, index: u32) -> &str {
        self.name_indexes.iter().find(|it| *it.1 == index).map_or("", |it| it.0)
    }

    /// Whether `entry` says anything without a frame.
    pub(super) fn is_notice(&self, entry: &Entry) -> bool {
        !matches!(self.get(entry).said, Said::Named { .. } | Said::Nothing)
    }
}

/// The side that a category such as `cast_sender` names.
pub(crate) fn side_of(category: &str) -> Option<Side> {
    let names = |side: &Side| {
        let mut parts = category.as_bytes().windows(side.name().len());
        parts.any(|part| part.eq_ignore_ascii_case(side.name().as_bytes()))
    };
    Side::ALL.iter().copied().find(names)
}

/// What the arguments of a `Stream.Info` event say.
pub(crate) fn stream_info<'a>(
    arguments: impl Iterator<Item = (&'a str, Argument<'a>)>,
) -> StreamInfo {
    let mut info = StreamInfo::default();
    for (name, value) in arguments {
        match value {
            Argument::Int(number) => info.set_number(name, number),
            Argument::Float(number) => info.set_number(name, number.round() as i64),
            Argument::Text(text) => {
                info.set_text(if name == "stream" { "name" } else { name }, text)
            }
        }
    }
    info
}
