use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashSet;

use super::pipeline::Pipeline;
use super::queues::{Queued, Queues};
use super::{RecordError, layer};
use crate::event::{self, Event, Sink};
use crate::peer::Port;
use crate::{Side, StreamKey, Timestamp};

/// How often the background thread looks for events while they flow, and while they do not.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

/// What the layer, the background thread and the [`Recording`](super::Recording) have in common.
pub(crate) struct Shared {
    pub(super) pipeline: Mutex<Pipeline<'static>>,
    /// Absent in a synchronous recording.
    pub(super) queues: Option<Queues>,
    pub(super) stopping: AtomicBool,
    pub(super) starved: AtomicBool,
    /// The only ends of streams that it hears, if it does not hear all.
    pub(super) followed: Option<RwLock<FxHashSet<(StreamKey, Side)>>>,
}

impl Shared {
    pub(super) fn run(&self) {
        while self.is_running() {
            let busy = self.drain();
            std::thread::park_timeout(if busy { BUSY_INTERVAL } else { IDLE_INTERVAL });
        }
    }

    /// Moves everything that is queued through the pipeline. Returns whether frames are flowing.
    pub(crate) fn drain(&self) -> bool {
        let Some(queues) = &self.queues else { return false };
        let mut pipeline = self.pipeline.lock();
        pipeline.set_time(Timestamp::now());
        let busy = queues.drain(&mut pipeline);
        pipeline.exchange();
        pipeline.release_if_due();
        let over = std::mem::take(&mut pipeline.over);
        if let Some(followed) = self.followed.as_ref().filter(|_| !over.is_empty()) {
            followed.write().retain(|(stream, _)| !over.contains(stream));
        }
        busy
    }

    /// Joins an exchange to the recording, without waiting for the background thread.
    pub(crate) fn connect(&self, port: Arc<Port>) {
        match &self.queues {
            Some(queues) => queues.connect(port),
            None => self.pipeline.lock().connect(port),
        }
    }

    /// Has a synchronous recording take in what an exchange imported at `now`.
    pub(crate) fn imported(&self, now: Timestamp) {
        if self.queues.is_none() {
            let mut pipeline = self.pipeline.lock();
            pipeline.set_time(now);
            pipeline.exchange();
            pipeline.release_if_due();
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.stopping.load(Ordering::Acquire)
    }
}

impl Sink for Shared {
    #[inline(never)]
    fn record(&self, event: Event) {
        match &self.queues {
            Some(queues) => queues.push(|| Queued::Full(event)),
            None => self.pipeline.lock().push_on_its_own_time(event),
        }
    }

    fn follow(&self, stream: StreamKey, side: Side) {
        if let Some(followed) = self.followed.as_ref().filter(|_| self.is_running()) {
            followed.write().insert((stream, side));
        }
    }

    fn hears(&self, stream: StreamKey, side: Side) -> bool {
        self.followed.as_ref().is_none_or(|it| it.read().contains(&(stream, side)))
    }

    fn starve(&self) {
        if !self.starved.swap(true, Ordering::Relaxed) {
            RecordError::Starved.logged();
        }
    }

    fn as_any(self: Arc<Self>) -> Arc<dyn Any + Send + Sync> {
        self
    }
}

/// The recording that takes the events of the `side` end of `streams`, if this thread opens them.
pub(crate) fn recording_of(streams: &[StreamKey], side: Side) -> Option<Arc<Shared>> {
    let own = |sink: Arc<dyn Sink>| sink.as_any().downcast::<Shared>().ok();
    if let Some(scoped) = event::scope().and_then(own).filter(|it| it.is_running()) {
        streams.iter().for_each(|stream| scoped.follow(*stream, side));
        return Some(scoped);
    }
    let attached = || streams.iter().find_map(|stream| event::attached(*stream, side));
    tracing::dispatcher::get_default(layer::recording_of).or_else(|| own(attached()?))
}
