use std::ops::Range;

/// A labelled place on an axis.
pub(super) struct Tick {
    /// From 0 to 100.
    pub(super) at: String,
    pub(super) label: String,
}

/// Maps values onto 0 to 100.
pub(super) struct Axis {
    range: Range<f64>,
    step: f64,
}

impl Axis {
    /// An axis over exactly `range`, with at most about `ticks` round values marked.
    pub(super) fn over(range: Range<f64>, ticks: f64) -> Self {
        let range = range.start..range.end.max(range.start + 1e-3);
        let rough = ((range.end - range.start) / ticks).max(1e-6);
        let decade = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|it| it * decade >= rough).unwrap_or(10.0);
        Self { range, step: step * decade }
    }

    /// An axis from zero to a round value of at least `most`.
    pub(super) fn up_to(most: f64) -> Self {
        let Self { range, step } = Self::over(0.0..most, 5.0);
        Self { range: 0.0..(range.end / step).ceil() * step, step }
    }

    pub(super) fn place(&self, value: f64) -> f64 {
        ((value - self.range.start) / (self.range.end - self.range.start) * 100.0).clamp(0.0, 100.0)
    }

    pub(super) fn ticks(&self, unit: &str) -> Vec<Tick> {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        let first = (self.range.start / self.step - 1e-9).ceil();
        let values = (0..20).map(|count| (first + f64::from(count)) * self.step);
        let tick = |value: f64| Tick {
            at: format!("{:.2}", self.place(value)),
            label: format!("{value:.decimals$}{unit}"),
        };
        values.take_while(|value| *value <= self.range.end + self.step * 1e-6).map(tick).collect()
    }
}
