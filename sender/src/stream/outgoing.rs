use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use castflow_link::Batch;
use castflow_wire::{FrameCipher, FrameId, NegotiatedStream, Parity, RtpPacket, RtpTime, Ssrc};
use tracing_flow_core::{Fact, Flow, Step, Timestamp};

use crate::{Dependency, Frame};

/// What is the same in every packet of a stream, and the count that runs through them.
#[derive(Debug)]
pub(super) struct Packetiser {
    /// The stream's place in its session.
    pub(super) index: usize,
    cipher: FrameCipher,
    pub(super) ssrc: Ssrc,
    payload_type: u8,
    pub(super) sequence: u16,
    pub(super) packets_sent: u64,
    pub(super) bytes_sent: u64,
}

impl Packetiser {
    pub(super) fn new(index: usize, stream: &NegotiatedStream) -> Self {
        Self {
            index,
            cipher: FrameCipher::new(&stream.offer.keys),
            ssrc: stream.offer.ssrc,
            payload_type: stream.offer.payload_type,
            // Random, since the key is made of secrets, and yet the same in a seeded test.
            sequence: stream.trace_key() as u16,
            packets_sent: 0,
            bytes_sent: 0,
        }
    }
}

/// A packet's latest transmission.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sent {
    pub(super) first_at: Timestamp,
    pub(super) at: Timestamp,
    pub(super) sequence: u16,
    /// Whether it waits to be sent again.
    pub(super) queued: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Acked,
    Cancelled,
}

/// An admitted frame, until the receiver's checkpoint passes it.
///
/// It keeps the embedder's plaintext. Each packet is encrypted where it lies in the batch, so a
/// frame is copied once, and its first packets leave before its last are encrypted.
#[derive(Debug)]
pub(super) struct Outgoing {
    pub(super) id: FrameId,
    pub(super) reference: FrameId,
    pub(super) key: bool,
    rtp_time: RtpTime,
    playout_delay: Option<Duration>,
    pub(super) captured: Timestamp,
    pub(super) enqueued: Timestamp,
    /// Once it has a fate, only as much as the receiver may still need.
    pub(super) payload: Bytes,
    len: usize,
    pub(super) layout: Layout,
    /// Encoded when the frame's own packets have gone.
    pub(super) parity: Vec<u8>,
    /// By place, each packet sent so far. Parity counts on from the last of the frame's own.
    pub(super) sent: Vec<Sent>,
    /// Each place before this has been sent, or waits among the resends.
    pub(super) requested: usize,
    pub(super) retransmitted: u32,
    /// The sequence number with which its last packet went, until any is sent again.
    pub(super) tail_sequence: Option<u16>,
    /// Whether pacing has made any of its packets wait for the others.
    pub(super) was_paced: bool,
    /// When any of it was last sent or asked for.
    pub(super) touched: Timestamp,
    pub(super) fate: Option<Fate>,
    untraced: Untraced,
}

/// The first of a frame's steps that is not yet in the trace. Events are back-dated, so they can
/// wait until its packets have gone.
#[derive(Debug)]
enum Untraced {
    /// It holds the steps that the frame passed before it was offered.
    Everything(Frame),
    Sent,
    SentEnd,
    Nothing,
}

/// How a frame is split. That cannot change once a packet has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    /// The payload of every packet but the last: whole cipher blocks.
    pub(super) stride: usize,
    pub(super) packets: usize,
    pub(super) parity: usize,
}

impl Layout {
    /// As few packets as fit `max_datagram`, all as near the same size as can be.
    pub(super) fn new(len: usize, max_datagram: usize) -> Self {
        let room = (max_datagram - RtpPacket::MAX_HEADER) / FrameCipher::BLOCK * FrameCipher::BLOCK;
        let len = len.max(1);
        let stride = len.div_ceil(len.div_ceil(room)).next_multiple_of(FrameCipher::BLOCK);
        Self { stride, packets: len.div_ceil(stride), parity: 0 }
    }

    /// What `count` full packets take of a link that adds `overhead` to each.
    pub(super) fn wire_bytes(&self, count: usize, overhead: usize) -> usize {
        count * (self.stride + RtpPacket::MIN_HEADER + overhead)
    }
}

impl Outgoing {
    pub(super) fn new(
        now: Timestamp,
        mut frame: Frame,
        (id, reference): (FrameId, FrameId),
        (rtp_time, playout_delay): (RtpTime, Option<Duration>),
        layout: Layout,
    ) -> Self {
        Self {
            id,
            reference,
            key: frame.dependency == Dependency::Key,
            rtp_time,
            playout_delay,
            captured: frame.captured,
            enqueued: now,
            len: frame.payload.len(),
            payload: std::mem::take(&mut frame.payload),
            layout,
            parity: Vec::new(),
            sent: Vec::with_capacity(layout.packets + layout.parity),
            requested: 0,
            retransmitted: 0,
            tail_sequence: None,
            was_paced: false,
            touched: now,
            fate: None,
            untraced: Untraced::Everything(frame),
        }
    }

    /// How many of its own packets can be sent, counting from packet 0.
    pub(super) fn held_packets(&self) -> usize {
        match self.fate {
            Some(Fate::Acked) => 0,
            _ if self.payload.len() == self.len => self.layout.packets,
            _ => self.payload.len() / self.layout.stride,
        }
    }

    /// Gives it its `fate`, and tells the trace.
    pub(super) fn settle(&mut self, flow: Flow, fate: Fate, now: Timestamp, rtt: Option<Duration>) {
        self.trace_progress(flow);
        self.fate = Some(fate);
        let flow = flow.frame(self.id.get() as u64);
        flow.fact(Fact::Retransmitted, self.retransmitted.into(), now);
        if self.layout.parity > 0 {
            let sent = self.sent.len().saturating_sub(self.layout.packets);
            flow.fact(Fact::Parity, sent as i64, now);
        }
        if let Some(rtt) = rtt {
            flow.fact(Fact::Rtt, rtt.as_micros() as i64, now);
        }
        flow.step(if fate == Fate::Acked { Step::Acked } else { Step::Cancelled }, now);
    }

    pub(super) fn is_independent(&self) -> bool {
        self.reference == self.id
    }

    /// Emits the steps that it has passed since this was last called.
    pub(super) fn trace_progress(&mut self, flow: Flow) {
        let flow = flow.frame(self.id.get() as u64);
        if let Untraced::Everything(past) = &self.untraced {
            past.trace_past(flow);
            flow.step(Step::Enqueued, self.enqueued);
            flow.fact(Fact::KeyFrame, self.key.into(), self.enqueued);
            flow.fact(Fact::Bytes, self.len as i64, self.enqueued);
            flow.fact(Fact::Packets, self.layout.packets as i64, self.enqueued);
            self.untraced = Untraced::Sent;
        }
        if let (Untraced::Sent, Some(first)) = (&self.untraced, self.sent.first()) {
            flow.step(Step::Sent, first.first_at);
            self.untraced = Untraced::SentEnd;
        }
        if let (Untraced::SentEnd, Some(last)) =
            (&self.untraced, self.sent.get(self.layout.packets - 1))
        {
            if self.was_paced {
                flow.step(Step::SentEnd, last.first_at);
            }
            self.untraced = Untraced::Nothing;
        }
    }

    /// The places of the packets that have never been sent, parity included.
    pub(super) fn unsent(&self) -> Range<usize> {
        self.sent.len()..self.layout.packets + self.layout.parity
    }

    /// When a packet of it last went out for the first time.
    pub(super) fn sent_until(&self) -> Option<Timestamp> {
        self.sent.last().map(|packet| packet.first_at)
    }

    /// Adds the packet at `place` to `batch` if it fits there. Returns whether it did.
    pub(super) fn write(
        &mut self,
        place: usize,
        now: Timestamp,
        stream: &mut Packetiser,
        batch: &mut Batch,
    ) -> bool {
        let Layout { stride, packets, parity } = self.layout;
        let parity_index = place.checked_sub(packets);
        if parity_index.is_some() && self.parity.is_empty() {
            // The frame's own packets go first, while their parity is worked out.
            if !batch.is_empty() {
                return false;
            }
            self.encode_parity(&stream.cipher);
        }
        let payload = match parity_index {
            Some(index) => self.parity.get(index * stride..(index + 1) * stride),
            None => self.payload.get(place * stride..self.len.min((place + 1) * stride)),
        };
        let Some(payload) = payload else { return false };
        let packet = RtpPacket {
            payload_type: stream.payload_type,
            sequence: stream.sequence,
            timestamp: self.rtp_time.low_bits(),
            ssrc: stream.ssrc,
            key: self.key,
            frame: self.id.low_byte(),
            packet: parity_index.map_or(place as u16, |_| 0),
            last_packet: (packets - 1) as u16,
            reference: self.reference.low_byte(),
            // Only packet 0's counts, but the packets of a batch must be of one size.
            playout_delay: self.playout_delay,
            parity: parity_index.map(|index| Parity {
                index: index as u16,
                count: parity as u16,
                frame_len: self.len as u32,
            }),
            payload,
        };
        if !batch.fits(packet.encoded_len()) {
            return false;
        }
        batch.push(|out| {
            packet.write(out);
            if parity_index.is_none() {
                let (start, first_block) =
                    (out.len() - payload.len(), place * stride / FrameCipher::BLOCK);
                stream.cipher.apply(self.id, first_block, &mut out[start..]);
            }
        });
        let sent = Sent { first_at: now, at: now, sequence: stream.sequence, queued: false };
        match self.sent.get_mut(place) {
            Some(earlier) => {
                *earlier = Sent { first_at: earlier.first_at, ..sent };
                self.tail_sequence = None;
            }
            None => {
                self.sent.push(sent);
                self.tail_sequence = (place + 1 == packets).then_some(sent.sequence);
            }
        }
        self.touched = now;
        stream.sequence = stream.sequence.wrapping_add(1);
        stream.packets_sent += 1;
        stream.bytes_sent += payload.len() as u64;
        true
    }

    fn encode_parity(&mut self, cipher: &FrameCipher) {
        let Layout { stride, packets, parity } = self.layout;
        let mut encrypted = Vec::with_capacity(packets * stride);
        encrypted.extend_from_slice(&self.payload);
        cipher.apply(self.id, 0, &mut encrypted);
        encrypted.resize(packets * stride, 0);
        self.parity = Parity::encode(&encrypted, stride, parity).unwrap_or_default();
        self.layout.parity = self.parity.len() / stride;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_fit_and_cover_the_frame_with_none_to_spare() {
        for len in (0..6000).chain([104_166, castflow_wire::MAX_FRAME_BYTES]) {
            for max in [1208, 1232, 1472] {
                let Layout { stride, packets, .. } = Layout::new(len, max);
                assert!(stride + RtpPacket::MAX_HEADER <= max && packets < 0xffff);
                assert!(stride * packets >= len && stride * (packets - 1) < len.max(1));
            }
        }
    }
}
