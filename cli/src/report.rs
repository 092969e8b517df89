use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use castflow_analysis::{Analysis, CsvWriter, FrameRecord, Options};
use castflow_wire::FrameRate;

use crate::console::{print, unless_unread};
use crate::input::{ReadOptions, analyse};

/// Say where the latency went and what caused each stutter, from a recording
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A Perfetto or Chrome JSON trace, a packet capture, or a table of timings as CSV or JSON Lines;
    /// or several of one session
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print the report as JSON, not as tables
    #[arg(long)]
    json: bool,
    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a row for each frame
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Report only these seconds from the first frame event, such as 2..7.5 or 2..
    #[arg(long, value_name = "FROM..TO", value_parser = parse_span)]
    span: Option<Range<Duration>>,
    /// The video's frame rate, such as 59.94 or 60000/1001 [default: as recorded, or the median]
    #[arg(long, value_name = "F")]
    fps: Option<FrameRate>,
    /// The source sends nothing while its picture is still, so idle time is not stutter
    #[arg(long)]
    variable_rate: bool,
    /// The display's refresh rate [default: as recorded, or inferred]
    #[arg(long, value_name = "HZ")]
    refresh_hz: Option<FrameRate>,
    /// Say what it would take to get latency down to this, or that the path cannot give it
    #[arg(long, value_name = "MS", value_parser = parse_latency)]
    target_latency: Option<Duration>,
    #[command(flatten)]
    reading: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    for output in args.html.iter().chain(&args.csv) {
        let is_output = |input| same_file::is_same_file(input, output).unwrap_or(false);
        anyhow::ensure!(
            !args.files.iter().any(is_output),
            "{} is an input, and would be overwritten",
            output.display()
        );
    }
    let analysis = Analysis::with_options(Options {
        span: args.span.clone(),
        frame_interval: args.fps.map(FrameRate::interval),
        variable_rate: args.variable_rate,
        refresh_period: args.refresh_hz.map(FrameRate::interval),
        target_latency: args.target_latency,
        ..Options::default()
    });
    let rows = args.csv.map(|path| Arc::new(Mutex::new(Rows { path, writer: None })));
    if let Some(rows) = rows.clone() {
        analysis.on_frame(move |frame| rows.lock().expect("no holder panics").add(frame));
    }
    analyse(&args.files, &args.reading, &analysis)?;
    let report = analysis.report();
    anyhow::ensure!(
        args.span.is_none()
            || report.streams.iter().any(|it| it.frames.captured > 0 || it.smoothness.is_some()),
        "nothing was recorded within --span, which counts seconds from the first frame event"
    );
    if let Some(rows) = rows {
        rows.lock().expect("no holder panics").finish()?;
    }
    if let Some(path) = &args.html {
        std::fs::write(path, report.to_html()).with_context(|| cannot_write(path))?;
    }
    print(if args.json { report.to_json() } else { report.to_string() })?;
    Ok(ExitCode::SUCCESS)
}

/// The CSV file. It is created with its first row, so that a bad input spoils no earlier one.
struct Rows {
    path: PathBuf,
    writer: Option<io::Result<CsvWriter<File>>>,
}

impl Rows {
    fn writer(&mut self) -> io::Result<CsvWriter<File>> {
        self.writer.take().unwrap_or_else(|| CsvWriter::new(File::create(&self.path)?))
    }

    fn add(&mut self, frame: &FrameRecord) {
        self.writer =
            Some(self.writer().and_then(|mut writer| writer.write(frame).map(|()| writer)));
    }

    fn finish(&mut self) -> anyhow::Result<()> {
        unless_unread(self.writer().and_then(|mut writer| writer.flush()))
            .with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn parse_latency(text: &str) -> Result<Duration, &'static str> {
    let millis = text.trim().parse::<f64>().ok().filter(|&millis| millis > 0.0);
    let latency = millis.and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok());
    latency.ok_or("give milliseconds above zero, such as 50 or 16.7")
}

fn parse_span(text: &str) -> Result<Range<Duration>, &'static str> {
    const FORM: &str = "give seconds as FROM..TO, such as 2..7.5, 2.. or ..10";
    let moment = |text: &str, unless_given| match text.trim() {
        "" => Ok(unless_given),
        text => text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or(FORM),
    };
    let (from, to) = text.split_once("..").ok_or(FORM)?;
    let span = moment(from, Duration::ZERO)?..moment(to, Duration::MAX)?;
    if span.is_empty() { Err("FROM must come before TO") } else { Ok(span) }
}
