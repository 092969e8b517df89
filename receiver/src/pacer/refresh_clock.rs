use std::collections::VecDeque;
use std::time::Duration;

use tracing_flow_core::Timestamp;

use super::{PERIODS, PacerError};

/// The line goes through this many refreshes: two seconds at 60 Hz.
const SAMPLES: usize = 120;

/// The median of this many intervals shows a change of rate, and no missed refresh moves it.
const RECENT: usize = 7;

/// Smaller changes of rate than this are left to the line, as they may be jitter.
const CHANGE: f64 = 0.08;

/// Where a display's refreshes fall, from timestamps that jitter and now and then miss one.
#[derive(Debug)]
pub(super) struct RefreshClock {
    /// In nanoseconds.
    period: f64,
    /// The time of one refresh.
    phase: Timestamp,
    /// Each refresh reported, and its number.
    samples: VecDeque<(Timestamp, f64)>,
}

impl RefreshClock {
    pub(super) fn new(period: Duration) -> Result<Self, PacerError> {
        let mut clock = Self { period: 0.0, phase: Timestamp::default(), samples: VecDeque::new() };
        clock.restart(period).map(|()| clock)
    }

    pub(super) fn restart(&mut self, period: Duration) -> Result<(), PacerError> {
        if !PERIODS.contains(&period) {
            return Err(PacerError::RefreshPeriod(period));
        }
        self.period = period.as_nanos() as f64;
        self.samples.drain(..self.samples.len().saturating_sub(1));
        Ok(())
    }

    pub(super) fn period(&self) -> Duration {
        Duration::from_nanos(self.period.round() as u64)
    }

    pub(super) fn add(&mut self, at: Timestamp) -> Result<(), PacerError> {
        let number = match self.samples.back() {
            Some(&(last, _)) if at <= last => return Err(PacerError::Backwards(last - at)),
            // After a long sleep, nothing says how many refreshes have passed.
            Some(&(last, number)) if at - last <= *PERIODS.end() * 2 => {
                number + (at.nanos_since(last) as f64 / self.period).round().max(1.0)
            }
            _ => {
                self.samples.clear();
                0.0
            }
        };
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back((at, number));
        if let Some(interval) = self.changed_interval() {
            // A rate that no display has is a burst of reports, and changes nothing.
            let _ = self.restart(interval);
        }
        self.fit(at, number);
        Ok(())
    }

    fn changed_interval(&self) -> Option<Duration> {
        let first = self.samples.len().checked_sub(RECENT + 1)?;
        let interval =
            |index: usize| self.samples[first + index + 1].0 - self.samples[first + index].0;
        let mut intervals: [_; RECENT] = std::array::from_fn(interval);
        intervals.sort_unstable();
        // Most must agree on the new rate, or it is only a rough patch.
        let (low, median, high) = (intervals[1], intervals[RECENT / 2], intervals[RECENT - 2]);
        let is_off = |it: Duration| it.as_nanos() as f64 / self.period - 1.0;
        let agreed = is_off(low) > CHANGE || is_off(high) < -CHANGE;
        agreed.then_some(median)
    }

    /// Least squares, from the newest sample so that `f64` keeps every nanosecond.
    fn fit(&mut self, newest: Timestamp, its_number: f64) {
        let points = self.samples.iter();
        let points =
            points.map(|&(at, number)| (number - its_number, at.nanos_since(newest) as f64));
        let mean = |of: &dyn Fn(f64, f64) -> f64| {
            points.clone().map(|(x, y)| of(x, y)).sum::<f64>() / self.samples.len() as f64
        };
        let (number, time) = (mean(&|x, _| x), mean(&|_, y| y));
        if self.samples.len() > 2 * RECENT {
            let slope =
                mean(&|x, y| (x - number) * (y - time)) / mean(&|x, _| (x - number).powi(2));
            let [least, most] = [PERIODS.start(), PERIODS.end()].map(|it| it.as_nanos() as f64);
            self.period = slope.clamp(least, most);
        }
        self.phase = newest.shifted((time - number * self.period).round() as i64);
    }

    /// How many nanoseconds `time` lies after the nearest refresh: negative if before.
    pub(super) fn offset(&self, time: Timestamp) -> i64 {
        let refreshes = time.nanos_since(self.phase) as f64 / self.period;
        ((refreshes - refreshes.round()) * self.period).round() as i64
    }

    pub(super) fn at_or_after(&self, time: Timestamp) -> Timestamp {
        let offset = self.offset(time);
        time.shifted(if offset > 0 { self.period.round() as i64 - offset } else { -offset })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_period_and_phase_through_jitter_missed_refreshes_and_changes_of_rate() {
        let mut clock = RefreshClock::new(Duration::from_micros(16_667)).unwrap();
        let mut truth = Timestamp::from_nanos(5_000_000);
        for period in [16_683_333, 11_111_111, 8_333_333, 16_666_667, 17_241_379] {
            for refresh in 0..200 {
                truth = truth.shifted(period);
                if refresh % 10 != 3 {
                    clock.add(truth.shifted(refresh * 7919 % 601 * 1000 - 300_000)).unwrap();
                }
            }
            assert!((clock.period - period as f64).abs() < 3000.0, "{}", clock.period);
            assert!(clock.offset(truth).abs() < 100_000, "{}", clock.offset(truth));
        }
    }
}
