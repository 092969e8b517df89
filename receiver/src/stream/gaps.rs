use std::collections::VecDeque;
use std::time::Duration;

use castflow_wire::rtcp::{Missing, Nack};
use castflow_wire::{FrameId, RtpPacket};
use tracing_flow_core::Timestamp;

use super::reporter::Urgency;
use super::window::{Slot, Window};

/// The least silence that suggests a frame's last packets are lost, and not just paced.
const MIN_SILENCE: Duration = Duration::from_millis(2);

/// A request is repeated four times a round trip, but no more often than this. The sender knows
/// which repairs are still under way, so a repeat costs no more than its own few bytes.
const MIN_REPEAT: Duration = Duration::from_millis(2);

/// Repeats that bring nothing back off to this.
const MAX_REPEAT: Duration = Duration::from_millis(500);

/// A packet's frame and its place there. Senders send them in this order.
pub(super) type Position = (FrameId, usize);

const START: Position = (FrameId::FIRST, 0);

/// Which missing packets to ask for, and when.
#[derive(Debug)]
pub(super) struct Gaps {
    /// The packet that would follow the furthest one seen, or its parity would.
    expected: Position,
    /// Whatever is missing before this is taken for lost.
    ripe: Position,
    /// Whatever is missing before this has been asked for.
    asked: Position,
    /// Where the next request begins, if the last did not fit its datagram.
    resume: Position,
    /// Gaps that may yet be filled by overtaken packets: until when, and where they end.
    ripening: VecDeque<(Timestamp, Position)>,
    /// When the furthest packet came, and the usual time between those of one frame.
    advanced_at: Timestamp,
    spacing: Duration,
    /// When to take the rest of the newest frame for lost.
    tail_at: Option<Timestamp>,
    repeat_at: Option<Timestamp>,
    repeats: u32,
    /// The newest frame that had parity.
    protected: Option<FrameId>,
}

impl Gaps {
    pub(super) fn new() -> Self {
        Self {
            expected: START,
            ripe: START,
            asked: START,
            resume: START,
            ripening: VecDeque::new(),
            advanced_at: Timestamp::MIN,
            spacing: Duration::ZERO,
            tail_at: None,
            repeat_at: None,
            repeats: 0,
            protected: None,
        }
    }

    /// Takes a packet at `position`. Returns whether it is further on than any before.
    pub(super) fn on_packet(
        &mut self,
        now: Timestamp,
        position @ (id, place): Position,
        packet: &RtpPacket<'_>,
        reordering: Duration,
    ) -> bool {
        self.repeats = 0;
        if packet.parity.is_some() {
            self.protected = Some(id);
        }
        if position < self.expected {
            return false;
        }
        if id == self.expected.0 && self.expected.1 > 0 {
            // It rises at once and falls slowly, since a pacer sends in bursts.
            self.spacing = (self.spacing * 63 / 64).max((now - self.advanced_at).min(MAX_REPEAT));
        }
        // Parity follows a frame at once, so its gaps wait to see whether that fills them.
        let awaits_parity = self.protected.is_some_and(|protected| id - protected < 4);
        let last =
            packet.parity.is_some_and(|parity| parity.count.checked_sub(1) == Some(parity.index));
        let ends = match awaits_parity {
            true if last => Some((id + 1, 0)),
            true => (id > self.expected.0).then_some((id, 0)),
            false => (position > self.expected).then_some(position),
        };
        if let Some(ends) = ends.filter(|_| self.ripening.len() < 1024) {
            self.ripening.push_back((now + reordering, ends));
        }
        let ends_frame = !awaits_parity && place >= usize::from(packet.last_packet);
        self.expected = if ends_frame || last { (id + 1, 0) } else { (id, place + 1) };
        self.ripe = self.ripe.min(self.expected);
        self.advanced_at = now;
        self.tail_at = Some(now + reordering + MIN_SILENCE.max(2 * self.spacing));
        true
    }

    /// Notes that nothing is missing.
    pub(super) fn all_well(&mut self) {
        self.ripening.clear();
        (self.tail_at, self.repeat_at) = (None, None);
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        let ripens = self.ripening.front().map(|gap| gap.0);
        [ripens, self.tail_at, self.repeat_at].into_iter().flatten().min()
    }

    /// How soon to ask for what has become due by `now`.
    pub(super) fn poll(&mut self, now: Timestamp, window: &Window) -> Urgency {
        let before = self.ripe;
        while let Some((_, ends)) = self.ripening.pop_front_if(|gap| gap.0 <= now) {
            self.ripe = self.ripe.max(ends);
        }
        if self.tail_at.take_if(|at| *at <= now).is_some() && self.expected.1 > 0 {
            self.ripe = (self.expected.0 + 1, 0);
        }
        let repeat = self.repeat_at.take_if(|at| *at <= now).is_some();
        self.repeats += u32::from(repeat);
        let lacks = |from| from < self.ripe && self.nacks_from(from, window).next().is_some();
        match lacks(before) {
            true => Urgency::Repair,
            false if repeat && lacks(START) => Urgency::Prompt,
            false => Urgency::None,
        }
    }

    /// Gives `write` what to ask for, in order. What it has no room for comes first the next time,
    /// or a key frame does: the sender may have given up on all before it, and cannot say so.
    pub(super) fn ask(
        &mut self,
        window: &Window,
        write: impl FnOnce(&mut dyn Iterator<Item = Nack>),
    ) {
        let has_more = self.resume > START && self.nacks_from(self.resume, window).next().is_some();
        let from = if has_more { self.resume } else { START };
        let (mut nacks, mut last_taken) = (self.nacks_from(from, window), None);
        write(&mut std::iter::from_fn(|| {
            last_taken = nacks.next();
            last_taken
        }));
        self.resume = last_taken.map_or(START, |unwritten| {
            let keys =
                window.slots().filter(|(_, it)| matches!(it, Slot::Partial(it) if it.seems_key()));
            keys.map(|(id, _)| (id, 0)).fold(position(unwritten), Position::max)
        });
    }

    /// What is missing at `from` or later. It skips ahead to there, since a few packets can claim
    /// that millions are missing before it.
    fn nacks_from<'a>(
        &self,
        from: Position,
        window: &'a Window,
    ) -> impl Iterator<Item = Nack> + use<'a> {
        let slots = window.slots().skip_while(move |&(frame, _)| frame < from.0);
        let all = slots.flat_map(move |(frame, slot)| {
            let first = if frame == from.0 { from.1 } else { 0 };
            let (whole, packets) = match slot {
                Slot::Unseen => ((first == 0).then_some(Missing::WholeFrame), None),
                Slot::Partial(assembly) => (None, Some(assembly.missing(first))),
                Slot::Complete(_) => (None, None),
            };
            let packets = packets.into_iter().flatten().map(|place| Missing::Packet(place as u16));
            whole.into_iter().chain(packets).map(move |missing| Nack { frame, missing })
        });
        let ripe = self.ripe;
        all.take_while(move |&nack| position(nack) < ripe)
    }

    /// Notes that feedback has gone. Gives `first_time` each request that it made anew.
    pub(super) fn on_asked(
        &mut self,
        now: Timestamp,
        window: &Window,
        round_trip: Duration,
        first_time: impl FnMut(Nack),
    ) {
        let interval = (round_trip / 4).max(MIN_REPEAT) * (1 << (self.repeats / 8).min(8));
        self.repeat_at =
            self.nacks_from(START, window).next().map(|_| now + interval.min(MAX_REPEAT));
        if self.asked < self.ripe {
            let asked = std::mem::replace(&mut self.asked, self.ripe);
            self.nacks_from(asked, window).for_each(first_time);
        }
    }
}

fn position(nack: Nack) -> Position {
    match nack.missing {
        Missing::Packet(place) => (nack.frame, place.into()),
        Missing::WholeFrame => (nack.frame, 0),
    }
}

#[cfg(test)]
mod tests {
    use castflow_wire::{Parity, Ssrc};

    use super::*;

    #[test]
    fn the_highest_parity_index_does_not_end_a_frame() {
        let packet = RtpPacket {
            payload_type: 101,
            sequence: 0,
            timestamp: 0,
            ssrc: Ssrc(1),
            key: true,
            frame: 0,
            packet: 0,
            last_packet: 0,
            reference: 0,
            playout_delay: None,
            parity: Some(Parity { index: u16::MAX, count: 0, frame_len: 0 }),
            payload: &[],
        };
        let (mut gaps, position) = (Gaps::new(), (FrameId::FIRST, 1 << 16));
        gaps.on_packet(Timestamp::default(), position, &packet, Duration::ZERO);
        assert_eq!(gaps.expected.0, FrameId::FIRST);
    }
}
