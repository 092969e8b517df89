//! From captured packets to UDP datagrams.

use std::io;
use std::net::IpAddr;

use castflow_wire::RtpPacket;
use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pcap_parser::Linktype;
use tracing_flow::Timestamp;

use crate::CaptureError;
use crate::datagram::Datagram;
use crate::file::Packet;
use crate::fragments::{Fragment, Reassembly};

/// The packet's link layer is not one of those that tcpdump and Wireshark usually give.
struct UnknownLink;

/// Takes packets apart, and keeps count for when they turn out to hold no Cast.
#[derive(Default)]
pub(crate) struct Decoder {
    reassembly: Reassembly,
    /// The previous packet, if it was a first fragment and no other kind has been seen.
    first_fragment: Option<(Timestamp, (IpAddr, IpAddr), Vec<u8>)>,
    has_first_fragments: bool,
    has_later_fragments: bool,
    packets: u64,
    datagrams: u64,
    unknown_link: Option<i32>,
    snap_length: Option<usize>,
}

impl Decoder {
    pub(crate) fn take(
        &mut self,
        packet: &Packet<'_>,
        each: &mut impl FnMut(Datagram<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.packets += 1;
        let layers = layers(packet).unwrap_or_else(|UnknownLink| {
            self.unknown_link = Some(packet.link.0);
            None
        });
        let Some(LaxSlicedPacket { net: Some(ip), transport, .. }) = layers else { return Ok(()) };
        let Some(ends) = addresses(&ip) else { return Ok(()) };
        let reassembled;
        let udp = if let Some(TransportSlice::Udp(udp)) = transport {
            self.flush(each)?;
            udp.slice()
        } else if let Some(fragment) = Fragment::of(&ip, ends) {
            self.has_first_fragments |= fragment.is_first();
            self.has_later_fragments |= !fragment.is_first();
            self.flush(each)?;
            if !self.has_later_fragments {
                self.first_fragment = Some((packet.at, ends, fragment.captured.into()));
            }
            let Some(whole) = self.reassembly.add(packet.at, &fragment) else { return Ok(()) };
            reassembled = whole;
            &reassembled
        } else {
            return Ok(());
        };
        let Some(datagram) = Datagram::parse(packet.at, ends, udp) else { return Ok(()) };
        self.datagrams += 1;
        if datagram.cut > 0 && datagram.payload.len() < RtpPacket::MAX_HEADER {
            self.snap_length = Some(packet.data.len());
        }
        each(datagram)
    }

    /// A capture filter on ports passes only first fragments, as no other has a UDP header. While
    /// that is all there is, each stands for its datagram, cut as by a snap length.
    pub(crate) fn flush(
        &mut self,
        each: &mut impl FnMut(Datagram<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let alone = self.first_fragment.take().filter(|_| !self.has_later_fragments);
        alone
            .as_ref()
            .and_then(|(at, ends, udp)| Datagram::parse(*at, *ends, udp))
            .map_or(Ok(()), each)
    }

    pub(crate) fn lacks_later_fragments(&self) -> bool {
        self.has_first_fragments && !self.has_later_fragments
    }

    /// Why no Cast stream was found.
    pub(crate) fn refusal(&self) -> CaptureError {
        match (self.unknown_link, self.snap_length) {
            (Some(link), _) if self.datagrams == 0 => CaptureError::LinkType(link),
            (_, Some(len)) => CaptureError::SnapLength(len),
            _ => CaptureError::NoCast { packets: self.packets, datagrams: self.datagrams },
        }
    }
}

fn layers<'a>(packet: &Packet<'a>) -> Result<Option<LaxSlicedPacket<'a>>, UnknownLink> {
    let data = packet.data;
    let cooked = |type_at: usize, header: usize| {
        let kind = EtherType(u16::from_be_bytes(*data.get(type_at..)?.first_chunk()?));
        Some(LaxSlicedPacket::from_ether_type(kind, data.get(header..)?))
    };
    let bare = |header: usize| LaxSlicedPacket::from_ip(data.get(header..)?).ok();
    Ok(match packet.link {
        Linktype::ETHERNET => LaxSlicedPacket::from_ethernet(data).ok(),
        Linktype::LINUX_SLL => cooked(14, 16),
        Linktype::LINUX_SLL2 => cooked(0, 20),
        // Older files have the capturing system's own number for raw IP.
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | Linktype(12 | 14) => bare(0),
        Linktype::NULL | Linktype::LOOP => bare(4),
        _ => return Err(UnknownLink),
    })
}

/// Its source and destination.
fn addresses(ip: &LaxNetSlice<'_>) -> Option<(IpAddr, IpAddr)> {
    match ip {
        LaxNetSlice::Ipv4(ip) => {
            Some((ip.header().source_addr().into(), ip.header().destination_addr().into()))
        }
        LaxNetSlice::Ipv6(ip) => {
            Some((ip.header().source_addr().into(), ip.header().destination_addr().into()))
        }
        LaxNetSlice::Arp(_) => None,
    }
}
