//! The kernel stamps a datagram by the wall clock, and machines run on the monotonic one.

use std::time::{Duration, SystemTime};

use crate::Timestamp;

/// The two clocks are slewed alike, so a larger change in their distance is a step.
const MAX_JITTER: Duration = Duration::from_micros(200);

/// A datagram is stamped a little before it reaches the socket's queue.
const MAX_QUEUEING: Duration = Duration::from_millis(100);

/// Both clocks at one moment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) monotonic: Timestamp,
    /// Since the Unix epoch.
    wall: Duration,
}

impl Reading {
    pub(crate) fn now() -> Self {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { wall, monotonic: Timestamp::now() }
    }
}

/// Turns one socket's kernel timestamps into arrival times that never run backwards.
#[derive(Debug)]
pub(crate) struct ArrivalClock {
    /// When the socket was last empty. Whatever it holds has come since.
    emptied: Reading,
    latest: Timestamp,
}

impl ArrivalClock {
    pub(crate) fn new(now: Reading) -> Self {
        Self { emptied: now, latest: Timestamp::MIN }
    }

    /// When a datagram arrived that was `read` then. Without a `stamp` that can be trusted, as
    /// when the wall clock stepped while it may have been waiting, that is when it was read.
    pub(crate) fn arrival(&mut self, stamp: Option<Duration>, read: Reading) -> Timestamp {
        let elapsed = read.monotonic - self.emptied.monotonic;
        let is_steady = (self.emptied.wall + elapsed).abs_diff(read.wall) <= MAX_JITTER;
        let waited = stamp.and_then(|stamp| read.wall.checked_sub(stamp));
        let waited = waited.filter(|&waited| is_steady && waited <= elapsed + MAX_QUEUEING);
        self.latest = self.latest.max(read.monotonic - waited.unwrap_or_default());
        self.latest
    }

    pub(crate) fn on_emptied(&mut self, at: Reading) {
        self.emptied = at;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WALL: u64 = 1_700_000_000_000;

    fn at(millis: u64) -> Timestamp {
        Timestamp::default() + Duration::from_millis(millis)
    }

    fn reading(monotonic: u64, wall: u64) -> Reading {
        Reading { monotonic: at(monotonic), wall: Duration::from_millis(wall) }
    }

    fn stamp(wall: u64) -> Option<Duration> {
        Some(Duration::from_millis(wall))
    }

    #[test]
    fn datagrams_that_waited_keep_their_own_times_and_their_order() {
        let (mut clock, read) = (ArrivalClock::new(reading(0, WALL)), reading(900, WALL + 900));
        let arrivals = [10, 30, 29].map(|millis| clock.arrival(stamp(WALL + millis), read));
        assert_eq!(arrivals, [at(10), at(30), at(30)]);
        assert_eq!(clock.arrival(None, read), at(900));
    }

    #[test]
    fn a_step_of_the_wall_clock_costs_only_the_stamps_around_it() {
        for stepped in [WALL + 5, WALL - 5, WALL + 3_600_000, WALL - 3_600_000] {
            let (mut clock, read) =
                (ArrivalClock::new(reading(0, WALL)), reading(50, stepped + 50));
            assert_eq!(clock.arrival(stamp(WALL + 10), read), at(50));
            clock.on_emptied(read);
            assert_eq!(clock.arrival(stamp(stepped + 60), reading(70, stepped + 70)), at(60));
        }
    }

    #[test]
    fn stamps_from_another_wall_clock_than_the_process_sees_are_ignored() {
        for kernel in [WALL + 86_400_000, WALL - 86_400_000] {
            let mut clock = ArrivalClock::new(reading(0, WALL));
            assert_eq!(clock.arrival(stamp(kernel), reading(50, WALL + 50)), at(50));
        }
    }
}
