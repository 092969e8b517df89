use std::path::{Path, PathBuf};
use std::{fs, io};

use castflow_analysis::{Analysis, Report};
use tracing_flow::Recorder;

use crate::Error;

/// Records every stream of this process into a new folder `run-N` under `parent`.
///
/// Start it before the sessions. It needs no `tracing` subscriber, and disturbs none.
pub fn record(parent: impl AsRef<Path>) -> Result<Recording, Error> {
    let parent = parent.as_ref();
    Recording::start(new_run(parent).map_err(|error| Error::Folder(parent.into(), error.into()))?)
}

/// Makes `run-N` with a higher number than any before, also where several programs start at once.
fn new_run(parent: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(parent)?;
    let number_of =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("run-")?.parse::<u32>().ok();
    let mut number =
        u64::from(fs::read_dir(parent)?.flatten().filter_map(number_of).max().unwrap_or(0));
    loop {
        number += 1;
        let folder = parent.join(format!("run-{number:03}"));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => return made.map(|()| folder),
        }
    }
}

/// A Perfetto trace that is being written, and the analysis of it. Dropping it finishes it, without
/// a word on what went wrong.
#[derive(Debug)]
#[must_use = "dropping it ends the recording"]
pub struct Recording {
    folder: PathBuf,
    analysis: Analysis,
    /// Absent once it has finished.
    trace: Option<tracing_flow::Recording>,
}

impl Recording {
    /// The files of a recording: the trace, and the report for programs and for people.
    pub const FILES: [&str; 3] = ["trace.pftrace", "report.json", "report.html"];

    /// As [`record`], but into `folder` itself, which must not hold an earlier run.
    pub fn start(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        let (folder, analysis) = (folder.into(), Analysis::new());
        fs::create_dir_all(&folder).map_err(|error| Error::Folder(folder.clone(), error.into()))?;
        if Self::FILES.iter().any(|name| folder.join(name).is_file()) {
            return Err(Error::EarlierRun(folder));
        }
        let recorder = Recorder::new().file(folder.join(Self::FILES[0]))?;
        Ok(Self { trace: Some(recorder.observer(analysis.clone()).attach()), folder, analysis })
    }

    /// Where the files go.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The live figures, and the report so far.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    /// Completes the trace, writes the report beside it, and returns that. If the trace fails, as on
    /// a full disk, the [`analysis`](Self::analysis) still has the whole report.
    pub fn finish(mut self) -> Result<Report, Error> {
        self.complete()
    }

    fn complete(&mut self) -> Result<Report, Error> {
        let traced = self.trace.take().map_or(Ok(()), tracing_flow::Recording::finish);
        let report = self.analysis.report();
        let saved = report.save(&self.folder);
        traced?;
        saved.map_err(|error| Error::Write(self.folder.join("report.*"), error.into()))?;
        Ok(report)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.trace.is_some() {
            _ = self.complete();
        }
    }
}
