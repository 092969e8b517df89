use std::time::Duration;

use tracing_flow::Timestamp;

/// Old evidence fades over this many packets, which pins 5% loss to within half a point,
const MEMORY_PACKETS: f64 = 2500.0;

/// or over this long, whichever comes first.
const MEMORY: Duration = Duration::from_secs(8);

/// The share of frames that may need a round trip to repair. One that does also holds up the
/// next, so this keeps the 99th percentile clear of them with room for a wrong estimate.
const UNPROTECTED_FRAMES: f64 = 0.002;

/// Longer frames are protected in proportion, which errs on the safe side and bounds the work.
const MAX_MODELLED: usize = 64;

/// A receiver's running totals for one stream.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LossCounts {
    pub(crate) expected: u32,
    pub(crate) lost: i32,
    pub(crate) runs: u32,
}

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    expected: f64,
    lost: f64,
    runs: f64,
}

impl Tally {
    fn add(&mut self, fade: f64, more: Self) {
        self.expected = self.expected * fade + more.expected;
        self.lost = (self.lost * fade + more.lost).max(0.0);
        self.runs = (self.runs * fade + more.runs).max(0.0);
    }
}

/// How much the path loses and in what bursts, and how much parity that calls for.
#[derive(Debug, Default)]
pub(crate) struct Loss {
    all: Tally,
    /// Without what congestion lost: more parity would only make that worse.
    random: Tally,
    updated: Option<Timestamp>,
}

impl Loss {
    /// Takes the change in a stream's totals. Returns the packets expected and lost in it.
    pub(crate) fn add(
        &mut self,
        now: Timestamp,
        (before, after): (LossCounts, LossCounts),
        congested: bool,
    ) -> (f64, f64) {
        let expected = f64::from((after.expected.wrapping_sub(before.expected) as i32).max(0));
        let lost = f64::from(after.lost.wrapping_sub(before.lost)).min(expected);
        let runs = f64::from(after.runs.wrapping_sub(before.runs) as i32);
        let elapsed = now - self.updated.replace(now).unwrap_or(now);
        let fade = (-(expected / MEMORY_PACKETS).max(elapsed.div_duration_f64(MEMORY))).exp();
        self.all.add(fade, Tally { expected, lost, runs });
        let (random_lost, runs) = if congested { (0.0, 0.0) } else { (lost, runs) };
        self.random.add(fade, Tally { expected, lost: random_lost, runs });
        (expected, lost)
    }

    /// The share of packets lost lately.
    pub(crate) fn share(&self) -> Option<f64> {
        (self.all.expected > 0.0).then(|| (self.all.lost / self.all.expected).min(1.0))
    }

    /// How many parity packets a frame of `packets` should have: at most half as many again, but
    /// up to three for the smallest frames.
    pub(crate) fn parity_for(&self, packets: usize) -> usize {
        let Tally { expected, lost, runs } = self.random;
        // One loss is no pattern.
        if lost < 1.5 {
            return 0;
        }
        let share = (lost / expected.max(100.0)).min(0.5);
        let burst = (lost / runs.max(1.0)).max(1.0);
        let modelled = packets.min(MAX_MODELLED);
        let most = (modelled / 2).max(3);
        let enough = |&parity: &usize| {
            chance_of_more_lost(modelled + parity, parity, share, burst) <= UNPROTECTED_FRAMES
        };
        ((0..most).find(enough).unwrap_or(most) * packets).div_ceil(modelled)
    }
}

/// The chance that more than `bearable` of `packets` are lost, where `share` of all packets are,
/// in runs of `burst` on average (Gilbert's model).
fn chance_of_more_lost(packets: usize, bearable: usize, share: f64, burst: f64) -> f64 {
    let after_loss = (1.0 - 1.0 / burst).max(share);
    let after_arrival = share * (1.0 - after_loss) / (1.0 - share);
    // By the number lost so far, the chances that the latest packet arrived and that it did not.
    let mut chances = [(0.0, 0.0); MAX_MODELLED / 2 + 1];
    chances[0] = (1.0 - share, share);
    for _ in 0..packets {
        let mut one_more = 0.0;
        for chance in &mut chances[..=bearable] {
            let lose = chance.0 * after_arrival + chance.1 * after_loss;
            *chance = (chance.0 + chance.1 - lose, std::mem::replace(&mut one_more, lose));
        }
    }
    1.0 - chances[..=bearable].iter().map(|chance| chance.0 + chance.1).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(lost: i32, runs: u32, congested: bool) -> Loss {
        let (mut loss, after) = (Loss::default(), LossCounts { expected: 1000, lost, runs });
        loss.add(Timestamp::default(), (LossCounts::default(), after), congested);
        loss
    }

    #[test]
    fn independent_losses_follow_the_binomial_law() {
        let at_most_one = 0.95f64.powi(10) + 10.0 * 0.05 * 0.95f64.powi(9);
        assert!((chance_of_more_lost(10, 1, 0.05, 1.0) - (1.0 - at_most_one)).abs() < 1e-12);
    }

    #[test]
    fn parity_follows_loss_bursts_and_size() {
        assert_eq!(seen(0, 0, false).parity_for(12), 0);
        assert_eq!(seen(10, 10, false).parity_for(12), 2);
        assert_eq!(seen(50, 48, false).parity_for(12), 4);
        assert_eq!(seen(20, 5, false).parity_for(12), 6);
        assert_eq!(seen(50, 48, false).parity_for(1), 2);
        assert!(seen(50, 48, false).parity_for(640) <= 110);
    }

    #[test]
    fn congestion_gets_no_parity() {
        let loss = seen(100, 30, true);
        assert_eq!((loss.share(), loss.parity_for(12)), (Some(0.1), 0));
    }
}
