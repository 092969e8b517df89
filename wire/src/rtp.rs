use std::fmt;
use std::time::Duration;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::{Malformed, Parity, take};

const VERSION_2: u8 = 0x80;
const MARKER: u8 = 0x80;
const KEY_FRAME: u8 = 0x80;
const HAS_REFERENCE: u8 = 0x40;
const EXTENSION_COUNT: u8 = 0x3f;
const PLAYOUT_DELAY_EXTENSION: u16 = 1;
/// An addition of castflow's, far from the types that Cast has assigned.
const PARITY_EXTENSION: u16 = 40;
const EXTENSION_LENGTH_BITS: u16 = 10;

/// Names one end of one stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ssrc(pub u32);

impl fmt::Display for Ssrc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One piece of an encrypted frame, with its fields as they travel.
///
/// ```text
///  0               1               2               3
/// | 0x80          |M| payload type| sequence number               |
/// | RTP timestamp                                                 |
/// | sender SSRC                                                   |
/// |K|R| extensions| frame id      | packet id                     |
/// | last packet id                | reference, if R ...
/// then per extension: 6 bits of type, 10 bits of length, data; then the payload
/// ```
///
/// Only packet 0's `key`, `reference` and `playout_delay` count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RtpPacket<'a> {
    /// Says nothing reliable about the codec: the OFFER does.
    pub payload_type: u8,
    /// One more for every packet sent, retransmissions too.
    pub sequence: u16,
    /// The low bits of the frame's [`RtpTime`](crate::RtpTime).
    pub timestamp: u32,
    /// The sending end of the stream.
    pub ssrc: Ssrc,
    /// Whether decoding can start at this frame.
    pub key: bool,
    /// The low byte of the [`FrameId`](crate::FrameId).
    pub frame: u8,
    /// This packet's place in the frame, from 0.
    pub packet: u16,
    /// The place of the frame's last packet.
    pub last_packet: u16,
    /// The low byte of the frame that this one needs: its own if it needs none.
    pub reference: u8,
    /// A new playout delay, for this frame and later ones.
    pub playout_delay: Option<Duration>,
    /// Present if the payload is parity and no part of the frame. `packet` is then 0.
    pub parity: Option<Parity>,
    /// The encrypted bytes.
    pub payload: &'a [u8],
}

impl<'a> RtpPacket<'a> {
    /// The shortest header that [`write`](Self::write) produces.
    pub const MIN_HEADER: usize = 19;

    /// The longest header that [`write`](Self::write) produces.
    pub const MAX_HEADER: usize = 33;

    /// How many bytes [`write`](Self::write) appends.
    pub fn encoded_len(&self) -> usize {
        let extensions = self.playout_delay.map_or(0, |_| 4) + self.parity.map_or(0, |_| 10);
        19 + extensions + self.payload.len()
    }

    /// Reads one datagram.
    pub fn parse(mut data: &'a [u8]) -> Result<Self, Malformed> {
        let mut fixed = take(&mut data, 18)?;
        if fixed.get_u8() != VERSION_2 {
            return Err(Malformed::Version);
        }
        let payload_type = fixed.get_u8() & !MARKER;
        if !matches!(payload_type, 96..=104 | 127) {
            return Err(Malformed::PayloadType(payload_type));
        }
        let (sequence, timestamp, ssrc) = (fixed.get_u16(), fixed.get_u32(), Ssrc(fixed.get_u32()));
        let (flags, frame) = (fixed.get_u8(), fixed.get_u8());
        let (packet, last_packet) = (fixed.get_u16(), fixed.get_u16());
        if packet > last_packet || last_packet == u16::MAX {
            return Err(Malformed::PacketId);
        }
        let key = flags & KEY_FRAME != 0;
        let reference = match (flags & HAS_REFERENCE != 0, key) {
            (true, _) => data.try_get_u8()?,
            (false, true) => frame,
            (false, false) => frame.wrapping_sub(1),
        };
        let (mut playout_delay, mut parity) = (None, None);
        for _ in 0..flags & EXTENSION_COUNT {
            let word = data.try_get_u16()?;
            let mut value = take(&mut data, usize::from(word % (1 << EXTENSION_LENGTH_BITS)))?;
            match word >> EXTENSION_LENGTH_BITS {
                PLAYOUT_DELAY_EXTENSION => {
                    let millis = value.try_get_u16()?;
                    playout_delay = (millis != 0).then(|| Duration::from_millis(millis.into()));
                }
                PARITY_EXTENSION if value.len() == 8 => {
                    let (index, count) = (value.get_u16(), value.get_u16());
                    parity = Some(Parity { index, count, frame_len: value.get_u32() });
                }
                _ => {}
            }
        }
        Ok(Self {
            payload_type,
            sequence,
            timestamp,
            ssrc,
            key,
            frame,
            packet,
            last_packet,
            reference,
            playout_delay,
            parity,
            payload: data,
        })
    }

    /// Appends the packet to `out`. The payload comes last, so it can be encrypted where it lies.
    pub fn write(&self, out: &mut Vec<u8>) {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let extensions = u8::from(self.playout_delay.is_some()) + u8::from(self.parity.is_some());
        out.put_u8(VERSION_2);
        out.put_u8(flag(self.packet == self.last_packet, MARKER) | self.payload_type);
        out.put_u16(self.sequence);
        out.put_u32(self.timestamp);
        out.put_u32(self.ssrc.0);
        out.put_u8(flag(self.key, KEY_FRAME) | HAS_REFERENCE | extensions);
        out.put_u8(self.frame);
        out.put_u16(self.packet);
        out.put_u16(self.last_packet);
        out.put_u8(self.reference);
        if let Some(delay) = self.playout_delay {
            out.put_u16(PLAYOUT_DELAY_EXTENSION << EXTENSION_LENGTH_BITS | 2);
            out.put_u16(delay.as_millis().try_into().unwrap_or(u16::MAX));
        }
        if let Some(parity) = self.parity {
            out.put_u16(PARITY_EXTENSION << EXTENSION_LENGTH_BITS | 8);
            out.put_u16(parity.index);
            out.put_u16(parity.count);
            out.put_u32(parity.frame_len);
        }
        out.extend_from_slice(self.payload);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(flags: u8, rest: &[u8]) -> Vec<u8> {
        [&[0x80, 0xe5, 0, 9, 0, 0, 1, 0, 0, 0, 0, 7, flags, 0, 0, 2, 0, 2], rest].concat()
    }

    #[test]
    fn writes_the_documented_layout() {
        let bytes =
            header(0x42, &[250, 0x04, 2, 0, 200, 0xa0, 8, 0, 1, 0, 3, 0, 0, 0, 5, 0xaa, 0xbb]);
        let packet = RtpPacket {
            payload_type: 101,
            sequence: 9,
            timestamp: 256,
            ssrc: Ssrc(7),
            key: false,
            frame: 0,
            packet: 2,
            last_packet: 2,
            reference: 250,
            playout_delay: Some(Duration::from_millis(200)),
            parity: Some(Parity { index: 1, count: 3, frame_len: 5 }),
            payload: &[0xaa, 0xbb],
        };
        let mut written = Vec::new();
        packet.write(&mut written);
        assert_eq!(written, bytes);
        assert_eq!([written.len(), packet.encoded_len()], [RtpPacket::MAX_HEADER + 2; 2]);
        assert_eq!(RtpPacket::parse(&bytes), Ok(packet));
    }

    #[test]
    fn an_unstated_reference_is_the_frame_itself_or_its_predecessor() {
        assert_eq!(RtpPacket::parse(&header(0x80, &[])).unwrap().reference, 0);
        assert_eq!(RtpPacket::parse(&header(0x00, &[])).unwrap().reference, 255);
    }

    #[test]
    fn skips_unknown_extensions_and_ignores_a_zero_delay() {
        let bytes = header(0x02, &[0x08, 3, 1, 2, 3, 0x04, 2, 0, 0, 42]);
        let packet = RtpPacket::parse(&bytes).unwrap();
        assert_eq!((packet.playout_delay, packet.payload), (None, &[42][..]));
    }

    #[test]
    fn names_what_is_wrong() {
        let altered = |at: usize, value: u8| {
            let mut bytes = header(0, &[]);
            bytes[at] = value;
            RtpPacket::parse(&bytes).map(|_| ())
        };
        assert_eq!(altered(0, 0xa0), Err(Malformed::Version));
        assert_eq!(altered(1, 95), Err(Malformed::PayloadType(95)));
        assert_eq!(altered(15, 3), Err(Malformed::PacketId));
        assert_eq!(altered(12, 1), Err(Malformed::Truncated));
    }
}
