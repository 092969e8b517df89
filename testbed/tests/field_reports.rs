//! What the report makes of situations that people who stream frames have run into.

use std::time::Duration;

use castflow_analysis::report::StreamReport;
use castflow_analysis::{Analysis, Report};
use castflow_link::sim::{Bottleneck, Clock};
use castflow_testbed::{MS, Presenting, Rig, SECOND, Scenario, Stage, Stall, at, recorded};
use castflow_wire::{FrameRate, PlayoutDelay};
use tracing_flow::{Playback, Recorder, read_trace};

fn fixed(millis: u32) -> Scenario {
    Scenario { delay: PlayoutDelay::Fixed(millis * MS), ..Scenario::default() }
}

fn report_of(run: impl FnOnce() -> Rig) -> Report {
    let analysis = Analysis::new();
    recorded(Recorder::new().observer(analysis.clone()), run);
    analysis.report()
}

fn video(scenario: Scenario, seconds: u32) -> StreamReport {
    report_of(|| Rig::play(scenario, seconds * SECOND)).streams.swap_remove(0)
}

fn causes(video: &StreamReport) -> Vec<&str> {
    video.causes.iter().map(|it| &*it.cause).collect()
}

#[test]
fn a_source_a_little_slower_than_its_display_is_cadence() {
    for seed in 0..5 {
        let mut scenario =
            Scenario { seed, fps: FrameRate::new(60_000, 1001).unwrap(), ..fixed(60) };
        (scenario.costs.jitter, scenario.network.jitter) = (0.4, 5 * MS);
        let video = video(scenario, 90);
        assert_eq!(causes(&video), ["cadence"], "{:#?}", video.delayed);
        let cadence = &video.causes[0];
        assert!((5..=6).contains(&cadence.presentations), "{cadence:?}");
        assert!((cadence.period_s.unwrap() - 16.7).abs() < 0.2, "{cadence:?}");
        assert!(video.delayed.iter().all(|it| (it.frames_delay_s - 1.0 / 60.0).abs() < 1e-6));
    }
}

#[test]
fn clocks_that_drift_apart_are_cadence_though_the_stated_rates_agree() {
    let sender_clock = Clock { drift_ppm: -200.0, ..Clock::default() };
    let video = video(Scenario { sender_clock, ..fixed(60) }, 300);
    assert_eq!(causes(&video), ["cadence"], "{:#?}", video.delayed);
    assert!(video.alignment_uncertainty_ms.is_some());
}

#[test]
fn flawless_video_at_any_rate_scores_zero() {
    for (fps, refreshes) in [(24, [2, 3]), (30, [2, 2]), (50, [1, 2])] {
        let video = video(Scenario { fps: FrameRate::new(fps, 1).unwrap(), ..fixed(60) }, 10);
        let smoothness = video.smoothness.unwrap();
        assert_eq!((smoothness.frames_delay_s, smoothness.jank_rate), (0.0, 0.0), "{fps} fps");
        let shown = video.pacing.unwrap().present_to_present.unwrap();
        assert!(
            (0..6).all(|it| (shown[it] > 0) == refreshes.contains(&it)),
            "{fps} fps: {shown:?}"
        );
    }
}

#[test]
fn a_still_screen_is_not_jank() {
    let still = vec![SECOND..4 * SECOND, 4 * SECOND + 20 * MS..7 * SECOND];
    let smoothness = video(Scenario { still, ..fixed(60) }, 8).smoothness.unwrap();
    assert_eq!((smoothness.frames_delay_s, smoothness.jank_rate), (0.0, 0.0));
}

#[test]
fn a_pause_of_the_player_adds_no_frames_delay() {
    let report = report_of(|| {
        let mut rig = Rig::new(fixed(60));
        rig.run_for(2 * SECOND);
        rig.announce(&Playback::Pause);
        rig.set_player_stuck(true);
        rig.run_for(30 * SECOND);
        rig.set_player_stuck(false);
        // The player says that it has resumed once it has a picture again.
        let paused_at = at(32 * SECOND);
        while !rig.video().any(|trip| trip.played > Some(paused_at)) {
            rig.run_for(MS);
        }
        rig.announce(&Playback::Resume);
        rig.run_for(2 * SECOND);
        rig.finish();
        rig
    });
    let smoothness = report.streams[0].smoothness.as_ref().unwrap();
    assert_eq!(smoothness.frames_delay_s, 0.0, "{:#?}", report.streams[0].delayed);
    assert!(smoothness.observed_s < 4.5);
}

#[test]
fn a_stuffed_swap_chain_is_stale_and_a_paced_one_is_not() {
    let stale_share = |presenting| {
        let stalls = vec![Stall { stage: Stage::Render, at: SECOND, length: 45 * MS }];
        let video = video(Scenario { presenting, stalls, ..fixed(50) }, 10);
        assert_eq!(causes(&video), ["render"]);
        let said = video.findings.iter().any(|it| it.contains("stale"));
        (
            video.frame_budget.unwrap().stale_frames.unwrap() as f64 / video.frames.played as f64,
            said,
        )
    };
    let (stuffed, paced) =
        (stale_share(Presenting::Queued), stale_share(Scenario::default().presenting));
    assert!(stuffed.0 > 0.85 && stuffed.1, "{stuffed:?}");
    assert!(paced.0 < 0.02 && !paced.1, "{paced:?}");
}

#[test]
fn wifi_that_holds_packets_once_a_second_is_the_network_with_that_period() {
    let hold = |second| Stall { stage: Stage::Network, at: second * SECOND, length: 100 * MS };
    let video = video(Scenario { stalls: (1..10).map(hold).collect(), ..fixed(50) }, 10);
    assert_eq!(causes(&video), ["network"], "{:#?}", video.delayed);
    assert!((video.causes[0].period_s.unwrap() - 1.0).abs() < 0.01);
}

#[test]
fn large_key_frames_on_a_slow_link_are_named_with_their_period() {
    let mut scenario =
        Scenario { key_interval: Some(2 * SECOND), key_bytes: Some(100_000), ..fixed(60) };
    scenario.network.delay = 5 * MS;
    scenario.network.bottleneck = Some(Bottleneck::with_time_queue(6_000_000, 500 * MS));
    let video = video(scenario, 21);
    let (first, findings) = (&video.causes[0], video.findings.join(" "));
    assert!(["network", "pacing"].contains(&&*first.cause), "{first:?}");
    assert!((first.period_s.unwrap() - 2.0).abs() < 0.02, "{:#?}", video.causes);
    assert!(
        findings.contains("recurs every 2.0") && findings.contains("goes with key frames"),
        "{findings}"
    );
}

#[test]
fn repairs_show_in_the_evidence_and_the_figures() {
    let mut scenario = Scenario { plain: true, ..fixed(45) };
    (scenario.network.delay, scenario.network.loss) = (15 * MS, 0.02);
    let video = video(scenario, 20);
    assert_eq!(video.causes[0].cause, "network");
    assert!(
        video.findings.iter().any(|it| it.contains("goes with packet loss")),
        "{:?}",
        video.findings
    );
    let cites = |evidence: &str| evidence.contains("retransmitted") && evidence.contains("RTT 3");
    assert!(video.delayed.iter().any(|it| cites(&it.evidence)), "{:#?}", video.delayed[0]);
    assert!((0.01..0.2).contains(&video.transport.unwrap().overhead));
    assert!(
        ["loss_percent", "overhead_percent", "target_bitrate_kbps"]
            .iter()
            .all(|it| video.counters.contains_key(*it))
    );
}

#[test]
fn an_outage_is_one_freeze_of_the_network() {
    let mut scenario = Scenario { audio: true, ..fixed(100) };
    scenario.network.outages = vec![at(2 * SECOND)..at(5 * SECOND)];
    let report = report_of(|| Rig::play(scenario, 8 * SECOND));
    let (video, audio) = (&report.streams[0], report.streams[1].audio.unwrap());
    assert_eq!(video.causes[0].cause, "network", "{:#?}", video.delayed);
    assert_eq!(video.smoothness.as_ref().unwrap().frozen_frames, 1);
    assert!((2.8..3.6).contains(&audio.gaps_s), "{audio:?}");
    assert!(audio.skew_ms.unwrap().p50.abs() < 20.0, "{audio:?}");
}

#[test]
fn a_decoder_that_is_always_too_slow_is_the_cause() {
    let mut scenario = fixed(80);
    (scenario.costs.decode, scenario.costs.jitter) = (Duration::from_millis(20), 0.1);
    let video = video(scenario, 10);
    assert_eq!(video.causes[0].cause, "decode", "{:#?}", video.causes);
    assert!(video.frame_budget.unwrap().stages["decode"].p50 > 1.0);
}

#[test]
fn the_trace_gives_the_report_that_was_made_live() {
    let folder = tempfile::tempdir().unwrap();
    let (path, live, read) = (folder.path().join("trace"), Analysis::new(), Analysis::new());
    let stalls = vec![Stall { stage: Stage::Decode, at: 2 * SECOND, length: 150 * MS }];
    let mut scenario = Scenario { audio: true, stalls, ..Scenario::default() };
    (scenario.network.delay, scenario.network.loss, scenario.costs.jitter) = (10 * MS, 0.03, 0.3);
    let recorder = Recorder::new().file(&path).unwrap().observer(live.clone());
    recorded(recorder, || Rig::play(scenario, 10 * SECOND));
    read_trace(std::fs::File::open(&path).unwrap(), &mut read.clone()).unwrap();
    assert_eq!(read.report(), live.report());
}
