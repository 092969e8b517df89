//! A whole castflow embedder, to run and to copy from. It uses only the public API.
//!
//! The sending half, in `send.rs`, captures a [`Source`], encodes it as H.264 and Opus, and feeds
//! a `Sender`. The playing half is a [`Player`], which takes frames from a `Receiver`, decodes and
//! renders them, and shows them on a display's refreshes.
//!
//! Neither cares how the session came about. [`Loopback`] sets one up within a process, as an
//! embedder with signalling of its own would; [`invited`] does so between two hosts; and [`cast`]
//! with a stock Cast peer.
//!
//! ```
//! use std::time::Duration;
//! use castflow_demo_embedder::{Loopback, Player, Source, SourceOptions};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), castflow_demo_embedder::Error> {
//! let length = Some(Duration::from_millis(200));
//! let source = Source::open(SourceOptions { length, ..SourceOptions::default() })?;
//! Loopback::default().run(source, Player::default()).await?;
//! # Ok(())
//! # }
//! ```

pub mod cast;
mod error;
mod h264;
pub mod invited;
mod loopback;
mod opus;
mod picture;
mod play;
mod schedule;
mod send;
mod source;
mod stall;
mod stop;
mod threads;

pub use error::Error;
pub use loopback::Loopback;
pub use picture::Picture;
pub use play::{Inspect, Player, Title};
pub use source::{Content, Source, SourceOptions};
pub use stall::{Stage, Stall, StallError};
pub use stop::Stop;

/// What an OFFER calls the codec of [`Content::Opaque`].
const OPAQUE_CODEC: &str = "none";

/// The rate of the test scene and of the display, unless they are given another.
fn sixty_hertz() -> castflow_wire::FrameRate {
    castflow_wire::FrameRate::new(60, 1).expect("it is in range")
}
