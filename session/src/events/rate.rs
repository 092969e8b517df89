//! Congestion control for flow events, which must give way to media and to its feedback.
//!
//! As in LEDBAT (RFC 6817), the reader watches the one-way delay, so a queue in the other direction
//! does not count. It reports a queue to the writer, which slows down.

use std::time::Duration;

use castflow_link::Timestamp;
use castflow_wire::Bitrate;

/// Feedback may take 48 kbit/s of a 64 kbit/s return path, and acknowledgements 6 more.
const MIN_RATE: Bitrate = Bitrate::from_bps(4_000);
const INITIAL_RATE: Bitrate = Bitrate::from_bps(10_000);

/// Growth in a second, while there is a backlog: until the first congestion, and after.
const SLOW_START: f64 = 3.0;
const GROWTH: f64 = 1.2;

/// What congestion leaves of the rate. Slow start has overshot by more when it is noticed.
const BACKOFF: f64 = 0.6;
const FIRST_BACKOFF: f64 = 0.3;

/// A chunk holds the bytes of this long. Each costs an acknowledgement in the other direction.
const CHUNK_TIME: Duration = Duration::from_millis(100);

/// With its headers, the smallest holds feedback up for 25 ms at 64 kbit/s.
const MIN_CHUNK: usize = 120;
const MAX_CHUNK: usize = 16 << 10;

/// The headers of IP, UDP, QUIC and the chunk.
const OVERHEAD: usize = 75;

/// The queueing delay that counts as congestion. A chunk's own time on the link counts too, so events
/// level off at about a quarter of the path.
pub(super) const TARGET: Duration = Duration::from_millis(25);

/// Time for a report of congestion to have its effect.
const REPORT_INTERVAL: Duration = Duration::from_millis(400);

/// The base delay is the least of the last two such spans, so that it follows clocks and routes.
const BASE_SPAN: Duration = Duration::from_secs(30);

/// The writer's pacing rate.
#[derive(Debug)]
pub(super) struct EventRate {
    rate: Bitrate,
    is_slow_start: bool,
}

impl Default for EventRate {
    fn default() -> Self {
        Self { rate: INITIAL_RATE, is_slow_start: true }
    }
}

impl EventRate {
    /// Whether the path has shown no limit so far.
    pub(super) fn is_slow_start(&self) -> bool {
        self.is_slow_start
    }

    /// Keeps the rate at `floor` or above.
    pub(super) fn raise_to(&mut self, floor: Bitrate) {
        self.rate = self.rate.max(floor);
    }

    /// The most bytes in the next chunk.
    pub(super) fn chunk_len(&self) -> usize {
        let bytes = self.rate.bps() as f64 / 8.0 * CHUNK_TIME.as_secs_f64();
        (bytes as usize).clamp(MIN_CHUNK, MAX_CHUNK)
    }

    /// Notes a chunk of `len` bytes, and returns how long to wait before the next.
    pub(super) fn on_sent(&mut self, len: usize) -> Duration {
        let pause = Duration::from_secs_f64((len + OVERHEAD) as f64 * 8.0 / self.rate.bps() as f64);
        if len >= self.chunk_len() {
            let growth = if self.is_slow_start { SLOW_START } else { GROWTH };
            self.rate = self.rate.scaled(growth.powf(pause.as_secs_f64()));
        }
        pause
    }

    pub(super) fn on_congestion(&mut self) {
        let backoff = if self.is_slow_start { FIRST_BACKOFF } else { BACKOFF };
        *self = Self { rate: self.rate.scaled(backoff).max(MIN_RATE), is_slow_start: false };
    }

    /// After an outage the media needs the path first.
    pub(super) fn on_outage(&mut self) {
        self.rate = self.rate.min(INITIAL_RATE);
    }
}

/// The reader's watch on the queue that chunks pass through.
#[derive(Debug)]
pub(super) struct QueueMonitor {
    /// One-way delays in nanoseconds, each off by the distance between the two clocks.
    base: [i64; 2],
    previous: i64,
    span_began: Timestamp,
    reported: Timestamp,
}

impl Default for QueueMonitor {
    fn default() -> Self {
        let never = Timestamp::MIN;
        Self { base: [i64::MAX; 2], previous: i64::MIN, span_began: never, reported: never }
    }
}

impl QueueMonitor {
    /// Takes a chunk that was `sent` then by the peer's clock. Returns whether to report congestion.
    pub(super) fn on_chunk(&mut self, now: Timestamp, sent: Timestamp) -> bool {
        if now - self.span_began >= BASE_SPAN {
            (self.base, self.span_began) = ([i64::MAX, self.base[0]], now);
        }
        let delay = now.nanos_since(sent);
        self.base[0] = self.base[0].min(delay);
        // One late chunk may have been sent twice, or read by a busy thread.
        let lasting = std::mem::replace(&mut self.previous, delay).min(delay);
        let queueing = lasting.saturating_sub(self.base[0].min(self.base[1]));
        let is_due = queueing > TARGET.as_nanos() as i64 && now - self.reported >= REPORT_INTERVAL;
        if is_due {
            self.reported = now;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const ONE_WAY: Duration = Duration::from_millis(25);

    /// A minute of endless backlog, through a queue that drains at `spare` bits a second and is read
    /// by a clock hours off. Returns the bits a second that were sent, and the sorted queue delays.
    fn run(spare: f64) -> (f64, Vec<Duration>) {
        let (mut rate, mut monitor) = (EventRate::default(), QueueMonitor::default());
        let start = Timestamp::default();
        let (mut now, mut drained, mut bits) = (start, start, 0.0);
        let (mut reports, mut queued) = (VecDeque::new(), Vec::new());
        while now - start < Duration::from_mins(1) {
            while reports.pop_front_if(|at| *at <= now).is_some() {
                rate.on_congestion();
            }
            let size = (rate.chunk_len() + OVERHEAD) as f64 * 8.0;
            queued.push(drained - now);
            drained = drained.max(now) + Duration::from_secs_f64(size / spare);
            if monitor.on_chunk(drained + ONE_WAY + Duration::from_hours(5), now) {
                reports.push_back(drained + 2 * ONE_WAY);
            }
            bits += size;
            now += rate.on_sent(rate.chunk_len());
        }
        queued.sort();
        (bits / 60.0, queued)
    }

    #[test]
    fn a_backlog_takes_a_part_of_what_is_spare_and_builds_no_queue() {
        for spare in [32e3, 64e3, 200e3, 1e6] {
            let (sent, queued) = run(spare);
            let [median, p95] = [50, 95].map(|percent| queued[queued.len() * percent / 100]);
            assert!((0.15 * spare..=spare).contains(&sent), "{sent} of {spare}");
            assert!(median.is_zero() && p95 < TARGET, "{spare} {median:?} {p95:?}");
        }
    }

    #[test]
    fn the_rate_grows_only_while_it_holds_events_back() {
        let mut rate = EventRate::default();
        (0..1000).for_each(|_| _ = rate.on_sent(MIN_CHUNK - 1));
        assert_eq!(rate.rate, INITIAL_RATE);
    }
}
