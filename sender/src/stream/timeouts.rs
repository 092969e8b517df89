//! What a stream does when feedback does not come: probe, resend, and in the end give up.

use std::time::Duration;

use castflow_wire::FrameId;
use tracing_flow::Timestamp;

use super::Stream;
use super::feedback::queue;
use super::outgoing::{Fate, Outgoing};
use crate::path::Path;

/// A late picture is still the reference of the next, and repairing it beats a key frame for at
/// least this long past its playout time.
const VIDEO_GRACE: Duration = Duration::from_millis(250);

/// Late sound is of no use, but its acknowledgement needs time to come back.
const AUDIO_GRACE: Duration = Duration::from_millis(50);

/// Probes back off to this, which is how soon the end of an outage is noticed,
const PROBE_INTERVAL: Duration = Duration::from_millis(40);

/// and after this much silence, stop: the reports that go on anyway will find a receiver.
const PROBE_FOR: Duration = Duration::from_secs(30);

/// The most packets that are resent on a guess.
const MAX_BLIND_RESEND: usize = 128;

/// The least that it waits before it guesses.
const MIN_WAIT: Duration = Duration::from_millis(10);

/// A gap in feedback this long is an outage.
const OUTAGE: Duration = Duration::from_millis(700);

#[derive(Debug)]
pub(super) struct Timeouts {
    /// When a packet was last sent.
    pub(super) sent_at: Timestamp,
    pub(super) key_frame_sent_at: Timestamp,
    /// Set while a frame has timed out with nothing heard since it was sent.
    pub(super) silent_since: Option<Timestamp>,
    heard_at: Timestamp,
    cut_off_until: Timestamp,
    probes: u32,
}

impl Default for Timeouts {
    fn default() -> Self {
        let never = Timestamp::MIN;
        Self {
            sent_at: never,
            key_frame_sent_at: never,
            silent_since: None,
            heard_at: never,
            cut_off_until: never,
            probes: 0,
        }
    }
}

impl Timeouts {
    /// Notes feedback. Returns whether that ends a silence.
    pub(super) fn heard(&mut self, now: Timestamp) -> bool {
        if self.silent_since.is_some() {
            self.cut_off_until = now + OUTAGE;
        }
        (self.heard_at, self.probes) = (now, 0);
        self.silent_since.take().is_some()
    }

    /// Whether the losses being reported now are those of an outage.
    pub(super) fn was_cut_off(&self, now: Timestamp) -> bool {
        self.silent_since.is_some() || now < self.cut_off_until
    }
}

impl Stream {
    pub(crate) fn on_timeouts(&mut self, now: Timestamp, path: &mut Path) {
        while let Some((at, frame)) = self.next_expiry(path)
            && at <= now
        {
            let (id, since) = (frame.id, frame.sent_until().unwrap_or(frame.enqueued));
            if self.timeouts.heard_at + path.round_trip.timeout() * 2 < now
                && self.timeouts.heard_at <= since + path.round_trip.timeout()
            {
                self.timeouts.silent_since.get_or_insert(now);
            }
            if self.measures_path {
                path.datagram_size.distrust();
            }
            self.cancel(now, id, path);
        }
        while let Some((at, id)) = self.next_blind_resend(path)
            && at <= now
            && let Some(frame) = self.window.get_mut(id)
        {
            frame.touched = now;
            (0..frame.layout.packets).for_each(|place| queue(frame, place, &mut self.resends));
        }
        if self.next_probe(path).is_some_and(|at| at <= now) {
            self.probe(now);
        }
    }

    pub(crate) fn next_timeout(&self, path: &Path) -> Option<Timestamp> {
        let expiry = self.next_expiry(path).map(|(at, _)| at);
        let resend = self.next_blind_resend(path).map(|(at, _)| at);
        [expiry, resend, self.next_probe(path)].into_iter().flatten().min()
    }

    fn oldest_in_flight(&self) -> Option<&Outgoing> {
        self.window.frames.iter().find(|frame| frame.fate.is_none())
    }

    /// The oldest frame in flight, and when to give up on it.
    fn next_expiry(&self, path: &Path) -> Option<(Timestamp, &Outgoing)> {
        let frame = self.oldest_in_flight()?;
        let delay = self.new_playout_delay.unwrap_or_default().max(self.playout_delay);
        let (due, timeout) =
            ((frame.captured + delay).max(frame.enqueued), path.round_trip.timeout());
        let at = match self.is_video() {
            // A key frame that is slow to send is still quicker than the next would be.
            true => {
                due.max(self.timeouts.key_frame_sent_at.min(due + PROBE_FOR))
                    + VIDEO_GRACE.max(4 * timeout)
            }
            false => (due + timeout).max(frame.enqueued + 2 * timeout + AUDIO_GRACE),
        };
        Some((at, frame))
    }

    /// A receiver that hears nothing new cannot know of a frame that was lost whole, nor that its
    /// acknowledgement was. Any packet of the newest frame makes it say what it has.
    fn next_probe(&self, path: &Path) -> Option<Timestamp> {
        let Timeouts { sent_at, silent_since, probes, .. } = self.timeouts;
        let unanswered =
            self.window.in_flight > 0 || silent_since.is_some() || self.window.is_exhausted();
        let timeout = path.round_trip.timeout();
        let wait = (timeout * (1 << probes.min(8))).min(PROBE_INTERVAL.max(timeout));
        let at = sent_at + if silent_since.is_some() { PROBE_INTERVAL } else { wait };
        let given_up = silent_since.is_some_and(|since| at > since + PROBE_FOR);
        (unanswered && !given_up && !self.has_packets_waiting()).then_some(at)
    }

    fn probe(&mut self, now: Timestamp) {
        (self.timeouts.probes, self.timeouts.sent_at) = (self.timeouts.probes + 1, now);
        // The receiver may lack the first report too, and it answers a report in any case.
        self.reports.due = self.timeouts.probes > 1 || self.reports.echoed.0 == 0;
        let mut unacked = self.window.frames.iter_mut().filter(|it| it.fate != Some(Fate::Acked));
        if let Some(frame) = unacked.next_back() {
            let last = frame.sent.len().clamp(1, frame.layout.packets) - 1;
            queue(frame, last, &mut self.resends);
        }
    }

    /// libcast says nothing of a gap for up to half a second. So a frame that a stock receiver
    /// neither acknowledges nor asks for goes again whole. This is the next such, and when.
    fn next_blind_resend(&self, path: &Path) -> Option<(Timestamp, FrameId)> {
        if self.extended || path.rate.is_congested() {
            return None;
        }
        let answered = self.reports.answered.map_or(Timestamp::MIN, |(sent, _)| sent);
        let suspects = self.window.frames.iter().filter(|frame| {
            // Until a later report has been answered, a picture may only be slow.
            let overtaken = answered > frame.touched + MIN_WAIT / 10 || !self.measures_path;
            let is_out = frame.fate.is_none() && frame.unsent().is_empty();
            is_out && overtaken && frame.layout.packets <= MAX_BLIND_RESEND
        });
        let wait = (path.round_trip.timeout() * 3 / 2).max(MIN_WAIT);
        suspects.map(|it| (it.touched + wait.max((it.touched - it.enqueued) / 2), it.id)).min()
    }

    /// libcast cannot skip to a key frame without packet 0 of every frame before it.
    pub(super) fn clear_way_for_key_frame(&mut self) {
        let cancelled = self.window.frames.iter_mut().filter(|it| it.fate == Some(Fate::Cancelled));
        cancelled.for_each(|frame| queue(frame, 0, &mut self.resends));
    }
}
