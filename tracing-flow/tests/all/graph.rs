//! Stages that overlap, frames made from others, and more than two processes.

use std::time::Duration;

use tracing_flow::{
    DropReason, Flow, Host, OfflineRecording, Outcome, Record, Role, Side, Step, StreamInfo,
    StreamKey, Timeline, Timestamp, read_traces,
};

use crate::rig::{at, frames, read};

/// The records of what `write` gives, which a trace of them must give again.
fn record(write: impl FnOnce(&mut OfflineRecording<'_>)) -> Vec<Record> {
    let (trace, mut records) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    let mut keep = |record: &Record| records.push(record.clone());
    let mut out = OfflineRecording::new(Host::local(), 0).file(&trace).unwrap().observer(&mut keep);
    write(&mut out);
    out.finish().unwrap();
    assert_eq!(read(trace.path()).0, records);
    records
}

fn open(out: &mut OfflineRecording<'_>, key: u64, name: &str) -> Flow {
    out.open(StreamKey(key), Side::Receiver, Host::local(), at(0), StreamInfo::video(name))
}

/// Each stage of the critical path, with the milliseconds that it waited and took.
fn path(frame: &Timeline) -> Vec<(&str, u128, u128)> {
    let stages = frame.critical_path().into_iter();
    stages.map(|it| (it.name, it.waited.as_millis(), it.duration.as_millis())).collect()
}

#[test]
fn the_critical_path_leads_through_the_stage_that_ended_last() {
    let records = record(|out| {
        let video = open(out, 1, "video");
        for (id, scaled) in [(0, 15), (1, 30)] {
            let (frame, joined) = (video.frame(id), scaled.max(20) + 1);
            out.step(frame, Step::PlayedOut, at(40));
            out.stage(frame, "composite", Role::Work, at(joined)..at(joined + 2));
            out.stage(frame, "ml", Role::Work, at(0)..at(20));
            out.stage(frame, "scale", Role::Work, at(1)..at(scaled));
            out.step(frame, Step::Capture, at(0));
        }
    });
    let [first, second] = frames(&records)[..] else { panic!("{records:?}") };
    assert_eq!(path(first), [("ml", 0, 20), ("composite", 1, 2), ("present_wait", 0, 17)]);
    assert_eq!(path(second), [("scale", 1, 29), ("composite", 1, 2), ("present_wait", 0, 7)]);
    assert_eq!(first.stages().count(), 4);
}

#[test]
fn a_stage_that_begins_on_the_first_part_of_a_frame_follows_the_one_that_makes_it() {
    let records = record(|out| {
        let frame = open(out, 1, "video").frame(0);
        out.stage(frame, "encode", Role::Work, at(0)..at(10));
        out.stage(frame, "send", Role::Travel, at(8)..at(20));
    });
    assert_eq!(path(frames(&records)[0]), [("encode", 0, 8), ("send", 0, 12)]);
}

#[test]
fn steps_repeat_and_long_names_stay_apart() {
    let [a, b] = ["a", "b"].map(|it| format!("a stage with a rather long name, ending in {it}"));
    let records = record(|out| {
        let frame = open(out, 1, "video").frame(0);
        let own = [Step::custom(&a), Step::custom_as(&b, Role::Wait), Step::custom(&a)];
        let decoded = [Step::DecodeEnd; 2];
        let steps = [&[Step::Capture][..], &own, &decoded, &[Step::PlayedOut]].concat();
        steps.into_iter().zip(0..).for_each(|(step, millis)| out.step(frame, step, at(millis)));
    });
    let stages: Vec<_> = frames(&records)[0].stages().map(|it| (it.name, it.role)).collect();
    let (work, wait) = (Role::Work, Role::Wait);
    let own = [(&*a, work), (&*b, wait), (&*a, work)];
    assert_eq!(
        stages,
        [own, [("decode", work), ("decode", work), ("present_wait", wait)]].concat()
    );
}

#[test]
fn a_pipeline_with_no_display_ends_at_its_last_stage() {
    let records = record(|out| {
        let video = open(out, 1, "video");
        for id in 0..600 {
            out.advance(at(id * 40));
            out.stage(video.frame(id), "read", Role::Work, at(id * 40)..at(id * 40 + 5));
            if id != 7 {
                out.stage(video.frame(id), "detect", Role::Work, at(id * 40 + 5)..at(id * 40 + 9));
            }
        }
    });
    for frame in frames(&records) {
        assert_eq!(frame.latency(), (frame.frame != Some(7)).then_some(Duration::from_millis(9)));
    }
    assert_eq!(frames(&records).len(), 600);
}

#[test]
fn a_composed_frame_waited_for_its_later_source() {
    let records = record(|out| {
        let mixed = open(out, 1, "both").frame(0);
        for (key, name, captured, ready) in [(2, "left", 0, 4), (3, "right", 2, 9)] {
            let source = open(out, key, name).frame(5);
            out.step(source, Step::Capture, at(captured));
            out.step(source, Step::CaptureEnd, at(ready));
            out.made_from(mixed, source, at(10));
        }
        out.stage(mixed, "mix", Role::Work, at(10)..at(12));
        out.step(mixed, Step::PlayedOut, at(20));
    });
    let mixed = frames(&records)[2];
    assert_eq!(path(mixed), [("right/capture", 0, 7), ("mix", 1, 2), ("present_wait", 0, 8)]);
    assert_eq!((mixed.latency(), mixed.stages().count()), (Some(Duration::from_millis(18)), 4));
}

#[test]
fn a_branch_knows_the_frames_that_never_reached_it() {
    let records = record(|out| {
        let (camera, preview) = (open(out, 1, "camera"), open(out, 2, "a preview"));
        for id in 0..3 {
            out.step(camera.frame(id), Step::Capture, at(id * 40));
            if id == 1 {
                out.dropped(camera.frame(id), DropReason::Encoder, at(45));
            } else {
                out.made_from(preview.frame(id), camera.frame(id), at(id * 40 + 1));
                out.step(preview.frame(id), Step::PlayedOut, at(id * 40 + 9));
            }
        }
    });
    let [lost] = frames(&records)[4].passed_over() else { panic!("{records:?}") };
    assert_eq!((lost.outcome, lost.begin(), lost.end()), (Outcome::Dropped, at(40), at(45)));
}

#[test]
fn frames_made_from_each_other_still_come_out() {
    let records = record(|out| {
        let [a, b] = [(1, "a"), (2, "b")].map(|(key, name)| open(out, key, name).frame(0));
        out.made_from(a, b, at(0));
        out.made_from(b, a, at(0));
    });
    assert_eq!(frames(&records).len(), 2);
}

/// Five processes in a row, whose clocks are hours apart. Each hop takes 5 ms, and each relay 2.
#[test]
fn traces_of_a_chain_of_processes_are_put_on_one_clock() {
    let folder = tempfile::tempdir().unwrap();
    let clock = |process: u64, millis| -> Timestamp { at(millis + process * process * 3_600_000) };
    let paths: Vec<_> = (0..5).map(|it| folder.path().join(it.to_string())).collect();
    for (process, path) in (0..).zip(&paths) {
        let host = Host { id: process + 1, pid: 1 };
        let mut out = OfflineRecording::new(host, 0).file(path).unwrap();
        let now = |millis| clock(process, millis);
        let mut open = |hop: u64, side| {
            out.open(StreamKey(hop), side, host, now(0), StreamInfo::video(&format!("hop {hop}")))
        };
        let incoming = (process > 0).then(|| open(process - 1, Side::Receiver));
        let outgoing = (process < 4).then(|| open(process, Side::Sender));
        for id in 0..200 {
            let sent = id * 40 + process * 7;
            out.advance(now(sent));
            if let Some(flow) = incoming {
                out.crossed(flow, clock(process - 1, sent - 7), now(sent - 2));
                out.step(flow.frame(id), Step::Complete, now(sent - 2));
            }
            match (incoming, outgoing) {
                (Some(from), Some(to)) => {
                    out.made_from(to.frame(id), from.frame(id), now(sent - 2))
                }
                (Some(flow), None) => out.step(flow.frame(id), Step::PlayedOut, now(sent)),
                (None, Some(flow)) => out.step(flow.frame(id), Step::Capture, now(sent)),
                (None, None) => unreachable!(),
            }
            if let Some(flow) = outgoing {
                out.step(flow.frame(id), Step::Sent, now(sent));
                out.crossed(flow, clock(process + 1, sent + 5), now(sent + 10));
            }
        }
        out.finish().unwrap();
    }
    let mut records = Vec::new();
    read_traces(&paths, &mut |record: &Record| records.push(record.clone())).unwrap();
    let shown = frames(&records).into_iter().filter(|it| it.stream == StreamKey(3));
    let latencies: Vec<_> = shown.map(|it| it.latency().map(|it| it.as_micros())).collect();
    assert_eq!(latencies, [Some(28_000); 200]);
}
