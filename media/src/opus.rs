//! Opus in stereo at 48 kHz.

use std::fmt;
use std::time::Duration;

use castflow::{Bitrate, StreamOffer};
use opus_rs::{Application, OpusDecoder, OpusEncoder};

use crate::Error;

pub(crate) const SAMPLE_RATE: usize = 48_000;
pub(crate) const CHANNELS: usize = 2;

/// How much sound one frame holds: what Cast senders use.
pub const FRAME: Duration = Duration::from_millis(10);
pub(crate) const FRAME_SAMPLES: usize = SAMPLE_RATE / 100;

const BITRATE: Bitrate = Bitrate::from_bps(128_000);

/// The least that still sounds like its source.
const MIN_BITRATE: Bitrate = Bitrate::from_bps(16_000);

/// The most that Opus puts into one frame, and the longest packet: 120 ms.
const MAX_FRAME_BYTES: usize = 1276;
const MAX_PACKET_SAMPLES: usize = 12 * FRAME_SAMPLES;

/// One frame of sound, with its channels interleaved.
pub type Sound = Vec<f32>;

pub(crate) fn offer() -> StreamOffer {
    StreamOffer::opus(CHANNELS as u8, BITRATE)
}

/// An Opus encoder.
pub struct Encoder(OpusEncoder);

impl Encoder {
    /// One with the lowest delay.
    pub fn new() -> Result<Self, Error> {
        let encoder =
            OpusEncoder::new(SAMPLE_RATE as i32, CHANNELS, Application::RestrictedLowDelay);
        let mut encoder = encoder.map_err(Error::Opus)?;
        encoder.complexity = 3;
        Ok(Self(encoder))
    }

    /// Encodes one [`FRAME`] of `sound` at about `target`.
    pub fn encode(&mut self, sound: &Sound, target: Bitrate) -> Result<Vec<u8>, Error> {
        self.0.bitrate_bps = target.clamp(MIN_BITRATE, BITRATE).bps() as i32;
        let mut packet = [0; MAX_FRAME_BYTES];
        let len = self.0.encode(sound, FRAME_SAMPLES, &mut packet).map_err(Error::Opus)?;
        Ok(packet[..len].to_vec())
    }
}

/// An Opus decoder.
pub struct Decoder {
    decoder: OpusDecoder,
    samples: Vec<f32>,
}

impl Decoder {
    /// One for packets of any length.
    pub fn new() -> Result<Self, Error> {
        let decoder = OpusDecoder::new(SAMPLE_RATE as i32, CHANNELS).map_err(Error::Opus)?;
        Ok(Self { decoder, samples: vec![0.0; MAX_PACKET_SAMPLES * CHANNELS] })
    }

    /// The samples in `packet`, unless it is not Opus.
    pub fn decode(&mut self, packet: &[u8]) -> Option<&[f32]> {
        let count = self.decoder.decode(packet, MAX_PACKET_SAMPLES, &mut self.samples).ok()?;
        self.samples.get(..count * CHANNELS)
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").finish_non_exhaustive()
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::scene;

    #[test]
    fn it_follows_the_bitrate_from_frame_to_frame() {
        let (mut encoder, mut decoder) = (Encoder::new().unwrap(), Decoder::new().unwrap());
        for target in [128_000, 24_000, 64_000].map(Bitrate::from_bps) {
            let packets = scene::tone().take(100).map(|it| encoder.encode(&it, target).unwrap());
            let bytes: usize = packets
                .inspect(|it| assert!(decoder.decode(it).is_some()))
                .map(|it| it.len())
                .sum();
            assert!((0.5..1.25).contains(&(bytes as f64 * 8.0 / target.bps() as f64)), "{bytes}");
        }
    }

    #[test]
    fn a_tone_comes_back_as_long_and_as_loud() {
        let (mut encoder, mut decoder) = (Encoder::new().unwrap(), Decoder::new().unwrap());
        let (mut sent, mut heard) = (Vec::new(), Vec::new());
        for sound in scene::tone().take(50) {
            heard.extend_from_slice(
                decoder.decode(&encoder.encode(&sound, BITRATE).unwrap()).unwrap(),
            );
            sent.extend(sound);
        }
        let energy = |samples: &[f32]| samples.iter().map(|it| it * it).sum::<f32>();
        assert_eq!(heard.len(), sent.len());
        assert!((energy(&heard) / energy(&sent) - 1.0).abs() < 0.1);
    }
}
