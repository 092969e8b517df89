use std::pin::pin;
use std::task::{Context, Waker};

use tracing_flow::{Exchange, Record, Recorder, Side, StreamKey, TraceEnd};

use crate::rig::{End, HOSTS, LEAD, Rig, VIDEO, assert_whole, at, frames, read};

/// Streams 400 frames between two ends. Each batch is delivered `copies` times.
fn stream(rigs: [&Rig; 2], copies: usize) {
    // One end opens its exchange before its stream, and the other after.
    let sending = rigs[0].run(|| Exchange::open(Side::Sender, [VIDEO]).unwrap());
    let ends = [0, 1].map(|side| rigs[side].run(|| End::open(VIDEO, Side::ALL[side])));
    let exchanges = [sending, rigs[1].run(|| Exchange::open(Side::Receiver, [VIDEO]).unwrap())];
    let trade = |id: u64| {
        for (from, now) in [(0, at(id * 20) + LEAD), (1, at(id * 20))] {
            for batch in exchanges[from].flush() {
                (0..copies).for_each(|_| exchanges[1 - from].import(&batch, now).unwrap());
            }
        }
    };
    for id in 0..400 {
        (0..2).for_each(|side| rigs[side].run(|| ends[side].emit(id)));
        if id % 25 == 24 {
            trade(id);
        }
    }
    assert!(exchanges.iter().all(|it| it.flush().is_empty()), "imports were exported again");
}

#[test]
fn both_ends_have_the_whole_breakdown_live_and_in_their_traces() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a", "b"].map(|name| folder.path().join(name));
    let recorder = |side: usize| Recorder::new().host(HOSTS[side]).file(&paths[side]).unwrap();
    let rigs = [0, 1].map(|side| Rig::synchronous(recorder(side)));
    stream(rigs.each_ref(), 1);
    for ((rig, path), start) in rigs.into_iter().zip(&paths).zip([at(0), at(0) + LEAD]) {
        assert!(frames(&rig.so_far()).len() > 400);
        let records = rig.finish();
        assert_whole(&records, 400);
        assert_eq!(frames(&records)[0].begin(), start);
        assert_eq!(read(path), (records, TraceEnd::Complete));
    }
}

#[test]
fn a_batch_delivered_twice_counts_once() {
    let rigs = HOSTS.map(|host| Rig::synchronous(Recorder::new().host(host)));
    stream(rigs.each_ref(), 2);
    rigs.into_iter().for_each(|rig| assert_whole(&rig.finish(), 400));
}

#[test]
fn two_ends_in_one_recorder_count_once() {
    let rig = Rig::synchronous(Recorder::new());
    stream([&rig; 2], 1);
    assert_whole(&rig.finish(), 400);
}

#[test]
fn the_background_thread_wakes_a_waiting_task_with_this_sessions_events_only() {
    let (here, there) = (Rig::threaded(Recorder::new()), Rig::synchronous(Recorder::new()));
    let sending = here.run(|| Exchange::open(Side::Sender, [VIDEO]).unwrap());
    let receiving = there.run(|| Exchange::open(Side::Receiver, [VIDEO]).unwrap());
    let mut next = pin!(sending.next_batch());
    assert!(next.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    here.run(|| [StreamKey(5), VIDEO].map(|key| End::open(key, Side::Sender).emit(1)));
    there.run(|| End::open(VIDEO, Side::Receiver).emit(1));
    for batch in [pollster::block_on(next)].into_iter().chain(sending.flush()) {
        receiving.import(&batch, at(0) + LEAD).unwrap();
    }
    let records = there.finish();
    assert_eq!(frames(&records).iter().map(|it| it.marks.len()).collect::<Vec<_>>(), [6]);
    assert!(!records.iter().any(|it| matches!(it, Record::Stream { stream: StreamKey(5), .. })));
}

#[test]
fn clock_samples_alone_wait_ten_seconds_for_company() {
    let rig = Rig::synchronous(Recorder::new());
    let exchange = rig.run(|| Exchange::open(Side::Sender, [VIDEO]).unwrap());
    let [idle, ticking] = [VIDEO, StreamKey(5)].map(|key| rig.run(|| End::open(key, Side::Sender)));
    let sent = (0..30).filter(|&second| {
        rig.run(|| idle.flow.crossed(at(0), at(second * 1000)));
        rig.run(|| ticking.emit(second * 50));
        pin!(exchange.next_batch()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    });
    assert_eq!(sent.collect::<Vec<_>>(), [0, 1, 2, 13, 24]);
}

#[test]
fn there_is_no_exchange_without_a_recorder() {
    assert!(Exchange::open(Side::Sender, [VIDEO]).is_none());
}
