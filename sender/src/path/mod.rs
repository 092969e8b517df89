//! What the sender learns of the path, which all of a session's streams share.

mod datagram_size;
mod loss;
mod pacer;
mod queueing;
mod rate_control;
mod round_trip;

use std::ops::RangeInclusive;

use castflow_wire::Bitrate;

pub(crate) use self::datagram_size::DatagramSize;
pub(crate) use self::loss::{Loss, LossCounts};
pub(crate) use self::pacer::Pacer;
pub(crate) use self::rate_control::{RateControl, TrainSample};
pub(crate) use self::round_trip::RoundTrip;

/// What IP and UDP add to a datagram, and so what it takes of a link besides its own bytes.
pub(crate) const PACKET_OVERHEAD: usize = 28;

#[derive(Debug)]
pub(crate) struct Path {
    pub(crate) round_trip: RoundTrip,
    pub(crate) rate: RateControl,
    pub(crate) pacer: Pacer,
    pub(crate) loss: Loss,
    pub(crate) datagram_size: DatagramSize,
}

impl Path {
    /// A path of which nothing is known yet, for streams of `offered` in all.
    pub(crate) fn new(offered: Bitrate, datagram_sizes: RangeInclusive<usize>) -> Self {
        let rate = RateControl::new(offered);
        Self {
            round_trip: RoundTrip::default(),
            pacer: Pacer::new(rate.pacing()),
            rate,
            loss: Loss::default(),
            datagram_size: DatagramSize::new(datagram_sizes),
        }
    }
}
