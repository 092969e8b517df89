use std::collections::VecDeque;
use std::time::Duration;

use tracing_flow_core::Timestamp;

/// Values within this span count as one: their highest.
const MOMENT: Duration = Duration::from_millis(200);

/// The worst that is going on now, or has happened twice lately. What happened once and is over
/// says nothing of the future.
#[derive(Debug)]
pub(crate) struct RecentPeak {
    /// How far back it looks.
    pub(crate) memory: Duration,
    /// When each moment began, and its value.
    moments: VecDeque<(Timestamp, Duration)>,
    /// The two highest crests among the moments that are over. One episode has one crest,
    /// however long it takes to build up and to pass.
    crests: [Option<Duration>; 2],
}

impl RecentPeak {
    pub(crate) fn new(memory: Duration) -> Self {
        Self { memory, moments: VecDeque::new(), crests: [None; 2] }
    }

    pub(crate) fn add(&mut self, now: Timestamp, value: Duration) {
        if let Some((_, open)) = self.moments.back_mut().filter(|it| now - it.0 < MOMENT) {
            *open = value.max(*open);
            return;
        }
        while self.moments.pop_front_if(|it| now - it.0 > self.memory).is_some() {}
        let value_at = |index: usize| self.moments.get(index).map(|moment| moment.1);
        let is_crest = |&index: &usize| {
            value_at(index.wrapping_sub(1)) <= value_at(index)
                && value_at(index) >= value_at(index + 1)
        };
        let crests = (0..self.moments.len()).filter(is_crest).filter_map(value_at);
        self.crests = crests.fold([None; 2], top_two);
        self.moments.push_back((now, value));
    }

    /// Zero before the first value.
    pub(crate) fn get(&self) -> Duration {
        let mut latest = self.moments.iter().rev().map(|moment| moment.1);
        let Some(open) = latest.next() else { return Duration::ZERO };
        let lasting = latest.next().map_or(open, |previous| previous.min(open));
        lasting.max(top_two(self.crests, open)[1].unwrap_or_default())
    }
}

fn top_two([first, second]: [Option<Duration>; 2], value: Duration) -> [Option<Duration>; 2] {
    [first.max(Some(value)), second.max(first.min(Some(value)))]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The peak after each 10 ms, where `value` gives the value at each.
    fn peaks(value: impl Fn(u64) -> u64) -> Vec<u128> {
        let ms = Duration::from_millis;
        let mut peak = RecentPeak::new(ms(5000));
        let at = |millis: u64| {
            peak.add(Timestamp::default() + ms(millis), ms(value(millis)));
            peak.get().as_millis()
        };
        (0..8000).step_by(10).map(at).collect()
    }

    #[test]
    fn one_spike_is_ignored_and_two_are_remembered_for_a_while() {
        let seen = peaks(|millis| if [1000, 1010, 3000].contains(&millis) { 90 } else { 5 });
        assert_eq!([seen[0], seen[299], seen[300], seen[590], seen[640]], [5, 5, 90, 90, 5]);
    }

    #[test]
    fn one_long_episode_counts_only_while_it_lasts() {
        let seen = peaks(|millis| 500u64.saturating_sub(millis.abs_diff(2000)).max(5));
        assert!(seen[200] > 400 && seen[290] == 5, "{} {}", seen[200], seen[290]);
    }
}
