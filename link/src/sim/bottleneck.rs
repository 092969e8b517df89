use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Timestamp;

/// What IPv4 and UDP add to each datagram.
const HEADERS: usize = 28;

/// A slow hop with a drop-tail queue. Clones are the same hop, so that flows can compete for it.
#[derive(Debug, Clone)]
pub struct Bottleneck(Arc<Mutex<Hop>>);

#[derive(Debug)]
struct Hop {
    bits_per_second: u64,
    max_packets: usize,
    max_wait: Duration,
    /// The bytes that may pass at once after a pause.
    bucket: usize,
    /// When its rate will have paid for all that it has let in.
    earned_at: Timestamp,
    /// When each queued packet will have left.
    departures: VecDeque<Timestamp>,
    stats: BottleneckStats,
}

/// What has met a [`Bottleneck`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BottleneckStats {
    /// Bytes that it let in, headers included.
    pub bytes: u64,
    /// Packets that found its queue full.
    pub overflowed: u64,
    /// How long the latest packet had to wait.
    pub wait: Duration,
}

impl Bottleneck {
    /// A hop whose queue holds `packets`.
    pub fn with_packet_queue(bits_per_second: u64, packets: usize) -> Self {
        Self::new(bits_per_second, packets, Duration::MAX)
    }

    /// A hop whose queue holds as much as it can send in `wait`.
    pub fn with_time_queue(bits_per_second: u64, wait: Duration) -> Self {
        Self::new(bits_per_second, usize::MAX, wait)
    }

    /// A hop with a token `bucket` of so many bytes, as tc's `tbf` has. With a `wait` of zero it
    /// queues nothing, and is a policer.
    pub fn with_token_bucket(bits_per_second: u64, bucket: usize, wait: Duration) -> Self {
        let hop = Self::with_time_queue(bits_per_second, wait);
        hop.0.lock().bucket = bucket;
        hop
    }

    fn new(bits_per_second: u64, max_packets: usize, max_wait: Duration) -> Self {
        let (departures, stats) = Default::default();
        Self(Arc::new(Mutex::new(Hop {
            bits_per_second,
            max_packets,
            max_wait,
            bucket: 0,
            earned_at: Timestamp::MIN,
            departures,
            stats,
        })))
    }

    /// Changes its rate for packets that come from now on.
    pub fn set_rate(&self, bits_per_second: u64) {
        self.0.lock().bits_per_second = bits_per_second;
    }

    /// What has met it so far.
    pub fn stats(&self) -> BottleneckStats {
        self.0.lock().stats
    }

    /// Queues a datagram of `len` bytes. Returns when it will have left, unless it overflows.
    pub fn admit(&self, now: Timestamp, len: usize) -> Option<Timestamp> {
        let mut hop = self.0.lock();
        while hop.departures.pop_front_if(|departure| *departure <= now).is_some() {}
        let start = hop.departures.back().copied().unwrap_or(now);
        let time_for =
            |bytes: u64| Duration::from_nanos(bytes * 8_000_000_000 / hop.bits_per_second.max(1));
        let bytes = (len + HEADERS) as u64;
        let earned_at = hop.earned_at.max(start - time_for(hop.bucket as u64)) + time_for(bytes);
        let departure = earned_at.max(start);
        let wait = if hop.bucket > 0 { departure - now } else { start - now };
        if hop.departures.len() >= hop.max_packets || wait > hop.max_wait {
            hop.stats.overflowed += 1;
            return None;
        }
        hop.earned_at = earned_at;
        hop.departures.push_back(departure);
        hop.stats.bytes += bytes;
        hop.stats.wait = wait;
        Some(departure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policer_passes_its_bucket_at_once_and_then_its_rate() {
        let hop = Bottleneck::with_token_bucket(12_000_000, 3000, Duration::ZERO);
        let passes = |micros: i64| hop.admit(Timestamp::from_nanos(micros * 1000), 1472).is_some();
        assert_eq!([0, 0, 0, 900, 1000, 1000].map(passes), [true, true, false, false, true, false]);
    }

    #[test]
    fn spaces_packets_at_its_rate_and_drops_the_tail() {
        let hop = Bottleneck::with_packet_queue(12_000_000, 2);
        let left = [0; 3].map(|_| hop.admit(Timestamp::default(), 1472).map(Timestamp::nanos));
        assert_eq!(left, [Some(1_000_000), Some(2_000_000), None]);
        assert_eq!((hop.stats().bytes, hop.stats().overflowed), (3000, 1));
    }
}
