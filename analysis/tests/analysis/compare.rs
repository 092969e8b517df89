//! The gate against regressions.

use castflow_analysis::{Budget, Comparison, Options, Report, Verdict};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::script::*;

fn steady(costs: [f64; 3]) -> Report {
    pipeline_report(300, |_| costs)
}

fn compare(before: &Report, after: &Report, budget: &str) -> Comparison {
    Comparison::new(before, after, &budget.parse().unwrap())
}

fn regressions(before: &Report, after: &Report, budget: &str) -> Vec<String> {
    let comparison = compare(before, after, budget);
    assert_eq!(comparison.problems, [""; 0]);
    let regressed = comparison.changes.into_iter().filter(|change| change.regressed);
    let figures: Vec<_> = regressed.map(|change| change.figure).collect();
    assert_eq!(comparison.verdict == Verdict::Pass, figures.is_empty());
    figures
}

#[test]
fn two_runs_of_the_same_thing_pass() {
    let run = |seed| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        pipeline_report(300, |_| [6.0, 10.0, 4.0].map(|it| it * random.random_range(0.4..1.6)))
    };
    (0..50).for_each(|seed| assert_eq!(regressions(&run(seed), &run(seed + 50), ""), [""; 0]));
}

#[test]
fn a_slower_encoder_is_a_regression_though_the_latency_is_the_same() {
    let (fast, slow) = (steady([3.0, 5.0, 3.0]), steady([12.0, 5.0, 3.0]));
    assert_eq!(
        regressions(&fast, &slow, ""),
        ["stages_ms.encode.p50", "stages_ms.encode.p95", "slack_ms.p50"]
    );
    insta::assert_snapshot!(compare(&fast, &slow, ""));
}

#[test]
fn a_faster_encoder_passes_though_it_lengthens_the_jitter_buffer() {
    assert_eq!(regressions(&steady([12.0, 5.0, 3.0]), &steady([3.0, 5.0, 3.0]), ""), [""; 0]);
}

#[test]
fn one_stall_shows_in_frames_delay_and_frames_played() {
    let stalled = pipeline_report(300, |id| [3.0, 5.0, if id == 9 { 150.0 } else { 3.0 }]);
    assert_eq!(
        regressions(&steady([3.0, 5.0, 3.0]), &stalled, ""),
        ["frames_delay_share", "played_share", "problems.stutter"]
    );
}

#[test]
fn a_budget_tightens_loosens_and_adds_limits() {
    let (before, after) = (steady([3.0, 5.0, 3.0]), steady([3.5, 5.0, 5.0]));
    let under = |budget| regressions(&before, &after, budget);
    assert_eq!(under(""), ["stages_ms.decode.p50"]);
    assert_eq!(under("stages.decode.p50 = { absolute = 2.5 }"), [""; 0]);
    assert_eq!(
        under("\u{feff}[working]\r\nmax = { relative = 0.1 }\r\n"),
        ["stages_ms.encode.max", "stages_ms.decode.max"]
    );
    assert_eq!(
        under("working = {}\nlatency.end_to_end.p99 = { worst = 40 }"),
        ["latency_ms.end_to_end.p99"]
    );
    assert_eq!(under("working = {}\nslack = { relative = 0.5, worst = 38 }"), ["slack_ms.p50"]);
}

#[test]
fn a_budget_with_a_slip_in_it_is_refused() {
    for (budget, complaint) in [
        ("warmup = 2", "unknown field `warmup`"),
        ("stages.encode.p90 = {}", "unknown variant `p90`"),
        ("played = { absolute = nan }", "from 0"),
        ("warm_up_s = -1", "from 0"),
    ] {
        let error = budget.parse::<Budget>().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn what_cannot_be_judged_fails() {
    let sound = steady([3.0, 5.0, 3.0]);
    let changed = |change: fn(&mut Report)| {
        let mut report = sound.clone();
        change(&mut report);
        report
    };
    for (flawed, budget, complaint) in [
        (changed(|it| it.lost_events = 2), "", "lost 2 events"),
        (changed(|it| it.cut_short = true), "", "was cut short"),
        (changed(|it| it.streams[0].name = "other".into()), "", "has no stream video"),
        (
            changed(|it| _ = it.streams[0].stages_ms.shift_remove("decode")),
            "",
            "has no stage decode",
        ),
        (changed(|it| it.streams[0].smoothness = None), "", "has no frames delay"),
        (pipeline_report(99, |_| [3.0, 5.0, 3.0]), "", "99 frames of video played, and needs 100"),
        (sound.clone(), "stages.encoder.p50 = { absolute = 1 }", "has no encoder"),
        (sound.clone(), "warm_up_s = 1", "includes the warm-up"),
    ] {
        for comparison in [compare(&sound, &flawed, budget), compare(&flawed, &sound, budget)] {
            assert_eq!(comparison.verdict, Verdict::Failure);
            assert!(comparison.problems.iter().any(|it| it.contains(complaint)), "{comparison}");
        }
    }
}

#[test]
fn trouble_during_the_warm_up_is_skipped() {
    let run = |stall| {
        let options =
            Options { span: Some(ms(1000.0)..std::time::Duration::MAX), ..Options::default() };
        let costs = |id| [3.0, 5.0, if id == 9 { stall } else { 3.0 }];
        analyse_with(options, on_60_hz(60.0), |script| pipeline(script, 300, costs)).report()
    };
    assert_eq!(regressions(&run(3.0), &run(300.0), "warm_up_s = 1"), [""; 0]);
}
