//! Opens a file of any format, and says which it is.

use std::fs;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use castflow_capture::is_capture;
use castflow_import::Format;
use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Capture,
    /// A trace that castflow wrote.
    Recording,
    /// Any other Perfetto trace, or what that reader is left to refuse.
    Perfetto,
    Text(Format),
    /// A `report.json`, or what that reader is left to refuse.
    Report,
}

impl Kind {
    fn of(head: &[u8]) -> Self {
        let has = |word: &[u8]| head.windows(word.len()).any(|it| it == word);
        let has_events = has(b"\"traceEvents\"") || has(b"\"ph\"");
        let is_whole = head.len() < Format::HEAD_BYTES;
        match Format::of(head) {
            _ if is_capture(head) => Self::Capture,
            Some(Format::JsonRows | Format::ChromeTrace)
                if has(b"\"schema\"")
                    && !has_events
                    && (has(b"\"streams\"") || !has(b"\"frame\"")) =>
            {
                Self::Report
            }
            Some(Format::ChromeTrace) if is_whole && !has_events => Self::Report,
            Some(format) => Self::Text(format),
            None if tracing_flow::is_recording(head) => Self::Recording,
            None => Self::Perfetto,
        }
    }
}

/// Opens `path` behind a progress bar, which shows only on a terminal. It is read once, so it may be
/// a pipe. What is gzipped is unpacked.
pub(super) fn open(path: &Path) -> anyhow::Result<(Kind, Box<dyn Read + Send>)> {
    anyhow::ensure!(!path.is_dir(), "it is a folder: name a file in it, such as trace.pftrace");
    let file = fs::File::open(path)?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let bar = ProgressBar::new(file.metadata()?.len()).with_style(style);
    let mut file = bar.with_finish(ProgressFinish::AndClear).wrap_read(file);
    let (mut head, mut unpacked) = (Vec::new(), Vec::new());
    (&mut file).take(Format::HEAD_BYTES as u64).read_to_end(&mut head)?;
    // The head is seldom the whole of a gzipped file, so this ends in an error.
    _ = MultiGzDecoder::new(&head[..]).take(Format::HEAD_BYTES as u64).read_to_end(&mut unpacked);
    let kind = Kind::of(if unpacked.is_empty() { &head } else { &unpacked });
    let whole = BufReader::new(Cursor::new(head).chain(file));
    // Perfetto's reader unpacks for itself.
    Ok(match unpacked.is_empty() || matches!(kind, Kind::Recording | Kind::Perfetto) {
        true => (kind, Box::new(whole)),
        false => (kind, Box::new(MultiGzDecoder::new(whole))),
    })
}
