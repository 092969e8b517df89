use std::time::Duration;

use bytes::{Buf, BufMut};

use super::{EXTENDED_REPORT, RECEIVER_REPORT, SENDER_REPORT, write_packet};
use crate::{Malformed, NtpTime, ShortTime, Ssrc, take};

/// Ties the sender's clock to the stream's media clock (RFC 3550, section 6.4.1).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SenderReport {
    /// The sending end of the stream.
    pub sender: Ssrc,
    /// The sender's clock when it sent the report.
    pub time: NtpTime,
    /// The media clock's low bits at that moment.
    pub timestamp: u32,
    /// RTP packets sent so far, wrapping.
    pub packets: u32,
    /// Payload bytes sent so far, wrapping.
    pub bytes: u32,
}

impl SenderReport {
    pub(super) fn parse(mut body: &[u8]) -> Result<Self, Malformed> {
        Ok(Self {
            sender: Ssrc(body.try_get_u32()?),
            time: NtpTime(body.try_get_u64()?),
            timestamp: body.try_get_u32()?,
            packets: body.try_get_u32()?,
            bytes: body.try_get_u32()?,
        })
    }

    /// Appends the packet to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        write_packet(out, SENDER_REPORT, 0, |out| {
            out.put_u32(self.sender.0);
            out.put_u64(self.time.0);
            out.put_u32(self.timestamp);
            out.put_u32(self.packets);
            out.put_u32(self.bytes);
        });
    }
}

/// The time in the peer's latest report, sent back so that the peer can measure the round trip.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Echo {
    /// The time that the peer reported: zero if it has reported none.
    pub time: ShortTime,
    /// How long ago that report arrived.
    pub held: ShortTime,
}

impl Echo {
    /// The round trip that ends with this echo arriving at `now`, on the echoed clock.
    pub fn round_trip(self, now: NtpTime) -> Option<Duration> {
        let elapsed = now.short().since(self.time).filter(|_| self.time.0 != 0)?;
        Some(elapsed.saturating_sub(self.held.into()))
    }

    fn parse(body: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(Self { time: ShortTime(body.try_get_u32()?), held: ShortTime(body.try_get_u32()?) })
    }

    fn write(self, out: &mut Vec<u8>) {
        out.put_u32(self.time.0);
        out.put_u32(self.held.0);
    }
}

/// What a receiver has seen of one stream's packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReportBlock {
    /// The sending end of the stream.
    pub sender: Ssrc,
    /// The share of packets lost since the previous block, in 256ths.
    pub fraction_lost: u8,
    /// Packets lost in all: 24 bits, and negative where duplicates outnumber losses.
    pub lost: i32,
    /// The highest sequence number seen, with its wraps in the upper half.
    pub highest_sequence: u32,
    /// Interarrival jitter in ticks of the media clock.
    pub jitter: u32,
    /// LSR and DLSR.
    pub echo: Echo,
}

/// Opens every datagram from a receiver (RFC 3550, section 6.4.2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReceiverReport {
    /// The receiving end of the stream.
    pub receiver: Ssrc,
    /// Cast sends at most one block.
    pub block: Option<ReportBlock>,
}

impl ReceiverReport {
    pub(super) fn parse(mut body: &[u8], blocks: u8) -> Result<Self, Malformed> {
        let receiver = Ssrc(body.try_get_u32()?);
        let block = match blocks {
            0 => None,
            _ => Some(ReportBlock {
                sender: Ssrc(body.try_get_u32()?),
                fraction_lost: body.try_get_u8()?,
                lost: (body.try_get_uint(3)? as i32) << 8 >> 8,
                highest_sequence: body.try_get_u32()?,
                jitter: body.try_get_u32()?,
                echo: Echo::parse(&mut body)?,
            }),
        };
        Ok(Self { receiver, block })
    }

    /// Appends the packet to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        write_packet(out, RECEIVER_REPORT, self.block.is_some().into(), |out| {
            out.put_u32(self.receiver.0);
            if let Some(block) = self.block {
                out.put_u32(block.sender.0);
                out.put_u8(block.fraction_lost);
                out.put_int(block.lost.clamp(-(1 << 23), (1 << 23) - 1).into(), 3);
                out.put_u32(block.highest_sequence);
                out.put_u32(block.jitter);
                block.echo.write(out);
            }
        });
    }
}

/// The blocks of RFC 3611 that let a receiver measure the round trip.
///
/// ```text
/// | author SSRC                                                   |
/// | 4             | 0             | 2                             |   section 4.4
/// | NTP time (64 bits)                                            |
/// | 5             | 0             | 3                             |   section 4.5
/// | receiver SSRC, its time as echoed, time held (32 bits each)   |
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExtendedReport {
    /// The end that sent it.
    pub author: Ssrc,
    /// A receiver's clock when it sent the datagram.
    pub time: Option<NtpTime>,
    /// A sender's echo of that time, and the receiver it came from.
    pub echo: Option<(Ssrc, Echo)>,
}

impl ExtendedReport {
    const REFERENCE_TIME: u8 = 4;
    const DLRR: u8 = 5;

    pub(super) fn parse(mut body: &[u8]) -> Result<Self, Malformed> {
        let mut report = Self { author: Ssrc(body.try_get_u32()?), time: None, echo: None };
        while !body.is_empty() {
            let (kind, _, words) = (body.try_get_u8()?, body.try_get_u8()?, body.try_get_u16()?);
            let mut block = take(&mut body, usize::from(words) * 4)?;
            match kind {
                Self::REFERENCE_TIME => report.time = Some(NtpTime(block.try_get_u64()?)),
                Self::DLRR if words > 0 => {
                    report.echo = Some((Ssrc(block.try_get_u32()?), Echo::parse(&mut block)?));
                }
                _ => {}
            }
        }
        Ok(report)
    }

    /// Appends the packet to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        write_packet(out, EXTENDED_REPORT, 0, |out| {
            out.put_u32(self.author.0);
            if let Some(time) = self.time {
                out.put_slice(&[Self::REFERENCE_TIME, 0, 0, 2]);
                out.put_u64(time.0);
            }
            if let Some((receiver, echo)) = self.echo {
                out.put_slice(&[Self::DLRR, 0, 0, 3]);
                out.put_u32(receiver.0);
                echo.write(out);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rtcp::{Packet, parse};

    #[test]
    fn reports_survive_the_round_trip() {
        let echo = Echo { time: ShortTime(5), held: ShortTime(6) };
        let (sender, receiver, time) = (Ssrc(1), Ssrc(2), NtpTime(3));
        let sent = SenderReport { sender, time, timestamp: 4, packets: 5, bytes: 6 };
        let block = ReportBlock {
            sender,
            fraction_lost: 9,
            lost: -2,
            highest_sequence: 7,
            jitter: 8,
            echo,
        };
        let received = ReceiverReport { receiver, block: Some(block) };
        let extended =
            ExtendedReport { author: sender, time: Some(time), echo: Some((receiver, echo)) };
        let mut datagram = Vec::new();
        sent.write(&mut datagram);
        received.write(&mut datagram);
        extended.write(&mut datagram);
        assert_eq!(datagram.len(), 28 + 32 + 36);
        assert_eq!(
            parse(&datagram).collect::<Result<Vec<_>, _>>().unwrap(),
            [
                Packet::SenderReport(sent),
                Packet::ReceiverReport(received),
                Packet::ExtendedReport(extended)
            ]
        );
    }

    /// The worked example of RFC 3550, figure 2.
    #[test]
    fn an_echo_gives_the_round_trip() {
        let echo = Echo { time: ShortTime(0xb705_2000), held: ShortTime(0x0005_4000) };
        let now = NtpTime(0xb710_8000 << 16);
        assert_eq!(echo.round_trip(now), Some(Duration::from_millis(6125)));
        assert_eq!(Echo::default().round_trip(NtpTime(1 << 32)), None);
    }
}
