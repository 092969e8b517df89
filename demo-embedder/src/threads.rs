//! Codecs and displays block, so they get threads, and the runtime is left to the network.

use std::panic::resume_unwind;
use std::thread::ScopedJoinHandle;

/// Runs `work` to its end, and `meanwhile` for no longer than that.
pub(crate) async fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    meanwhile: impl Future<Output = ()>,
) -> T {
    let mut work = tokio::task::spawn_blocking(work);
    let joined = tokio::select! {
        joined = &mut work => joined,
        () = meanwhile => work.await,
    };
    joined.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Waits for a thread, and passes on its panic.
pub(crate) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
