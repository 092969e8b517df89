use std::time::Duration;

use bytes::Bytes;
use castflow::{Bitrate, Dependency, FrameRate, Resolution, Timestamp};
use openh264::OpenH264API;
use openh264::encoder::{
    self, BitRate, Complexity, EncoderConfig, FrameType, Level, QpRange, RateControlMode,
};

use super::budget::Budget;
use super::buffer_model::{BufferModel, NOMINAL_RATE};
use crate::{Error, Picture};

/// H.264's levels from 3.1 up, with their macroblocks and kilobits a second (table A-1).
const LEVELS: [(Level, f64, u64); 6] = [
    (Level::Level_3_1, 108_000.0, 14_000),
    (Level::Level_3_2, 216_000.0, 20_000),
    (Level::Level_4_1, 245_760.0, 50_000),
    (Level::Level_4_2, 522_240.0, 50_000),
    (Level::Level_5_0, 589_824.0, 135_000),
    (Level::Level_5_1, 983_040.0, 240_000),
];

/// A key frame is aimed at the bits of this long.
const KEY_FRAME_TIME: Duration = Duration::from_millis(100);

/// An H.264 encoder that follows a new bitrate from the next frame on, with no key frame.
pub struct Encoder {
    encoder: encoder::Encoder,
    buffer: BufferModel,
    budget: Budget,
    has_begun: bool,
}

impl Encoder {
    /// An encoder of pictures of `size` at `rate`, for bitrates up to `most`.
    pub fn new(size: Resolution, rate: FrameRate, most: Bitrate) -> Result<Self, Error> {
        let buffer = BufferModel::new(most.bps() as f64 / rate.hz());
        let blocks = f64::from(size.width.div_ceil(16) * size.height.div_ceil(16)) * rate.hz();
        let level = LEVELS.iter().find(|it| blocks <= it.1 && most.bps() <= it.2 * 1000);
        let config = EncoderConfig::new()
            .bitrate(BitRate::from_bps(buffer.bitrate()))
            .rate_control_mode(RateControlMode::Timestamp)
            .max_frame_rate(encoder::FrameRate::from_hz(NOMINAL_RATE as f32))
            .level(level.map_or(Level::Level_5_2, |it| it.0))
            .complexity(Complexity::Low)
            .adaptive_quantization(false)
            .qp(QpRange::new(12, 51));
        let encoder = encoder::Encoder::with_api_config(OpenH264API::from_source(), config)?;
        Ok(Self { encoder, buffer, budget: Budget::new(rate.interval()), has_begun: false })
    }

    /// Encodes `picture` at about `target`, as a key frame if `key` or if the encoder sees fit.
    /// It skips a picture when even its coarsest ones have put it well over the target.
    pub fn encode(
        &mut self,
        picture: &Picture,
        captured: Timestamp,
        key: bool,
        target: Bitrate,
    ) -> Result<Option<(Bytes, Dependency)>, Error> {
        let frame_bits = self.budget.next_frame(captured, target);
        let key_bits = target.bps() as f64 * KEY_FRAME_TIME.as_secs_f64();
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let mut encoded = match frame_bits {
            _ if key || is_first => self.encode_to(picture, true, key_bits)?,
            Some(bits) => self.encode_to(picture, false, bits)?,
            None => return Ok(None),
        };
        // OpenH264 takes its first quantiser from a table, and sizes only later key frames.
        if is_first && encoded.0.len() as f64 * 8.0 > 2.0 * key_bits {
            encoded = self.encode_to(picture, true, key_bits)?;
        }
        self.budget.spend(encoded.0.len() as f64 * 8.0);
        Ok(Some(encoded))
    }

    fn encode_to(
        &mut self,
        picture: &Picture,
        key: bool,
        bits: f64,
    ) -> Result<(Bytes, Dependency), Error> {
        if key {
            self.encoder.force_intra_frame();
        }
        // It skips while its buffer is full, and one step may not make room after a large frame.
        let encoded = loop {
            let time = openh264::Timestamp::from_millis(self.buffer.time_for(bits, key));
            let encoded = self.encoder.encode_at(picture, time)?;
            if !matches!(encoded.frame_type(), FrameType::Skip) {
                break encoded;
            }
        };
        let layers = (0..encoded.num_layers()).filter_map(|index| encoded.layer(index));
        for layer in layers.filter(encoder::Layer::is_video) {
            let units = (0..layer.nal_count()).filter_map(|index| layer.nal_unit(index));
            self.buffer.add(units.map(<[u8]>::len).sum::<usize>() as f64 * 8.0);
        }
        let is_key = matches!(encoded.frame_type(), FrameType::IDR);
        Ok((encoded.to_vec().into(), if is_key { Dependency::Key } else { Dependency::Previous }))
    }
}

impl std::fmt::Debug for Encoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Encoder").field("budget", &self.budget).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::h264::Decoder;
    use crate::source::scene;

    #[test]
    fn it_follows_every_change_of_bitrate_within_a_second_and_with_no_key_frame() {
        let (size, rate) = (Resolution { width: 320, height: 180 }, "60".parse().unwrap());
        let mut encoder = Encoder::new(size, rate, Bitrate::from_bps(2_000_000)).unwrap();
        let (mut frames, mut decoder) =
            ((0..).zip(scene::pictures(size, rate)), Decoder::new().unwrap());
        for kbps in [300, 1500, 400, 100, 50, 1000, 800, 150] {
            let target = Bitrate::from_bps(kbps * 1000);
            let sizes = frames.by_ref().take(120).map(|(n, picture)| {
                let captured = Timestamp::default() + rate.time_of(n);
                let (payload, dependency) =
                    encoder.encode(&picture, captured, false, target).unwrap()?;
                assert_eq!(dependency == Dependency::Key, n == 0);
                assert!(decoder.decode(&payload).unwrap().is_some());
                Some(payload.len())
            });
            let sizes: Vec<_> = sizes.collect();
            let [first, second] = [&sizes[..60], &sizes[60..]]
                .map(|it| it.iter().flatten().sum::<usize>() as f64 * 8.0 / target.bps() as f64);
            let skipped = sizes.iter().filter(|it| it.is_none()).count();
            println!("{kbps} kbit/s: {first:.2} and {second:.2} of it, {skipped} skipped");
            assert!(first < 1.3 && (0.9..1.1).contains(&second));
            // Below that, even the coarsest pictures are too large.
            assert_eq!(skipped == 0, kbps >= 100);
        }
    }
}
