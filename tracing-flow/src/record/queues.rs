use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use parking_lot::Mutex;
use rtrb::{Consumer, Producer, RingBuffer};

use super::pipeline::Pipeline;
use crate::event::{Brief, Event, What};
use crate::peer::Port;

/// Events in a thread's everyday queue, which stays in cache: 150 KB.
const USUAL: usize = 2048;

/// Events in the queue that takes over when that is full: an eighth of a second at a million a
/// second. Its 9 MB are only addresses until a thread emits fast enough to need them.
const RESERVE: usize = 131_072;

/// The most bytes of the embedder's own spans that may wait.
const SPAN_CAPACITY: usize = 16 << 20;

thread_local! {
    static OUTBOXES: RefCell<Vec<Outbox>> = const { RefCell::new(Vec::new()) };
}

/// A brief is widened on the background thread, so that the emitting one writes less.
pub(super) enum Queued {
    Brief(Brief),
    Full(Event),
}

impl From<Queued> for Event {
    #[inline(always)]
    fn from(queued: Queued) -> Self {
        match queued {
            Queued::Brief(brief) => brief.into(),
            Queued::Full(event) => event,
        }
    }
}

/// One thread's queues to one recording.
struct Outbox {
    recording: u64,
    usual: Producer<Queued>,
    reserve: Producer<Queued>,
    /// Whether the reserve may hold events. Later ones follow them, so that order is kept.
    on_reserve: bool,
}

struct Inbox {
    usual: Consumer<Queued>,
    reserve: Consumer<Queued>,
}

/// A bounded queue from each emitting thread to the background thread.
pub(super) struct Queues {
    id: u64,
    /// Queues of threads that have just emitted their first event.
    new_inboxes: Mutex<Vec<Inbox>>,
    /// Locked by the draining thread only.
    inboxes: Mutex<Vec<Inbox>>,
    spans: Mutex<(Vec<Vec<u8>>, usize)>,
    new_ports: Mutex<Vec<Arc<Port>>>,
    lost: AtomicU64,
    drainer: OnceLock<Thread>,
}

impl Queues {
    pub(super) fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            new_inboxes: Mutex::default(),
            inboxes: Mutex::default(),
            spans: Mutex::default(),
            new_ports: Mutex::default(),
            lost: AtomicU64::new(0),
            drainer: OnceLock::new(),
        }
    }

    pub(super) fn wake_by(&self, drainer: Thread) {
        self.drainer.get_or_init(|| drainer);
    }

    /// After a thread's first event, this takes no lock and allocates nothing. The event is made
    /// only once it has a place, so that it is written straight there.
    #[inline(always)]
    pub(super) fn push(&self, event: impl FnOnce() -> Queued) {
        let queued = OUTBOXES.try_with(|outboxes| {
            let mut outboxes = outboxes.borrow_mut();
            let index = outboxes.iter().position(|outbox| outbox.recording == self.id);
            let index = index.unwrap_or_else(|| self.enrol(&mut outboxes));
            let outbox = &mut outboxes[index];
            if outbox.on_reserve || outbox.usual.is_full() {
                return self.push_past_usual(outbox, event());
            }
            outbox.usual.push(event()).is_ok()
        });
        if queued != Ok(true) {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The usual queue is full, or was.
    #[inline(never)]
    fn push_past_usual(&self, outbox: &mut Outbox, event: Queued) -> bool {
        let waiting = RESERVE - outbox.reserve.slots();
        outbox.on_reserve = waiting > 0 || outbox.usual.is_full();
        let queue = if outbox.on_reserve { &mut outbox.reserve } else { &mut outbox.usual };
        let queued = queue.push(event).is_ok();
        if outbox.on_reserve && queued && waiting.is_multiple_of(USUAL) {
            self.wake();
        }
        queued
    }

    fn wake(&self) {
        self.drainer.get().into_iter().for_each(Thread::unpark);
    }

    #[cold]
    fn enrol(&self, outboxes: &mut Vec<Outbox>) -> usize {
        let (usual, reserve) = (RingBuffer::new(USUAL), RingBuffer::new(RESERVE));
        self.new_inboxes.lock().push(Inbox { usual: usual.1, reserve: reserve.1 });
        outboxes.retain(|outbox| !outbox.usual.is_abandoned());
        let (usual, reserve) = (usual.0, reserve.0);
        outboxes.push(Outbox { recording: self.id, usual, reserve, on_reserve: false });
        outboxes.len() - 1
    }

    pub(super) fn push_span(&self, packets: &[u8]) {
        let packets = packets.to_vec();
        let (spans, bytes) = &mut *self.spans.lock();
        if *bytes + packets.len() > SPAN_CAPACITY {
            self.lost.fetch_add(1, Ordering::Relaxed);
        } else {
            *bytes += packets.len();
            spans.push(packets);
        }
    }

    pub(super) fn connect(&self, port: Arc<Port>) {
        self.new_ports.lock().push(port);
    }

    /// Gives `pipeline` all that is queued. Returns whether there were events of frames.
    pub(super) fn drain(&self, pipeline: &mut Pipeline<'_>) -> bool {
        let mut inboxes = self.inboxes.lock();
        inboxes.append(&mut self.new_inboxes.lock());
        let mut any = false;
        inboxes.retain_mut(|Inbox { usual, reserve }| {
            let thread_is_gone = reserve.is_abandoned();
            // The reserve is counted first: whatever it holds is newer than all of the other.
            let (in_reserve, in_usual) = (reserve.slots(), usual.slots());
            // An exchange that was opened before any of these events must see them.
            let ports = std::mem::take(&mut *self.new_ports.lock());
            ports.into_iter().for_each(|port| pipeline.connect(port));
            for (queue, count) in [(usual, in_usual), (&mut *reserve, in_reserve)] {
                // In pieces, each of which makes room as soon as it is done.
                for done in (0..count).step_by(USUAL) {
                    for queued in queue.read_chunk(USUAL.min(count - done)).into_iter().flatten() {
                        let event = Event::from(queued);
                        any |= matches!(event.what, What::Frame(..));
                        pipeline.push(event);
                    }
                }
            }
            if !reserve.is_empty() {
                self.wake();
            }
            !thread_is_gone
        });
        let ports = std::mem::take(&mut *self.new_ports.lock());
        ports.into_iter().for_each(|port| pipeline.connect(port));
        let (spans, _) = std::mem::take(&mut *self.spans.lock());
        spans.iter().for_each(|packets| pipeline.push_span(packets));
        pipeline.lose(self.lost.swap(0, Ordering::Relaxed));
        any
    }
}
