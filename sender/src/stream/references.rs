//! Which frames the next one may refer to.

use castflow_wire::FrameId;

use crate::{Dependency, Refusal};

/// Whether the receiver can decode a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// It is under way, or was acknowledged in a way that leaves open whether it was skipped.
    Expected,
    /// It has the frame, and all that the frame needs.
    Received,
    /// It may never be able to.
    Lost,
}

#[derive(Debug)]
pub(super) struct References {
    /// Of the recent frames, by the low byte of their ids.
    standings: [Standing; 256],
    /// Whether the frame offered last was refused, or none has been offered.
    previous_refused: bool,
    newest_received: Option<FrameId>,
}

impl References {
    pub(super) fn new() -> Self {
        Self { standings: [Standing::Expected; _], previous_refused: true, newest_received: None }
    }

    /// The frame that one with the id `next` would refer to, if the receiver can decode that.
    pub(super) fn resolve(
        &self,
        next: FrameId,
        dependency: Dependency,
    ) -> Result<FrameId, Refusal> {
        let reference = match dependency {
            Dependency::Key | Dependency::Independent => return Ok(next),
            Dependency::Previous if self.previous_refused => return Err(Refusal::ReferenceLost),
            Dependency::Previous => next + -1,
            Dependency::On(named) if is_within_reach(next, named) => named,
            Dependency::On(named) => return Err(Refusal::BadReference(named)),
        };
        if self.is_lost(reference) { Err(Refusal::ReferenceLost) } else { Ok(reference) }
    }

    pub(super) fn on_admitted(&mut self, id: FrameId) {
        self.set(id, Standing::Expected);
        self.previous_refused = false;
    }

    pub(super) fn on_refused(&mut self) {
        self.previous_refused = true;
    }

    pub(super) fn on_lost(&mut self, id: FrameId) {
        self.set(id, Standing::Lost);
    }

    /// Notes that `id`, which refers to `reference`, has arrived whole. Frames come in order.
    pub(super) fn on_whole(&mut self, id: FrameId, reference: FrameId) {
        if !self.is_lost(id) && (reference == id || self.is_received(reference)) {
            self.set(id, Standing::Received);
            self.newest_received = self.newest_received.max(Some(id));
        }
    }

    /// Notes that the receiver's decoder has lost its state.
    pub(super) fn on_picture_loss(&mut self) {
        let received = self.standings.iter_mut().filter(|it| **it == Standing::Received);
        received.for_each(|standing| *standing = Standing::Expected);
        self.newest_received = None;
    }

    pub(super) fn is_lost(&self, id: FrameId) -> bool {
        self.standings[usize::from(id.low_byte())] == Standing::Lost
    }

    pub(super) fn is_received(&self, id: FrameId) -> bool {
        self.standings[usize::from(id.low_byte())] == Standing::Received
    }

    /// The newest frame that the receiver surely has, if one with the id `next` can refer to it.
    pub(super) fn newest_received(&self, next: FrameId) -> Option<FrameId> {
        self.newest_received.filter(|&id| is_within_reach(next, id))
    }

    fn set(&mut self, id: FrameId, standing: Standing) {
        self.standings[usize::from(id.low_byte())] = standing;
    }
}

fn is_within_reach(next: FrameId, reference: FrameId) -> bool {
    reference >= FrameId::FIRST && (1..=FrameId::WINDOW).contains(&(next - reference))
}
