//! One event as bytes, in `postcard`.
//!
//! ```text
//! stream: u8   nanos: i64   tag: u8   frame: i64, if the tag is below 192   then, by tag:
//!
//!   0..64    a built-in step, by its code    nothing
//!  64..96    a fact, by its code             its value
//!  96..128   a drop, by its reason's code    nothing
//! 128..      as the constants below say      a length, and so many bytes
//! ```
//!
//! Time and frame count from the entry before. A reader can pass over a tag that it does not know,
//! and over the end of a body that has grown, so neither needs a new version.

use crate::event::{duration, nanos};
use serde::{Deserialize, Serialize};

use super::ImportError;
use crate::event::{OfFrame, OfStream, What};
use crate::{DropReason, Fact, Host, Label, Playback, Repair, Role, Step, StreamInfo, Timestamp};

const FACTS: u8 = 64;
const DROPS: u8 = 96;
const REPAIR: u8 = 128;
const OWN_STEP: u8 = 129;
const STAGE: u8 = 130;
const INFO: u8 = 192;
const PLAYBACK: u8 = 193;
const COUNTER: u8 = 194;
const UNKNOWN: u8 = 195;
const CROSSED: u8 = 196;

/// Names and scenes are cut to this many bytes.
pub(super) const MAX_TEXT: usize = 256;

/// No entry is longer.
pub(super) const MAX_ENTRY: usize = 2 * MAX_TEXT + 256;

/// A description's fields by their names in traces: the texts, and the numbers.
type Fields<'a> = (Vec<(&'a str, &'a str)>, Vec<(&'a str, i64)>);

/// What the next entry of a batch counts from.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cursor {
    nanos: i64,
    frame: i64,
}

impl Cursor {
    /// Appends an event of the stream at this place in the batch's list.
    pub(super) fn write(&mut self, stream: u8, at: Timestamp, what: &What, out: &mut Vec<u8>) {
        let since = at.nanos().wrapping_sub(std::mem::replace(&mut self.nanos, at.nanos()));
        append(&(stream, since), out);
        match what {
            What::Frame(frame, what) => {
                let frame = frame.wrapping_sub(std::mem::replace(&mut self.frame, *frame));
                write_of_frame(frame, at, what, out);
            }
            What::Stream(OfStream::Info(described)) => {
                let (info, host) = &**described;
                append(&(INFO, body(&(host.id, host.pid, fields(info)))), out);
            }
            What::Stream(OfStream::Playback(change)) => {
                append(&(PLAYBACK, body(&(change.name(), change.scene().map(cut)))), out);
            }
            What::Stream(OfStream::Counter(name, value)) => {
                append(&(COUNTER, body(&(&**name, value))), out);
            }
            What::Stream(OfStream::Unknown(events, span)) => {
                append(&(UNKNOWN, body(&(events, nanos(*span)))), out);
            }
            What::Crossed(sent) => append(&(CROSSED, body(&sent.nanos())), out),
        }
    }

    /// Takes the next entry: its stream's place, its time, and what it says, if that is known.
    pub(super) fn read(
        &mut self,
        bytes: &mut &[u8],
    ) -> Result<(u8, Timestamp, Option<What>), ImportError> {
        let (stream, since, tag): (u8, i64, u8) = take(bytes)?;
        self.nanos = self.nanos.wrapping_add(since);
        let at = Timestamp::from_nanos(self.nanos);
        if tag >= INFO {
            return Ok((stream, at, read_of_stream(tag, &mut take(bytes)?)?));
        }
        self.frame = self.frame.wrapping_add(take(bytes)?);
        Ok((stream, at, read_of_frame(tag, at, bytes)?.map(|it| What::Frame(self.frame, it))))
    }
}

/// Whether `what` is for the peer. The rest names things that only this recording knows.
pub(super) fn is_shared(what: &What) -> bool {
    !matches!(what, What::Frame(_, OfFrame::MadeFrom(..) | OfFrame::Renumbered(_)))
}

fn write_of_frame(frame: i64, at: Timestamp, what: &OfFrame, out: &mut Vec<u8>) {
    match *what {
        OfFrame::Step(step) => match (step.code(), step) {
            (Some(code), _) => append(&(code, frame), out),
            (None, step) => {
                let role = step.role().filter(|_| matches!(step, Step::Declared(..)));
                append(&(OWN_STEP, frame, body(&(step.short_name(), role.map(Role::code)))), out);
            }
        },
        OfFrame::Fact(fact, value) => append(&(FACTS + fact.code(), frame, value), out),
        OfFrame::Dropped(reason) => append(&(DROPS + reason.code(), frame), out),
        OfFrame::Repair(repair, packets) => {
            append(&(REPAIR, frame, body(&(repair.code(), packets))), out);
        }
        OfFrame::Stage(name, role, began) => {
            append(&(STAGE, frame, body(&(&*name, role.code(), at.nanos_since(began)))), out);
        }
        OfFrame::MadeFrom(..) | OfFrame::Renumbered(_) => unreachable!("it is not shared"),
    }
}

fn read_of_frame(
    tag: u8,
    at: Timestamp,
    bytes: &mut &[u8],
) -> Result<Option<OfFrame>, ImportError> {
    let role = |code| Role::from_code(code).unwrap_or(Role::Work);
    Ok(match tag {
        ..FACTS => Step::from_code(tag).map(OfFrame::Step),
        FACTS..DROPS => {
            let value = take(bytes)?;
            Fact::from_code(tag - FACTS).map(|fact| OfFrame::Fact(fact, value))
        }
        DROPS..REPAIR => Some(
            DropReason::from_code(tag - DROPS)
                .map_or(OfFrame::Step(Step::Dropped), OfFrame::Dropped),
        ),
        REPAIR => {
            let (code, packets) = take(&mut take(bytes)?)?;
            Repair::from_code(code).map(|repair| OfFrame::Repair(repair, packets))
        }
        OWN_STEP => Some(OfFrame::Step(match take(&mut take(bytes)?)? {
            (name, Some(code)) => Step::custom_as(name, role(code)),
            (name, None) => Step::custom(name),
        })),
        STAGE => {
            let (name, code, took): (_, _, i64) = take(&mut take(bytes)?)?;
            Some(OfFrame::Stage(Label::new(name), role(code), at - duration(took)))
        }
        _ => take::<&[u8]>(bytes).map(|_| None)?,
    })
}

fn read_of_stream(tag: u8, body: &mut &[u8]) -> Result<Option<What>, ImportError> {
    Ok(match tag {
        INFO => {
            let (id, pid, (texts, numbers)): (_, _, Fields<'_>) = take(body)?;
            let mut info = StreamInfo::default();
            texts.into_iter().for_each(|(field, text)| info.set_text(field, cut(text)));
            numbers.into_iter().for_each(|(field, number)| info.set_number(field, number));
            Some(What::info(info, Host { id, pid }))
        }
        PLAYBACK => {
            let (name, scene): (_, Option<_>) = take(body)?;
            Playback::from_name(name, scene.map(cut)).map(OfStream::Playback).map(What::Stream)
        }
        COUNTER => {
            let (name, value) = take(body)?;
            Some(What::Stream(OfStream::Counter(Label::new(name), value)))
        }
        UNKNOWN => {
            let (events, span): (u32, _) =
                take(body).map(|(it, span): (u64, _)| (it.try_into().unwrap_or(u32::MAX), span))?;
            Some(What::Stream(OfStream::Unknown(events.into(), duration(span))))
        }
        CROSSED => Some(What::Crossed(Timestamp::from_nanos(take(body)?))),
        _ => None,
    })
}

fn fields(info: &StreamInfo) -> Fields<'_> {
    let texts = [
        ("name", info.name.as_deref()),
        ("process", info.process.as_deref()),
        ("kind", info.kind.map(|kind| kind.name())),
        ("playout_times", info.playout_times.map(|times| times.name())),
    ];
    let numbers = [
        ("frame_interval_ns", info.frame_interval.map(nanos)),
        ("variable_rate", info.variable_rate.map(i64::from)),
        ("refresh_period_ns", info.refresh_period.map(nanos)),
    ];
    (
        texts.into_iter().filter_map(|(field, text)| Some((field, cut(text?)))).collect(),
        numbers.into_iter().filter_map(|(field, number)| Some((field, number?))).collect(),
    )
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

fn body(value: &impl Serialize) -> Vec<u8> {
    let mut body = Vec::new();
    append(value, &mut body);
    body
}

pub(super) fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("a vector grows as needed");
}

pub(super) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, ImportError> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).map_err(|_| ImportError::Malformed)?;
    Ok(value)
}
