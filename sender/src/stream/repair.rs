//! Which of the packets that a receiver asks for are worth sending again.

use std::time::Duration;

use castflow_wire::FrameId;
use castflow_wire::rtcp::{Missing, Nack};
use tracing_flow_core::Timestamp;

use super::outgoing::{Fate, Sent};
use super::send_queue::SendQueue;
use super::window::Window;
use crate::path::Path;

/// A receiver asks for what is merely slow too, since it cannot know what is under way.
#[derive(Debug)]
pub(super) struct LossDetector {
    /// libcast cannot skip a frame without its packet 0.
    needs_cancelled: bool,
    /// The newest sequence number that is known to have arrived.
    pub(super) highest: Option<u16>,
}

impl LossDetector {
    pub(super) fn new(needs_cancelled: bool) -> Self {
        Self { needs_cancelled, highest: None }
    }

    pub(super) fn on_nack(
        &self,
        now: Timestamp,
        nack: Nack,
        window: &mut Window,
        queue: &mut SendQueue,
        path: &Path,
    ) {
        let has_last_id = window.is_exhausted() && nack.frame + 1 == window.next_id();
        let Some(frame) = window.get_mut(nack.frame) else { return };
        let useful = match frame.fate {
            None => frame.sent.len().min(frame.layout.packets),
            Some(Fate::Cancelled) if has_last_id || self.needs_cancelled => frame.held_packets(),
            Some(_) => 0,
        };
        let places = match nack.missing {
            Missing::Packet(place) => usize::from(place)..useful.min(usize::from(place) + 1),
            Missing::WholeFrame => 0..useful,
        };
        frame.touched = now;
        for place in places {
            let is_tail = place + 1 == frame.layout.packets;
            if frame.sent.get(place).is_none_or(|sent| self.is_lost(now, sent, is_tail, path)) {
                queue.resend(frame, place..place + 1);
            }
        }
    }

    /// A packet is lost once a later one has arrived. If it is only overdue, a stalled link is as
    /// likely, and repairs would pile up behind that. So lateness counts only on a path that is
    /// known to lose packets, and once for the tail, which nothing may follow.
    fn is_lost(&self, now: Timestamp, sent: &Sent, is_tail: bool, path: &Path) -> bool {
        let follows = |highest: u16| highest.wrapping_sub(sent.sequence) as i16 > 0;
        let overtaken = self.highest.is_some_and(follows) || sent.at < path.rate.heard_through();
        let is_suspect = path.rate.is_lossy() || (is_tail && sent.at == sent.first_at);
        let overdue = now - sent.at >= path.round_trip.overdue() && !path.rate.is_congested();
        overtaken || (is_suspect && overdue)
    }
}

/// About what a key frame takes of a link that the stream fills.
const WORTH_REPAIRING: Duration = Duration::from_millis(150);

/// The frame to give up on, if a full queue has dropped so much that a key frame is quicker.
pub(super) fn past_repair(now: Timestamp, window: &Window, path: &Path) -> Option<FrameId> {
    let since_key = window.iter().rev().take_while(|frame| !frame.key);
    let (mut oldest, mut bytes) = (None, 0);
    for frame in since_key.filter(|frame| frame.fate.is_none() && frame.requested > 0) {
        let queued = frame.sent.iter().filter(|sent| sent.queued).count();
        bytes += frame.layout.wire_bytes(queued, path.overhead);
        oldest = Some(frame.id);
    }
    let takes = path.rate.pacing(now).time_for(bytes);
    oldest.filter(|_| path.rate.is_congested() && takes > WORTH_REPAIRING)
}
