//! Codecs and displays block, so they get threads, and the runtime is left to the network.

use std::panic::resume_unwind;
use std::thread::ScopedJoinHandle;

/// Runs `work` until it returns. If `end` comes first, or if the future is dropped, `wind_down`
/// is called to make it return.
pub(crate) async fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    end: impl Future,
    wind_down: impl Fn(),
) -> T {
    let (mut work, wind_down) = (tokio::task::spawn_blocking(work), OnDrop(wind_down));
    let joined = tokio::select! {
        joined = &mut work => joined,
        _ = end => {
            drop(wind_down);
            work.await
        }
    };
    joined.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Waits for a thread, and passes on its panic.
pub(crate) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
