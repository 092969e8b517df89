use std::time::Duration;

use castflow_wire::{RtpTime, TimeBase};
use tracing_flow_core::Timestamp;

use crate::playout::Timing;

/// Ties a stream's RTP timestamps to the sender's clock, and to its playout delay.
#[derive(Debug)]
pub(super) struct MediaClock {
    pub(super) time_base: TimeBase,
    /// The latest sender report: a media time, and the sender's clock at that moment.
    anchor: Option<(RtpTime, Timestamp)>,
    /// What timestamps are expanded against. Reports keep it fresh while the stream is idle.
    latest: Option<RtpTime>,
    checkpoint: Option<RtpTime>,
    /// The delay that the sender has set, as of the checkpoint.
    pub(super) fixed_delay: Option<Duration>,
}

impl MediaClock {
    pub(super) fn new(time_base: TimeBase, fixed_delay: Option<Duration>) -> Self {
        Self { time_base, anchor: None, latest: None, checkpoint: None, fixed_delay }
    }

    /// Takes a report that was `sent` at this `timestamp`. Returns whether it is the first.
    pub(super) fn on_report(&mut self, timestamp: u32, sent: Timestamp) -> bool {
        let time = *self.latest.insert(self.expand(timestamp));
        self.anchor.replace((time, sent)).is_none()
    }

    pub(super) fn on_complete(&mut self, time: RtpTime) {
        self.latest = Some(time);
    }

    /// Notes that the checkpoint has passed a whole frame, which may set a `new_delay`.
    pub(super) fn on_checkpoint(&mut self, time: RtpTime, new_delay: Option<Duration>) {
        (self.checkpoint, self.fixed_delay) = (Some(time), new_delay.or(self.fixed_delay));
    }

    pub(super) fn is_before_checkpoint(&self, time: RtpTime) -> bool {
        Some(time) < self.checkpoint
    }

    pub(super) fn expand(&self, timestamp: u32) -> RtpTime {
        self.latest.map_or(RtpTime::new(timestamp.into()), |it| it.nearest(timestamp))
    }

    /// The sender's clock at `time`, once a report has said.
    pub(super) fn captured(&self, time: RtpTime) -> Option<Timestamp> {
        self.anchor.map(|(then, at)| at.shifted(self.time_base.nanos_between(then, time)))
    }

    pub(super) fn timing(&self, completed: Timestamp, time: RtpTime) -> Timing {
        Timing { captured: self.captured(time), completed, fixed_delay: self.fixed_delay }
    }
}
