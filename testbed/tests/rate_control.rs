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
        assert!(usual < 15 * MS && drained < 1000, "{usual:?} {drained}");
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
fn keeps_between_a_fifth_and_half_beside_a_download() {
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
        assert!((0.2..0.55).contains(&share), "{share}");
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

/// The share of the packets sent from now on, for `span`, that `hop` drops.
fn dropped_share(rig: &mut Rig, hop: &Bottleneck, span: Duration) -> f64 {
    let counts = |rig: &Rig| (hop.stats().overflowed, rig.net.sender.path.stats().datagrams);
    let before = counts(rig);
    rig.run_for(span);
    let after = counts(rig);
    (after.0 - before.0) as f64 / (after.1 - before.1) as f64
}

#[test]
fn a_policer_or_a_shallow_queue_is_not_overrun() {
    let policer =
        |mbit, bucket| (mbit, Bottleneck::with_token_bucket(mbit * MBIT, bucket, Duration::ZERO));
    for plain in [false, true] {
        let shallow = (3, Bottleneck::with_packet_queue(3 * MBIT, 4));
        for (mbit, hop) in [policer(5, 64_000), policer(2, 16_000), policer(12, 500_000), shallow] {
            let mut rig = Rig::new(behind(&hop, plain, mbit));
            rig.run_for(10 * SECOND);
            let dropped = dropped_share(&mut rig, &hop, 30 * SECOND);
            let used = goodput(&rig, 10..39) / (mbit * MBIT) as f64;
            println!("plain {plain}, {mbit} Mbit/s: {dropped:.3} dropped, {used:.2} used");
            assert!(dropped < 0.05 && used > 0.6, "{dropped} {used}");
        }
    }
}

#[test]
fn a_shaper_carries_nine_frames_in_ten() {
    for (mbit, bucket) in [(1, 1600), (1, 64_000), (2, 1600), (2, 256_000)] {
        let hop = Bottleneck::with_token_bucket(mbit * MBIT, bucket, 100 * MS);
        let rig = Rig::play(Scenario { audio: true, ..behind(&hop, false, 1) }, 20 * SECOND);
        let played = rig.video().filter(|trip| trip.played.is_some()).count();
        let sent = rig.net.sender.path.stats().bytes as f64 * 8.0 / (20 * mbit * MBIT) as f64;
        println!("{mbit} Mbit/s with {bucket} bytes: {played} of 1200 played, {sent:.2} sent");
        assert!(played >= 1080 && sent < 1.2, "{played} {sent}");
    }
}

#[test]
fn it_starts_safely_on_a_slow_link_and_finds_a_fast_one_within_a_second() {
    for plain in [false, true] {
        let slow = Bottleneck::with_time_queue(200_000, 10 * SECOND);
        let mut rig = Rig::new(Scenario { key_bytes: Some(16_000), ..behind(&slow, plain, 1) });
        let mut waits = (0..1000).map(|_| (rig.run_for(10 * MS), slow.stats().wait).1);
        let (at_first, later) = (waits.by_ref().take(300).max(), waits.max());
        // The key frame alone takes 640 ms.
        assert!(at_first < Some(1200 * MS) && later < Some(200 * MS), "{at_first:?} {later:?}");

        let mut rig =
            Rig::new(behind(&Bottleneck::with_time_queue(100 * MBIT, 100 * MS), plain, 1));
        rig.run_for(SECOND);
        assert_eq!(rig.net.sender.machine.target_bitrate(0).bps(), 30 * MBIT, "plain {plain}");
    }
}

#[test]
fn feedback_fits_a_return_path_of_64_kbit() {
    for loss in [0.0, 0.03] {
        let (hop, back) = (
            Bottleneck::with_time_queue(20 * MBIT, 100 * MS),
            Bottleneck::with_time_queue(64_000, SECOND),
        );
        let mut rig = Rig::new(Scenario { audio: true, ..behind(&hop, false, 1) });
        (rig.net.sender.path.conditions.loss, rig.net.receiver.path.conditions.bottleneck) =
            (loss, Some(back.clone()));
        let longest = (0..2000).map(|_| (rig.run_for(10 * MS), back.stats().wait).1).max();
        let (kbps, used) =
            (back.stats().bytes * 8 / 20_000, goodput(&rig, 5..19) / (20 * MBIT) as f64);
        println!("{loss} lost: {kbps} kbit/s of feedback, queued for {longest:?}, {used:.2} used");
        assert!(kbps < 42 && longest < Some(120 * MS) && used > 0.55, "{kbps} {longest:?} {used}");
    }
}

#[test]
fn sound_over_a_still_screen_does_not_inflate_the_estimate() {
    for plain in [false, true] {
        let hop = Bottleneck::with_time_queue(3 * MBIT, 500 * MS);
        let still = vec![3 * SECOND..30 * SECOND];
        let mut rig = Rig::new(Scenario { audio: true, still, ..behind(&hop, plain, 1) });
        rig.run_for(29 * SECOND);
        let advice = rig.net.sender.machine.target_bitrate(1).bps();
        assert!((2 * MBIT..3 * MBIT).contains(&advice), "plain {plain}: {advice}");
    }
}
