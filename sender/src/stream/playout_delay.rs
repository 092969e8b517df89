use std::time::Duration;

use castflow_wire::PlayoutDelay;

use crate::path::Forecast;

/// A picture is skipped only if it would wait for longer than this.
const MIN_SLACK: Duration = Duration::from_millis(80);

/// An automatic delay grows to fit any queue that it is given, so it excuses no longer one.
const MAX_AUTO_SLACK: Duration = Duration::from_millis(130);

/// The playout delay, as far as the sender knows it.
#[derive(Debug)]
pub(super) struct KnownDelay {
    /// Whether the sender sets it.
    is_fixed: bool,
    /// What the receiver last reported.
    pub(super) reported: Duration,
    /// A fixed delay that it has yet to confirm.
    pub(super) unconfirmed: Option<Duration>,
}

impl KnownDelay {
    /// For a session that agreed on `delay`, and a stream that was `offered` with that.
    pub(super) fn new(delay: PlayoutDelay, offered: Duration) -> Self {
        match delay {
            PlayoutDelay::Fixed(delay) => Self {
                is_fixed: true,
                reported: offered,
                unconfirmed: (delay != offered).then_some(delay),
            },
            _ => Self { is_fixed: false, reported: Duration::ZERO, unconfirmed: None },
        }
    }

    /// Takes the delay in a receiver's feedback, where zero means that it does not say.
    pub(super) fn on_feedback(&mut self, delay: Duration) {
        if !delay.is_zero() {
            self.reported = delay;
            self.unconfirmed.take_if(|it| it.as_millis() == delay.as_millis());
        }
    }

    /// Whether a picture is not worth encoding, given the `forecast`. Of a fixed delay it may wait
    /// for half, which leaves time for the codecs and for a repair. Where a stall builds no queue to
    /// speak of, skipping gains little, and lost feedback is as likely.
    pub(super) fn is_missed(&self, forecast: Forecast, round_trip: Duration) -> bool {
        let left = self.longest().saturating_sub(round_trip / 2);
        let (wait, silence) = match self.is_fixed {
            true => (left / 2, left * 3 / 2),
            false => (left.min(MAX_AUTO_SLACK), left.min(MAX_AUTO_SLACK)),
        };
        forecast.wait > wait.max(MIN_SLACK) || forecast.silence > silence.max(MIN_SLACK)
    }

    /// The longest that a frame may have until it plays.
    pub(super) fn longest(&self) -> Duration {
        self.unconfirmed.unwrap_or_default().max(self.reported)
    }
}
