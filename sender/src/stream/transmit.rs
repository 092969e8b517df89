//! What a stream sends next: a report, then repairs, then new packets.

use std::time::Duration;

use castflow_link::Batch;
use castflow_wire::NtpTime;
use castflow_wire::rtcp::{self, ExtendedReport, SenderReport};
use tracing_flow::{Repair, Timestamp};

use super::Stream;
use super::outgoing::Fate;
use crate::path::Path;

/// Cast's interval between sender reports.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// A report goes ahead of each frame, as a sample of the clocks and of the queue that the frame
/// will meet, but no more often than this.
const MIN_REPORT_GAP: Duration = Duration::from_millis(10);

/// A path with room to spare, which has acknowledged all so far, is looked at only this often.
const RELAXED_REPORT_GAP: Duration = Duration::from_millis(200);

impl Stream {
    /// Fills `batch` with this stream's next datagrams, if it has any that may go now.
    pub(crate) fn transmit(&mut self, now: Timestamp, path: &mut Path, batch: &mut Batch) {
        if self.closed {
            return;
        }
        self.skip_settled();
        // Audio is small, and must not wait behind a picture.
        let allowance = if self.is_video() { path.pacer.allowance(now) } else { usize::MAX };
        let starts_frame = self.window.get_mut(self.unsent).is_some_and(|it| it.sent.is_empty());
        let since_report = self.reports.sent_at.map_or(Duration::MAX, |at| now - at);
        let wants_sample = self.measures_path || path.round_trip.measured().is_none();
        let leads_frame = starts_frame && allowance > 0 && wants_sample;
        // Only castflow uses reports to align clocks. For a stock receiver they measure the path.
        let all_is_well = !self.extended && self.window.in_flight == 1 && path.rate.is_roomy();
        let gap = match (leads_frame, all_is_well) {
            (true, false) => MIN_REPORT_GAP,
            (true, true) => RELAXED_REPORT_GAP,
            (false, _) => REPORT_INTERVAL,
        };
        if self.reports.due || since_report >= gap {
            self.write_report(now, path, batch);
        }
        if batch.is_empty() {
            let spent = match self.write_repairs(now, allowance, batch) {
                0 => self.write_new_packets(now, allowance, batch),
                spent => spent,
            };
            if spent > 0 {
                path.pacer.spend(now, spent);
                self.reports.bytes_since += spent;
                self.timeouts.sent_at = now;
            }
        }
    }

    /// When it next wants to send.
    pub(crate) fn next_transmission(&self, path: &Path) -> Option<Timestamp> {
        let report = self.reports.sent_at.map(|at| at + REPORT_INTERVAL);
        let paced = self.has_packets_waiting().then(|| path.pacer.next_turn());
        report.into_iter().chain(paced).min()
    }

    pub(super) fn has_packets_waiting(&self) -> bool {
        !self.resends.is_empty() || self.unsent < self.window.next_id()
    }

    fn skip_settled(&mut self) {
        self.unsent = self.unsent.max(self.window.checkpoint() + 1);
        while self
            .window
            .get_mut(self.unsent)
            .is_some_and(|it| it.fate.is_some() || it.unsent().is_empty())
        {
            self.unsent = self.unsent + 1;
        }
    }

    fn write_report(&mut self, now: Timestamp, path: &mut Path, batch: &mut Batch) {
        let Some(media_time) = self.clock.at(now) else { return };
        let (sender, time) = (self.packetiser.ssrc, NtpTime::from_nanos(now.nanos()));
        let report = SenderReport {
            sender,
            time,
            timestamp: media_time.low_bits(),
            packets: self.packetiser.packets_sent as u32,
            bytes: self.packetiser.bytes_sent as u32,
        };
        let echo = self.reports.echo(now).map(|echo| (self.config.receiver, echo));
        // A probe that is too large is lost, so none goes until the receiver has had a report.
        let heard = self.reports.echoed.0 != 0 && self.timeouts.silent_since.is_none();
        let probe =
            (heard && self.measures_path).then(|| path.datagram_size.probe(now, time.short()));
        batch.push(|out| {
            report.write(out);
            if echo.is_some() {
                ExtendedReport { author: sender, time: None, echo }.write(out);
            }
            if let Some(size) = probe.flatten() {
                rtcp::write_filler(out, size - out.len());
            }
        });
        (self.reports.sent_at, self.reports.due) = (Some(now), false);
        self.reports.bytes_since = 0;
    }

    /// Writes queued packets of one frame. Returns what they take of the link.
    fn write_repairs(&mut self, now: Timestamp, allowance: usize, batch: &mut Batch) -> usize {
        let (mut spent, mut repaired) = (0, None);
        while let Some(&(id, place)) = self.resends.front()
            && spent < allowance
            && repaired.is_none_or(|(frame, _)| frame == id)
        {
            if let Some(frame) = self.window.get_mut(id).filter(|it| it.fate != Some(Fate::Acked)) {
                // Packets go in order, so that a gap at the receiver means loss.
                let place = usize::from(place).min(frame.sent.len());
                let Some(bytes) = frame.write(place, now, &mut self.packetiser, batch) else {
                    break;
                };
                frame.retransmitted += 1;
                spent += bytes;
                repaired = Some((id, repaired.map_or(1, |(_, count)| count + 1)));
            }
            self.resends.pop_front();
        }
        if let Some((id, packets)) = repaired {
            self.window.flow.frame(id.get() as u64).repair(Repair::Retransmit, packets, now);
            self.counters.count_repair(spent, packets.into(), 0);
        }
        spent
    }

    /// Writes the next packets of the oldest unsent frame. Returns what they take of the link.
    fn write_new_packets(&mut self, now: Timestamp, allowance: usize, batch: &mut Batch) -> usize {
        let Some(frame) = self.window.get_mut(self.unsent) else { return 0 };
        let (first, own_packets) = (frame.sent.len(), frame.layout.packets);
        if first == 0 {
            frame.bytes_ahead = self.reports.bytes_since;
        }
        let mut spent = 0;
        for place in frame.unsent() {
            frame.was_paced |= spent >= allowance && (1..own_packets).contains(&place);
            let written =
                (spent < allowance).then(|| frame.write(place, now, &mut self.packetiser, batch));
            let Some(bytes) = written.flatten() else { break };
            spent += bytes;
        }
        let count = frame.sent.len() - first;
        if frame.key && count > 0 {
            self.timeouts.key_frame_sent_at = now;
        }
        match first < own_packets {
            true => self.counters.count_media(spent),
            false => self.counters.count_repair(spent, 0, count as u64),
        }
        self.skip_settled();
        spent
    }
}
