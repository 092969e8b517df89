use std::fmt;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tracing_flow_core::Deferred;

use crate::{Batch, Inbox, Link, Machine, Timer, Timestamp};

/// How soon a batch is offered again to a socket whose buffer was full.
const RETRY: Duration = Duration::from_micros(250);

/// A batch that has waited this long counts as lost, so that the machine gets to its timeouts.
const PATIENCE: Duration = Duration::from_millis(100);

/// Runs a [`Machine`] over a [`Link`] on the real clock.
///
/// Nothing passes through a channel. Callers act on the machine on their own thread, and send
/// from there; datagrams are handled on the thread that reads them; a task only keeps the timer.
/// Clones share the machine, and dropping the last one closes it.
///
/// No `tracing` subscriber runs under the machine's lock, and one that blocks, as a log does on a
/// stopped terminal, holds up none of the machine's threads.
pub struct Driver<M: Machine>(Arc<Owner<M>>);

struct Owner<M: Machine> {
    shared: Arc<Shared<M>>,
    task: AbortHandle,
}

struct Shared<M> {
    state: Mutex<State<M>>,
    link: Box<dyn Link>,
    timer: Timer,
    news: Notify,
}

struct State<M> {
    machine: M,
    /// Not empty between calls only while the socket will not take it.
    batch: Batch,
    /// When the batch was filled.
    filled: Timestamp,
    armed: Option<Timestamp>,
}

impl<M: Machine> Driver<M> {
    /// Starts `machine`. This needs a tokio runtime; the methods work from any thread.
    pub fn spawn(machine: M, link: impl Link) -> io::Result<Self> {
        let (batch, filled) = (Batch::default(), Timestamp::now());
        let shared = Arc::new(Shared {
            state: Mutex::new(State { machine, batch, filled, armed: None }),
            link: Box::new(link),
            timer: Timer::new()?,
            news: Notify::new(),
        });
        shared.link.listen(Arc::downgrade(&shared) as Weak<dyn Inbox>);
        // Closes the machine if the runtime goes away first, so that nobody waits for ever.
        let running = Running(Arc::clone(&shared));
        let task = crate::runtime()?.spawn(async move {
            loop {
                running.0.timer.expired().await;
                running.0.state.lock().armed = None;
                running.0.reply();
            }
        });
        Ok(Self(Arc::new(Owner { shared, task: task.abort_handle() })))
    }

    /// Calls `act` with the machine and the time, and then sends whatever is due.
    pub fn act<R>(&self, act: impl FnOnce(&mut M, Timestamp) -> R) -> R {
        self.0.shared.visit(true, act)
    }

    /// As [`act`](Self::act), for calls that give the machine nothing to send at once.
    pub fn ask<R>(&self, ask: impl FnOnce(&mut M, Timestamp) -> R) -> R {
        self.0.shared.visit(false, ask)
    }

    /// Calls `poll` now, and again on any news from the machine, until it returns something.
    /// This works under any executor, and is as safe to cancel as `poll` is.
    pub async fn until<R>(&self, mut poll: impl FnMut(&Self) -> Option<R>) -> R {
        loop {
            let news = self.0.shared.news.notified();
            if let Some(result) = poll(self) {
                return result;
            }
            news.await;
        }
    }
}

impl<M: Machine> Shared<M> {
    fn visit<R>(&self, transmit: bool, act: impl FnOnce(&mut M, Timestamp) -> R) -> R {
        let _events = Deferred::begin();
        let mut state = self.state.lock();
        let mut now = Timestamp::now();
        let result = act(&mut state.machine, now);
        if transmit {
            now = self.send_all(&mut state, now);
        }
        let State { machine, batch, armed, .. } = &mut *state;
        let deadline = if batch.is_empty() { machine.deadline() } else { Some(now + RETRY) };
        // Moving the timer costs a system call, and letting it ring for nothing costs far more,
        // unless it is so far off that it will be moved again first.
        let may_stay = armed.is_some_and(|armed| {
            deadline.is_none_or(|deadline| deadline >= armed)
                && armed - now > Duration::from_millis(100)
        });
        if deadline != *armed && !may_stay {
            *armed = deadline;
            self.timer.set(deadline);
        }
        let released = state.machine.take_released();
        self.announce(state);
        drop(released);
        result
    }

    /// Sends until the machine has no more or the socket is full, and returns the time by then.
    fn send_all(&self, state: &mut State<M>, mut now: Timestamp) -> Timestamp {
        let State { machine, batch, filled, .. } = state;
        let is_full = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        loop {
            if batch.is_empty() || now - *filled > PATIENCE {
                batch.clear();
                *filled = now;
                machine.transmit(now, batch);
            }
            if batch.is_empty() || self.link.send(batch.datagrams()).is_err_and(is_full) {
                return now;
            }
            batch.clear();
            now = Timestamp::now();
        }
    }

    fn announce(&self, mut state: parking_lot::MutexGuard<'_, State<M>>) {
        let news = state.machine.take_news();
        drop(state);
        if news {
            self.news.notify_waiters();
        }
    }
}

impl<M: Machine> Inbox for Shared<M> {
    fn receive(&self, now: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> bool {
        let _events = Deferred::begin();
        let mut state = self.state.lock();
        let any = datagrams.fold(false, |any, datagram| state.machine.receive(now, datagram) | any);
        self.announce(state);
        any
    }

    fn reply(&self) {
        self.visit(true, |_, _| ());
    }
}

struct Running<M: Machine>(Arc<Shared<M>>);

impl<M: Machine> Drop for Running<M> {
    fn drop(&mut self) {
        self.0.visit(false, M::close);
    }
}

impl<M: Machine> Drop for Owner<M> {
    fn drop(&mut self) {
        self.shared.visit(false, M::close);
        self.task.abort();
    }
}

impl<M: Machine> Clone for Driver<M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<M: Machine> fmt::Debug for Driver<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
