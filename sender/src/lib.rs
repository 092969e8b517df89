//! The sending end of a Cast Streaming session.
//!
//! A [`Sender`] has a [`SendStream`] for each stream that the ANSWER accepted. The embedder
//! enqueues [`Frame`]s there from any thread, and hears of their fates, of the need for a key
//! frame and of the bitrate to aim for as [`Event`]s. Every frame is traced through `tracing-flow`.
//!
//! Underneath is a [`SenderMachine`], which has no I/O and so also runs on a simulated network.
//!
//! ```
//! use castflow_link::{Endpoint, Timestamp};
//! use castflow_sender::{Frame, Sender, SenderConfig};
//! use castflow_wire::{Answer, Negotiated, Offer, StreamOffer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let peer = std::net::UdpSocket::bind("127.0.0.1:0")?;
//! # let receiver_address = peer.local_addr()?;
//! let offer = Offer::new([StreamOffer::video("h264", "60".parse()?, "8M".parse()?)]);
//! # let answer = Answer::accept(&offer, receiver_address.port());
//! // Your signalling sends `offer`, and brings back `answer` and `receiver_address`.
//! let link = Endpoint::bind("127.0.0.1:0".parse()?)?.connect(receiver_address);
//! let sender = Sender::new(&Negotiated::new(&offer, &answer)?, link, SenderConfig::default())?;
//!
//! let video = sender.video().expect("the receiver accepted it");
//! let id = video.enqueue(Frame::key(vec![0; 50_000], Timestamp::now())).await?;
//! assert_eq!(id.get(), 0);
//! # Ok(())
//! # }
//! ```

mod allocation;
mod feedback;
mod frame;
mod handle;
mod machine;
mod path;
mod stream;

pub use castflow_link as link;
pub use castflow_wire as wire;
pub use frame::{Dependency, Event, Frame, Refusal};
pub use handle::{SendStream, Sender};
pub use machine::{SenderConfig, SenderMachine, SenderStats};
