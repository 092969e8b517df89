use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow_core::Timestamp;

const PACKET: usize = 1500;
const BATCH: usize = 64_000;

/// A token bucket that spreads packets out to what the path can take.
#[derive(Debug)]
pub(crate) struct Pacer {
    rate: Bitrate,
    /// How much queue the path has shown that it holds.
    proven_queue: Duration,
    /// When all that has been sent will have passed at `rate`.
    busy_until: Timestamp,
    /// Whether the last packet used the allowance up.
    drained: bool,
}

impl Pacer {
    /// Waits shorter than this cost more in waking up than they save in queueing.
    const QUANTUM: Duration = Duration::from_micros(250);

    pub(crate) fn new(rate: Bitrate) -> Self {
        Self { rate, proven_queue: Duration::ZERO, busy_until: Timestamp::MIN, drained: false }
    }

    pub(crate) fn rate(&self) -> Bitrate {
        self.rate
    }

    pub(crate) fn set_rate(&mut self, now: Timestamp, rate: Bitrate, proven_queue: Duration) {
        self.proven_queue = proven_queue;
        let backlog = self.rate.bytes_in(self.busy_until - now);
        (self.rate, self.busy_until) = (rate, now + rate.time_for(backlog));
    }

    /// How far ahead of the rate sending may run. Three packets back to back are enough to
    /// measure a slow link, and ten fit any queue, as TCP's first flight must. A fast link gets a
    /// millisecond's worth, up to one system call's, as it does from Linux's TCP.
    fn burst(&self) -> Duration {
        let (least, most) = (self.rate.time_for(2 * PACKET), self.rate.time_for(9 * PACKET));
        let batch = self.rate.time_for(BATCH).min(Duration::from_millis(1));
        Duration::from_millis(4)
            .clamp(least, most)
            .max(batch)
            .max(Self::QUANTUM)
            .max(self.proven_queue)
    }

    /// How many bytes may go at `now`. The packet that uses them up may be any size.
    pub(crate) fn allowance(&self, now: Timestamp) -> usize {
        // On a fast link, the time that one system call takes would earn a packet or two for the next.
        if self.drained && now < self.next_turn() {
            return 0;
        }
        let backlog = self.busy_until - now;
        self.burst().checked_sub(backlog).map_or(0, |room| self.rate.bytes_in(room) + 1)
    }

    pub(crate) fn spend(&mut self, now: Timestamp, bytes: usize) {
        self.busy_until = self.busy_until.max(now) + self.rate.time_for(bytes);
        self.drained = self.busy_until - now > self.burst();
    }

    /// When to send again, once the allowance is used up: late enough to send a few at once.
    pub(crate) fn next_turn(&self) -> Timestamp {
        self.busy_until - self.burst() + (2 * Self::QUANTUM).min(self.burst() / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each of `count` full packets goes, in microseconds.
    fn departures(rate: &str, count: usize) -> Vec<i64> {
        let (mut pacer, mut now) = (Pacer::new(rate.parse().unwrap()), Timestamp::default());
        let send = |_| {
            if pacer.allowance(now) == 0 {
                now = pacer.next_turn();
            }
            pacer.spend(now, PACKET);
            now.nanos() / 1000
        };
        (0..count).map(send).collect()
    }

    #[test]
    fn a_short_burst_and_then_the_rate() {
        let times = departures("120M", 1010);
        assert_eq!(times.iter().filter(|&&time| time == 0).count(), 11);
        assert!((100_000..100_600).contains(&times[1009]), "{}", times[1009]);
    }

    #[test]
    fn a_drained_pacer_waits_for_a_batch() {
        let (mut pacer, start) = (Pacer::new("5G".parse().unwrap()), Timestamp::default());
        pacer.spend(start, pacer.allowance(start));
        assert_eq!(pacer.allowance(start + Duration::from_micros(10)), 0);
        assert!(pacer.allowance(pacer.next_turn()) > BATCH);
    }

    #[test]
    fn a_fast_path_gets_a_whole_frame_at_once() {
        assert_eq!(departures("5G", 100), [0; 100]);
    }
}
