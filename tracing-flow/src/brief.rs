//! A short cut for the commonest events.
//!
//! They go through `tracing` with all their fields, like the rest, so that any subscriber sees
//! them and any filter applies. But reading fields back costs more than everything else together,
//! so the emitter also leaves the event ready-made for the recording layer, on the same thread.

use std::cell::Cell;

use crate::event::{Event, OfFrame, What};
use crate::{Fact, FrameFlow, Step, Timestamp};

/// The `tracing` name of the events that come with a brief.
pub(crate) const NAME: &str = "flow brief";

thread_local! {
    static LEFT: Cell<Option<Brief>> = const { Cell::new(None) };
}

/// An event of a frame that has no text.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Brief {
    frame: FrameFlow,
    at: Timestamp,
    /// `None` for a step, whose rank is then the value.
    fact: Option<Fact>,
    value: i64,
}

impl Brief {
    /// `None` for a step of the pipeline's own.
    #[inline(always)]
    pub(crate) fn step(frame: FrameFlow, step: &Step, at: Timestamp) -> Option<Self> {
        Some(Self { frame, at, fact: None, value: step.rank()? as i64 })
    }

    #[inline(always)]
    pub(crate) fn fact(frame: FrameFlow, fact: Fact, value: i64, at: Timestamp) -> Option<Self> {
        Some(Self { frame, at, fact: Some(fact), value })
    }

    /// Leaves `brief` for the layer, and passes a field's value through. As part of a field, this
    /// runs only when someone listens.
    #[inline(always)]
    pub(crate) fn leave<T>(brief: Option<Self>, field: T) -> T {
        LEFT.set(brief);
        field
    }

    /// The brief that came with `event`.
    #[inline(always)]
    pub(crate) fn take(event: &tracing::Event<'_>) -> Option<Self> {
        if event.metadata().name() == NAME { LEFT.take() } else { None }
    }
}

impl From<Brief> for Event {
    #[inline(always)]
    fn from(Brief { frame, at, fact, value }: Brief) -> Self {
        let what = match fact {
            Some(fact) => OfFrame::Fact(fact, value),
            None => OfFrame::Step(Step::BUILT_IN[value as usize]),
        };
        Self { stream: frame.key, side: frame.side, at, what: What::Frame(frame.frame, what) }
    }
}
