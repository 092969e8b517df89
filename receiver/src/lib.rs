//! The receiving end of a Cast Streaming session.
//!
//! A [`Receiver`] has a [`ReceiveStream`] for each stream that the ANSWER accepted. It hands out
//! whole, decrypted, decodable frames in order, each with the time at which to play it, and takes
//! the player's word on what became of them. A [`Pacer`] turns those times into refreshes of a
//! display.
//!
//! Underneath is a [`ReceiverMachine`], which has no I/O and so also runs on a simulated network.
//!
//! ```
//! use castflow_link::{Endpoint, Timestamp};
//! use castflow_receiver::{Receiver, ReceiverConfig, Step};
//! use castflow_wire::{Answer, Negotiated, Offer, StreamOffer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let offer = Offer::new([StreamOffer::video("h264", "60".parse()?, "8M".parse()?)]);
//! // Your signalling has brought `offer`, and takes `answer` back.
//! let endpoint = Endpoint::bind("127.0.0.1:0".parse()?)?;
//! let answer = Answer::accept(&offer, endpoint.local_addr().port());
//! let session = Negotiated::new(&offer, &answer)?;
//! let receiver = Receiver::new(&session, endpoint.accept(), ReceiverConfig::default())?;
//! # receiver.finish();
//!
//! let video = receiver.video().expect("it was accepted");
//! while let Some(frame) = video.next_frame().await {
//!     video.mark(frame.token, Step::DecodeBegin, Timestamp::now())?;
//!     // Decode `frame.payload` here.
//!     video.mark(frame.token, Step::DecodeEnd, Timestamp::now())?;
//!     video.played_out(frame.token, frame.playout_time)?;
//! }
//! # Ok(())
//! # }
//! ```

mod feedback;
mod frame;
mod handle;
mod machine;
mod pacer;
mod playout;
mod recent_peak;
mod stream;

pub use castflow_link as link;
pub use castflow_wire as wire;
pub use frame::{ReceivedFrame, ReportError, Token};
pub use handle::{ReceiveStream, Receiver};
pub use machine::{ReceiverConfig, ReceiverMachine, ReceiverStats, Release};
pub use pacer::{
    Pacer, PacerConfig, PacerError, PacingMode, Plan, PlannedFrame, PlayerReports, PresentQueue,
    Presenter, Work,
};
pub use tracing_flow_core::{DropReason, Step};
