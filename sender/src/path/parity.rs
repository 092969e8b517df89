//! How much parity a frame needs, given the path's random loss.

use super::loss::Tally;

/// The share of frames that may need a round trip to repair. One that does also holds up the
/// next, so this keeps the 99th percentile clear of them with room for a wrong estimate.
const UNPROTECTED_FRAMES: f64 = 0.002;

/// Longer frames are protected in proportion, which errs on the safe side and bounds the work.
const MAX_MODELLED: usize = 64;

/// How many parity packets a frame of `packets` should have: at most half as many again, but up
/// to three for the smallest frames.
pub(super) fn parity_for(packets: usize, loss: Tally) -> usize {
    // One loss is no pattern.
    if loss.lost < 1.5 {
        return 0;
    }
    let share = loss.share().min(0.5);
    let burst = (loss.lost / loss.runs.max(1.0)).max(1.0);
    let modelled = packets.min(MAX_MODELLED);
    let most = (modelled / 2).max(3);
    let enough = |&parity: &usize| {
        chance_of_more_lost(modelled + parity, parity, share, burst) <= UNPROTECTED_FRAMES
    };
    ((0..most).find(enough).unwrap_or(most) * packets).div_ceil(modelled)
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

    #[test]
    fn independent_losses_follow_the_binomial_law() {
        let at_most_one = 0.95f64.powi(10) + 10.0 * 0.05 * 0.95f64.powi(9);
        assert!((chance_of_more_lost(10, 1, 0.05, 1.0) - (1.0 - at_most_one)).abs() < 1e-12);
    }

    #[test]
    fn parity_follows_loss_bursts_and_size() {
        let seen = |lost, runs| Tally { packets: 1000.0, lost, runs };
        assert_eq!(parity_for(12, seen(0.0, 0.0)), 0);
        assert_eq!(parity_for(12, seen(10.0, 10.0)), 2);
        assert_eq!(parity_for(12, seen(50.0, 48.0)), 4);
        assert_eq!(parity_for(12, seen(20.0, 5.0)), 6);
        assert_eq!(parity_for(1, seen(50.0, 48.0)), 2);
        assert!(parity_for(640, seen(50.0, 48.0)) <= 110);
    }
}
