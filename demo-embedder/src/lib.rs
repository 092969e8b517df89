//! A whole castflow embedder, to run and to copy from. It has threads, and no async runtime.
//!
//! [`send`] captures a [`Source`], encodes it as H.264 and Opus, and feeds a `castflow::Sender`. A
//! [`Player`] takes frames from a `castflow::Receiver`, decodes and renders them, and shows them on
//! a display's refreshes.
//!
//! Neither cares how the session came about. [`Loopback`] sets one up within a process, as an
//! embedder with signalling of its own would.
//!
//! ```
//! use std::time::Duration;
//! use castflow::Wait;
//! use castflow_demo_embedder::{Loopback, Player, Source, SourceOptions};
//!
//! let length = Some(Duration::from_millis(200));
//! let source = Source::open(SourceOptions { length, ..SourceOptions::default() })?;
//! Loopback::default().run(source, Player::default()).wait()?;
//! # Ok::<(), castflow_demo_embedder::Error>(())
//! ```

mod loopback;
mod play;
mod send;

use std::thread::ScopedJoinHandle;

pub use castflow_media::{Content, Picture, Source, SourceOptions, Stage, Stall};
pub use loopback::Loopback;
pub use play::{Inspect, Player};
pub use send::send;

/// Why the demo cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source, a codec or the window failed.
    #[error(transparent)]
    Media(#[from] castflow_media::Error),
    /// The session did not begin, or was lost.
    #[error(transparent)]
    Session(#[from] castflow::Error),
    /// The sender will never take frames like this one.
    #[error("cannot send a frame")]
    Refused(#[from] castflow::Refusal),
    /// The display's rate is one that the pacer does not take.
    #[error(transparent)]
    Pacer(#[from] castflow::PacerError),
}

/// Waits for a thread, and passes on its panic.
fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
