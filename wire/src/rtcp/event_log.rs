use bytes::{Buf, BufMut};

use super::{APPLICATION, CAST, write_packet};
use crate::{Malformed, Ssrc, take};

const ACK_SENT: u16 = 11;
const PLAYED_OUT: u16 = 12;
const DECODED: u16 = 13;
const PACKET_RECEIVED: u16 = 14;
const OFFSET_BITS: u16 = 12;

/// What a receiver says happened to a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Logged {
    /// It acknowledged the frame. This repeats.
    AckSent,
    /// It showed the frame.
    PlayedOut {
        /// Milliseconds from capture, as libcast fills it in.
        delay_ms: i16,
    },
    /// It decoded the frame.
    Decoded,
    /// The packet at this place arrived.
    PacketReceived(u16),
}

/// One line of an [`EventLog`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogEvent {
    /// The low bits of the frame's [`RtpTime`](crate::RtpTime).
    pub timestamp: u32,
    /// Milliseconds from an origin of the receiver's own. 24 bits travel, so it wraps after 4.66 h.
    pub millis: u32,
    /// What happened.
    pub what: Logged,
}

/// A receiver's account of recent frames. It is never resent, so a gap means unknown.
///
/// ```text
/// | receiver SSRC, "CAST" (32 bits each)                          |
/// | RTP timestamp                                                 |   per frame
/// | events - 1    | base time in ms                               |
/// | packet id or delay            | type  | ms since the base     |   per event
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventLog<'a> {
    /// The receiving end of the stream.
    pub receiver: Ssrc,
    frames: &'a [u8],
}

impl<'a> EventLog<'a> {
    pub(super) const SUBTYPE: u8 = 2;

    pub(super) fn parse(mut body: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let receiver = Ssrc(body.try_get_u32()?);
        if body.try_get_u32()? != CAST {
            return Ok(None);
        }
        let log = Self { receiver, frames: body };
        while !body.is_empty() {
            next_frame(&mut body)?;
        }
        Ok(Some(log))
    }

    /// The events of known types, in the order logged.
    pub fn events(&self) -> impl Iterator<Item = LogEvent> + use<'a> {
        let mut frames = self.frames;
        std::iter::from_fn(move || next_frame(&mut frames).ok()).flat_map(|frame| {
            frame.events.chunks_exact(4).filter_map(move |mut event| {
                let (value, word) = (event.get_u16(), event.get_u16());
                // Older devices number audio's events from 1 and video's from 5.
                let what = match word >> OFFSET_BITS {
                    1 | 5 | ACK_SENT => Logged::AckSent,
                    2 | 6 | PLAYED_OUT => Logged::PlayedOut { delay_ms: value as i16 },
                    3 | 7 | DECODED => Logged::Decoded,
                    4 | 8 | PACKET_RECEIVED => Logged::PacketReceived(value),
                    _ => return None,
                };
                let millis = frame.base + u32::from(word % (1 << OFFSET_BITS));
                Some(LogEvent { timestamp: frame.timestamp, millis, what })
            })
        })
    }

    /// Appends a log to `out`. Each event takes 12 bytes: with a base time of its own, no offset
    /// or count can overflow, and libcast drops a whole datagram for one that does.
    pub fn write(out: &mut Vec<u8>, receiver: Ssrc, events: impl IntoIterator<Item = LogEvent>) {
        write_packet(out, APPLICATION, Self::SUBTYPE, |out| {
            out.put_u32(receiver.0);
            out.put_u32(CAST);
            for event in events {
                let (kind, value) = match event.what {
                    Logged::AckSent => (ACK_SENT, 0),
                    Logged::PlayedOut { delay_ms } => (PLAYED_OUT, delay_ms as u16),
                    Logged::Decoded => (DECODED, 0),
                    Logged::PacketReceived(packet) => (PACKET_RECEIVED, packet),
                };
                out.put_u32(event.timestamp);
                out.put_u32(event.millis % (1 << 24));
                out.put_u16(value);
                out.put_u16(kind << OFFSET_BITS);
            }
        });
    }
}

#[derive(Clone, Copy)]
struct FrameEntry<'a> {
    timestamp: u32,
    base: u32,
    events: &'a [u8],
}

fn next_frame<'a>(data: &mut &'a [u8]) -> Result<FrameEntry<'a>, Malformed> {
    let (timestamp, count) = (data.try_get_u32()?, usize::from(data.try_get_u8()?) + 1);
    Ok(FrameEntry { timestamp, base: data.try_get_uint(3)? as u32, events: take(data, count * 4)? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rtcp::{Packet, parse};

    fn read(datagram: &[u8]) -> Result<Vec<LogEvent>, Malformed> {
        match parse(datagram).next().unwrap()? {
            Packet::EventLog(log) => Ok(log.events().collect()),
            other => panic!("not a log: {other:?}"),
        }
    }

    #[test]
    fn events_survive_the_round_trip() {
        let all = [
            Logged::PacketReceived(3),
            Logged::AckSent,
            Logged::Decoded,
            Logged::PlayedOut { delay_ms: -4 },
        ];
        let events = all.map(|what| LogEvent { timestamp: 9000, millis: 0xff_fffe, what });
        let mut datagram = Vec::new();
        EventLog::write(&mut datagram, Ssrc(2), events);
        assert_eq!(read(&datagram).unwrap(), events);
    }

    #[test]
    fn reads_the_numbering_of_older_devices() {
        let bytes =
            hex::decode("82cc0006000000024341535400000064010003e80190600700000000").unwrap();
        let what = Logged::PlayedOut { delay_ms: 400 };
        assert_eq!(read(&bytes).unwrap(), [LogEvent { timestamp: 100, millis: 1007, what }]);
    }

    #[test]
    fn a_log_that_lacks_promised_events_is_malformed() {
        let bytes = hex::decode("82cc0005000000024341535400000064010003e801906007").unwrap();
        assert_eq!(read(&bytes), Err(Malformed::Truncated));
    }
}
