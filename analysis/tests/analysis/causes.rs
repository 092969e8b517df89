//! Causes in pipelines other than castflow's own.

use castflow_analysis::report::StreamReport;
use tracing_flow::{DropReason, Fact, Observer, Overlay, Record, Step, Value};

use crate::script::*;

fn causes(video: &StreamReport) -> Vec<&str> {
    video.causes.iter().map(|it| &*it.cause).collect()
}

#[test]
fn the_stage_that_stalled_is_blamed_and_not_those_that_queued() {
    for (place, stage) in ["encode", "network", "decode"].into_iter().enumerate() {
        let report = pipeline_report(300, |id| {
            let mut costs = [9.0, 5.0, 8.0];
            costs[place] += if id == 100 { 150.0 } else { 0.0 };
            costs
        });
        let (video, worst) = (&report.streams[0], &report.streams[0].delayed[0]);
        assert_eq!(causes(video), [stage]);
        assert_eq!((worst.frame, worst.on_screen), (Some(100), Some(99)));
        assert_near(worst.at_s, 100.0 / 60.0 + 0.05, 1e-3);
        assert!(worst.evidence.starts_with("frame 100 spent 15"), "{worst:?}");
    }
}

#[test]
fn time_that_the_buffer_made_up_for_is_not_blamed() {
    let report =
        pipeline_report(300, |id| if id == 100 { [3.0, 35.0, 14.0] } else { [3.0, 5.0, 3.0] });
    assert_eq!(causes(&report.streams[0]), ["decode"]);
}

#[test]
fn frames_that_the_encoder_skips_for_want_of_room_follow_what_filled_the_sender() {
    let video = stream(on_60_hz(60.0), |script| {
        for id in 0..200 {
            let captured = f64::from(id) * PERIOD;
            let arrived = if (100..110).contains(&id) { 130.0 * PERIOD } else { captured + 9.0 };
            let steps = [
                (Step::Capture, captured),
                (Step::CaptureEnd, captured + 1.0),
                (Step::Encode, captured + 4.0),
                (Step::Complete, arrived),
                (Step::PlayedOut, captured + 50.0),
            ];
            match id {
                100..110 => script.frame(&steps[..4]).dropped(DropReason::Overdue, arrived),
                110..130 => script.frame(&steps[..1]).dropped(DropReason::Encoder, captured + 8.0),
                _ => _ = script.frame(&steps),
            }
        }
    });
    assert_eq!(causes(&video), ["network"]);
}

#[test]
fn a_source_that_skips_is_capture() {
    let video = stream(on_60_hz(60.0), |script| {
        let captures = (0..100).chain(110..200).map(|id| f64::from(id) * PERIOD);
        captures.for_each(|captured| script.shown(captured, captured + 50.0));
    });
    assert_eq!(causes(&video), ["capture"]);
}

#[test]
fn one_thread_that_does_everything_blames_its_slow_step_and_not_the_next_capture() {
    let video = stream(on_60_hz(60.0), |script| {
        (0..200).fold(0.0, |captured, id| {
            let filtered = captured + if id == 100 { 90.0 } else { 4.0 };
            let played = refresh_from(filtered);
            script.frame(&[
                (Step::Capture, captured),
                (Step::custom("filter"), filtered),
                (Step::PlayedOut, played),
            ]);
            played
        });
    });
    assert_eq!(causes(&video), ["filter"]);
    assert!(video.absorbed.is_empty(), "{:?}", video.absorbed);
}

#[test]
fn stages_that_each_fit_the_period_but_cannot_overlap_are_buffering() {
    let video = stream(on_60_hz(60.0), |script| {
        for start in (0..100).map(|id| f64::from(2 * id) * PERIOD) {
            let [decoded, rendered, played] = [12.0, 24.0, 2.0 * PERIOD].map(|it| start + it);
            script.frame(&[
                (Step::Capture, start),
                (Step::DecodeEnd, decoded),
                (Step::RenderEnd, rendered),
                (Step::PlayedOut, played),
            ]);
        }
    });
    assert_eq!(causes(&video), ["buffering"]);
}

#[test]
fn a_display_that_misses_a_refresh_for_no_visible_reason_is_unknown() {
    let video = stream(on_60_hz(60.0), |script| {
        for id in 0..200 {
            let (captured, waits) = (f64::from(id) * PERIOD, if id < 100 { 1.0 } else { 2.0 });
            script.frame(&[
                (Step::Capture, captured),
                (Step::RenderEnd, captured + 3.0),
                (Step::PlayedOut, captured + waits * PERIOD),
            ]);
        }
    });
    assert_eq!(causes(&video), ["unknown"]);
    assert_eq!(video.frame_budget.unwrap().stale_frames, Some(99));
}

#[test]
fn a_playout_delay_that_grows_is_the_jitter_buffer() {
    let video = stream(on_60_hz(60.0), |script| {
        for id in 0..200 {
            let captured = f64::from(id) * PERIOD;
            let due = captured + if id < 100 { 50.0 } else { 150.0 };
            let steps = [
                (Step::Capture, captured),
                (Step::Complete, captured + 9.0),
                (Step::Ready, due - 5.0),
                (Step::PlayedOut, due),
            ];
            script.frame(&steps).fact(Fact::Due, at(due).nanos());
        }
    });
    assert_eq!(causes(&video), ["jitter_buffer"]);
    assert!(video.delayed[0].evidence.contains("grew by 100 ms"), "{:?}", video.delayed);
}

#[test]
fn delayed_presentations_stand_out_in_the_trace_and_alert_a_flight_recorder() {
    struct Keep(castflow_analysis::Analysis, Vec<Overlay>);
    impl Observer for Keep {
        fn observe(&mut self, record: &Record, _: &mut Vec<Overlay>) {
            self.0.observe(record, &mut self.1);
        }

        fn finish(&mut self, _: &mut Vec<Overlay>) {
            self.0.finish(&mut self.1);
        }
    }
    let mut keep = Keep(Default::default(), Vec::new());
    play(&mut keep, video(50.0), |script| _ = script.lasting(0.0, &[20.0, 120.0]));
    let [fine, late] = &keep.1[..] else { panic!("{:?}", keep.1) };
    assert_eq!((fine.track, &*fine.name, fine.trouble), ("presentations", "on time", None));
    assert_eq!((&*late.name, late.trouble), ("delayed by capture", Some(ms(100.0))));
    assert_eq!(late.during, span(20.0..140.0));
    assert!(late.annotations.contains(&("frames_delay_s", Value::Float(0.1))));
}
