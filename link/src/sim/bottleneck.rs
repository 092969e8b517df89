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

    fn new(bits_per_second: u64, max_packets: usize, max_wait: Duration) -> Self {
        let (departures, stats) = Default::default();
        Self(Arc::new(Mutex::new(Hop {
            bits_per_second,
            max_packets,
            max_wait,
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
        if hop.departures.len() >= hop.max_packets || start - now > hop.max_wait {
            hop.stats.overflowed += 1;
            return None;
        }
        let bytes = (len + HEADERS) as u64;
        let departure =
            start + Duration::from_nanos(bytes * 8_000_000_000 / hop.bits_per_second.max(1));
        hop.departures.push_back(departure);
        hop.stats.bytes += bytes;
        hop.stats.wait = start - now;
        Some(departure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_packets_at_its_rate_and_drops_the_tail() {
        let hop = Bottleneck::with_packet_queue(12_000_000, 2);
        let left = [0; 3].map(|_| hop.admit(Timestamp::default(), 1472).map(Timestamp::nanos));
        assert_eq!(left, [Some(1_000_000), Some(2_000_000), None]);
        assert_eq!((hop.stats().bytes, hop.stats().overflowed), (3000, 1));
    }
}
