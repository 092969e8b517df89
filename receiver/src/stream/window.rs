use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use castflow_wire::{Assembly, FrameId, RtpPacket, RtpTime};

use super::references::Lost;
use super::spares::Spares;
use crate::playout::Timing;

/// A frame that has arrived whole.
#[derive(Debug)]
pub(super) struct Complete {
    pub(super) id: FrameId,
    pub(super) payload: Bytes,
    pub(super) key: bool,
    pub(super) reference: Option<FrameId>,
    pub(super) rtp_time: RtpTime,
    pub(super) new_delay: Option<Duration>,
    pub(super) timing: Timing,
}

#[derive(Debug, Default)]
pub(super) enum Slot {
    /// Known only because a later frame has been seen.
    #[default]
    Unseen,
    Partial(Assembly),
    Complete(Complete),
}

impl Slot {
    pub(super) fn footprint(&self) -> usize {
        match self {
            Self::Unseen => 0,
            Self::Partial(assembly) => assembly.footprint(),
            Self::Complete(frame) => frame.payload.len(),
        }
    }

    pub(super) fn complete(&self) -> Option<&Complete> {
        match self {
            Self::Complete(frame) => Some(frame),
            _ => None,
        }
    }
}

/// The frames past the checkpoint: from the oldest that is not whole, to the newest seen.
#[derive(Debug)]
pub(super) struct Window {
    checkpoint: FrameId,
    slots: VecDeque<Slot>,
    pub(super) lost: Lost,
    /// The memory that the slots hold.
    pub(super) bytes: usize,
}

impl Window {
    pub(super) fn new() -> Self {
        let (slots, lost) = (VecDeque::new(), Lost::all(true));
        Self { checkpoint: FrameId::BEFORE_FIRST, slots, lost, bytes: 0 }
    }

    pub(super) fn checkpoint(&self) -> FrameId {
        self.checkpoint
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = (FrameId, &Slot)> {
        (1..).map(|ahead| self.checkpoint + ahead).zip(&self.slots)
    }

    pub(super) fn complete_mut(&mut self) -> impl Iterator<Item = &mut Complete> {
        self.slots.iter_mut().filter_map(|slot| match slot {
            Slot::Complete(frame) => Some(frame),
            _ => None,
        })
    }

    /// Adds a packet of the frame `id`. Returns whether it was of use, and the frame if it is
    /// now whole, in which case [`complete`](Self::complete) must follow.
    pub(super) fn add(
        &mut self,
        id: FrameId,
        packet: &RtpPacket<'_>,
        spares: &mut Spares,
    ) -> (bool, Option<Assembly>) {
        self.update(id, |slot| {
            if matches!(slot, Slot::Unseen) {
                *slot = Slot::Partial(Assembly::in_buffer(packet, |len| spares.take(len)));
            }
            let Slot::Partial(assembly) = slot else { return (false, None) };
            let useful = assembly.add(packet);
            match assembly.is_complete().then(|| std::mem::take(slot)) {
                Some(Slot::Partial(whole)) => (useful, Some(whole)),
                _ => (useful, None),
            }
        })
    }

    pub(super) fn complete(&mut self, frame: Complete) {
        self.update(frame.id, |slot| *slot = Slot::Complete(frame));
    }

    /// Lets `change` at the slot of `id`, which lies within Cast's window past the checkpoint.
    fn update<R>(&mut self, id: FrameId, change: impl FnOnce(&mut Slot) -> R) -> R {
        let index = (id - self.checkpoint - 1) as usize;
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, Slot::default);
        }
        let slot = &mut self.slots[index];
        self.bytes -= slot.footprint();
        let result = change(slot);
        self.bytes += slot.footprint();
        result
    }

    /// Whether a decoder that has had every frame delivered so far could decode `frame`.
    pub(super) fn can_decode(&self, frame: &Complete) -> bool {
        frame.reference.is_none_or(|it| it <= self.checkpoint && !self.lost.contains(it))
    }

    /// The first frame that could be delivered if those before it were given up.
    pub(super) fn first_decodable(&self) -> Option<&Complete> {
        self.slots.iter().filter_map(Slot::complete).find(|frame| self.can_decode(frame))
    }

    /// The first key frame that is whole.
    pub(super) fn first_key_frame(&self) -> Option<&Complete> {
        self.slots.iter().filter_map(Slot::complete).find(|frame| frame.key)
    }

    pub(super) fn starts_complete(&self) -> bool {
        self.slots.front().is_some_and(|slot| slot.complete().is_some())
    }

    /// Moves the checkpoint over the oldest frame, and returns that with whether it can be decoded.
    pub(super) fn pop(&mut self) -> Option<(Slot, bool)> {
        let slot = self.slots.pop_front()?;
        let decodable = slot.complete().is_some_and(|frame| self.can_decode(frame));
        self.checkpoint = self.checkpoint + 1;
        self.lost.set(self.checkpoint, !decodable);
        self.bytes -= slot.footprint();
        Some((slot, decodable))
    }
}
