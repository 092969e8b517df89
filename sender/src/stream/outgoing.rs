use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use castflow_link::Batch;
use castflow_wire::{FrameCipher, FrameId, Parity, RtpPacket, RtpTime, Ssrc};
use tracing_flow::{Fact, Flow, Step, Timestamp};

use crate::Frame;
use crate::path::PACKET_OVERHEAD;

/// What is the same in every packet of a stream, and the count that runs through them.
#[derive(Debug)]
pub(super) struct Packetiser {
    pub(super) cipher: FrameCipher,
    pub(super) ssrc: Ssrc,
    pub(super) payload_type: u8,
    pub(super) sequence: u16,
    pub(super) packets_sent: u64,
    pub(super) bytes_sent: u64,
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
    pub(super) rtp_time: RtpTime,
    pub(super) playout_delay: Option<Duration>,
    pub(super) captured: Timestamp,
    pub(super) enqueued: Timestamp,
    pub(super) payload: Bytes,
    pub(super) layout: Layout,
    /// Encoded when the frame's own packets have gone.
    pub(super) parity: Vec<u8>,
    /// By place, each packet sent so far. Parity counts on from the last of the frame's own.
    pub(super) sent: Vec<Sent>,
    /// Each place before this has been sent, or waits among the resends.
    pub(super) requested: usize,
    pub(super) retransmitted: u32,
    /// What went on the link between the latest report and its first packet.
    pub(super) bytes_ahead: usize,
    /// Whether pacing has made any of its packets wait for the others.
    pub(super) was_paced: bool,
    /// Whether the receiver has asked for any of it.
    pub(super) was_nacked: bool,
    /// When any of it was last sent or asked for.
    pub(super) touched: Timestamp,
    pub(super) fate: Option<Fate>,
    pub(super) untraced: Untraced,
}

/// The first of a frame's steps that is not yet in the trace. Events are back-dated, so they can
/// wait until its packets have gone.
#[derive(Debug)]
pub(super) enum Untraced {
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

    /// What `count` full packets take of a link.
    pub(super) fn wire_bytes(&self, count: usize) -> usize {
        count * (self.stride + 19 + PACKET_OVERHEAD)
    }
}

impl Outgoing {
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
            flow.fact(Fact::Bytes, self.payload.len() as i64, self.enqueued);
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

    /// Adds the packet at `place` to `batch` if it fits there. Returns what it takes of a link.
    pub(super) fn write(
        &mut self,
        place: usize,
        now: Timestamp,
        stream: &mut Packetiser,
        batch: &mut Batch,
    ) -> Option<usize> {
        let Layout { stride, packets, parity } = self.layout;
        let parity_index = place.checked_sub(packets);
        if parity_index.is_some() && self.parity.is_empty() {
            // The frame's own packets go first, while their parity is worked out.
            batch.is_empty().then(|| self.encode_parity(&stream.cipher))?;
        }
        let payload = match parity_index {
            Some(index) => self.parity.get(index * stride..(index + 1) * stride)?,
            None => &self.payload[place * stride..self.payload.len().min((place + 1) * stride)],
        };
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
                frame_len: self.payload.len() as u32,
            }),
            payload,
        };
        if !batch.fits(packet.encoded_len()) {
            return None;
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
            Some(earlier) => *earlier = Sent { first_at: earlier.first_at, ..sent },
            None => self.sent.push(sent),
        }
        self.touched = now;
        stream.sequence = stream.sequence.wrapping_add(1);
        stream.packets_sent += 1;
        stream.bytes_sent += payload.len() as u64;
        Some(packet.encoded_len() + PACKET_OVERHEAD)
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
