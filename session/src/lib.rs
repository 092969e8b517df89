//! Secure castflow sessions between two hosts, from one pasteable word.
//!
//! A receiver binds a [`Listener`] and hands out its [`Invite`]. A sender [`connect`]s with it.
//! Each gets a [`Session`], which holds its `Sender` or `Receiver`.
//!
//! The control channel is QUIC. The sender pins the receiver's certificate, and the receiver
//! admits only those who know its secret. Media is Cast on the same UDP port, with every datagram
//! authenticated by a key from the handshake. The ends exchange their flow events, so both record
//! each frame from capture to playout. The `castflow` crate wraps all this, and needs no runtime.
//!
//! ```
//! use castflow_link::Timestamp;
//! use castflow_sender::Frame;
//! use castflow_session::{Listener, connect};
//! use castflow_wire::{Answer, Offer, StreamOffer};
//! # type Outcome = Result<(), Box<dyn std::error::Error>>;
//!
//! async fn receive(mut listener: Listener) -> Outcome {
//!     let request = listener.next_request().await?;
//!     let answer = Answer::accept(request.offer(), request.udp_port());
//!     let session = request.accept(answer, Default::default()).await?;
//!     let video = session.receiver().video().ok_or("no video")?;
//!     while let Some(frame) = video.next_frame().await {
//!         video.played_out(frame.token, frame.playout_time)?;
//!     }
//!     Ok(session.close().await?)
//! }
//!
//! async fn send(invite: &str) -> Outcome {
//!     let offer = Offer::new([StreamOffer::video("h264", "60".parse()?, "8M".parse()?)]);
//!     let session = connect(&invite.parse()?, offer, Default::default()).await?;
//!     let video = session.sender().video().ok_or("no video")?;
//!     video.enqueue(Frame::key(vec![0; 50_000], Timestamp::now())).await?;
//!     Ok(session.close().await?)
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Outcome {
//! let listener = Listener::bind("127.0.0.1:0".parse()?, Default::default())?;
//! let invite = listener.invite().to_string();
//! tokio::try_join!(receive(listener), send(&invite))?;
//! # Ok(())
//! # }
//! ```

mod congestion;
mod connect;
mod control;
mod error;
mod events;
mod identity;
mod invite;
mod listener;
mod message;
mod quic;
mod session;
mod tls;
mod watchdog;

pub use connect::connect;
pub use error::Error;
pub use identity::{Identity, IdentityError};
pub use invite::{Invite, InviteError};
pub use listener::{Listener, ListenerConfig, Refusals, Refused, Request};
#[doc(hidden)] // For the fuzzer.
pub use message::ControlMessage;
pub use session::{DEFAULT_TIMEOUT, Session};

#[cfg(test)]
mod odd_peers;
