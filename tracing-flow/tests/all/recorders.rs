//! The ways in which events reach a recording, and what none of them may hold up.

use std::sync::mpsc;

use tracing::level_filters::LevelFilter;
use tracing_flow::{
    Deferred, Exchange, Flow, Record, Recorder, Recording, Side, Step, StreamInfo, Timestamp,
};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use crate::rig::{Rig, frames};

fn keeping(start: fn(Recorder) -> Recording) -> (Recording, mpsc::Receiver<Record>) {
    let (keep, records) = mpsc::channel();
    (start(Recorder::new().observer(move |it: &Record| _ = keep.send(it.clone()))), records)
}

fn open() -> Flow {
    Flow::open(Side::Receiver, StreamInfo::video("video"))
}

fn play(flow: Flow, count: u64) {
    (0..count).for_each(|id| flow.frame(id).step(Step::PlayedOut, Timestamp::now()));
}

#[test]
fn a_scoped_recording_hears_its_own_streams_from_any_thread_with_no_subscriber() {
    let recordings = [(); 2].map(|()| keeping(Recorder::attach_scoped));
    let flows = recordings.each_ref().map(|(recording, _)| recording.scope().enter(open));
    let other = open();
    assert!(Exchange::open(Side::Receiver, [flows[0].key()]).is_some());
    assert!(Exchange::open(Side::Receiver, [other.key()]).is_none());
    let emit = move || [(flows[0], 3), (flows[1], 5), (other, 7)].map(|(flow, it)| play(flow, it));
    std::thread::spawn(emit).join().unwrap();
    let heard = recordings.map(|(recording, records)| {
        recording.finish().unwrap();
        frames(&Vec::from_iter(records)).len()
    });
    assert_eq!(heard, [3, 5]);
}

/// Tells of each event, and then waits for leave to go on, as a log on a stopped terminal does.
struct Stopped(mpsc::Sender<()>, std::sync::Mutex<mpsc::Receiver<()>>);

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Stopped {
    fn on_event(&self, _: &tracing::Event<'_>, _: Context<'_, S>) {
        _ = (self.0.send(()), self.1.lock().unwrap().recv());
    }
}

#[test]
fn a_blocked_log_holds_up_neither_deferred_events_nor_their_recording() {
    let ((logged, log), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
    let (keep, records) = mpsc::channel();
    let recorder = Recorder::new().observer(move |it: &Record| _ = keep.send(it.clone()));
    let ((layer, recording), flow) = (recorder.start(), open());
    let stopped = Stopped(logged, may_go_on.into()).with_filter(LevelFilter::TRACE);
    tracing::subscriber::with_default(
        tracing_subscriber::registry().with(layer).with(stopped),
        || {
            for id in 0..50 {
                let _events = Deferred::begin();
                flow.frame(id).step(Step::PlayedOut, Timestamp::now());
            }
        },
    );
    log.recv().unwrap();
    recording.finish().unwrap();
    assert_eq!(frames(&Vec::from_iter(records)).len(), 50);
    drop(go_on);
    assert_eq!(log.iter().take(49).count(), 49);
}

#[test]
fn events_under_a_span_that_never_closes_are_written_as_they_come() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let rig = Rig::synchronous(Recorder::new().file(&trace).unwrap());
    let span = rig.run(|| tracing::info_span!("session"));
    rig.run(|| span.in_scope(|| (0..100).for_each(|_| tracing::info!("within the session"))));
    rig.finish();
    let (bytes, text) = (std::fs::read(&trace).unwrap(), b"within the session");
    assert_eq!(bytes.windows(text.len()).filter(|it| it == text).count(), 100);
}
