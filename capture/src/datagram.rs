//! A UDP datagram, and the RTP or RTCP in it.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use castflow_wire::rtcp::{self, Packet};
use castflow_wire::{NtpTime, Ssrc};
use etherparse::{UdpHeader, UdpSlice};
use tracing_flow::{Side, Timestamp};

/// The time that one end put in a compound RTCP packet.
#[derive(Clone, Copy)]
pub(crate) struct Report {
    pub(crate) side: Side,
    pub(crate) author: Ssrc,
    pub(crate) time: NtpTime,
}

/// A UDP datagram.
#[derive(Clone, Copy)]
pub(crate) struct Datagram<'a> {
    pub(crate) at: Timestamp,
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    pub(crate) payload: &'a [u8],
    /// How many more bytes it had, which the snap length cut off.
    pub(crate) cut: usize,
}

impl<'a> Datagram<'a> {
    /// Reads a UDP header, and as much of the payload as was captured.
    pub(crate) fn parse(at: Timestamp, ends: (IpAddr, IpAddr), udp: &'a [u8]) -> Option<Self> {
        let udp = UdpSlice::from_slice_lax(udp).ok()?;
        let (from, to) =
            ((ends.0, udp.source_port()).into(), (ends.1, udp.destination_port()).into());
        let cut = usize::from(udp.length()).saturating_sub(UdpHeader::LEN + udp.payload().len());
        Some(Self { at, from, to, payload: udp.payload(), cut })
    }

    /// Whether it begins as RTP and RTCP do.
    pub(crate) fn is_rtp_or_rtcp(&self) -> bool {
        self.payload.first().is_some_and(|byte| byte >> 6 == 2)
    }

    pub(crate) fn report(&self) -> Option<Report> {
        let packets = rtcp::is_rtcp(self.payload).then(|| rtcp::parse(self.payload))?;
        packets.map_while(Result::ok).find_map(|packet| match packet {
            Packet::SenderReport(it) => {
                Some(Report { side: Side::Sender, author: it.sender, time: it.time })
            }
            Packet::ExtendedReport(it) => {
                Some(Report { side: Side::Receiver, author: it.author, time: it.time? })
            }
            _ => None,
        })
    }

    /// The RTP packets in it. With segmentation offload, a capture on either host shows a run of
    /// equal packets as one datagram, and only the next header shows where the first one ends.
    pub(crate) fn segments(self) -> impl Iterator<Item = Self> {
        let whole = self.payload;
        let stride = segment_len(whole).unwrap_or(whole.len() + self.cut).max(1);
        whole.chunks(stride).enumerate().map(move |(index, payload)| {
            let len = stride.min(whole.len() + self.cut - index * stride);
            Self { payload, cut: len - payload.len(), ..self }
        })
    }

    /// Its RTCP. A packet that the snap length cut into is shortened to what is left of use, and
    /// a stray byte after it shows readers that the datagram is not whole.
    pub(crate) fn rtcp(&self) -> Cow<'a, [u8]> {
        let mut rest = if self.cut == 0 { return self.payload.into() } else { self.payload };
        while let [_, _, high, low, ..] = *rest
            && let Some(after) = rest.get(4 + 4 * usize::from(u16::from_be_bytes([high, low]))..)
        {
            rest = after;
        }
        let whole = &self.payload[..self.payload.len() - rest.len()];
        [whole, &shortened(rest).unwrap_or_default(), &[0]].concat().into()
    }
}

/// Feedback with just the loss fields that `cut` has, or an event log with just its whole entries.
fn shortened(cut: &[u8]) -> Option<Vec<u8>> {
    const FEEDBACK: u8 = 206;
    const EVENT_LOG: u8 = 204;
    let mut packet = match *cut.get(1)? {
        FEEDBACK => {
            let fields = usize::from(*cut.get(17)?).min(cut.len().checked_sub(20)? / 4);
            let mut packet = cut[..20 + 4 * fields].to_vec();
            packet[17] = fields as u8;
            packet
        }
        EVENT_LOG => {
            let entry_end =
                |&start: &usize| Some(start + 12 + 4 * usize::from(*cut.get(start + 4)?));
            let ends = std::iter::successors(Some(12), entry_end);
            cut[..ends.take_while(|&end| end <= cut.len()).last()?].to_vec()
        }
        _ => return None,
    };
    let words = (packet.len() / 4 - 1) as u16;
    packet[2..4].copy_from_slice(&words.to_be_bytes());
    Some(packet)
}

/// Where a second header begins, with the first one's SSRC and the next sequence number.
fn segment_len(run: &[u8]) -> Option<usize> {
    let (header, rest) = run.split_first_chunk::<12>()?;
    let next = u16::from_be_bytes([header[2], header[3]]).wrapping_add(1).to_be_bytes();
    // Each hit is the last byte of a header that begins one byte further into `run`.
    memchr::memchr_iter(header[11], rest).map(|hit| hit + 1).find(|&start| {
        let second = &run[start..start + 12];
        start >= 18 && second[0] == header[0] && second[2..4] == next && second[8..] == header[8..]
    })
}
