//! What a run leaves behind, and what it says on the way.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use castflow::link::Rejected;
use castflow::{Recording, Status};
use castflow_media::Title;

use super::progress::{Progress, live_figures};
use crate::console::{print, say};

/// Where runs go that are given no folder.
const RUNS: &str = "castflow-out";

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
        let recording = match &self.out {
            Some(folder) => self.record_into(folder)?,
            None => castflow::record(RUNS)?,
        };
        Ok(Run { progress: Progress::start(recording.analysis().clone(), length)?, recording })
    }

    fn record_into(&self, folder: &Path) -> anyhow::Result<Recording> {
        let files = Recording::FILES.map(|name| folder.join(name));
        for file in files.iter().filter(|file| self.force && file.is_file()) {
            fs::remove_file(file)
                .with_context(|| format!("cannot overwrite {}", file.display()))?;
        }
        match Recording::start(folder) {
            Err(error @ castflow::Error::EarlierRun(_)) => {
                anyhow::bail!("{error}: overwrite it with --force")
            }
            other => Ok(other?),
        }
    }
}

/// A run that is being recorded.
pub(super) struct Run {
    recording: Recording,
    progress: Progress,
}

impl Run {
    /// Has a line written to standard error. The run goes on whether or not anyone reads that.
    pub(super) fn say(&self, line: impl Display) {
        self.progress.say(line.to_string());
    }

    pub(super) fn say_rejected(&self, Rejected { altered, replayed, .. }: Rejected) {
        if altered + replayed > 0 {
            self.say(format_args!("Dropped {altered} altered and {replayed} replayed datagrams."));
        }
    }

    /// Shows any wait for the peer called `name`, which lasts at most `timeout`.
    pub(super) fn watch(
        &self,
        name: String,
        timeout: Duration,
        status: impl Fn() -> Status + Send + 'static,
    ) {
        self.progress.watch(name, timeout, status);
    }

    pub(super) fn title(&self) -> Title {
        let analysis = self.recording.analysis().clone();
        Arc::new(move || format!("castflow: {}", live_figures(&analysis)))
    }

    /// Completes the files and prints the breakdown, whatever the `outcome`, and passes that on.
    pub(super) fn finish(self, outcome: anyhow::Result<()>) -> anyhow::Result<ExitCode> {
        let Self { recording, progress } = self;
        let (folder, analysis) = (recording.folder().to_owned(), recording.analysis().clone());
        if let Err(error) = &outcome {
            analysis.note(format!("The run ended early: {error:#}."));
        }
        // The files come first, since the terminal may be blocked.
        let (report, saved) = match recording.finish() {
            Ok(report) => (report, Ok(())),
            Err(error) => (analysis.report(), Err(error)),
        };
        progress.finish();
        let [trace, json, page] = Recording::FILES.map(|name| folder.join(name));
        if report.streams.is_empty() {
            // So that the next try needs no --force.
            [trace, json, page].iter().for_each(|file| _ = fs::remove_file(file));
            if folder.parent() == Some(Path::new(RUNS)) {
                _ = fs::remove_dir(folder);
            }
            outcome?;
            say("Nothing was streamed, so there is no report.");
            return Ok(ExitCode::SUCCESS);
        }
        let printed = print(format_args!("{report}\n"));
        if saved.is_ok() {
            say(format_args!("Trace:  {} (open it at https://ui.perfetto.dev)", trace.display()));
            say(format_args!("Report: {} and report.json", page.display()));
        }
        outcome.and(saved.map_err(Into::into))?;
        printed.map(|()| ExitCode::SUCCESS)
    }
}
