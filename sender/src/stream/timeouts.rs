//! What a stream does when feedback does not come: probe, resend, and in the end give up.

use std::time::Duration;

use castflow_wire::FrameId;
use tracing_flow_core::Timestamp;

use super::outgoing::{Fate, Outgoing};
use super::send_queue::SendQueue;
use super::window::Window;
use crate::path::Path;

/// A late picture is still the reference of the next, and repairing it beats a key frame for at
/// least this long past its playout time.
const VIDEO_GRACE: Duration = Duration::from_millis(250);

/// A stalled link keeps what it holds, and delivers it when it wakes. That may take this long.
const STALL_GRACE: Duration = Duration::from_secs(2);

/// Late sound is of no use, but its acknowledgement needs time to come back.
const AUDIO_GRACE: Duration = Duration::from_millis(50);

/// The longest that a slow key frame puts off the expiry of frames.
const KEY_FRAME_GRACE: Duration = Duration::from_secs(30);

/// Probes back off to this, which is how soon the end of an outage is noticed,
const PROBE_INTERVAL: Duration = Duration::from_millis(40);

/// and after this much silence, stop: the reports that go on anyway will find a receiver.
const PROBE_FOR: Duration = Duration::from_secs(60);

/// The most packets that are resent on a guess.
const MAX_BLIND_RESEND: usize = 128;

/// How often the frame that took the last id is sent again whole.
const LAST_ID_RETRY: Duration = Duration::from_millis(500);

/// The least that it waits before it guesses.
const MIN_WAIT: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Timeouts {
    is_video: bool,
    /// Whether the receiver is one that may not ask for what it lacks.
    resends_blindly: bool,
    /// When a packet or a probe was last sent.
    sent_at: Timestamp,
    heard_at: Timestamp,
    /// Set while a frame has timed out with nothing heard since it was sent.
    silent_since: Option<Timestamp>,
    probes: u32,
}

impl Timeouts {
    pub(super) fn new(is_video: bool, resends_blindly: bool) -> Self {
        let (sent_at, heard_at) = (Timestamp::MIN, Timestamp::MIN);
        Self { is_video, resends_blindly, sent_at, heard_at, silent_since: None, probes: 0 }
    }

    pub(super) fn on_sent(&mut self, now: Timestamp) {
        self.sent_at = now;
    }

    /// Notes feedback. Returns whether that ends a silence.
    pub(super) fn on_heard(&mut self, now: Timestamp) -> bool {
        (self.heard_at, self.probes) = (now, 0);
        self.silent_since.take().is_some()
    }

    pub(super) fn is_silent(&self) -> bool {
        self.silent_since.is_some()
    }

    /// The next frame to give up on, and when, where frames play `delay` after their capture.
    pub(super) fn next_expiry<'a>(
        &self,
        delay: Duration,
        (window, queue): (&'a Window, &SendQueue),
        path: &Path,
    ) -> Option<(Timestamp, &'a Outgoing)> {
        let timeout = path.round_trip.timeout();
        let expiry = |frame: &'a Outgoing| {
            let due = (frame.captured.min(frame.enqueued) + delay).max(frame.enqueued);
            if !self.is_video {
                let timeout = timeout + path.rate.ack_delay;
                return ((due + timeout).max(frame.enqueued + 2 * timeout + AUDIO_GRACE), frame);
            }
            // A key frame that is slow to send is still quicker than the next would be.
            let due = due.max(queue.key_frame_sent_at.min(due + KEY_FRAME_GRACE));
            let is_held = frame.unsent().is_empty() && !is_overtaken(frame, path);
            let grace = if is_held { STALL_GRACE } else { VIDEO_GRACE };
            (due + grace.max(4 * timeout), frame)
        };
        let oldest = window.iter().find(|frame| frame.fate.is_none());
        oldest.into_iter().chain(queue.next_new(window)).map(expiry).min_by_key(|it| it.0)
    }

    /// Notes that `frame` has timed out.
    pub(super) fn on_expired(&mut self, now: Timestamp, frame: &Outgoing, path: &Path) {
        let timeout = path.round_trip.timeout() + path.rate.ack_delay;
        let since = frame.sent_until().unwrap_or(frame.enqueued);
        if self.heard_at + 2 * timeout < now && self.heard_at <= since + timeout {
            self.silent_since.get_or_insert(now);
        }
    }

    /// A receiver that hears nothing new cannot know of a frame that was lost whole, nor that its
    /// acknowledgement was. This is when to make it say what it has, if nothing is sent before.
    pub(super) fn next_probe(&self, window: &Window, path: &Path) -> Option<Timestamp> {
        let unanswered = window.in_flight() > 0 || self.is_silent() || window.is_exhausted();
        let timeout = path.round_trip.timeout() + path.rate.ack_delay;
        let wait = (timeout * (1 << self.probes.min(8))).min(PROBE_INTERVAL.max(timeout));
        let at = self.sent_at + if self.is_silent() { PROBE_INTERVAL } else { wait };
        let given_up = self.silent_since.is_some_and(|since| at > since + PROBE_FOR);
        (unanswered && !given_up).then_some(at)
    }

    /// Resends a packet of the newest frame, where that may have been lost. Returns whether a
    /// report should go too: that is small, and a receiver answers it in any case.
    pub(super) fn probe(
        &mut self,
        now: Timestamp,
        (window, queue): (&mut Window, &mut SendQueue),
        path: &Path,
    ) -> bool {
        (self.probes, self.sent_at) = (self.probes + 1, now);
        let is_first = self.probes == 1 && !path.rate.is_congested();
        // With no id left only the last frame can move the checkpoint, and a stock receiver's
        // requests may never get that far.
        let is_stuck = |frame: &Outgoing| {
            let tried = frame.sent.first().map_or(frame.enqueued, |head| head.at);
            frame.fate == Some(Fate::Cancelled)
                && now - tried >= LAST_ID_RETRY
                && tried < path.rate.heard_through()
        };
        if self.resends_blindly
            && window.is_exhausted()
            && window.iter().next_back().is_some_and(is_stuck)
        {
            queue.resend_cancelled_heads(window);
            window
                .iter_mut()
                .next_back()
                .into_iter()
                .for_each(|last| queue.resend(last, 0..last.held_packets()));
        }
        let newest = window.iter_mut().rfind(|frame| frame.fate != Some(Fate::Acked));
        if let Some(frame) = newest.filter(|frame| is_first || is_overtaken(frame, path)) {
            let last = frame.sent.len().min(frame.held_packets()).saturating_sub(1);
            queue.resend(frame, last..last + 1);
        }
        !is_first
    }

    /// libcast says nothing of a gap for up to half a second. So a frame that a stock receiver
    /// neither acknowledges nor asks for goes again whole. This is the next such, and when.
    pub(super) fn next_blind_resend(
        &self,
        window: &Window,
        path: &Path,
    ) -> Option<(Timestamp, FrameId)> {
        if !self.resends_blindly || path.rate.has_long_queue() {
            return None;
        }
        let suspects = window.iter().filter(|frame| {
            // Until something later has arrived, a frame may only be slow.
            let overtaken = path.rate.heard_through() > frame.touched + MIN_WAIT / 10;
            let is_out = frame.fate.is_none() && frame.unsent().is_empty();
            is_out && overtaken && frame.layout.packets <= MAX_BLIND_RESEND
        });
        let wait = (path.round_trip.timeout() * 3 / 2).max(MIN_WAIT);
        suspects.map(|it| (it.touched + wait.max((it.touched - it.enqueued) / 2), it.id)).min()
    }
}

/// Whether something that was sent after the frame has been heard of.
fn is_overtaken(frame: &Outgoing, path: &Path) -> bool {
    frame.sent_until().is_none_or(|at| at < path.rate.heard_through())
}
