//! Lost packets are made good as quickly as the path allows, and at a modest price.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use castflow_link::sim::Conditions;
use castflow_receiver::Release;
use castflow_testbed::{Fate, MS, Rig, SECOND, Scenario, Trip, at, quantile};
use castflow_wire::{PlayoutDelay, RtpPacket, rtcp};

/// 60 fps at 8 Mbit/s, 10 ms each way, with time enough that nothing is skipped.
fn scenario(plain: bool, loss: f64, burst: f64) -> Scenario {
    let mut scenario = Scenario {
        plain,
        bitrate: "8M".parse().unwrap(),
        delay: PlayoutDelay::Fixed(200 * MS),
        network: Conditions { delay: 10 * MS, loss, burst, ..Conditions::default() },
        ..Scenario::default()
    };
    scenario.receiver.release = Release::Immediate;
    scenario
}

/// The p99 transit in ms, and the bytes sent beyond those on a lossless path.
fn tail_and_price(scenario: Scenario) -> (u128, f64) {
    let bytes = |rig: &Rig| rig.net.sender.path.stats().bytes as f64;
    let lossless = Conditions { loss: 0.0, ..scenario.network.clone() };
    let baseline = Rig::play(Scenario { network: lossless, ..scenario.clone() }, 60 * SECOND);
    let rig = Rig::play(scenario, 60 * SECOND);
    assert_eq!((rig.unsent(), baseline.net.sender.machine.stats().parity), (0, 0));
    let tail = quantile(rig.video_from(SECOND).map(Trip::transit), 0.99);
    (tail.as_millis(), bytes(&rig) / bytes(&baseline) - 1.0)
}

#[test]
fn parity_hides_random_loss() {
    for (loss, most) in [(0.01, 0.22), (0.05, 0.40)] {
        let (tail, price) = tail_and_price(scenario(false, loss, 1.0));
        assert!(tail < 14 && price <= most, "{loss}: {tail} ms for {price}");
    }
}

#[test]
fn bursts_cost_one_round_trip_at_most() {
    let (tail, price) = tail_and_price(scenario(false, 0.02, 4.0));
    assert!(tail <= 32 && price <= 0.6, "{tail} ms for {price}");
}

#[test]
fn plain_cast_repairs_in_a_round_trip_and_resends_little_else() {
    for (loss, slowest) in [(0.01, 35), (0.05, 60)] {
        let (tail, price) = tail_and_price(scenario(true, loss, 1.0));
        assert!(tail <= slowest && price <= 2.0 * loss, "{loss}: {tail} ms for {price}");
    }
}

#[test]
fn parity_stops_when_the_loss_does() {
    let mut rig = Rig::new(Scenario { audio: true, ..scenario(false, 0.05, 1.0) });
    rig.run_for(10 * SECOND);
    assert!(quantile(rig.audio().skip(100).take(800).map(Trip::transit), 0.99) < 14 * MS);
    rig.net.change(|network| network.loss = 0.0);
    rig.run_for(20 * SECOND);
    let parity = rig.net.sender.machine.stats().parity;
    rig.run_for(5 * SECOND);
    assert!(parity > 0 && rig.net.sender.machine.stats().parity == parity);
}

#[test]
fn reordering_is_soon_told_from_loss() {
    for plain in [false, true] {
        let mut scenario = scenario(plain, 0.0, 1.0);
        (scenario.network.reorder, scenario.network.reorder_by) = (0.05, 6 * MS);
        let stats = Rig::play(scenario, 30 * SECOND).net.sender.machine.stats();
        assert!((stats.retransmitted + stats.parity) * 100 < stats.packets, "{stats:?}");
    }
}

#[test]
fn a_still_screens_lost_packet_is_repaired_within_three_round_trips() {
    for (plain, bitrate) in [(false, "8M"), (true, "8M"), (false, "100k"), (true, "100k")] {
        // Between these stretches there is time for one frame.
        let still = (0..4).map(|n| (1 + 3 * n) * SECOND + 17 * MS..(4 + 3 * n) * SECOND).collect();
        let bitrate = bitrate.parse().unwrap();
        let mut rig = Rig::new(Scenario { still, bitrate, ..scenario(plain, 0.0, 1.0) });
        rig.run_for(6 * SECOND);
        let mut lost = false;
        rig.net.sender.path.lose_where(move |datagram| {
            let is_last = RtpPacket::parse(datagram).is_ok_and(|it| it.packet == it.last_packet);
            is_last && !std::mem::replace(&mut lost, true)
        });
        rig.run_for(3 * SECOND);
        let transit = rig.video_from(6 * SECOND).next().unwrap().transit();
        assert!((20 * MS..=60 * MS).contains(&transit), "{transit:?}");
    }
}

#[test]
fn lost_feedback_is_made_up_for() {
    let mut rig = Rig::new(Scenario {
        fps: "1".parse().unwrap(),
        bitrate: "100k".parse().unwrap(),
        ..scenario(true, 0.0, 1.0)
    });
    let deaf = Arc::new(AtomicBool::new(false));
    let is_deaf = Arc::clone(&deaf);
    rig.net
        .receiver
        .path
        .lose_where(move |it| rtcp::is_rtcp(it) && is_deaf.load(Ordering::Relaxed));
    rig.run_for(3 * SECOND);
    deaf.store(true, Ordering::Relaxed);
    rig.run_for(100 * MS);
    deaf.store(false, Ordering::Relaxed);
    rig.run_for(100 * MS);
    assert!(rig.video().count() == 4 && rig.video().all(|trip| trip.fate == Some(Fate::Acked)));
}

#[test]
fn every_wrap_is_crossed_under_loss_and_reordering() {
    let wrap = Duration::from_nanos((1 << 32) * 100_000 / 9);
    let mut scenario = scenario(true, 0.03, 1.0);
    (scenario.network.reorder, scenario.network.reorder_by) = (0.05, 5 * MS);
    // Frame ids wrap every four seconds, and sequence numbers within a hundred.
    let rig =
        Rig::play(Scenario { media_origin: Some(wrap - 5 * SECOND), ..scenario }, 100 * SECOND);
    assert!(rig.net.sender.machine.stats().packets > 1 << 16);
    assert!(rig.unsent() == 0 && rig.video().all(|trip| trip.transit() < 200 * MS));
}

#[test]
fn a_stream_may_idle_across_the_timestamp_wrap() {
    let (idle, slow) = (14 * 3600 * SECOND, "1".parse().unwrap());
    let scenario = Scenario {
        still: vec![3 * SECOND..idle],
        fps: slow,
        refresh: slow,
        bitrate: "100k".parse().unwrap(),
        ..scenario(false, 0.02, 1.0)
    };
    let rig = Rig::play(scenario, idle + 3 * SECOND);
    let after: Vec<_> = rig.video_from(idle).map(|trip| trip.latency().unwrap()).collect();
    assert!(
        after.len() == 3 && after.iter().all(|it| (200 * MS..1210 * MS).contains(it)),
        "{after:?}"
    );
}

#[test]
fn video_flows_through_a_tunnel_that_drops_large_packets() {
    for (plain, from) in [(false, 0), (true, 0), (false, 2), (true, 2)] {
        let mut rig = Rig::new(scenario(plain, 0.0, 1.0));
        rig.run_for(from * SECOND);
        rig.net.change(|network| network.max_datagram = Some(1280 - 28));
        rig.run_for(5 * SECOND);
        rig.finish();
        // A tunnel that comes up mid-stream costs the frames that were already split.
        let trips = rig.video_from(from * (SECOND + SECOND / 2));
        let (count, delivered) =
            (trips.clone().count(), trips.filter_map(|it| it.delivered).count());
        assert!(
            count > 200 && delivered == count,
            "plain {plain}, from {from}: {delivered} of {count}"
        );
    }
}

#[test]
fn the_picture_is_back_within_half_a_second_of_the_network() {
    let delays = [PlayoutDelay::Auto, PlayoutDelay::Lowest, PlayoutDelay::Fixed(200 * MS)];
    for (plain, delay) in
        delays.map(|it| (false, it)).into_iter().chain([(true, PlayoutDelay::Auto)])
    {
        let mut scenario = Scenario { plain, delay, audio: true, ..Scenario::default() };
        scenario.network.delay = 10 * MS;
        scenario.network.outages.push(at(2 * SECOND)..at(12 * SECOND));
        let rig = Rig::play(scenario, 15 * SECOND);
        assert!(rig.video().any(|trip| trip.fate == Some(Fate::Cancelled)));
        let back = rig.video_from(3 * SECOND).find(|trip| trip.played.is_some()).unwrap();
        assert!(back.key && back.played <= Some(at(12_500 * MS)), "{delay:?}: {:?}", back.played);
        assert!(rig.video_from(13 * SECOND).all(|trip| trip.delivered.is_some()));
        assert!(rig.audio().rev().take(200).all(|trip| trip.played.is_some()));
    }
}
