//! What a stream was meant to be doing at each moment: its rates, pauses and scenes.
//!
//! Such news comes ahead of the frames that it bears on, so it is kept with its times.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use tracing_flow::{StreamInfo, Timestamp};

use crate::Options;
use crate::norm::Norm;
use crate::units::millis;

/// How many changes of each kind are remembered. Frames are seconds behind them at most.
const MAX_CHANGES: usize = 4096;

/// With fewer gaps between frames than this, their median says too little of the rate.
const GAPS_FOR_A_RATE: u64 = 8;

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
    gap_count: u64,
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
    }

    /// Learns how long after its predecessor a frame began.
    pub(crate) fn add_gap(&mut self, gap: Duration) {
        if self.interval.0.is_empty() && !gap.is_zero() {
            self.gaps.add(millis(gap));
            self.gap_count += 1;
        }
    }

    pub(crate) fn rates(&self, at: Timestamp) -> Option<Rates> {
        let measured = || {
            let gap = self.gaps.refined().filter(|_| self.gap_count >= GAPS_FOR_A_RATE)?;
            Some(Duration::from_nanos((gap * 1e6).ceil() as u64))
        };
        Some(Rates {
            interval: self.interval.at(at).or_else(measured)?,
            refresh: self.refresh.at(at),
            variable: self.variable.at(at).unwrap_or(false),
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
