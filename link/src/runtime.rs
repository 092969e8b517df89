use std::io;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

/// A tokio runtime on a thread of its own, named `castflow`, which starts on first use and lasts
/// as long as the process. It sleeps while there is no session.
///
/// Sockets and timers that are made outside any runtime live on it.
pub fn background_runtime() -> io::Result<Handle> {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);
    let mut started = STARTED.lock();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("castflow".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(started.insert(handle).clone())
}

/// The tokio runtime that this thread is in, or else the background one.
pub(crate) fn runtime() -> io::Result<Handle> {
    Handle::try_current().or_else(|_| background_runtime())
}
