use std::path::PathBuf;

use castflow::{Refusal, Resolution};

/// Why a source, a codec or the display cannot start, or cannot go on.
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
    /// Opaque frames of the size that the rates imply cannot be sent.
    #[error("cannot send a frame")]
    Refused(#[from] Refusal),
    /// There is no display, or it would not show the window.
    #[error("cannot show a window, for which a display must be running ({0})")]
    Window(String),
}
