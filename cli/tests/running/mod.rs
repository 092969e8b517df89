//! Runs the commands that stream as a user would, and reads what they leave behind.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tracing_flow::{Record, Timeline, TraceEnd, read_trace};

pub(crate) const CASTFLOW: &str = env!("CARGO_BIN_EXE_castflow");

/// A command that is running, with a folder of its own. It is killed if it is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    folder: TempDir,
}

impl Running {
    /// Starts `castflow` with `arguments`, which are parted at spaces.
    pub(crate) fn castflow(arguments: &str) -> Self {
        Self::start(Command::new(CASTFLOW).args(arguments.split_whitespace()))
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let stderr = File::create(folder.path().join("stderr")).unwrap();
        command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        Self { child: command.spawn().unwrap(), folder }
    }

    pub(crate) fn first_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::new(self.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap()
    }

    /// The path of a file in its output folder.
    pub(crate) fn output(&self, name: &str) -> PathBuf {
        self.folder.path().join("castflow-out/run-001").join(name)
    }

    /// The numbered frames in its trace so far, and how that ends.
    pub(crate) fn frames(&self) -> Option<(Vec<Timeline>, TraceEnd)> {
        let mut frames = Vec::new();
        let end =
            read_trace(File::open(self.output("trace.pftrace")).ok()?, &mut |record: &Record| {
                if let Record::Frame(timeline @ Timeline { frame: Some(_), .. }) = record {
                    frames.push(timeline.clone());
                }
            });
        Some((frames, end.ok()?))
    }

    pub(crate) fn wait_for_frames(&self) {
        wait_until(|| self.frames().is_some_and(|(frames, _)| frames.len() > 10));
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits for it to exit with `code`, having said `words` on standard error.
    #[track_caller]
    pub(crate) fn exits(&mut self, code: i32, words: &str) {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        let (status, stderr) = (self.child.wait().unwrap(), self.stderr());
        assert!(status.code() == Some(code) && stderr.contains(words), "{status}: {stderr}");
    }

    /// Checks that its three files are complete, and gives the report of the stream `name`.
    #[track_caller]
    pub(crate) fn report(&self, name: &str) -> Value {
        assert_eq!(self.frames().unwrap().1, TraceEnd::Complete);
        assert!(fs::read_to_string(self.output("report.html")).unwrap().contains("</html>"));
        let report: Value =
            serde_json::from_slice(&fs::read(self.output("report.json")).unwrap()).unwrap();
        let mut streams = report["streams"].as_array().unwrap().iter();
        streams.find(|stream| stream["name"] == name).unwrap().clone()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// The limit only keeps a broken build from hanging.
#[track_caller]
pub(crate) fn wait_until(mut is_so: impl FnMut() -> bool) {
    for _ in 0..1200 {
        if is_so() {
            return;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    panic!("it did not happen within a minute");
}
