//! The packets that a stream has yet to send: repairs, and frames' first transmission.

use std::collections::VecDeque;
use std::ops::Range;

use castflow_link::Batch;
use castflow_wire::FrameId;
use tracing_flow_core::Timestamp;

use super::outgoing::{Fate, Outgoing, Packetiser};
use super::window::Window;

/// What the packets of one batch are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    Media,
    Parity,
    Repair(FrameId),
}

#[derive(Debug)]
pub(super) struct SendQueue {
    /// The first frame that has packets left to send for the first time.
    unsent: FrameId,
    resends: VecDeque<(FrameId, u16)>,
    /// Whether a key frame makes the frames before it unnecessary, as it does for pictures.
    key_frames_first: bool,
    /// When a packet of a key frame last went out for the first time.
    pub(super) key_frame_sent_at: Timestamp,
}

impl SendQueue {
    pub(super) fn new(key_frames_first: bool) -> Self {
        let (unsent, resends) = (FrameId::FIRST, VecDeque::new());
        Self { unsent, resends, key_frames_first, key_frame_sent_at: Timestamp::MIN }
    }

    pub(super) fn is_empty(&self, window: &Window) -> bool {
        self.resends.is_empty() && self.next_new(window).is_none()
    }

    /// The oldest frame that has packets left to send for the first time.
    pub(super) fn next_new<'a>(&self, window: &'a Window) -> Option<&'a Outgoing> {
        self.unsent_frames(window).next()
    }

    fn unsent_frames<'a>(
        &self,
        window: &'a Window,
    ) -> impl Iterator<Item = &'a Outgoing> + use<'a> {
        let done = usize::try_from(self.unsent - window.checkpoint() - 1).unwrap_or(0);
        window.iter().skip(done).filter(|it| it.fate.is_none() && !it.unsent().is_empty())
    }

    /// Since when its oldest packet has waited. Repairs count as older than anything.
    pub(super) fn waiting_since(&self, window: &Window) -> Option<Timestamp> {
        let new = self.next_new(window).map(|frame| frame.enqueued);
        if self.resends.is_empty() { new } else { Some(Timestamp::MIN) }
    }

    /// What it all takes of a link that adds `overhead` to each datagram.
    pub(super) fn bytes(&self, window: &Window, overhead: usize) -> usize {
        let new =
            self.unsent_frames(window).map(|it| it.layout.wire_bytes(it.unsent().len(), overhead));
        let repair = self.resends.front().and_then(|&(id, _)| window.get(id));
        new.sum::<usize>()
            + repair.map_or(0, |it| it.layout.wire_bytes(self.resends.len(), overhead))
    }

    /// Has the packets at `places` sent again, unless they already wait for that. Packets first go
    /// in order, so one that never went takes those before it along.
    pub(super) fn resend(&mut self, frame: &mut Outgoing, places: Range<usize>) {
        for place in places {
            let from = match frame.sent.get_mut(place) {
                Some(sent) => place + usize::from(std::mem::replace(&mut sent.queued, true)),
                None => frame.requested.max(frame.sent.len()),
            };
            frame.requested = frame.requested.max(place + 1);
            self.resends.extend((from..=place).map(|place| (frame.id, place as u16)));
        }
    }

    /// libcast cannot skip to a key frame without packet 0 of every frame before it.
    pub(super) fn resend_cancelled_heads(&mut self, window: &mut Window) {
        let cancelled = window.iter_mut().filter(|frame| frame.fate == Some(Fate::Cancelled));
        cancelled.for_each(|frame| self.resend(frame, 0..1));
    }

    /// Fills `batch` with packets of one frame, up to `allowance` bytes and one packet.
    pub(super) fn write(
        &mut self,
        now: Timestamp,
        allowance: usize,
        window: &mut Window,
        stream: &mut Packetiser,
        batch: &mut Batch,
    ) -> Option<Load> {
        let is_useless = |&mut (id, place): &mut (FrameId, u16)| {
            window.get(id).is_none_or(|frame| usize::from(place) >= frame.held_packets())
        };
        while self.resends.pop_front_if(is_useless).is_some() {}
        let next_new = self.next_new(window).map(|frame| (frame.id, frame.key));
        self.unsent = next_new.map_or(window.next_id(), |(id, _)| id);
        // A receiver may need a cancelled frame's packet 0 to get to the key frame.
        let repair = self.resends.front().map(|&(id, _)| id).filter(|&id| {
            let key_frame_is_next = next_new.is_some_and(|(new, key)| key && new > id);
            let is_cancelled = window.get(id).is_some_and(|it| it.fate == Some(Fate::Cancelled));
            !(self.key_frames_first && key_frame_is_next) || is_cancelled
        });
        let frame = window.get_mut(repair.unwrap_or(self.unsent))?;
        let has_room = |batch: &Batch| batch.datagrams().bytes.len() < allowance;
        if let Some(id) = repair {
            while let Some(&(_, place)) = self.resends.front().filter(|it| it.0 == id)
                && usize::from(place) < frame.held_packets()
                && has_room(batch)
                // Packets go in order, so that a gap at the receiver means loss.
                && frame.write(usize::from(place).min(frame.sent.len()), now, stream, batch)
            {
                frame.retransmitted += 1;
                self.resends.pop_front();
            }
            return (!batch.is_empty()).then_some(Load::Repair(id));
        }
        let is_media = frame.sent.len() < frame.layout.packets;
        while let Some(place) = frame.unsent().next() {
            frame.was_paced |= !has_room(batch) && (1..frame.layout.packets).contains(&place);
            if !has_room(batch) || !frame.write(place, now, stream, batch) {
                break;
            }
        }
        if frame.key && !batch.is_empty() {
            self.key_frame_sent_at = now;
        }
        (!batch.is_empty()).then_some(if is_media { Load::Media } else { Load::Parity })
    }
}
