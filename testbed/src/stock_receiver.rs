use std::collections::{BTreeMap, BTreeSet};

use castflow_link::{Batch, Machine, Timestamp};
use castflow_wire::rtcp::{
    self, Echo, Feedback, Missing, Nack, Packet, ReceiverReport, ReportBlock,
};
use castflow_wire::{FrameId, NegotiatedStream, NtpTime, RtpPacket, Ssrc};

use crate::{MS, at};

#[derive(Debug, Default)]
struct Partial {
    packets: BTreeSet<u16>,
    last_packet: u16,
    key: bool,
}

impl Partial {
    fn is_complete(&self) -> bool {
        self.packets.len() > self.last_packet.into()
    }
}

/// A receiver of one stream with libcast's habits: it asks for missing packets only twice a second,
/// and cannot skip a frame of which it lacks packet 0. Nor does it count losses.
#[derive(Debug)]
pub struct StockReceiver {
    ends: (Ssrc, Ssrc),
    checkpoint: FrameId,
    frames: BTreeMap<FrameId, Partial>,
    /// When each frame could go to the decoder.
    pub delivered: BTreeMap<FrameId, Timestamp>,
    report: Option<(NtpTime, Timestamp)>,
    owes_feedback: bool,
    next_nacks: Timestamp,
}

impl StockReceiver {
    /// A receiver for `stream`, at time zero.
    pub fn new(stream: &NegotiatedStream) -> Self {
        Self {
            ends: (stream.receiver, stream.offer.ssrc),
            checkpoint: FrameId::BEFORE_FIRST,
            frames: BTreeMap::new(),
            delivered: BTreeMap::new(),
            report: None,
            owes_feedback: false,
            next_nacks: at(500 * MS),
        }
    }

    fn advance(&mut self, now: Timestamp) {
        let whole_key =
            self.frames.iter().find(|(_, it)| it.key && it.is_complete()).map(|it| *it.0);
        let has_start =
            |id| self.frames.get(&FrameId::new(id)).is_some_and(|it| it.packets.contains(&0));
        if let Some(key) =
            whole_key.filter(|key| (self.checkpoint.get() + 1..key.get()).all(has_start))
        {
            self.checkpoint = key + -1;
        }
        while self.frames.get(&(self.checkpoint + 1)).is_some_and(Partial::is_complete) {
            self.checkpoint = self.checkpoint + 1;
            self.delivered.insert(self.checkpoint, now);
        }
        self.frames.retain(|&id, _| id > self.checkpoint);
    }

    fn nacks(&self) -> Vec<Nack> {
        let newest = self.frames.keys().next_back().unwrap_or(&self.checkpoint).get();
        let missing = |frame| match self.frames.get(&frame) {
            Some(it) => (0..=it.last_packet)
                .filter(|at| !it.packets.contains(at))
                .map(Missing::Packet)
                .collect(),
            None => vec![Missing::WholeFrame],
        };
        let frames = (self.checkpoint.get() + 1..=newest).map(FrameId::new);
        frames
            .flat_map(|frame| {
                missing(frame).into_iter().map(move |missing| Nack { frame, missing })
            })
            .collect()
    }
}

impl Machine for StockReceiver {
    fn receive(&mut self, now: Timestamp, datagram: &[u8]) -> bool {
        if let Ok(packet) = RtpPacket::parse(datagram) {
            assert!(packet.parity.is_none());
            let id = self.checkpoint.nearest(packet.frame);
            let frame = self.frames.entry(id).or_default();
            (frame.last_packet, frame.key) = (packet.last_packet, packet.key);
            self.owes_feedback |= frame.packets.insert(packet.packet) && frame.is_complete();
            self.advance(now);
        } else if let Some(Ok(Packet::SenderReport(report))) = rtcp::parse(datagram).next() {
            (self.report, self.owes_feedback) = (Some((report.time, now)), true);
        }
        true
    }

    fn transmit(&mut self, now: Timestamp, batch: &mut Batch) {
        let nacks = (now >= self.next_nacks).then(|| self.nacks());
        if nacks.is_some() {
            self.next_nacks = now + 500 * MS;
        } else if !std::mem::take(&mut self.owes_feedback) {
            return;
        }
        let (receiver, sender) = self.ends;
        let block = self.report.map(|(time, at)| {
            let echo = Echo { time: time.short(), held: (now - at).into() };
            ReportBlock { sender, fraction_lost: 0, lost: 0, highest_sequence: 0, jitter: 0, echo }
        });
        let acks = self.frames.iter().filter(|(_, frame)| frame.is_complete()).map(|it| *it.0);
        batch.push(|out| {
            ReceiverReport { receiver, block }.write(out);
            Feedback::write(
                out,
                self.ends,
                self.checkpoint,
                400 * MS,
                0,
                nacks.unwrap_or_default(),
                acks,
            );
        });
    }

    fn deadline(&self) -> Option<Timestamp> {
        Some(self.next_nacks)
    }

    fn take_news(&mut self) -> bool {
        false
    }

    fn close(&mut self, _: Timestamp) {}
}
