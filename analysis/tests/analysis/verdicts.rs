//! What a viewer would have noticed, in recordings that state nothing of their rates.

use std::time::Duration;

use castflow_analysis::report::{Problem, ProblemKind, Report, StreamReport};
use castflow_analysis::{Budget, Comparison, Options, Verdict};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tracing_flow::{DropReason, Playback, Role, Step, StreamInfo};

use crate::script::*;

fn unstated() -> StreamInfo {
    StreamInfo::video("video")
}

fn problems(video: &StreamReport) -> &[Problem] {
    video.problems.as_deref().unwrap()
}

fn kinds(video: &StreamReport) -> Vec<ProblemKind> {
    problems(video).iter().map(|it| it.kind).collect()
}

fn causes(video: &StreamReport) -> Vec<&str> {
    video.causes.iter().map(|it| &*it.cause).collect()
}

/// A frame that is decoded 7 ms after its capture and its time in the network.
fn streamed(script: &mut Script<'_>, captured: f64, network: f64, shown: Option<f64>) {
    let arrived = captured + 4.0 + network;
    let mut steps =
        vec![(Step::Capture, captured), (Step::Encode, captured + 4.0), (Step::Complete, arrived)];
    steps.extend([(Step::DecodeBegin, arrived), (Step::DecodeEnd, arrived + 3.0)]);
    steps.extend(shown.map(|shown| (Step::PlayedOut, shown)));
    script.frame(&steps);
}

/// Frames by their capture and time in the network, of which each refresh shows the newest.
fn on_display(script: &mut Script<'_>, frames: &[(f64, f64)]) {
    let refresh = |&(captured, network): &(f64, f64)| refresh_from(captured + network + 6.0) + 1.0;
    for (index, frame) in frames.iter().enumerate() {
        let is_newest =
            frames.get(index + 1).is_none_or(|next| refresh(next) > refresh(frame) + 1.0);
        streamed(script, frame.0, frame.1, is_newest.then(|| refresh(frame)));
    }
}

fn black_start(hidden: u32) -> Report {
    let write = |script: &mut Script<'_>| {
        for id in 0..900 {
            let captured = f64::from(id) * PERIOD;
            streamed(script, captured, 4.0, (id >= hidden).then_some(captured + 2.0 * PERIOD));
            if id < hidden {
                script.dropped(DropReason::ReferenceLost, captured + 12.0);
            }
        }
    };
    analyse(unstated(), write).report()
}

fn creep(fps: f64) -> Report {
    let frame = |script: &mut Script<'_>, id: f64| {
        streamed(script, id * 1e3 / fps, 4.0, Some(30.0 + id * PERIOD))
    };
    analyse(unstated(), |script| (0..3600).for_each(|id| frame(script, id.into()))).report()
}

#[test]
fn a_black_start_is_a_slow_start_spent_waiting_for_a_key_frame() {
    let video = &black_start(300).streams[0];
    assert_near(video.first_frame_s.unwrap(), 5.033, 0.001);
    assert_eq!(kinds(video), [ProblemKind::SlowStart]);
    assert_near(problems(video)[0].spent_s["key_frame"], 5.0, 0.001);
    assert!(!video.findings.concat().contains("smooth"), "{:?}", video.findings);
}

#[test]
fn the_first_frame_counts_from_the_start_of_connecting() {
    let video = stream(video(50.0), |script| {
        script.announce(-3000.0, Playback::Connecting);
        script.lasting(100.0, &[20.0; 10]);
    });
    assert_eq!((video.first_frame_s, problems(&video)[0].spent_s["connecting"]), (Some(3.1), 3.0));
}

#[test]
fn latency_that_creeps_up_is_a_problem() {
    let video = &creep(60.5).streams[0];
    let [growth] = problems(video) else { panic!("{:?}", video.problems) };
    assert_eq!(
        (growth.kind, growth.cause.as_deref()),
        (ProblemKind::LatencyGrowth, Some("cadence"))
    );
    assert_eq!((growth.from_ms.unwrap().round(), growth.to_ms.unwrap().round()), (30.0, 526.0));
}

#[test]
fn compare_gates_on_new_problems() {
    let declined = analyse(unstated(), |script| script.announce(0.0, Playback::Declined)).report();
    assert_eq!(kinds(&declined.streams[0]), [ProblemKind::DeclinedStream]);
    let sound = black_start(0);
    for (flawed, figure) in [
        (black_start(300), "slow_start"),
        (creep(60.5), "latency_growth"),
        (declined, "declined_stream"),
    ] {
        let comparison = Comparison::new(&sound, &flawed, &Budget::default());
        let regressed = |it: &castflow_analysis::Change| {
            it.regressed && it.figure == format!("problems.{figure}")
        };
        assert!(
            comparison.verdict == Verdict::Regression && comparison.changes.iter().any(regressed),
            "{comparison}"
        );
        assert_eq!(Comparison::new(&flawed, &flawed, &Budget::default()).verdict, Verdict::Pass);
    }
}

#[test]
fn a_beat_is_cadence_however_often_jitter_crosses_the_refresh() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let frames: Vec<_> = (0..7193)
        .map(|id| (f64::from(id) * 1001.0 / 60.0, random.random_range(4.0..5.0)))
        .collect();
    let video = stream(unstated(), |script| on_display(script, &frames));
    assert_eq!((causes(&video), video.causes[0].stutters), (vec!["cadence"], 7));
    assert_near(video.causes[0].period_s.unwrap(), 16.7, 0.05);
    assert_eq!(
        (video.refresh_hz, &*video.inferred),
        (Some(60.0), &["fps", "refresh_hz"].map(String::from)[..])
    );
}

#[test]
fn jitter_that_straddles_a_refresh_is_the_stage_that_varies() {
    for fps in [30.0, 60.0] {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let frames: Vec<_> = (0..600)
            .map(|id| (f64::from(id) * 1e3 / fps, random.random_range(10.2..11.2)))
            .collect();
        let video = stream(unstated(), |script| on_display(script, &frames));
        assert_eq!(causes(&video), ["network"], "{fps} fps: {:?}", video.delayed[0]);
    }
}

#[test]
fn flawless_video_is_smooth_on_a_display_that_must_be_inferred() {
    for fps in [23.976, 24.0, 25.0, 30.0, 48.0, 50.0, 60.0, 90.0, 120.0] {
        let frames: Vec<_> = (0..600).map(|id| (f64::from(id) * 1e3 / fps, 4.1)).collect();
        let video = stream(unstated(), |script| on_display(script, &frames));
        assert_eq!((problems(&video), delay(&video)), (&[][..], 0.0), "{fps} fps");
    }
}

#[test]
fn a_stall_while_scrolling_is_found_after_long_slow_typing() {
    let captures = (0..200)
        .map(|id| f64::from(id) * 200.0)
        .chain((2400..2580).map(|id| f64::from(id) * PERIOD));
    let held = |at: f64| if (40_999.0..41_100.0).contains(&at) { 41_100.0 - at } else { 0.0 };
    let frames: Vec<_> = captures.map(|at| (at, 4.0 + held(at))).collect();
    let options = Options { variable_rate: true, ..Options::default() };
    let video = &analyse_with(options, unstated(), |script| on_display(script, &frames))
        .report()
        .streams[0];
    assert_near(delay(video), 100.0, 0.01);
    let budget = video.frame_budget.as_ref().unwrap();
    assert_eq!(
        (causes(video), budget.frames_presented, budget.frames_expected),
        (vec!["network"], 374, 380)
    );
}

#[test]
fn every_gap_of_a_still_desktop_is_the_source() {
    let turns = (0..120).chain((120..720).step_by(60)).chain(720..900);
    let video = stream(unstated(), |script| {
        turns
            .map(|it| f64::from(it) * PERIOD)
            .for_each(|it| streamed(script, it, 4.0, Some(it + 2.0 * PERIOD)));
    });
    assert_eq!((causes(&video), video.causes[0].presentations), (vec!["capture"], 10));
}

/// 25 fps: `ml` beside `scale`, and then `composite`. Each of the two stalls once.
fn branches(options: Options) -> StreamReport {
    let write = |script: &mut Script<'_>| {
        (0..200).fold(0.0, |shown: f64, id| {
            let (frame, captured) = (script.flow.frame(id), id as f64 * 40.0);
            let ends = [if id == 50 { 90.0 } else { 20.0 }, if id == 120 { 90.0 } else { 15.0 }];
            let joined = captured + f64::max(ends[0], ends[1]);
            script.recording.step(frame, Step::Capture, at(captured));
            for (name, took) in ["ml", "scale"].into_iter().zip(ends) {
                script.recording.stage(frame, name, Role::Work, span(captured..captured + took));
            }
            script.recording.stage(frame, "composite", Role::Work, span(joined..joined + 2.0));
            script.recording.step(frame, Step::PlayedOut, at((shown + 1.0).max(joined + 8.0)));
            (shown + 1.0).max(joined + 8.0)
        });
    };
    analyse_with(options, unstated(), write).report().streams.swap_remove(0)
}

#[test]
fn stages_side_by_side_keep_their_own_times_and_stutters() {
    let video = branches(Options::default());
    assert_eq!(
        [video.stages_ms["ml"].p50, video.stages_ms["scale"].p50].map(f64::round),
        [20.0, 15.0]
    );
    assert_eq!(
        [video.critical_ms["ml"].p50, video.critical_ms["scale"].p50].map(f64::round),
        [20.0, 0.0]
    );
    let stutters: Vec<_> =
        problems(&video).iter().map(|it| (it.cause.as_deref(), it.cost_s)).collect();
    assert_eq!(stutters, [(Some("ml"), Some(0.07)), (Some("scale"), Some(0.07))]);
    // Beyond 5 ms, `scale` would hold the frame up as long.
    let ml = video.advice.iter().find(|it| it.stage.as_deref() == Some("ml")).unwrap();
    assert_near(ml.saves_ms, 5.0, 0.5);
}

#[test]
fn a_target_gets_the_steps_that_reach_it_or_the_reason_that_none_do() {
    let target = |millis| {
        let options =
            Options { target_latency: Some(Duration::from_millis(millis)), ..Options::default() };
        let write = |script: &mut Script<'_>| pipeline(script, 200, |_| [8.0, 10.0, 3.0]);
        analyse_with(options, on_60_hz(60.0), write).report().streams.swap_remove(0).target.unwrap()
    };
    let steps = |millis| {
        Vec::from_iter(target(millis).steps.into_iter().map(|it| it.stage.unwrap_or(it.kind)))
    };
    assert_eq!([60, 40, 25, 9].map(|it| target(it).reachable), [true, true, true, false]);
    assert_eq!(
        [steps(60), steps(40), steps(25)],
        [&[][..], &["playout_delay"], &["playout_delay", "encode", "decode"]]
    );
    assert!(target(9).detail.starts_with("The path cannot give"), "{:?}", target(9));
}

#[test]
fn a_refusal_is_the_network_or_the_embedder_as_its_reason_says() {
    for (reason, cause) in [
        (DropReason::Congested, "network"),
        (DropReason::NoFeedback, "network"),
        (DropReason::Invalid, "embedder"),
    ] {
        let video = stream(on_60_hz(60.0), |script| {
            for id in 0..200 {
                let captured = f64::from(id) * PERIOD;
                match id {
                    100 => script.frame(&[(Step::Capture, captured)]).dropped(reason, captured),
                    101..110 => script
                        .frame(&[(Step::Capture, captured)])
                        .dropped(DropReason::KeyFrameNeeded, captured),
                    _ => streamed(script, captured, 4.0, Some(captured + 2.0 * PERIOD)),
                }
            }
        });
        assert_eq!(
            (causes(&video), kinds(&video)),
            (vec![cause], vec![ProblemKind::SkippedFrames, ProblemKind::Stutter])
        );
    }
}

#[test]
fn a_gap_in_sound_has_a_time_and_a_cause() {
    let audio = stream(StreamInfo::audio("audio"), |script| {
        for captured in (0..300).map(|id| f64::from(id) * 10.0) {
            let network =
                if (2000.0..2100.0).contains(&captured) { 2150.0 - captured } else { 4.0 };
            streamed(script, captured, network, (network < 30.0).then_some(captured + 40.0));
        }
    });
    let [gap] = problems(&audio) else { panic!("{:?}", audio.problems) };
    assert_eq!((gap.kind, gap.at_s, gap.cost_s), (ProblemKind::AudioGaps, 2.04, Some(0.1)));
    assert_eq!(gap.cause.as_deref(), Some("network"));
}

#[test]
fn what_was_not_recorded_is_unjudged_and_not_smooth() {
    let holed = stream(video(50.0), |script| {
        script.recording.unknown(script.flow, span(100.0..1900.0), 900);
        script.lasting(0.0, &[20.0, 2000.0, 20.0]);
    });
    let sent = stream(video(50.0), |script| {
        (0..50)
            .map(|id| f64::from(id) * 20.0)
            .for_each(|it| _ = script.frame(&[(Step::Capture, it), (Step::Sent, it + 1.0)]));
    });
    assert_eq!([kinds(&holed), kinds(&sent)], [[ProblemKind::Unjudged]; 2]);
}

#[test]
fn each_output_is_a_stream_with_the_stalls_of_its_source() {
    let report = analyse(StreamInfo { name: Some("camera".into()), ..video(50.0) }, |script| {
        let camera = script.flow;
        let outputs = ["kitchen", "hall"].map(|peer| {
            script.open(0.0, StreamInfo { peer: Some(peer.into()), ..video(50.0) });
            script.flow
        });
        for id in 0..200 {
            let (frame, captured) = (camera.frame(id), id as f64 * 20.0);
            script.recording.step(frame, Step::Capture, at(captured));
            if (101..105).contains(&id) {
                script.recording.dropped(frame, DropReason::Discarded, at(captured));
                continue;
            }
            let done = captured + if id == 100 { 100.0 } else { 5.0 };
            script.recording.stage(frame, "denoise", Role::Work, span(captured..done));
            for output in outputs {
                script.recording.made_from(output.frame(id), frame, at(done));
                script.recording.step(output.frame(id), Step::PlayedOut, at(done + 2.0));
            }
        }
    })
    .report();
    let streams: Vec<_> =
        report.streams.iter().map(|it| (&*it.name, it.frames.dropped, causes(it))).collect();
    let streams: Vec<_> = std::collections::BTreeSet::from_iter(streams).into_iter().collect();
    assert_eq!(
        streams,
        [("video hall", 4, vec!["denoise"]), ("video kitchen", 4, vec!["denoise"])]
    );
}

#[test]
fn a_receiver_whose_events_stop_coming_is_not_frozen() {
    let video = stream(video(50.0), |script| {
        for captured in (0..200).map(|id| f64::from(id) * 20.0) {
            let steps = [
                (Step::Capture, captured),
                (Step::Enqueued, captured),
                (Step::Acked, captured + 9.0),
                (Step::PlayedOut, captured + 30.0),
            ];
            script.frame(&steps[..if captured < 1000.0 { 4 } else { 3 }]);
        }
    });
    assert_eq!((kinds(&video), delay(&video)), (vec![ProblemKind::Unjudged], 0.0));
}
