use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::preamble::Preamble;
use super::{Item, Series};
use crate::perfetto::{Header, TraceWriter};
use crate::{Record, RecordError, Timestamp, TraceEnd};

/// Encoded bytes go to the file at least when there are this many, so that they stay in cache.
const WRITE_AT: usize = 256 << 10;

/// When a recording moves on to a new file, and how many it keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rotation {
    /// A file ends before the first frame that would begin past this size.
    pub file_bytes: u64,
    /// The most files in the folder, the one being written included.
    pub files: usize,
}

impl Default for Rotation {
    /// Eight files of 128 MB: about two hours of one session.
    fn default() -> Self {
        Self { file_bytes: 128 << 20, files: 8 }
    }
}

/// A file that is open for a trace. After a failure nothing more is appended, so that what is
/// there still loads.
#[derive(Debug)]
pub(crate) struct Output {
    file: Result<(PathBuf, File), RecordError>,
    written: u64,
    series: Option<(Series, Rotation)>,
}

impl Output {
    pub(crate) fn create(path: &Path) -> Result<Self, RecordError> {
        match File::create(path) {
            Ok(file) => Ok(Self { file: Ok((path.into(), file)), written: 0, series: None }),
            Err(source) => Err(RecordError::Write { path: path.into(), source }),
        }
    }

    pub(crate) fn rotating(folder: &Path, rotation: Rotation) -> Result<Self, RecordError> {
        let series = Series::open(folder, "trace")?;
        let file = Ok(series.next(rotation.files, u64::MAX)?);
        Ok(Self { file, written: 0, series: Some((series, rotation)) })
    }

    fn write(&mut self, bytes: &[u8]) {
        let Ok((path, file)) = &mut self.file else { return };
        match file.write_all(bytes) {
            Ok(()) => self.written += bytes.len() as u64,
            Err(source) => {
                self.file = Err(RecordError::Write { path: path.clone(), source }.logged())
            }
        }
    }

    fn is_full(&self, unwritten: usize) -> bool {
        let limit = self.series.as_ref().map_or(u64::MAX, |(_, rotation)| rotation.file_bytes);
        self.file.is_ok() && self.written + unwritten as u64 >= limit
    }

    fn rotate(&mut self) {
        if let (Ok(_), Some((series, rotation))) = (&self.file, &self.series) {
            self.file = series.next(rotation.files, u64::MAX).map_err(RecordError::logged);
            self.written = 0;
        }
    }
}

/// A trace that is written as the recording goes.
#[derive(Debug)]
pub(crate) struct TraceFile {
    header: Header,
    writer: TraceWriter,
    output: Output,
    preamble: Preamble,
    has_frames: bool,
}

impl TraceFile {
    pub(crate) fn new(header: Header, output: Output) -> Self {
        let writer = TraceWriter::new(header.recorder, header.unix_offset);
        Self { header, writer, output, preamble: Preamble::default(), has_frames: false }
    }

    pub(crate) fn begin(&mut self, now: Timestamp) {
        self.writer.begin(now);
        self.flush();
    }

    pub(crate) fn write(&mut self, item: &Item) {
        if let Item::Record(Record::Frame(frame)) = item
            && std::mem::replace(&mut self.has_frames, true)
            && self.output.is_full(self.writer.encoded().len())
        {
            self.writer.end();
            self.flush();
            self.output.rotate();
            self.writer = self.preamble.begin(self.header, frame.begin());
        }
        self.preamble.note(item);
        item.write(&mut self.writer);
        if self.writer.encoded().len() >= WRITE_AT {
            self.flush();
        }
    }

    pub(crate) fn flush(&mut self) {
        self.output.write(self.writer.encoded());
        self.writer.encoded().clear();
    }

    /// A trace made from one that was cut short says the same of itself.
    pub(crate) fn finish(mut self, end: TraceEnd) -> Result<(), RecordError> {
        if end == TraceEnd::Complete {
            self.writer.end();
        }
        self.flush();
        self.output.file.map(drop)
    }
}
