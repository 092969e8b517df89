use castflow_wire::rtcp::Train;
use tracing_flow::Timestamp;

use super::gaps::Position;

/// A frame that takes longer than this to arrive is reported in parts, so that the sender can
/// change its pace in the middle of it.
const LONG_MICROS: u32 = 8000;

/// But no part has fewer packets than this.
const MIN_PACKETS: u16 = 6;

/// The most that one datagram of feedback carries. Past that, the oldest go.
const MAX_WAITING: usize = 8;

/// How each frame's packets arrived, for the sender's rate control.
#[derive(Debug, Default)]
pub(super) struct Trains {
    open: Option<Train>,
    pub(super) ended: Vec<Train>,
}

impl Trains {
    /// Takes a packet that is further on than any before. Returns whether a part is ready.
    pub(super) fn on_packet(&mut self, now: Timestamp, (id, place): Position) -> bool {
        let (frame, place, micros) = (id.low_byte(), place as u16, (now.nanos() / 1000) as u32);
        if self.open.is_some_and(|train| train.frame != frame) {
            self.end();
        }
        let (first, first_micros, received) =
            self.open.map_or((place, micros, 0), |it| (it.first, it.first_micros, it.received));
        let (last, last_micros, received) = (place, micros, received.saturating_add(1));
        self.open = Some(Train { frame, first, last, received, first_micros, last_micros });
        let long = micros.wrapping_sub(first_micros) >= LONG_MICROS && received >= MIN_PACKETS;
        if long {
            self.end();
        }
        long
    }

    pub(super) fn end(&mut self) {
        if self.ended.len() == MAX_WAITING && self.open.is_some() {
            self.ended.remove(0);
        }
        self.ended.extend(self.open.take());
    }
}
