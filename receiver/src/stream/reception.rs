use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use castflow_wire::rtcp::{Echo, ReportBlock};
use castflow_wire::{RtpTime, Ssrc, TimeBase};
use tracing_flow_core::Timestamp;

/// The most gaps that are watched for a late packet.
const MAX_GAPS: usize = 64;

/// A packet later than this is as good as lost.
const MAX_REORDERING: Duration = Duration::from_millis(100);

/// The allowance for reordering halves when none has needed it for this long.
const REORDERING_MEMORY: Duration = Duration::from_secs(4);

/// What the sequence numbers show: loss, and reordering.
///
/// A retransmission has a new number, so a packet that fills a gap was overtaken on the way.
#[derive(Debug, Default)]
pub(super) struct Reception {
    /// With its wraps counted.
    highest: Option<i64>,
    pub(super) received: u64,
    pub(super) lost: i64,
    pub(super) loss_runs: u32,
    gaps: VecDeque<(Range<i64>, Timestamp)>,
    reordering: Duration,
    reordered_at: Timestamp,
    /// The latest frame's arrival less its timestamp, and sixteen times the jitter, in ticks.
    transit: Option<i64>,
    jitter: u64,
    /// `received` and `lost` at the previous report.
    reported: (u64, i64),
}

impl Reception {
    pub(super) fn on_packet(&mut self, now: Timestamp, sequence: u16) {
        let highest = *self.highest.get_or_insert(i64::from(sequence) - 1);
        let ahead = i64::from(sequence.wrapping_sub(highest as u16) as i16);
        let number = highest + ahead;
        if ahead > 1 {
            self.lost += ahead - 1;
            self.loss_runs = self.loss_runs.wrapping_add(1);
            if self.gaps.len() == MAX_GAPS {
                self.gaps.pop_front();
            }
            self.gaps.push_back((highest + 1..number, now));
        }
        if ahead > 0 {
            (self.highest, self.received) = (Some(number), self.received + 1);
        } else if let Some(index) = self.gaps.iter().rposition(|gap| gap.0.contains(&number)) {
            self.on_overtaken(now, index, number);
        }
    }

    fn on_overtaken(&mut self, now: Timestamp, index: usize, number: i64) {
        let Some((gap, since)) = self.gaps.remove(index) else { return };
        (self.received, self.lost) = (self.received + 1, self.lost - 1);
        self.loss_runs = self.loss_runs.wrapping_sub(1);
        for rest in [number + 1..gap.end, gap.start..number] {
            if !rest.is_empty() && self.gaps.len() < MAX_GAPS {
                self.gaps.insert(index, (rest, since));
                self.loss_runs = self.loss_runs.wrapping_add(1);
            }
        }
        let needed = ((now - since) * 5 / 4).min(MAX_REORDERING);
        if needed > self.reordering(now) / 2 {
            (self.reordering, self.reordered_at) = (needed.max(self.reordering(now)), now);
        }
    }

    /// How long a gap must stay open before it counts as loss.
    pub(super) fn reordering(&self, now: Timestamp) -> Duration {
        let halvings = (now - self.reordered_at).div_duration_f64(REORDERING_MEMORY) as u32;
        self.reordering / (1 << halvings.min(30))
    }

    /// Takes the arrival of a frame's first packet (RFC 3550, appendix A.8).
    pub(super) fn on_frame(&mut self, now: Timestamp, time: RtpTime, time_base: TimeBase) {
        let arrival = time_base.advance(RtpTime::default(), now.nanos());
        let transit = arrival.ticks().wrapping_sub(time.ticks());
        let change = self.transit.replace(transit).map_or(0, |before| before.abs_diff(transit));
        self.jitter = self.jitter - self.jitter / 16 + change.min(u32::MAX.into());
    }

    pub(super) fn report(&mut self, sender: Ssrc, echo: Echo) -> ReportBlock {
        let before = std::mem::replace(&mut self.reported, (self.received, self.lost));
        let lost = (self.lost - before.1).max(0) as u64;
        ReportBlock {
            sender,
            fraction_lost: (lost * 256 / (self.received - before.0 + lost).max(1)).min(255) as u8,
            lost: self.lost.try_into().unwrap_or(i32::MAX),
            highest_sequence: self.highest.unwrap_or(0) as u32,
            jitter: (self.jitter / 16) as u32,
            echo,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn after(sequences: &[u16]) -> Reception {
        let mut reception = Reception::default();
        for (index, &sequence) in (0..).zip(sequences) {
            reception.on_packet(Timestamp::default() + 4 * MS * index, sequence);
        }
        reception
    }

    #[test]
    fn counts_losses_and_their_runs_across_the_wrap() {
        let mut reception = after(&[65_533, 65_535, 3, 3, 4]);
        let block = reception.report(Ssrc(1), Echo::default());
        assert_eq!((block.lost, block.highest_sequence, block.fraction_lost), (4, 65_540, 128));
        assert_eq!(reception.loss_runs, 2);
    }

    #[test]
    fn an_overtaken_packet_is_no_loss_and_is_waited_for_next_time() {
        let reception = after(&[1, 3, 4, 2, 2]);
        assert_eq!((reception.lost, reception.loss_runs), (0, 0));
        assert_eq!(reception.reordering(Timestamp::default() + 20 * MS), 10 * MS);
        assert!(reception.reordering(Timestamp::default() + 60_000 * MS) < MS / 100);
    }
}
