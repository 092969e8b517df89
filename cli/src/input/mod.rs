//! Reads recordings of every format alike, for `report`, `compare` and `merge`.

mod file;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use castflow_analysis::Analysis;
use castflow_capture::{Summary, record, record_files};
use castflow_import::{Format, Supplement, Survey, Table, Unit, read_chrome_trace};
use tracing_flow::foreign::ForeignTrace;
use tracing_flow::{
    Host, Observer, OfflineRecording, Record, TraceEnd, merge_traces, read_trace, read_traces,
};

use self::file::Kind;

/// How to read other programs' timings.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Other programs' timings")]
pub(crate) struct ReadOptions {
    /// The argument that says which frame a trace's slice is of, in place of its flow. Give several,
    /// as in frame_id,pts, where slices call it differently
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    frame_arg: Vec<String>,
    /// The unit of a table's times, where a column's name does not end in one
    #[arg(long, value_name = "ns|us|ms|s")]
    unit: Option<Unit>,
}

/// What the readers found, besides the records.
#[derive(Debug, Default)]
pub(crate) struct Remarks {
    pub(crate) notes: Vec<String>,
    pub(crate) cut_short: bool,
    is_estimate: bool,
}

/// Where the records go.
struct Output<'a> {
    observer: &'a mut dyn Observer,
    trace: Option<&'a Path>,
}

impl Output<'_> {
    fn record<T>(
        self,
        unix_offset: i64,
        fill: impl FnOnce(&mut OfflineRecording<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut recording =
            OfflineRecording::new(Host::local(), unix_offset).observer(self.observer);
        let Some(path) = self.trace else {
            let filled = fill(&mut recording)?;
            recording.finish()?;
            return Ok(filled);
        };
        // The trace takes its place only once all has gone well.
        let unwritable = || format!("cannot write the trace {}", path.display());
        let scratch =
            tempfile::tempdir_in(path.parent().unwrap_or(path)).with_context(unwritable)?;
        let draft = scratch.path().join("merged.pftrace");
        let mut recording = recording.file(&draft).with_context(unwritable)?;
        let filled = fill(&mut recording)?;
        recording.finish().with_context(unwritable)?;
        std::fs::rename(draft, path).with_context(unwritable)?;
        Ok(filled)
    }
}

struct Input<'a> {
    path: &'a Path,
    kind: Kind,
    /// As it was opened, if it cannot be opened again.
    pipe: Option<Box<dyn Read + Send>>,
}

impl<'a> Input<'a> {
    fn new(path: &'a Path) -> anyhow::Result<Self> {
        let (kind, source) = file::open(path).with_context(|| cannot_read(path))?;
        ensure!(
            kind != Kind::Report,
            "{} is JSON with no trace events or rows of timings. If it is a report, only `compare` reads those",
            path.display()
        );
        Ok(Self { path, kind, pipe: (!path.is_file()).then_some(source) })
    }

    fn read<T, E: Into<anyhow::Error>>(
        &mut self,
        read: impl FnOnce(Box<dyn Read + Send>) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        let source = self.pipe.take().map_or_else(|| open(self.path), Ok);
        source
            .and_then(|source| read(source).map_err(E::into))
            .with_context(|| cannot_read(self.path))
    }

    /// Which inputs can be read as one, and what to call them.
    fn family(&self) -> &'static str {
        match self.kind {
            Kind::Capture => "a capture",
            Kind::Recording | Kind::Report => "a trace of castflow's",
            Kind::Perfetto | Kind::Text(Format::ChromeTrace) => "another program's trace",
            Kind::Text(_) => "a table",
        }
    }
}

pub(crate) fn open(path: &Path) -> anyhow::Result<Box<dyn Read + Send>> {
    Ok(file::open(path)?.1)
}

/// Whether `path` is a `report.json`. A pipe is not looked into, as that would use it up.
pub(crate) fn is_report(path: &Path) -> bool {
    let is_named_so = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    match path.is_file().then(|| file::open(path)) {
        Some(Ok((Kind::Report, _))) => true,
        Some(Ok((Kind::Perfetto, _)) | Err(_)) | None => is_named_so,
        Some(Ok(_)) => false,
    }
}

pub(crate) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Shows `analysis` the recording that `files` hold between them.
pub(crate) fn analyse(
    files: &[PathBuf],
    options: &ReadOptions,
    analysis: &Analysis,
) -> anyhow::Result<()> {
    let remarks = read(files, options, Output { observer: &mut analysis.clone(), trace: None })?;
    remarks.notes.into_iter().for_each(|note| analysis.note(note));
    if remarks.is_estimate {
        analysis.mark_estimate();
    }
    if remarks.cut_short {
        analysis.mark_cut_short();
    }
    Ok(())
}

/// Writes the recording that `files` hold between them to `trace`, with its presentations.
pub(crate) fn merge(
    files: &[PathBuf],
    options: &ReadOptions,
    trace: &Path,
) -> anyhow::Result<Remarks> {
    read(files, options, Output { observer: &mut Analysis::new(), trace: Some(trace) })
}

fn read(files: &[PathBuf], options: &ReadOptions, out: Output<'_>) -> anyhow::Result<Remarks> {
    let inputs = files.iter().map(|path| Input::new(path)).collect::<anyhow::Result<Vec<_>>>()?;
    // tcpdump leaves its newest file empty until a buffer is full.
    let has_captures = inputs.iter().any(|it| it.kind == Kind::Capture);
    let is_empty =
        |it: &Input<'_>| it.pipe.is_none() && it.path.metadata().is_ok_and(|it| it.len() == 0);
    let is_capture = |it: &Input<'_>| it.kind == Kind::Capture || (has_captures && is_empty(it));
    let (mut captures, mut others): (Vec<_>, Vec<_>) = inputs.into_iter().partition(is_capture);
    if others.is_empty() {
        let summary = read_captures(&mut captures, out)?;
        let (notes, is_estimate) = (summary.notes(), summary.is_estimate());
        return Ok(Remarks { notes, cut_short: summary.cut_short, is_estimate });
    } else if captures.is_empty() {
        return read_alike(&mut others, options, out);
    }
    paths(&others)?;
    let (mut captured, mut traced) = (Survey::default(), Survey::default());
    let of_capture = read_captures(&mut captures, Output { observer: &mut captured, trace: None })?;
    let mut remarks =
        read_alike(&mut others, options, Output { observer: &mut traced, trace: None })?;
    let (unix_offset, [capture, trace]) =
        (traced.unix_offset(), [&captures, &others].map(|it| it[0].path.display()));
    let mut supplement = Supplement::new(traced, captured)
        .with_context(|| format!("cannot join {capture} and {trace}"))?;
    out.record(unix_offset, |recording| {
        let mut pass = |record: &Record| supplement.pass(record, recording);
        read_alike(&mut others, options, Output { observer: &mut pass, trace: None })
    })?;
    remarks.notes.extend_from_slice(supplement.notes());
    if supplement.adds_playout() {
        remarks.notes.extend(of_capture.notes());
        remarks.is_estimate |= of_capture.is_estimate();
    } else {
        remarks.notes.extend(of_capture.figures());
    }
    remarks.cut_short |= of_capture.cut_short;
    Ok(remarks)
}

/// The paths of inputs that are to be read more than once.
fn paths<'a>(inputs: &[Input<'a>]) -> anyhow::Result<Vec<&'a Path>> {
    if let Some(pipe) = inputs.iter().find(|it| it.pipe.is_some()) {
        bail!(
            "{} must be read twice for this, which a pipe cannot be: save it first",
            pipe.path.display()
        );
    }
    Ok(inputs.iter().map(|it| it.path).collect())
}

fn read_captures(inputs: &mut [Input<'_>], out: Output<'_>) -> anyhow::Result<Summary> {
    out.record(0, |recording| match inputs {
        [only] => only.read(|source| record(source, recording)),
        _ => Ok(record_files(&paths(inputs)?, recording)?),
    })
}

fn read_alike(
    inputs: &mut [Input<'_>],
    options: &ReadOptions,
    out: Output<'_>,
) -> anyhow::Result<Remarks> {
    if let Some(odd) = inputs.iter().position(|it| it.family() != inputs[0].family()) {
        // One of them may be no recording at all, which is the better thing to say.
        for input in inputs.chunks_mut(1).filter(|it| it[0].kind != Kind::Recording) {
            read_alike(input, options, Output { observer: &mut |_: &Record| {}, trace: None })?;
        }
        let [(first, this), (second, that)] =
            [0, odd].map(|it| (inputs[it].path.display(), inputs[it].family()));
        bail!(
            "{first} is {this} and {second} is {that}, and nothing ties their frames together: give them one at a time"
        );
    }
    match inputs[0].kind {
        Kind::Text(Format::Csv | Format::JsonRows) => read_tables(inputs, options, out),
        Kind::Recording => read_recordings(inputs, out),
        _ => read_foreign(inputs, options, out),
    }
}

fn read_recordings(inputs: &mut [Input<'_>], out: Output<'_>) -> anyhow::Result<Remarks> {
    let end = match (inputs, out.trace) {
        ([only], None) => only.read(|source| read_trace(source, out.observer))?,
        (inputs, None) => read_traces(&paths(inputs)?, out.observer)?,
        (inputs, Some(trace)) => merge_traces(&paths(inputs)?, trace, out.observer)?,
    };
    Ok(Remarks { cut_short: end == TraceEnd::CutShort, ..Remarks::default() })
}

fn read_tables(
    inputs: &mut [Input<'_>],
    options: &ReadOptions,
    out: Output<'_>,
) -> anyhow::Result<Remarks> {
    let mut table = Table::new(options.unit);
    let unreadable = |error| anyhow::anyhow!("cannot read {error}");
    for input in inputs {
        let (name, source) = (input.path.display().to_string(), input.read(anyhow::Ok)?);
        let is_csv = input.kind == Kind::Text(Format::Csv);
        if is_csv { table.read_csv(&name, source) } else { table.read_json(&name, source) }
            .map_err(unreadable)?;
    }
    let summary = out.record(0, |recording| table.record(recording).map_err(unreadable))?;
    Ok(Remarks { notes: summary.notes, cut_short: summary.cut_short, is_estimate: false })
}

fn read_foreign(
    inputs: &mut [Input<'_>],
    options: &ReadOptions,
    out: Output<'_>,
) -> anyhow::Result<Remarks> {
    let (mut trace, mut cut_short) = (ForeignTrace::by_arguments(options.frame_arg.clone()), false);
    for input in &mut *inputs {
        let end = match input.kind {
            Kind::Perfetto => input.read(|source| trace.read_perfetto(source))?,
            _ => input.read(|source| read_chrome_trace(source, &mut trace))?,
        };
        cut_short |= end == TraceEnd::CutShort;
    }
    let names: Vec<_> = inputs.iter().map(|it| it.path.display().to_string()).collect();
    let unreadable = || format!("cannot read {}", names.join(" and "));
    let notes = out.record(0, |recording| trace.record(recording).with_context(unreadable))?;
    Ok(Remarks { notes, cut_short, is_estimate: false })
}
