//! The Cast Streaming wire format, with no I/O and no clock.
//!
//! A session begins with an [`Offer`] and an [`Answer`], which [`Negotiated`] reduces to the
//! parameters that both ends run on. Frames then travel as [`RtpPacket`]s, encrypted by a
//! [`FrameCipher`], and everything else travels as [`rtcp`].
//!
//! ```
//! use castflow_wire::{Answer, FrameCipher, FrameId, Negotiated, Offer, StreamOffer};
//!
//! let offer = Offer::new([StreamOffer::video("h264", "60".parse()?, "8M".parse()?)]);
//! let answer = Answer::accept(&offer, 2344);
//! let session = Negotiated::new(&offer, &answer)?;
//!
//! let cipher = FrameCipher::new(&session.streams[0].offer.keys);
//! let mut frame = *b"an encoded picture";
//! cipher.apply(FrameId::FIRST, 0, &mut frame);
//! assert_ne!(&frame, b"an encoded picture");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod assembly;
mod cipher;
mod frame_id;
mod negotiation;
mod ntp_time;
mod parity;
mod rates;
pub mod rtcp;
mod rtp;
mod rtp_time;
mod text;

pub use assembly::{Assembly, Header};
pub use cipher::{FrameCipher, FrameKeys};
pub use frame_id::FrameId;
pub use negotiation::{
    Answer, Constraints, MediaKind, Message, Negotiated, NegotiatedStream, NegotiationError, Offer,
    PlayoutDelay, Refusal, Resolution, StreamLimits, StreamOffer,
};
pub use ntp_time::{NtpTime, ShortTime};
pub use parity::Parity;
pub use rates::{Bitrate, FrameRate, RateError};
pub use rtp::{RtpPacket, Ssrc};
pub use rtp_time::{RtpTime, TimeBase};
pub use text::printable;

/// The largest frame that castflow sends or reassembles: four times a 4 MB key frame of 8K video.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

/// Why a datagram is not a well-formed Cast packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// It ends inside a field.
    #[error("the packet is cut short")]
    Truncated,
    /// The first byte is not that of RTP version 2 without padding.
    #[error("the packet is not RTP version 2 without padding")]
    Version,
    /// No Cast stream uses this RTP payload type.
    #[error("payload type {0} is not one that Cast uses")]
    PayloadType(u8),
    /// The packet's id lies past the end of its frame, or is the reserved `0xffff`.
    #[error("the packet id lies outside its frame")]
    PacketId,
}

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Truncated
    }
}

/// Splits `len` bytes off the front of `data`.
fn take<'a>(data: &mut &'a [u8], len: usize) -> Result<&'a [u8], Malformed> {
    data.split_off(..len).ok_or(Malformed::Truncated)
}

/// The value nearest to `near` whose low `bits` bits are `low`.
fn expand(low: u32, bits: u32, near: i64) -> i64 {
    let unused = 64 - bits;
    let distance = i64::from(low).wrapping_sub(near) << unused >> unused;
    near.wrapping_add(distance)
}
