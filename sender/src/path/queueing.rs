use std::collections::VecDeque;
use std::time::Duration;

use tracing_flow::Timestamp;

/// The path's own delay is the least in this long.
const BASE_MEMORY: Duration = Duration::from_secs(10);

/// Tells the time that packets wait in a queue from the path's own delay, and from jitter.
#[derive(Debug, Default)]
pub(super) struct Queueing {
    /// The least delay of each recent second, in nanoseconds from an unknown origin.
    base_delays: VecDeque<(Timestamp, i64)>,
    /// The latest delays beyond the least, newest first. Their least is the queue, and the
    /// rest is jitter.
    waits: [Duration; 3],
}

impl Queueing {
    /// Takes the delay of a packet at the head of a frame: one way or there and back, from any
    /// origin, as long as it is always the same kind.
    pub(super) fn add(&mut self, now: Timestamp, nanos: i64) {
        match self.base_delays.back_mut() {
            Some((since, least)) if now - *since < Duration::from_secs(1) => {
                *least = nanos.min(*least);
            }
            _ => self.base_delays.push_back((now, nanos)),
        }
        while self.base_delays.pop_front_if(|(since, _)| now - *since > BASE_MEMORY).is_some() {}
        let base = self.base_delays.iter().fold(nanos, |least, second| least.min(second.1));
        self.waits.rotate_right(1);
        self.waits[0] = Duration::from_nanos(nanos.abs_diff(base));
    }

    /// How long packets wait now.
    pub(super) fn queue(&self) -> Duration {
        self.waits.into_iter().min().unwrap_or_default()
    }

    /// How long the latest packet waited, for whatever reason.
    pub(super) fn latest(&self) -> Duration {
        self.waits[0]
    }
}
