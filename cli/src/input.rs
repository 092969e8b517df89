//! Opens traces and packet captures alike.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use castflow_analysis::Analysis;
use castflow_capture::{Summary, is_capture, record};
use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::TempPath;
use tracing_flow::{Host, OfflineRecording, TraceEnd, read_trace, read_traces};

/// Opens `path` behind a progress bar, which shows only on a terminal. A capture that Wireshark has
/// compressed is unpacked.
pub(crate) fn open(path: &Path) -> anyhow::Result<Box<dyn BufRead + Send>> {
    anyhow::ensure!(!path.is_dir(), "it is a folder: name a file in it, such as trace.pftrace");
    let file = File::open(path)?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let bar = ProgressBar::new(file.metadata()?.len()).with_style(style);
    let mut file = BufReader::new(bar.with_finish(ProgressFinish::AndClear).wrap_read(file));
    let mut magic = [0; 4];
    if MultiGzDecoder::new(file.fill_buf()?).read_exact(&mut magic).is_ok() && is_capture(&magic) {
        return Ok(Box::new(BufReader::new(MultiGzDecoder::new(file))));
    }
    Ok(Box::new(file))
}

pub(crate) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Shows `analysis` the recording that `files` hold between them.
pub(crate) fn analyse(files: &[PathBuf], analysis: &Analysis) -> anyhow::Result<()> {
    let end = match files {
        // One file is read once, straight into the analysis, so it may be a pipe.
        [path] => analyse_one(path, analysis).with_context(|| cannot_read(path))?,
        _ => {
            let traces = Traces::of(files)?;
            for (summary, path) in traces.summaries.iter().zip(files) {
                explain(summary, &format!("{}: ", path.display()), analysis);
            }
            read_traces(&traces.paths, &mut analysis.clone())?
        }
    };
    if end == TraceEnd::CutShort {
        analysis.mark_cut_short();
    }
    Ok(())
}

fn analyse_one(path: &Path, analysis: &Analysis) -> anyhow::Result<TraceEnd> {
    let (mut file, mut observer) = (open(path)?, analysis.clone());
    if !is_capture(file.fill_buf()?) {
        return Ok(read_trace(file, &mut observer)?);
    }
    let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut observer);
    let summary = record(file, &mut recording)?;
    recording.finish()?;
    explain(&summary, "", analysis);
    Ok(TraceEnd::Complete)
}

fn explain(summary: &Summary, source: &str, analysis: &Analysis) {
    summary.notes().into_iter().for_each(|note| analysis.note(format!("{source}{note}")));
    if summary.is_estimate() {
        analysis.mark_estimate();
    }
    if summary.cut_short {
        analysis.mark_cut_short();
    }
}

/// Files as traces: if they are captures, each has become a temporary one.
pub(crate) struct Traces {
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) summaries: Vec<Summary>,
    temporary: Vec<TempPath>,
}

impl Traces {
    pub(crate) fn of(files: &[PathBuf]) -> anyhow::Result<Self> {
        let (mut paths, mut captures) = (Vec::new(), Vec::new());
        for path in files {
            let sniff = || anyhow::Ok(is_capture(open(path)?.fill_buf()?));
            let kind = if sniff().with_context(|| cannot_read(path))? {
                &mut captures
            } else {
                &mut paths
            };
            kind.push(path.clone());
        }
        // A trace knows a stream by a hash of its keys, which a capture does not have.
        if let Some((capture, trace)) = captures.first().zip(paths.first()) {
            anyhow::bail!(
                "{} is a capture and {} is not, and nothing ties their streams or clocks together: \
                 give them one at a time",
                capture.display(),
                trace.display()
            );
        }
        let mut traces = Self { paths, summaries: Vec::new(), temporary: Vec::new() };
        for path in &captures {
            traces.convert(path).with_context(|| cannot_read(path))?;
        }
        Ok(traces)
    }

    fn convert(&mut self, capture: &Path) -> anyhow::Result<()> {
        let trace = tempfile::NamedTempFile::new()?.into_temp_path();
        let mut recording = OfflineRecording::new(Host::local(), 0).file(&trace)?;
        self.summaries.push(record(open(capture)?, &mut recording)?);
        recording.finish()?;
        self.paths.push(trace.to_path_buf());
        self.temporary.push(trace);
        Ok(())
    }
}
