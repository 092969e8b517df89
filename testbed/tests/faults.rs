//! Whatever the network does, frames are intact, in order and accounted for, and the stream
//! recovers. The rig checks each delivery and each fate; these tests supply the weather.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use castflow_link::sim::{Bottleneck, Clock, Conditions};
use castflow_receiver::Release;
use castflow_testbed::{MS, Rig, SECOND, Scenario, Stage, Stall, at, recorded};
use castflow_wire::{Bitrate, FrameRate, PlayoutDelay};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tracing_flow::{Outcome, Record, Recorder};

/// `CASTFLOW_SEEDS=FROM..TO` runs other seeds, or more.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("CASTFLOW_SEEDS") else { return 0..usual };
    let (from, to) = range.split_once("..").expect("CASTFLOW_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Names the seed of a run that panics.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("CASTFLOW_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

fn log_uniform(random: &mut Xoshiro256PlusPlus, from: f64, to: f64) -> f64 {
    random.random_range(from.ln()..to.ln()).exp()
}

/// Each fault is there about half the time, for the first five seconds.
fn foul_weather(seed: u64) -> Scenario {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut some = |most: f64| if random.random() { random.random_range(0.0..most) } else { 0.0 };
    let mut network = Conditions {
        delay: MS.mul_f64(some(100.0)),
        jitter: MS.mul_f64(some(30.0)),
        loss: some(0.3),
        burst: some(10.0),
        reorder: some(0.2),
        reorder_by: MS.mul_f64(some(60.0) + some(1.0).powi(8) * 4000.0),
        duplicate: some(0.2),
        ..Conditions::default()
    };
    let (outage, length) = (at(SECOND.mul_f64(some(2.0))), SECOND.mul_f64(some(3.0)));
    network.outages.push(outage..outage + length);
    let sender_clock = Clock { offset: some(1e14) as i64, drift_ppm: some(200.0) - some(200.0) };
    let (capture_jitter, stall) = (MS.mul_f64(some(4.0)), MS.mul_f64(some(1500.0)));
    let stage = Stage::ALL.choose(random).unwrap().0;
    let bitrate = Bitrate::from_bps(log_uniform(random, 1e5, 6e6) as u64);
    let (rate, packets) =
        (bitrate.bps() * random.random_range(2..20) + 500_000, random.random_range(16..200));
    network.bottleneck =
        random.random_bool(0.4).then(|| Bottleneck::with_packet_queue(rate, packets));
    network.max_datagram = random.random_bool(0.2).then(|| random.random_range(1232..1472));
    let fixed = PlayoutDelay::Fixed(MS * log_uniform(random, 1.0, 2000.0) as u32);
    let mut scenario = Scenario {
        seed,
        network,
        sender_clock,
        capture_jitter,
        bitrate,
        stalls: vec![Stall { stage, at: 2 * SECOND, length: stall }],
        fps: FrameRate::new(*[5, 24, 30, 60, 120].choose(random).unwrap(), 1).unwrap(),
        follows_advice: random.random(),
        key_interval: random.random_bool(0.5).then(|| MS * random.random_range(200..3000)),
        audio: random.random(),
        plain: random.random(),
        delay: *[PlayoutDelay::Auto, PlayoutDelay::Lowest, fixed].choose(random).unwrap(),
        ..Scenario::default()
    };
    scenario.receiver.release = *[Release::Timed, Release::Immediate].choose(random).unwrap();
    scenario.costs.jitter = 0.5;
    scenario
}

/// Five seconds of faults, with a frame cancelled now and then, and ten without.
fn ride_out(scenario: Scenario) -> Rig {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(!scenario.seed);
    let mut rig = Rig::new(scenario);
    for _ in 0..10 {
        rig.run_for(SECOND / 2);
        let newest = rig.video().nth_back(random.random_range(0..3)).map(|trip| trip.id);
        if let Some(id) = newest.filter(|_| random.random_bool(0.1)) {
            let (now, video) = (rig.net.sender_now(), rig.video_stream());
            rig.net.sender.machine.cancel(now, video, id);
        }
    }
    rig.net.change(|network| (network.loss, network.reorder) = (0.0, 0.0));
    rig.run_for(10 * SECOND);
    rig.finish();
    rig
}

#[test]
fn the_stream_recovers_from_any_mix_of_faults() {
    // With 3214, the sound's parity could take all that the pacer allows. With 347, a stock
    // receiver's silence during a long frame could pass for a stall.
    for seed in seeds(150).chain([347, 3214]).map(Seed) {
        let scenario = foul_weather(seed.0);
        let expected = 2.0 * scenario.fps.hz();
        let rig = ride_out(scenario);
        let delivered = rig.video_from(13 * SECOND).filter(|trip| trip.delivered.is_some()).count();
        assert!(delivered as f64 >= 0.9 * expected, "{delivered} of the last {expected} frames");
    }
}

#[test]
fn the_trace_accounts_for_every_frame() {
    for seed in seeds(25).map(Seed) {
        let (frames, recorded_frames) = mpsc::channel();
        let observer = move |record: &Record| match record {
            Record::Frame(frame) => {
                frames.send((frame.frame, frame.outcome, frame.fate.is_some())).unwrap()
            }
            Record::Lost { events, .. } => panic!("{events} events were lost"),
            _ => {}
        };
        let scenario = Scenario { audio: false, ..foul_weather(seed.0) };
        let rig = recorded(Recorder::new().observer(observer), || ride_out(scenario));
        let (numbered, unnumbered): (Vec<_>, Vec<_>) =
            recorded_frames.try_iter().partition(|it| it.0.is_some());
        assert_eq!((numbered.len(), unnumbered.len() as u64), (rig.video().count(), rig.unsent()));
        let by_id: BTreeMap<_, _> =
            numbered.into_iter().map(|(id, outcome, fate)| (id, (outcome, fate))).collect();
        for trip in rig.video() {
            let (outcome, has_fate) = by_id[&Some(trip.id.get() as u64)];
            assert_eq!(outcome == Outcome::Played, trip.played.is_some(), "{}", trip.id);
            assert!(has_fate && outcome != Outcome::Unfinished, "{}: {outcome:?}", trip.id);
        }
    }
}

#[test]
fn no_path_causes_a_lasting_stall_or_runaway_retransmission() {
    // With 5076, more is missing than one datagram can ask for.
    for seed in seeds(40).chain([5076]).map(Seed) {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed.0);
        let (round_trip, loss) = (log_uniform(random, 1.0, 200.0), random.random_range(0.0..0.2));
        let network =
            Conditions { delay: MS.mul_f64(round_trip / 2.0), loss, ..Default::default() };
        let bitrate = Bitrate::from_bps(log_uniform(random, 3e5, 2e8) as u64);
        let plain = random.random();
        let scenario =
            Scenario { seed: seed.0, network, bitrate, plain, audio: true, ..Default::default() };
        let rig = Rig::play(scenario, 6 * SECOND);
        let shown: Vec<_> = rig.video().filter_map(|trip| trip.played).collect();
        let longest = shown.array_windows().map(|[before, after]| *after - *before).max().unwrap();
        let stats = rig.net.sender.machine.stats();
        let resent = stats.retransmitted as f64 / (stats.packets - stats.retransmitted) as f64;
        let path = format!("{round_trip:.0} ms, {loss:.2} lost, {bitrate:?}, plain {plain}");
        assert!(
            longest < 500 * MS + MS.mul_f64(6.0 * round_trip),
            "{path}: frozen for {longest:?}"
        );
        assert!(shown.last() > Some(&at(5 * SECOND)), "{path}: it never came back");
        assert!(resent < 0.05 + 4.0 * loss, "{path}: {resent:.2} resent");
    }
}

#[test]
fn a_player_that_stops_reading_costs_bounded_memory_and_catches_up() {
    let mut scenario =
        Scenario { audio: true, bitrate: "8M".parse().unwrap(), ..Default::default() };
    scenario.receiver.max_buffered_bytes = 4 << 20;
    let mut rig = Rig::new(scenario);
    rig.run_for(SECOND);
    rig.set_player_stuck(true);
    for _ in 0..60 {
        rig.run_for(SECOND);
        let stats = rig.net.receiver.machine.stats();
        assert!(
            stats.buffered_bytes <= 5 << 20 && stats.buffered_frames <= 4096 + 300,
            "{stats:?}"
        );
    }
    rig.set_player_stuck(false);
    rig.run_for(2 * SECOND);
    rig.finish();
    assert!(rig.video_from(61_500 * MS).all(|trip| trip.latency().is_some_and(|it| it < 50 * MS)));
    assert!(rig.audio().rev().take(150).all(|trip| trip.latency().is_some_and(|it| it < 50 * MS)));
}

/// Resident memory, which Linux gives in pages.
fn resident_pages() -> u64 {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    statm.split(' ').nth(1).unwrap().parse().unwrap()
}

/// Run it alone, with `CASTFLOW_HOURS=24`, to cross the wraps of both media clocks in their own time.
#[test]
#[ignore = "it is long, and measures the whole process"]
fn hours_of_faults_leave_memory_flat() {
    let hours: u32 = std::env::var("CASTFLOW_HOURS").map_or(1, |it| it.parse().unwrap());
    let network = Conditions {
        delay: 10 * MS,
        loss: 0.01,
        reorder: 0.01,
        reorder_by: 3 * MS,
        ..Default::default()
    };
    let mut scenario =
        Scenario { network, audio: true, bitrate: "500k".parse().unwrap(), ..Default::default() };
    // Sound wraps 24.9 hours after its origin, and RTCP's short times 18.2 hours after theirs.
    scenario.media_origin = Some(Duration::from_secs(24 * 3600 + 1800));
    scenario.sender_clock = Clock { offset: 18 * 3_600_000_000_000, drift_ppm: 100.0 };
    let (mut rig, mut early) = (Rig::new(scenario), 0);
    for minute in 0..60 * hours {
        let now = rig.net.now();
        rig.net.change(|it| {
            it.outages = Vec::from_iter((minute % 7 == 3).then_some(now..now + 3 * SECOND))
        });
        rig.run_for(60 * SECOND);
        let shown =
            rig.video().rev().take(600).filter(|it| it.latency().is_some_and(|it| it < 200 * MS));
        assert!(shown.count() > 570, "minute {minute}");
        rig.forget();
        early = if minute == 10 { resident_pages() } else { early };
    }
    rig.finish();
    println!("{early} pages after ten minutes, {} at the end", resident_pages());
    assert!(resident_pages() < early + 500);
}
