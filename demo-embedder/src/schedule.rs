use std::time::Duration;

use castflow_link::Timestamp;
use parking_lot::Mutex;

use crate::Stop;

/// A source that falls further behind than this goes on from where it is, and does not catch up.
const MAX_LAG: Duration = Duration::from_millis(250);

/// Stands in for the clock of a camera and a microphone, and so keeps the two in step.
pub(crate) struct Schedule {
    pub(crate) start: Timestamp,
    /// How far it has been put back, for a source that fell behind.
    slip: Mutex<Duration>,
    length: Duration,
    stop: Stop,
}

impl Schedule {
    pub(crate) fn start(length: Option<Duration>, stop: Stop) -> Self {
        let length = length.unwrap_or(Duration::MAX);
        Self { start: Timestamp::now(), slip: Mutex::default(), length, stop }
    }

    /// Waits until the frame at `position` is due, and returns that time, unless all is over.
    pub(crate) fn wait_for(&self, position: Duration) -> Option<Timestamp> {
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
        while !self.stop.is_requested() {
            if Timestamp::now() >= due {
                return Some(due);
            }
            due.min(Timestamp::now() + Stop::POLL).sleep_until();
        }
        None
    }
}
