use bytes::Bytes;
use castflow_wire::{FrameId, RtpTime};
use tracing_flow_core::{Step, StreamKey, Timestamp};

/// Names a frame that the player has taken, for as long as it works on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token {
    pub(crate) stream: StreamKey,
    pub(crate) frame: FrameId,
}

impl Token {
    /// The frame's id.
    pub fn id(self) -> FrameId {
        self.frame
    }
}

/// A whole, decrypted frame. Whatever it depends on was delivered before it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ReceivedFrame {
    /// For saying what became of it.
    pub token: Token,
    /// What the encoder made.
    pub payload: Bytes,
    /// Whether decoding can start at it.
    pub key: bool,
    /// The frame that it needs, if any.
    pub reference: Option<FrameId>,
    /// Its place on the stream's media clock.
    pub rtp_time: RtpTime,
    /// When to play it, on this host's clock. A time in the past means as soon as possible.
    pub playout_time: Timestamp,
}

/// Why a player's word on a frame was not taken. Nothing has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReportError {
    /// The token is from another stream.
    #[error("frame {0} is not one that this stream delivered")]
    UnknownFrame(FrameId),
    /// The frame was reported as played or discarded, or has expired.
    #[error("frame {0} has already been played or discarded, or has expired")]
    AlreadyEnded(FrameId),
    /// The frame has passed this step before.
    #[error("{} was marked twice", .0.name())]
    Repeated(Step),
    /// Only the steps from `Received` to `RenderEnd`, and custom ones, are the player's.
    #[error("{} is not a step for the player to mark", .0.name())]
    NotThePlayers(Step),
    /// The time is further from now than any playout can be, as one from another clock would be.
    #[error("the time given is over a minute from now: is it from the monotonic clock?")]
    WrongClock,
}
