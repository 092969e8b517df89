//! A stream's exchange of sender and receiver reports: clock samples, round trips and probes.

use std::time::Duration;

use castflow_link::Batch;
use castflow_wire::rtcp::{self, Echo, ExtendedReport, SenderReport};
use castflow_wire::{Bitrate, NtpTime, RtpTime, ShortTime, Ssrc};
use tracing_flow_core::Timestamp;

use super::outgoing::Packetiser;
use crate::path::{Mark, Path};

/// Cast's interval between sender reports.
const INTERVAL: Duration = Duration::from_millis(500);

/// The bounds of the interval while frames flow.
const MIN_GAP: Duration = Duration::from_millis(10);
const MAX_GAP: Duration = Duration::from_millis(200);

/// The share of the link that reports of this size may take. Between castflow ends they are only
/// clock samples. For a stock receiver each also marks the head of a packet train.
const SHARE: f64 = 0.005;
const STOCK_SHARE: f64 = 0.03;
const REPORT_BYTES: usize = 80;

/// The first frames play by the first clock samples, so this many get the larger share.
const FIRST_SAMPLES: u64 = 60;

/// A receiver whose clock seems to go back further than this has had it set, or was restarted.
const MAX_REORDERING_NANOS: i64 = 10_000_000_000;

#[derive(Debug)]
pub(super) struct Reports {
    receiver: Ssrc,
    sent: u64,
    sent_at: Option<Timestamp>,
    /// Whether one must go before the next packet.
    is_due: bool,
    /// The time in the receiver's newest report, and when that arrived.
    heard: Option<(NtpTime, Timestamp)>,
    /// The report that the receiver last echoed.
    echoed: ShortTime,
}

impl Reports {
    pub(super) fn new(receiver: Ssrc) -> Self {
        let (sent_at, is_due, heard, echoed) = Default::default();
        Self { receiver, sent: 0, sent_at, is_due, heard, echoed }
    }

    /// Has one sent before the next packet.
    pub(super) fn request(&mut self) {
        self.is_due = true;
    }

    /// How long after one report the next may go ahead of a frame.
    pub(super) fn gap(&self, extended: bool, marks_train: bool, link: Bitrate) -> Duration {
        let share = match extended {
            _ if !self.is_answered() => return MIN_GAP,
            true if self.sent < FIRST_SAMPLES => STOCK_SHARE,
            true => SHARE,
            false if marks_train => STOCK_SHARE,
            false => return MAX_GAP,
        };
        link.scaled(share).time_for(REPORT_BYTES).clamp(MIN_GAP, MAX_GAP)
    }

    /// Whether one should go now, given the `gap` if it would lead a frame.
    pub(super) fn is_due(&self, now: Timestamp, gap: Option<Duration>) -> bool {
        self.is_due || self.sent_at.is_none_or(|at| now - at >= gap.unwrap_or(INTERVAL))
    }

    /// When the next must go, even if no frame does.
    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.sent_at.map(|at| at + INTERVAL)
    }

    /// Whether the receiver has answered any.
    pub(super) fn is_answered(&self) -> bool {
        self.echoed != ShortTime::default()
    }

    /// Puts a report into the empty `batch`. If it `may_probe`, it is padded when a larger
    /// datagram is to be tried.
    pub(super) fn write(
        &mut self,
        (now, media_time): (Timestamp, RtpTime),
        stream: &Packetiser,
        may_probe: bool,
        path: &mut Path,
        batch: &mut Batch,
    ) {
        let (sender, time) = (stream.ssrc, NtpTime::from_nanos(now.nanos()));
        let report = SenderReport {
            sender,
            time,
            timestamp: media_time.low_bits(),
            packets: stream.packets_sent as u32,
            bytes: stream.bytes_sent as u32,
        };
        let echo =
            |(time, at): (NtpTime, Timestamp)| Echo { time: time.short(), held: (now - at).into() };
        let echo = self.heard.map(|heard| (self.receiver, echo(heard)));
        // A probe that is too large is lost, so none goes until the receiver has had a report.
        let probe =
            (may_probe && self.is_answered()).then(|| path.datagram_size.probe(now, time.short()));
        batch.push(|out| {
            report.write(out);
            if echo.is_some() {
                ExtendedReport { author: sender, time: None, echo }.write(out);
            }
            if let Some(size) = probe.flatten() {
                rtcp::write_filler(out, size - out.len());
            }
        });
        let mark = Mark::Report { stream: stream.index, time: time.short() };
        path.on_sent(now, mark, 1, batch.datagrams().bytes.len());
        (self.sent, self.sent_at, self.is_due) = (self.sent + 1, Some(now), false);
    }

    /// Notes the receiver's clock. Returns `false` if a newer datagram has overtaken this one.
    pub(super) fn accept_time(&mut self, now: Timestamp, time: NtpTime) -> bool {
        let age = self.heard.map_or(0, |(newest, _)| newest.nanos_since(time));
        let is_newest = !(1..MAX_REORDERING_NANOS).contains(&age);
        if is_newest {
            self.heard = Some((time, now));
        }
        is_newest
    }

    /// Takes the echo of a report. Returns whether it is the first of that report.
    pub(super) fn on_echo(&mut self, now: Timestamp, echo: Echo, path: &mut Path) -> bool {
        let is_fresh = std::mem::replace(&mut self.echoed, echo.time) != echo.time;
        let round_trip = echo.round_trip(NtpTime::from_nanos(now.nanos())).filter(|_| is_fresh);
        let Some(round_trip) = round_trip else { return false };
        path.round_trip.add(round_trip);
        path.datagram_size.on_echo(echo.time);
        true
    }
}
