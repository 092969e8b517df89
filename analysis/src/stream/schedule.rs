//! What a stream was meant to be doing at each moment: its rates, pauses and scenes.
//!
//! Such news comes ahead of the frames that it bears on, so it is kept with its times.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use tracing_flow::{Outcome, Step, StreamInfo, Timeline, Timestamp};

use super::refresh::{Playout, RefreshEstimator};
use crate::Options;
use crate::norm::Norm;
use crate::units::{millis, span_of};

/// How many changes of each kind are remembered. Frames are seconds behind them at most.
const MAX_CHANGES: usize = 4096;

/// With fewer gaps between frames than this, their median says too little of the rate.
const GAPS_FOR_A_RATE: usize = 8;

/// No source sends frames more often, though their stamps may be closer.
const SHORTEST_INTERVAL: f64 = 4.0;

/// A value that changes now and then.
#[derive(Debug, Clone)]
pub(crate) struct Changes<T>(VecDeque<(Timestamp, T)>);

impl<T> Default for Changes<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Copy + PartialEq> Changes<T> {
    pub(crate) fn set(&mut self, at: Timestamp, value: T) {
        let latest = self.0.back().copied();
        if latest.is_none_or(|(_, latest)| latest != value) {
            self.0.push_back((latest.map_or(at, |(since, _)| since.max(at)), value));
            self.0.drain(..self.0.len().saturating_sub(MAX_CHANGES));
        }
    }

    /// The place of the first change after `at`.
    fn after(&self, at: Timestamp) -> usize {
        self.0.partition_point(|(since, _)| *since <= at)
    }

    /// The value at that moment. The first value also stands for the time before it was stated.
    fn at(&self, at: Timestamp) -> Option<T> {
        self.0.get(self.after(at).saturating_sub(1)).map(|(_, value)| *value)
    }

    /// The values that held during `range`, each with its part of it.
    pub(crate) fn during(
        &self,
        range: Range<Timestamp>,
    ) -> impl Iterator<Item = (Range<Timestamp>, T)> {
        (self.after(range.start).saturating_sub(1)..self.after(range.end)).map(move |place| {
            let until = self.0.get(place + 1).map_or(range.end, |next| next.0.min(range.end));
            (self.0[place].0.max(range.start)..until, self.0[place].1)
        })
    }
}

/// The rates that hold for one frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rates {
    pub(crate) interval: Duration,
    pub(crate) refresh: Option<Duration>,
    pub(crate) variable: bool,
    /// Whether neither rate is inferred.
    pub(crate) are_stated: bool,
}

impl Rates {
    /// The step in which playout moves, in milliseconds.
    pub(crate) fn tick_ms(&self) -> f64 {
        millis(self.refresh.unwrap_or(self.interval))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Schedule {
    interval: Changes<Duration>,
    refresh: Changes<Duration>,
    variable: Changes<bool>,
    /// Whether playback is paused, and how long it had been in all before.
    pauses: Changes<(bool, Duration)>,
    /// Milliseconds between frames, for a stream that does not state its rate.
    gaps: Norm,
    usual_gap: f64,
    shortest_gap: Option<f64>,
    last_began: Option<Timestamp>,
    /// For a stream that does not state its display's rate. Sound has none.
    display: Option<RefreshEstimator>,
    last_played: Option<(Timestamp, Playout)>,
    /// How many stages the latest played frame had, and whether one since got as far.
    stages: usize,
    superseded: bool,
    /// Milliseconds by which playout times scatter.
    jitter: Norm,
}

impl Schedule {
    pub(crate) fn describe(&mut self, at: Timestamp, info: &StreamInfo, assumed: &Options) {
        let positive = |span: &Duration| !span.is_zero();
        let interval = assumed.frame_interval.or(info.frame_interval).filter(positive);
        interval.into_iter().for_each(|it| self.interval.set(at, it));
        let refresh = assumed.refresh_period.or(info.refresh_period).filter(positive);
        refresh.into_iter().for_each(|it| self.refresh.set(at, it));
        let variable = assumed.variable_rate.then_some(true).or(info.variable_rate);
        variable.into_iter().for_each(|it| self.variable.set(at, it));
        let is_inferred = self.refresh.0.is_empty() && info.kind != Some(tracing_flow::Kind::Audio);
        self.display = is_inferred.then(|| self.display.take().unwrap_or_default());
    }

    /// Whether any of its rates must be found from its frames.
    pub(crate) fn infers(&self) -> bool {
        self.interval.0.is_empty() || self.display.is_some()
    }

    /// The keys of the report whose figures were found so.
    pub(crate) fn inferred(&self) -> Vec<String> {
        let fps = self.interval.0.is_empty() && self.inferred_interval(false).is_some();
        let keys = [("fps", fps), ("refresh_hz", self.inferred_refresh().is_some())];
        keys.into_iter().filter(|(_, is)| *is).map(|(key, _)| key.into()).collect()
    }

    /// Learns from the next frame what the stream does not state.
    pub(crate) fn learn(&mut self, frame: &Timeline) {
        if self.interval.0.is_empty() {
            // A frame that is composed of several comes at a rate of its own.
            let began = if frame.sources.len() > 1 { frame.own_begin() } else { frame.begin() };
            let due =
                frame.facts.time(tracing_flow::Fact::Due).filter(|_| frame.captured().is_none());
            let began = due.unwrap_or(began);
            self.last_began
                .replace(began)
                .into_iter()
                .for_each(|it| self.add_gap(millis(began - it)));
        }
        if self.display.is_none() {
            return;
        }
        let stages = frame.marks.len() + frame.intervals.len();
        if frame.outcome != Outcome::Played {
            self.superseded |= stages + 1 >= self.stages;
            return;
        }
        let wait = frame.stages().last().filter(|stage| *stage.step == Step::PlayedOut);
        let (at, before) = (frame.end(), self.last_played.map(|it| it.1));
        let playout = Playout {
            gap: self.last_played.map_or(0.0, |(last, _)| millis(at - last)),
            latency: millis(at - frame.begin()),
            waited: wait.map_or(0.0, |stage| millis(stage.duration)),
            superseded: std::mem::take(&mut self.superseded),
        };
        (self.last_played, self.stages) = (Some((at, playout)), stages);
        if let (Some(display), Some(before)) = (&mut self.display, before) {
            display.add(playout);
            let is_variable = self.variable.at(at).unwrap_or(false);
            let moved = if is_variable {
                playout.latency - before.latency
            } else {
                playout.gap - before.gap
            };
            self.jitter.add(moved.abs());
        }
    }

    fn add_gap(&mut self, gap: f64) {
        if gap > 0.0 {
            self.gaps.add(gap);
            self.shortest_gap = Some(self.shortest_gap.map_or(gap, |it| it.min(gap)));
            if self.gaps.count() <= 32 || self.gaps.count().is_multiple_of(32) {
                self.usual_gap = self.gaps.refined().unwrap_or(gap);
            }
        }
    }

    /// A variable rate is known only by its ceiling.
    fn inferred_interval(&self, is_variable: bool) -> Option<Duration> {
        let shortest =
            self.shortest_gap.filter(|_| is_variable).map(|it| it.max(SHORTEST_INTERVAL));
        let gap = shortest.unwrap_or(self.usual_gap);
        (self.gaps.count() >= GAPS_FOR_A_RATE)
            .then(|| Duration::from_nanos((gap * 1e6).ceil() as u64))
    }

    fn inferred_refresh(&self) -> Option<Duration> {
        self.display.as_ref()?.period().map(span_of)
    }

    /// How much longer a presentation may be by chance, where there are no refreshes to round to.
    pub(crate) fn jitter(&self) -> Duration {
        let usual = self.jitter.get().filter(|_| self.jitter.count() >= GAPS_FOR_A_RATE);
        span_of(4.0 * usual.unwrap_or(0.0))
    }

    pub(crate) fn rates(&self, at: Timestamp) -> Option<Rates> {
        let variable = self.variable.at(at).unwrap_or(false);
        Some(Rates {
            interval: self.interval.at(at).or_else(|| self.inferred_interval(variable))?,
            refresh: self.refresh.at(at).or_else(|| self.inferred_refresh()),
            variable,
            are_stated: !self.infers(),
        })
    }

    pub(crate) fn pause(&mut self, at: Timestamp, paused: bool) {
        if self.pauses.0.back().is_some_and(|(_, (was, _))| *was) != paused {
            self.pauses.set(at, (paused, self.paused_before(at)));
        }
    }

    fn paused_before(&self, at: Timestamp) -> Duration {
        match self.pauses.0.get(self.pauses.after(at).saturating_sub(1)) {
            Some(&(since, (true, before))) => before + (at - since),
            Some(&(_, (false, before))) => before,
            None => Duration::ZERO,
        }
    }

    pub(crate) fn paused_during(&self, range: &Range<Timestamp>) -> Duration {
        self.paused_before(range.end).saturating_sub(self.paused_before(range.start))
    }

    /// `at` on a clock that stands still during pauses.
    pub(crate) fn running(&self, at: Timestamp) -> Timestamp {
        at - self.paused_before(at)
    }

    pub(crate) fn running_range(&self, range: &Range<Timestamp>) -> Range<Timestamp> {
        self.running(range.start)..self.running(range.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_running_clock_stands_still_during_pauses_however_often_they_are_announced() {
        let (mut schedule, at) = (Schedule::default(), Timestamp::from_nanos);
        for (nanos, paused) in [(5, false), (10, true), (15, true), (30, false), (50, true)] {
            schedule.pause(at(nanos), paused);
        }
        let running = [0, 10, 20, 30, 40, 50, 99].map(|nanos| schedule.running(at(nanos)).nanos());
        assert_eq!(running, [0, 10, 10, 10, 20, 30, 30]);
    }
}
