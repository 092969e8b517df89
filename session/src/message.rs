//! The control stream. A sender begins with the invite's secret, so that nothing of a stranger's
//! is ever parsed. The rest, both ways, is messages:
//!
//! ```text
//! +--------------------------+--------------+-------------------+
//! | length of what follows:  | kind: 1 byte | body              |
//! | 4 bytes, big-endian      |              |                   |
//! +--------------------------+--------------+-------------------+
//! ```

use castflow_wire::{Answer, Offer};
use quinn::{ReadError, ReadExactError, RecvStream, SendStream, WriteError};

use crate::Error;
use crate::error::lost;

/// One message of the control channel. Embedders have no need of it; tools that test peers do.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "only one exists at a time")]
pub enum ControlMessage {
    /// The sender's first, as JSON.
    Offer(Offer),
    /// The receiver's first, as JSON.
    Answer(Answer),
    /// This end has no more use for frames, or none to send. Events may still follow.
    End,
    /// As `End`, from a receiver that may come back with the same invite.
    Restarting,
    /// Nothing, but that QUIC has a new packet to acknowledge.
    Ping,
    /// The other end's flow events are building a queue.
    Congested,
    /// A kind that a later release added, which is passed over.
    Unknown,
}

impl ControlMessage {
    /// The most bytes in a message. An OFFER of eight streams has about 4,000.
    pub const MAX_LEN: usize = 64 << 10;

    /// Reads a message from its kind and body.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        match bytes {
            [1, json @ ..] => {
                serde_json::from_slice(json).map(Self::Offer).map_err(Error::protocol)
            }
            [2, json @ ..] => {
                serde_json::from_slice(json).map(Self::Answer).map_err(Error::protocol)
            }
            [4, ..] => Ok(Self::End),
            [5, ..] => Ok(Self::Restarting),
            [6, ..] => Ok(Self::Ping),
            [7, ..] => Ok(Self::Congested),
            [_, ..] => Ok(Self::Unknown),
            [] => Err(Error::protocol("a message has no kind")),
        }
    }

    /// The next message, or `None` where the stream ends.
    pub(crate) async fn read(stream: &mut RecvStream) -> Result<Option<Self>, Error> {
        let mut len = [0; 4];
        match stream.read_exact(&mut len).await {
            Err(ReadExactError::FinishedEarly(0)) => return Ok(None),
            other => other.map_err(unread)?,
        }
        let (len, max) = (u32::from_be_bytes(len) as usize, Self::MAX_LEN);
        if len > max {
            return Err(Error::Protocol(format!(
                "a message of {len} bytes is over the limit of {max}"
            )));
        }
        let mut bytes = vec![0; len];
        stream.read_exact(&mut bytes).await.map_err(unread)?;
        Self::parse(&bytes).map(Some)
    }

    pub(crate) async fn write(self, stream: &mut SendStream) -> Result<(), Error> {
        let (kind, body) = match self {
            Self::Offer(offer) => (1, serde_json::to_vec(&offer).map_err(Error::protocol)?),
            Self::Answer(answer) => (2, serde_json::to_vec(&answer).map_err(Error::protocol)?),
            Self::End => (4, Vec::new()),
            Self::Restarting => (5, Vec::new()),
            Self::Ping => (6, Vec::new()),
            Self::Congested => (7, Vec::new()),
            Self::Unknown => (0, Vec::new()),
        };
        let len = (1 + body.len() as u32).to_be_bytes();
        stream.write_all(&[&len[..], &[kind], &body].concat()).await.map_err(unwritten)
    }
}

pub(crate) fn unread(error: ReadExactError) -> Error {
    match error {
        ReadExactError::ReadError(ReadError::ConnectionLost(error)) => lost(error),
        other => Error::protocol(other),
    }
}

pub(crate) fn unwritten(error: WriteError) -> Error {
    match error {
        WriteError::ConnectionLost(error) => lost(error),
        other => Error::protocol(other),
    }
}

pub(crate) fn out_of_turn() -> Error {
    Error::protocol("a message came out of turn")
}
