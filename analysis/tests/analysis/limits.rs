//! Whatever a recording holds, the analysis stays small and does not panic.

use castflow_analysis::{Budget, Comparison, Report};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tracing_flow::{Fact, Playback, Step, StreamInfo};

use crate::script::*;

#[test]
fn lists_are_bounded_and_totals_stay_whole() {
    let analysis = analyse(video(50.0), |script| {
        for id in 0..=20_000 {
            let now = f64::from(id) * 1000.0;
            script.recording.advance(at(now));
            script.announce(now, Playback::Scene(format!("scene {id}")));
            script.recording.counter(script.flow, at(now), &format!("counter {id}"), 1.0);
            script.frame(&[
                (Step::Capture, now),
                (Step::custom(&format!("stage {id}")), now),
                (Step::PlayedOut, now),
            ]);
        }
    });
    let report = analysis.report();
    let (video, smoothness) = (&report.streams[0], report.streams[0].smoothness.as_ref().unwrap());
    assert_eq!((video.delayed.len(), video.counters.len(), video.stages_ms.len()), (100, 64, 65));
    assert_eq!((smoothness.seconds.len(), smoothness.scenes.len()), (3600, 257));
    assert_eq!((smoothness.frozen_frames, smoothness.frames_delay_s), (20_000, 19_600.0));
    assert_eq!(smoothness.scenes.iter().map(|it| it.observed_s).sum::<f64>(), 20_000.0);
    assert_eq!(analysis.frames_delay(span(0.0..1000.0)), None);
    assert_eq!(analysis.frames_delay(span(19e6..19.001e6)), Some(ms(980.0)));
    assert!(report.to_html().len() < 200_000);
}

#[test]
fn streams_that_are_over_make_room_and_others_are_counted() {
    for ends in [true, false] {
        let analysis = analyse(video(50.0), |script| {
            for now in (1..=200).map(|count| f64::from(count) * 200.0) {
                script.lasting(now, &[20.0]);
                if ends {
                    script.announce(now + 40.0, Playback::End);
                }
                script.recording.advance(at(now + 150.0));
                script.open(now + 150.0, video(50.0));
            }
        });
        let report = analysis.report();
        assert_eq!((report.streams.len(), report.omitted_streams), (128, 73));
        assert_eq!(report.stream("video 200").is_some(), ends);
    }
}

#[test]
fn absurd_times_and_rates_give_a_report_that_reads_back() {
    const ABSURD: [f64; 9] = [-1e13, -1.0, 0.0, 1e-6, 1.0, 16.0, 700.0, 1e9, 1e13];
    for seed in 0..300 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut any = move || *ABSURD.choose(&mut random).unwrap() * random.random_range(0.5..1.5);
        let info = StreamInfo {
            frame_interval: Some(ms(any())),
            refresh_period: Some(ms(any())),
            variable_rate: Some(any() > 1.0),
            ..if seed % 4 == 0 { StreamInfo::audio("it") } else { StreamInfo::video("it") }
        };
        let analysis = analyse(info, |script| {
            for _ in 0..30 {
                let steps = Step::BUILT_IN.iter().map(|step| (*step, any(), any() > 1.0));
                let steps: Vec<_> = steps.filter(|it| it.2).map(|it| (it.0, it.1)).collect();
                script.frame(&steps);
                Fact::ALL.iter().for_each(|fact| _ = script.fact(*fact, at(any()).nanos()));
                script
                    .announce(any(), if any() > 0.0 { Playback::Resume } else { Playback::Pause });
                script.announce(any(), Playback::Scene(any().to_string()));
                script.recording.counter(script.flow, at(0.0), "odd", any() / any());
            }
        });
        let report = analysis.report();
        let read = Report::from_json(report.to_json().as_bytes()).unwrap();
        assert_eq!(read.to_string(), report.to_string(), "seed {seed}");
        assert!(!report.to_html().contains("NaN"), "seed {seed}");
        assert!(
            !Comparison::new(&report, &read, &Budget::default())
                .changes
                .iter()
                .any(|it| it.regressed)
        );
        _ = (analysis.live(), analysis.frames_delay(span(any()..any())));
    }
}
