//! Stream encoded audio and video frames with the Cast Streaming protocol, and follow each one from
//! capture to playout.
//!
//! A [`Sender`] has the streams of an [`Offer`]. It [connects](Sender::connect) to any number of
//! receivers by their invites, or [mirrors](Sender::mirror) to Cast devices, and sends each
//! [`Frame`] to them all. A [`Listener`] waits for senders, and gives a [`Receiver`] for each.
//! [`record`] writes a Perfetto trace and a report of it all.
//!
//! The network runs on a thread of castflow's own. Every call that waits is an `async fn` that
//! works under any executor, and [`Wait`] turns it into a blocking call that can be interrupted.
//!
//! ```
//! use castflow::{Frame, Listener, Offer, Sender, StreamOffer, Timestamp, Wait};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
//! let (listener, invite) = Listener::bind("127.0.0.1:0")?;
//! let receiving = std::thread::spawn(move || {
//!     let receiver = listener.accept().wait()?;
//!     let video = receiver.video().expect("the sender has video");
//!     while let Some(frame) = video.next_frame().wait() {
//!         _ = video.played_out(frame.token, frame.playout_time);
//!     }
//!     receiver.close().wait()
//! });
//!
//! let sender = Sender::new(Offer::new([StreamOffer::video("h264", "60".parse()?, "8M".parse()?)]));
//! sender.connect(&invite).wait()?;
//! let video = sender.video().expect("it was offered");
//! video.enqueue(Frame::key(vec![0; 50_000], Timestamp::now())).wait()?;
//! sender.close().wait()?;
//! # Ok(receiving.join().unwrap()?)
//! # }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `invite` | Sessions between two castflow ends |
//! | `cast` | Mirroring to Cast devices, and standing in for one |
//! | `record` | The trace and the report |
//!
//! All are on by default. With none, your own signalling carries the OFFER and the ANSWER: see
//! [`Sender::attach`].

#[cfg(feature = "cast")]
pub mod cast;
mod connection;
mod error;
#[cfg(any(feature = "invite", feature = "cast"))]
mod listener;
mod options;
mod receiver;
#[cfg(feature = "record")]
mod record;
mod runtime;
mod sender;
mod wait;

#[cfg(feature = "record")]
pub use castflow_analysis::{self as analysis, Report};
pub use castflow_link::{self as link, Timestamp};
pub use castflow_receiver::{
    DropReason, Pacer, PacerConfig, PacerError, PacingMode, Plan, PlannedFrame, Presenter,
    ReceiveStream, ReceivedFrame, ReceiverConfig, ReceiverStats, Release, ReportError, Step, Token,
};
pub use castflow_sender::{Dependency, Frame, Refusal, SenderConfig, SenderStats};
#[cfg(feature = "invite")]
pub use castflow_session::{Error as SessionError, Invite, InviteError, Refused};
pub use castflow_wire::{
    self as wire, Answer, Bitrate, FrameId, FrameRate, MediaKind, Negotiated, Offer, PlayoutDelay,
    Resolution, StreamOffer,
};
pub use connection::Status;
pub use error::Error;
#[cfg(any(feature = "invite", feature = "cast"))]
pub use listener::{Listener, Request};
pub use options::Options;
pub use receiver::Receiver;
#[cfg(feature = "record")]
pub use record::{Recording, record};
pub use sender::{Peer, SendStream, Sender};
/// Flow events: for describing a stream to the trace, and for tracing stages of your own.
pub use tracing_flow_core as flow;
pub use wait::{Interrupt, Interrupted, Wait};

#[cfg(all(doctest, feature = "invite", feature = "record"))]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/embedding.md")]
struct Manual;
