//! Takes an event to whoever listens.
//!
//! It goes through `tracing` with all its fields, so that any subscriber sees it and any filter
//! applies. But reading fields back costs more than everything else together, so the emitter also
//! leaves the event ready-made for the recording layer, on the same thread.

use std::cell::{Cell, RefCell};

use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};

use crate::event::{Event, OfFrame, OfStream, What};
use crate::timestamp::nanos;
use crate::{Fact, FrameFlow, Step, TARGET, Timestamp, deferred, sink};

/// The `tracing` names of the events that come with a [`Brief`], and with an [`Event`].
const BRIEF: &str = "flow brief";
const FULL: &str = "flow event";

thread_local! {
    static LAST_BRIEF: Cell<Option<Brief>> = const { Cell::new(None) };
    static LAST_EVENT: RefCell<Option<Event>> = const { RefCell::new(None) };
}

/// Emits a `tracing` event with the fields that all flow events have, and then `$fields`.
/// `$stream` runs only when someone listens.
macro_rules! trace {
    ($name:expr, $stream:expr, $side:expr, $at:expr, $($fields:tt)*) => {
        tracing::trace!(
            name: $name,
            target: TARGET,
            stream = $stream.0,
            side = $side.name(),
            at_ns = $at.nanos(),
            $($fields)*
        )
    };
}

/// A built-in step or a fact. These are the commonest events, and have no text.
#[derive(Debug, Clone, Copy)]
pub struct Brief {
    pub(crate) frame: FrameFlow,
    pub(crate) at: Timestamp,
    /// `None` for a step, whose rank is then the value.
    pub(crate) fact: Option<Fact>,
    pub(crate) value: i64,
}

impl Brief {
    /// The brief that came with `event`.
    #[inline(always)]
    pub fn of(event: &tracing::Event<'_>) -> Option<Self> {
        if event.metadata().name() == BRIEF { LAST_BRIEF.get() } else { None }
    }

    #[inline(always)]
    pub(crate) fn emit(self) {
        if sink::any_attached() {
            sink::offer(&self.into());
        }
        if !may_be_wanted() {
            return;
        }
        if deferred::is_deferring() {
            return deferred::hold(self.into());
        }
        let Self { frame: FrameFlow { key, side, frame }, at, fact, value } = self;
        LAST_BRIEF.set(Some(self));
        match fact {
            Some(fact) => trace!(BRIEF, key, side, at, frame, fact = fact.name(), number = value),
            None => {
                let step = Step::BUILT_IN[value as usize].short_name();
                trace!(BRIEF, key, side, at, frame, step);
            }
        }
    }
}

impl From<Brief> for Event {
    #[inline(always)]
    fn from(Brief { frame, at, fact, value }: Brief) -> Self {
        let what = match fact {
            Some(fact) => OfFrame::Fact(fact, value),
            None => OfFrame::Step(Step::BUILT_IN[value as usize]),
        };
        frame.event(at, what)
    }
}

impl Event {
    /// The flow event that came with `event`, unless a [`Brief`] did.
    pub fn of(event: &tracing::Event<'_>) -> Option<Self> {
        let last = || LAST_EVENT.try_with(|last| last.borrow().clone()).ok()?;
        (event.metadata().name() == FULL).then(last)?
    }
}

#[inline(always)]
fn may_be_wanted() -> bool {
    STATIC_MAX_LEVEL == LevelFilter::TRACE && LevelFilter::current() == LevelFilter::TRACE
}

/// Emits the event that `make` gives, which it calls only if someone may listen.
#[inline(always)]
pub(crate) fn emit(make: impl FnOnce() -> Event) {
    if sink::any_attached() || may_be_wanted() {
        route(make());
    }
}

fn route(event: Event) {
    if sink::any_attached() {
        sink::offer(&event);
    }
    match (may_be_wanted(), deferred::is_deferring()) {
        (true, true) => deferred::hold(event),
        (true, false) => trace(&event),
        (false, _) => {}
    }
}

/// Shows `event` to this thread's subscriber.
pub(crate) fn trace(event: &Event) {
    let leave = || {
        _ = LAST_EVENT.try_with(|last| last.replace(Some(event.clone())));
        event.stream
    };
    macro_rules! full {
        ($($fields:tt)*) => { trace!(FULL, leave(), event.side, event.at, $($fields)*) };
    }
    match &event.what {
        &What::Frame(frame, ref what) => match *what {
            OfFrame::Step(step) => full!(frame, step = step.short_name()),
            OfFrame::Stage(name, role, began) => {
                full!(frame, stage = &*name, role = role.name(), began_ns = began.nanos());
            }
            OfFrame::MadeFrom(stream, id) => full!(frame, from_stream = stream.0, from_frame = id),
            OfFrame::Dropped(reason) => full!(frame, dropped = reason.name()),
            OfFrame::Fact(fact, number) => full!(frame, fact = fact.name(), number),
            OfFrame::Repair(repair, number) => full!(frame, repair = repair.name(), number),
            OfFrame::Renumbered(id) => full!(frame, id),
        },
        What::Stream(OfStream::Info(described)) => {
            let (info, host) = &**described;
            full!(
                host = host.id,
                pid = host.pid,
                name = info.name,
                process = info.process,
                peer = info.peer,
                kind = info.kind.map(|kind| kind.name()),
                session = info.session,
                frame_interval_ns = info.frame_interval.map(nanos),
                variable_rate = info.variable_rate,
                refresh_period_ns = info.refresh_period.map(nanos),
                playout_times = info.playout_times.map(|times| times.name()),
            );
        }
        What::Stream(OfStream::Playback(it)) => full!(playback = it.name(), scene = it.scene()),
        What::Stream(OfStream::Counter(name, value)) => full!(counter = &**name, value),
        What::Stream(OfStream::Unknown(missing, span)) => full!(missing, for_ns = nanos(*span)),
        What::Crossed(sent) => full!(sent_ns = sent.nanos()),
    }
}
