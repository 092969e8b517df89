use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::Thread;

use parking_lot::Mutex;
use rtrb::{Consumer, Producer, RingBuffer};

use super::pipeline::Pipeline;
use crate::Timestamp;
use crate::event::Event;

/// Events that a thread can queue: 30 ms' worth at a million a second, in 2.4 MB.
const CAPACITY: usize = 32_768;

/// A thread wakes the background thread after this many events, so that a burst is not left to
/// overflow while that sleeps.
const WAKE_EVERY: u32 = 4096;

/// The most bytes of the embedder's own spans that may wait.
const SPAN_CAPACITY: usize = 16 << 20;

thread_local! {
    static OUTBOXES: RefCell<Vec<Outbox>> = const { RefCell::new(Vec::new()) };
}

/// One thread's queue to one recording.
struct Outbox {
    recording: u64,
    events: Producer<Event>,
    pushed: u32,
}

/// A bounded queue from each emitting thread to the background thread.
pub(super) struct Queues {
    id: u64,
    /// Queues of threads that have just emitted their first event.
    newcomers: Mutex<Vec<Consumer<Event>>>,
    /// Locked by the draining thread only.
    inboxes: Mutex<Vec<Consumer<Event>>>,
    spans: Mutex<(Vec<Vec<u8>>, usize)>,
    lost: AtomicU64,
    drainer: OnceLock<Thread>,
}

impl Queues {
    pub(super) fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            newcomers: Mutex::default(),
            inboxes: Mutex::default(),
            spans: Mutex::default(),
            lost: AtomicU64::new(0),
            drainer: OnceLock::new(),
        }
    }

    pub(super) fn wake_by(&self, drainer: Thread) {
        self.drainer.get_or_init(|| drainer);
    }

    /// After a thread's first event, this takes no lock and allocates nothing.
    #[inline]
    pub(super) fn push(&self, event: Event) {
        let queued = OUTBOXES.try_with(|outboxes| {
            let mut outboxes = outboxes.borrow_mut();
            let index = outboxes.iter().position(|outbox| outbox.recording == self.id);
            let index = index.unwrap_or_else(|| self.enrol(&mut outboxes));
            let outbox = &mut outboxes[index];
            outbox.pushed = outbox.pushed.wrapping_add(1);
            if outbox.pushed.is_multiple_of(WAKE_EVERY) {
                self.drainer.get().into_iter().for_each(Thread::unpark);
            }
            outbox.events.push(event).is_ok()
        });
        if queued != Ok(true) {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[cold]
    fn enrol(&self, outboxes: &mut Vec<Outbox>) -> usize {
        let (events, inbox) = RingBuffer::new(CAPACITY);
        self.newcomers.lock().push(inbox);
        outboxes.retain(|outbox| !outbox.events.is_abandoned());
        outboxes.push(Outbox { recording: self.id, events, pushed: 0 });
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

    /// Gives `pipeline` all that is queued. Returns whether there were any flow events.
    pub(super) fn drain(&self, pipeline: &mut Pipeline, now: Timestamp) -> bool {
        let mut inboxes = self.inboxes.lock();
        inboxes.append(&mut self.newcomers.lock());
        let mut any = false;
        inboxes.retain_mut(|inbox| {
            let thread_is_gone = inbox.is_abandoned();
            for event in inbox.read_chunk(inbox.slots()).into_iter().flatten() {
                pipeline.push(event, now);
                any = true;
            }
            !thread_is_gone
        });
        let (spans, _) = std::mem::take(&mut *self.spans.lock());
        spans.iter().for_each(|packets| pipeline.push_span(packets));
        pipeline.lose(self.lost.swap(0, Ordering::Relaxed));
        any
    }
}
