//! Keeps `tracing` subscribers away from threads that must not wait for them.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender};

use tracing::{Dispatch, Level};

use crate::event::Event;
use crate::{emit, sink};

/// Any filter that wants flow events wants this target too, but for the recording layer's.
pub const OTHERS_TARGET: &str = "tracing_flow::others";

/// How many groups of events may wait for a slow subscriber: some seconds of a usual session.
const BACKLOG: usize = 4096;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// Saves a look at `HELD`, which may be gone when a thread ends.
    static IS_HOLDING: Cell<bool> = const { Cell::new(false) };
    static HELD: RefCell<Vec<Event>> = const { RefCell::new(Vec::new()) };
    static IS_FORWARDING: Cell<bool> = const { Cell::new(false) };
}

/// The thread that shows deferred events to subscribers. It starts when one first wants them.
static FORWARDER: LazyLock<SyncSender<(Dispatch, Vec<Event>)>> = LazyLock::new(|| {
    let (sender, groups) = mpsc::sync_channel::<(Dispatch, Vec<Event>)>(BACKLOG);
    // Without the thread, the channel is closed and only these subscribers go without.
    _ = std::thread::Builder::new().name("tracing-flow log".into()).spawn(move || {
        IS_FORWARDING.set(true);
        for (dispatch, events) in groups {
            tracing::dispatcher::with_default(&dispatch, || events.iter().for_each(emit::trace));
        }
    });
    sender
});

/// While it lives, this thread's flow events reach no `tracing` subscriber.
///
/// Make one before taking a lock under which events are emitted, and drop it after the lock. A
/// recording layer then gets the events at once. Other subscribers, such as a log, get them on
/// another thread, and miss some if they fall far behind. So none can hold this thread up.
#[derive(Debug)]
#[must_use]
pub struct Deferred(PhantomData<*const ()>);

impl Deferred {
    /// Begins to hold events back.
    #[inline]
    pub fn begin() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        Self(PhantomData)
    }
}

impl Drop for Deferred {
    #[inline]
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        if DEPTH.get() == 0 && IS_HOLDING.replace(false) {
            release();
        }
    }
}

#[inline(always)]
pub(crate) fn is_deferring() -> bool {
    DEPTH.get() > 0
}

/// Whether this thread shows subscribers events that the recording layer has had already.
#[inline(always)]
pub fn is_forwarding() -> bool {
    IS_FORWARDING.get()
}

#[inline(never)]
pub(crate) fn hold(event: Event) {
    IS_HOLDING.set(HELD.try_with(|held| held.borrow_mut().push(event)).is_ok());
}

fn release() {
    let mut events = HELD.take();
    if tracing::event_enabled!(target: OTHERS_TARGET, Level::TRACE) {
        _ = FORWARDER.try_send((tracing::dispatcher::get_default(Dispatch::clone), events.clone()));
    }
    match tracing::dispatcher::get_default(sink::layer_of) {
        Some(layer) => events.drain(..).for_each(|event| layer.record(event)),
        None => events.clear(),
    }
    // Its room serves the next time.
    HELD.set(events);
}
