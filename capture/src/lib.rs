//! Explains a Cast Streaming session from a packet capture.
//!
//! Cast's headers and RTCP travel in the clear, so [`record`] needs no key to find the streams in a
//! pcap or pcapng file and give each frame a timeline. With the session's OFFER, [`extract`]
//! decrypts the frames themselves. Both read the file once, in bounded memory. [`record_files`]
//! reads rotated files, and captures from both ends, as one.
//!
//! ```
//! use castflow_capture::{CaptureError, record};
//! use tracing_flow::{Host, OfflineRecording, Record};
//!
//! let mut frames = 0;
//! let mut count = |record: &Record| frames += u32::from(matches!(record, Record::Frame(_)));
//! let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut count);
//! # let file = &b"not a capture"[..];
//! match record(file, &mut recording) {
//!     Ok(summary) => summary.notes().iter().for_each(|note| println!("{note}")),
//!     Err(error) => assert!(matches!(error, CaptureError::NotACapture)),
//! }
//! recording.finish()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod clock_steps;
mod datagram;
mod extract;
mod file;
mod fragments;
mod packets;
mod points;
mod reading;
mod recording;
mod stream;
mod streams;
mod summary;

use std::io;
use std::path::PathBuf;

use castflow_wire::Ssrc;
pub use clock_steps::ClockStep;
pub use extract::{Extracted, extract, read_offer};
pub use file::{MAX_RECORD_BYTES, is_capture};
pub use recording::{record, record_files};
pub use streams::MAX_STREAMS;
pub use summary::{Playout, StreamSummary, Summary};

/// Why a capture gives no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CaptureError {
    /// The system could not read it, or could not take a frame from it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It does not begin as a capture does.
    #[error("it is not a pcap or pcapng capture")]
    NotACapture,
    /// Its packets have a link layer that is not known.
    #[error(
        "its link type is {0}, and castflow reads Ethernet, Linux cooked, loopback and raw IP. A \
         capture of Wi-Fi in monitor mode must be decrypted to Ethernet first"
    )]
    LinkType(i32),
    /// The packets were cut before the end of Cast's headers.
    #[error("its snap length of {0} bytes cuts off Cast's headers: capture at least 256 bytes")]
    SnapLength(usize),
    /// It holds other traffic only.
    #[error(
        "it has no Cast Streaming traffic among its {packets} packets, {datagrams} of them UDP. \
         Mirroring is UDP straight between the two ends; casting a URL does not use it"
    )]
    NoCast {
        /// How many packets it has.
        packets: u64,
        /// How many of those are UDP.
        datagrams: u64,
    },
    /// It is one of too many that overlap in time.
    #[error("more than {0} of the captures overlap in time: give fewer at once")]
    TooManyPoints(usize),
    /// The OFFER is not one.
    #[error("it is not a Cast OFFER: {0}")]
    NotAnOffer(String),
    /// The OFFER is that of another session.
    #[error(
        "the OFFER is of another session: it has SSRCs {}, the capture {}",
        list(offered),
        list(found)
    )]
    WrongOffer {
        /// The streams of the OFFER.
        offered: Vec<Ssrc>,
        /// Those of the capture.
        found: Vec<Ssrc>,
    },
}

/// Why several captures give no result, and the one at fault.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}", path.display())]
#[non_exhaustive]
pub struct FileError {
    /// Which.
    pub path: PathBuf,
    /// Why.
    pub source: CaptureError,
}

fn list(ssrcs: &[Ssrc]) -> String {
    ssrcs.iter().map(Ssrc::to_string).collect::<Vec<_>>().join(", ")
}
