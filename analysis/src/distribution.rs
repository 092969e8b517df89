//! Distributions in bounded memory, and their summaries.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::units::rounded;

/// Values are counted in thousandths: microseconds, where they are milliseconds.
const STEPS: f64 = 1e3;

/// Percentiles saturate here, at twelve days of milliseconds. The mean and the extremes do not.
const LARGEST: u64 = 1 << 40;

/// A summary of values whose high end matters. Percentiles are right to 0.1%, or to 0.001.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Distribution {
    /// How many values there were: at least one.
    pub count: u64,
    /// Their mean.
    pub mean: f64,
    /// Their median.
    pub p50: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The largest.
    pub max: f64,
}

/// A summary of values that may be negative, and of which both ends matter.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spread {
    /// How many values there were: at least one.
    pub count: u64,
    /// Their mean.
    pub mean: f64,
    /// The smallest.
    pub min: f64,
    /// The 5th percentile.
    pub p5: f64,
    /// Their median.
    pub p50: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The largest.
    pub max: f64,
}

/// The count, sum and extremes of some values.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moments {
    pub(crate) count: u64,
    sum: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Default for Moments {
    fn default() -> Self {
        Self { count: 0, sum: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY }
    }
}

impl Moments {
    pub(crate) fn add(&mut self, value: f64) {
        self.count += 1;
        self.sum += value;
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
    }

    pub(crate) fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| rounded(self.sum / self.count as f64))
    }
}

/// Takes any number of values.
#[derive(Debug, Clone, Default)]
pub(crate) struct Samples {
    moments: Moments,
    /// The sizes of those below zero, and of the others.
    negative: Option<Histogram<u64>>,
    positive: Option<Histogram<u64>>,
}

impl Samples {
    pub(crate) fn add(&mut self, value: f64) {
        self.moments.add(value);
        let half = if value < 0.0 { &mut self.negative } else { &mut self.positive };
        let half = half.get_or_insert_with(|| Histogram::new(3).expect("3 digits are supported"));
        let steps = ((value.abs() * STEPS + 0.5) as u64).min(LARGEST);
        half.record(steps).expect("the histogram grows as far as LARGEST");
    }

    /// These values, with as many zeros as make `count` in all. `None` if there are none.
    pub(crate) fn padded_to(&self, count: u64) -> Option<Self> {
        let (mut padded, zeros) = (self.clone(), count.saturating_sub(self.moments.count));
        padded.positive.as_mut()?.record_n(0, zeros).expect("zero is in range");
        padded.moments.count += zeros;
        padded.moments.min = if zeros > 0 { 0.0 } else { self.moments.min };
        Some(padded)
    }

    /// The value of nearest rank. There must be some.
    pub(crate) fn quantile(&self, quantile: f64) -> f64 {
        let Moments { count, min, max, .. } = self.moments;
        let rank = ((quantile * count as f64).ceil() as u64).clamp(1, count);
        let nth = |half: &Option<Histogram<u64>>, rank: u64| {
            half.as_ref().map_or(0.0, |half| {
                let value = half.value_at_quantile((rank as f64 - 0.5) / half.len() as f64);
                half.median_equivalent(value) as f64 / STEPS
            })
        };
        let negatives = self.negative.as_ref().map_or(0, Histogram::len);
        let value = match rank <= negatives {
            true => -nth(&self.negative, negatives + 1 - rank),
            false => nth(&self.positive, rank - negatives),
        };
        rounded(value.clamp(min, max))
    }

    pub(crate) fn distribution(&self) -> Option<Distribution> {
        let (mean, Moments { count, max, .. }) = (self.moments.mean()?, self.moments);
        let [p50, p95, p99] = [0.5, 0.95, 0.99].map(|quantile| self.quantile(quantile));
        Some(Distribution { count, mean, p50, p95, p99, max: rounded(max) })
    }

    pub(crate) fn spread(&self) -> Option<Spread> {
        let Distribution { count, mean, p50, p95, max, .. } = self.distribution()?;
        let (min, p5) = (rounded(self.moments.min), self.quantile(0.05));
        Some(Spread { count, mean, min, p5, p50, p95, max })
    }

    /// Each distinct value that is not negative, with how often it came.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (f64, u64)> {
        let recorded = self.positive.iter().flat_map(Histogram::iter_recorded);
        recorded.map(|it| (it.value_iterated_to() as f64 / STEPS, it.count_at_value()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(values: impl IntoIterator<Item = f64>) -> Samples {
        let mut samples = Samples::default();
        values.into_iter().for_each(|value| samples.add(value));
        samples
    }

    #[test]
    fn nothing_measured_has_no_summary() {
        assert_eq!(samples([]).distribution(), None);
    }

    #[test]
    fn percentiles_are_of_nearest_rank_on_both_sides_of_zero() {
        let spread = samples((-29..=70).map(|it| f64::from(it) / 100.0)).spread().unwrap();
        let Spread { min, p5, p50, p95, max, mean, .. } = spread;
        assert_eq!([min, p5, p50, p95, max, mean], [-0.29, -0.25, 0.2, 0.65, 0.7, 0.205]);
    }

    #[test]
    fn an_absurd_value_keeps_its_place_as_the_maximum() {
        let summary = samples([1.0, 1.0, 9e12]).distribution().unwrap();
        assert_eq!((summary.p50, summary.max), (1.0, 9e12));
    }
}
