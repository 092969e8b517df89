//! What a recording does when its surroundings fail it.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_flow::{
    FlightLimits, Flow, Record, RecordError, Recorder, Rotation, Side, Step, StreamInfo, Timestamp,
    TraceEnd, read_trace,
};
use tracing_subscriber::prelude::*;

use crate::rig::{Rig, frames, lost, read};

fn play(flow: Flow, ids: std::ops::Range<u64>) {
    for id in ids {
        flow.frame(id).step(Step::Capture, Timestamp::now());
        flow.frame(id).step(Step::PlayedOut, Timestamp::now());
    }
}

fn open() -> Flow {
    Flow::open(Side::Receiver, StreamInfo::video("video"))
}

#[test]
fn a_killed_process_leaves_a_trace_that_reads() {
    const VARIABLE: &str = "TRACING_FLOW_VICTIM";
    if let Some(path) = std::env::var_os(VARIABLE) {
        let rig = Rig::threaded(Recorder::new().file(path).unwrap());
        rig.run(|| play(open(), 0..100));
        // This returns only if the parent dies first.
        return drop(std::io::read_to_string(std::io::stdin()));
    }
    let trace = tempfile::NamedTempFile::new().unwrap();
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "faults::a_killed_process_leaves_a_trace_that_reads"])
        .env(VARIABLE, trace.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut written = 0;
    while written < 100 && victim.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(20));
        written = 0;
        let mut count = |record: &Record| written += u32::from(matches!(record, Record::Frame(_)));
        _ = read_trace(trace.reopen().unwrap(), &mut count);
    }
    victim.kill().unwrap();
    victim.wait().unwrap();
    let (records, end) = read(trace.path());
    assert_eq!((frames(&records).len(), end), (100, TraceEnd::CutShort));
}

#[test]
fn an_unwritable_path_fails_at_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().join("below a file");
    let attempts = [
        Recorder::new().file(&path),
        Recorder::new().rotating(&path, Rotation::default()),
        Recorder::new().flight(&path, FlightLimits::default()),
    ];
    for attempt in attempts {
        assert!(attempt.unwrap_err().to_string().contains("below a file"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_reported_and_observers_go_on() {
    let (seen, frames) = mpsc::channel();
    let observer = move |record: &Record| seen.send(matches!(record, Record::Frame(_))).unwrap();
    let rig = Rig::threaded(Recorder::new().file("/dev/full").unwrap().observer(observer));
    rig.run(|| play(open(), 0..100));
    let Err(RecordError::Write { source, .. }) = rig.recording.finish() else { panic!("no error") };
    assert_eq!(source.kind(), std::io::ErrorKind::StorageFull);
    assert_eq!(frames.try_iter().filter(|&is_frame| is_frame).count(), 100);
}

#[test]
fn a_filter_on_the_whole_subscriber_is_reported_and_one_on_the_log_does_no_harm() {
    let (layer, recording) = Recorder::new().start_synchronous();
    let starving = tracing_subscriber::registry().with(layer).with(LevelFilter::INFO);
    tracing::subscriber::with_default(starving, open);
    assert!(matches!(recording.finish(), Err(RecordError::Starved)));

    let (layer, recording) = Recorder::new().start_synchronous();
    let log = tracing_subscriber::fmt::layer().with_filter(LevelFilter::INFO);
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer).with(log), open);
    recording.finish().unwrap();
}

#[test]
fn events_that_overflow_are_counted_in_the_trace() {
    // The observer holds the background thread up until the burst is over.
    let ((stuck, is_stuck), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel::<()>());
    let observer = move |_: &Record| _ = (stuck.send(()), may_go_on.recv());
    let trace = tempfile::NamedTempFile::new().unwrap();
    let rig = Rig::threaded(Recorder::new().file(trace.path()).unwrap().observer(observer));
    let flow = rig.run(open);
    is_stuck.recv().unwrap();
    rig.run(|| play(flow, 0..70_000));
    drop(go_on);
    let records = rig.finish();
    let ids = frames(&records).into_iter().map(|frame| frame.frame.unwrap());
    assert!(ids.eq(0..66_560), "the queues hold 133,120 events, and keep their order");
    assert_eq!(lost(&records), 140_000 - 133_120);
    assert_eq!(lost(&read(trace.path()).0), lost(&records));
}

#[test]
fn threads_that_come_and_go_lose_nothing() {
    let rig = Rig::threaded(Recorder::new());
    let flows = [(); 8].map(|()| rig.run(open));
    std::thread::scope(|scope| {
        for flow in flows {
            let rig = &rig;
            scope.spawn(move || rig.run(|| play(flow, 0..5000)));
        }
    });
    let records = rig.finish();
    assert_eq!(frames(&records).iter().filter(|it| it.marks.len() == 2).count(), 40_000);
}
