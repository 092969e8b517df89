use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use castflow_wire::ShortTime;
use tracing_flow_core::Timestamp;

/// What common tunnels take from an Ethernet frame: nothing, PPPoE, WireGuard, and most others.
const TUNNEL_OVERHEADS: [usize; 4] = [0, 8, 80, 120];

/// A size is given up after this many probes, as any one of them may be lost by chance.
const TRIES: usize = 4;

const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// Finds the largest datagram that the path carries.
///
/// A probe is a sender report padded to the size in question. Any Cast receiver echoes the latest
/// report, and so confirms it. No frame is ever split into packets of an unconfirmed size.
#[derive(Debug)]
pub(crate) struct DatagramSize {
    sizes: RangeInclusive<usize>,
    confirmed: usize,
    probes_sent: usize,
    next_probe: Timestamp,
    unanswered: VecDeque<(ShortTime, usize)>,
}

impl DatagramSize {
    pub(crate) fn new(sizes: RangeInclusive<usize>) -> Self {
        let (confirmed, unanswered) = (*sizes.start(), VecDeque::new());
        Self { sizes, confirmed, probes_sent: 0, next_probe: Timestamp::MIN, unanswered }
    }

    pub(crate) fn get(&self) -> usize {
        self.confirmed
    }

    /// The size to pad the report stamped `report` to, if a probe is due.
    pub(crate) fn probe(&mut self, now: Timestamp, report: ShortTime) -> Option<usize> {
        let overhead = TUNNEL_OVERHEADS.get(self.probes_sent / TRIES)?;
        let size = self.sizes.end().saturating_sub(*overhead) / 4 * 4;
        (size > self.confirmed && now >= self.next_probe).then(|| {
            (self.probes_sent, self.next_probe) = (self.probes_sent + 1, now + PROBE_INTERVAL);
            self.unanswered.push_back((report, size));
            size
        })
    }

    pub(crate) fn on_echo(&mut self, report: ShortTime) {
        if let Some(&(_, size)) = self.unanswered.iter().find(|probe| probe.0 == report) {
            self.confirmed = self.confirmed.max(size);
        }
    }

    /// Starts over from the safe size, because the path may have changed.
    pub(crate) fn distrust(&mut self) {
        *self = Self::new(self.sizes.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settles_at(path_limit: usize) -> usize {
        let mut size = DatagramSize::new(1232..=1472);
        for tick in 0..100 {
            let now = Timestamp::default() + PROBE_INTERVAL * tick;
            if size.probe(now, ShortTime(tick)).is_none_or(|probe| probe <= path_limit) {
                size.on_echo(ShortTime(tick));
            }
        }
        size.get()
    }

    #[test]
    fn settles_at_the_largest_size_that_is_echoed() {
        assert_eq!([9000, 1464, 1400, 1252].map(settles_at), [1472, 1464, 1392, 1232]);
    }
}
