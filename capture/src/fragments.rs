//! Reassembles fragmented IP packets.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use etherparse::defrag::IpDefragBuf;
use etherparse::{IpFragOffset, IpNumber, Ipv6ExtensionSlice, LaxNetSlice};
use tracing_flow::Timestamp;

/// The most packets that wait for fragments. Past it the oldest is given up.
const MAX_PENDING: usize = 256;

/// A packet's fragments come within this long, and its 16-bit id is not used again so soon.
const TIMEOUT: Duration = Duration::from_secs(2);

/// One fragment of a UDP datagram.
pub(crate) struct Fragment<'a> {
    pub(crate) ends: (IpAddr, IpAddr),
    id: u32,
    offset: IpFragOffset,
    is_last: bool,
    pub(crate) captured: &'a [u8],
    /// Its length before the snap length cut it.
    len: usize,
}

impl<'a> Fragment<'a> {
    /// `None` unless `ip` is a fragment of UDP.
    pub(crate) fn of(ip: &LaxNetSlice<'a>, ends: (IpAddr, IpAddr)) -> Option<Self> {
        let (payload, id, offset, more, len) = match ip {
            LaxNetSlice::Ipv4(ip) => {
                let header = ip.header();
                let (id, len) = (header.identification().into(), header.payload_len().ok()?);
                (ip.payload(), id, header.fragments_offset(), header.more_fragments(), len.into())
            }
            LaxNetSlice::Ipv6(ip) => {
                let header = ip.extensions().clone().into_iter().find_map(|it| match it {
                    Ipv6ExtensionSlice::Fragment(header) => Some(header),
                    _ => None,
                })?;
                let extensions = ip.extensions().slice().len();
                let len = usize::from(ip.header().payload_length()).checked_sub(extensions)?;
                let (id, offset) = (header.identification(), header.fragment_offset());
                (ip.payload(), id, offset, header.more_fragments(), len)
            }
            LaxNetSlice::Arp(_) => return None,
        };
        let fragment = Self { ends, id, offset, is_last: !more, captured: payload.payload, len };
        (payload.fragmented && payload.ip_number == IpNumber::UDP).then_some(fragment)
    }

    pub(crate) fn is_first(&self) -> bool {
        self.offset.byte_offset() == 0
    }
}

struct Pending {
    key: ((IpAddr, IpAddr), u32),
    began: Timestamp,
    buffer: IpDefragBuf,
    /// Where the first byte lies that the snap length took.
    intact: usize,
}

#[derive(Default)]
pub(crate) struct Reassembly {
    pending: VecDeque<Pending>,
}

impl Reassembly {
    /// Returns the datagram that `fragment` completes, up to the first byte that was not captured.
    pub(crate) fn add(&mut self, now: Timestamp, fragment: &Fragment<'_>) -> Option<Vec<u8>> {
        let key = (fragment.ends, fragment.id);
        let is_recent = |it: &Pending| (now - it.began).max(it.began - now) < TIMEOUT;
        let place = self.pending.iter().rposition(|it| it.key == key && is_recent(it));
        let place = place.unwrap_or_else(|| {
            if self.pending.len() == MAX_PENDING {
                self.pending.pop_front();
            }
            let buffer = IpDefragBuf::new(IpNumber::UDP, Vec::new(), Vec::new());
            self.pending.push_back(Pending { key, began: now, buffer, intact: usize::MAX });
            self.pending.len() - 1
        });
        let pending = &mut self.pending[place];
        let mut padded = std::borrow::Cow::from(fragment.captured);
        if padded.len() < fragment.len {
            let cut_at = usize::from(fragment.offset.byte_offset()) + padded.len();
            pending.intact = pending.intact.min(cut_at);
            padded.to_mut().resize(fragment.len, 0);
        }
        pending.buffer.add(fragment.offset, !fragment.is_last, &padded).ok()?;
        if !pending.buffer.is_complete() {
            return None;
        }
        let Pending { buffer, intact, .. } = self.pending.remove(place)?;
        let (mut datagram, _) = buffer.take_bufs();
        datagram.truncate(intact);
        Some(datagram)
    }
}
