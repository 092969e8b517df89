use std::collections::BTreeMap;
use std::time::Duration;

/// Gaps that agree in this many leading bits are counted together.
const PRECISION: u32 = 7;

/// The gaps between a stream's frames.
#[derive(Default)]
pub(super) struct Cadence {
    previous: Option<i64>,
    /// By rounded length, how many there were and their exact sum, in nanoseconds.
    gaps: BTreeMap<u64, (u64, u64)>,
}

impl Cadence {
    pub(super) fn add(&mut self, nanos: i64) {
        if let Some(previous) = self.previous.replace(nanos) {
            let gap = nanos.abs_diff(previous);
            let dropped = (u64::BITS - gap.leading_zeros()).saturating_sub(PRECISION);
            let (count, sum) = self.gaps.entry(gap >> dropped << dropped).or_default();
            (*count, *sum) = (*count + 1, sum.saturating_add(gap));
        }
    }

    /// The median gap, refined by the mean of those near it: in whole milliseconds, 60 fps has a
    /// median of 17.
    pub(super) fn interval(&self) -> Option<Duration> {
        let (all, mut shorter) = (self.gaps.values().map(|(count, _)| count).sum::<u64>(), 0);
        let (&median, _) = self.gaps.iter().find(|(_, (count, _))| {
            shorter += count;
            2 * shorter >= all
        })?;
        let near = self.gaps.range(median - median / 8..=median.saturating_add(median / 8));
        let (count, sum) = near.fold((0, 0u64), |(count, sum), (_, more)| {
            (count + more.0, sum.saturating_add(more.1))
        });
        (sum > 0).then(|| Duration::from_nanos(sum / count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_milliseconds_and_a_freeze_still_give_sixty_a_second() {
        let mut cadence = Cadence::default();
        let frames = (0..=300).chain(600..=900);
        frames.for_each(|frame| cadence.add(frame * 1000 / 60 * 1_000_000));
        assert_eq!(cadence.interval(), Some(Duration::from_secs(1) / 60));
    }
}
