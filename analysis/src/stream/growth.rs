//! Finds the largest lasting rise in a stream's latency.

use std::time::Duration;

use tracing_flow::{Role, Step, Timestamp};

use crate::cause::CADENCE;
use crate::report::{Problem, ProblemKind};
use crate::scope::Scope;
use crate::stages::{Journey, Stages};
use crate::stream::schedule::Rates;
use crate::units::{rounded, time};

/// Latency is the least of each stretch this long, so that a stall that is made up does not count.
const WINDOW: Duration = Duration::from_secs(1);

/// People notice a rise of this many milliseconds, if it is also this share of what there was.
const NOTICEABLE: f64 = 50.0;
const NOTICEABLE_SHARE: f64 = 0.1;

/// The quickest frame of a window.
#[derive(Debug, Clone, Default)]
struct Level {
    at: Timestamp,
    latency: f64,
    journey: Journey,
}

impl Level {
    fn set(&mut self, at: Timestamp, latency: f64, journey: &Journey) {
        (self.at, self.latency) = (at, latency);
        self.journey.copy(journey);
    }

    fn spent_in(&self, stage: usize) -> f64 {
        self.journey.path_back().filter(|it| it.stage == stage).filter_map(|it| it.critical).sum()
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct GrowthMeter {
    window: Option<Timestamp>,
    current: Level,
    lowest: Option<Level>,
    /// The two ends of the largest rise.
    rise: Option<[Level; 2]>,
    /// Whether that rise ends in the latest whole window, and the latest frame's latency.
    is_rising: bool,
    latest: f64,
}

impl GrowthMeter {
    /// Takes a frame that played `at` some time, with so many milliseconds of `latency`.
    pub(crate) fn add(&mut self, at: Timestamp, latency: f64, journey: &Journey) {
        let is_over = self.window.is_some_and(|since| at - since >= WINDOW);
        // A window with one late frame in it says nothing of a level.
        if is_over && latency > self.current.latency - NOTICEABLE {
            self.close_window();
        }
        if is_over || self.window.is_none() {
            self.window = Some(at);
            self.current.set(at, latency, journey);
        } else if latency < self.current.latency {
            self.current.set(at, latency, journey);
        }
        self.latest = latency;
    }

    fn close_window(&mut self) {
        let Level { at, latency, .. } = self.current;
        let lowest = self.lowest.get_or_insert_with(|| self.current.clone());
        if latency <= lowest.latency + 1.0 {
            lowest.set(at, latency.min(lowest.latency), &self.current.journey);
        }
        let largest = self.rise.as_ref().map_or(NOTICEABLE, |[from, to]| to.latency - from.latency);
        self.is_rising = latency - lowest.latency > largest.max(NOTICEABLE_SHARE * lowest.latency);
        if self.is_rising {
            self.rise = Some([lowest.clone(), self.current.clone()]);
        }
    }

    /// `stall` is the cause of the longest stutter within a stretch of time, if there was one.
    pub(crate) fn problem(
        &self,
        stages: &Stages,
        rates: Option<Rates>,
        stall: impl FnOnce(Timestamp, Timestamp, f64) -> Option<String>,
        scope: &Scope,
    ) -> Option<Problem> {
        let [from, to] = self.rise.as_ref()?;
        let reached = if self.is_rising { to.latency.max(self.latest) } else { to.latency };
        let grown = |stage: &usize| to.spent_in(*stage) - from.spent_in(*stage);
        let stage =
            stages.in_order().map(|it| it.0).max_by(|a, b| grown(a).total_cmp(&grown(b)))?;
        let (within, server) = (&stages[stage], stages.following(Some(stage)).next());
        let outruns_display =
            rates.is_some_and(|it| it.refresh.is_some_and(|refresh| it.interval < refresh));
        let cause = stall(from.at, to.at, reached - from.latency).unwrap_or_else(|| match server {
            _ if within.step == Step::PlayedOut && outruns_display => CADENCE.into(),
            Some((_, server))
                if within.role == Role::Wait
                    && within.step != Step::Ready
                    && server.role == Role::Work =>
            {
                server.name.to_string()
            }
            _ => within.name.to_string(),
        });
        let why =
            if cause == CADENCE { ": frames come faster than the display shows them" } else { "" };
        let detail = format!(
            "Latency grew from {} to {}, most of all in {}{why}.",
            time(from.latency),
            time(reached),
            within.name
        );
        Some(Problem {
            cost_s: Some(rounded((reached - from.latency) / 1e3)),
            cause: Some(cause),
            from_ms: Some(rounded(from.latency)),
            to_ms: Some(rounded(reached)),
            ..Problem::new(ProblemKind::LatencyGrowth, scope.seconds(from.at), detail)
        })
    }
}
