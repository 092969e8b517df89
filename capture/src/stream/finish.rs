//! What became of a frame, once the capture can show no more of it.

use std::net::SocketAddr;
use std::time::Duration;

use castflow_wire::rtcp::Shown;
use castflow_wire::{MAX_FRAME_BYTES, Ssrc, TimeBase};
use tracing_flow::{DropReason, Timestamp};

use super::frame::Frame;
use super::{Stream, clocks};
use crate::{Playout, StreamSummary};

/// A frame is held for Cast's longest playout delay, and for the log that tells of its playout.
const HOLD: Duration = Duration::from_secs(8);

/// It goes sooner if the stream holds this many frames.
const MAX_HELD: usize = 4096;

/// Or this much memory, besides two of the largest frames where payloads are kept.
const MAX_FOOTPRINT: usize = 4 << 20;

/// What a stream's first seconds show it to be. The OFFER says much of this, but inside TLS.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Description {
    pub(crate) ssrc: Ssrc,
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    /// When it was first seen, which tells it from a later stream with the same SSRC.
    pub(crate) began: Timestamp,
    pub(crate) time_base: TimeBase,
    pub(crate) playout: Playout,
    /// What to add to ids, of which only 8 bits travel, if the capture shows that.
    pub(crate) first_id: Option<i64>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Outcome {
    Played(Timestamp),
    Dropped(DropReason, Timestamp),
    Unknown,
}

/// A frame, with its times on the capture's clock. None is later than the next.
#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) seen: Frame,
    pub(crate) captured: Option<Timestamp>,
    pub(crate) sent: Option<Timestamp>,
    pub(crate) complete: Option<Timestamp>,
    pub(crate) decoded: Option<Timestamp>,
    pub(crate) outcome: Outcome,
    pub(crate) due: Option<Timestamp>,
    pub(crate) round_trip: Option<Duration>,
    /// The quickest round trip from the point of capture to the receiver.
    pub(crate) to_receiver: Option<Duration>,
    /// What to add to the receiver's clock for the capture's.
    pub(crate) from_receiver_clock: Option<i64>,
}

impl Finished {
    /// Moves it to a clock that is `nanos` ahead.
    pub(crate) fn shift(&mut self, nanos: i64) {
        let Self { seen, captured, sent, complete, decoded, outcome, due, .. } = self;
        let outcome = match outcome {
            Outcome::Played(at) | Outcome::Dropped(_, at) => Some(at),
            Outcome::Unknown => None,
        };
        let known = [captured, sent, complete, decoded, due, &mut seen.whole, &mut seen.acked];
        let repairs = seen.repairs.iter_mut().map(|(_, at, _)| at);
        let all = known.into_iter().flatten().chain(outcome).chain(repairs);
        all.chain([&mut seen.first_seen, &mut seen.needed]).for_each(|at| *at = at.shifted(nanos));
    }

    /// Clamps its times into order. The estimates' errors must not move playout, so it is the
    /// earlier times that move.
    pub(crate) fn clamp(&mut self) {
        let mut latest = if let Outcome::Played(at) = self.outcome { at } else { Timestamp::MAX };
        let times = [&mut self.decoded, &mut self.complete, &mut self.sent, &mut self.captured];
        for at in times.into_iter().flatten() {
            latest = latest.min(*at);
            *at = latest;
        }
    }
}

impl Stream {
    /// The oldest frame, if its time is up at `now`.
    pub(crate) fn next_finished(&mut self, now: Timestamp) -> Option<(Description, Finished)> {
        let oldest = self.frames.front()?;
        let room = MAX_FOOTPRINT + if self.keeps_payload { 2 * MAX_FRAME_BYTES } else { 0 };
        let is_full = self.frames.len() > MAX_HELD || self.footprint > room;
        if now - oldest.first_seen < HOLD && !is_full {
            return None;
        }
        if now == Timestamp::MAX {
            while let Some(account) = self.log.take_account() {
                self.store_account(account);
            }
        }
        // The log reader must release it too, with whatever it has so far.
        while self.frames[0].account.is_none() {
            let Some(account) = self.log.take_account() else { break };
            self.store_account(account);
        }
        let description = self.description.unwrap_or_else(|| self.describe());
        let frame = self.frames.pop_front()?;
        self.footprint -= frame.footprint();
        self.finished = Some(frame.id);
        let finished = self.finish(frame, description.time_base);
        self.summary.count(&finished);
        Some((description, finished))
    }

    fn describe(&mut self) -> Description {
        let (first, last) = (&self.frames[0], &self.frames[self.frames.len() - 1]);
        let by_arrival = || {
            clocks::nearest_rate(
                last.time.ticks() - first.time.ticks(),
                last.first_seen - first.first_seen,
            )
        };
        let time_base = self.clocks.time_base().or_else(by_arrival).unwrap_or(TimeBase::VIDEO);
        let pairs = self.frames.iter().zip(self.frames.iter().skip(1));
        let mut gaps: Vec<_> =
            pairs.map(|(a, b)| (b.time.ticks() - a.time.ticks()) / (b.id - a.id)).collect();
        gaps.retain(|&gap| gap > 0);
        gaps.sort_unstable();
        let usual = gaps.get(gaps.len() / 2).copied();

        let played =
            |frame: &&Frame| frame.account.is_some_and(|it| matches!(it.shown, Shown::At(_)));
        self.summary.is_video = time_base == TimeBase::VIDEO;
        self.summary.playout = if self.frames.iter().filter(played).count() * 4 >= self.frames.len()
        {
            Playout::Logged
        } else if self.playout_delay.is_some() && self.clocks.has_sender_reports() {
            Playout::Estimated
        } else {
            Playout::Unknown
        };
        self.summary.at_receiver = self.clocks.to_receiver.map(|_| self.clocks.is_at_receiver());
        let first_id = first_id(first, usual);
        self.summary.ids_known = first_id.is_some();
        let StreamSummary { ssrc, from, to, playout, .. } = self.summary;
        let began = self.began;
        *self.description.insert(Description {
            ssrc,
            from,
            to,
            began,
            time_base,
            playout,
            first_id,
        })
    }

    fn finish(&mut self, frame: Frame, time_base: TimeBase) -> Finished {
        let one_way = self.clocks.to_receiver.unwrap_or_default() / 2;
        let captured = self.clocks.captured(frame.time, time_base, frame.first_seen);
        let lead = self.clocks.receiver_lead(frame.first_seen).map(i64::saturating_neg);
        let logged = |time: i64| Some(Timestamp::from_nanos(time).shifted(lead?));
        let account = frame.account;

        // Away from the receiver, a packet that passed may yet be lost.
        let confirmed = frame.acked.is_some() || self.summary.at_receiver != Some(false);
        let whole = frame.whole.is_some() && confirmed && !frame.awaits_repair;
        let recovered = frame.recoverable.filter(|_| self.summary.at_receiver != Some(false));
        let by_wire = recovered.or(whole.then_some(frame.needed)).map(|at| at + one_way);
        let by_log = account.and_then(|it| logged(it.received?));
        let complete = match self.clocks.is_at_receiver() {
            true => by_wire.or(by_log),
            false => by_log.or(by_wire),
        };
        // A stock receiver takes the path's delay for part of the clocks' offset.
        let due = captured.zip(frame.playout_delay).map(|(at, delay)| at + delay + one_way);
        let outcome = match (self.summary.playout, account.map(|it| it.shown)) {
            (Playout::Logged, Some(Shown::At(at))) => logged(at).map(Outcome::Played),
            (Playout::Logged, Some(Shown::PassedOver(at))) => {
                logged(at).map(|at| Outcome::Dropped(DropReason::Skipped, at))
            }
            (Playout::Estimated, _) => self.estimate(&frame, complete, due),
            _ => None,
        };
        let outcome = outcome.unwrap_or(Outcome::Unknown);
        // At the receiver, a late first packet may be the network's doing as well as the sender's.
        let left = self.summary.at_receiver != Some(true) && !frame.first_sending_missed;
        let sent = (left || captured.is_none()).then_some(frame.first_seen);

        let mut finished = Finished {
            seen: frame,
            captured,
            sent,
            complete,
            decoded: account.and_then(|it| logged(it.decoded?)),
            outcome,
            due,
            round_trip: self.clocks.round_trip(),
            to_receiver: self.clocks.to_receiver,
            from_receiver_clock: lead,
        };
        finished.clamp();
        finished
    }

    /// What an ideal player would have done: it shows a frame when it is due, or as soon after as
    /// it has that frame and those before it.
    fn estimate(
        &mut self,
        frame: &Frame,
        complete: Option<Timestamp>,
        due: Option<Timestamp>,
    ) -> Option<Outcome> {
        let own = frame.id.low_byte();
        let needs = frame.header.map(|header| header.reference).filter(|&it| it != own);
        let lacks_reference = needs.is_some_and(|reference| self.lost[usize::from(reference)]);
        let skipped = frame.awaits_repair && frame.parity == 0 && frame.acked.is_some();
        self.lost[usize::from(own)] = skipped || lacks_reference;
        let acked = frame.acked?;
        Some(match (skipped, lacks_reference) {
            (true, _) => Outcome::Dropped(DropReason::Skipped, acked),
            (_, true) => Outcome::Dropped(DropReason::ReferenceLost, acked),
            _ => {
                let at = self.estimated_playout.max(due?).max(complete.unwrap_or(acked));
                // It claims no finer a resolution than a log has.
                self.estimated_playout = at.shifted(-at.nanos().rem_euclid(1_000_000));
                Outcome::Played(self.estimated_playout)
            }
        })
    }
}

/// How many ids went by before the capture began, in whole wraps.
///
/// Senders start their timestamps near zero, so at a steady rate those count the frames.
fn first_id(first: &Frame, interval: Option<i64>) -> Option<i64> {
    let by_timestamp = interval.and_then(|ticks| {
        let before = first.time.ticks() / ticks - first.id.get();
        (before < 128).then_some(0).or((before % 256 == 0).then_some(before))
    });
    let opens_stream = first.id.get() == 0 && first.header.is_some_and(|header| header.key);
    by_timestamp.or(opens_stream.then_some(0))
}
