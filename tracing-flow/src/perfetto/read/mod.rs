mod cadence;
mod clocks;
mod foreign;
mod identity;
mod interned;
mod own;
mod packets;
mod sequences;
mod sorter;
mod view;

use std::io::{self, Read};

use self::foreign::ForeignTrace;
use self::own::OwnTrace;
use self::sequences::Sequences;
use super::{TRACE_START, proto};
use crate::{Host, Observer, Record};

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
    /// A recording of ours that was cut short at once.
    #[error("the trace has no frame flows: it was cut short before any frame had finished")]
    CutBeforeFrames,
    /// It is compressed far better than any real trace.
    #[error("it unpacks to more than {} times its size; unpack it first", packets::MAX_EXPANSION)]
    ExpandsTooFar,
    /// It has our events, but nothing ties them into frames.
    #[error("the trace has no frame flows: none of its {events} Frame.* events carries a flow id")]
    NoFlowIds {
        /// How many such events there are.
        events: u64,
    },
    /// Each event has a flow id of its own.
    #[error("the trace has no frame flows: no two of its Frame.* events share a flow id")]
    UnsharedFlowIds,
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
pub fn read_trace(
    mut source: impl Read,
    observer: &mut dyn Observer,
) -> Result<TraceEnd, ReadError> {
    let (mut overlays, mut has_frames) = (Vec::new(), false);
    let (end, _) = read_records(&mut source, &mut |record| {
        has_frames |= matches!(record, Record::Frame(_));
        observer.observe(&record, &mut overlays);
        overlays.clear();
    })?;
    match (has_frames, end) {
        (false, TraceEnd::Complete) => return Err(ReadError::NoFrames),
        (false, TraceEnd::CutShort) => return Err(ReadError::CutBeforeFrames),
        (true, _) => observer.finish(&mut overlays),
    }
    Ok(end)
}

/// What a trace of our own says of the recording that it is part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) recorder: Host,
    pub(crate) unix_offset: i64,
}

/// Gives `out` each record. A foreign trace has no header.
pub(crate) fn read_records(
    source: &mut dyn Read,
    mut out: &mut dyn FnMut(Record),
) -> Result<(TraceEnd, Option<Header>), ReadError> {
    let (mut sequences, mut foreign) = (Sequences::default(), ForeignTrace::default());
    let (mut own, mut is_own) = (OwnTrace::default(), false);
    let end = packets::for_each(source, |packet| {
        if is_own && let Some(track) = packet.declares.as_ref().and_then(|it| it.track.as_deref()) {
            sequences.charge(track.name.len());
            own.declare(track);
        }
        let Some(seen) = sequences.resolve(packet)? else { return Ok(()) };
        is_own = is_own
            || (seen.event.kind == proto::INSTANT
                && seen.event.name.inline == TRACE_START.as_bytes()
                && seen.number("unix_offset_ns").is_some());
        if !is_own {
            return foreign.take(&seen);
        }
        if let Some(record) = own.take(&seen)? {
            out(record);
        }
        Ok(())
    })?;
    if !is_own {
        return foreign.replay(&mut out).map(|()| (end, None));
    }
    let header = Header { recorder: own.recorder, unix_offset: own.unix_offset };
    Ok((if own.ended { end } else { TraceEnd::CutShort }, Some(header)))
}
