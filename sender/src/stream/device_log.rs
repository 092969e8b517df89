//! A plain Cast receiver sends no flow events, so its event log stands in for them.

use std::time::Duration;

use castflow_wire::rtcp::{self, Account, LogReader, Packet, Shown};
use castflow_wire::{FrameId, Negotiated, NtpTime, RtpTime};
use tracing_flow_core::{DropReason, Flow, Host, Playback, Side, Step, StreamInfo, Timestamp};

/// Emits the receiver's end of a stream, on that receiver's own clock. The recording aligns it.
#[derive(Debug)]
pub(super) struct DeviceLog {
    reader: LogReader,
    sender: Flow,
    host: Host,
    /// Opened by the first event, so that frames do not wait for a device that logs nothing.
    receiver: Option<Flow>,
    /// The device's clock in its latest report.
    heard: Timestamp,
    played: Option<Timestamp>,
    /// How many frames since that playout the log has said nothing of.
    unknown: u64,
}

impl DeviceLog {
    pub(super) fn new(session: &Negotiated, sender: Flow) -> Self {
        Self {
            reader: LogReader::default(),
            sender,
            host: Host { id: session.trace_key(), pid: 0 },
            receiver: None,
            heard: Timestamp::default(),
            played: None,
            unknown: 0,
        }
    }

    pub(super) fn expect(&mut self, frame: FrameId, time: RtpTime, packets: usize) {
        self.reader.expect(frame, time.low_bits(), packets);
        self.trace(LogReader::next_account);
    }

    pub(super) fn on_rtcp(&mut self, now: Timestamp, datagram: &[u8]) {
        self.reader.read(datagram);
        let (mut echo, mut time) = (None, None);
        for packet in rtcp::parse(datagram).map_while(Result::ok) {
            match packet {
                Packet::ReceiverReport(report) => echo = report.block.map(|block| block.echo),
                Packet::ExtendedReport(report) => time = report.time,
                _ => {}
            }
        }
        let Some(time) = time.filter(|_| self.reader.has_events()) else { return };
        self.heard = Timestamp::from_nanos(time.nanos());
        let receiver = self.receiver.get_or_insert_with(|| {
            let (key, info) = (self.sender.key(), StreamInfo::default());
            Flow::open_end(key, Side::Receiver, self.host, self.heard, info)
        });
        self.sender.crossed(self.heard, now);
        // The echo says when one of our reports left here, and when it arrived there.
        if let Some(echo) = echo
            && let Some(round_trip) = echo.round_trip(NtpTime::from_nanos(now.nanos()))
        {
            let held = Duration::from(echo.held);
            receiver.crossed(now - round_trip - held, self.heard - held);
        }
        self.trace(LogReader::next_account);
    }

    /// The last frames play after the last log, so the picture that they replace did not freeze.
    pub(super) fn close(&mut self) {
        self.trace(LogReader::take_account);
        let Some(receiver) = self.receiver else { return };
        if let Some(played) = self.played.filter(|_| self.unknown > 0) {
            receiver.unknown(played..self.heard.max(played), 0);
        }
        receiver.playback(self.heard, Playback::End);
    }

    fn trace(&mut self, next: fn(&mut LogReader) -> Option<Account>) {
        while let Some(account) = next(&mut self.reader) {
            let Some(receiver) = self.receiver else { continue };
            let (frame, at) = (receiver.frame(account.frame.get() as u64), Timestamp::from_nanos);
            let mut latest = i64::MAX;
            match account.shown {
                Shown::At(time) => {
                    let (before, unknown) =
                        (self.played.replace(at(time)), std::mem::take(&mut self.unknown));
                    if let Some(before) = before.filter(|_| unknown > 0) {
                        receiver.unknown(before..at(time).max(before), unknown);
                    }
                    frame.step(Step::PlayedOut, at(time));
                    latest = time;
                }
                Shown::PassedOver(time) => frame.dropped(DropReason::Skipped, at(time)),
                Shown::Unknown => self.unknown += 1,
            }
            if let Some(decoded) = account.decoded {
                latest = latest.min(decoded);
                frame.step(Step::DecodeEnd, at(latest));
            }
            // After a gap, the first acknowledgement in the log may be a repeat, and so too late.
            let is_whole = account.shown != Shown::Unknown && latest != i64::MAX;
            if let Some(whole) = account.received.or(account.acknowledged.filter(|_| is_whole)) {
                frame.step(Step::Complete, at(whole.min(latest)));
            }
        }
    }
}
