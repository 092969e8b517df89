use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Bottleneck;
use crate::Timestamp;

/// What one direction of a network does to datagrams. The default does nothing.
///
/// Chances and shares are fractions from 0 to 1.
#[derive(Debug, Clone, Default)]
pub struct Conditions {
    /// The least time that a datagram takes.
    pub delay: Duration,
    /// The most that is added to that, evenly at random. It keeps datagrams in order.
    pub jitter: Duration,
    /// The share of datagrams lost.
    pub loss: f64,
    /// How many are lost in a row, on average. At 1 or less, each is lost independently.
    pub burst: f64,
    /// The chance that a datagram is held back, and overtaken.
    pub reorder: f64,
    /// The most that it is then held back by.
    pub reorder_by: Duration,
    /// The chance that a datagram arrives twice.
    pub duplicate: f64,
    /// A slow hop on the way.
    pub bottleneck: Option<Bottleneck>,
    /// Datagrams larger than this vanish.
    pub max_datagram: Option<usize>,
    /// Datagrams sent during these times vanish.
    pub outages: Vec<Range<Timestamp>>,
    /// Datagrams due during these times arrive at their end, as when Wi-Fi scans.
    pub holds: Vec<Range<Timestamp>>,
}

/// What has entered a [`Path`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PathStats {
    /// Datagrams sent.
    pub datagrams: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Those that will never arrive.
    pub lost: u64,
}

/// Decides from its bytes whether a datagram is lost.
type Filter = Box<dyn FnMut(&[u8]) -> bool + Send>;

/// One direction of a network, with the datagrams that are on it.
pub struct Path {
    /// What it does to datagrams that are sent from now on.
    pub conditions: Conditions,
    random: Xoshiro256PlusPlus,
    filter: Option<Filter>,
    in_burst: bool,
    latest_in_order: Timestamp,
    under_way: BinaryHeap<Reverse<(Timestamp, u64, Vec<u8>)>>,
    stats: PathStats,
}

impl Path {
    /// A path whose every chance follows from `seed`.
    pub fn new(conditions: Conditions, seed: u64) -> Self {
        Self {
            conditions,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            filter: None,
            in_burst: false,
            latest_in_order: Timestamp::MIN,
            under_way: BinaryHeap::new(),
            stats: PathStats::default(),
        }
    }

    /// Shows `is_lost` every datagram, and also loses those that it picks.
    pub fn lose_where(&mut self, is_lost: impl FnMut(&[u8]) -> bool + Send + 'static) {
        self.filter = Some(Box::new(is_lost));
    }

    /// What has entered it so far.
    pub fn stats(&self) -> PathStats {
        self.stats
    }

    /// Puts `datagram` on its way.
    pub fn send(&mut self, now: Timestamp, datagram: &[u8]) {
        self.stats.datagrams += 1;
        self.stats.bytes += datagram.len() as u64;
        let Some(departure) = self.depart(now, datagram) else {
            self.stats.lost += 1;
            return;
        };
        let Conditions { delay, jitter, reorder, reorder_by, duplicate, .. } = self.conditions;
        let mut arrival = (departure + delay + self.up_to(jitter)).max(self.latest_in_order);
        if let Some(hold) = self.conditions.holds.iter().find(|hold| hold.contains(&arrival)) {
            arrival = hold.end;
        }
        self.latest_in_order = arrival;
        for _ in 0..=u8::from(self.happens(duplicate)) {
            let held = if self.happens(reorder) { self.up_to(reorder_by) } else { Duration::ZERO };
            self.under_way.push(Reverse((arrival + held, self.stats.datagrams, datagram.into())));
        }
    }

    /// When the next datagram arrives.
    pub(crate) fn next_arrival(&self) -> Option<Timestamp> {
        self.under_way.peek().map(|Reverse((arrival, ..))| *arrival)
    }

    /// The next datagram that has arrived by `now`.
    pub(crate) fn take_arrived(&mut self, now: Timestamp) -> Option<Vec<u8>> {
        self.next_arrival().filter(|&arrival| arrival <= now)?;
        self.under_way.pop().map(|Reverse((.., datagram))| datagram)
    }

    /// When the datagram clears the bottleneck, if it survives.
    fn depart(&mut self, now: Timestamp, datagram: &[u8]) -> Option<Timestamp> {
        let Conditions { loss, burst, max_datagram, .. } = self.conditions;
        // Gilbert's model: two states, of which one loses everything.
        self.in_burst = match self.in_burst {
            _ if burst <= 1.0 || loss >= 1.0 => self.happens(loss),
            true => !self.happens(1.0 / burst),
            false => self.happens(loss / burst / (1.0 - loss)),
        };
        let picked = self.filter.as_mut().is_some_and(|is_lost| is_lost(datagram));
        let too_large = max_datagram.is_some_and(|max| datagram.len() > max);
        if picked || too_large || self.conditions.outages.iter().any(|it| it.contains(&now)) {
            return None;
        }
        let departure = match &self.conditions.bottleneck {
            Some(bottleneck) => bottleneck.admit(now, datagram.len())?,
            None => now,
        };
        (!self.in_burst).then_some(departure)
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.random::<f64>() < chance
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        if most.is_zero() { most } else { most.mul_f64(self.random.random()) }
    }
}

impl std::fmt::Debug for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Path").field("conditions", &self.conditions).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Sends a numbered datagram every millisecond, and returns the numbers as they arrive.
    fn arrivals(conditions: Conditions, seed: u64) -> Vec<u32> {
        let mut path = Path::new(conditions, seed);
        for number in 0..100_000u32 {
            path.send(Timestamp::default() + MS * number, &number.to_be_bytes());
        }
        let arrived = std::iter::from_fn(|| path.take_arrived(Timestamp::MAX));
        arrived.map(|bytes| u32::from_be_bytes(bytes.try_into().unwrap())).collect()
    }

    #[test]
    fn loss_has_the_share_and_the_bursts_asked_for() {
        let arrived = arrivals(Conditions { loss: 0.05, burst: 4.0, ..Conditions::default() }, 1);
        let lost = 100_000 - arrived.len();
        let bursts = arrived.windows(2).filter(|pair| pair[1] > pair[0] + 1).count();
        assert!((4500..5500).contains(&lost), "{lost}");
        assert!((3.7..4.3).contains(&(lost as f64 / bursts as f64)), "{bursts}");
    }

    #[test]
    fn jitter_keeps_order_and_reordering_does_not() {
        let jittery = Conditions { jitter: 30 * MS, ..Conditions::default() };
        assert!(arrivals(jittery, 1).is_sorted());
        let shuffled = Conditions { reorder: 0.01, reorder_by: 9 * MS, ..Conditions::default() };
        assert!(!arrivals(shuffled, 1).is_sorted());
    }

    #[test]
    fn the_seed_decides_everything() {
        let faulty = Conditions { loss: 0.1, duplicate: 0.1, ..Conditions::default() };
        assert_eq!(arrivals(faulty.clone(), 7), arrivals(faulty.clone(), 7));
        assert_ne!(arrivals(faulty.clone(), 7), arrivals(faulty, 8));
    }
}
