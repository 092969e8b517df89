use std::io;
use std::path::PathBuf;

use castflow_receiver::PacerError;
use castflow_sender::Refusal;
use castflow_wire::{NegotiationError, Resolution};

/// Why the demo cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is missing, damaged or of no use.
    #[error("cannot read {}: {reason}", path.display())]
    Input {
        /// Its path, or `-`.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The H.264 encoder does not take pictures of this size.
    #[error("cannot encode pictures of {0}: the size must lie between 16x16 and 3840x2160")]
    Size(Resolution),
    /// The H.264 codec failed.
    #[error("the H.264 codec failed")]
    H264(#[from] openh264::Error),
    /// The Opus codec failed.
    #[error("the Opus codec failed: {0}")]
    Opus(&'static str),
    /// The streams cannot be agreed on.
    #[error(transparent)]
    Negotiation(#[from] NegotiationError),
    /// A session with another castflow did not begin, or was lost.
    #[error(transparent)]
    Session(#[from] castflow_session::Error),
    /// A session with a stock Cast peer did not begin.
    #[error(transparent)]
    Cast(#[from] castflow_cast_channel::Error),
    /// A session with a stock Cast peer was lost.
    #[error(transparent)]
    CastLost(#[from] castflow_cast_channel::End),
    /// The sender will never take frames like this one.
    #[error("cannot send a frame")]
    Refused(#[from] Refusal),
    /// The display's rate is one that the pacer does not take.
    #[error(transparent)]
    Pacer(#[from] PacerError),
    /// There is no display, or it would not show the window.
    #[error("cannot show a window, for which a display must be running ({0})")]
    Window(String),
    /// A socket or a timer could not be had.
    #[error(transparent)]
    Io(#[from] io::Error),
}
