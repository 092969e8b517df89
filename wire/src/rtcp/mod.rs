//! Everything that is not media: reports, feedback and the receiver's event log.
//!
//! A datagram holds several packets back to back. [`parse`] reads them without allocating, and
//! each type's `write` appends one to a buffer.

mod arrivals;
mod event_log;
mod feedback;
mod log_reader;
mod reports;

pub use arrivals::{Arrival, Arrivals};
use bytes::{Buf, BufMut};
pub use event_log::{EventLog, LogEvent, Logged};
pub use feedback::{Feedback, Missing, Nack, PictureLoss};
pub use log_reader::{Account, LogReader, Shown};
pub use reports::{Echo, ExtendedReport, ReceiverReport, ReportBlock, SenderReport};

use crate::{Malformed, take};

const VERSION_2: u8 = 0x80;
const SUBTYPE: u8 = 0x1f;

const SENDER_REPORT: u8 = 200;
const RECEIVER_REPORT: u8 = 201;
const SOURCE_DESCRIPTION: u8 = 202;
const APPLICATION: u8 = 204;
const PAYLOAD_SPECIFIC: u8 = 206;
const EXTENDED_REPORT: u8 = 207;

const CAST: u32 = u32::from_be_bytes(*b"CAST");

/// One packet of a compound RTCP datagram.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is its type")]
pub enum Packet<'a> {
    SenderReport(SenderReport),
    ReceiverReport(ReceiverReport),
    ExtendedReport(ExtendedReport),
    PictureLoss(PictureLoss),
    Feedback(Feedback<'a>),
    EventLog(EventLog<'a>),
    Arrivals(Arrivals<'a>),
}

/// Whether a datagram on a Cast port is RTCP rather than RTP.
pub fn is_rtcp(datagram: &[u8]) -> bool {
    matches!(datagram.get(1), Some(SENDER_REPORT..=EXTENDED_REPORT))
}

/// The packets of a datagram, leaving out kinds that Cast does not use.
///
/// A malformed packet yields an error and ends the iteration. Those before it stand, because
/// libcast ends a full datagram with a broken event log after good feedback.
pub fn parse(mut datagram: &[u8]) -> impl Iterator<Item = Result<Packet<'_>, Malformed>> {
    let next = move || {
        let packet = (!datagram.is_empty()).then(|| parse_one(&mut datagram))?;
        if packet.is_err() {
            datagram = &[];
        }
        Some(packet)
    };
    std::iter::from_fn(next).filter_map(Result::transpose)
}

/// ```text
/// |V=2|P| subtype | packet type   | 32-bit words that follow      |
/// ```
fn parse_one<'a>(data: &mut &'a [u8]) -> Result<Option<Packet<'a>>, Malformed> {
    let (first, kind, words) = (data.try_get_u8()?, data.try_get_u8()?, data.try_get_u16()?);
    if first & !SUBTYPE != VERSION_2 {
        return Err(Malformed::Version);
    }
    let body = take(data, usize::from(words) * 4)?;
    Ok(match (kind, first & SUBTYPE) {
        (SENDER_REPORT, _) => Some(Packet::SenderReport(SenderReport::parse(body)?)),
        (RECEIVER_REPORT, blocks) => {
            Some(Packet::ReceiverReport(ReceiverReport::parse(body, blocks)?))
        }
        (EXTENDED_REPORT, _) => Some(Packet::ExtendedReport(ExtendedReport::parse(body)?)),
        (PAYLOAD_SPECIFIC, PictureLoss::SUBTYPE) => {
            Some(Packet::PictureLoss(PictureLoss::parse(body)?))
        }
        (PAYLOAD_SPECIFIC, Feedback::SUBTYPE) => Feedback::parse(body)?.map(Packet::Feedback),
        (APPLICATION, EventLog::SUBTYPE) => EventLog::parse(body)?.map(Packet::EventLog),
        (APPLICATION, Arrivals::SUBTYPE) => Arrivals::parse(body)?.map(Packet::Arrivals),
        _ => None,
    })
}

/// Appends `len` bytes, rounded down to whole words, that every Cast peer skips: a source
/// description of no sources. A sender pads a report with it to try a larger datagram.
pub fn write_filler(out: &mut Vec<u8>, len: usize) {
    write_packet(out, SOURCE_DESCRIPTION, 0, |out| out.put_bytes(0, len.saturating_sub(4) / 4 * 4));
}

/// Appends a packet whose body, a whole number of words, `body` writes.
fn write_packet(out: &mut Vec<u8>, kind: u8, subtype: u8, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_slice(&[VERSION_2 | subtype, kind, 0, 0]);
    body(out);
    let words = ((out.len() - start) / 4 - 1) as u16;
    out[start + 2..start + 4].copy_from_slice(&words.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ssrc;

    const LOSS: PictureLoss = PictureLoss { receiver: Ssrc(2), sender: Ssrc(1) };

    #[test]
    fn skips_kinds_that_cast_does_not_use() {
        let mut datagram = Vec::new();
        write_filler(&mut datagram, 42);
        assert_eq!(datagram.len(), 40);
        LOSS.write(&mut datagram);
        assert!(is_rtcp(&datagram));
        assert_eq!(parse(&datagram).collect::<Vec<_>>(), [Ok(Packet::PictureLoss(LOSS))]);
    }

    #[test]
    fn keeps_what_precedes_a_broken_packet() {
        let mut datagram = Vec::new();
        LOSS.write(&mut datagram);
        datagram.extend([0x82, 204, 0, 99, 1, 2, 3, 4]);
        let packets: Vec<_> = parse(&datagram).collect();
        assert_eq!(packets, [Ok(Packet::PictureLoss(LOSS)), Err(Malformed::Truncated)]);
    }
}
