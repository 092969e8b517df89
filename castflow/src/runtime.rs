//! Everything that needs tokio runs on the background runtime, whatever the caller runs on. So a
//! caller's thread that blocks holds up no packet.

use castflow_link::background_runtime;
use tokio::runtime::Handle;

use crate::Error;

/// Calls `make` where it can create sockets and timers, and spawn tasks.
pub(crate) fn enter<T>(make: impl FnOnce(&Handle) -> Result<T, Error>) -> Result<T, Error> {
    let runtime = background_runtime()?;
    let _inside = runtime.enter();
    make(&runtime)
}

/// Runs `work` on the background runtime. Dropping the future cancels it.
#[cfg(any(feature = "invite", feature = "cast"))]
pub(crate) async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let mut task = tokio::task::JoinSet::new();
    task.spawn_on(work, &background_runtime()?);
    task.join_all().await.remove(0)
}
