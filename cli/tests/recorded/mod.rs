//! A folder of traces whose every time is chosen, in which the command runs.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;

use tracing_flow::{
    DropReason, Host, OfflineRecording, Side, Step, StreamInfo, StreamKey, Timestamp,
};

pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Six seconds at 50 fps. Decoding takes `decode` ms, and 140 more for the frame `stalled`.
    pub(crate) fn trace(&self, name: &str, decode: u64, stalled: Option<u64>) -> PathBuf {
        let (ms, host) = (Duration::from_millis, Host::local());
        let at = |millis| Timestamp::default() + ms(millis);
        let info = StreamInfo { frame_interval: Some(ms(20)), ..StreamInfo::video("video") };
        let mut recording = OfflineRecording::new(host, 0).file(self.path(name)).unwrap();
        let flow = recording.open(StreamKey(1), Side::Receiver, host, at(0), info);
        let mut decoded = 0;
        for id in 0..300 {
            let (frame, began) = (flow.frame(id), decoded.max(20 * id));
            decoded = began + decode + if stalled == Some(id) { 140 } else { 0 };
            recording.step(frame, Step::Capture, at(20 * id));
            recording.step(frame, Step::DecodeBegin, at(began));
            recording.step(frame, Step::DecodeEnd, at(decoded));
            match 20 * id + 40 {
                due if decoded <= due => recording.step(frame, Step::PlayedOut, at(due)),
                _ => recording.dropped(frame, DropReason::Overdue, at(decoded)),
            }
        }
        recording.finish().unwrap();
        self.path(name)
    }

    pub(crate) fn run(&self, args: &[&str]) -> Output {
        Command::new(env!("CARGO_BIN_EXE_castflow"))
            .args(args)
            .current_dir(&self.0)
            .output()
            .unwrap()
    }

    /// Returns what it printed.
    #[track_caller]
    pub(crate) fn succeeds(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

#[track_caller]
pub(crate) fn assert_fails(output: Output, status: i32, saying: &str) {
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{said}");
    assert!(said.contains(saying), "{said}");
}
