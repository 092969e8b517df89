//! Recorders that keep what they see, and a two-ended stream to feed them.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::Dispatch;
use tracing_flow::{
    DropReason, Fact, Flow, Host, Record, Recorder, Recording, Repair, Side, Step, StreamInfo,
    StreamKey, Timeline, Timestamp, TraceEnd, read_trace,
};
use tracing_subscriber::prelude::*;

pub(crate) const VIDEO: StreamKey = StreamKey(11);
pub(crate) const HOSTS: [Host; 2] = [Host { id: 1, pid: 100 }, Host { id: 2, pid: 100 }];

/// How far the receiver's clock is ahead.
pub(crate) const LEAD: Duration = Duration::from_secs(7200);

pub(crate) fn at(millis: u64) -> Timestamp {
    Timestamp::default() + Duration::from_secs(1000) + Duration::from_millis(millis)
}

/// A recording, and the subscriber that leads to it.
pub(crate) struct Rig {
    dispatch: Dispatch,
    pub(crate) recording: Recording,
    records: Arc<Mutex<Vec<Record>>>,
}

impl Rig {
    pub(crate) fn synchronous(recorder: Recorder) -> Self {
        let (recorder, records) = keeping(recorder);
        let (layer, recording) = recorder.start_synchronous();
        Self { dispatch: tracing_subscriber::registry().with(layer).into(), recording, records }
    }

    pub(crate) fn threaded(recorder: Recorder) -> Self {
        let (recorder, records) = keeping(recorder);
        let (layer, recording) = recorder.start();
        Self { dispatch: tracing_subscriber::registry().with(layer).into(), recording, records }
    }

    pub(crate) fn run<T>(&self, emit: impl FnOnce() -> T) -> T {
        tracing::dispatcher::with_default(&self.dispatch, emit)
    }

    pub(crate) fn so_far(&self) -> Vec<Record> {
        self.records.lock().unwrap().clone()
    }

    pub(crate) fn finish(self) -> Vec<Record> {
        self.recording.finish().unwrap();
        std::mem::take(&mut self.records.lock().unwrap())
    }
}

fn keeping(recorder: Recorder) -> (Recorder, Arc<Mutex<Vec<Record>>>) {
    let records = Arc::<Mutex<Vec<Record>>>::default();
    let kept = Arc::clone(&records);
    (recorder.observer(move |record: &Record| kept.lock().unwrap().push(record.clone())), records)
}

/// One end of a 50 fps stream over a path of 10 ms each way. Its frames take 60 ms in all.
pub(crate) struct End {
    pub(crate) flow: Flow,
    side: Side,
}

impl End {
    pub(crate) fn open(key: StreamKey, side: Side) -> Self {
        let info = StreamInfo { session: Some(key.0), ..StreamInfo::video("video") };
        let now = if side == Side::Sender { at(0) } else { at(0) + LEAD };
        Self { flow: Flow::open_end(key, side, HOSTS[side as usize], now, info), side }
    }

    /// Emits this end's part of frame `id`. The encoder also drops a frame after every tenth.
    pub(crate) fn emit(&self, id: u64) {
        let (flow, frame) = (self.flow, self.flow.frame(id));
        let sender = |millis| at(id * 20 + millis);
        let receiver = |millis| sender(millis) + LEAD;
        if self.side == Side::Sender {
            frame.step(Step::Capture, sender(0));
            frame.step(Step::Enqueued, sender(4));
            frame.fact(Fact::Bytes, 1000, sender(4));
            frame.step(Step::Sent, sender(5));
            frame.repair(Repair::Retransmit, 2, sender(6));
            flow.crossed(receiver(15), sender(25));
            frame.step(Step::Acked, sender(25));
            flow.counter(sender(25), "rtt_ms", 20.0);
            if id.is_multiple_of(10) {
                let skipped = flow.unnumbered_frame();
                skipped.step(Step::Capture, sender(10));
                skipped.dropped(DropReason::Encoder, sender(11));
            }
        } else {
            flow.crossed(sender(5), receiver(15));
            frame.step(Step::Complete, receiver(15));
            frame.fact(Fact::Due, receiver(60).nanos(), receiver(15));
            frame.step(Step::custom("upscale"), receiver(20));
            flow.counter(receiver(20), "buffer_ms", 40.0);
            frame.step(Step::PlayedOut, receiver(60));
        }
    }
}

pub(crate) fn frames(records: &[Record]) -> Vec<&Timeline> {
    let frames = records.iter().filter_map(|record| match record {
        Record::Frame(frame) => Some(frame),
        _ => None,
    });
    frames.collect()
}

pub(crate) fn lost(records: &[Record]) -> u64 {
    records.iter().map(|it| if let Record::Lost { events, .. } = it { *events } else { 0 }).sum()
}

/// Checks that `records` have all that both [`End`]s emit for `count` frames, once, on one clock.
pub(crate) fn assert_whole(records: &[Record], count: usize) {
    let (played, dropped): (Vec<_>, Vec<_>) =
        frames(records).into_iter().partition(|it| it.frame.is_some());
    let counters = records.iter().filter(|it| matches!(it, Record::Counter { .. })).count();
    let counts = (played.len(), dropped.len(), counters, lost(records));
    assert_eq!(counts, (count, count.div_ceil(10), 2 * count, 0));
    for frame in played {
        let stages: Vec<_> = frame.stages().map(|it| (it.name, it.duration.as_micros())).collect();
        let sender = [("sender_blocking", 4000), ("send_queue", 1000)];
        let receiver = [("network", 10_000), ("upscale", 5000), ("present_wait", 40_000)];
        assert_eq!(stages, [&sender[..], &receiver].concat(), "frame {:?}", frame.frame);
        assert_eq!(frame.facts.time(Fact::Due), Some(frame.end()));
        assert_eq!((frame.repaired(Repair::Retransmit), frame.fate.is_some()), (2, true));
    }
}

pub(crate) fn read(path: &Path) -> (Vec<Record>, TraceEnd) {
    let mut records = Vec::new();
    let mut keep = |record: &Record| records.push(record.clone());
    let end = read_trace(std::fs::File::open(path).unwrap(), &mut keep).unwrap();
    (records, end)
}
