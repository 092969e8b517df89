//! The breakdown, the frame budget and sound.

use tracing_flow::{DropReason, Fact, Step, StreamInfo};

use crate::script::*;

#[test]
fn stages_sum_to_the_latency_and_absent_ones_are_accounted_for() {
    let video = pipeline_report(120, |_| [4.0, 10.0, 3.0]).streams.remove(0);
    let means: Vec<_> =
        video.stages_ms.iter().map(|(name, it)| (&**name, (it.mean * 1e3).round() / 1e3)).collect();
    let expected = [
        ("encode_wait", 0.0),
        ("encode", 4.0),
        ("sender_blocking", 0.0),
        ("network", 10.0),
        ("jitter_buffer", 26.0),
        ("decode_wait", 0.0),
        ("decode", 3.0),
        ("present_wait", 7.0),
    ];
    assert_eq!(means, expected);
    let latencies: Vec<_> = video.latency_ms.values().map(|it| it.p50.round()).collect();
    assert_eq!(latencies, [50.0, 0.0, 10.0, 26.0, 10.0]);
    assert_eq!(
        (&*video.absorbed["capture"], &*video.absorbed["render"]),
        ("encode_wait", "present_wait")
    );
    assert_near(video.slack_ms.unwrap().p50, 33.0, 0.01);
    assert_eq!(video.transport.unwrap().packets, 480);
}

#[test]
fn the_frame_budget_counts_refreshes_and_names_the_deepest_stage() {
    let video = pipeline_report(120, |_| [12.0, 10.0, 3.0]).streams.remove(0);
    let budget = video.frame_budget.unwrap();
    assert_near(budget.refreshes_consumed.unwrap().p50, 3.0, 0.01);
    assert_eq!(
        (budget.frames_presented, budget.frames_expected, budget.stale_frames.unwrap()),
        (120, 120, 0)
    );
    assert_near(budget.frames_in_flight.p50, 3.0, 0.01);
    assert_near(budget.stages["encode"].p50, 0.72, 0.001);
    assert_eq!((budget.depth, budget.depth_set_by.as_deref()), (Some(2), Some("encode")));
}

#[test]
fn frames_on_cadence_but_two_refreshes_late_are_stale_and_show_in_the_histograms() {
    let video = stream(on_60_hz(60.0), |script| {
        for start in (0..100).map(|id| f64::from(id) * PERIOD) {
            let steps = [
                (Step::Consumed, start),
                (Step::RenderEnd, start + 5.0),
                (Step::PlayedOut, start + 3.0 * PERIOD),
            ];
            script.frame(&steps).fact(Fact::Requested, at(start + PERIOD).nanos());
        }
    });
    assert_eq!((delay(&video), video.frame_budget.unwrap().stale_frames), (0.0, Some(100)));
    let pacing = video.pacing.unwrap();
    assert_eq!(pacing.render_to_present, Some([0, 0, 100, 0, 0, 0]));
    assert_eq!(pacing.requested_to_present, Some([0, 0, 100, 0, 0, 0]));
    assert_eq!(pacing.present_to_present, Some([0, 99, 0, 0, 0, 0]));
    assert_eq!(pacing.start_to_present, Some([0, 0, 0, 100, 0, 0]));
}

#[test]
fn sound_has_gaps_and_skew_from_the_video_of_its_own_session() {
    let in_session = |session, info| StreamInfo { session: Some(session), ..info };
    let analysis = analyse(in_session(1, video(50.0)), |script| {
        let captures = |count| (0..count).map(move |id| f64::from(id) * 2000.0 / f64::from(count));
        captures(100).for_each(|captured| script.shown(captured, captured + 500.0));
        script.open(0.0, in_session(2, video(50.0)));
        captures(100).for_each(|captured| script.shown(captured, captured + 50.0));
        script.open(0.0, in_session(2, StreamInfo::audio("audio")));
        for captured in captures(200) {
            match (1000.0..1030.0).contains(&captured) {
                true => script
                    .frame(&[(Step::Capture, captured)])
                    .dropped(DropReason::Skipped, captured),
                false => script.shown(captured, captured + 38.0),
            }
        }
    });
    let report = analysis.report();
    let sound = report.stream("audio").unwrap();
    let (audio, skew) = (sound.audio.unwrap(), sound.audio.unwrap().skew_ms.unwrap());
    assert_eq!((audio.gaps, audio.gaps_s, skew.min, skew.max), (1, 0.03, -12.0, -12.0));
    assert_eq!((&sound.smoothness, &sound.frame_budget), (&None, &None));
}

#[test]
fn what_was_not_measured_is_left_out() {
    let analysis = analyse(video(60.0), |script| {
        script.frame(&[(Step::Input, -8.0), (Step::Capture, 0.0), (Step::Encode, 3.0)]);
    });
    let json: serde_json::Value = serde_json::from_str(&analysis.report().to_json()).unwrap();
    let video = &json["streams"][0];
    assert_eq!(video["frames"]["unfinished"], 1);
    assert_eq!(video["latency_ms"], serde_json::json!({}));
    for key in ["smoothness", "pacing", "frame_budget", "transport", "slack_ms", "playout_times"] {
        assert_eq!(video.get(key), None, "{key}");
    }
    let live = analysis.live_video().unwrap();
    assert_eq!((live.latency, live.frames_delay), (None, None));
}

#[test]
fn an_input_gives_a_latency_of_its_own() {
    let video = stream(video(60.0), |script| {
        script.frame(&[(Step::Input, 0.0), (Step::Capture, 8.0), (Step::PlayedOut, 30.0)]);
    });
    assert_eq!(video.latency_ms["input_to_playout"].max, 30.0);
    assert_eq!(video.latency_ms["end_to_end"].max, 22.0);
}
