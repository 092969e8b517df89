use std::time::Duration;

use bytes::Bytes;
use castflow_wire::{Bitrate, FrameId, MAX_FRAME_BYTES};
use tracing_flow_core::{FrameFlow, Step, Timestamp};

/// What a decoder needs before it can decode a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dependency {
    /// Nothing, and no later frame needs anything before it.
    Key,
    /// Nothing.
    Independent,
    /// The frame that was offered just before it.
    Previous,
    /// This frame, which is one of the last 120.
    On(FrameId),
}

impl Dependency {
    pub(crate) fn is_none(self) -> bool {
        matches!(self, Self::Key | Self::Independent)
    }
}

/// An encoded frame, and the times at which it was made.
#[derive(Debug, Clone)]
#[must_use]
pub struct Frame {
    pub(crate) payload: Bytes,
    pub(crate) dependency: Dependency,
    pub(crate) captured: Timestamp,
    pub(crate) media_time: Option<Duration>,
    pub(crate) encoded: Option<Timestamp>,
    steps: Vec<(Step, Timestamp)>,
}

impl Frame {
    /// A frame whose capture began at `captured`. Its playout time counts from then.
    pub fn new(payload: impl Into<Bytes>, dependency: Dependency, captured: Timestamp) -> Self {
        let payload = payload.into();
        Self { payload, dependency, captured, media_time: None, encoded: None, steps: Vec::new() }
    }

    /// A key frame. Audio frames are all key frames.
    pub fn key(payload: impl Into<Bytes>, captured: Timestamp) -> Self {
        Self::new(payload, Dependency::Key, captured)
    }

    /// A frame that needs the one before it.
    pub fn delta(payload: impl Into<Bytes>, captured: Timestamp) -> Self {
        Self::new(payload, Dependency::Previous, captured)
    }

    /// What a decoder needs before it can decode it.
    pub fn dependency(&self) -> Dependency {
        self.dependency
    }

    /// When its capture began.
    pub fn captured(&self) -> Timestamp {
        self.captured
    }

    /// The same frame with another `dependency`, as when each receiver has ids of its own.
    pub fn depending_on(self, dependency: Dependency) -> Self {
        Self { dependency, ..self }
    }

    /// Gives its place in the media, from any origin. Without this, that is its capture time.
    /// Audio should have it, so that timestamps count samples exactly.
    pub fn media_time(self, position: Duration) -> Self {
        Self { media_time: Some(position), ..self }
    }

    /// Says when capture ended.
    pub fn capture_ended(self, at: Timestamp) -> Self {
        self.step(Step::CaptureEnd, at)
    }

    /// Says when the encoder took it.
    pub fn encode_began(self, at: Timestamp) -> Self {
        self.step(Step::EncodeBegin, at)
    }

    /// Says when the input happened that caused it, for the `input_to_playout` latency.
    pub fn caused_by_input(self, at: Timestamp) -> Self {
        self.step(Step::Input, at)
    }

    /// Says when it passed any other step, such as a [`Step::custom`].
    pub fn step(mut self, step: Step, at: Timestamp) -> Self {
        match step {
            Step::Encode => self.encoded = Some(at),
            _ => self.steps.push((step, at)),
        }
        self
    }

    /// Emits the steps that it passed before it was offered.
    pub(crate) fn trace_past(&self, flow: FrameFlow) {
        flow.step(Step::Capture, self.captured);
        self.steps.iter().for_each(|&(step, at)| flow.step(step, at));
        self.encoded.into_iter().for_each(|at| flow.step(Step::Encode, at));
    }
}

/// Why a frame was not admitted. No frame that depends on it will be, so none can be corrupted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// As many frames or bytes are in flight as may be. Room comes with acknowledgements.
    #[error("too many frames are in flight")]
    Full,
    /// Frames have timed out and the receiver says nothing. This ends when it is heard again.
    #[error("the receiver is not answering")]
    ReceiverSilent,
    /// The path has stalled, or has so much queued that a picture would miss its time. Only
    /// [`admission`](crate::SendStream::admission) says this. A frame that has been encoded all the
    /// same is taken, since later ones depend on it.
    #[error("the path is congested")]
    Congested,
    /// The frame that it needs was refused or cancelled, or the stream has had no key frame yet.
    #[error("the frame that it depends on will not reach the receiver: send a key frame")]
    ReferenceLost,
    /// It names a frame that does not exist, or lies too far back for Cast to name.
    #[error("frame {0} is not among the last 120")]
    BadReference(FrameId),
    /// It has more bytes than [`MAX_FRAME_BYTES`].
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    /// Its time lies before that of the frame before it.
    #[error("its time lies before that of the previous frame")]
    OutOfOrder,
    /// Its capture time is over a minute ahead, as one from another clock would be.
    #[error("its capture time is over a minute ahead: is it from the monotonic clock?")]
    WrongClock,
    /// The session is over.
    #[error("the sender is closed")]
    Closed,
}

impl Refusal {
    /// Whether waiting can help.
    pub fn is_temporary(self) -> bool {
        matches!(self, Self::Full | Self::ReceiverSilent | Self::Congested)
    }
}

/// Something that a stream tells its embedder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The receiver no longer needs this frame. That does not say that it was shown.
    Acked(FrameId),
    /// The sender gave up on this frame. It may still play.
    Cancelled(FrameId),
    /// The picture cannot go on until a key frame is sent.
    KeyFrameNeeded,
    /// The encoder should now aim for this.
    TargetBitrate(Bitrate),
}
