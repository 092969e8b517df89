//! `castflow merge`, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use castflow_analysis::Analysis;
use tracing_flow::{
    Host, OfflineRecording, Side, Step, StreamInfo, StreamKey, Timestamp, TraceEnd, read_trace,
};

/// Writes one end's trace of 500 frames that take 40 ms each. The receiver's clock is an hour ahead.
fn record(path: &Path, key: u64, side: Side) {
    let host = Host { id: key + side as u64, pid: 7 };
    let mut out = OfflineRecording::new(host, 0).file(path).unwrap();
    let at = |side, millis| {
        Timestamp::default() + Duration::from_millis(millis) + Duration::from_hours(side as u64)
    };
    let flow = out.open(StreamKey(key), side, host, at(side, 0), StreamInfo::video("video"));
    for id in 0..500 {
        let (start, frame) = (id * 20, flow.frame(id));
        out.advance(at(side, start));
        out.crossed(flow, at(side.other(), start), at(side, start + 5));
        match side {
            Side::Sender => out.step(frame, Step::Capture, at(side, start)),
            Side::Receiver => out.step(frame, Step::PlayedOut, at(side, start + 40)),
        }
    }
    out.finish().unwrap();
}

/// A folder with the traces `tx é` and `rx` of one session, and `other` of another.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    record(&folder.path().join("tx é"), 10, Side::Sender);
    record(&folder.path().join("rx"), 10, Side::Receiver);
    record(&folder.path().join("other"), 20, Side::Receiver);
    folder
}

/// Its exit status and messages.
fn merge(folder: &Path, args: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_castflow"));
    let output = command.current_dir(folder).arg("merge").args(args).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// How many frames have a whole latency, the longest in milliseconds, and how the trace ends.
fn latencies(path: &Path) -> (u64, f64, TraceEnd) {
    let mut analysis = Analysis::new();
    let end = read_trace(fs::File::open(path).unwrap(), &mut analysis).unwrap();
    let whole = &analysis.report().streams[0].latency_ms["end_to_end"];
    (whole.count, whole.max.round(), end)
}

#[test]
fn either_order_gives_the_same_file() {
    let folder = folder();
    assert_eq!(merge(folder.path(), &["tx é", "rx", "--out", "a"]).0, Some(0));
    assert_eq!(merge(folder.path(), &["rx", "tx é", "--out", "b"]).0, Some(0));
    assert_eq!(latencies(&folder.path().join("a")), (500, 40.0, TraceEnd::Complete));
    let [a, b] = ["a", "b"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert!(a == b);
}

#[test]
fn a_trace_cut_short_is_merged_as_far_as_it_goes() {
    let folder = folder();
    let whole = fs::read(folder.path().join("rx")).unwrap();
    fs::write(folder.path().join("rx"), &whole[..whole.len() * 3 / 4]).unwrap();
    let (status, said) = merge(folder.path(), &["tx é", "rx", "--out", "out"]);
    assert!(status == Some(0) && said.contains("cut short"), "{said}");
    let (count, longest, end) = latencies(&folder.path().join("out"));
    assert!((300..400).contains(&count) && (longest, end) == (40.0, TraceEnd::CutShort));
}

#[test]
fn a_refusal_names_its_cause_and_leaves_every_file_as_it_was() {
    let folder = folder();
    fs::write(folder.path().join("empty"), "").unwrap();
    let before = fs::read(folder.path().join("rx")).unwrap();
    for (args, words) in [
        (&["tx é", "other", "--out", "rx", "--force"][..], "unrelated sessions"),
        (&["tx é", "empty", "--out", "out"], "empty: the file is empty"),
        (&["tx é", "missing", "--out", "out"], "cannot read missing"),
        (&["tx é", "rx", "--out", "rx"], "--force"),
        (&["tx é", "rx", "--out", "nowhere/out"], "cannot write the trace nowhere/out"),
    ] {
        let (status, said) = merge(folder.path(), args);
        assert!(status == Some(1) && said.contains(words), "{said}");
    }
    assert!(fs::read(folder.path().join("rx")).unwrap() == before);
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
}
