use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Asks a source to end early. What it has captured by then is still sent and played.
#[derive(Debug, Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Ends the source at its next frame.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
