//! Our sender against a receiver with libcast's habits.

use castflow_link::sim::{Conditions, Simulation};
use castflow_link::{SAFE_DATAGRAM, Timestamp};
use castflow_sender::{Dependency, Frame, SenderConfig, SenderMachine};
use castflow_testbed::{MS, SECOND, StockReceiver, at, quantile};
use castflow_wire::{Answer, Negotiated, Offer, StreamOffer};

/// Streams 60 fps at 8 Mbit/s. Returns when each frame was made, and when it was delivered.
fn stream(network: Conditions, seconds: u32) -> (Vec<(Timestamp, Option<Timestamp>)>, f64) {
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    let offer = Offer::new([video]).plain();
    let session = Negotiated::new(&offer, &Answer::accept(&offer, 1)).unwrap();
    let sender =
        SenderMachine::new(&session, &SenderConfig::default(), SAFE_DATAGRAM..=1472, at(MS));
    let stock = StockReceiver::new(&session.streams[0]);
    let mut net = Simulation::new(sender, stock, Conditions { delay: 10 * MS, ..network }, 1);
    let mut made = Vec::new();
    for _ in 0..60 * seconds {
        net.run_for(SECOND / 60);
        let (now, sender) = (net.now(), &mut net.sender.machine);
        let dependency =
            if sender.needs_key_frame(0) { Dependency::Key } else { Dependency::Previous };
        made.push((now, sender.enqueue(now, 0, Frame::new(vec![0; 16_667], dependency, now)).ok()));
    }
    net.run_for(SECOND);
    let (delivered, stats) = (&net.receiver.machine.delivered, net.sender.machine.stats());
    let frames =
        made.into_iter().map(|(at, id)| (at, id.and_then(|id| delivered.get(&id).copied())));
    (frames.collect(), stats.retransmitted as f64 / (stats.packets - stats.retransmitted) as f64)
}

#[test]
fn losses_are_repaired_long_before_it_asks() {
    for (loss, slowest, most) in [(0.01, 100, 0.25), (0.05, 200, 1.0)] {
        let (frames, resent) = stream(Conditions { loss, ..Conditions::default() }, 60);
        let tail =
            quantile(frames.iter().map(|&(made, got)| got.unwrap_or(Timestamp::MAX) - made), 0.99);
        println!("{loss}: p99 {tail:?}, {resent:.2} resent");
        assert!(tail < slowest * MS && resent < most, "{loss}: {tail:?}, {resent}");
    }
}

#[test]
fn it_is_helped_past_the_frames_that_an_outage_cancelled() {
    let outages = vec![at(2 * SECOND)..at(12 * SECOND)];
    let (frames, _) = stream(Conditions { outages, ..Conditions::default() }, 16);
    let back = frames.iter().filter_map(|frame| frame.1).find(|&got| got > at(12 * SECOND));
    assert!(back.is_some_and(|back| back < at(12_500 * MS)), "{back:?}");
    assert!(frames.iter().rev().take(120).all(|frame| frame.1.is_some()));
}
