//! The advised bitrate and the pacing follow what the path can take.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use castflow_link::Timestamp;
use castflow_link::sim::{Bottleneck, Conditions};
use castflow_receiver::Release;
use castflow_testbed::{MS, Rig, SECOND, Scenario, at, quantile};
use castflow_wire::Bitrate;

const MBIT: u64 = 1_000_000;

/// An encoder that would send 30 Mbit/s, and follows advice, 10 ms away behind `hop`.
fn behind(hop: &Bottleneck, plain: bool, seed: u64) -> Scenario {
    let network =
        Conditions { delay: 10 * MS, bottleneck: Some(hop.clone()), ..Default::default() };
    let bitrate = Bitrate::from_bps(30 * MBIT);
    let mut scenario =
        Scenario { seed, plain, bitrate, follows_advice: true, network, ..Default::default() };
    scenario.costs.jitter = 0.1;
    scenario
}

/// The payload that was delivered of what was captured `during` those seconds, in bits a second.
fn goodput(rig: &Rig, during: Range<u32>) -> f64 {
    let trips = rig
        .video_from(during.start * SECOND)
        .take_while(|it| it.captured < at(during.end * SECOND));
    let bytes: usize = trips.filter(|it| it.delivered.is_some()).map(|it| it.payload.len()).sum();
    bytes as f64 * 8.0 / during.len() as f64
}

#[test]
fn follows_steps_in_capacity_behind_a_deep_queue() {
    for plain in [false, true] {
        let hop = Bottleneck::with_time_queue(20 * MBIT, 500 * MS);
        let mut rig = Rig::new(behind(&hop, plain, 1));
        let mut waits = Vec::new();
        for (phase, rate) in (0..).zip([20, 5, 20]) {
            hop.set_rate(rate * MBIT);
            let before = hop.stats().bytes;
            for _ in 0..20_000 {
                rig.run_for(MS);
                waits.push(hop.stats().wait);
            }
            let used = (hop.stats().bytes - before) as f64 * 8.0 / (20 * rate * MBIT) as f64;
            println!("plain {plain}, phase {phase}: {:.1}% of the link", used * 100.0);
            assert!(used >= 0.8, "phase {phase}: {used}");
        }
        let drained = waits[20_000..40_000].iter().rposition(|&wait| wait >= 50 * MS).unwrap_or(0);
        let usual = quantile(waits, 0.95);
        println!("plain {plain}: p95 queue {usual:?}, under 50 ms after {drained} ms");
        // A stock receiver says nothing of a frame until all of it has come through the queue.
        assert!(
            usual < 15 * MS && drained < if plain { 1500 } else { 1000 },
            "{usual:?} {drained}"
        );
        let latest = rig.video().rev().skip(40).take(60).map(|it| it.latency().unwrap()).max();
        assert!(latest < Some(if plain { 420 } else { 120 } * MS), "{latest:?}");
    }
}

#[test]
fn two_streams_share_a_bottleneck() {
    for (plain, head_start) in [(false, 0), (false, 5), (true, 5)] {
        let hop = Bottleneck::with_time_queue(20 * MBIT, 500 * MS);
        let mut second = behind(&hop, plain, 2);
        second.still.push(Duration::ZERO..head_start * SECOND + 7 * MS);
        second.sender_clock.drift_ppm = 150.0;
        let mut rigs = [Rig::new(behind(&hop, plain, 1)), Rig::new(second)];
        while rigs[0].net.now() < at(40 * SECOND) {
            let next = rigs[0].next_event().min(rigs[1].next_event());
            rigs.iter_mut().for_each(|rig| rig.run_until(next));
        }
        let shares = rigs.each_ref().map(|rig| goodput(rig, 15..39) / (20 * MBIT) as f64);
        println!("plain {plain}, head start {head_start} s: shares {shares:.2?}");
        assert!(shares.iter().all(|&share| share >= 1.0 / 3.0), "{shares:?}");
    }
}

/// A download under Reno's rules: it fills the queue until a packet is lost, and then halves.
#[derive(Default)]
struct Download {
    window: f64,
    /// When each packet's acknowledgement, or the news of its loss, comes back.
    under_way: VecDeque<(Timestamp, bool)>,
    recovered_at: Timestamp,
}

impl Download {
    fn work(&mut self, now: Timestamp, hop: &Bottleneck) {
        while let Some((_, arrived)) = self.under_way.pop_front_if(|it| it.0 <= now) {
            if arrived {
                self.window +=
                    if self.recovered_at == Timestamp::default() { 1.0 } else { 1.0 / self.window };
            } else if now >= self.recovered_at {
                self.window /= 2.0;
                self.recovered_at = self.under_way.back().map_or(now, |it| it.0) + MS;
            }
        }
        while (self.under_way.len() as f64) < self.window.max(2.0) {
            let left = hop.admit(now, 1472);
            let behind = self.under_way.back().map_or(now, |it| it.0);
            self.under_way.push_back((left.map_or(behind, |it| it + 20 * MS), left.is_some()));
        }
    }
}

#[test]
fn keeps_a_fifth_beside_a_download() {
    for (plain, queue) in [(false, 50), (false, 500), (true, 100)] {
        let hop = Bottleneck::with_time_queue(20 * MBIT, queue * MS);
        let (mut rig, mut download) = (Rig::new(behind(&hop, plain, 1)), Download::default());
        download.window = 10.0;
        rig.run_for(5 * SECOND);
        while rig.net.now() < at(65 * SECOND) {
            download.work(rig.net.now(), &hop);
            rig.run_until(download.under_way[0].0.max(rig.net.now() + MS / 100));
        }
        let share = goodput(&rig, 15..63) / (20 * MBIT) as f64;
        println!("plain {plain}, queue of {queue} ms: share {share:.2}");
        assert!((0.2..0.85).contains(&share), "{share}");
    }
}

#[test]
fn a_large_key_frame_does_not_overflow_a_shallow_queue() {
    for plain in [false, true] {
        let hop = Bottleneck::with_packet_queue(100 * MBIT, 32);
        let mut scenario = Scenario {
            bitrate: Bitrate::from_bps(8 * MBIT),
            key_interval: Some(2 * SECOND),
            key_bytes: Some(300_000),
            ..behind(&hop, plain, 1)
        };
        scenario.receiver.release = Release::Immediate;
        let rig = Rig::play(scenario, 5 * SECOND);
        assert_eq!(hop.stats().overflowed, 0, "plain {plain}");
        // The link itself needs 25 ms for it, and the path 10.
        let transit = rig.video().filter(|trip| trip.key).nth(1).unwrap().transit();
        assert!(transit < 38 * MS, "{transit:?}");
    }
}

#[test]
fn a_fast_path_adds_no_wait_after_a_second() {
    for plain in [false, true] {
        let hop = Bottleneck::with_packet_queue(1000 * MBIT, 1000);
        let mut scenario = Scenario { follows_advice: false, ..behind(&hop, plain, 1) };
        scenario.receiver.release = Release::Immediate;
        let rig = Rig::play(scenario, 3 * SECOND);
        let slowest = rig.video_from(SECOND).map(|trip| trip.transit()).max().unwrap();
        assert!(slowest < 10 * MS + 7 * MS / 10, "{slowest:?}");
    }
}

#[test]
fn jitter_is_not_a_narrow_link() {
    for (plain, jitter, offered) in
        [(false, 5, 8), (false, 30, 8), (false, 30, 1), (true, 5, 8), (true, 30, 8)]
    {
        let hop = Bottleneck::with_time_queue(100 * MBIT, 100 * MS);
        let mut scenario =
            Scenario { bitrate: Bitrate::from_bps(offered * MBIT), ..behind(&hop, plain, 1) };
        scenario.network.jitter = jitter * MS;
        let share = goodput(&Rig::play(scenario, 30 * SECOND), 5..30) / (offered * MBIT) as f64;
        println!("plain {plain}, {jitter} ms of jitter: {share:.2} of {offered} Mbit/s");
        assert!(share > 0.9, "{share}");
    }
}

#[test]
fn random_loss_is_not_congestion() {
    let hop = Bottleneck::with_time_queue(20 * MBIT, 100 * MS);
    let mut scenario = behind(&hop, false, 1);
    scenario.network.loss = 0.05;
    Rig::play(scenario, 20 * SECOND);
    assert!(hop.stats().bytes * 8 > 20 * 16 * MBIT, "{:?}", hop.stats());
}

#[test]
fn congestion_is_not_answered_with_parity() {
    for hop in [
        Bottleneck::with_time_queue(20 * MBIT, 100 * MS),
        Bottleneck::with_packet_queue(20 * MBIT, 20),
    ] {
        let mut rig = Rig::new(Scenario {
            follows_advice: false,
            bitrate: Bitrate::from_bps(8 * MBIT),
            ..behind(&hop, false, 1)
        });
        rig.run_for(3 * SECOND);
        hop.set_rate(5 * MBIT);
        rig.run_for(10 * SECOND);
        let sender = &rig.net.sender.machine;
        assert!(sender.target_bitrate(0).bps() < 5 * MBIT);
        assert!(sender.stats().parity * 100 < sender.stats().packets, "{:?}", sender.stats());
    }
}
