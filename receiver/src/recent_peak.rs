use std::collections::VecDeque;
use std::time::Duration;

use tracing_flow::Timestamp;

/// What happens within this span is one incident.
const INCIDENT: Duration = Duration::from_millis(200);

/// The worst that has happened twice lately. What happened once says nothing of the future, and
/// is over by the time anything could be done about it.
#[derive(Debug)]
pub(crate) struct RecentPeak {
    /// How far back it looks.
    pub(crate) memory: Duration,
    /// When each incident began, and its peak.
    incidents: VecDeque<(Timestamp, Duration)>,
    /// The two highest peaks, the open incident's left out.
    highest: [Option<Duration>; 2],
}

impl RecentPeak {
    pub(crate) fn new(memory: Duration) -> Self {
        Self { memory, incidents: VecDeque::new(), highest: [None; 2] }
    }

    pub(crate) fn add(&mut self, now: Timestamp, value: Duration) {
        if let Some((_, peak)) = self.incidents.back_mut().filter(|it| now - it.0 < INCIDENT) {
            *peak = value.max(*peak);
            return;
        }
        while self.incidents.pop_front_if(|it| now - it.0 > self.memory).is_some() {}
        self.highest = self.incidents.iter().fold([None; 2], |two, it| top_two(two, it.1));
        self.incidents.push_back((now, value));
    }

    /// Zero before the first value.
    pub(crate) fn get(&self) -> Duration {
        let Some(&(_, open)) = self.incidents.back() else { return Duration::ZERO };
        top_two(self.highest, open)[1].unwrap_or(open)
    }
}

fn top_two([first, second]: [Option<Duration>; 2], value: Duration) -> [Option<Duration>; 2] {
    [first.max(Some(value)), second.max(first.min(Some(value)))]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_spike_is_ignored_and_two_are_remembered_for_a_while() {
        let ms = Duration::from_millis;
        let mut peak = RecentPeak::new(ms(5000));
        let mut at = |millis: u64| {
            let spike = [1000, 1010, 3000].contains(&millis);
            peak.add(Timestamp::default() + ms(millis), ms(if spike { 90 } else { 5 }));
            peak.get().as_millis()
        };
        let seen: Vec<_> = (0..8000).step_by(10).map(&mut at).collect();
        assert_eq!([seen[0], seen[299], seen[300], seen[590], seen[640]], [5, 5, 90, 90, 5]);
    }
}
