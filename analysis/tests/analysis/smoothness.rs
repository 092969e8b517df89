//! Which presentations count as delayed, and what they add up to.

use castflow_analysis::Options;
use tracing_flow::{DropReason, Playback, Step, StreamInfo};

use crate::script::*;

/// Two seconds of video on 60 Hz that is flawless but for the frame `lost`.
fn cadence(info: StreamInfo, fps: u32, whole_ms: bool, lost: Option<u32>) -> (f64, f64) {
    let stamp = |millis: f64| if whole_ms { millis.floor() } else { millis };
    let video = stream(info, |script| {
        for id in 0..2 * fps {
            let captured = f64::from(id) * 1000.0 / f64::from(fps);
            match Some(id) == lost {
                true => script
                    .frame(&[(Step::Capture, stamp(captured))])
                    .dropped(DropReason::Skipped, captured + 40.0),
                false => script.shown(stamp(captured), stamp(refresh_from(captured + 45.0))),
            }
        }
    });
    (delay(&video), video.smoothness.unwrap().jank_rate)
}

#[test]
fn flawless_video_scores_zero_and_any_one_lost_frame_counts() {
    for (fps, whole_ms) in
        [24, 25, 30, 50, 60].into_iter().flat_map(|fps| [(fps, false), (fps, true)])
    {
        let info = on_60_hz(fps.into());
        assert_eq!(cadence(info.clone(), fps, whole_ms, None), (0.0, 0.0), "{fps} fps");
        for lost in 10..20 {
            assert!(
                cadence(info.clone(), fps, whole_ms, Some(lost)).0 > 16.0,
                "{fps} fps, frame {lost}"
            );
        }
    }
}

#[test]
fn whole_milliseconds_are_no_stutter_where_the_refresh_rate_is_unknown() {
    for fps in [30, 60] {
        assert_eq!(cadence(video(fps.into()), fps, true, None), (0.0, 0.0));
        assert!(cadence(video(fps.into()), fps, true, Some(7)).0 > 16.0);
    }
}

#[test]
fn a_stream_that_states_no_rate_is_judged_by_its_usual_interval() {
    assert_near(cadence(StreamInfo::video("video"), 30, false, Some(40)).0, 33.33, 0.01);
}

#[test]
fn options_overrule_the_recording() {
    let options = Options {
        frame_interval: Some(ms(40.0)),
        refresh_period: Some(ms(20.0)),
        ..Options::default()
    };
    let report =
        analyse_with(options, on_60_hz(60.0), |it| _ = it.lasting(0.0, &[41.0, 39.0, 61.0]))
            .report();
    let video = &report.streams[0];
    assert_eq!((video.fps, video.refresh_hz, delay(video)), (Some(25.0), Some(50.0), 20.0));
}

#[test]
fn jank_is_by_the_second_by_the_scene_and_overall() {
    let video = stream(video(50.0), |script| {
        script.announce(0.0, Playback::Scene("menu".into()));
        script.announce(1000.0, Playback::Scene("race".into()));
        let durations = [&[25.0, 35.0][..], &[20.0; 45], &[100.0], &[20.0; 47]].concat();
        assert_eq!(script.lasting(0.0, &durations), 2000.0);
    });
    let it = video.smoothness.unwrap();
    assert_eq!((it.slow_frames, it.jank_rate, it.major_jank_rate), (3, 0.0675, 0.05));
    let seconds: Vec<_> =
        it.seconds.iter().map(|it| (it.second, it.jank_rate, it.major_jank_rate)).collect();
    assert_eq!(seconds, [(0, 0.075, 0.04), (1, 0.06, 0.06)]);
    let scenes: Vec<_> =
        it.scenes.iter().map(|it| (&*it.name, it.jank_rate, it.frames_delay_s)).collect();
    assert_eq!(scenes, [("menu", 0.075, 0.04), ("race", 0.06, 0.06)]);
}

#[test]
fn a_still_screen_is_idle_but_a_late_frame_after_it_is_late() {
    let video = stream(StreamInfo { variable_rate: Some(true), ..on_60_hz(60.0) }, |script| {
        for (captured, latency) in [(0.0, 40.0), (3007.0, 40.0), (6021.0, 40.0), (9000.0, 140.0)] {
            script.shown(captured, refresh_from(captured + latency));
        }
    });
    let it = video.smoothness.unwrap();
    assert_eq!((it.slow_frames, it.frozen_frames), (1, 0));
    assert_near(it.frames_delay_s, 0.092, 0.009);
    assert_near(it.jank_rate * it.observed_s, 0.108, 0.009);
}

#[test]
fn a_pause_adds_nothing_at_either_end_and_at_any_phase() {
    for (at_source, phase) in
        [false, true].into_iter().flat_map(|it| [(it, 1.0), (it, 9.0), (it, 16.0)])
    {
        let video = stream(on_60_hz(60.0), |script| {
            let lag = if at_source { 0.0 } else { 200.0 };
            script.announce(59.0 * PERIOD + lag + phase, Playback::Pause);
            script.announce(31_000.0 + lag - 16.0, Playback::Resume);
            let captures = (0..60).chain(1860..1920).map(|it| f64::from(it) * PERIOD);
            captures.for_each(|captured| script.shown(captured, captured + 200.0));
        });
        assert_eq!(delay(&video), 0.0, "{at_source} {phase}");
        assert!(video.smoothness.unwrap().observed_s < 2.1);
    }
}

#[test]
fn a_freeze_beside_a_pause_still_counts() {
    let video = stream(video(50.0), |script| {
        script.announce(520.0, Playback::Pause);
        script.announce(30_520.0, Playback::Resume);
        script.lasting(0.0, &[20.0, 30_520.0]);
    });
    assert_eq!(delay(&video), 500.0);
}

#[test]
fn lost_events_make_a_presentation_unknown_and_not_frozen() {
    let analysis = analyse(video(50.0), |script| {
        script.recording.unknown(script.flow, span(100.0..1900.0), 900);
        script.lasting(0.0, &[20.0, 2000.0, 20.0, 20.0, 60.0]);
    });
    let report = analysis.report();
    let it = report.streams[0].smoothness.as_ref().unwrap();
    assert_eq!((report.lost_events, it.unknown_presentations, it.frozen_frames), (900, 1, 0));
    assert_eq!(it.frames_delay_s, 0.04);
    assert_eq!(analysis.frames_delay(span(0.0..500.0)), None);
    assert!(report.to_string().contains("lost 900 events"));
}

#[test]
fn playout_that_steps_backwards_is_no_delay() {
    let video = stream(video(50.0), |script| {
        for id in 0..40 {
            let captured = f64::from(id) * 20.0;
            script.shown(captured, captured + if id < 20 { 400.0 } else { 200.0 });
        }
    });
    assert_eq!(delay(&video), 0.0);
}

#[test]
fn a_freeze_that_never_ends_counts_unless_the_recording_was_cut() {
    let analysis = analyse(video(50.0), |script| {
        for captured in (0..100).map(|id| f64::from(id) * 20.0) {
            let steps = [
                (Step::Capture, captured),
                (Step::Sent, captured + 1.0),
                (Step::Complete, captured + 5.0),
                (Step::PlayedOut, captured + 10.0),
            ];
            script.frame(&steps[..if captured < 1000.0 { 4 } else { 2 }]);
        }
    });
    let video = &analysis.report().streams[0];
    assert_eq!((delay(video), &*video.causes[0].cause), (971.0, "network"));
    assert_eq!(analysis.live_video().unwrap().frames_delay, Some(ms(971.0)));
    analysis.mark_cut_short();
    assert_eq!(delay(&analysis.report().streams[0]), 0.0);
}

#[test]
fn frames_in_flight_when_a_recording_stops_are_no_freeze() {
    let video = stream(on_60_hz(60.0), |script| {
        for captured in (0..100).map(|id| f64::from(id) * PERIOD) {
            let steps = [(Step::Capture, captured), (Step::PlayedOut, captured + 400.0)];
            script.frame(&steps[..if captured + 400.0 <= 99.0 * PERIOD { 2 } else { 1 }]);
        }
    });
    assert_eq!(delay(&video), 0.0);
}
