use std::io;
use std::time::Duration;

use castflow_link::{Driver, Link, Machine};
use castflow_wire::{MediaKind, Negotiated};
use tracing_flow_core::{DropReason, Flow, Step, Timestamp};

use crate::{ReceivedFrame, ReceiverConfig, ReceiverMachine, ReceiverStats, ReportError, Token};

/// The receiving end of a session.
///
/// It and its streams can be cloned and used from any thread. When the last of them is dropped
/// the session closes.
#[derive(Debug, Clone)]
pub struct Receiver {
    driver: Driver<ReceiverMachine>,
    kinds: Vec<MediaKind>,
}

impl Receiver {
    /// Starts receiving `session` over `link`. This needs a tokio runtime, and nothing else does.
    pub fn new(session: &Negotiated, link: impl Link, config: ReceiverConfig) -> io::Result<Self> {
        let machine = ReceiverMachine::new(session, &config, Timestamp::now());
        let kinds = session.streams.iter().map(|stream| stream.offer.kind).collect();
        Ok(Self { driver: Driver::spawn(machine, link)?, kinds })
    }

    /// The first video stream.
    pub fn video(&self) -> Option<ReceiveStream> {
        self.stream(self.kinds.iter().position(|&kind| kind == MediaKind::Video)?)
    }

    /// The first audio stream.
    pub fn audio(&self) -> Option<ReceiveStream> {
        self.stream(self.kinds.iter().position(|&kind| kind == MediaKind::Audio)?)
    }

    /// The stream at this place in [`Negotiated::streams`].
    pub fn stream(&self, index: usize) -> Option<ReceiveStream> {
        (index < self.kinds.len()).then(|| ReceiveStream { driver: self.driver.clone(), index })
    }

    /// What it knows of the session.
    pub fn stats(&self) -> ReceiverStats {
        self.driver.ask(|machine, _| machine.stats())
    }

    /// Says that the sender has ended, which Cast Streaming itself never tells. The frames that
    /// are whole are still delivered, each at its time, and then the streams end.
    pub fn finish(&self) {
        self.driver.ask(ReceiverMachine::finish);
    }

    /// Ends the session now, and drops the frames that have not played.
    pub fn close(&self) {
        self.driver.ask(ReceiverMachine::close);
    }
}

/// One stream of a [`Receiver`].
///
/// End every frame with [`played_out`](Self::played_out) or [`discard`](Self::discard). One that
/// gets neither expires: a second after its time if later frames have ended, and else after eight.
#[derive(Debug, Clone)]
pub struct ReceiveStream {
    driver: Driver<ReceiverMachine>,
    index: usize,
}

impl ReceiveStream {
    /// Waits for the next frame. Returns `None` once the session is over. If the future is dropped
    /// no frame is lost.
    pub async fn next_frame(&self) -> Option<ReceivedFrame> {
        let poll = |machine: &mut ReceiverMachine, now| match machine.poll_frame(now, self.index) {
            None if !machine.is_exhausted(self.index) => None,
            frame => Some(frame),
        };
        self.driver.until(|driver| driver.ask(poll)).await
    }

    /// [`next_frame`](Self::next_frame), for a thread that is not async.
    pub fn next_frame_blocking(&self) -> Option<ReceivedFrame> {
        pollster::block_on(self.next_frame())
    }

    /// The next frame, if one has been released.
    pub fn try_next_frame(&self) -> Option<ReceivedFrame> {
        self.driver.ask(|machine, now| machine.poll_frame(now, self.index))
    }

    /// The token of the frame with this RTP timestamp, for decoders that hand back nothing else.
    pub fn token_for(&self, timestamp: u32) -> Option<Token> {
        self.driver.ask(|machine, _| machine.token_for(self.index, timestamp))
    }

    /// Says that a frame passed `step` `at` that time: any from `Received` to `RenderEnd`, or a
    /// [custom](Step::custom) one. Frames are released early enough for the work marked here.
    pub fn mark(&self, token: Token, step: Step, at: Timestamp) -> Result<(), ReportError> {
        self.driver.ask(|machine, now| machine.mark(now, self.index, token, step, at))
    }

    /// Says which `refresh` the player aims a frame at, for the pacing histograms.
    pub fn aim(&self, token: Token, refresh: Timestamp) -> Result<(), ReportError> {
        self.driver.ask(|machine, now| machine.aim(now, self.index, token, refresh))
    }

    /// Says that a frame was, or will be, shown or heard `at` that time.
    pub fn played_out(&self, token: Token, at: Timestamp) -> Result<(), ReportError> {
        self.driver.ask(|machine, now| machine.played_out(now, self.index, token, at))
    }

    /// Says that a frame was given up `at` that time, and will never play.
    pub fn discard(
        &self,
        token: Token,
        reason: DropReason,
        at: Timestamp,
    ) -> Result<(), ReportError> {
        self.driver.ask(|machine, now| machine.discard(now, self.index, token, reason, at))
    }

    /// Says how long before their playout time the player needs frames, such as
    /// [`Pacer::lead`](crate::Pacer::lead) or a sound device's latency. If the work that it
    /// [marks](Self::mark) takes longer, that counts instead.
    pub fn set_lead(&self, lead: Duration) {
        self.driver.ask(|machine, _| machine.set_lead(self.index, lead));
    }

    /// Asks the sender for a key frame until one comes, as after a decoder's error.
    pub fn request_key_frame(&self) {
        self.driver.act(|machine, now| machine.request_key_frame(now, self.index));
    }

    /// This end of the stream's trace, for the refresh period, pauses, scenes and counters.
    pub fn flow(&self) -> Flow {
        self.driver.ask(|machine, _| machine.flow(self.index))
    }
}
