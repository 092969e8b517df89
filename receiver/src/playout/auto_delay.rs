use std::ops::RangeInclusive;
use std::time::Duration;

use tracing_flow_core::Timestamp;

use super::price::Price;
use crate::recent_peak::RecentPeak;

/// Added to what frames are seen to need, so that a new record by a hair changes nothing.
const MARGIN: Duration = Duration::from_millis(2);

/// The delay stays put while it is no more than this, or a tenth, above its target.
const DEAD_BAND: Duration = Duration::from_millis(2);

/// It shrinks by at least this in a second. Playing half a percent fast goes unnoticed.
const SHRINK: Duration = Duration::from_millis(5);

/// An excess beyond this does more harm than hurrying, and halves in under two seconds.
const GLARING: Duration = Duration::from_millis(100);

/// How long lateness is remembered. It doubles each time that forgetting proves a mistake.
const MEMORY: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(80);

/// Growing this much, this soon after shrinking, is such a proof.
const RELAPSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(20));

/// The lowest playout delay that keeps playout smooth: quick to grow, and slow to shrink.
#[derive(Debug)]
pub(super) struct AutoDelay {
    bounds: RangeInclusive<Duration>,
    needs: RecentPeak,
    price: Price,
    delay: Duration,
    updated: Timestamp,
    shrinking: bool,
    /// The highest delay since the last relapse, and when it was last shrinking from that.
    shrunk_from: (Duration, Timestamp),
    memory_changed: Timestamp,
}

impl AutoDelay {
    pub(super) fn new(bounds: RangeInclusive<Duration>) -> Self {
        Self {
            delay: *bounds.start(),
            bounds,
            needs: RecentPeak::new(*MEMORY.start()),
            price: Price::default(),
            updated: Timestamp::MAX,
            shrinking: false,
            shrunk_from: (Duration::ZERO, Timestamp::MIN),
            memory_changed: Timestamp::MIN,
        }
    }

    pub(super) fn get(&self) -> Duration {
        self.delay
    }

    /// Takes the delay with which a frame would just have been on time.
    pub(super) fn observe(&mut self, now: Timestamp, need: Duration) {
        self.needs.add(now, need);
        self.price.add(now, need);
        let elapsed = (now - std::mem::replace(&mut self.updated, now)).min(Duration::from_secs(1));
        let need = self.needs.get().min(self.price.most_worth_paying());
        let target = (need + MARGIN).min(*self.bounds.end()).max(*self.bounds.start());
        if need + MARGIN / 4 > self.delay && target > self.delay {
            self.grow(now, target);
            return;
        }
        let excess = self.delay.saturating_sub(target);
        let begins = !self.shrinking && excess > DEAD_BAND.max(target / 10);
        self.shrinking = begins || (self.shrinking && !excess.is_zero());
        if self.shrinking {
            let from = if begins { self.delay } else { self.shrunk_from.0 };
            self.shrunk_from = (from, now);
            self.delay -= SHRINK
                .max(excess.saturating_sub(GLARING) / 2)
                .mul_f64(elapsed.as_secs_f64())
                .min(excess);
        }
        if now - self.memory_changed > 4 * self.needs.memory {
            self.remember_for(now, self.needs.memory / 2);
        }
    }

    fn grow(&mut self, now: Timestamp, target: Duration) {
        let (from, at) = self.shrunk_from;
        if target.min(from) > self.delay + RELAPSE.0 && now - at < RELAPSE.1 {
            self.remember_for(now, self.needs.memory * 2);
            self.shrunk_from.0 = Duration::ZERO;
        }
        (self.delay, self.shrinking) = (target, false);
    }

    fn remember_for(&mut self, now: Timestamp, memory: Duration) {
        self.needs.memory = memory.clamp(*MEMORY.start(), *MEMORY.end());
        self.memory_changed = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// The delay in ms at each of 100 frames a second, which need what `need` says of that second.
    fn delays(most: u32, seconds: u32, need: impl Fn(u32) -> u32) -> Vec<u128> {
        let mut auto = AutoDelay::new(Duration::ZERO..=MS * most);
        let observe = |frame: u32| {
            let need = if frame % 100 == 50 { need(frame / 100) } else { 10 };
            auto.observe(Timestamp::default() + MS * 10 * frame, MS * need);
            auto.get().as_millis()
        };
        (0..seconds * 100).map(observe).collect()
    }

    #[test]
    fn grows_at_the_second_stall_and_shrinks_slowly_once_they_stop() {
        let delays = delays(1000, 60, |second| if (5..20).contains(&second) { 100 } else { 10 });
        assert_eq!([delays[649], delays[650], delays[2800], delays[5999]], [12, 102, 102, 12]);
        assert!(delays.array_windows().all(|[before, after]| *before <= after + 1));
    }

    #[test]
    fn stalls_that_come_just_as_they_are_forgotten_do_not_make_it_hunt() {
        let delays = delays(1000, 300, |second| if second % 7 == 6 { 100 } else { 10 });
        let growths = delays.array_windows().filter(|[before, after]| after > before).count();
        assert!(growths <= 6, "{growths}");
    }

    #[test]
    fn stays_within_its_bounds() {
        assert_eq!(delays(50, 10, |_| 90).into_iter().max(), Some(50));
    }
}
