use std::time::Duration;

use bytes::{Buf, BufMut};

use super::{APPLICATION, write_packet};
use crate::{Malformed, Ssrc};

const NAME: u32 = u32::from_be_bytes(*b"CFLW");
const ARRIVAL_BYTES: usize = 6;

/// When one packet arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrival {
    /// Its stream's place in [`Negotiated::streams`](crate::Negotiated::streams).
    pub stream: u8,
    /// Its sequence number.
    pub sequence: u16,
    /// The receiver's clock, in microseconds. Only the low 29 bits travel.
    pub micros: u32,
}

impl Arrival {
    const TIME_BITS: u32 = 29;
    const TIME_MASK: u32 = (1 << Self::TIME_BITS) - 1;

    /// The time in whole, given a reading in microseconds that is within four minutes of it.
    pub fn micros_near(self, near: i64) -> i64 {
        crate::expand(self.micros, Self::TIME_BITS, near)
    }
}

/// When packets of any stream arrived and how many were lost, for rate control and parity. It is
/// an addition of castflow's: libcast drops a whole datagram that holds it.
///
/// ```text
/// | SSRC of the receiver's first stream, "CFLW" (32 bits each)    |
/// | the receiver's clock in microseconds                          |
/// | packets lost so far           | runs of lost packets so far   |
/// | sequence number (16 bits), stream (3), microseconds (29)          per arrival
/// ```
///
/// An odd number of arrivals is followed by two bytes of padding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrivals<'a> {
    /// The receiving end of the session's first stream.
    pub receiver: Ssrc,
    /// The receiver's clock when it sent the datagram, in wrapping microseconds.
    pub micros: u32,
    /// How many sequence numbers are missing over all streams, wrapping.
    pub lost: u16,
    /// In how many gaps, wrapping.
    pub loss_runs: u16,
    arrivals: &'a [u8],
}

impl<'a> Arrivals<'a> {
    pub(super) const SUBTYPE: u8 = 4;

    /// How long a receiver may wait before it reports an arrival: longer than a frame at 50 fps,
    /// so that the next frame's feedback usually serves.
    pub const MAX_DELAY: Duration = Duration::from_millis(22);

    pub(super) fn parse(mut body: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let receiver = Ssrc(body.try_get_u32()?);
        if body.try_get_u32()? != NAME {
            return Ok(None);
        }
        let micros = body.try_get_u32()?;
        let (lost, loss_runs) = (body.try_get_u16()?, body.try_get_u16()?);
        Ok(Some(Self { receiver, micros, lost, loss_runs, arrivals: body }))
    }

    /// The arrivals, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Arrival> + use<'a> {
        self.arrivals.chunks_exact(ARRIVAL_BYTES).map(|mut fields| {
            let (sequence, word) = (fields.get_u16(), fields.get_u32());
            let stream = (word >> Arrival::TIME_BITS) as u8;
            Arrival { stream, sequence, micros: word & Arrival::TIME_MASK }
        })
    }

    /// Appends a packet to `out`.
    pub fn write(
        out: &mut Vec<u8>,
        (receiver, micros): (Ssrc, u32),
        (lost, loss_runs): (u16, u16),
        arrivals: impl IntoIterator<Item = Arrival>,
    ) {
        write_packet(out, APPLICATION, Self::SUBTYPE, |out| {
            let start = out.len();
            [receiver.0, NAME, micros].into_iter().for_each(|word| out.put_u32(word));
            [lost, loss_runs].into_iter().for_each(|count| out.put_u16(count));
            for Arrival { stream, sequence, micros } in arrivals {
                out.put_u16(sequence);
                out.put_u32(u32::from(stream) << Arrival::TIME_BITS | micros & Arrival::TIME_MASK);
            }
            out.put_bytes(0, (out.len() - start) % 4);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rtcp::{Packet, parse};

    #[test]
    fn any_number_of_arrivals_survives_the_round_trip() {
        let arrival = Arrival { stream: 7, sequence: 65_535, micros: 123_456 };
        for count in 0..4 {
            let mut datagram = Vec::new();
            Arrivals::write(&mut datagram, (Ssrc(2), 8), (9, 3), vec![arrival; count]);
            let Some(Ok(Packet::Arrivals(read))) = parse(&datagram).next() else { panic!() };
            assert_eq!((read.micros, read.lost, read.loss_runs), (8, 9, 3));
            assert_eq!(read.iter().collect::<Vec<_>>(), vec![arrival; count]);
        }
    }

    #[test]
    fn a_time_is_expanded_across_its_wrap() {
        let arrival = Arrival { stream: 0, sequence: 0, micros: 5 };
        assert_eq!(arrival.micros_near((3 << 29) - 1000), (3 << 29) + 5);
    }
}
