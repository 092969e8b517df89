//! What a run leaves behind, and what it says on the way.

use std::fmt::Display;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use castflow_analysis::Analysis;
use castflow_demo_embedder::Title;
use castflow_link::Rejected;
use indicatif::{ProgressBar, ProgressStyle};
use tracing_flow::{Recorder, Recording};
use tracing_subscriber::prelude::*;

use crate::console::{print, say};

const TRACE: &str = "trace.pftrace";
const FILES: [&str; 3] = [TRACE, "report.json", "report.html"];

/// Where runs go that are given no folder.
const RUNS: &str = "castflow-out";

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct OutputArgs {
    /// Write trace.pftrace, report.json and report.html here [default: new, under castflow-out/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Overwrite an earlier run in that folder
    #[arg(long, requires = "out")]
    force: bool,
}

impl OutputArgs {
    /// Starts to record a run that will last for `length`, if that is known.
    pub(super) fn begin(&self, length: Option<Duration>) -> anyhow::Result<Run> {
        let folder = match &self.out {
            Some(folder) => self.clear(folder).map(|()| folder.clone())?,
            None => new_folder().with_context(|| format!("cannot make a folder in {RUNS}"))?,
        };
        let analysis = Analysis::new();
        let recorder = Recorder::new().file(folder.join(TRACE))?.observer(analysis.clone());
        let (layer, recording) = recorder.start();
        tracing_subscriber::registry().with(layer).init();

        let (bar, template) = match length {
            Some(length) => (ProgressBar::new(length.as_millis() as u64), "{bar:20} {wide_msg}"),
            None => (ProgressBar::no_length(), "{spinner} {wide_msg}"),
        };
        let progress = bar.with_style(ProgressStyle::with_template(template)?);
        Ok(Run { folder, analysis, recording, progress })
    }

    fn clear(&self, folder: &Path) -> anyhow::Result<()> {
        let shown = folder.display();
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {shown}"))?;
        for file in FILES.map(|name| folder.join(name)).iter().filter(|file| file.is_file()) {
            anyhow::ensure!(self.force, "{shown} holds an earlier run: overwrite it with --force");
            fs::remove_file(file)
                .with_context(|| format!("cannot overwrite {}", file.display()))?;
        }
        Ok(())
    }
}

/// Makes `run-N` with a higher number than any before, also where several commands start at once.
fn new_folder() -> io::Result<PathBuf> {
    fs::create_dir_all(RUNS)?;
    let number_of =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("run-")?.parse::<u32>().ok();
    let mut number =
        u64::from(fs::read_dir(RUNS)?.flatten().filter_map(number_of).max().unwrap_or(0));
    loop {
        number += 1;
        let folder = Path::new(RUNS).join(format!("run-{number:03}"));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => return made.map(|()| folder),
        }
    }
}

/// A run that is being recorded.
pub(super) struct Run {
    folder: PathBuf,
    analysis: Analysis,
    recording: Recording,
    progress: ProgressBar,
}

impl Run {
    /// Writes a line to standard error. If nobody reads that any more, the run still goes on.
    pub(super) fn say(&self, line: impl Display) {
        self.progress.suspend(|| say(line));
    }

    pub(super) fn say_rejected(&self, Rejected { altered, replayed, .. }: Rejected) {
        if altered + replayed > 0 {
            self.say(format_args!("Dropped {altered} altered and {replayed} replayed datagrams."));
        }
    }

    pub(super) fn title(&self) -> Title {
        let analysis = self.analysis.clone();
        Arc::new(move || format!("castflow: {}", live_figures(&analysis)))
    }

    /// Does `work`, and meanwhile keeps a line of live figures on the terminal, if there is one.
    pub(super) async fn show_progress<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        while io::stderr().is_terminal() {
            if let Ok(outcome) = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
                return outcome;
            }
            self.progress.set_position(self.progress.elapsed().as_millis() as u64);
            self.progress.set_message(live_figures(&self.analysis));
        }
        work.await
    }

    /// Completes the files and prints the breakdown, whatever the `outcome`, and passes that on.
    pub(super) fn finish(self, outcome: anyhow::Result<()>) -> anyhow::Result<ExitCode> {
        let Self { folder, analysis, recording, progress } = self;
        progress.finish_and_clear();
        let recorded = recording.finish();
        if let Err(error) = &outcome {
            analysis.note(format!("The run ended early: {error:#}."));
        }
        let (report, trace) = (analysis.report(), folder.join(TRACE));
        if report.streams.is_empty() {
            // So that the next try needs no --force.
            _ = fs::remove_file(trace);
            if folder.parent() == Some(Path::new(RUNS)) {
                _ = fs::remove_dir(folder);
            }
            outcome?;
            say("Nothing was streamed, so there is no report.");
            return Ok(ExitCode::SUCCESS);
        }
        let saved = report
            .save(&folder)
            .with_context(|| format!("cannot write the report into {}", folder.display()));
        let printed = print(format_args!("{report}\n"));
        if recorded.is_ok() && saved.is_ok() {
            let (trace, page) = (trace.display(), folder.join("report.html"));
            say(format_args!("Trace:  {trace} (open it at https://ui.perfetto.dev)"));
            say(format_args!("Report: {} and report.json", page.display()));
        }
        outcome.and(recorded.map_err(Into::into)).and(saved)?;
        printed.map(|()| ExitCode::SUCCESS)
    }
}

fn live_figures(analysis: &Analysis) -> String {
    let Some(video) = analysis.live_video() else { return "waiting for the first figures".into() };
    let millis = |span: Option<Duration>| {
        span.map_or("unknown".into(), |span| format!("{:.1} ms", span.as_secs_f64() * 1e3))
    };
    let (latency, delay) = (millis(video.latency), millis(video.frames_delay));
    format!("latency {latency}, frames delay {delay}, {} frames played", video.frames.played)
}
