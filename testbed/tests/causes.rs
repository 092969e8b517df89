//! The analysis names the stage that was held up, and is told nothing of it.

use std::collections::BTreeMap;

use castflow_analysis::Analysis;
use castflow_analysis::report::StreamReport;
use castflow_testbed::{MS, Rig, SECOND, Scenario, Stage, Stall, recorded};
use castflow_wire::{FrameRate, PlayoutDelay};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tracing_flow::Recorder;

const RUNS: u64 = 200;

/// A pipeline with jitter in every stage and on the network, and a delay that hides it all.
fn ordinary(seed: u64, random: &mut Xoshiro256PlusPlus) -> (Scenario, u32) {
    let delay = random.random_range(50..=120);
    let mut scenario = Scenario {
        seed,
        fps: FrameRate::new(*[24, 30, 50, 60, 60, 60].choose(random).unwrap(), 1).unwrap(),
        delay: PlayoutDelay::Fixed(delay * MS),
        capture_jitter: MS / 2,
        key_interval: Some(SECOND),
        audio: random.random(),
        ..Scenario::default()
    };
    scenario.costs.jitter = 0.4;
    scenario.network.delay = random.random_range(1..=10) * MS;
    scenario.network.jitter = random.random_range(1..=10) * MS;
    (scenario, delay)
}

fn play(scenario: Scenario) -> (StreamReport, Rig) {
    let analysis = Analysis::new();
    let rig =
        recorded(Recorder::new().observer(analysis.clone()), || Rig::play(scenario, 4 * SECOND));
    (analysis.report().streams.swap_remove(0), rig)
}

#[test]
fn the_first_cause_is_the_stage_that_stalled() {
    let mut all_wrong = BTreeMap::new();
    for (number, (stage, name)) in (0..).zip(Stage::ALL) {
        let (mut wrong, mut misplaced, mut total) = (Vec::new(), 0.0, 0.0);
        for seed in number * RUNS..(number + 1) * RUNS {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
            let (mut scenario, delay) = ordinary(seed, &mut random);
            // It outlasts the buffer, and the frame's own turn on screen.
            let length = (delay + random.random_range(0..=400)) * MS + scenario.fps.interval();
            scenario.stalls =
                vec![Stall { stage, at: random.random_range(500..3000) * MS, length }];
            let (video, _) = play(scenario);
            if video.causes.first().is_none_or(|first| first.cause != name) {
                wrong.push((seed, video.delayed.first().map(|it| it.evidence.clone())));
            }
            for cause in &video.causes {
                total += cause.frames_delay_s;
                misplaced += if cause.cause == name { 0.0 } else { cause.frames_delay_s };
            }
        }
        let (right, share) = (RUNS - wrong.len() as u64, 100.0 * (1.0 - misplaced / total));
        println!("{name}: first in {right} of {RUNS} runs, with {share:.2}% of the frames delay");
        if right * 100 < RUNS * 99 || share < 99.0 {
            all_wrong.insert(name, (share, wrong));
        }
    }
    assert!(all_wrong.is_empty(), "{all_wrong:?}");
}

#[test]
fn flawless_runs_report_no_cause() {
    let (mut flawed, mut stale, mut all) = (Vec::new(), 0, 0);
    for seed in 0..RUNS {
        let (scenario, _) = ordinary(seed, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
        let longest = scenario.refresh.interval().mul_f64((60.0 / scenario.fps.hz()).ceil() + 0.5);
        let (video, rig) = play(scenario);
        // The rig's own ledger says whether every frame was shown, and in its turn.
        let played: Vec<_> = rig.video().filter_map(|trip| trip.played).collect();
        let stuttered = played.windows(2).any(|pair| pair[1] - pair[0] > longest);
        if stuttered || played.len() == rig.video().count() {
            assert_eq!(
                !video.causes.is_empty(),
                stuttered,
                "seed {seed}: {:?}",
                video.delayed.first()
            );
        }
        (stale, all) =
            (stale + video.frame_budget.unwrap().stale_frames.unwrap(), all + video.frames.played);
        flawed.extend(video.delayed.first().map(|it| (seed, it.frame, it.evidence.clone())));
    }
    println!(
        "{} of {RUNS} runs report no cause; the others: {flawed:?}",
        RUNS - flawed.len() as u64
    );
    assert!(flawed.len() as u64 <= RUNS / 10);
    assert!(stale < all / 100, "{stale} of {all} frames were stale");
}

#[test]
fn stalls_are_named_under_an_automatic_delay_too() {
    for delay in [PlayoutDelay::Auto, PlayoutDelay::Lowest] {
        for ((stage, name), seed) in Stage::ALL.into_iter().cycle().zip(0..50) {
            let (scenario, _) = ordinary(seed, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
            let stalls = vec![Stall { stage, at: 2 * SECOND, length: 200 * MS }];
            let (video, _) = play(Scenario { delay, stalls, ..scenario });
            assert_eq!(
                video.delayed[0].cause, name,
                "{delay:?}, seed {seed}: {:?}",
                video.delayed[0]
            );
        }
    }
}

/// Half a minute at 100 ms, in which the path holds everything back for 300 ms every 3 s.
fn with_stalls(stalls: bool, encode_ms: u32) -> StreamReport {
    let mut scenario = Scenario { delay: PlayoutDelay::Fixed(100 * MS), ..Scenario::default() };
    (scenario.network.delay, scenario.costs.encode) = (20 * MS, encode_ms * MS);
    let stall =
        |count: u32| Stall { stage: Stage::Network, at: 3 * count * SECOND, length: 300 * MS };
    scenario.stalls = (1..10u32).filter(|_| stalls).map(stall).collect();
    report_of(|| Rig::play(scenario, 30 * SECOND))
}

fn report_of(run: impl FnOnce() -> Rig) -> StreamReport {
    let analysis = Analysis::new();
    recorded(Recorder::new().observer(analysis.clone()), run);
    analysis.report().streams.swap_remove(0)
}

fn causes(video: &StreamReport) -> BTreeMap<&str, f64> {
    video.causes.iter().map(|it| (&*it.cause, it.frames_delay_s)).collect()
}

#[test]
fn a_slow_encoder_and_network_stalls_each_get_what_they_cost_alone() {
    let [encoder, stalls, both] =
        [(false, 18), (true, 4), (true, 18)].map(|it| with_stalls(it.0, it.1));
    let [encoder, stalls, both] = [&encoder, &stalls, &both].map(causes);
    println!("alone: {encoder:?} and {stalls:?}; together: {both:?}");
    assert_eq!([encoder.len(), stalls.len(), both.len()], [1, 1, 2]);
    let share = |encode: f64, network: f64| encode / (encode + network);
    let alone = share(encoder["encode"], stalls["network"]);
    assert!((share(both["encode"], both["network"]) - alone).abs() < 0.1);
}

#[test]
fn frames_that_are_skipped_while_feedback_is_cut_off_are_the_network() {
    let video = report_of(|| {
        let mut rig = Rig::new(Scenario::default());
        let outage = castflow_testbed::at(3 * SECOND)..castflow_testbed::at(6 * SECOND);
        rig.net.receiver.path.conditions.outages.push(outage);
        rig.run_for(9 * SECOND);
        rig.finish();
        rig
    });
    assert!(causes(&video).keys().eq(&["network"]), "{:#?}", video.causes);
}

#[test]
fn following_the_headroom_gives_its_latency_and_no_new_stutter() {
    let (runs, mut missed, mut saved) = (RUNS / 2, Vec::new(), 0.0);
    for seed in 0..runs {
        let (scenario, _) = ordinary(seed, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
        let (before, _) = play(scenario.clone());
        let headroom = before.headroom.unwrap();
        let (after, _) = play(Scenario {
            delay: PlayoutDelay::Fixed(headroom.playout_delay_ms as u32 * MS),
            ..scenario
        });
        let [was, is] = [&before, &after].map(|it| it.latency_ms["end_to_end"].p50);
        saved += (was - is) / runs as f64;
        if (is - headroom.end_to_end_p50_ms).abs() > 1e3 / 60.0
            || after.delayed.len() > before.delayed.len()
        {
            missed.push((seed, headroom, is, after.delayed.first().map(|it| it.evidence.clone())));
        }
    }
    println!(
        "it holds in {} of {runs} runs, and saves {saved:.1} ms on average",
        runs - missed.len() as u64
    );
    assert!(missed.len() as u64 * 20 <= runs && saved > 30.0, "{missed:#?}");
}
