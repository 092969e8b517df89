use std::ops::Range;
use std::time::Duration;

use castflow_wire::PlayoutDelay;

use super::{Pacer, PacerConfig, PacerError, Plan, PresentQueue, Work};
use crate::link::Timestamp;
use crate::{DropReason, ReceiveStream, ReceivedFrame, Step, Token};

/// Every frame that is taken early is held as a whole picture, so the head start is short.
const MAX_HEAD_START: Duration = Duration::from_millis(100);

/// Where a [`Presenter`] reports on frames: a [`ReceiveStream`], or a machine in a simulation.
///
/// A frame may expire in a long stall. There is then nothing left to say of it, so no call fails.
pub trait PlayerReports {
    /// As [`ReceiveStream::mark`].
    fn mark(&mut self, token: Token, step: Step, at: Timestamp);
    /// As [`ReceiveStream::aim`].
    fn aim(&mut self, token: Token, refresh: Timestamp);
    /// As [`ReceiveStream::discard`].
    fn discard(&mut self, token: Token, reason: DropReason, at: Timestamp);
    /// As [`ReceiveStream::set_lead`].
    fn set_lead(&mut self, lead: Duration);
}

impl PlayerReports for &ReceiveStream {
    fn mark(&mut self, token: Token, step: Step, at: Timestamp) {
        _ = ReceiveStream::mark(self, token, step, at);
    }

    fn aim(&mut self, token: Token, refresh: Timestamp) {
        _ = ReceiveStream::aim(self, token, refresh);
    }

    fn discard(&mut self, token: Token, reason: DropReason, at: Timestamp) {
        _ = ReceiveStream::discard(self, token, reason, at);
    }

    fn set_lead(&mut self, lead: Duration) {
        ReceiveStream::set_lead(self, lead);
    }
}

/// A frame on its way through a [`Presenter`].
#[derive(Debug, Clone, Copy)]
pub struct PlannedFrame {
    /// For [`ReceiveStream::played_out`], or for discarding a frame that cannot be decoded.
    pub token: Token,
    /// When to show it.
    pub plan: Plan,
    decode: Duration,
}

/// All the decisions of a video player: when to take each frame, whether to render it, and which
/// to show at each refresh. It marks their steps too. It has no thread, clock or codec, so the same
/// logic runs in a real player and in a simulated one.
///
/// A frame goes through [`on_received`](Self::on_received), [`on_decoded`](Self::on_decoded),
/// [`should_render`](Self::should_render), [`on_rendered`](Self::on_rendered) and
/// [`latch`](Self::latch). `I` is a rendered image.
#[derive(Debug)]
pub struct Presenter<I> {
    pacer: Pacer,
    queue: PresentQueue<(Token, I)>,
    /// How much sooner than the pacer asks to take frames.
    head_start: Duration,
}

impl<I> Presenter<I> {
    /// A presenter for a session with this playout `delay`.
    pub fn new(
        config: PacerConfig,
        delay: PlayoutDelay,
        mut stream: impl PlayerReports,
    ) -> Result<Self, PacerError> {
        // A fixed delay is spent anyway, and some is better spent on guarding against a slow frame.
        let head_start = match delay {
            PlayoutDelay::Fixed(delay) => MAX_HEAD_START.min(delay / 3),
            PlayoutDelay::Auto | PlayoutDelay::Lowest => Duration::ZERO,
        };
        let pacer = Pacer::new(config)?;
        stream.set_lead(pacer.lead() + head_start);
        Ok(Self { pacer, queue: PresentQueue::default(), head_start })
    }

    /// Its pacer.
    pub fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    /// Its pacer, to tell it of a change of the display's rate or the stream's.
    pub fn pacer_mut(&mut self) -> &mut Pacer {
        &mut self.pacer
    }

    /// Plans a `frame` that the decoder is about to take.
    pub fn on_received(
        &mut self,
        now: Timestamp,
        frame: &ReceivedFrame,
        mut stream: impl PlayerReports,
    ) -> PlannedFrame {
        let (token, plan) = (frame.token, self.pacer.plan(now, frame.playout_time));
        stream.mark(token, Step::Received, now);
        stream.aim(token, plan.refresh);
        PlannedFrame { token, plan, decode: Duration::ZERO }
    }

    /// Takes a frame that was decoded `during` that time, and returns it if it is to be shown. Even
    /// one that is not had to be decoded, for those that refer to it.
    pub fn on_decoded(
        &self,
        frame: PlannedFrame,
        during: Range<Timestamp>,
        mut stream: impl PlayerReports,
    ) -> Option<PlannedFrame> {
        stream.mark(frame.token, Step::DecodeBegin, during.start);
        stream.mark(frame.token, Step::DecodeEnd, during.end);
        if !frame.plan.show {
            stream.discard(frame.token, DropReason::Discarded, during.end);
        }
        frame.plan.show.then_some(PlannedFrame { decode: during.end - during.start, ..frame })
    }

    /// Whether to render `frame`. It is discarded if the `next` one, which is already decoded, is due
    /// at the first refresh that either could make.
    pub fn should_render(
        &self,
        now: Timestamp,
        frame: &PlannedFrame,
        next: Option<&PlannedFrame>,
        mut stream: impl PlayerReports,
    ) -> bool {
        let is_overtaken = next.is_some_and(|next| next.plan.not_before <= self.pacer.soonest(now));
        if is_overtaken {
            stream.discard(frame.token, DropReason::Superseded, now);
        }
        !is_overtaken
    }

    /// Takes the `image` of a frame that was rendered `during` that time.
    pub fn on_rendered(
        &mut self,
        frame: PlannedFrame,
        image: I,
        during: Range<Timestamp>,
        mut stream: impl PlayerReports,
    ) {
        let PlannedFrame { token, mut plan, decode } = frame;
        stream.mark(token, Step::RenderBegin, during.start);
        stream.mark(token, Step::RenderEnd, during.end);
        self.pacer.on_work(during.end, Work { decode, render: during.end - during.start });
        stream.set_lead(self.pacer.lead() + self.head_start);
        // It misses a refresh whose latch it missed, however late the display's thread sees that.
        plan.not_before = plan.not_before.max(during.end + self.pacer.latch);
        self.queue.push(&plan, (token, image));
    }

    /// The frame to show at `refresh`, if a new one is due. Call it at the latch of every refresh,
    /// and report the frame as [played out](ReceiveStream::played_out) when it has been.
    pub fn latch(
        &mut self,
        refresh: Timestamp,
        mut stream: impl PlayerReports,
    ) -> Result<Option<(Token, I)>, PacerError> {
        self.pacer.on_refresh(refresh)?;
        let latched = refresh - self.pacer.latch;
        let superseded = |(token, _)| stream.discard(token, DropReason::Superseded, latched);
        Ok(self.queue.latch(refresh, superseded))
    }

    /// Whether no rendered frame waits for its refresh.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }
}
