//! Frames against the display's clock: refreshes consumed, staleness, slack and pacing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use tracing_flow::{Fact, Role, Step, Timeline, Timestamp};

use super::presentation::Presentation;
use super::schedule::Rates;
use crate::distribution::Samples;
use crate::report::{FrameBudget, Pacing, StageLoad};
use crate::stages::{Journey, Spent, StageStats, Stages};
use crate::units::{millis, millis_between, rounded};

/// A frame is stale if it waited this many periods for nothing. Any frame may wait one, and a
/// compositor latches a little before that.
const STALE_AFTER: f64 = 1.25;

/// Frames in flight are counted up to as many as a recording holds back.
const MAX_IN_FLIGHT: usize = 16_384;

/// A span that falls short of a whole refresh by no more than this share is taken to reach it.
const NEARLY_WHOLE: f64 = 0.02;

#[derive(Debug, Clone, Default)]
pub(crate) struct BudgetMeter {
    refreshes: Samples,
    in_flight: Samples,
    landings: BinaryHeap<Reverse<Timestamp>>,
    played: u64,
    /// The turns that went by with no new frame.
    missed: f64,
    stale: Option<u64>,
    pacing: [[u64; 6]; 4],
}

impl BudgetMeter {
    /// Takes a played frame, and whether it came when the one before it was due to go.
    pub(crate) fn add_frame(
        &mut self,
        frame: &Timeline,
        journey: &Journey,
        rates: Rates,
        on_cadence: bool,
    ) {
        let played = frame.end();
        self.played += 1;
        while self.landings.peek().is_some_and(|first| first.0 <= frame.begin())
            || self.landings.len() >= MAX_IN_FLIGHT
        {
            self.landings.pop();
        }
        self.landings.push(Reverse(played));
        self.in_flight.add(self.landings.len() as f64);
        if let Some(waited) = needless_wait(frame, journey) {
            let stale = on_cadence && waited >= STALE_AFTER * rates.tick_ms();
            *self.stale.get_or_insert(0) += u64::from(stale);
        }

        let Some(period) = rates.refresh else { return };
        let since = |at: Timestamp| (played - at).div_duration_f64(period);
        frame.captured().into_iter().for_each(|at| self.refreshes.add(since(at)));
        let start = [Step::Consumed, Step::Received, Step::DecodeBegin, Step::RenderBegin];
        let start = start.into_iter().find_map(|step| frame.at(step));
        self.count(0, frame.at(Step::RenderEnd).map(|at| since(at) + NEARLY_WHOLE));
        self.count(1, frame.facts.time(Fact::Requested).map(|at| since(at).round()));
        self.count(3, start.map(|at| since(at) + NEARLY_WHOLE));
    }

    /// Takes a presentation, of which `busy` is to be reported and was not idle.
    pub(crate) fn add_presentation(&mut self, shown: &Presentation, busy: Duration) {
        let Rates { interval, refresh, .. } = shown.rates;
        let turns = busy.div_duration_f64(interval.max(refresh.unwrap_or_default()));
        self.missed += if shown.is_delayed() { (turns - 1.0).max(0.0) } else { 0.0 };
        let length = shown.length() + shown.idle;
        self.count(2, refresh.map(|period| length.div_duration_f64(period).round()));
    }

    fn count(&mut self, histogram: usize, refreshes: Option<f64>) {
        refreshes.into_iter().for_each(|it| self.pacing[histogram][(it as usize).min(5)] += 1);
    }

    pub(crate) fn pacing(&self) -> Option<Pacing> {
        let histograms = self.pacing.map(|counts| (counts != [0; 6]).then_some(counts));
        let [render_to_present, requested_to_present, present_to_present, start_to_present] =
            histograms;
        histograms.iter().any(Option::is_some).then_some(Pacing {
            render_to_present,
            requested_to_present,
            present_to_present,
            start_to_present,
        })
    }

    pub(crate) fn report(&self, stages: &Stages, rates: Rates) -> Option<FrameBudget> {
        let period_ms = millis(rates.interval);
        let is_active = |(_, stage): &(usize, &StageStats)| stage.role != Role::Wait;
        let critical = stages.critical();
        let active = stages.in_order().filter(is_active).map(|(_, stage)| stage);
        let active: Vec<_> = active.collect();
        let weights = active.iter().filter_map(|it| Some((it.name, critical.get(&*it.name)?.mean)));
        let loads = active.iter().filter_map(|stage| {
            let busy = stage.busy.distribution()?;
            let [p50, p99] = [busy.p50, busy.p99].map(|it| rounded(it / period_ms));
            Some((stage.name.to_string(), StageLoad { p50, p99, overruns: stage.overruns }))
        });
        let total: f64 = weights.clone().map(|(_, weight)| weight).sum();
        Some(FrameBudget {
            period_ms,
            refreshes_consumed: self.refreshes.distribution(),
            frames_presented: self.played,
            frames_expected: self.played.saturating_add(self.missed.round() as u64),
            frames_in_flight: self.in_flight.distribution()?,
            stale_frames: self.stale,
            stages: loads.collect(),
            depth: (total > 0.0).then(|| (total / period_ms).ceil() as u64),
            depth_set_by: weights.max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0.to_string()),
        })
    }
}

/// Milliseconds for which a played frame was both due and could have been ready.
fn needless_wait(frame: &Timeline, journey: &Journey) -> Option<f64> {
    let due = frame.facts.time(Fact::Due);
    // Where no deadline was recorded, the jitter buffer's wait stands for it. With neither, nothing
    // says how much of a receiver's waiting was meant.
    if due.is_none() && frame.at(Step::Complete).is_some() {
        frame.at(Step::Ready)?;
    }
    let deliberate = |spent: &Spent| due.is_none() && spent.step == Step::Ready;
    // Waits on the way to the receiver are not the player's to drain.
    let in_player = journey.path_back().take_while(|spent| spent.role != Role::Travel);
    let waits = in_player.filter(|spent| spent.role == Role::Wait && !deliberate(spent));
    let waited: f64 = waits.map(|spent| spent.millis).sum();
    Some(due.map_or(waited, |due| waited.min(millis_between(due, frame.end()))))
}

/// Milliseconds by which a frame could have arrived later and still been ready when it was due.
pub(crate) fn slack(frame: &Timeline, journey: &Journey) -> Option<f64> {
    let (arrived, due) = (frame.at(Step::Complete)?, frame.facts.time(Fact::Due)?);
    let in_player = journey.path_back().take_while(|spent| spent.role != Role::Travel);
    let work: f64 = in_player.filter(|it| it.role == Role::Work).map(|it| it.millis).sum();
    Some(millis_between(arrived, due) - work)
}
