//! Sets two reports side by side, as a gate against regressions.

mod budget;
mod text;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_with::skip_serializing_none;
use tracing_flow::{Role, Step};

pub use self::budget::{Budget, BudgetError};
use self::budget::{Limit, Limits, Statistic};
use crate::Distribution;
use crate::report::{ProblemKind, Report, StreamReport};
use crate::units::{counted, rounded, seconds};

/// What a comparison comes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Nothing is past its limit.
    Pass,
    /// Something is.
    Regression,
    /// The reports do not allow a verdict.
    Failure,
}

/// One figure of one stream, in both reports.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The stream's name.
    pub stream: String,
    /// Such as `stages_ms.encode.p50`, `frames_delay_share` or `problems.slow_start`.
    pub figure: String,
    /// What it was.
    pub before: f64,
    /// What it is.
    pub after: f64,
    /// The worst value that passes, if the figure is judged.
    pub limit: Option<f64>,
    /// Whether it is past that.
    pub regressed: bool,
}

/// What changed from one report to another. It displays as tables for a terminal.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// What it comes to.
    pub verdict: Verdict,
    /// Why the reports do not allow a verdict, if they do not.
    pub problems: Vec<String>,
    /// Every figure that was compared.
    pub changes: Vec<Change>,
}

impl Comparison {
    /// Judges `after` against `before`. Both must have been made without the budget's
    /// [warm-up](Budget::warm_up), through [`Options::span`](crate::Options::span).
    pub fn new(before: &Report, after: &Report, budget: &Budget) -> Self {
        let mut it = Self { verdict: Verdict::Pass, problems: Vec::new(), changes: Vec::new() };
        for (which, report, other) in [("BEFORE", before, after), ("AFTER", after, before)] {
            let problems = flaws(report, other, budget).into_iter();
            it.problems.extend(problems.map(|problem| format!("{which} {problem}.")));
        }
        for before in &before.streams {
            if let Some(after) = after.stream(&before.name) {
                Pair { before, after, budget, changes: &mut it.changes }.compare();
            }
        }
        if !it.problems.is_empty() {
            it.verdict = Verdict::Failure;
        } else if it.changes.iter().any(|change| change.regressed) {
            it.verdict = Verdict::Regression;
        }
        it
    }
}

/// What keeps `report` from being set against `other`.
fn flaws(report: &Report, other: &Report, budget: &Budget) -> Vec<String> {
    let warm_up = seconds(budget.warm_up());
    let mut flaws = Vec::from_iter([
        (report.lost_events > 0).then(|| format!("lost {}", counted(report.lost_events, "event"))),
        report.cut_short.then(|| "was cut short".into()),
        report.streams.is_empty().then(|| "has no streams".into()),
        (report.omitted_streams > 0).then(|| "leaves streams out".into()),
        (report.span.map_or(0.0, |span| span.from_s) < warm_up).then(|| {
            format!(
                "includes the warm-up: give its trace, or a report made with `--span {warm_up}..`"
            )
        }),
    ]);
    for wanted in &other.streams {
        let name = &wanted.name;
        let Some(stream) = report.stream(name) else {
            flaws.push(Some(format!("has no stream {name}")));
            continue;
        };
        // Such a stream has no figures, and is judged by that problem alone.
        if is_missing(stream) || is_missing(wanted) {
            continue;
        }
        let (played, least) = (stream.frames.played, budget.min_frames.max(1));
        if played < least {
            flaws.push(Some(format!(
                "has {} of {name} played, and needs {least}",
                counted(played, "frame")
            )));
            continue;
        }
        // Frames are paced only when the path calls for it.
        let stages =
            wanted.stages_ms.keys().filter(|stage| Step::from_stage(stage) != Some(Step::SentEnd));
        let missing = stages.filter(|stage| {
            !stream.stages_ms.contains_key(*stage) && !stream.clamped.contains_key(*stage)
        });
        flaws.extend(missing.map(|stage| Some(format!("has no stage {stage} in {name}"))));
        let lacks_smoothness = delay_share(wanted).is_some() && delay_share(stream).is_none();
        flaws.push(lacks_smoothness.then(|| format!("has no frames delay for {name}")));
        let lacks_slack = wanted.slack_ms.is_some() && stream.slack_ms.is_none();
        flaws.push(lacks_slack.then(|| format!("has no deadlines for {name}")));
    }
    let lacks = |has: &dyn Fn(&StreamReport) -> bool| !report.streams.iter().any(has);
    let stages = budget.stages.keys().filter(|name| lacks(&|it| it.stages_ms.contains_key(*name)));
    let latencies =
        budget.latency.keys().filter(|name| lacks(&|it| it.latency_ms.contains_key(*name)));
    flaws.extend(
        stages.chain(latencies).map(|name| Some(format!("has no {name}, which the budget names"))),
    );
    flaws.into_iter().flatten().collect::<IndexSet<_>>().into_iter().collect()
}

/// Whether the receiver declined the stream.
fn is_missing(stream: &StreamReport) -> bool {
    stream.problems.iter().flatten().any(|problem| problem.kind == ProblemKind::DeclinedStream)
}

/// What the worst problem of this `kind` cost, in seconds. One that has no length counts as 1.
fn worst(stream: &StreamReport, kind: ProblemKind) -> Option<f64> {
    let problems = stream.problems.as_ref()?.iter().filter(|problem| problem.kind == kind);
    Some(problems.map(|problem| problem.cost_s.unwrap_or(1.0)).fold(0.0, f64::max))
}

/// The share of the time for which people waited for a frame.
fn delay_share(stream: &StreamReport) -> Option<f64> {
    let (delay, time) = match (&stream.smoothness, stream.audio) {
        (Some(smoothness), _) => (smoothness.frames_delay_s, smoothness.observed_s),
        (_, Some(audio)) => (audio.gaps_s, stream.frames.captured as f64 / stream.fps?),
        (None, None) => return None,
    };
    (time > 0.0).then(|| delay / time)
}

/// One stream in both reports.
struct Pair<'a> {
    before: &'a StreamReport,
    after: &'a StreamReport,
    budget: &'a Budget,
    changes: &'a mut Vec<Change>,
}

impl Pair<'_> {
    const MORE_IS_WORSE: f64 = 1.0;
    const LESS_IS_WORSE: f64 = -1.0;

    fn compare(mut self) {
        let Self { before, after, budget, .. } = self;
        // The percentiles of a stage that few frames have are chance.
        let works = |name: &str, count| {
            let waits = after.role(name) == Role::Wait || after.includes_jitter_buffer(name);
            !waits && count >= budget.min_frames
        };
        self.distributions(
            "stages_ms",
            [&before.stages_ms, &after.stages_ms],
            &budget.stages,
            works,
        );
        self.distributions(
            "latency_ms",
            [&before.latency_ms, &after.latency_ms],
            &budget.latency,
            |_, _| false,
        );

        // An automatic delay keeps no more slack than it needs, so less of it is no loss.
        let adapts = |it: &StreamReport| {
            it.counters.get("playout_delay_ms").is_some_and(|it| it.min < it.max)
        };
        let slack =
            if adapts(before) || adapts(after) { budget.slack.fixed_part() } else { budget.slack };
        let both = |figure: fn(&StreamReport) -> Option<f64>| figure(before).zip(figure(after));
        self.add(
            "slack_ms.p50",
            both(|it| Some(it.slack_ms?.p50)),
            Some(&slack),
            Self::LESS_IS_WORSE,
        );
        self.add(
            "frames_delay_share",
            both(delay_share),
            Some(&budget.frames_delay),
            Self::MORE_IS_WORSE,
        );
        let played = both(|it| {
            (it.frames.captured > 0).then(|| it.frames.played as f64 / it.frames.captured as f64)
        });
        self.add("played_share", played, Some(&budget.played), Self::LESS_IS_WORSE);
        self.add(
            "first_frame_s",
            both(|it| it.first_frame_s),
            Some(&budget.first_frame),
            Self::MORE_IS_WORSE,
        );
        for (kind, limit) in budget.problem_limits() {
            let costs = worst(before, kind).zip(worst(after, kind)).filter(|it| *it != (0.0, 0.0));
            self.add(
                &format!("problems.{}", kind.name()),
                costs,
                Some(&limit),
                Self::MORE_IS_WORSE,
            );
        }
    }

    fn distributions(
        &mut self,
        key: &str,
        [before, after]: [&IndexMap<String, Distribution>; 2],
        named: &IndexMap<String, Limits>,
        works: impl Fn(&str, u64) -> bool,
    ) {
        let both =
            before.iter().filter_map(|(name, before)| Some((name, before, after.get(name)?)));
        for (name, before, after) in both {
            let usual = works(name, before.count.min(after.count)).then_some(&self.budget.working);
            for statistic in Statistic::ALL {
                let limit =
                    named.get(name).into_iter().chain(usual).find_map(|it| it.get(&statistic));
                if limit.is_some() || statistic == Statistic::P50 {
                    let ((label, before), (_, after)) = (statistic.of(before), statistic.of(after));
                    self.add(
                        &format!("{key}.{name}.{label}"),
                        Some((before, after)),
                        limit,
                        Self::MORE_IS_WORSE,
                    );
                }
            }
        }
    }

    fn add(&mut self, figure: &str, values: Option<(f64, f64)>, limit: Option<&Limit>, sign: f64) {
        let Some((before, after)) = values.map(|(a, b)| (rounded(a), rounded(b))) else { return };
        let limit = limit.and_then(|limit| limit.bound(before, sign)).map(rounded);
        let regressed = limit.is_some_and(|limit| sign * after > sign * limit);
        let (stream, figure) = (self.before.name.clone(), figure.into());
        self.changes.push(Change { stream, figure, before, after, limit, regressed });
    }
}
