//! Blocking on a future, for threads that are not async.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// Blocks the thread on any of castflow's futures.
///
/// ```
/// use castflow::{Interrupt, Listener, Wait};
///
/// let (listener, _invite) = Listener::bind("127.0.0.1:0")?;
/// let interrupt = Interrupt::new();
/// std::thread::scope(|scope| {
///     scope.spawn(|| interrupt.raise());
///     assert!(listener.accept().wait_or(&interrupt).is_err());
/// });
/// # Ok::<(), castflow::Error>(())
/// ```
pub trait Wait: Future + Sized {
    /// Waits for the result.
    fn wait(self) -> Self::Output {
        block_on(self, None).expect("only a deadline ends the wait early")
    }

    /// Waits for the result, or drops the future once `interrupt` is raised.
    fn wait_or(self, interrupt: &Interrupt) -> Result<Self::Output, Interrupted> {
        let race = async {
            tokio::select! {
                biased;
                () = interrupt.raised() => Err(Interrupted),
                output = self => Ok(output),
            }
        };
        race.wait()
    }

    /// Waits for the result, or drops the future after `timeout`.
    fn wait_timeout(self, timeout: Duration) -> Option<Self::Output> {
        block_on(self, Instant::now().checked_add(timeout))
    }
}

impl<F: Future> Wait for F {}

fn block_on<F: Future>(future: F, deadline: Option<Instant>) -> Option<F::Output> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    // Inside a tokio task that has used up its budget, tokio's primitives would never be ready.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline {
            Some(deadline) => {
                thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
            }
            None => thread::park(),
        }
    }
}

/// Ends [waits](Wait::wait_or) from another thread. Clones share one flag.
#[derive(Debug, Clone, Default)]
pub struct Interrupt(watch::Sender<bool>);

/// A wait was ended by its [`Interrupt`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the wait was interrupted")]
pub struct Interrupted;

impl Interrupt {
    /// One that is not raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the waits that are under way, and those that begin before [`clear`](Self::clear).
    pub fn raise(&self) {
        self.set(true);
    }

    /// Lets waits begin again.
    pub fn clear(&self) {
        self.set(false);
    }

    /// Whether it is raised.
    pub fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until it is raised, however briefly.
    pub async fn raised(&self) {
        let mut flag = self.0.subscribe();
        if !*flag.borrow_and_update() {
            _ = flag.changed().await;
        }
    }

    fn set(&self, raised: bool) {
        self.0.send_if_modified(|flag| std::mem::replace(flag, raised) != raised);
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, poll_fn, ready};

    use super::*;

    #[test]
    fn an_interrupt_ends_waits_until_it_is_cleared() {
        let interrupt = Interrupt::new();
        interrupt.raise();
        assert_eq!(ready(1).wait_or(&interrupt), Err(Interrupted));
        interrupt.clear();
        assert_eq!(ready(1).wait_or(&interrupt), Ok(1));
    }

    #[test]
    fn a_wait_ends_even_if_the_interrupt_is_cleared_before_it_wakes() {
        let interrupt = Interrupt::new();
        let pulse = poll_fn(|_| {
            interrupt.raise();
            interrupt.clear();
            Poll::<()>::Pending
        });
        assert_eq!(pulse.wait_or(&interrupt), Err(Interrupted));
    }

    #[test]
    fn a_timeout_ends_only_a_wait_that_has_no_result() {
        assert_eq!(pending::<()>().wait_timeout(Duration::from_millis(1)), None);
        assert_eq!(ready(1).wait_timeout(Duration::ZERO), Some(1));
        assert_eq!(ready(1).wait_timeout(Duration::MAX), Some(1));
    }
}
