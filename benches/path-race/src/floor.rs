//! The least delay that a path allows: every frame is a few bytes, sent at once.

use std::time::Duration;

use crate::link::Link;
use crate::race::{Delivery, Transport};
use crate::source::Encoded;

#[derive(Default)]
pub struct Floor {
    frames: Vec<Encoded>,
    sent: usize,
    delivered: Vec<Delivery>,
}

impl Transport for Floor {
    fn target_bps(&mut self, _: Duration) -> f64 {
        0.0
    }

    fn needs_key_frame(&self) -> bool {
        false
    }

    fn has_room(&mut self, _: Duration, _: bool) -> bool {
        true
    }

    fn send(&mut self, _: Duration, frame: Encoded) {
        self.frames.push(frame);
    }

    fn receive(&mut self, now: Duration, out: &mut Link, _: &mut Link) {
        while let Some(datagram) = out.receive(now) {
            let index = usize::from_le_bytes(datagram.try_into().expect("it is what was sent"));
            self.delivered.push(Delivery { frame: self.frames[index], at: now });
        }
    }

    fn transmit(&mut self, now: Duration, out: &mut Link, _: &mut Link) {
        (self.sent..self.frames.len()).for_each(|index| out.send(now, &index.to_le_bytes()));
        self.sent = self.frames.len();
    }

    fn deadline(&mut self) -> Option<Duration> {
        None
    }

    fn finish(self, _: Duration) -> Vec<Delivery> {
        self.delivered
    }
}
