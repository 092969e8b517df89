mod foreign;
mod identity;
mod own;
mod packets;
mod sequences;
mod sorter;

use std::io::{self, Read};

use self::foreign::ForeignTrace;
use self::own::OwnTrace;
use self::sequences::Sequences;
use super::{TRACE_START, proto};
use crate::{Observer, Record};

/// Why a file gives no frames.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It has no bytes.
    #[error("the file is empty")]
    Empty,
    /// It does not begin as a trace does.
    #[error("it is not a Perfetto protobuf trace: it looks to be {found}")]
    NotATrace {
        /// What it looks to be instead.
        found: &'static str,
    },
    /// A later release wrote it.
    #[error("its layout is version {found}, and this release reads up to {supported}: upgrade")]
    NewerFormat {
        /// The trace's version.
        found: i64,
        /// The latest that this release knows.
        supported: i64,
    },
    /// It is a trace of something else.
    #[error(
        "the trace has no frame flows: no event is named Frame.Capture, Frame.PlayedOut or the like"
    )]
    NoFrames,
    /// It has our events, but nothing ties them into frames.
    #[error("the trace has no frame flows: none of its {events} Frame.* events carries a flow id")]
    NoFlowIds {
        /// How many such events there are.
        events: u64,
    },
    /// One flow id stands for several frames at once.
    #[error(
        "the trace's flow ids cannot tell its frames apart: several frames in flight share the \
         id {id}. Give each frame its own, and where streams count alike, a `stream` annotation"
    )]
    AmbiguousFlows {
        /// One such id.
        id: u64,
    },
    /// It is past a limit.
    #[error("the trace has more than {limit} {what}")]
    TooMany {
        /// What it has too many of.
        what: &'static str,
        /// The limit.
        limit: usize,
    },
    /// A long foreign trace is sorted through the temporary folder, and that failed.
    #[error("cannot sort the trace's events in the temporary folder")]
    Scratch(#[source] io::Error),
}

/// How a trace ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TraceEnd {
    /// As its writer meant it to.
    Complete,
    /// Early or in damage. Everything before that was read.
    CutShort,
}

/// Shows `observer` the records of a Perfetto protobuf trace, plain or gzipped, in bounded memory.
///
/// A trace that a [`Recorder`](crate::Recorder) wrote gives the very records that were observed
/// live. Any other needs events named as [`Step`](crate::Step)s are, with one flow id per frame.
pub fn read_trace(source: impl Read, observer: &mut dyn Observer) -> Result<TraceEnd, ReadError> {
    let mut overlays = Vec::new();
    let end = read_records(source, &mut |record| {
        observer.observe(&record, &mut overlays);
        overlays.clear();
    })?;
    observer.finish(&mut overlays);
    Ok(end)
}

fn read_records(source: impl Read, out: &mut impl FnMut(Record)) -> Result<TraceEnd, ReadError> {
    let (mut sequences, mut foreign) = (Sequences::default(), ForeignTrace::default());
    let (mut own, mut is_own, mut has_frames) = (OwnTrace::default(), false, false);
    let end = packets::for_each(source, &mut |packet| {
        if let Some(track) = packet.track.as_deref().filter(|_| is_own) {
            own.declare(track);
        }
        let Some(seen) = sequences.resolve(packet) else { return Ok(()) };
        let starts = seen.event.kind == proto::INSTANT
            && seen.event.name == TRACE_START.as_bytes()
            && seen.number("unix_offset_ns").is_some();
        is_own |= starts;
        if !is_own {
            return foreign.take(&seen);
        }
        if let Some(record) = own.take(&seen)? {
            has_frames |= matches!(record, Record::Frame(_));
            out(record);
        }
        if starts {
            sequences.keep_only(packet.sequence);
        }
        Ok(())
    })?;
    match is_own {
        false => foreign.replay(out).map(|()| end),
        true if !has_frames => Err(ReadError::NoFrames),
        true => Ok(if own.ended { end } else { TraceEnd::CutShort }),
    }
}
