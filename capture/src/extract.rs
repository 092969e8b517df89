//! The frames themselves, for whoever has the OFFER.

use std::io::{self, Read};

use castflow_wire::{FrameCipher, FrameId, Offer, Ssrc, StreamOffer};
use serde_json::Value;
use tracing_flow::Timestamp;

use crate::streams::{Found, Sink};
use crate::{CaptureError, reading};

/// The most wraps of a frame id that are tried: three days at 60 frames a second.
const MAX_WRAPS: i64 = 1 << 16;

/// The search is given up after this many key frames that fit no id, as with the wrong key.
const MAX_SEARCHES: u32 = 8;

/// What came of one stream of the OFFER.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extracted {
    /// The stream.
    pub ssrc: Ssrc,
    /// How many frames were decrypted.
    pub frames: u64,
    /// How many lack a packet in the capture.
    pub incomplete: u64,
    /// How many lack bytes, because of the snap length.
    pub truncated: u64,
    /// How many could not be decrypted, because the capture began mid-stream. That takes a frame's
    /// whole id, of which only 8 bits travel.
    pub unnumbered: u64,
}

/// Reads an OFFER from JSON: the whole message, or just its `offer`.
pub fn read_offer(json: &[u8]) -> Result<Offer, CaptureError> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let read = |mut message: Value| {
        serde_json::from_value(message.get_mut("offer").map(Value::take).unwrap_or(message))
    };
    let offer = serde_json::from_slice(json).and_then(read);
    offer.map_err(|error| CaptureError::NotAnOffer(error.to_string()))
}

/// Gives `each` the decrypted frames of the streams of `offer` in `capture`, in order within a
/// stream. Nothing in Cast shows whether a key is the right one.
pub fn extract(
    capture: impl Read + Send,
    offer: &Offer,
    each: impl FnMut(Ssrc, FrameId, &[u8]) -> io::Result<()>,
) -> Result<Vec<Extracted>, CaptureError> {
    let wanted = offer.streams.iter().map(OfferedStream::new).collect();
    let mut decrypting = Decrypting { wanted, each };
    let summary = reading::read_one(capture, &mut decrypting)?;
    let found = decrypting.wanted.into_iter().filter(|wanted| wanted.began.is_some());
    let found: Vec<_> = found.map(|wanted| wanted.counts).collect();
    if found.is_empty() {
        return Err(CaptureError::WrongOffer {
            offered: offer.streams.iter().map(|stream| stream.ssrc).collect(),
            found: summary.streams.iter().map(|stream| stream.ssrc).collect(),
        });
    }
    Ok(found)
}

struct Decrypting<F> {
    wanted: Vec<OfferedStream>,
    each: F,
}

struct OfferedStream {
    cipher: FrameCipher,
    /// How every key frame of its codec begins: at which byte, and with which.
    signature: Option<(usize, &'static [u8])>,
    searches: u32,
    /// Tells the stream that has the keys from any later one with the same SSRC.
    began: Option<Timestamp>,
    first_id: Option<i64>,
    counts: Extracted,
}

impl OfferedStream {
    fn new(offer: &StreamOffer) -> Self {
        let ssrc = offer.ssrc;
        Self {
            cipher: FrameCipher::new(&offer.keys),
            signature: match &*offer.codec {
                "h264" | "hevc" => Some((0, &[0, 0, 0, 1])),
                "vp8" => Some((3, &[0x9d, 0x01, 0x2a])),
                _ => None,
            },
            searches: 0,
            began: None,
            first_id: None,
            counts: Extracted { ssrc, frames: 0, incomplete: 0, truncated: 0, unnumbered: 0 },
        }
    }

    /// What to add to `id` for a key frame that is `encrypted` so to begin as its codec's do.
    fn search(&mut self, id: FrameId, encrypted: &[u8]) -> Option<i64> {
        let (at, expected) = self.signature.filter(|_| self.searches < MAX_SEARCHES)?;
        let start: [u8; 8] = *encrypted.first_chunk()?;
        self.searches += 1;
        (0..MAX_WRAPS).map(|wraps| wraps * 256).find(|&before| {
            let mut start = start;
            self.cipher.apply(id + before, 0, &mut start);
            start[at..].starts_with(expected)
        })
    }
}

impl<F: FnMut(Ssrc, FrameId, &[u8]) -> io::Result<()>> Sink for Decrypting<F> {
    fn wants_payload(&self, ssrc: Ssrc) -> bool {
        self.wanted.iter().any(|wanted| wanted.counts.ssrc == ssrc && wanted.began.is_none())
    }

    fn take(&mut self, found: Found) -> io::Result<()> {
        let Found::Frame(stream, frame) = found else { return Ok(()) };
        let (ssrc, seen) = (stream.ssrc, frame.seen);
        let Some(wanted) = self.wanted.iter_mut().find(|it| it.counts.ssrc == ssrc) else {
            return Ok(());
        };
        if *wanted.began.get_or_insert(stream.began) != stream.began {
            return Ok(());
        }
        let first_id = wanted.first_id.or(stream.first_id);
        let mut id = seen.id + first_id.unwrap_or(0);
        let Some(mut bytes) = seen.assembly.and_then(|it| it.decrypt(id, &wanted.cipher)) else {
            wanted.counts.incomplete += 1;
            return Ok(());
        };
        if seen.truncated {
            wanted.counts.truncated += 1;
            return Ok(());
        }
        if first_id.is_none() {
            // The cipher is its own inverse, so this undoes the guess.
            wanted.cipher.apply(id, 0, &mut bytes);
            let is_key = seen.header.is_some_and(|header| header.key);
            wanted.first_id = is_key.then(|| wanted.search(id, &bytes)).flatten();
            let Some(before) = wanted.first_id else {
                wanted.counts.unnumbered += 1;
                return Ok(());
            };
            id = id + before;
            wanted.cipher.apply(id, 0, &mut bytes);
        }
        wanted.counts.frames += 1;
        (self.each)(ssrc, id, &bytes)
    }
}
