use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::Owner;
use super::branch::Branch;
use crate::{Bitrate, Dependency, Frame, FrameId, Refusal, Timestamp};

/// A key frame costs every receiver, so one whose path keeps losing frames gets no more than this.
const KEY_FRAME_INTERVAL: Duration = Duration::from_secs(1);

/// One stream of a [`Sender`](crate::Sender), to all the receivers that accepted it.
///
/// A frame counts as admitted if any receiver takes it. One that has no room for it misses it and
/// those that depend on it, and asks for a key frame. With no receiver, frames are refused: as
/// [`Refusal::ReceiverSilent`] while one is reconnecting, and else as [`Refusal::Closed`].
#[derive(Debug, Clone)]
pub struct SendStream {
    sender: Arc<Owner>,
    place: usize,
}

/// What a stream has admitted.
#[derive(Debug, Default)]
pub(super) struct Sent {
    frames: i64,
    last_key: Option<Timestamp>,
}

impl SendStream {
    pub(super) fn new(sender: Arc<Owner>, place: usize) -> Self {
        Self { sender, place }
    }

    /// Whether a frame with this `dependency` should be encoded now. An encoder that asks first,
    /// and [`skip`](Self::skip)s when the answer is no, never breaks its chain of references.
    pub fn admission(&self, dependency: Dependency) -> Result<(), Refusal> {
        let branches = self.branches();
        let answers = branches.iter().map(|it| it.stream.admission(it.translate(dependency)));
        self.combine(dependency, answers)
    }

    /// Whether the next frame should be a key frame: at the start, after a frame was lost for good,
    /// and when a receiver joins or asks. While others are content, one that keeps asking gets a
    /// key frame a second.
    pub fn needs_key_frame(&self) -> bool {
        let (needy, content): (Vec<_>, Vec<_>) =
            self.responsive_branches().into_iter().partition(|it| it.stream.needs_key_frame());
        let last = self.sender.sent[self.place].lock().last_key;
        let is_due = last.is_none_or(|last| Timestamp::now() - last >= KEY_FRAME_INTERVAL);
        let can_use_one = |branch: &Arc<Branch>| {
            (is_due || branch.is_new()) && branch.stream.admission(Dependency::Key).is_ok()
        };
        content.is_empty() || needy.iter().any(can_use_one)
    }

    /// What the encoder should aim for, so that the stream fits the path to every receiver that
    /// answers. [`shared_bitrate_floor`](crate::Options::shared_bitrate_floor) bounds what a slow one
    /// costs the others.
    pub fn target_bitrate(&self) -> Bitrate {
        let settings = &self.sender.settings;
        let targets = self.responsive_branches().into_iter().map(|it| it.stream.target_bitrate());
        let span = targets.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let Some((slowest, fastest)) = span else {
            let offered = settings.offer.lock().streams[self.place].bitrate();
            return offered.unwrap_or(Bitrate::from_bps(0));
        };
        settings.options.shared_bitrate_floor.map_or(slowest, |floor| floor.clamp(slowest, fastest))
    }

    /// The newest frame that every receiver that answers has got to. An encoder with long-term
    /// references can depend on it, and so recover without a key frame.
    pub fn newest_received(&self) -> Option<FrameId> {
        let branches = self.responsive_branches();
        branches.iter().map(|it| it.shared_id(it.stream.newest_received()?)).min().flatten()
    }

    /// Admits `frame` and starts sending it from this thread, or refuses it at once.
    pub fn try_enqueue(&self, frame: Frame) -> Result<FrameId, Refusal> {
        let branches = self.branches();
        let outcomes: Vec<_> =
            branches.iter().map(|it| Some(it.stream.try_enqueue(it.copy_of(&frame)))).collect();
        self.settle(frame.dependency(), &branches, &outcomes)
    }

    /// As [`try_enqueue`](Self::try_enqueue), but waits until the fastest receiver has room. If the
    /// future is dropped while it waits, the frame counts as refused.
    pub async fn enqueue(&self, frame: Frame) -> Result<FrameId, Refusal> {
        let mut changed = self.sender.settings.changed.subscribe();
        loop {
            let offered = async {
                let branches = self.branches();
                let outcomes = offer_to_all(&branches, &frame).await;
                match self.settle(frame.dependency(), &branches, &outcomes) {
                    // They are all reconnecting.
                    Err(refusal) if refusal.is_temporary() => std::future::pending().await,
                    outcome => outcome,
                }
            };
            tokio::select! {
                biased;
                outcome = offered => return outcome,
                _ = changed.changed() => {}
            }
        }
    }

    /// Records a frame that was `captured` and will not be encoded.
    pub fn skip(&self, captured: Timestamp) {
        self.branches().iter().for_each(|branch| branch.stream.skip(captured));
    }

    fn branches(&self) -> Vec<Arc<Branch>> {
        if self.sender.is_closed() {
            return Vec::new();
        }
        self.sender.peers().iter().filter_map(|peer| peer.branch(self.place)).collect()
    }

    /// Those whose receivers answer, or all if none does.
    fn responsive_branches(&self) -> Vec<Arc<Branch>> {
        let mut all = self.branches();
        let responsive: Vec<_> = all.extract_if(.., |branch| branch.is_responsive()).collect();
        if responsive.is_empty() { all } else { responsive }
    }

    /// Gives a frame its shared id, if any of the `outcomes` admitted it.
    fn settle(
        &self,
        dependency: Dependency,
        branches: &[Arc<Branch>],
        outcomes: &[Option<Result<FrameId, Refusal>>],
    ) -> Result<FrameId, Refusal> {
        self.combine(dependency, outcomes.iter().flatten().map(|outcome| outcome.map(drop)))?;
        let mut sent = self.sender.sent[self.place].lock();
        let id = FrameId::new(sent.frames);
        sent.frames += 1;
        if dependency == Dependency::Key {
            sent.last_key = Some(Timestamp::now());
        }
        for (branch, outcome) in branches.iter().zip(outcomes) {
            outcome.iter().flatten().for_each(|&own| branch.on_admitted(id, own));
        }
        Ok(id)
    }

    /// Success if any branch has it, and else the refusal of a receiver that answers.
    fn combine(
        &self,
        dependency: Dependency,
        answers: impl Iterator<Item = Result<(), Refusal>>,
    ) -> Result<(), Refusal> {
        let in_shared_terms = |refusal| match (refusal, dependency) {
            // Its peer has not ended, so it is between two sessions.
            (Refusal::Closed, _) => Refusal::ReceiverSilent,
            (Refusal::BadReference(_), Dependency::On(id)) => {
                let next = self.sender.sent[self.place].lock().frames;
                let is_recent = ((next - FrameId::WINDOW).max(0)..next).contains(&id.get());
                if is_recent { Refusal::ReferenceLost } else { Refusal::BadReference(id) }
            }
            _ => refusal,
        };
        let answers = answers.map(|answer| answer.map_err(in_shared_terms));
        let best = answers.min_by_key(|it| (it.is_err(), *it == Err(Refusal::ReceiverSilent)));
        best.unwrap_or(Err(Refusal::Closed))
    }
}

/// Offers `frame` to all `branches` until one takes it, or none that answers still may. Those that
/// were still waiting for room then have no outcome.
async fn offer_to_all(
    branches: &[Arc<Branch>],
    frame: &Frame,
) -> Vec<Option<Result<FrameId, Refusal>>> {
    let mut offers: Vec<_> =
        branches.iter().map(|it| Box::pin(it.stream.enqueue(it.copy_of(frame)))).collect();
    let mut outcomes = vec![None; branches.len()];
    poll_fn(|context| {
        for (offer, outcome) in offers.iter_mut().zip(&mut outcomes) {
            if outcome.is_none()
                && let Poll::Ready(ready) = offer.as_mut().poll(context)
            {
                *outcome = Some(ready);
            }
        }
        let mut waiting = branches.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_none());
        let is_over = match outcomes
            .iter()
            .flatten()
            .filter(|it| **it != Err(Refusal::Closed))
            .min_by_key(|it| it.is_err())
        {
            Some(Ok(_)) => true,
            Some(Err(_)) => !waiting.any(|(branch, _)| branch.is_responsive()),
            None => waiting.next().is_none(),
        };
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    outcomes
}
