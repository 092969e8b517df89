use bytes::{Buf, BufMut};

use super::{APPLICATION, write_packet};
use crate::{Malformed, Ssrc};

const NAME: u32 = u32::from_be_bytes(*b"CFLW");
const TRAIN_BYTES: usize = 16;

/// How a run of one frame's packets arrived, from their first transmission.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Train {
    /// The low byte of the frame's id.
    pub frame: u8,
    /// The place of the first packet that arrived. Parity counts on from the frame's last packet.
    pub first: u16,
    /// The place of the last.
    pub last: u16,
    /// How many arrived, these two included.
    pub received: u16,
    /// When the first arrived, in wrapping microseconds of the receiver's clock.
    pub first_micros: u32,
    /// When the last arrived, likewise.
    pub last_micros: u32,
}

/// When packets arrived and how losses cluster, for rate control and parity. It is an addition
/// of castflow's: libcast drops a whole datagram that holds it.
///
/// ```text
/// | receiver SSRC, "CFLW" (32 bits each)                          |
/// | runs of lost packets so far                                   |
/// | frame id      | 0             | packets received              |   per train
/// | first packet id               | last packet id                |
/// | first arrival, last arrival (32 bits each)                    |
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrivals<'a> {
    /// The receiving end of the stream.
    pub receiver: Ssrc,
    /// How many gaps there have been in the sequence numbers, wrapping.
    pub loss_runs: u32,
    trains: &'a [u8],
}

impl<'a> Arrivals<'a> {
    pub(super) const SUBTYPE: u8 = 3;

    pub(super) fn parse(mut body: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let receiver = Ssrc(body.try_get_u32()?);
        if body.try_get_u32()? != NAME {
            return Ok(None);
        }
        Ok(Some(Self { receiver, loss_runs: body.try_get_u32()?, trains: body }))
    }

    /// The trains that ended since the previous such packet.
    pub fn trains(&self) -> impl Iterator<Item = Train> + use<'a> {
        self.trains.chunks_exact(TRAIN_BYTES).map(|mut train| Train {
            frame: (train.get_u16() >> 8) as u8,
            received: train.get_u16(),
            first: train.get_u16(),
            last: train.get_u16(),
            first_micros: train.get_u32(),
            last_micros: train.get_u32(),
        })
    }

    /// Appends a packet to `out`.
    pub fn write(
        out: &mut Vec<u8>,
        receiver: Ssrc,
        loss_runs: u32,
        trains: impl IntoIterator<Item = Train>,
    ) {
        write_packet(out, APPLICATION, Self::SUBTYPE, |out| {
            [receiver.0, NAME, loss_runs].into_iter().for_each(|word| out.put_u32(word));
            for train in trains {
                out.put_slice(&[train.frame, 0]);
                [train.received, train.first, train.last]
                    .into_iter()
                    .for_each(|it| out.put_u16(it));
                out.put_u32(train.first_micros);
                out.put_u32(train.last_micros);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rtcp::{Packet, parse};

    #[test]
    fn trains_survive_the_round_trip() {
        let train =
            Train { frame: 200, first: 1, last: 9, received: 7, first_micros: 5, last_micros: 6 };
        let mut datagram = Vec::new();
        Arrivals::write(&mut datagram, Ssrc(2), 3, [train; 2]);
        let Some(Ok(Packet::Arrivals(arrivals))) = parse(&datagram).next() else { panic!() };
        assert_eq!((arrivals.loss_runs, arrivals.trains().collect()), (3, vec![train; 2]));
    }
}
