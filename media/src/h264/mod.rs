//! H.264 in Annex B, through OpenH264.

mod budget;
mod buffer_model;
mod encoder;

pub use self::encoder::Encoder;
use crate::{Error, Picture};

/// An H.264 decoder.
pub struct Decoder(openh264::decoder::Decoder);

impl Decoder {
    /// A decoder that waits for a key frame.
    pub fn new() -> Result<Self, Error> {
        Ok(Self(openh264::decoder::Decoder::new()?))
    }

    /// The picture in `payload`, if it has one.
    pub fn decode(&mut self, payload: &[u8]) -> Result<Option<Picture>, Error> {
        Ok(self.0.decode(payload)?.as_ref().map(Picture::copy_of))
    }
}

impl std::fmt::Debug for Decoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decoder").finish_non_exhaustive()
    }
}
