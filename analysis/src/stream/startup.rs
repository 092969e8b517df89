//! How long the first frame took to play, and what that time was spent on.

use std::time::Duration;

use indexmap::IndexMap;
use tracing_flow::{DropReason, Outcome, Step, Timeline, Timestamp};

use crate::report::{Problem, ProblemKind};
use crate::scope::Scope;
use crate::stages::{Journey, Stages, stage_of};
use crate::units::{millis, rounded, seconds, span_of, time};

/// A first frame is slow if it takes this much longer than any other.
const SLOW: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(crate) struct Startup {
    pub(crate) connecting: Option<Timestamp>,
    /// When the stream was first described.
    pub(crate) opened: Option<Timestamp>,
    /// When its first frame began.
    pub(crate) first_began: Option<Timestamp>,
    /// When the latest frame before the first that played began, and what became of it.
    unshown: Option<(Timestamp, &'static str)>,
    played: Option<Timestamp>,
    spent: IndexMap<String, Duration>,
}

impl Startup {
    pub(crate) fn add(&mut self, frame: &Timeline, journey: &Journey, stages: &Stages) {
        if self.played.is_some() {
            return;
        }
        self.first_began = self.first_began.or(Some(frame.begin()));
        if let Some((began, why)) = self.unshown.take() {
            *self.spent.entry(why.into()).or_default() += frame.begin() - began;
        }
        if frame.outcome == Outcome::Played {
            self.played = Some(frame.end());
            for spent in journey.path_back() {
                let total = self.spent.entry(stages[spent.stage].name.to_string()).or_default();
                *total += span_of(spent.critical.unwrap_or_default());
            }
            return;
        }
        let why = match frame.drop_reason {
            Some(DropReason::ReferenceLost | DropReason::KeyFrameNeeded) => "key_frame",
            Some(reason) => reason.name(),
            None => frame.outcome.name(),
        };
        self.unshown = Some((frame.begin(), why));
    }

    fn start(&self) -> Option<Timestamp> {
        self.connecting.into_iter().chain(self.first_began).min()
    }

    /// `None` also where the part to report begins later.
    pub(crate) fn first_frame(&self, scope: &Scope) -> Option<Duration> {
        let is_covered = scope.window.start <= self.first_began?.max(scope.origin);
        Some(self.played.filter(|_| is_covered)? - self.start()?)
    }

    /// A source of sound may well begin with silence, so the wait for it counts only `for_video`.
    pub(crate) fn problem(
        &self,
        usual_latency_ms: f64,
        for_video: bool,
        scope: &Scope,
    ) -> Option<Problem> {
        let (took, start, began) = (self.first_frame(scope)?, self.start()?, self.first_began?);
        let opened = self.opened.unwrap_or(began).clamp(start, began);
        if took - if for_video { Duration::ZERO } else { (began - opened).min(took) }
            < SLOW + span_of(usual_latency_ms)
        {
            return None;
        }
        let mut spent = self.spent.clone();
        *spent.entry("connecting".into()).or_default() += opened - start;
        *spent.entry(stage_of(Step::CaptureEnd).to_string()).or_default() += began - opened;
        spent.retain(|_, span| !span.is_zero());
        spent.sort_by(|_, a, _, b| b.cmp(a));
        let mostly = spent.first().map(|(what, span)| {
            let what = match &**what {
                "key_frame" => "waiting for a key frame".into(),
                "connecting" => what.clone(),
                _ if DropReason::from_name(what).is_some() => {
                    format!("on frames dropped as {what}")
                }
                _ if Outcome::from_name(what).is_some() => "on frames that were never shown".into(),
                _ => format!("in {what}"),
            };
            format!(", of which {} was spent {what}", time(millis(*span)))
        });
        let first = if for_video { "picture" } else { "sound" };
        let detail = format!(
            "The first {first} came after {}{}.",
            time(millis(took)),
            mostly.unwrap_or_default()
        );
        Some(Problem {
            cost_s: Some(rounded(seconds(took))),
            spent_s: spent.into_iter().map(|(what, span)| (what, rounded(seconds(span)))).collect(),
            ..Problem::new(ProblemKind::SlowStart, scope.seconds(start), detail)
        })
    }
}
