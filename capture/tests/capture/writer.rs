//! Writes datagrams as tcpdump and Wireshark do.

use etherparse::PacketBuilder;

use crate::session::Datagram;

const EPOCH_NANOS: u64 = 1_800_000_000_000_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Link {
    #[default]
    Ethernet,
    Vlan,
    Cooked,
    Cooked2,
    Raw,
    Loopback,
    Radio,
}

/// What a capture has of datagrams that are cut into fragments of 512 bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fragments {
    InOrder,
    LastFirst,
    Doubled,
    FirstOnly,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Form {
    pub(crate) pcapng: bool,
    pub(crate) nanos: bool,
    pub(crate) big_endian: bool,
    pub(crate) link: Link,
    pub(crate) ipv6: bool,
    pub(crate) snap: Option<usize>,
    pub(crate) fragments: Option<Fragments>,
}

impl Form {
    pub(crate) fn write<'a>(self, datagrams: impl IntoIterator<Item = &'a Datagram>) -> Vec<u8> {
        let link = [1, 1, 113, 276, 101, 0, 127][self.link as usize];
        let (unit, per_second) = if self.nanos { (1, 1_000_000_000) } else { (1000, 1_000_000) };
        let mut out = if self.pcapng {
            let section = self.words(&[0x1a2b_3c4d, self.halves(1, 0), u32::MAX, u32::MAX]);
            let mut interface = self.words(&[self.halves(link, 0), 0]);
            if self.nanos {
                interface.extend(
                    [self.words(&[self.halves(9, 1)]), vec![9, 0, 0, 0, 0, 0, 0, 0]].concat(),
                );
            }
            [self.block(0x0a0d_0d0a, section), self.block(1, interface)].concat()
        } else {
            let magic = if self.nanos { 0xa1b2_3c4d } else { 0xa1b2_c3d4 };
            self.words(&[magic, self.halves(2, 4), 0, 0, 262_144, link])
        };
        let packets = datagrams.into_iter().zip(0..).flat_map(|(datagram, id)| {
            self.packets(datagram, id).into_iter().map(move |packet| (datagram, packet))
        });
        for (datagram, whole) in packets {
            let kept = &whole[..whole.len().min(self.snap.unwrap_or(usize::MAX))];
            let lengths =
                [self.words(&[kept.len() as u32, whole.len() as u32]), kept.into()].concat();
            let ticks = EPOCH_NANOS.strict_add_signed(datagram.at.nanos()) / unit;
            out.extend(if self.pcapng {
                self.block(
                    6,
                    [self.words(&[0, (ticks >> 32) as u32, ticks as u32]), lengths].concat(),
                )
            } else {
                [self.words(&[(ticks / per_second) as u32, (ticks % per_second) as u32]), lengths]
                    .concat()
            });
        }
        out
    }

    fn packets(self, datagram: &Datagram, id: u16) -> Vec<Vec<u8>> {
        let kind = if self.ipv6 { [0x86, 0xdd] } else { [0x08, 0x00] };
        let link = match self.link {
            Link::Ethernet => [&[2; 12][..], &kind].concat(),
            Link::Vlan => [&[2; 12][..], &[0x81, 0, 0, 7], &kind].concat(),
            Link::Cooked => [&[0; 14][..], &kind].concat(),
            Link::Cooked2 => [&kind[..], &[0; 18]].concat(),
            Link::Raw | Link::Radio => Vec::new(),
            Link::Loopback => vec![if self.ipv6 { 30 } else { 2 }, 0, 0, 0],
        };
        // As on some devices, feedback comes from another port than media goes to.
        let ((from, to), ports) =
            if datagram.from_sender { ((1, 2), (40_000, 2344)) } else { ((2, 1), (2345, 40_000)) };
        let ip = match self.ipv6 {
            true => PacketBuilder::ipv6([from; 16], [to; 16], 64),
            false => PacketBuilder::ipv4([192, 0, 2, from], [192, 0, 2, to], 64),
        };
        let mut whole = Vec::new();
        ip.udp(ports.0, ports.1).write(&mut whole, &datagram.bytes).unwrap();
        let (header, udp) = whole.split_at(if self.ipv6 { 40 } else { 20 });
        let Some(form) = self.fragments.filter(|_| udp.len() > 512) else {
            return vec![[link, whole].concat()];
        };
        let fragments = udp.chunks(512).zip((0..).step_by(512)).map(|(part, offset): (_, u16)| {
            let (len, more) = (part.len() as u16, u16::from(usize::from(offset) + 512 < udp.len()));
            let words = |words: &[u16]| words.iter().flat_map(|it| it.to_be_bytes()).collect();
            let header: [Vec<u8>; 4] = match self.ipv6 {
                true => [
                    header[..4].into(),
                    words(&[len + 8, 0x2c40]),
                    header[8..].into(),
                    words(&[0x1100, offset | more, 0, id]),
                ],
                false => [
                    header[..2].into(),
                    words(&[len + 20, id, more << 13 | (offset / 8)]),
                    header[8..].into(),
                    Vec::new(),
                ],
            };
            [&link, &header.concat(), part].concat()
        });
        let mut fragments: Vec<_> = fragments.collect();
        match form {
            Fragments::InOrder => {}
            Fragments::LastFirst => fragments.reverse(),
            Fragments::Doubled => {
                fragments = fragments.iter().flat_map(|it| [it, it]).cloned().collect()
            }
            Fragments::FirstOnly => fragments.truncate(1),
        }
        fragments
    }

    fn block(self, kind: u32, mut body: Vec<u8>) -> Vec<u8> {
        body.resize(body.len().next_multiple_of(4), 0);
        let len = body.len() as u32 + 12;
        [self.words(&[kind, len]), body, self.words(&[len])].concat()
    }

    fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = if self.big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        words.iter().copied().flat_map(bytes).collect()
    }

    fn halves(self, first: u32, second: u32) -> u32 {
        if self.big_endian { first << 16 | second } else { second << 16 | first }
    }
}
