//! When frames play: the sender's clock as seen from here, and the delay on top of it. A session's
//! streams share both, which keeps them in step.

mod auto_delay;
mod price;
mod sender_clock;

use std::time::Duration;

use castflow_wire::PlayoutDelay;
use tracing_flow_core::Timestamp;

use self::auto_delay::AutoDelay;
use self::sender_clock::SenderClock;
use crate::{ReceiverConfig, Release};

#[derive(Debug)]
pub(crate) struct Playout {
    pub(crate) clock: SenderClock,
    pub(crate) release: Release,
    auto: AutoDelay,
    lowest: bool,
}

/// What decides when one frame plays.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Timing {
    /// On the sender's clock. It is unknown until the stream's first sender report.
    pub(crate) captured: Option<Timestamp>,
    pub(crate) completed: Timestamp,
    /// The delay that the sender has set, if it has.
    pub(crate) fixed_delay: Option<Duration>,
}

impl Playout {
    pub(crate) fn new(delay: PlayoutDelay, config: &ReceiverConfig) -> Self {
        Self {
            clock: SenderClock::default(),
            release: config.release,
            auto: AutoDelay::new(config.auto_delay.clone()),
            lowest: delay == PlayoutDelay::Lowest,
        }
    }

    /// Notes that a frame was complete, for a player that needs it `lead` before it plays.
    pub(crate) fn observe(&mut self, timing: Timing, lead: Duration) {
        if timing.captured.is_some() && timing.fixed_delay.is_none() {
            self.auto.observe(timing.completed, timing.completed - self.captured(timing) + lead);
        }
    }

    /// The delay to tell the sender of. With none added, that is what frames are seen to need.
    pub(crate) fn delay(&self, fixed_delay: Option<Duration>) -> Duration {
        fixed_delay.unwrap_or(self.auto.get()).max(*PlayoutDelay::RANGE.start())
    }

    /// When the frame was captured, on this host's clock. A sender may run ahead of real time,
    /// but no timestamp can make a frame wait for ever.
    pub(crate) fn captured(&self, timing: Timing) -> Timestamp {
        let mapped = timing.captured.map_or(timing.completed, |it| self.clock.to_local(it));
        mapped.min(timing.completed + *PlayoutDelay::RANGE.end())
    }

    /// When the frame should play, unless that is as soon as it can.
    pub(crate) fn deadline(&self, timing: Timing) -> Option<Timestamp> {
        let delay = timing.fixed_delay.or((!self.lowest).then(|| self.auto.get()))?;
        Some(self.captured(timing) + delay)
    }

    /// When the frame should play.
    pub(crate) fn due(&self, timing: Timing) -> Timestamp {
        self.deadline(timing).unwrap_or_else(|| self.captured(timing).min(timing.completed))
    }
}
