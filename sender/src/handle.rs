use std::io;
use std::time::Duration;

use bytes::Bytes;
use castflow_link::{Driver, Link, Machine};
use castflow_wire::{Bitrate, FrameId, MediaKind, Negotiated, NegotiationError};
use tracing_flow_core::{Flow, Timestamp};

use crate::{Dependency, Event, Frame, Refusal, SenderConfig, SenderMachine, SenderStats};

/// The sending end of a session.
///
/// It and its streams can be cloned and used from any thread. When the last of them is dropped
/// the session closes, and frames still in flight are cancelled: [`flush`](Self::flush) first.
#[derive(Debug, Clone)]
pub struct Sender {
    driver: Driver<SenderMachine>,
    kinds: Vec<MediaKind>,
}

impl Sender {
    /// Starts sending `session` over `link`. This needs a tokio runtime, and nothing else does.
    pub fn new(session: &Negotiated, link: impl Link, config: SenderConfig) -> io::Result<Self> {
        session.claim_keys().map_err(io::Error::other)?;
        let mut machine =
            SenderMachine::new(session, &config, link.datagram_sizes(), Timestamp::now());
        // From here on it keeps the payloads that it is done with, for the driver to drop.
        machine.take_released();
        let kinds = session.streams.iter().map(|stream| stream.offer.kind).collect();
        Ok(Self { driver: Driver::spawn(machine, link)?, kinds })
    }

    /// The first video stream.
    pub fn video(&self) -> Option<SendStream> {
        self.stream(self.kinds.iter().position(|&kind| kind == MediaKind::Video)?)
    }

    /// The first audio stream.
    pub fn audio(&self) -> Option<SendStream> {
        self.stream(self.kinds.iter().position(|&kind| kind == MediaKind::Audio)?)
    }

    /// The stream at this place in [`Negotiated::streams`].
    pub fn stream(&self, index: usize) -> Option<SendStream> {
        (index < self.kinds.len()).then(|| SendStream { driver: self.driver.clone(), index })
    }

    /// Fixes the playout delay at `delay`, from each stream's next frame on.
    pub fn set_playout_delay(&self, delay: Duration) -> Result<(), NegotiationError> {
        self.driver.ask(|machine, _| machine.set_playout_delay(delay))
    }

    /// What it knows of the session.
    pub fn stats(&self) -> SenderStats {
        self.driver.ask(|machine, _| machine.stats())
    }

    /// Waits until every frame has been acknowledged or cancelled. Frames time out, so it ends.
    pub async fn flush(&self) {
        self.driver.until(|_| (self.stats().frames_in_flight == 0).then_some(())).await;
    }

    /// Ends the session now, and cancels the frames that are in flight.
    pub fn close(&self) {
        self.driver.ask(SenderMachine::close);
    }
}

/// One stream of a [`Sender`].
#[derive(Debug, Clone)]
pub struct SendStream {
    driver: Driver<SenderMachine>,
    index: usize,
}

impl SendStream {
    /// Whether a frame with this `dependency` should be encoded now. An encoder that asks first,
    /// and [`skip`](Self::skip)s when the answer is no, never breaks its chain of references, and
    /// builds no queue behind a path that has stalled.
    pub fn admission(&self, dependency: Dependency) -> Result<(), Refusal> {
        self.driver.ask(|machine, _| machine.admission(self.index, dependency))
    }

    /// The newest frame that the receiver surely has and can decode, if a new frame can still
    /// refer to it. When a key frame is needed, a frame with [`Dependency::On`] this one, or on one
    /// that it depends on, does as well for a castflow receiver.
    pub fn newest_received(&self) -> Option<FrameId> {
        self.driver.ask(|machine, _| machine.newest_received(self.index))
    }

    /// Whether the next frame should be a key frame: at the start, after a frame was lost for
    /// good, and when the receiver asks.
    pub fn needs_key_frame(&self) -> bool {
        self.driver.ask(|machine, _| machine.needs_key_frame(self.index))
    }

    /// What the encoder should aim for, so that the stream fits the path.
    pub fn target_bitrate(&self) -> Bitrate {
        self.driver.ask(|machine, _| machine.target_bitrate(self.index))
    }

    /// Admits `frame` and starts sending it from this thread, or refuses it at once.
    pub fn try_enqueue(&self, frame: Frame) -> Result<FrameId, Refusal> {
        // A refused payload's destructor is the embedder's code, and must run outside the lock.
        let _payload = frame.payload.clone();
        self.driver.act(|machine, now| machine.enqueue(now, self.index, frame))
    }

    /// As [`try_enqueue`](Self::try_enqueue), but waits out a refusal that
    /// [is temporary](Refusal::is_temporary). If the future is dropped while it waits, the frame
    /// counts as refused.
    pub fn enqueue(&self, frame: Frame) -> impl Future<Output = Result<FrameId, Refusal>> {
        let mut waiting =
            Waiting { stream: self, _payload: frame.payload.clone(), frame: Some(frame) };
        self.driver.until(move |driver| driver.act(|machine, now| waiting.try_again(machine, now)))
    }

    /// [`enqueue`](Self::enqueue), for a thread that is not async.
    pub fn enqueue_blocking(&self, frame: Frame) -> Result<FrameId, Refusal> {
        pollster::block_on(self.enqueue(frame))
    }

    /// Records a frame that was `captured` and will not be encoded.
    pub fn skip(&self, captured: Timestamp) {
        self.driver.ask(|machine, now| machine.skip(now, self.index, captured));
    }

    /// Gives up on `frame` and on those that depend on it. Returns whether it was in flight.
    pub fn cancel(&self, frame: FrameId) -> bool {
        self.driver.ask(|machine, now| machine.cancel(now, self.index, frame))
    }

    /// Gives up on every frame that is in flight.
    pub fn cancel_all(&self) {
        self.driver.ask(|machine, now| machine.cancel_all(now, self.index));
    }

    /// The oldest event that has not been taken. The latest 4,096 are kept.
    pub fn try_next_event(&self) -> Option<Event> {
        self.driver.ask(|machine, _| machine.poll_event(self.index))
    }

    /// Waits for the next event. Returns `None` once the session is closed and all are taken.
    pub async fn next_event(&self) -> Option<Event> {
        let poll = |machine: &mut SenderMachine, _| match machine.poll_event(self.index) {
            None if !machine.is_closed() => None,
            event => Some(event),
        };
        self.driver.until(|driver| driver.ask(poll)).await
    }

    /// This end of the stream's trace, for pauses, scenes, counters and changes of frame rate.
    pub fn flow(&self) -> Flow {
        self.driver.ask(|machine, _| machine.flow(self.index))
    }
}

/// A frame that waits for room. Were it to vanish unnoticed, the next would refer to the wrong one.
struct Waiting<'a> {
    stream: &'a SendStream,
    frame: Option<Frame>,
    /// Keeps the destructor of a refused payload from running under the driver's lock.
    _payload: Bytes,
}

impl Waiting<'_> {
    fn try_again(
        &mut self,
        machine: &mut SenderMachine,
        now: Timestamp,
    ) -> Option<Result<FrameId, Refusal>> {
        self.frame.as_mut()?.encoded.get_or_insert(now);
        let frame = self
            .frame
            .take_if(|frame| machine.must_wait(now, self.stream.index, frame).is_none())?;
        Some(machine.enqueue(now, self.stream.index, frame))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(frame) = &self.frame {
            self.stream.driver.ask(|machine, now| machine.abandon(now, self.stream.index, frame));
        }
    }
}
