/// Two seconds at 60 fps: a stall must last over a second before it passes for normal.
const WINDOW: usize = 127;

/// A full window's median moves slowly, so it is found anew only this often.
const REFRESH_EVERY: usize = 32;

/// What is normal of late: the median of the most recent values.
#[derive(Debug, Clone, Default)]
pub(crate) struct Norm {
    recent: Vec<f64>,
    added: usize,
    median: f64,
}

impl Norm {
    /// As if `count` zeros had been added.
    pub(crate) fn of_zeros(count: usize) -> Self {
        Self { recent: vec![0.0; count.min(WINDOW)], added: count, median: 0.0 }
    }

    pub(crate) fn count(&self) -> usize {
        self.added
    }

    /// The least of the most recent values.
    pub(crate) fn least(&self) -> f64 {
        self.recent.iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub(crate) fn add(&mut self, value: f64) {
        match self.recent.get_mut(self.added % WINDOW) {
            Some(oldest) => *oldest = value,
            None => self.recent.push(value),
        }
        self.added += 1;
        if self.added < REFRESH_EVERY || self.added.is_multiple_of(REFRESH_EVERY) {
            let mut copy = [0.0; WINDOW];
            let copy = &mut copy[..self.recent.len()];
            copy.copy_from_slice(&self.recent);
            self.median = *copy.select_nth_unstable_by((copy.len() - 1) / 2, f64::total_cmp).1;
        }
    }

    pub(crate) fn get(&self) -> Option<f64> {
        (self.added > 0).then_some(self.median)
    }

    /// The mean of the values near the median. In whole milliseconds, 60 fps has a median of 17.
    pub(crate) fn refined(&self) -> Option<f64> {
        let median = self.get()?;
        let near = self.recent.iter().filter(|value| (**value - median).abs() <= median / 8.0);
        let (sum, count) = near.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
        Some(if count > 0.0 { sum / count } else { median })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_not_normal_but_a_lasting_change_becomes_so() {
        let mut norm = Norm::default();
        (0..200).for_each(|_| norm.add(3.0));
        (0..50).for_each(|_| norm.add(90.0));
        assert_eq!(norm.get(), Some(3.0));
        (0..50).for_each(|_| norm.add(90.0));
        assert_eq!(norm.get(), Some(90.0));
    }
}
