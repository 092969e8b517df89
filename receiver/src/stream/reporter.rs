//! What a stream has to tell the sender, and how soon.

use std::collections::VecDeque;
use std::time::Duration;

use castflow_wire::rtcp::{
    Echo, EventLog, ExtendedReport, Feedback, LogEvent, Logged, PictureLoss, ReceiverReport,
};
use castflow_wire::{MediaKind, NegotiatedStream, NtpTime, RtpTime, Ssrc};
use tracing_flow_core::Timestamp;

use super::gaps::Gaps;
use super::reception::Reception;
use super::window::Window;

/// A sender report is answered at once unless feedback has gone this recently. So a flowing stream
/// answers along with a frame's feedback, and an idle one needs no timer of its own.
const QUIET: Duration = Duration::from_millis(40);

/// A castflow sender's reports are answered this often. Arrivals tell it the rest.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// A picture that has been stuck for this long, with no frame to skip to, needs a key frame.
const STUCK: Duration = Duration::from_secs(1);

/// With this many log events, feedback still fits the smallest datagram.
const EVENTS_AT_ONCE: usize = 32;

const MAX_WAITING_EVENTS: usize = 256;

/// With this many frames unacknowledged, the sender may soon be short of ids.
const MAX_UNACKNOWLEDGED: u32 = 12;

/// How soon feedback should go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    #[default]
    None,
    /// It can wait a little for other feedback to go with.
    Lazy,
    Prompt,
    /// A frame cannot play until the sender has heard it.
    Repair,
}

#[derive(Debug)]
pub(super) struct Reporter {
    ends: (Ssrc, Ssrc),
    extended: bool,
    is_video: bool,
    pub(super) urgency: Urgency,
    unacknowledged: u32,
    /// Whether a sender report has yet to be answered, or the log has more than the answer held.
    pub(super) owes_report: bool,
    owes_probe: bool,
    pub(super) wants_key_frame: bool,
    /// Since when the oldest frame has been missing with later ones behind it.
    pub(super) stuck_since: Option<Timestamp>,
    /// The time in the sender's newest report, and when that arrived.
    heard: Option<(NtpTime, Timestamp)>,
    /// When feedback last went, and when with a report.
    sent_at: Timestamp,
    reported_at: Timestamp,
    counter: u8,
    log: Option<VecDeque<LogEvent>>,
}

impl Reporter {
    pub(super) fn new(config: &NegotiatedStream, extended: bool) -> Self {
        let is_video = config.offer.kind == MediaKind::Video;
        Self {
            ends: (config.receiver, config.offer.ssrc),
            extended,
            is_video,
            urgency: Urgency::None,
            unacknowledged: 0,
            owes_report: false,
            wants_key_frame: false,
            stuck_since: None,
            heard: None,
            sent_at: Timestamp::MIN,
            reported_at: Timestamp::MIN,
            owes_probe: false,
            counter: 0,
            log: (config.event_log && (is_video || !extended)).then(VecDeque::new),
        }
    }

    pub(super) fn raise(&mut self, urgency: Urgency) {
        self.urgency = self.urgency.max(urgency);
    }

    /// Takes a report stamped `time`. One that `is_probe` for a larger datagram needs its own echo.
    pub(super) fn on_sender_report(&mut self, now: Timestamp, time: NtpTime, is_probe: bool) {
        if is_probe || !self.owes_probe {
            (self.heard, self.owes_probe) = (Some((time, now)), is_probe && self.extended);
        }
        if now - self.sent_at >= QUIET {
            self.raise(Urgency::Prompt);
            self.owes_report = true;
        } else if self.extended && (is_probe || now - self.reported_at >= REPORT_INTERVAL) {
            self.raise(Urgency::Lazy);
            self.owes_report = true;
        }
    }

    /// Notes that a frame is whole, with the arrival of its packet `last`.
    pub(super) fn on_complete(&mut self, now: Timestamp, frame: RtpTime, last: u16) {
        self.unacknowledged += 1;
        self.raise(if self.is_video { Urgency::Prompt } else { Urgency::Lazy });
        self.log(frame, now, Logged::PacketReceived(last));
        self.log(frame, now, Logged::AckSent);
    }

    pub(super) fn is_far_ahead(&self) -> bool {
        self.unacknowledged >= MAX_UNACKNOWLEDGED
    }

    /// Adds a line to the event log, if the sender asked for one. A castflow sender does not read
    /// it, so it gets only what a packet capture cannot show: when pictures played, and one fresh
    /// event for each report, which ties the log's clock to the report's.
    pub(super) fn log(&mut self, frame: RtpTime, at: Timestamp, what: Logged) {
        let is_wanted = match what {
            Logged::PlayedOut { .. } => true,
            Logged::AckSent => !self.extended || self.owes_report,
            _ => !self.extended,
        };
        if let Some(log) = self.log.as_mut().filter(|it| is_wanted && it.len() < MAX_WAITING_EVENTS)
        {
            let millis = at.nanos().saturating_add(500_000).div_euclid(1_000_000) as u32;
            log.push_back(LogEvent { timestamp: frame.low_bits(), millis, what });
        }
    }

    /// Appends the reports that open a whole compound packet.
    pub(super) fn write_reports(
        &self,
        now: Timestamp,
        reception: &mut Reception,
        out: &mut Vec<u8>,
    ) {
        let (receiver, sender) = self.ends;
        let echo =
            |(time, at): (NtpTime, Timestamp)| Echo { time: time.short(), held: (now - at).into() };
        let echo = self.heard.map(echo).unwrap_or_default();
        ReceiverReport { receiver, block: Some(reception.report(sender, echo)) }.write(out);
        let time = Some(NtpTime::from_nanos(now.nanos()));
        ExtendedReport { author: receiver, time, echo: None }.write(out);
    }

    /// Appends what the stream has and lacks, and after reports also the log.
    pub(super) fn write_feedback(
        &mut self,
        now: Timestamp,
        (follows_reports, delay): (bool, Duration),
        (window, gaps): (&Window, &mut Gaps),
        out: &mut Vec<u8>,
    ) {
        let (receiver, sender) = self.ends;
        let stuck = self.stuck_since.is_some_and(|since| now - since >= STUCK);
        if self.wants_key_frame || (stuck && window.first_decodable().is_none()) {
            PictureLoss { receiver, sender }.write(out);
        }
        let acks = window.slots().filter(|(_, slot)| slot.complete().is_some()).map(|(id, _)| id);
        let counter = follows_reports.then_some(self.counter);
        gaps.ask(window, |nacks| {
            Feedback::write(out, self.ends, window.checkpoint(), delay, counter, nacks, acks);
        });
        (self.urgency, self.unacknowledged, self.sent_at) = (Urgency::None, 0, now);
        if !follows_reports {
            return;
        }
        (self.counter, self.reported_at) = (self.counter.wrapping_add(1), now);
        (self.owes_report, self.owes_probe) = (false, false);
        if let Some(log) = self.log.as_mut().filter(|log| !log.is_empty()) {
            EventLog::write(out, receiver, log.drain(..log.len().min(EVENTS_AT_ONCE)));
            // When frames stop, feedback is rare, and the last ones' log may not fit one datagram.
            if !log.is_empty() {
                (self.urgency, self.owes_report) = (Urgency::Lazy, true);
            }
        }
    }
}
