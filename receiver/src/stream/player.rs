use std::collections::VecDeque;
use std::time::Duration;

use castflow_wire::{FrameId, RtpTime};
use tracing_flow_core::{DropReason, Fact, Flow, FrameFlow, Step, Timestamp};

use crate::recent_peak::RecentPeak;
use crate::{ReportError, Token};

/// A frame expires this long after its time if the player has moved on to later ones,
const SWALLOWED: Duration = Duration::from_secs(1);

/// and this long after if it has not: a decoder may hold a still picture until the next comes.
const FORGOTTEN: Duration = Duration::from_secs(8);

/// The most frames that a player can hold. Past that the oldest expire.
const MAX_HELD: usize = 4096;

/// No mark is this far from the time at which it is given, unless it is from another clock.
const PLAUSIBLE_NANOS: u64 = 60_000_000_000;

const WORK_MEMORY: Duration = Duration::from_secs(10);

/// The steps that are the player's to mark, in order.
const STEPS: [Step; 5] =
    [Step::Received, Step::DecodeBegin, Step::DecodeEnd, Step::RenderBegin, Step::RenderEnd];

/// A frame that the player has taken and not yet accounted for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Held {
    pub(super) id: FrameId,
    pub(super) rtp_time: RtpTime,
    pub(super) captured: Timestamp,
    /// When it was taken, or due if that is later.
    pub(super) since: Timestamp,
    pub(super) marks: [Option<Timestamp>; STEPS.len()],
}

impl Held {
    /// How long decoding and rendering took, leaving out any wait between them.
    fn work(&self) -> Option<Duration> {
        let [_, decode_begin, decode_end, render_begin, render_end] = self.marks;
        let stages = [decode_begin.zip(decode_end), render_begin.zip(render_end)];
        stages
            .into_iter()
            .flatten()
            .map(|(begin, end)| end - begin)
            .reduce(Duration::saturating_add)
    }
}

/// What the player holds, and how long it takes over a frame.
#[derive(Debug)]
pub(super) struct Player {
    flow: Flow,
    held: VecDeque<Held>,
    newest_ended: FrameId,
    pub(super) last_played: Option<Timestamp>,
    work: RecentPeak,
    pub(super) declared_lead: Duration,
}

impl Player {
    pub(super) fn new(flow: Flow) -> Self {
        Self {
            flow,
            held: VecDeque::new(),
            newest_ended: FrameId::BEFORE_FIRST,
            last_played: None,
            work: RecentPeak::new(WORK_MEMORY),
            declared_lead: Duration::ZERO,
        }
    }

    /// How long before its playout time the player needs a frame.
    pub(super) fn lead(&self) -> Duration {
        self.declared_lead.max(self.work.get())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn take(&mut self, now: Timestamp, frame: Held) -> Token {
        if self.held.len() == MAX_HELD {
            self.drop_oldest(now, DropReason::Expired);
        }
        self.held.push_back(frame);
        Token { stream: self.flow.key(), frame: frame.id }
    }

    pub(super) fn token_for(&self, timestamp: u32) -> Option<Token> {
        let frame = self.held.iter().find(|frame| frame.rtp_time.low_bits() == timestamp)?;
        Some(Token { stream: self.flow.key(), frame: frame.id })
    }

    fn find(&self, now: Timestamp, token: Token, at: Timestamp) -> Result<usize, ReportError> {
        if token.stream != self.flow.key() {
            return Err(ReportError::UnknownFrame(token.frame));
        } else if at.nanos_since(now).unsigned_abs() > PLAUSIBLE_NANOS {
            return Err(ReportError::WrongClock);
        }
        let found = self.held.binary_search_by_key(&token.frame, |frame| frame.id);
        found.map_err(|_| ReportError::AlreadyEnded(token.frame))
    }

    pub(super) fn mark(
        &mut self,
        now: Timestamp,
        token: Token,
        step: Step,
        at: Timestamp,
    ) -> Result<Held, ReportError> {
        let index = self.find(now, token, at)?;
        let marks = &mut self.held[index].marks;
        match STEPS.iter().position(|&own| own == step) {
            Some(place) if marks[place].is_some() => return Err(ReportError::Repeated(step)),
            Some(place) => marks[place] = Some(at),
            None if step.rank().is_some() => return Err(ReportError::NotThePlayers(step)),
            None => {}
        }
        self.trace(token.frame).step(step, at);
        Ok(self.held[index])
    }

    pub(super) fn aim(
        &self,
        now: Timestamp,
        token: Token,
        at: Timestamp,
    ) -> Result<(), ReportError> {
        self.find(now, token, at)?;
        self.trace(token.frame).fact(Fact::Requested, at.nanos(), now);
        Ok(())
    }

    /// Ends a frame: as played `at`, or as dropped then for `reason`.
    pub(super) fn end(
        &mut self,
        now: Timestamp,
        token: Token,
        reason: Option<DropReason>,
        at: Timestamp,
    ) -> Result<Held, ReportError> {
        let index = self.find(now, token, at)?;
        let frame = self.held[index];
        self.held.remove(index);
        self.newest_ended = self.newest_ended.max(frame.id);
        frame.work().into_iter().for_each(|work| self.work.add(now, work));
        match reason {
            Some(reason) => self.trace(frame.id).dropped(reason, at),
            None => {
                self.trace(frame.id).step(Step::PlayedOut, at);
                self.last_played = self.last_played.max(Some(at));
            }
        }
        Ok(frame)
    }

    pub(super) fn next_expiry(&self) -> Option<Timestamp> {
        let oldest = self.held.front()?;
        Some(oldest.since + if oldest.id < self.newest_ended { SWALLOWED } else { FORGOTTEN })
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        while self.next_expiry().is_some_and(|at| at <= now) {
            self.drop_oldest(now, DropReason::Expired);
        }
    }

    /// Returns whether there was a frame to drop.
    pub(super) fn drop_oldest(&mut self, now: Timestamp, reason: DropReason) -> bool {
        self.held.pop_front().map(|frame| self.trace(frame.id).dropped(reason, now)).is_some()
    }

    fn trace(&self, id: FrameId) -> FrameFlow {
        self.flow.frame(id.get() as u64)
    }
}

#[cfg(test)]
mod tests {
    use tracing_flow_core::{Side, StreamInfo};

    use super::*;

    #[test]
    fn frames_that_are_never_ended_expire_by_count_and_by_age() {
        let mut player = Player::new(Flow::open(Side::Receiver, StreamInfo::video("video")));
        let (now, rtp_time) = (Timestamp::default(), RtpTime::default());
        let frame = |id| Held { id, rtp_time, captured: now, since: now, marks: [None; _] };
        let tokens = Vec::from_iter((0..=4096).map(|id| player.take(now, frame(FrameId::new(id)))));
        assert_eq!(player.aim(now, tokens[0], now), Err(ReportError::AlreadyEnded(FrameId::FIRST)));
        player.expire(now + Duration::from_millis(7999));
        assert_eq!(player.aim(now, tokens[1], now), Ok(()));
        player.expire(now + Duration::from_secs(8));
        assert!(player.is_idle());
    }
}
