use std::time::Duration;

use bytes::{Buf, BufMut};

use super::{CAST, PAYLOAD_SPECIFIC, write_packet};
use crate::{FrameId, Malformed, Ssrc, take};

const CST2: u32 = u32::from_be_bytes(*b"CST2");
const WHOLE_FRAME: u16 = 0xffff;
const LOSS_FIELD: usize = 4;

/// Asks for a key frame. A receiver repeats it until one arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PictureLoss {
    /// The receiving end of the stream.
    pub receiver: Ssrc,
    /// The sending end of the stream.
    pub sender: Ssrc,
}

impl PictureLoss {
    pub(super) const SUBTYPE: u8 = 1;

    pub(super) fn parse(mut body: &[u8]) -> Result<Self, Malformed> {
        Ok(Self { receiver: Ssrc(body.try_get_u32()?), sender: Ssrc(body.try_get_u32()?) })
    }

    /// Appends the packet to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        write_packet(out, PAYLOAD_SPECIFIC, Self::SUBTYPE, |out| {
            out.put_u32(self.receiver.0);
            out.put_u32(self.sender.0);
        });
    }
}

/// What a receiver lacks of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    /// The packet at this place.
    Packet(u16),
    /// Everything: it does not know how many packets there are.
    WholeFrame,
}

/// A request to send something again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Nack {
    /// A frame after the checkpoint.
    pub frame: FrameId,
    /// The part of it to send.
    pub missing: Missing,
}

/// What a receiver has and lacks.
///
/// ```text
/// | receiver SSRC, sender SSRC, "CAST" (32 bits each)             |
/// | checkpoint    | loss fields   | playout delay in ms           |
/// | frame id      | packet id                     | next 8 packets|   per loss field
/// | "CST2"                                                        |   optional from here
/// | counter       | byte count    | complete frames, from checkpoint + 2 ...
/// ```
///
/// Bit vectors run from the lowest bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Feedback<'a> {
    /// The receiving end of the stream.
    pub receiver: Ssrc,
    /// The sending end of the stream.
    pub sender: Ssrc,
    /// The low byte of the frame up to which everything is received or given up.
    pub checkpoint: u8,
    /// The playout delay that the receiver is using.
    pub playout_delay: Duration,
    /// How many feedback packets came before this one, wrapping, if the receiver says.
    pub counter: Option<u8>,
    loss_fields: &'a [u8],
    complete: &'a [u8],
}

impl<'a> Feedback<'a> {
    pub(super) const SUBTYPE: u8 = 15;

    /// Keeps a compound datagram, event log included, within the smallest that a link carries.
    const MAX_LOSS_FIELDS: usize = 128;

    pub(super) fn parse(mut body: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let (receiver, sender) = (Ssrc(body.try_get_u32()?), Ssrc(body.try_get_u32()?));
        if body.try_get_u32()? != CAST {
            return Ok(None);
        }
        let (checkpoint, losses) = (body.try_get_u8()?, body.try_get_u8()?);
        let playout_delay = Duration::from_millis(body.try_get_u16()?.into());
        let loss_fields = take(&mut body, usize::from(losses) * LOSS_FIELD)?;
        let (mut counter, mut complete) = (None, &[][..]);
        if body.try_get_u32() == Ok(CST2) {
            counter = Some(body.try_get_u8()?);
            let len = body.try_get_u8()?;
            complete = take(&mut body, len.into())?;
        }
        Ok(Some(Self {
            receiver,
            sender,
            checkpoint,
            playout_delay,
            counter,
            loss_fields,
            complete,
        }))
    }

    /// What the receiver asks for, given its expanded `checkpoint`.
    pub fn nacks(&self, checkpoint: FrameId) -> impl Iterator<Item = Nack> + use<'a> {
        self.loss_fields.chunks_exact(LOSS_FIELD).flat_map(move |mut field| {
            let frame = checkpoint.after(field.get_u8());
            let (first, following) = (field.get_u16(), field.get_u8());
            let packets = u16::from(following) << 1 | 1;
            (0..=8).filter(move |bit| packets >> bit & 1 != 0).filter_map(move |bit| {
                let missing = match first.checked_add(bit)? {
                    WHOLE_FRAME => (bit == 0).then_some(Missing::WholeFrame)?,
                    packet => Missing::Packet(packet),
                };
                Some(Nack { frame, missing })
            })
        })
    }

    /// The complete frames past the expanded `checkpoint`.
    pub fn acks(&self, checkpoint: FrameId) -> impl Iterator<Item = FrameId> + use<'a> {
        let bits =
            self.complete.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 != 0));
        (2..).zip(bits).filter(|&(_, set)| set).map(move |(ahead, _)| checkpoint + ahead)
    }

    /// Appends a packet from `receiver` to `sender` to `out`.
    ///
    /// `nacks` come in ascending order; those that do not fit wait for a later packet. `counter`
    /// is the number of feedback packets sent before this one, wrapping. With none, and no `acks`,
    /// the packet is eight bytes shorter.
    pub fn write(
        out: &mut Vec<u8>,
        (receiver, sender): (Ssrc, Ssrc),
        checkpoint: FrameId,
        playout_delay: Duration,
        counter: impl Into<Option<u8>>,
        nacks: impl IntoIterator<Item = Nack>,
        acks: impl IntoIterator<Item = FrameId>,
    ) {
        write_packet(out, PAYLOAD_SPECIFIC, Self::SUBTYPE, |out| {
            out.put_u32(receiver.0);
            out.put_u32(sender.0);
            out.put_u32(CAST);
            out.put_u8(checkpoint.low_byte());
            let count_at = out.len();
            out.put_u8(0);
            out.put_u16(playout_delay.as_millis().try_into().unwrap_or(u16::MAX));
            out[count_at] = write_loss_fields(out, nacks);
            let bits = acks.into_iter().map(|id| id - checkpoint - 2);
            write_complete_frames(out, counter.into(), bits);
        });
    }
}

/// Returns the number of fields written.
fn write_loss_fields(out: &mut Vec<u8>, nacks: impl IntoIterator<Item = Nack>) -> u8 {
    let mut fields = 0;
    let mut open: Option<(FrameId, u16)> = None;
    for Nack { frame, missing } in nacks {
        let packet = match missing {
            Missing::Packet(packet) => packet,
            Missing::WholeFrame => WHOLE_FRAME,
        };
        let distance = open.filter(|open| open.0 == frame).map(|open| packet.wrapping_sub(open.1));
        match (distance, out.last_mut()) {
            (Some(distance @ 1..=8), Some(following)) => *following |= 1 << (distance - 1),
            _ if fields == Feedback::MAX_LOSS_FIELDS => break,
            _ => {
                out.put_u8(frame.low_byte());
                out.put_u16(packet);
                out.put_u8(0);
                open = Some((frame, packet));
                fields += 1;
            }
        }
    }
    fields as u8
}

fn write_complete_frames(out: &mut Vec<u8>, counter: Option<u8>, bits: impl Iterator<Item = i64>) {
    let vector = bits.filter(|bit| (0..128).contains(bit)).fold(0u128, |all, bit| all | 1 << bit);
    let Some(counter) = counter.or((vector != 0).then_some(0)) else { return };
    let used = (u128::BITS - vector.leading_zeros()).div_ceil(8) as usize;
    // With the counter and the length, the vector fills whole words.
    let len = (used + 2).next_multiple_of(4) - 2;
    out.put_u32(CST2);
    out.put_slice(&[counter, len as u8]);
    out.put_slice(&vector.to_le_bytes()[..used]);
    out.put_bytes(0, len - used);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rtcp::{Packet, parse};

    const CHECKPOINT: FrameId = FrameId::new(254);

    fn written(nacks: &[Nack], acks: &[FrameId]) -> Vec<u8> {
        let (mut out, delay) = (Vec::new(), Duration::from_millis(400));
        let (nacks, acks) = (nacks.iter().copied(), acks.iter().copied());
        Feedback::write(&mut out, (Ssrc(2), Ssrc(1)), CHECKPOINT, delay, 7, nacks, acks);
        out
    }

    fn read(datagram: &[u8]) -> (Vec<Nack>, Vec<FrameId>) {
        let Some(Ok(Packet::Feedback(feedback))) = parse(datagram).next() else {
            panic!("not feedback: {datagram:?}")
        };
        (feedback.nacks(CHECKPOINT).collect(), feedback.acks(CHECKPOINT).collect())
    }

    fn packet(ahead: i64, packet: u16) -> Nack {
        Nack { frame: CHECKPOINT + ahead, missing: Missing::Packet(packet) }
    }

    #[test]
    fn writes_the_documented_layout() {
        let whole = Nack { frame: CHECKPOINT + 3, missing: Missing::WholeFrame };
        let nacks = [packet(1, 3), packet(1, 4), packet(1, 11), packet(1, 12), whole];
        let acks = [CHECKPOINT + 2, CHECKPOINT + 11];
        let bytes = written(&nacks, &acks);
        let expected = "8fce0009 00000002 00000001 43415354 fe030190 \
                        ff000381 ff000c00 01ffff00 43535432 07020102";
        assert_eq!(hex::encode(&bytes), expected.replace(' ', ""));
        assert_eq!(read(&bytes), (nacks.to_vec(), acks.to_vec()));
    }

    #[test]
    fn acks_anywhere_in_the_window_survive() {
        for ahead in 2..=FrameId::WINDOW {
            assert_eq!(read(&written(&[], &[CHECKPOINT + ahead])).1, [CHECKPOINT + ahead]);
        }
    }

    #[test]
    fn the_earliest_nacks_are_kept_when_not_all_fit() {
        let nacks: Vec<_> = (0..1000).map(|place| packet(1, place * 10)).collect();
        assert_eq!(read(&written(&nacks, &[])).0, nacks[..Feedback::MAX_LOSS_FIELDS]);
    }
}
