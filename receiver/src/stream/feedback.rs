//! What a stream tells the sender, and when.

use std::collections::VecDeque;
use std::time::Duration;

use castflow_link::Batch;
use castflow_wire::rtcp::{
    Arrivals, Echo, EventLog, ExtendedReport, Feedback, LogEvent, Logged, PictureLoss,
    ReceiverReport,
};
use castflow_wire::{FrameId, NtpTime, RtpTime};
use tracing_flow::{Repair, Timestamp};

use super::Stream;
use crate::playout::Playout;

/// A sender report is answered unless feedback has gone this recently. So a flowing stream sends
/// feedback once a frame, and an idle one needs no timer of its own.
const QUIET: Duration = Duration::from_millis(40);

/// Assumed where the sender gives no way to measure it.
const USUAL_ROUND_TRIP: Duration = Duration::from_millis(20);

/// A picture that has been stuck for this long, with no frame to skip to, needs a key frame.
const STUCK: Duration = Duration::from_secs(1);

/// With this many log events, feedback still fits the smallest datagram.
const EVENTS_AT_ONCE: usize = 32;

const MAX_WAITING_EVENTS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Reporting {
    /// Whether a datagram has come that calls for an answer.
    pub(super) owed: bool,
    /// When to send feedback that no datagram has called for.
    pub(super) wanted_at: Option<Timestamp>,
    pub(super) wants_key_frame: bool,
    /// Since when the oldest frame has been missing with later ones behind it.
    pub(super) stuck_since: Option<Timestamp>,
    /// The time in the sender's newest report, and when that arrived.
    heard: Option<(NtpTime, Timestamp)>,
    sent_at: Option<Timestamp>,
    counter: u8,
    log: VecDeque<LogEvent>,
}

impl Reporting {
    pub(super) fn on_sender_report(&mut self, now: Timestamp, time: NtpTime) {
        self.heard = Some((time, now));
        self.owed |= self.sent_at.is_none_or(|at| now - at >= QUIET);
    }
}

impl Stream {
    /// Adds a line to the event log, if the sender asked for one.
    pub(super) fn log(&mut self, frame: RtpTime, at: Timestamp, what: Logged) {
        if self.config.event_log && self.reporting.log.len() < MAX_WAITING_EVENTS {
            let millis = at.nanos().saturating_add(500_000).div_euclid(1_000_000) as u32;
            self.reporting.log.push_back(LogEvent { timestamp: frame.low_bits(), millis, what });
        }
    }

    /// Puts feedback into the empty `batch`, if any is due.
    pub(super) fn give_feedback(&mut self, now: Timestamp, playout: &Playout, batch: &mut Batch) {
        let wanted = self.reporting.wanted_at.take_if(|at| *at <= now).is_some();
        if !(self.gaps.is_due(now, &self.window) | wanted | self.reporting.owed) {
            return;
        }
        batch.push(|out| self.write_feedback(now, playout, out));
        let Reporting { owed, sent_at, counter, log, .. } = &mut self.reporting;
        // When frames stop, feedback is rare, and the log of the last ones may not fit one datagram.
        (*owed, *sent_at, *counter) = (!log.is_empty(), Some(now), counter.wrapping_add(1));

        let round_trip = playout.clock.round_trip().unwrap_or(USUAL_ROUND_TRIP);
        let mut asked: Vec<(FrameId, u32)> = Vec::new();
        self.gaps.on_asked(now, &self.window, round_trip, |nack| match asked.last_mut() {
            Some((frame, packets)) if *frame == nack.frame => *packets += 1,
            _ => asked.push((nack.frame, 1)),
        });
        asked.into_iter().for_each(|(id, count)| self.trace(id).repair(Repair::Nack, count, now));
    }

    fn write_feedback(&mut self, now: Timestamp, playout: &Playout, out: &mut Vec<u8>) {
        let (receiver, sender) = (self.config.receiver, self.config.offer.ssrc);
        let echo =
            |(time, at): (NtpTime, Timestamp)| Echo { time: time.short(), held: (now - at).into() };
        let echo = self.reporting.heard.map(echo).unwrap_or_default();
        ReceiverReport { receiver, block: Some(self.reception.report(sender, echo)) }.write(out);
        let time = Some(NtpTime::from_nanos(now.nanos()));
        ExtendedReport { author: receiver, time, echo: None }.write(out);

        let stuck = self.reporting.stuck_since.is_some_and(|since| now - since >= STUCK);
        if self.reporting.wants_key_frame || (stuck && self.window.way_on().is_none()) {
            PictureLoss { receiver, sender }.write(out);
        }
        let complete = self.window.slots().filter(|(_, slot)| slot.complete().is_some());
        let (checkpoint, acks) = (self.window.checkpoint(), complete.map(|(id, _)| id));
        let (delay, counter) = (playout.delay(self.fixed_delay), self.reporting.counter);
        self.gaps.ask(&self.window, |nacks| {
            Feedback::write(out, (receiver, sender), checkpoint, delay, counter, nacks, acks);
        });
        if self.extended {
            Arrivals::write(out, receiver, self.reception.loss_runs, self.trains.ended.drain(..));
        }
        let log = &mut self.reporting.log;
        if !log.is_empty() {
            EventLog::write(out, receiver, log.drain(..log.len().min(EVENTS_AT_ONCE)));
        }
    }
}
