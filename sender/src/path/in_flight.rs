//! What has been sent and not yet heard of, over all streams.
//!
//! A path keeps packets in order, or nearly so. When one is reported, all that went before it has
//! left the network too, whether it arrived or not.

use std::collections::VecDeque;
use std::time::Duration;

use castflow_wire::{Bitrate, ShortTime};
use tracing_flow_core::Timestamp;

/// The most bursts that are remembered while nothing is heard. Past that, the oldest go.
const MAX_BURSTS: usize = 8192;

/// Names a datagram, as feedback does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    Packet { stream: usize, sequence: u16 },
    Report { stream: usize, time: ShortTime },
}

/// Datagrams that went out in one system call.
#[derive(Debug, Clone, Copy)]
struct Burst {
    first: Mark,
    count: u16,
    bytes: usize,
    at: Timestamp,
    /// Whether the sender had paused before it, so that it is the head of a packet train.
    opens_train: bool,
    /// Whether the receiver answers it promptly.
    elicits_feedback: bool,
}

impl Burst {
    /// How many of its datagrams there are up to `mark`, if that is one of them.
    fn count_through(&self, mark: Mark) -> Option<u16> {
        match (self.first, mark) {
            (Mark::Packet { stream, sequence: first }, Mark::Packet { stream: of, sequence }) => {
                let place = sequence.wrapping_sub(first);
                (stream == of && place < self.count).then(|| place + 1)
            }
            _ => (self.first == mark).then_some(1),
        }
    }

    /// Takes its first `count` datagrams off it.
    fn split_off(&mut self, count: u16) -> Self {
        let bytes = self.bytes * usize::from(count) / usize::from(self.count);
        let taken = Self { count, bytes, ..*self };
        (self.count, self.bytes, self.opens_train) =
            (self.count - count, self.bytes - bytes, false);
        if let Mark::Packet { sequence, .. } = &mut self.first {
            *sequence = sequence.wrapping_add(count);
        }
        taken
    }
}

/// What was sent from one reported datagram to the next, that one included.
#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    /// When its last datagram was sent.
    pub(super) sent: Timestamp,
    pub(super) bytes: usize,
    pub(super) packets: usize,
    /// The size of its largest packet.
    pub(super) largest: usize,
    /// If the sender paused within it: when it last began again, and the bytes from there on.
    pub(super) train: Option<(Timestamp, usize)>,
}

#[derive(Debug, Default)]
pub(super) struct InFlight {
    bursts: VecDeque<Burst>,
    bytes: usize,
    in_train: bool,
}

impl InFlight {
    pub(super) fn on_sent(&mut self, at: Timestamp, first: Mark, count: u16, bytes: usize) {
        if self.bursts.len() == MAX_BURSTS {
            self.bytes -= self.bursts.pop_front().map_or(0, |oldest| oldest.bytes);
        }
        let opens_train = !std::mem::replace(&mut self.in_train, true);
        self.bursts.push_back(Burst {
            first,
            count,
            bytes,
            at,
            opens_train,
            elicits_feedback: false,
        });
        self.bytes += bytes;
    }

    /// Notes that the receiver will answer what has just been sent.
    pub(super) fn expect_feedback(&mut self) {
        self.bursts.back_mut().into_iter().for_each(|burst| burst.elicits_feedback = true);
    }

    /// Notes that the sender has stopped for some other reason than its pacer.
    pub(super) fn pause(&mut self) {
        self.in_train = false;
    }

    /// Takes out everything up to `mark`. Returns `None` if that is not in flight.
    pub(super) fn acknowledge(&mut self, mark: Mark) -> Option<Segment> {
        let found = |(index, burst): (usize, &Burst)| Some((index, burst.count_through(mark)?));
        let (index, count) = self.bursts.iter().enumerate().find_map(found)?;
        let last = self.bursts[index].split_off(count);
        let mut segment = Segment { sent: last.at, bytes: 0, packets: 0, largest: 0, train: None };
        for burst in self.bursts.drain(..index).chain([last]) {
            if burst.opens_train {
                segment.train = Some((burst.at, 0));
            }
            segment.train.iter_mut().for_each(|(_, bytes)| *bytes += burst.bytes);
            segment.bytes += burst.bytes;
            if matches!(burst.first, Mark::Packet { .. }) {
                segment.packets += usize::from(burst.count);
                segment.largest = segment.largest.max(burst.bytes / usize::from(burst.count));
            }
        }
        self.bursts.pop_front_if(|rest| rest.count == 0);
        self.bytes -= segment.bytes;
        Some(segment)
    }

    /// Forgets everything, since no feedback on it is to come.
    pub(super) fn clear(&mut self) {
        self.bursts.clear();
        self.bytes = 0;
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// When the oldest packet was sent that calls for a prompt answer.
    pub(super) fn oldest(&self) -> Option<Timestamp> {
        self.bursts.iter().find(|burst| burst.elicits_feedback).map(|it| it.at)
    }

    /// The time that it all keeps a link of this `rate` busy past `now`, if that is `free` of
    /// earlier packets by then.
    pub(super) fn backlog(&self, now: Timestamp, free: Timestamp, rate: Bitrate) -> Duration {
        let serve =
            |free: Timestamp, burst: &Burst| free.max(burst.at) + rate.time_for(burst.bytes);
        self.bursts.iter().fold(free, serve) - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn packet(stream: usize, sequence: u16) -> Mark {
        Mark::Packet { stream, sequence }
    }

    #[test]
    fn a_reported_packet_takes_all_before_it_along() {
        let (mut flight, start) = (InFlight::default(), Timestamp::default());
        flight.on_sent(start, packet(0, 9), 1, 200);
        flight.pause();
        flight.on_sent(start + MS, packet(1, 65_534), 4, 4000);
        let head = flight.acknowledge(packet(1, 65_534)).unwrap();
        assert_eq!((head.bytes, head.packets, head.train), (1200, 2, Some((start + MS, 1000))));
        let middle = flight.acknowledge(packet(1, 0)).unwrap();
        assert_eq!((middle.bytes, middle.train, flight.bytes()), (2000, None, 1000));
        assert!(flight.acknowledge(packet(0, 9)).is_none());
    }

    #[test]
    fn the_backlog_drains_between_bursts() {
        let (mut flight, start) = (InFlight::default(), Timestamp::default());
        flight.on_sent(start, packet(0, 0), 1, 5000);
        flight.on_sent(start + 20 * MS, packet(0, 1), 1, 8000);
        assert_eq!(flight.backlog(start + 21 * MS, start, "8M".parse().unwrap()), 7 * MS);
    }
}
