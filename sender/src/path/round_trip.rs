use std::time::Duration;

/// Assumed until the first sample: long enough for most paths not to be sent everything twice.
const INITIAL: Duration = Duration::from_millis(100);

/// The least that a timeout allows for a receiver whose thread is slow to wake.
const MIN_SLACK: Duration = Duration::from_millis(3);

/// The round-trip time, smoothed as in RFC 6298.
#[derive(Debug, Default)]
pub(crate) struct RoundTrip {
    smoothed: Option<Duration>,
    deviation: Duration,
    latest: Duration,
}

impl RoundTrip {
    pub(crate) fn add(&mut self, sample: Duration) {
        let smoothed = self.smoothed.unwrap_or(sample);
        self.deviation = match self.smoothed {
            Some(_) => (3 * self.deviation + smoothed.abs_diff(sample)) / 4,
            None => sample / 4,
        };
        self.smoothed = Some((7 * smoothed + sample) / 8);
        self.latest = sample;
    }

    pub(crate) fn measured(&self) -> Option<Duration> {
        self.smoothed
    }

    /// The round trip to expect now. A queue that is growing shows in the latest sample first.
    pub(crate) fn expected(&self) -> Duration {
        self.smoothed.unwrap_or(INITIAL).max(self.latest)
    }

    /// How long after a packet was sent a request for it shows that it is lost, and not under way.
    pub(crate) fn overdue(&self) -> Duration {
        self.expected() + self.deviation
    }

    /// How long silence may last before it means that something was lost.
    pub(crate) fn timeout(&self) -> Duration {
        self.expected() + (4 * self.deviation).max(self.expected() / 8).max(MIN_SLACK)
    }
}
