//! The delay that the path would have without our own queue.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use tracing_flow_core::Timestamp;

/// The least of some values over a sliding window, kept as the least of each slot of time.
#[derive(Debug)]
struct WindowedMin {
    slot: Duration,
    len: usize,
    slots: VecDeque<(Timestamp, i64)>,
    min: Option<i64>,
}

impl WindowedMin {
    fn new(slot: Duration, len: usize) -> Self {
        Self { slot, len, slots: VecDeque::new(), min: None }
    }

    /// Returns whether `value` began a new slot. Slots without a value do not count, so a silence
    /// makes it forget nothing.
    fn add(&mut self, now: Timestamp, value: i64) -> bool {
        if let Some((_, least)) = self.slots.back_mut().filter(|slot| now - slot.0 < self.slot) {
            *least = value.min(*least);
            self.min = self.min.min(Some(value));
            return false;
        }
        self.slots.push_back((now, value));
        self.keep(self.len);
        true
    }

    fn keep(&mut self, len: usize) {
        self.slots.drain(..self.slots.len().saturating_sub(len));
        self.min = self.slots.iter().map(|slot| slot.1).min();
    }
}

/// The most that a delay reaches in every recent slot of time.
#[derive(Debug)]
struct Recurring {
    /// Negated, so that each slot holds its longest.
    delays: WindowedMin,
    value: Duration,
}

impl Recurring {
    fn new() -> Self {
        Self { delays: WindowedMin::new(RECENT.0, RECENT.1), value: Duration::ZERO }
    }

    fn add(&mut self, now: Timestamp, delay: Duration) {
        if self.delays.add(now, -(delay.as_nanos() as i64)) && self.delays.slots.len() > 2 {
            self.value = nanos(self.delays.slots.iter().rev().skip(1).map(|slot| -slot.1).min());
        }
    }

    fn get(&self) -> Duration {
        self.value
    }
}

/// The sender drains its own queue within this many slots, so what lasts longer is not its own.
const RECENT: (Duration, usize) = (Duration::from_millis(250), 8);

/// A download can keep a deep queue from draining for this long.
const LASTING: (Duration, usize) = (Duration::from_secs(1), 300);

/// Other flows' queues grow and shrink. A delay that stays within this for so many slots is the
/// path's own, as after a change of route.
const STEADY: (Duration, usize) = (Duration::from_millis(2), 6);

/// The bounds of the wait that is taken for jitter, and the most that other flows' queue adds.
const JITTER: RangeInclusive<Duration> = Duration::from_millis(18)..=Duration::from_millis(65);
const MAX_QUEUE_SWING: Duration = Duration::from_millis(100);

/// The bounds of how late feedback may be. The least is a little over the time for which a receiver
/// may hold it back.
const FEEDBACK_SLACK: RangeInclusive<Duration> =
    Duration::from_millis(25)..=Duration::from_millis(70);

/// Parts a packet's delay into the path's own, other flows' standing queue, and our wait.
#[derive(Debug)]
pub(super) struct BaseDelay {
    /// In nanoseconds, with the two clocks' offset.
    one_way: WindowedMin,
    /// Round trips less our wait. Unlike one-way delays, they do not drift with the clocks.
    recent: WindowedMin,
    lasting: WindowedMin,
    head_waits: Recurring,
    feedback_delays: Recurring,
}

impl Default for BaseDelay {
    fn default() -> Self {
        Self {
            one_way: WindowedMin::new(RECENT.0, RECENT.1),
            recent: WindowedMin::new(RECENT.0, RECENT.1),
            head_waits: Recurring::new(),
            feedback_delays: Recurring::new(),
            lasting: WindowedMin::new(LASTING.0, LASTING.1),
        }
    }
}

impl BaseDelay {
    /// Takes a packet that was `sent`, `arrived` by the receiver's clock, and is heard of `now`.
    /// Returns how much longer it took than the quickest of late.
    pub(super) fn add(&mut self, now: Timestamp, sent: Timestamp, arrived: Timestamp) -> Duration {
        self.one_way.add(now, arrived.nanos_since(sent));
        let wait = arrived - self.earliest_arrival(sent);
        let round_trip = (now - sent).saturating_sub(wait).as_nanos() as i64;
        self.recent.add(now, round_trip);
        if self.lasting.add(now, self.recent.min.unwrap_or(0) + wait.as_nanos() as i64)
            && self.is_steady()
        {
            self.lasting.keep(STEADY.1);
        }
        wait
    }

    /// Takes the wait of a train's head, and when the oldest packet that is heard of `now` was sent,
    /// plus the time for which the receiver may have held its feedback back.
    pub(super) fn add_swings(
        &mut self,
        now: Timestamp,
        head: Option<Duration>,
        oldest: Option<Timestamp>,
    ) {
        head.inspect(|&wait| self.head_waits.add(now, wait));
        let round_trip = nanos(self.recent.min);
        oldest.inspect(|&sent| self.feedback_delays.add(now, now - (sent + round_trip)));
    }

    /// How much later than a round trip feedback may come, with nothing wrong.
    pub(super) fn feedback_slack(&self) -> Duration {
        self.feedback_delays.get().clamp(*FEEDBACK_SLACK.start(), *FEEDBACK_SLACK.end())
    }

    /// The wait that trains' heads meet again and again, whatever the sender does.
    pub(super) fn recurring_wait(&self) -> Duration {
        self.head_waits.get()
    }

    /// Whether packets meet more than the least jitter again and again.
    pub(super) fn is_jittery(&self) -> bool {
        self.recurring_wait() > *JITTER.start()
    }

    /// The wait that says nothing of our own load.
    pub(super) fn jitter(&self) -> Duration {
        let own = self.recurring_wait().clamp(*JITTER.start(), *JITTER.end());
        own + self.standing_queue().min(MAX_QUEUE_SWING)
    }

    fn is_steady(&self) -> bool {
        let latest = || self.lasting.slots.iter().rev().take(STEADY.1).map(|slot| slot.1);
        nanos(latest().max().zip(latest().min()).map(|(most, least)| most - least)) < STEADY.0
    }

    /// When a packet that was `sent` would arrive, by the receiver's clock, if it did not wait.
    pub(super) fn earliest_arrival(&self, sent: Timestamp) -> Timestamp {
        sent.shifted(self.one_way.min.unwrap_or(0))
    }

    /// The least time until a packet is heard of.
    pub(super) fn round_trip(&self) -> Option<Duration> {
        self.recent.min.is_some().then(|| nanos(self.recent.min))
    }

    /// The queue that stays although we yield.
    pub(super) fn standing_queue(&self) -> Duration {
        nanos(self.recent.min).saturating_sub(nanos(self.lasting.min))
    }
}

fn nanos(value: Option<i64>) -> Duration {
    Duration::from_nanos(value.unwrap_or(0).max(0) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// The standing queue after a minute in which a packet at each second meets `extra` delay.
    fn standing(extra: impl Fn(u32) -> Duration) -> Duration {
        let mut base = BaseDelay::default();
        for tick in 0..6000 {
            let sent = Timestamp::default() + 10 * MS * tick;
            let arrived =
                sent + 10 * MS + if tick > 500 { extra(tick / 100) } else { Duration::ZERO };
            base.add(arrived + 10 * MS, sent, arrived.shifted(1 << 40));
        }
        base.standing_queue()
    }

    #[test]
    fn a_longer_route_is_no_queue_and_a_downloads_sawtooth_is() {
        assert_eq!(standing(|_| 35 * MS), Duration::ZERO);
        assert!(standing(|second| 200 * MS + 2 * MS * (second % 40)) > 200 * MS);
    }
}
