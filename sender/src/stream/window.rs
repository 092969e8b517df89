use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use castflow_wire::FrameId;
use tracing_flow_core::{Flow, Timestamp};

use super::events::Events;
use super::outgoing::{Fate, Outgoing};
use super::references::References;
use crate::{Dependency, Event, Refusal};

/// Ids that only frames which restart the picture may take, so that an outage leaves room for one.
const RESERVED_IDS: usize = 20;

/// The most payload that a stream holds for retransmission, beyond one frame.
const MAX_BYTES: usize = 16 << 20;

/// When a frame's fate is decided, and the round-trip time then.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub(super) now: Timestamp,
    pub(super) rtt: Option<Duration>,
}

/// The frames past the receiver's checkpoint, and what follows from their fates.
#[derive(Debug)]
pub(super) struct Window {
    flow: Flow,
    /// Consecutive, from the checkpoint on.
    frames: VecDeque<Outgoing>,
    checkpoint: FrameId,
    references: References,
    /// Whether the receiver can skip to a frame that refers to an older one. libcast cannot.
    skips_to_any: bool,
    needs_key_frame: bool,
    in_flight: usize,
    max_in_flight: usize,
    /// The payload that the frames hold, whatever their fates.
    bytes: usize,
    pub(super) events: Events,
    /// Payloads that are done with, if they must be kept for a driver to drop.
    pub(super) released: Option<Vec<Bytes>>,
}

impl Window {
    pub(super) fn new(flow: Flow, max_in_flight: usize, skips_to_any: bool) -> Self {
        Self {
            flow,
            frames: VecDeque::new(),
            checkpoint: FrameId::BEFORE_FIRST,
            references: References::new(),
            skips_to_any,
            needs_key_frame: true,
            in_flight: 0,
            max_in_flight: max_in_flight.max(1),
            bytes: 0,
            events: Events::default(),
            released: None,
        }
    }

    pub(super) fn checkpoint(&self) -> FrameId {
        self.checkpoint
    }

    pub(super) fn next_id(&self) -> FrameId {
        self.checkpoint + 1 + self.frames.len() as i64
    }

    /// How many frames await their fate.
    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(super) fn get(&self, id: FrameId) -> Option<&Outgoing> {
        self.frames.get(usize::try_from(id - self.checkpoint - 1).ok()?)
    }

    pub(super) fn get_mut(&mut self, id: FrameId) -> Option<&mut Outgoing> {
        self.frames.get_mut(usize::try_from(id - self.checkpoint - 1).ok()?)
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &Outgoing> {
        self.frames.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Outgoing> {
        self.frames.iter_mut()
    }

    /// Whether only the reserved ids are left.
    pub(super) fn is_short_of_ids(&self) -> bool {
        (self.frames.len() + RESERVED_IDS) as i64 >= FrameId::WINDOW
    }

    /// Whether no frame at all can be given an id.
    pub(super) fn is_exhausted(&self) -> bool {
        self.frames.len() as i64 >= FrameId::WINDOW
    }

    /// The frame that the next would refer to, if that is one the receiver can decode.
    pub(super) fn reference(&self, dependency: Dependency) -> Result<FrameId, Refusal> {
        self.references.resolve(self.next_id(), dependency)
    }

    /// Whether there is room for a frame that refers to `reference`.
    pub(super) fn has_room(&self, reference: FrameId) -> bool {
        let may_take_reserved = reference == self.next_id() || self.recovers(reference);
        let has_id = if may_take_reserved { !self.is_exhausted() } else { !self.is_short_of_ids() };
        // A cancelled frame that is kept whole must not shut out the frame that would replace it.
        has_id
            && self.in_flight < self.max_in_flight
            && (self.bytes < MAX_BYTES || self.in_flight == 0)
    }

    /// Whether a frame that refers to `reference` does for a key frame that is needed.
    fn recovers(&self, reference: FrameId) -> bool {
        self.needs_key_frame && self.skips_to_any && self.references.is_received(reference)
    }

    pub(super) fn newest_received(&self) -> Option<FrameId> {
        self.references.newest_received(self.next_id())
    }

    pub(super) fn admit(&mut self, frame: Outgoing) {
        self.references.on_admitted(frame.id);
        self.needs_key_frame &= !frame.key && !self.recovers(frame.reference);
        self.in_flight += 1;
        self.bytes += frame.payload.len();
        self.frames.push_back(frame);
    }

    /// Notes that the frame just offered was turned away.
    pub(super) fn refuse(&mut self) {
        self.references.on_refused();
    }

    pub(super) fn needs_key_frame(&self) -> bool {
        self.needs_key_frame
    }

    pub(super) fn request_key_frame(&mut self) {
        if !std::mem::replace(&mut self.needs_key_frame, true) {
            self.events.push(Event::KeyFrameNeeded);
        }
    }

    /// Takes the receiver's request for a key frame. One that is on its way answers it.
    pub(super) fn on_picture_loss(&mut self) {
        if !self.iter().any(|frame| frame.key && frame.fate != Some(Fate::Cancelled)) {
            self.references.on_picture_loss();
            self.request_key_frame();
        }
    }

    /// Acknowledges everything up to `checkpoint`, and forgets it.
    pub(super) fn advance(&mut self, checkpoint: FrameId, moment: Moment) {
        while self.checkpoint < checkpoint && !self.frames.is_empty() {
            let id = self.checkpoint + 1;
            // A checkpoint passes a frame that is not whole only on its way to one that can do
            // without it.
            let mut later = self.frames.iter().skip(1).take_while(|it| it.id <= checkpoint);
            let is_whole = self.frames[0].fate == Some(Fate::Acked)
                || !later.any(|it| it.is_independent() || it.reference < id);
            self.acknowledge(id, moment);
            self.release(id, 0);
            if let Some(frame) = self.frames.pop_front().filter(|_| is_whole) {
                self.references.on_whole(id, frame.reference);
            }
            (self.checkpoint, self.events.has_news) = (id, true);
        }
        let newest = self.frames.back().filter(|it| it.fate == Some(Fate::Cancelled));
        if let Some((id, stride)) = newest.map(|it| (it.id, it.layout.stride)) {
            self.release(id, if self.is_exhausted() { usize::MAX } else { stride });
        }
    }

    /// Notes that the receiver no longer needs `id`.
    pub(super) fn acknowledge(&mut self, id: FrameId, moment: Moment) {
        if self.settle(id, Fate::Acked, moment) {
            self.release(id, 0);
        }
    }

    /// Cancels `id`, and every frame that cannot be decoded without it. Returns whether the
    /// newest frame is among them.
    pub(super) fn cancel(&mut self, id: FrameId, moment: Moment) -> bool {
        let newest = self.next_id() + -1;
        for other in (id.get()..=newest.get()).map(FrameId::new) {
            let Some(frame) = self.get(other) else { continue };
            if other == id || (!frame.is_independent() && self.references.is_lost(frame.reference))
            {
                // A receiver may need packet 0 to learn of the frame, or to skip it. Where no id
                // is left for a new frame, only the last can still move the checkpoint.
                let is_last_id = other == newest && self.is_exhausted();
                let keep = if is_last_id { usize::MAX } else { frame.layout.stride };
                self.references.on_lost(other);
                if self.settle(other, Fate::Cancelled, moment) {
                    self.release(other, keep);
                }
            }
        }
        self.references.is_lost(newest)
    }

    /// Gives the frame its fate. Returns `false` if it has one.
    fn settle(&mut self, id: FrameId, fate: Fate, Moment { now, rtt }: Moment) -> bool {
        let flow = self.flow;
        let Some(frame) = self.get_mut(id).filter(|frame| frame.fate.is_none()) else {
            return false;
        };
        frame.settle(flow, fate, now, rtt);
        self.in_flight -= 1;
        self.events.push(match fate {
            Fate::Acked => Event::Acked(id),
            Fate::Cancelled => Event::Cancelled(id),
        });
        true
    }

    /// Lets go of the frame's payload, but for its first `keep` bytes.
    fn release(&mut self, id: FrameId, keep: usize) {
        let Some(frame) = self.get_mut(id).filter(|it| keep == 0 || keep < it.payload.len()) else {
            return;
        };
        let kept = Bytes::copy_from_slice(&frame.payload[..keep]);
        let payload = std::mem::replace(&mut frame.payload, kept);
        frame.parity = Vec::new();
        self.bytes -= payload.len() - keep;
        if let Some(released) = &mut self.released {
            released.push(payload);
        }
    }

    /// Lets go of every frame, all of which have their fates.
    pub(super) fn close(&mut self) {
        (self.checkpoint.get() + 1..self.next_id().get())
            .for_each(|id| self.release(FrameId::new(id), 0));
        self.events.has_news = true;
    }

    /// Emits the flow events that waited so as not to hold packets up.
    pub(super) fn trace_progress(&mut self) {
        let in_flight = self.frames.iter_mut().filter(|frame| frame.fate.is_none());
        in_flight.for_each(|frame| frame.trace_progress(self.flow));
    }
}
