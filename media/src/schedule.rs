use std::time::Duration;

use castflow::{Interrupt, Timestamp, Wait};
use parking_lot::Mutex;

/// A source that falls further behind than this goes on from where it is, and does not catch up.
const MAX_LAG: Duration = Duration::from_millis(250);

/// Stands in for the clock of a camera and a microphone, and so keeps the two in step.
#[derive(Debug)]
pub struct Schedule {
    start: Timestamp,
    /// How far it has been put back, for a source that fell behind.
    slip: Mutex<Duration>,
    length: Duration,
    stop: Interrupt,
}

impl Schedule {
    pub(crate) fn start(length: Option<Duration>, stop: Interrupt) -> Self {
        let length = length.unwrap_or(Duration::MAX);
        Self { start: Timestamp::now(), slip: Mutex::default(), length, stop }
    }

    /// How far into the stream a frame lies that was `captured` then.
    pub fn position_of(&self, captured: Timestamp) -> Duration {
        captured - self.start
    }

    /// Waits until the frame at `position` is due, and returns that time, unless all is over.
    pub fn wait_for(&self, position: Duration) -> Option<Timestamp> {
        if position >= self.length {
            return None;
        }
        let due = {
            let mut slip = self.slip.lock();
            let lag = Timestamp::now() - (self.start + *slip + position);
            if lag > MAX_LAG {
                *slip += lag;
            }
            self.start + *slip + position
        };
        self.stop.raised().wait_timeout(due - Timestamp::now()).is_none().then_some(due)
    }
}
