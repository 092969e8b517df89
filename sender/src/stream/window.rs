use std::collections::VecDeque;

use castflow_wire::FrameId;
use tracing_flow::{Fact, Flow, Step, Timestamp};

use super::outgoing::{Fate, Outgoing, Untraced};
use crate::{Dependency, Event, Refusal};

/// Ids that only independent frames may take, so that an outage leaves room for the key frame
/// that ends it.
const RESERVED_IDS: i64 = 20;

/// The most payload that a stream holds for retransmission, beyond one frame.
const MAX_BYTES: usize = 16 << 20;

/// The most events that wait for the embedder. Past that, the oldest go.
const MAX_EVENTS: usize = 4096;

/// The frames past the receiver's checkpoint, and what follows from their fates.
#[derive(Debug)]
pub(super) struct Window {
    pub(super) flow: Flow,
    /// Consecutive, from the checkpoint on.
    pub(super) frames: VecDeque<Outgoing>,
    checkpoint: FrameId,
    /// By low byte, the recent frames that the receiver may never be able to decode.
    lost: [bool; 256],
    /// Whether the frame offered last was refused, or none has been offered.
    previous_refused: bool,
    pub(super) needs_key_frame: bool,
    pub(super) in_flight: usize,
    bytes: usize,
    max_in_flight: usize,
    events: VecDeque<Event>,
    pub(super) has_news: bool,
}

impl Window {
    pub(super) fn new(flow: Flow, max_in_flight: usize) -> Self {
        Self {
            flow,
            frames: VecDeque::new(),
            checkpoint: FrameId::BEFORE_FIRST,
            lost: [false; 256],
            previous_refused: true,
            needs_key_frame: true,
            in_flight: 0,
            bytes: 0,
            max_in_flight: max_in_flight.max(1),
            events: VecDeque::new(),
            has_news: false,
        }
    }

    pub(super) fn checkpoint(&self) -> FrameId {
        self.checkpoint
    }

    pub(super) fn next_id(&self) -> FrameId {
        self.checkpoint + 1 + self.frames.len() as i64
    }

    pub(super) fn get_mut(&mut self, id: FrameId) -> Option<&mut Outgoing> {
        self.frames.get_mut(usize::try_from(id - self.checkpoint - 1).ok()?)
    }

    /// Whether no frame at all can be given an id.
    pub(super) fn is_exhausted(&self) -> bool {
        self.frames.len() as i64 >= FrameId::WINDOW
    }

    /// The frame that the next would refer to, if that is one the receiver can decode.
    pub(super) fn reference(&self, dependency: Dependency) -> Result<FrameId, Refusal> {
        let id = self.next_id();
        let reference = match dependency {
            Dependency::Key | Dependency::Independent => return Ok(id),
            Dependency::Previous if self.previous_refused => return Err(Refusal::ReferenceLost),
            Dependency::Previous => id + -1,
            Dependency::On(named)
                if named >= FrameId::FIRST && (1..=FrameId::WINDOW).contains(&(id - named)) =>
            {
                named
            }
            Dependency::On(named) => return Err(Refusal::BadReference(named)),
        };
        if self.is_lost(reference) { Err(Refusal::ReferenceLost) } else { Ok(reference) }
    }

    pub(super) fn has_room(&self, dependency: Dependency) -> bool {
        let ids = FrameId::WINDOW - if dependency.is_none() { 0 } else { RESERVED_IDS };
        (self.frames.len() as i64) < ids
            && self.in_flight < self.max_in_flight
            && self.bytes < MAX_BYTES
    }

    fn is_lost(&self, id: FrameId) -> bool {
        self.lost[usize::from(id.low_byte())]
    }

    pub(super) fn admit(&mut self, frame: Outgoing) {
        self.lost[usize::from(frame.id.low_byte())] = false;
        self.previous_refused = false;
        self.needs_key_frame &= !frame.key;
        self.in_flight += 1;
        self.bytes += frame.payload.len();
        self.frames.push_back(frame);
    }

    /// Notes that the frame just offered was turned away.
    pub(super) fn refuse(&mut self) {
        self.previous_refused = true;
    }

    pub(super) fn request_key_frame(&mut self) {
        if !std::mem::replace(&mut self.needs_key_frame, true) {
            self.tell(Event::KeyFrameNeeded);
        }
    }

    /// Acknowledges everything up to `checkpoint`, and forgets it.
    pub(super) fn advance(&mut self, checkpoint: FrameId, moment: Moment) {
        while self.checkpoint < checkpoint && !self.frames.is_empty() {
            self.settle(self.checkpoint + 1, Fate::Acked, moment);
            self.frames.pop_front();
            self.checkpoint = self.checkpoint + 1;
            self.has_news = true;
        }
    }

    /// Cancels `id`, and every frame that cannot be decoded without it. Returns whether the
    /// newest frame is among them.
    pub(super) fn cancel(&mut self, id: FrameId, moment: Moment) -> bool {
        let later = (id.get()..self.next_id().get()).map(FrameId::new);
        for other in later {
            let Some(frame) = self.get_mut(other) else { continue };
            let reference = (!frame.is_independent()).then_some(frame.reference);
            if other == id || reference.is_some_and(|reference| self.is_lost(reference)) {
                self.lost[usize::from(other.low_byte())] = true;
                self.settle(other, Fate::Cancelled, moment);
            }
        }
        self.is_lost(self.next_id() + -1)
    }

    /// Gives the frame its fate, unless it has one.
    pub(super) fn settle(&mut self, id: FrameId, fate: Fate, Moment { now, rtt }: Moment) {
        let (stream, flow) = (self.flow, self.flow.frame(id.get() as u64));
        let Some(frame) = self.get_mut(id).filter(|frame| frame.fate.is_none()) else { return };
        frame.trace_progress(stream);
        frame.fate = Some(fate);
        let (step, event) = match fate {
            Fate::Acked => (Step::Acked, Event::Acked(id)),
            Fate::Cancelled => (Step::Cancelled, Event::Cancelled(id)),
        };
        flow.fact(Fact::Retransmitted, frame.retransmitted.into(), now);
        if frame.layout.parity > 0 {
            let sent = frame.sent.len().saturating_sub(frame.layout.packets);
            flow.fact(Fact::Parity, sent as i64, now);
        }
        if let Some(rtt) = rtt {
            flow.fact(Fact::Rtt, rtt.as_micros() as i64, now);
        }
        flow.step(step, now);
        let len = frame.payload.len();
        // Of a cancelled frame, a receiver may still need packet 0 to skip it, or the last to
        // learn that it exists, so its payload stays.
        if fate == Fate::Acked {
            (frame.payload, frame.parity) = Default::default();
        }
        self.bytes -= len;
        self.in_flight -= 1;
        self.tell(event);
    }

    pub(super) fn trace_progress(&mut self) {
        let behind = |frame: &&mut Outgoing| {
            frame.fate.is_none() && !matches!(frame.untraced, Untraced::Nothing)
        };
        self.frames.iter_mut().filter(behind).for_each(|frame| frame.trace_progress(self.flow));
    }

    pub(super) fn tell(&mut self, event: Event) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
        self.has_news = true;
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}

/// When a frame's fate is decided, and the round-trip time then.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub(super) now: Timestamp,
    pub(super) rtt: Option<std::time::Duration>,
}
