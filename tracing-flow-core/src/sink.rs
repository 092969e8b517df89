//! Recorders that take events directly, and not through a `tracing` subscriber.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use tracing::{Dispatch, Level};

use crate::event::Event;
use crate::{Side, StreamKey, TARGET};

/// A recorder.
pub trait Sink: Send + Sync {
    /// Takes an event. One that is attached must not wait, or call foreign code.
    fn record(&self, event: Event);

    /// Learns that this end of a stream is being opened in its scope.
    fn follow(&self, stream: StreamKey, side: Side);

    /// Whether it takes the events of this end of a stream.
    fn hears(&self, stream: StreamKey, side: Side) -> bool;

    /// Learns that a filter keeps flow events from its layer.
    fn starve(&self);

    /// Itself, for its own crate to recognise.
    fn as_any(self: Arc<Self>) -> Arc<dyn std::any::Any + Send + Sync>;
}

type FindLayer = fn(&Dispatch) -> Option<Arc<dyn Sink>>;

static ATTACHED: RwLock<Vec<Arc<dyn Sink>>> = RwLock::new(Vec::new());
static ANY_ATTACHED: AtomicBool = AtomicBool::new(false);
static FIND_LAYER: OnceLock<FindLayer> = OnceLock::new();

thread_local! {
    static SCOPE: RefCell<Option<Arc<dyn Sink>>> = const { RefCell::new(None) };
}

/// Offers `sink` every event of the process from now on.
pub fn attach(sink: Arc<dyn Sink>) {
    let mut all = ATTACHED.write().unwrap_or_else(PoisonError::into_inner);
    all.push(sink);
    ANY_ATTACHED.store(true, Ordering::Release);
}

/// Undoes [`attach`].
pub fn detach(sink: &dyn Sink) {
    let mut all = ATTACHED.write().unwrap_or_else(PoisonError::into_inner);
    all.retain(|it| !std::ptr::addr_eq(Arc::as_ptr(it), sink));
    ANY_ATTACHED.store(!all.is_empty(), Ordering::Release);
}

/// The newest attached sink that takes this end's events.
pub fn attached(stream: StreamKey, side: Side) -> Option<Arc<dyn Sink>> {
    let all = ATTACHED.read().unwrap_or_else(PoisonError::into_inner);
    all.iter().rfind(|sink| sink.hears(stream, side)).cloned()
}

/// Has `sink` follow the streams that `open` opens.
pub fn in_scope<T>(sink: Arc<dyn Sink>, open: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<dyn Sink>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SCOPE.set(self.0.take());
        }
    }
    let _restore = Restore(SCOPE.replace(Some(sink)));
    open()
}

/// The sink in whose scope this thread is.
pub fn scope() -> Option<Arc<dyn Sink>> {
    SCOPE.with_borrow(Clone::clone)
}

/// Says how to find the sink behind a subscriber's recording layer.
pub fn find_layers_with(find: FindLayer) {
    FIND_LAYER.get_or_init(|| find);
}

pub(crate) fn layer_of(dispatch: &Dispatch) -> Option<Arc<dyn Sink>> {
    FIND_LAYER.get()?(dispatch)
}

#[inline(always)]
pub(crate) fn any_attached() -> bool {
    ANY_ATTACHED.load(Ordering::Acquire)
}

#[inline(never)]
pub(crate) fn offer(event: &Event) {
    let all = ATTACHED.read().unwrap_or_else(PoisonError::into_inner);
    let hearing = all.iter().filter(|sink| sink.hears(event.stream, event.side));
    hearing.for_each(|sink| sink.record(event.clone()));
}

/// Tells the recorders of this thread that an end of a stream is being opened.
pub(crate) fn announce(stream: StreamKey, side: Side) {
    scope().into_iter().for_each(|sink| sink.follow(stream, side));
    if !crate::deferred::is_deferring()
        && let Some(sink) = tracing::dispatcher::get_default(layer_of)
        && !tracing::event_enabled!(target: TARGET, Level::TRACE)
    {
        sink.starve();
    }
}
