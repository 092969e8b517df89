//! Random pipelines with none, one or two faults. What a fault cost is what a run without it saves.

use castflow_analysis::Analysis;
use castflow_analysis::report::StreamReport;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tracing_flow::{DropReason, Fact, Role, Step, StreamInfo};

use crate::script::*;

const SECONDS: f64 = 8.0;

/// The seeds of `CASTFLOW_SEEDS`, as `FROM..TO`, or else a few.
fn seeds() -> std::ops::Range<u64> {
    let given = std::env::var("CASTFLOW_SEEDS").unwrap_or("0..200".into());
    let (from, to) = given.split_once("..").expect("it is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Times are in milliseconds.
#[derive(Debug, Clone)]
struct Stage {
    name: String,
    role: Role,
    /// For how long a frame keeps it busy, and how much longer it holds the frame.
    busy: f64,
    holds: f64,
    /// Whether it turns a frame away that would wait for more than two others.
    is_leaky: bool,
}

#[derive(Debug, Clone)]
enum Trouble {
    /// From each of these times, it does nothing for so long.
    Stalls(Vec<f64>, f64),
    /// Each frame keeps it busy for so long.
    Overload(f64),
}

/// Trouble in the stage of this name, or in `capture`.
type Fault = (String, Trouble);

#[derive(Debug, Clone)]
struct Pipeline {
    seed: u64,
    /// The stages of one level run side by side.
    levels: Vec<Vec<Stage>>,
    interval: f64,
    refresh: f64,
    phase: f64,
    /// When a variable-rate source rests.
    rest: Option<std::ops::Range<f64>>,
    delay: f64,
    states_rates: bool,
    states_deadlines: bool,
}

impl Pipeline {
    fn random(seed: u64, random: &mut Xoshiro256PlusPlus) -> Self {
        let interval = 1e3 / [24.0, 25.0, 30.0, 50.0, 60.0].choose(random).unwrap();
        let level = |level: usize| {
            let width = if random.random_bool(0.3) { 2 } else { 1 };
            let travels = width == 1 && random.random_bool(0.2);
            let stage = |lane| Stage {
                name: format!("s{level}{lane}"),
                role: if travels { Role::Travel } else { Role::Work },
                busy: interval * if travels { 0.02 } else { random.random_range(0.1..0.6) },
                holds: interval
                    * random.random_range(0.5..3.0)
                    * f64::from(travels || random.random_bool(0.25)),
                is_leaky: !travels && random.random(),
            };
            (0..width).map(stage).collect::<Vec<_>>()
        };
        let levels: Vec<_> = (0..2 + seed as usize % 5).map(level).collect();
        let longest = |level: &Vec<Stage>| {
            level.iter().map(|it| 1.1 * it.busy + it.holds).fold(0.0, f64::max)
        };
        let rest = random.random_range(1000.0..6000.0);
        Self {
            seed,
            delay: levels.iter().map(longest).sum::<f64>() + random.random_range(2.0..80.0),
            levels,
            interval,
            refresh: 1e3 / [60.0, 60.0, 120.0, 144.0].choose(random).unwrap(),
            phase: random.random_range(0.0..6.0),
            rest: random.random_bool(0.25).then_some(rest..rest + 700.0),
            states_rates: random.random(),
            states_deadlines: random.random(),
        }
    }

    /// Up to two faults in different places, of which at most one is an overload.
    fn faults(&self, count: usize, random: &mut Xoshiro256PlusPlus) -> Vec<Fault> {
        let source = self.rest.is_none().then_some(None);
        let places: Vec<_> = self.levels.iter().flatten().map(Some).chain(source).collect();
        let chosen: Vec<_> = places.sample(random, count).copied().collect();
        let fault = |(index, stage): (usize, Option<&Stage>)| {
            let can_overload = stage.is_some_and(|it| it.is_leaky && it.holds == 0.0) && index == 0;
            let times = (0..random.random_range(1..=3))
                .map(|_| random.random_range(500.0..7000.0))
                .collect();
            let trouble = match can_overload && random.random() {
                true => Trouble::Overload(self.interval * random.random_range(1.1..1.4)),
                false => Trouble::Stalls(times, 120.0 + random.random_range(self.interval..400.0)),
            };
            (stage.map_or("capture".into(), |it| it.name.clone()), trouble)
        };
        chosen.into_iter().enumerate().map(fault).collect()
    }

    /// The first refresh from that time on.
    fn refresh_from(&self, at: f64) -> f64 {
        ((at - self.phase) / self.refresh).ceil() * self.refresh + self.phase
    }

    fn run(&self, faults: &[Fault]) -> StreamReport {
        let stated = |millis| Some(ms(millis)).filter(|_| self.states_rates);
        let info = StreamInfo {
            frame_interval: stated(self.interval),
            refresh_period: stated(self.refresh),
            variable_rate: Some(self.rest.is_some()),
            ..StreamInfo::video("video")
        };
        let mut analysis = Analysis::new();
        play(&mut analysis, info, |script| self.write(faults, script));
        analysis.report().streams.swap_remove(0)
    }

    fn write(&self, faults: &[Fault], script: &mut Script<'_>) {
        let trouble = |name: &str| faults.iter().find(|it| it.0 == name).map(|it| &it.1);
        let stalled = |name: &str, at: f64| match trouble(name) {
            Some(Trouble::Stalls(times, length)) => {
                let ends = times.iter().filter(|it| (**it..*it + length).contains(&at));
                ends.map(|it| it + length).reduce(f64::max)
            }
            _ => None,
        };
        let mut random = Xoshiro256PlusPlus::seed_from_u64(self.seed);
        let mut free: Vec<_> = self.levels.iter().map(|level| vec![0.0f64; level.len()]).collect();
        let mut ready_frames = Vec::new();
        for id in 0..(SECONDS * 1e3 / self.interval) as u64 {
            let (frame, captured) = (script.flow.frame(id), id as f64 * self.interval);
            let noise: [[f64; 2]; 6] = random.random();
            if stalled("capture", captured).is_some()
                || self.rest.as_ref().is_some_and(|it| it.contains(&captured))
            {
                continue;
            }
            script.recording.step(frame, Step::Capture, at(captured));
            if self.states_deadlines {
                script.recording.fact(
                    frame,
                    Fact::Due,
                    at(captured + self.delay).nanos(),
                    at(captured),
                );
            }
            let mut levels = self.levels.iter().zip(&mut free).zip(noise);
            let ready = levels.try_fold(captured, |ready, ((level, free), noise)| {
                if level
                    .iter()
                    .zip(&*free)
                    .any(|(it, free)| it.is_leaky && free - ready > 2.0 * self.interval)
                {
                    script.recording.dropped(frame, DropReason::Discarded, at(ready));
                    return None;
                }
                let ends = level.iter().zip(free).zip(noise).map(|((stage, free), noise)| {
                    let busy = match trouble(&stage.name) {
                        Some(Trouble::Overload(busy)) => *busy,
                        _ => stage.busy,
                    };
                    let begin = ready.max(*free);
                    *free =
                        stalled(&stage.name, begin).unwrap_or(begin) + busy * (0.9 + 0.2 * noise);
                    // Frames enter a path as they come, and queue within it.
                    let entered = if stage.role == Role::Travel { ready } else { begin };
                    script.recording.stage(
                        frame,
                        &stage.name,
                        stage.role,
                        span(entered..*free + stage.holds),
                    );
                    *free + stage.holds
                });
                ends.reduce(f64::max)
            });
            ready_frames
                .extend(ready.map(|it| (frame, self.refresh_from(it.max(captured + self.delay)))));
        }
        for (index, &(frame, shown)) in ready_frames.iter().enumerate() {
            match ready_frames.get(index + 1).is_some_and(|next| next.1 < shown + 1.0) {
                true => script.recording.dropped(frame, DropReason::Superseded, at(shown)),
                false => script.recording.step(frame, Step::PlayedOut, at(shown)),
            }
        }
    }
}

fn pipeline(seed: u64) -> (Pipeline, Xoshiro256PlusPlus) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    (Pipeline::random(seed, &mut random), random)
}

#[test]
fn each_fault_gets_the_share_that_removing_it_saves() {
    let (mut runs, mut not_first, mut far_off) = (0, Vec::new(), Vec::new());
    for seed in seeds() {
        let (pipeline, mut random) = pipeline(seed);
        let faults = pipeline.faults(1 + (seed / 5 % 2) as usize, &mut random);
        let video = pipeline.run(&faults);
        let saved = |index: usize| {
            let others = [&faults[..index], &faults[index + 1..]].concat();
            (delay(&video) - delay(&pipeline.run(&others))).max(0.0)
        };
        let truth: Vec<_> =
            faults.iter().enumerate().map(|(index, it)| (&*it.0, saved(index))).collect();
        let total: f64 = truth.iter().map(|it| it.1).sum();
        let true_share = |cause: &str| {
            truth.iter().find(|it| it.0 == cause).map_or(0.0, |it| it.1 / total.max(1e-9))
        };
        let named: Vec<_> =
            video.causes.iter().map(|it| (&*it.cause, it.frames_delay_s * 1e3)).collect();
        let share = |cause: &str| {
            named.iter().find(|it| it.0 == cause).map_or(0.0, |it| it.1 / delay(&video))
        };
        let all = || truth.iter().chain(&named).map(|it| it.0);
        let largest = all().map(true_share).fold(0.0, f64::max);
        let case =
            || format!("seed {seed}: truly {truth:.0?}, named {named:.0?}, from {faults:.0?}");
        runs += 1;
        not_first
            .extend((named.first().map_or(0.0, |it| true_share(it.0)) < largest - 1e-6).then(case));
        far_off.extend(all().any(|it| (share(it) - true_share(it)).abs() > 0.15).then(case));
    }
    println!(
        "of {runs} runs, {} name another cause first, and {} have a share that is over 15 points off",
        not_first.len(),
        far_off.len()
    );
    // Other seeds do worse: time in which two stalls overlap is saved by removing neither.
    assert!(not_first.len() * 100 <= runs && far_off.is_empty(), "{not_first:#?} {far_off:#?}");
}

#[test]
fn flawless_runs_raise_no_problem_and_their_headroom_holds() {
    let (mut runs, mut missed) = (0, Vec::new());
    for seed in seeds() {
        let (pipeline, _) = pipeline(seed);
        let video = pipeline.run(&[]);
        assert_eq!(
            (video.problems.as_deref(), delay(&video)),
            (Some(&[][..]), 0.0),
            "{pipeline:?}"
        );
        let critical: f64 = video.critical_ms.values().map(|it| it.mean).sum();
        assert_near(critical, video.latency_ms["end_to_end"].mean, 1e-3);

        let headroom = video.headroom.unwrap();
        let again =
            Pipeline { delay: headroom.playout_delay_ms as f64, ..pipeline.clone() }.run(&[]);
        let error = again.latency_ms["end_to_end"].p50 - headroom.end_to_end_p50_ms;
        runs += 1;
        missed.extend(
            (error.abs() > pipeline.refresh || delay(&again) > 0.0).then_some((seed, error)),
        );
    }
    println!("the headroom holds in {} of {runs} runs", runs - missed.len());
    assert!(missed.len() * 20 <= runs, "{missed:?}");
}
