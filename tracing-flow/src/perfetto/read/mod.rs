mod clocks;
mod foreign;
mod interned;
mod own;
mod packets;
mod sequences;
mod view;

use std::io::{self, Read};

use self::own::OwnTrace;
use self::sequences::{Seen, Sequences};
use super::{TRACE_START, proto};
use crate::foreign::ForeignTrace;
use crate::{Host, Observer, OfflineRecording, Record};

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
    /// It has no frame flows, but arguments that might tell frames apart.
    #[error(
        "the trace has no frame flows. If an argument says which frame a slice is of, name it with \
         --frame-arg. The commonest are: {}",
        found.join(", ")
    )]
    NeedsFrameArgument {
        /// The arguments that are whole numbers, the commonest first.
        found: Vec<String>,
    },
    /// No event has the argument that was to tell frames apart.
    #[error(
        "no slice or instant has the argument {name:?}. Those that are whole numbers are: {}",
        if found.is_empty() { "none".into() } else { found.join(", ") }
    )]
    NoSuchArgument {
        /// That argument.
        name: String,
        /// The arguments that are whole numbers, the commonest first.
        found: Vec<String>,
    },
    /// A recording of ours that was cut short at once.
    #[error("the trace has no frame flows: it was cut short before any frame had finished")]
    CutBeforeFrames,
    /// It is compressed far better than any real trace.
    #[error("it unpacks to more than {} times its size; unpack it first", packets::MAX_EXPANSION)]
    ExpandsTooFar,
    /// It has our events, but nothing ties them into frames.
    #[error(
        "the trace has no frame flows: none of its {events} Frame.* events carries a flow id. If an \
         argument says which frame each is of, name it with --frame-arg"
    )]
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
    /// One flow id stands for every frame.
    #[error(
        "the trace's flow ids cannot tell its frames apart: every frame has the id {id:#x}. Open \
         Screen's Perfetto back end causes this, since its `LogFlow` writes `event.ids` where the \
         frame's id is in `event.flow_ids`. Give each frame its own id and record again, or report on \
         a packet capture of the session"
    )]
    OneFlowId {
        /// That id.
        id: u64,
    },
    /// Other programs' traces were given together, and nothing shows how their clocks stand.
    #[error(
        "the files cannot be put on one clock. That takes frames with the same ids in both: \
         Frame.Enqueued or an earlier step in one, and Frame.Complete or a later step in the other"
    )]
    UnrelatedFiles,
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
/// live. Any other needs a flow for each frame, and [`ForeignTrace`] has more ways to read it.
pub fn read_trace(
    mut source: impl Read,
    observer: &mut dyn Observer,
) -> Result<TraceEnd, ReadError> {
    let (mut overlays, mut has_frames) = (Vec::new(), false);
    let mut foreign = ForeignTrace::new();
    let (end, header) = read_either(&mut source, &mut foreign, &mut |record| {
        has_frames |= matches!(record, Record::Frame(_));
        observer.observe(&record, &mut overlays);
        overlays.clear();
    })?;
    if header.is_none() {
        let mut recording = OfflineRecording::new(Host::local(), 0).observer(observer);
        foreign.record(&mut recording)?;
        return recording.finish().map(|()| end).map_err(|error| io::Error::other(error).into());
    }
    match (has_frames, end) {
        (false, TraceEnd::Complete) => return Err(ReadError::NoFrames),
        (false, TraceEnd::CutShort) => return Err(ReadError::CutBeforeFrames),
        (true, _) => observer.finish(&mut overlays),
    }
    Ok(end)
}

/// Whether a trace that begins with `head`, not gzipped, is one that this crate wrote.
pub fn is_recording(head: &[u8]) -> bool {
    let mut is_own = false;
    let mut sequences = Sequences::default();
    _ = packets::for_each(&mut { head }, |packet| {
        is_own |= sequences.resolve(packet)?.is_some_and(|seen| starts_recording(&seen));
        Ok(())
    });
    is_own
}

fn starts_recording(seen: &Seen<'_>) -> bool {
    seen.event.kind == proto::INSTANT
        && seen.event.name.inline == TRACE_START.as_bytes()
        && seen.number("unix_offset_ns").is_some()
}

impl ForeignTrace {
    /// Takes the track events of a Perfetto protobuf trace, plain or gzipped, as one more file.
    pub fn read_perfetto(&mut self, mut source: impl Read) -> Result<TraceEnd, ReadError> {
        self.begin_file()?;
        let mut sequences = Sequences::default();
        packets::for_each(&mut source, |packet| {
            sequences.resolve(packet)?.map_or(Ok(()), |seen| foreign::take(self, &seen))
        })
    }
}

/// What a trace of our own says of the recording that it is part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) recorder: Host,
    pub(crate) unix_offset: i64,
}

/// Gives `out` each record of a trace of our own. A foreign trace has none, and no header.
pub(crate) fn read_records(
    source: &mut dyn Read,
    out: &mut dyn FnMut(Record),
) -> Result<(TraceEnd, Option<Header>), ReadError> {
    read_either(source, &mut ForeignTrace::new(), out)
}

fn read_either(
    source: &mut dyn Read,
    foreign: &mut ForeignTrace,
    out: &mut dyn FnMut(Record),
) -> Result<(TraceEnd, Option<Header>), ReadError> {
    let mut sequences = Sequences::default();
    let (mut own, mut is_own) = (OwnTrace::default(), false);
    let end = packets::for_each(source, |packet| {
        if is_own && let Some(track) = packet.declares.as_ref().and_then(|it| it.track.as_deref()) {
            sequences.charge(track.name.len());
            own.declare(track);
        }
        let Some(seen) = sequences.resolve(packet)? else { return Ok(()) };
        is_own = is_own || starts_recording(&seen);
        if !is_own {
            return foreign::take(foreign, &seen);
        }
        if let Some(record) = own.take(&seen)? {
            out(record);
        }
        Ok(())
    })?;
    if !is_own {
        return Ok((end, None));
    }
    let header = Header { recorder: own.recorder, unix_offset: own.unix_offset };
    Ok((if own.ended { end } else { TraceEnd::CutShort }, Some(header)))
}
