//! What stands either side of a session: a [`Source`] of pictures and sound, [`h264`] and [`opus`]
//! codecs, and a [`Display`]. None of it sends or receives.
//!
//! ```
//! use castflow::{Dependency, Timestamp};
//! use castflow_media::{Raw, Source, SourceOptions, h264};
//!
//! let mut source = Source::open(SourceOptions::default())?.start([])?;
//! let mut encoder = h264::Encoder::new(source.size, source.frame_rate, source.bitrate)?;
//! let Some(Ok(Raw::Picture(picture))) = source.video.next() else { panic!("the scene is endless") };
//! let (payload, dependency) = encoder.encode(&picture, Timestamp::now(), true, "1M".parse()?)?.unwrap();
//! assert_eq!(dependency, Dependency::Key);
//! assert_eq!(h264::Decoder::new()?.decode(&payload)?.unwrap().size(), source.size);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod display;
mod error;
pub mod h264;
pub mod opus;
mod picture;
mod schedule;
mod source;
mod stall;
mod window;

pub use display::Display;
pub use error::Error;
pub use picture::{Image, Picture};
pub use schedule::Schedule;
pub use source::{Content, Frames, Raw, Running, Source, SourceOptions};
pub use stall::{Stage, Stall, StallError, Stalls};
pub use window::Title;

/// What an OFFER calls the codec of [`Content::Opaque`].
pub const OPAQUE_CODEC: &str = "none";

/// The rate of the test scene and of the display, unless they are given another.
pub fn sixty_hertz() -> castflow::FrameRate {
    castflow::FrameRate::new(60, 1).expect("it is in range")
}
