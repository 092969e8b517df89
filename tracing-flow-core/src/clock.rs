//! How two hosts' clocks relate, judged from the datagrams that pass between them.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Side, Timestamp};

/// Within this span only the quickest crossing in each direction counts.
const BUCKET_NANOS: i64 = 500_000_000;

/// Twenty seconds: long enough to see drift, short enough that a crystal holds its rate.
const BUCKETS: usize = 40;

/// What waking a thread adds even to the quickest crossing, in nanoseconds.
const NOISE: f64 = 50_000.0;

/// The drift to expect of ordinary crystals. It steadies the fit while samples are few.
const TYPICAL_DRIFT: f64 = 200e-6;

/// How well a drift must be known to be remembered, and how far it is then expected to wander.
/// It carries the estimate over stretches in which few crossings are quick.
const SETTLED_DRIFT: f64 = 10e-6;

/// A change of the round trip by more nanoseconds than this is a change of path.
const PATH_CHANGE: i64 = 1_000_000;

/// NTP slews no faster than this, so anything more is the path changing, not the clock.
const MAX_DRIFT: f64 = 1000e-6;

/// A datagram's passage from one host to the other, each time on that host's own clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Crossing {
    /// The end that it left.
    pub from: Side,
    /// When it left.
    pub sent: Timestamp,
    /// When it arrived.
    pub arrived: Timestamp,
}

impl Crossing {
    /// The path's delay, plus the arriving clock's lead.
    fn apparent_delay(&self) -> i64 {
        self.arrived.nanos_since(self.sent)
    }

    fn sender_time(&self) -> Timestamp {
        match self.from {
            Side::Sender => self.sent,
            Side::Receiver => self.arrived,
        }
    }
}

/// How the receiver's clock stands to the sender's at some moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Alignment {
    /// Nanoseconds by which the receiver's clock is ahead.
    pub offset: i64,
    /// The most that `offset` can be wrong: about half the quickest round trip, because nothing
    /// shows how that splits between the two directions. `None` while crossings are known in one
    /// direction only, when `offset` takes the path's delay for part of the clock's lead.
    pub uncertainty: Option<Duration>,
}

#[derive(Debug, Clone)]
struct Bucket {
    index: i64,
    quickest: [Option<Crossing>; 2],
}

impl Bucket {
    fn round_trip(&self) -> Option<i64> {
        let [out, back] = self.quickest;
        Some(out?.apparent_delay().saturating_add(back?.apparent_delay()))
    }
}

/// One bucket's estimate, relative to the newest so that `f64` keeps every nanosecond.
struct Point {
    time: f64,
    offset: f64,
    /// The round trip, or with one direction only, the apparent delay less the drift.
    cost: f64,
}

#[derive(Debug, Clone, Copy)]
struct Line {
    through: Timestamp,
    at: Alignment,
    drift: f64,
    /// Whether the samples alone pin the drift down to [`SETTLED_DRIFT`].
    is_settled: bool,
}

impl Line {
    fn at(&self, sender_time: Timestamp) -> Alignment {
        let drifted = self.drift * sender_time.nanos_since(self.through) as f64;
        Alignment { offset: self.at.offset.saturating_add(drifted as i64), ..self.at }
    }
}

/// Estimates offset and drift with a line through the quickest crossings of recent seconds.
#[derive(Debug, Clone, Default)]
pub struct ClockEstimator {
    buckets: VecDeque<Bucket>,
    line: Option<Line>,
    /// The latest line that rested on both directions.
    two_way: Option<Line>,
    settled_drift: Option<f64>,
}

impl ClockEstimator {
    /// Takes a sample.
    pub fn add(&mut self, crossing: Crossing) {
        let index = crossing.sender_time().nanos().div_euclid(BUCKET_NANOS);
        let place = self.buckets.binary_search_by_key(&index, |bucket| bucket.index);
        let place = place.unwrap_or_else(|place| {
            self.buckets.insert(place, Bucket { index, quickest: [None; 2] });
            place
        });
        let best = &mut self.buckets[place].quickest[crossing.from as usize];
        if best.is_none_or(|best| crossing.apparent_delay() < best.apparent_delay()) {
            *best = Some(crossing);
            if self.buckets.len() > BUCKETS {
                self.forget_oldest();
            }
            let two_way = self.fit(true);
            self.line = two_way.or_else(|| self.fit(false));
            self.two_way = two_way.or(self.two_way);
            let settled = self.line.filter(|line| line.is_settled);
            self.settled_drift = settled.map(|line| line.drift).or(self.settled_drift);
        }
    }

    /// A bucket in which the path grew longer may be quick one way only. It must not be left as
    /// the quickest, so it goes with the last one from before the change.
    fn forget_oldest(&mut self) {
        let before = self.buckets.pop_front().and_then(|bucket| bucket.round_trip());
        let during = self.buckets.front().and_then(Bucket::round_trip);
        let after = self.buckets.iter().skip(1).filter_map(Bucket::round_trip).min();
        let grew = |from: i64, to: i64| to.saturating_sub(from) > PATH_CHANGE;
        if let (Some(before), Some(during), Some(after)) = (before, during, after)
            && grew(before, during)
            && grew(during, after)
        {
            self.buckets.pop_front();
        }
    }

    /// The estimate for `sender_time`, once there is any sample.
    pub fn at(&self, sender_time: Timestamp) -> Option<Alignment> {
        Some(self.line?.at(sender_time))
    }

    /// An offset and its uncertainty from both directions, even if one has since fallen silent.
    #[doc(hidden)]
    pub fn bounded_at(&self, sender_time: Timestamp) -> Option<(i64, Duration)> {
        let line = self.two_way?;
        let Alignment { offset, uncertainty } = line.at(sender_time);
        let wander = if self.settled_drift.is_some() { SETTLED_DRIFT } else { TYPICAL_DRIFT };
        Some((offset, uncertainty?.saturating_add((sender_time - line.through).mul_f64(wander))))
    }

    /// How much faster the receiver's clock runs, as a fraction.
    pub fn drift(&self) -> Option<f64> {
        self.line.map(|line| line.drift)
    }

    /// The span of time that the estimate rests on.
    #[doc(hidden)]
    pub fn history(&self) -> Duration {
        Duration::from_nanos(BUCKET_NANOS as u64) * self.buckets.len() as u32
    }

    /// Whether `later` falls in another bucket than `earlier`, or is the quicker of the two.
    #[doc(hidden)]
    pub fn compare(earlier: &Crossing, later: &Crossing) -> Thinning {
        let bucket = |it: &Crossing| it.sender_time().nanos().div_euclid(BUCKET_NANOS);
        match (bucket(earlier) == bucket(later), later.apparent_delay() < earlier.apparent_delay())
        {
            (false, _) => Thinning::KeepBoth,
            (true, true) => Thinning::KeepLater,
            (true, false) => Thinning::KeepEarlier,
        }
    }

    /// Weighted least squares, trusting a bucket less the slower its crossings were.
    fn fit(&self, two_way: bool) -> Option<Line> {
        let estimates = self.buckets.iter().filter_map(|bucket| match bucket.quickest {
            [Some(out), Some(back)] if two_way => {
                let (there, home) = (out.apparent_delay(), back.apparent_delay());
                let time = out.sent.shifted(back.arrived.nanos_since(out.sent) / 2);
                Some((time, there / 2 - home / 2, there.saturating_add(home)))
            }
            [Some(out), _] if !two_way => Some((out.sent, out.apparent_delay(), 0)),
            [None, Some(back)] if !two_way => {
                Some((back.arrived, back.apparent_delay().saturating_neg(), 0))
            }
            _ => None,
        });
        let (through, base, _) = estimates.clone().next_back()?;
        let known_drift = self.drift().unwrap_or(0.0);
        let points = estimates.map(|(time, offset, round_trip)| {
            let (time, offset) = (time.nanos_since(through) as f64, offset as f64 - base as f64);
            let cost = if two_way { round_trip as f64 } else { offset - known_drift * time };
            Point { time, offset, cost }
        });
        let least = points.clone().map(|point| point.cost).fold(f64::INFINITY, f64::min);
        let weighted = points.map(|point| (((point.cost - least) / 2.0 + NOISE).powi(-2), point));
        let sum = |of: &dyn Fn(&Point) -> f64| -> f64 {
            weighted.clone().map(|(weight, point)| weight * of(&point)).sum()
        };
        let total = sum(&|_| 1.0);
        let (time, offset) = (sum(&|it| it.time) / total, sum(&|it| it.offset) / total);
        let (expected, within) =
            self.settled_drift.map_or((0.0, TYPICAL_DRIFT), |drift| (drift, SETTLED_DRIFT));
        let (evidence, belief) = (sum(&|it| (it.time - time).powi(2)), within.powi(-2));
        let spread = evidence + belief;
        let drift =
            (sum(&|it| (it.time - time) * (it.offset - offset)) + belief * expected) / spread;
        let drift = drift.clamp(-MAX_DRIFT, MAX_DRIFT);
        // Each bucket brackets the truth within half its round trip. To that comes the error of
        // carrying the weighted middle of the samples forward at an estimated drift.
        let bound = sum(&|it| it.cost) / total / 2.0 + NOISE - 3.0 * time / spread.sqrt();
        let uncertainty = two_way.then(|| Duration::from_nanos(bound.max(NOISE) as u64));
        let offset = base.saturating_add((offset - drift * time) as i64);
        let is_settled = evidence > SETTLED_DRIFT.powi(-2);
        Some(Line { through, at: Alignment { offset, uncertainty }, drift, is_settled })
    }
}

/// Which of two successive crossings an estimator would use.
#[derive(Debug)]
pub enum Thinning {
    /// The earlier one only.
    KeepEarlier,
    /// The later one only.
    KeepLater,
    /// Both.
    KeepBoth,
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: i64 = 1_000_000;
    const LEAD: i64 = 7_200_000 * MS;

    fn true_offset(time: i64) -> i64 {
        LEAD + time / 5000
    }

    /// Runs sixty exchanges a second between clocks that are two hours and 200 ppm apart.
    fn exchange(seconds: i64, delays: impl Fn(i64) -> (i64, Option<i64>)) -> (Alignment, i64) {
        let mut estimator = ClockEstimator::default();
        let at = Timestamp::from_nanos;
        let end = seconds * 1000 * MS;
        for time in (0..end).step_by(16_666_667) {
            let (out, back) = delays(time);
            let arrived = at(time + out + true_offset(time + out));
            estimator.add(Crossing { from: Side::Sender, sent: at(time), arrived });
            if let Some(back) = back {
                let (sent, arrived) = (at(time + true_offset(time)), at(time + back));
                estimator.add(Crossing { from: Side::Receiver, sent, arrived });
            }
        }
        let estimate = estimator.at(at(end)).unwrap();
        (estimate, estimate.offset - true_offset(end))
    }

    #[test]
    fn follows_drift_and_ignores_slow_crossings() {
        let queued = |time: i64| time / MS % 7 * 3 * MS;
        let (_, error) = exchange(30, |time| (5 * MS + queued(time), Some(5 * MS)));
        assert!(error.abs() < 30_000, "{error}");
    }

    #[test]
    fn a_longer_path_is_not_taken_for_drift() {
        let delay = |time| if time < 30_000 * MS { 5 * MS } else { 40 * MS };
        for seconds in 31..=60 {
            let (_, error) = exchange(seconds, |time| (delay(time), Some(delay(time))));
            assert!(error.abs() < 250_000, "{error} after {seconds} s");
        }
    }

    #[test]
    fn the_uncertainty_covers_a_lopsided_path() {
        let (estimate, error) = exchange(10, |_| (20 * MS, Some(0)));
        assert!(error > 9 * MS && estimate.uncertainty.unwrap().as_nanos() as i64 >= error);
    }

    #[test]
    fn one_direction_gives_the_drift_but_no_bound() {
        let (estimate, error) = exchange(60, |_| (5 * MS, None));
        assert_eq!(estimate.uncertainty, None);
        assert!((error - 5 * MS).abs() < 100_000, "{error}");
    }
}
