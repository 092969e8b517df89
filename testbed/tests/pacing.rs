//! Frames reach the display in an even cadence, never early, and no later than they must.

use std::num::NonZeroU32;
use std::time::Duration;

use castflow_link::sim::Clock;
use castflow_receiver::{Pacer, PacerConfig, PacerError, PacingMode, Work};
use castflow_testbed::{MS, Presenting, Rig, SECOND, Scenario, Stage, Stall, Trip, at, quantile};
use castflow_wire::{FrameRate, PlayoutDelay};

fn rate(text: &str) -> FrameRate {
    text.parse().unwrap()
}

/// For how many refreshes of `hz` each of `trips` that played was shown.
fn cadence<'a>(trips: impl Iterator<Item = &'a Trip>, hz: f64) -> Vec<u32> {
    let shown: Vec<_> = trips.filter_map(|trip| trip.played).collect();
    shown
        .array_windows()
        .map(|[from, to]| ((*to - *from).as_secs_f64() * hz).round() as u32)
        .collect()
}

fn latencies<'a>(trips: impl Iterator<Item = &'a Trip>) -> impl Iterator<Item = Duration> {
    trips.filter_map(Trip::latency)
}

#[test]
fn every_rate_keeps_its_pattern_at_every_phase_despite_jitter() {
    let patterns: [(_, &[u32]); _] =
        [("60", &[1]), ("30", &[2]), ("24", &[2, 3]), ("50", &[1, 1, 1, 1, 2])];
    for ((fps, pattern), seed) in
        patterns.into_iter().flat_map(|it| (0..60).map(move |seed| (it, seed)))
    {
        let delay = PlayoutDelay::Fixed(50 * MS);
        let scenario =
            Scenario { seed, fps: rate(fps), delay, capture_jitter: MS, ..Default::default() };
        let rig = Rig::play(scenario, 8 * SECOND);
        assert!(latencies(rig.video()).min() >= Some(50 * MS - MS / 20), "it was early");
        let shown = cadence(rig.video_from(3 * SECOND), 60.0);
        let slips = shown
            .windows(pattern.len())
            .filter(|it| it.iter().sum::<u32>() != pattern.iter().sum());
        // Frames that sit on a refresh may cross it once.
        assert!(slips.count() <= pattern.len(), "{fps} fps, seed {seed}: {shown:?}");
    }
}

#[test]
fn a_slightly_slow_source_repeats_one_refresh_each_beat_and_latency_does_not_creep() {
    for capture_jitter in [Duration::ZERO, MS, 4 * MS] {
        let scenario = Scenario { fps: rate("60000/1001"), capture_jitter, ..Scenario::default() };
        let rig = Rig::play(scenario, 170 * SECOND);
        let shown = cadence(rig.video_from(3 * SECOND), 60.0);
        let repeats = shown.iter().filter(|&&refreshes| refreshes != 1).count();
        assert!((9..=11).contains(&repeats), "{repeats} with {capture_jitter:?}");
        assert!(latencies(rig.video_from(10 * SECOND)).max() < Some(33 * MS + capture_jitter));
    }
}

#[test]
fn after_a_long_frame_the_pacer_drains_what_a_swap_chain_keeps() {
    let after_stall = |presenting| {
        let stalls = vec![Stall { stage: Stage::Render, at: 5 * SECOND, length: 40 * MS }];
        let delay = PlayoutDelay::Fixed(30 * MS);
        let rig =
            Rig::play(Scenario { presenting, stalls, delay, ..Scenario::default() }, 8 * SECOND);
        let latency_from = |from| latencies(rig.video_from(from)).next().unwrap().as_secs_f64();
        ((latency_from(5100 * MS) - latency_from(4 * SECOND)) * 60.0).round()
    };
    assert!(after_stall(Presenting::Queued) >= 2.0);
    assert_eq!(after_stall(Scenario::default().presenting), 0.0);
}

#[test]
fn the_swap_interval_and_pipelining_follow_the_work() {
    let two = NonZeroU32::new(2).unwrap();
    // For light, middling, heavy and light work again: the swap interval, and whether pipelined.
    let modes = [
        (PacingMode::Fixed(two), [(2, true), (2, true), (2, true), (2, true)]),
        (PacingMode::AutoSwapInterval, [(1, true), (1, true), (2, true), (1, true)]),
        (PacingMode::AutoPipelining, [(1, false), (1, true), (2, true), (1, false)]),
    ];
    for (mode, expected) in modes {
        let mut rig =
            Rig::new(Scenario { presenting: Presenting::Paced(mode), ..Default::default() });
        for ((decode, render), (swap, pipelined)) in
            [(3, 2), (10, 10), (10, 24), (3, 2)].into_iter().zip(expected)
        {
            rig.set_player_costs(Work { decode: decode * MS, render: render * MS });
            rig.run_for(30 * SECOND);
            assert_eq!(
                (rig.pacer().swap_interval(), rig.pacer().is_pipelined()),
                (swap, pipelined)
            );
            let shown = cadence(rig.video_from(rig.net.now() - at(2 * SECOND)), 60.0);
            assert!(shown.len() > 50 && shown.iter().all(|&it| it == swap), "{mode:?}: {shown:?}");
        }
    }
}

#[test]
fn picks_the_refresh_rate_that_suits_the_stream_and_the_work() {
    let best = |fps: &str, work_ms: u32, supported: &[&str]| {
        let frame_interval = Some(rate(fps).interval());
        let mut pacer =
            Pacer::new(PacerConfig { frame_interval, ..PacerConfig::new(rate("60")) }).unwrap();
        for frame in 0..200 {
            pacer.on_work(at(25 * MS * frame), Work { decode: MS, render: work_ms * MS });
        }
        let supported: Vec<_> = supported.iter().map(|it| rate(it)).collect();
        pacer.best_refresh_rate(&supported).map(|best| best.to_string())
    };
    assert_eq!(best("45", 1, &["60", "90"]).unwrap(), "90");
    assert_eq!(best("60", 1, &["120", "90", "60"]).unwrap(), "60");
    assert_eq!(best("24", 1, &["60", "90", "120"]).unwrap(), "120");
    assert_eq!(best("30000/1001", 1, &["60", "60000/1001"]).unwrap(), "60000/1001");
    assert_eq!(best("60", 20, &["60", "90"]).unwrap(), "90");
    assert_eq!(best("60", 1, &[]), None);
}

#[test]
fn a_display_that_changes_its_rate_unannounced_is_followed() {
    let mut rig = Rig::new(Scenario { fps: rate("30"), ..Scenario::default() });
    for hz in [90, 120, 60] {
        rig.run_for(3 * SECOND);
        rig.set_refresh(FrameRate::new(hz, 1).unwrap());
        let changed = rig.net.now() - at(Duration::ZERO);
        rig.run_for(3 * SECOND);
        let shown = cadence(rig.video_from(changed + SECOND / 2), hz.into());
        assert!(shown.len() > 60 && shown.iter().all(|&it| it == hz / 30), "{hz} Hz: {shown:?}");
    }
}

#[test]
fn nonsense_from_the_display_is_a_typed_error_and_harms_nothing() {
    let config = PacerConfig::new(rate("50"));
    let zero = PacerConfig { refresh_period: Duration::ZERO, ..config };
    assert_eq!(Pacer::new(zero).unwrap_err(), PacerError::RefreshPeriod(Duration::ZERO));
    let mut pacer = Pacer::new(config).unwrap();
    pacer.on_refresh(at(100 * MS)).unwrap();
    assert_eq!(pacer.on_refresh(at(93 * MS)), Err(PacerError::Backwards(7 * MS)));
    assert_eq!(
        pacer.set_refresh_period(Duration::MAX),
        Err(PacerError::RefreshPeriod(Duration::MAX))
    );
    pacer.on_work(at(100 * MS), Work { decode: Duration::MAX, render: Duration::MAX });
    assert_eq!(pacer.plan(at(101 * MS), at(125 * MS)).refresh, at(140 * MS));
}

#[test]
fn the_delay_follows_batches_from_the_source_and_not_the_round_trip() {
    let mut scenario = Scenario { batches: Some(100 * MS), ..Scenario::default() };
    scenario.network.delay = MS / 2;
    let rig = Rig::play(scenario, 60 * SECOND);
    assert!(cadence(rig.video_from(2 * SECOND), 60.0).iter().all(|&refreshes| refreshes == 1));
    assert!(latencies(rig.video_from(20 * SECOND)).max() < Some(135 * MS));
}

#[test]
fn the_delay_hides_a_stall_each_second_and_shrinks_once_they_stop() {
    let mut scenario = Scenario { audio: true, ..Scenario::default() };
    scenario.network.delay = 2 * MS;
    scenario.network.holds =
        (5..35).map(|it| at(it * SECOND)..at(it * SECOND + 100 * MS)).collect();
    let rig = Rig::play(scenario, 80 * SECOND);
    assert!(cadence(rig.video_from(7 * SECOND), 60.0).iter().all(|&refreshes| refreshes == 1));
    assert!(latencies(rig.video_from(20 * SECOND)).next() > Some(100 * MS));
    assert!(latencies(rig.video_from(70 * SECOND)).max() < Some(36 * MS));
}

#[test]
fn sound_and_picture_stay_within_20_ms() {
    for seed in 0..12 {
        let mut scenario = Scenario { seed, audio: true, ..Scenario::default() };
        scenario.sender_clock = Clock { offset: 1 << 40, drift_ppm: 200.0 - 35.0 * seed as f64 };
        (scenario.network.delay, scenario.network.jitter) = (5 * MS, 10 * MS);
        scenario.network.holds =
            (5..15).map(|it| at(it * SECOND)..at(it * SECOND + 100 * MS)).collect();
        let rig = Rig::play(scenario, 60 * SECOND);
        let sounds: Vec<_> = rig.audio().collect();
        // Until the second stall, neither is on time.
        let skews = rig.video_from(7 * SECOND).filter_map(|picture| {
            let sound = sounds.get(sounds.partition_point(|it| it.captured < picture.captured))?;
            Some(picture.latency()?.abs_diff(sound.latency()?))
        });
        let worst = skews.max().unwrap();
        assert!(worst <= 20 * MS, "seed {seed}: {worst:?}");
    }
}

#[test]
fn lowest_shows_each_frame_at_the_first_refresh_that_it_can() {
    let mut scenario =
        Scenario { delay: PlayoutDelay::Lowest, fps: rate("50"), ..Scenario::default() };
    scenario.network.delay = 5 * MS;
    let rig = Rig::play(scenario, 5 * SECOND);
    // The stages take 9 ms, the path 5 and the latch 1.
    let (least, most) = (15 * MS, 15 * MS + SECOND / 60 + MS / 10);
    assert!(latencies(rig.video_from(SECOND)).all(|latency| (least..most).contains(&latency)));
}

/// An hour is 720 ms of drift. `CASTFLOW_HOURS` runs more.
#[test]
fn drifting_clocks_leave_latency_flat() {
    let hours: u32 = std::env::var("CASTFLOW_HOURS").map_or(1, |it| it.parse().unwrap());
    for (drift_ppm, delay) in [(200.0, PlayoutDelay::Auto), (-200.0, PlayoutDelay::Fixed(50 * MS))]
    {
        let sender_clock = Clock { offset: 1 << 44, drift_ppm };
        let bitrate = "200k".parse().unwrap();
        let mut scenario = Scenario { sender_clock, delay, bitrate, ..Scenario::default() };
        (scenario.network.delay, scenario.network.jitter) = (5 * MS, 2 * MS);
        let mut rig = Rig::new(scenario);
        let medians = (0..6 * hours).map(|_| {
            rig.forget();
            rig.run_for(600 * SECOND);
            quantile(latencies(rig.video()), 0.5)
        });
        let medians: Vec<_> = medians.collect();
        let spread = *medians.iter().max().unwrap() - *medians.iter().min().unwrap();
        println!("{drift_ppm} ppm: median latency {:?}, within {spread:?}", medians[0]);
        assert!(spread < 2 * MS, "{medians:?}");
    }
}
