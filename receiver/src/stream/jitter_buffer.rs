use std::collections::VecDeque;
use std::time::Duration;

use tracing_flow_core::{DropReason, Flow, Timestamp};

use super::references::Lost;
use super::window::Complete;
use crate::Release;
use crate::playout::Playout;

/// A player this far behind is spared the frames before the newest that it can start from.
const OVERDUE: Duration = Duration::from_millis(250);

/// Whole frames, in order, that wait for their time and for the player.
#[derive(Debug)]
pub(super) struct JitterBuffer {
    flow: Flow,
    pub(super) frames: VecDeque<Complete>,
    pub(super) bytes: usize,
    lost: Lost,
    /// When a frame last left, and so stopped being in the next one's way.
    left_at: Timestamp,
    /// Whether the player has been told that the oldest frame is ready.
    announced: bool,
    /// Whether the frame that left last could not be decoded.
    pub(super) chain_broken: bool,
}

/// When `frame` must go to a player that needs it `lead` before it plays.
pub(super) fn needed_at(frame: &Complete, playout: &Playout, lead: Duration) -> Timestamp {
    playout.due(frame.timing) - lead
}

impl JitterBuffer {
    pub(super) fn new(flow: Flow) -> Self {
        let (frames, lost) = (VecDeque::new(), Lost::all(false));
        Self {
            flow,
            frames,
            bytes: 0,
            lost,
            left_at: Timestamp::MIN,
            announced: false,
            chain_broken: false,
        }
    }

    pub(super) fn push(&mut self, frame: Complete) {
        self.bytes += frame.payload.len();
        self.frames.push_back(frame);
    }

    /// When there will be a frame to tell the player of.
    pub(super) fn deadline(&self, playout: &Playout, lead: Duration) -> Option<Timestamp> {
        self.next_release(playout, lead).filter(|_| !self.announced)
    }

    /// Returns whether a frame has been released that the player has not been told of.
    pub(super) fn announce(&mut self, now: Timestamp, playout: &Playout, lead: Duration) -> bool {
        let is_news = self.deadline(playout, lead).is_some_and(|at| at <= now);
        self.announced |= is_news;
        is_news
    }

    /// When the oldest frame is released.
    fn next_release(&self, playout: &Playout, lead: Duration) -> Option<Timestamp> {
        let frame = self.frames.front()?;
        let unhindered = frame.timing.completed.max(self.left_at);
        Some(match playout.release {
            Release::Timed => unhindered.max(needed_at(frame, playout, lead)),
            Release::Immediate => unhindered,
        })
    }

    /// The next frame that is released and can be decoded, and when it became ready.
    pub(super) fn pop(
        &mut self,
        now: Timestamp,
        playout: &Playout,
        lead: Duration,
    ) -> Option<(Complete, Timestamp)> {
        self.announced = false;
        if playout.release == Release::Timed {
            self.catch_up(now, playout);
        }
        loop {
            let ready = self.next_release(playout, lead).filter(|&at| at <= now)?;
            self.chain_broken = self.frames[0].reference.is_some_and(|it| self.lost.contains(it));
            match self.chain_broken {
                true => _ = self.drop_oldest(now, DropReason::ReferenceLost),
                false => return self.remove(now, false).map(|frame| (frame, ready)),
            }
        }
    }

    fn catch_up(&mut self, now: Timestamp, playout: &Playout) {
        let could_have_played = |it: &Complete| playout.due(it.timing).max(it.timing.completed);
        if self.frames.front().is_none_or(|oldest| could_have_played(oldest) + OVERDUE > now) {
            return;
        }
        let past = self.frames.partition_point(|frame| playout.due(frame.timing) <= now);
        let restart = self.frames.range(..past).rposition(|frame| frame.reference.is_none());
        (0..restart.unwrap_or(0)).for_each(|_| _ = self.drop_oldest(now, DropReason::Overdue));
    }

    /// Returns whether there was a frame to drop.
    pub(super) fn drop_oldest(&mut self, now: Timestamp, reason: DropReason) -> bool {
        let dropped = self.remove(now, true);
        dropped.map(|it| self.flow.frame(it.id.get() as u64).dropped(reason, now)).is_some()
    }

    fn remove(&mut self, now: Timestamp, lost: bool) -> Option<Complete> {
        let frame = self.frames.pop_front()?;
        self.lost.set(frame.id, lost);
        (self.bytes, self.left_at) = (self.bytes - frame.payload.len(), now);
        Some(frame)
    }
}
