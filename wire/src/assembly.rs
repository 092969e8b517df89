use std::ops::Range;
use std::time::Duration;

use crate::{FrameCipher, FrameId, MAX_FRAME_BYTES, Parity, RtpPacket};

/// What a frame's packet 0 says of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// Whether decoding can start at it.
    pub key: bool,
    /// The low byte of the frame that it needs: its own if it needs none.
    pub reference: u8,
    /// A new playout delay, for it and later frames.
    pub playout_delay: Option<Duration>,
}

/// One frame, put together from packets that come in any order and any number of times.
#[derive(Debug)]
pub struct Assembly {
    timestamp: u32,
    packets: usize,
    header: Option<Header>,
    /// Whether the first packet to come said that it is a key frame, which only packet 0 must.
    seems_key: bool,
    parity: Option<Parity>,
    /// Payloads in the order of arrival, which is nearly always the right one already.
    bytes: Vec<u8>,
    /// The place of each, and where it lies in `bytes`.
    pieces: Vec<(usize, Range<u32>)>,
    /// A bit for each place. Parity counts on from the frame's own packets.
    seen: Vec<u64>,
    own_packets: usize,
    own_bytes: usize,
    in_order: bool,
    /// How many packets parity has made up for, once `bytes` is the frame that it restored.
    restored: Option<usize>,
}

impl Assembly {
    /// An empty assembly for the frame that `packet` is part of. [`add`](Self::add) that too.
    pub fn new(packet: &RtpPacket<'_>) -> Self {
        Self::in_buffer(packet, |_| Vec::new())
    }

    /// As [`new`](Self::new), in the empty buffer that `buffer_for` gives for the frame's likely size.
    pub fn in_buffer(packet: &RtpPacket<'_>, buffer_for: impl FnOnce(usize) -> Vec<u8>) -> Self {
        let packets = usize::from(packet.last_packet) + 1;
        Self {
            timestamp: packet.timestamp,
            packets,
            header: None,
            seems_key: packet.key,
            parity: None,
            bytes: buffer_for(packets * packet.payload.len()),
            pieces: Vec::with_capacity(packets.min(256)),
            seen: vec![0; (2 * packets + 8).div_ceil(64)],
            own_packets: 0,
            own_bytes: 0,
            in_order: true,
            restored: None,
        }
    }

    /// Whether it is a key frame by the first packet that came. Only packet 0 has to say so.
    pub fn seems_key(&self) -> bool {
        self.seems_key
    }

    /// A packet's place in its frame. Parity counts on from the frame's last packet.
    pub fn place(packet: &RtpPacket<'_>) -> usize {
        let after =
            |parity: Parity| usize::from(packet.last_packet) + 1 + usize::from(parity.index);
        packet.parity.map_or(packet.packet.into(), after)
    }

    /// Takes a packet. Returns `false` if it is no use: it came before, contradicts the others,
    /// or would take the frame past [`MAX_FRAME_BYTES`].
    pub fn add(&mut self, packet: &RtpPacket<'_>) -> bool {
        let (place, len) = (Self::place(packet), packet.payload.len());
        let belongs = packet.timestamp == self.timestamp
            && usize::from(packet.last_packet) + 1 == self.packets;
        let fits = match packet.parity {
            None => self.own_bytes + len <= MAX_FRAME_BYTES,
            Some(parity) => {
                let sane = parity.index < parity.count && place < self.seen.len() * 64;
                let total = (self.bytes.len() + len).max(parity.frame_len as usize);
                sane && total <= MAX_FRAME_BYTES + len
            }
        };
        if !belongs || !fits || self.is_complete() || self.has(place) {
            return false;
        }
        self.seen[place / 64] |= 1 << (place % 64);
        if packet.packet == 0 {
            let RtpPacket { key, reference, playout_delay, .. } = *packet;
            self.header.get_or_insert(Header { key, reference, playout_delay });
        }
        match packet.parity {
            Some(parity) => self.parity = Some(parity),
            None => {
                (self.own_packets, self.own_bytes) = (self.own_packets + 1, self.own_bytes + len)
            }
        }
        self.in_order &= place == self.pieces.len();
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(packet.payload);
        self.pieces.push((place, start..self.bytes.len() as u32));
        // More than enough packets are no better: the parity was wrong, and repairs must do.
        if self.pieces.len() == self.packets && !self.is_complete() {
            self.restore();
        }
        true
    }

    fn restore(&mut self) {
        let pieces = self.pieces.iter().map(|(place, at)| (*place, self.piece(at)));
        let own = pieces.clone().filter(|(place, _)| *place < self.packets);
        let parity = pieces.filter_map(|(place, it)| Some((place.checked_sub(self.packets)?, it)));
        if let Some(frame) = self.parity.and_then(|it| it.restore(self.packets, own, parity)) {
            (self.bytes, self.restored) = (frame, Some(self.packets - self.own_packets));
        }
    }

    fn piece(&self, at: &Range<u32>) -> &[u8] {
        &self.bytes[at.start as usize..at.end as usize]
    }

    fn has(&self, place: usize) -> bool {
        self.seen[place / 64] >> (place % 64) & 1 != 0
    }

    /// Whether the whole frame is there.
    pub fn is_complete(&self) -> bool {
        self.own_packets == self.packets || self.restored.is_some()
    }

    /// What packet 0 says, once that or any parity has come.
    pub fn header(&self) -> Option<Header> {
        self.header
    }

    /// How many packets the frame was split into.
    pub fn packets(&self) -> usize {
        self.packets
    }

    /// How many of them were rebuilt from parity.
    pub fn recovered(&self) -> usize {
        self.restored.unwrap_or(0)
    }

    /// The places of its packets that have not come, in order, starting at `from`.
    pub fn missing(&self, from: usize) -> impl Iterator<Item = usize> {
        (from..self.packets).filter(|&place| !self.has(place))
    }

    /// The bytes of memory that it holds.
    pub fn footprint(&self) -> usize {
        self.bytes.capacity()
            + size_of::<(usize, Range<u32>)>() * self.pieces.capacity()
            + size_of_val(&self.seen[..])
    }

    /// The decrypted frame, if it is complete.
    pub fn decrypt(mut self, id: FrameId, cipher: &FrameCipher) -> Option<Vec<u8>> {
        if !self.is_complete() {
            return None;
        } else if !self.in_order && self.restored.is_none() {
            self.pieces.sort_unstable_by_key(|(place, _)| *place);
            let mut ordered = Vec::with_capacity(self.own_bytes);
            self.pieces[..self.packets].iter().for_each(|(_, at)| ordered.extend(self.piece(at)));
            self.bytes = ordered;
        }
        cipher.apply(id, 0, &mut self.bytes);
        Some(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FrameKeys, Ssrc};

    fn packet(packet: u16, last_packet: u16, payload: &[u8]) -> RtpPacket<'_> {
        RtpPacket {
            payload_type: 101,
            sequence: 0,
            timestamp: 9,
            ssrc: Ssrc(1),
            key: packet == 0,
            frame: 0,
            packet,
            last_packet,
            reference: 0,
            playout_delay: None,
            parity: None,
            payload,
        }
    }

    /// The bytes as they travelled.
    fn assembled(assembly: Assembly) -> Vec<u8> {
        let cipher = FrameCipher::new(&FrameKeys::random());
        let mut bytes = assembly.decrypt(FrameId::FIRST, &cipher).unwrap();
        cipher.apply(FrameId::FIRST, 0, &mut bytes);
        bytes
    }

    #[test]
    fn packets_of_uneven_size_come_in_any_order_and_only_packet_0_describes_the_frame() {
        let packets = [packet(2, 2, b"e"), packet(0, 2, b"a"), packet(1, 2, b"bcd")];
        let mut assembly = Assembly::new(&packets[0]);
        assert!(assembly.add(&packets[0]) && !assembly.add(&packets[0]));
        assert_eq!((assembly.header(), assembly.missing(0).collect()), (None, vec![0, 1]));
        assert!(assembly.add(&packets[1]) && assembly.add(&packets[2]));
        assert!(assembly.header().unwrap().key);
        assert_eq!(assembled(assembly), b"abcde");
    }

    #[test]
    fn a_packet_that_contradicts_the_others_is_left_out() {
        let mut assembly = Assembly::new(&packet(0, 1, b"a"));
        assert!(!assembly.add(&packet(5, 9, b"x")));
        assert!(!assembly.add(&RtpPacket { timestamp: 10, ..packet(0, 1, b"x") }));
    }

    #[test]
    fn parity_stands_in_for_packet_0() {
        let parity = Parity::encode(b"abcdef\0\0", 4, 1).unwrap();
        let info = Some(Parity { index: 0, count: 1, frame_len: 6 });
        let mut assembly = Assembly::new(&packet(1, 1, b"ef"));
        assembly.add(&packet(1, 1, b"ef"));
        assembly.add(&RtpPacket { parity: info, ..packet(0, 1, &parity) });
        assert!(assembly.header().unwrap().key && assembly.recovered() == 1);
        assert_eq!(assembled(assembly), b"abcdef");
    }

    #[test]
    fn memory_follows_what_came_and_not_what_a_header_claims() {
        let payload = [0; 60_000];
        let mut assembly = Assembly::new(&packet(0, 0xfffe, &payload));
        assert!(assembly.footprint() < 300_000);
        let taken = (0..1000).filter(|&place| assembly.add(&packet(place, 0xfffe, &payload)));
        assert_eq!(taken.count(), MAX_FRAME_BYTES / payload.len());
    }
}
