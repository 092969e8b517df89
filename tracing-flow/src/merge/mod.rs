//! Joins traces that were recorded apart.
//!
//! Each is read twice. The first reading finds which streams and clocks they share. The second
//! takes their records back to the events that made them, each on its own host's clock, and joins
//! those as if they were live.

mod replay;
mod survey;

use std::io;
use std::path::{Path, PathBuf};

use self::survey::Plan;
use crate::{Observer, OfflineRecording, ReadError, RecordError, TraceEnd, read_trace};

/// Each has a thread and a buffer.
const MAX_TRACES: usize = 256;

/// Why traces cannot be read as one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MergeError {
    /// One of them cannot be read.
    #[error("cannot read {}", path.display())]
    Read {
        /// Which.
        path: PathBuf,
        /// Why.
        source: ReadError,
    },
    /// One of them has no stream keys or clock samples to go by.
    #[error("{} was written by another program, so it can only be read alone", .0.display())]
    Foreign(PathBuf),
    /// No stream leads from one to the other.
    #[error(
        "{} and {} are from unrelated sessions: they have no stream in common",
        .0.display(), .1.display()
    )]
    Unrelated(PathBuf, PathBuf),
    /// They share a stream, but nothing says how their clocks stand.
    #[error(
        "{} and {} cannot be put on one clock: they hold no clock samples",
        .0.display(), .1.display()
    )]
    NoClockSamples(PathBuf, PathBuf),
    /// Two hosts claim one end of a stream, as a device's event log and its own trace do.
    #[error(
        "the traces give two accounts of one receiver: a sender's trace of a plain Cast session \
         already has its event log, so report on each trace alone"
    )]
    TwoAccounts,
    /// There are none, or too many.
    #[error("from 1 to {MAX_TRACES} traces can be merged, and not {0}")]
    Count(usize),
    /// The merged trace cannot be written.
    #[error(transparent)]
    Write(#[from] RecordError),
}

/// Shows `observer` the traces at `paths` as one recording, in bounded memory.
///
/// They may be the two ends of a session, the files of a rotation, or both. They may come in any
/// order, be cut short, and overlap: no event counts twice. The result is cut short if any of them
/// is. A single path is read as [`read_trace`] would.
pub fn read_traces(
    paths: &[impl AsRef<Path>],
    observer: &mut dyn Observer,
) -> Result<TraceEnd, MergeError> {
    if let [path] = paths {
        return read_file(path.as_ref(), |file| read_trace(file, observer));
    }
    let plan = Plan::make(paths)?;
    replay::run(&plan, recording(&plan).observer(observer))
}

/// As [`read_traces`], and writes the result to `out` with whatever `observer` adds to it.
///
/// `out` is replaced only once all has gone well, so it may be one of `paths`. The embedder's own
/// spans are not carried over.
pub fn merge_traces(
    paths: &[impl AsRef<Path>],
    out: &Path,
    observer: &mut dyn Observer,
) -> Result<TraceEnd, MergeError> {
    let unwritable = |source: io::Error| RecordError::Write { path: out.into(), source };
    let scratch = tempfile::tempdir_in(out.parent().unwrap_or(out)).map_err(unwritable)?;
    let (plan, draft) = (Plan::make(paths)?, scratch.path().join("merged.pftrace"));
    let end = match replay::run(&plan, recording(&plan).file(&draft)?.observer(observer)) {
        Err(MergeError::Write(RecordError::Write { source, .. })) => Err(unwritable(source).into()),
        other => other,
    }?;
    std::fs::rename(draft, out).map_err(unwritable)?;
    Ok(end)
}

fn recording<'a>(plan: &Plan) -> OfflineRecording<'a> {
    let reference = &plan.traces[0];
    OfflineRecording::new(reference.clock, reference.header.unix_offset)
}

fn read_file<T>(
    path: &Path,
    read: impl FnOnce(&mut std::fs::File) -> Result<T, ReadError>,
) -> Result<T, MergeError> {
    let result = std::fs::File::open(path).map_err(ReadError::Io).and_then(|mut it| read(&mut it));
    result.map_err(|source| MergeError::Read { path: path.into(), source })
}
