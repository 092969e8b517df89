//! Counts the frames that were not shown though the display had a refresh for them.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing_flow::{DropReason, Outcome, Timeline, Timestamp};

use super::schedule::Rates;
use super::screen::is_unrecorded;
use crate::report::{Problem, ProblemKind};
use crate::scope::Scope;
use crate::units::{counted, rounded, seconds};

/// Frames this near to a whole refresh apart are each meant to have one.
const NEARLY_A_REFRESH: f64 = 0.98;

#[derive(Debug, Clone, Default)]
pub(crate) struct SkipMeter {
    has_played: bool,
    /// Since the frame on screen: when the first unshown one began, and how many went for each reason.
    pending: Option<(Timestamp, BTreeMap<&'static str, u64>)>,
    first: Option<Timestamp>,
    reasons: BTreeMap<&'static str, u64>,
    turns: Duration,
}

impl SkipMeter {
    pub(crate) fn add(&mut self, frame: &Timeline, rates: Option<Rates>, scope: &Scope) {
        if frame.outcome != Outcome::Played {
            let is_known = !scope.has_holes(frame.stream, &(frame.begin()..frame.end()))
                || frame.outcome == Outcome::Dropped;
            if self.has_played
                && is_known
                && !is_unrecorded(frame)
                && frame.drop_reason != Some(DropReason::Closed)
            {
                let why = frame.drop_reason.map_or(frame.outcome.name(), DropReason::name);
                let (_, reasons) = self.pending.get_or_insert((frame.begin(), BTreeMap::new()));
                *reasons.entry(why).or_default() += 1;
            }
            return;
        }
        self.has_played = true;
        let Some((first, reasons)) = self.pending.take() else { return };
        let refresh = rates.and_then(|rates| rates.refresh).unwrap_or_default();
        if frame.begin() - first >= refresh.mul_f64(NEARLY_A_REFRESH) {
            self.first = self.first.or(Some(first));
            for (why, count) in reasons {
                *self.reasons.entry(why).or_default() += count;
                let turns = rates.map(|it| it.interval.saturating_mul(count as u32));
                self.turns = self.turns.saturating_add(turns.unwrap_or_default());
            }
        }
    }

    pub(crate) fn problem(&self, scope: &Scope) -> Option<Problem> {
        let (first, count) = (self.first?, self.reasons.values().sum());
        let reasons: Vec<_> = self.reasons.iter().map(|(why, it)| format!("{it} {why}")).collect();
        let detail =
            format!("Viewers never saw {} ({}).", counted(count, "frame"), reasons.join(", "));
        Some(Problem {
            cost_s: Some(rounded(seconds(self.turns))).filter(|it| *it > 0.0),
            frames: Some(count),
            ..Problem::new(ProblemKind::SkippedFrames, scope.seconds(first), detail)
        })
    }
}
