//! The scenarios of Sentry's specification of frames delay, and the spans of an embedder.

use std::ops::Range;

use castflow_analysis::{Analysis, Options};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tracing_flow::{Observer, Playback, StreamInfo, Value};

use crate::script::*;

fn within(analysis: &Analysis, millis: Range<f64>) -> f64 {
    analysis.frames_delay(span(millis)).unwrap().as_secs_f64() * 1e3
}

fn at_60_fps(durations: &[f64]) -> Analysis {
    analyse(video(60.0), |script| _ = script.lasting(0.0, durations))
}

#[test]
fn it_ranks_what_counts_of_slow_and_frozen_frames_cannot() {
    for (durations, expected, counts) in [
        (&[500.0; 5][..], 2416.65, (5, 0)),
        (&[20.0; 10], 33.3, (10, 0)),
        (&[800.0], 783.33, (0, 1)),
    ] {
        let smoothness = at_60_fps(durations).report().streams.remove(0).smoothness.unwrap();
        assert_near(smoothness.frames_delay_s * 1e3, expected, 0.04);
        assert_eq!((smoothness.slow_frames, smoothness.frozen_frames), counts);
    }
}

#[test]
fn slow_and_frozen_frames() {
    let durations = [&[300.0, 300.0, 900.0][..], &[16.76; 10]].concat();
    assert_near(delay(&at_60_fps(&durations).report().streams[0]), 1449.99, 0.02);
}

#[test]
fn the_frame_rate_changes() {
    let video = stream(video(60.0), |script| {
        script.shown(0.0, 0.0);
        script.recording.describe(script.flow, at(200.0), video(120.0));
        script.lasting(200.0, &[&[500.0; 2][..], &[8.33; 10]].concat());
    });
    assert_near(delay(&video), 1166.67, 0.01);
}

#[test]
fn frames_in_flight_keep_the_rate_at_which_they_were_captured() {
    let video = stream(on_60_hz(30.0), |script| {
        script.recording.describe(script.flow, at(1000.0), video(60.0));
        let captures = (0..30).map(|id| 2 * id).chain(60..120).map(|it| f64::from(it) * PERIOD);
        captures.for_each(|captured| script.shown(captured, captured + 400.0));
    });
    assert_eq!(delay(&video), 0.0);
}

#[test]
fn an_ongoing_delayed_frame() {
    assert_near(within(&at_60_fps(&[16.67]), 0.0..216.67), 183.33, 0.01);
}

#[test]
fn a_delayed_frame_starts_before_the_span() {
    assert_near(within(&at_60_fps(&[300.0]), 100.0..300.0), 200.0, 0.01);
}

#[test]
fn a_delayed_frame_starts_shortly_before_the_span() {
    assert_near(within(&at_60_fps(&[300.0]), 10.0..300.0), 283.33, 0.01);
}

/// The specification prints 293.33 ms, which is more than the span. Its own rule gives this.
#[test]
fn a_delayed_frame_starts_before_the_span_and_ends_after_it() {
    assert_near(within(&at_60_fps(&[310.0]), 10.0..300.0), 283.33, 0.01);
}

#[test]
fn a_delayed_frame_starts_shortly_before_the_span_ends() {
    assert_near(within(&at_60_fps(&[290.0, 200.0]), 0.0..300.0), 273.33, 0.01);
}

#[test]
fn two_concurrent_spans() {
    let analysis = at_60_fps(&[300.0]);
    assert_near(within(&analysis, 40.0..220.0), 180.0, 0.01);
    assert_near(within(&analysis, 120.0..280.0), 160.0, 0.01);
}

#[test]
fn a_report_of_a_span_agrees() {
    let options = Options { span: Some(ms(10.0)..ms(300.0)), ..Options::default() };
    let analysis =
        analyse_with(options, video(60.0), |it| _ = it.lasting(0.0, &[290.0, 200.0, 90.0]));
    let video = &analysis.report().streams[0];
    assert_near(delay(video), 273.33, 0.01);
    assert_eq!((video.frames.captured, video.delayed.len()), (1, 1));
}

#[test]
fn a_picture_that_stays_up_after_the_end_keeps_nobody_waiting() {
    let analysis = analyse(video(60.0), |script| {
        script.lasting(0.0, &[PERIOD; 3]);
        script.announce(400.0, Playback::End);
    });
    assert_eq!((within(&analysis, 0.0..900.0), delay(&analysis.report().streams[0])), (0.0, 0.0));
}

#[test]
fn it_is_never_more_than_its_span_and_adjoining_spans_add_up() {
    for seed in 0..200 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let info = if random.random() { video(60.0) } else { on_60_hz(24.0) };
        let mut end = 0.0;
        let analysis = analyse(info, |script| {
            for _ in 0..40 {
                end += random.random_range(-30.0..200.0);
                match random.random_range(0..8) {
                    0 => script.announce(end, Playback::Pause),
                    1 | 2 => script.announce(end, Playback::Resume),
                    _ => script.shown(end - random.random_range(0.0..50.0), end),
                }
            }
            script.announce(end, Playback::End);
        });
        let mut cuts = [(); 3].map(|()| random.random_range(0.0..end));
        cuts.sort_by(f64::total_cmp);
        let [a, b, c] = cuts;
        assert!(within(&analysis, a..b) <= b - a + 1e-5, "seed {seed}");
        assert_near(
            within(&analysis, a..b) + within(&analysis, b..c),
            within(&analysis, a..c),
            1e-4,
        );
    }
}

#[test]
fn spans_are_annotated_only_on_request_and_once_their_frames_are_known() {
    let annotated = Options { annotate_spans: true, ..Options::default() };
    let (mut asked, mut silent) = (Analysis::with_options(annotated), Analysis::new());
    assert_eq!(silent.annotate_span(span(0.0..100.0)), Some(Vec::new()));
    let mut observer = asked.clone();
    let mut script = Script::new(&mut observer, video(50.0));
    script.lasting(0.0, &[20.0, 120.0, 20.0]);
    assert_eq!(asked.annotate_span(span(0.0..100.0)), None);
    script.recording.advance(at(0.0));
    script.recording.advance(at(2000.0));
    asked.advance(at(1500.0));
    let expected = vec![("frames_delay_s", Value::Float(0.06))];
    assert_eq!(asked.annotate_span(span(0.0..100.0)), Some(expected));
}

#[test]
fn a_span_over_a_still_screen_waits_for_the_next_frame() {
    let mut analysis =
        Analysis::with_options(Options { annotate_spans: true, ..Options::default() });
    let mut observer = analysis.clone();
    let info = StreamInfo { variable_rate: Some(true), ..video(50.0) };
    let mut script = Script::new(&mut observer, info);
    script.recording.advance(at(0.0));
    script.shown(0.0, 10.0);
    script.recording.advance(at(2000.0));
    analysis.advance(at(1500.0));
    assert_eq!(analysis.annotate_span(span(0.0..1100.0)), None);
    script.shown(1000.0, 2010.0);
    script.recording.advance(at(4000.0));
    let expected = vec![("frames_delay_s", Value::Float(0.09))];
    assert_eq!(analysis.annotate_span(span(0.0..1100.0)), Some(expected));
}
