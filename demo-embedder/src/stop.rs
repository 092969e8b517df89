use std::time::Duration;

use tokio::sync::watch;

/// Asks for an early end, from any thread. What was captured by then is still sent and played.
#[derive(Debug, Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    /// How often a thread that waits for something else looks whether to stop.
    pub(crate) const POLL: Duration = Duration::from_millis(500);

    /// Asks.
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    /// Waits until someone has asked.
    pub async fn requested(&self) {
        _ = self.0.subscribe().wait_for(|&requested| requested).await;
    }

    pub(crate) fn is_requested(&self) -> bool {
        *self.0.borrow()
    }
}
