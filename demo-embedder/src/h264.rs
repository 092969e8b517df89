use std::time::Duration;

use bytes::Bytes;
use castflow_link::Timestamp;
use castflow_sender::Dependency;
use castflow_wire::{Bitrate, FrameRate};
use openh264::OpenH264API;
use openh264::encoder::{
    self, BitRate, Complexity, EncoderConfig, FrameType, QpRange, RateControlMode,
};

use crate::{Error, Picture};

/// An H.264 encoder that follows the bitrate it is advised of.
///
/// The safe API of `openh264` fixes the bitrate at the start, so each change means a new encoder
/// and a key frame. That is worth it only for large changes. An encoder that can be retuned should
/// simply follow every one.
pub(crate) struct Encoder {
    frame_rate: FrameRate,
    running: Option<Running>,
}

struct Running {
    encoder: encoder::Encoder,
    bitrate: Bitrate,
    since: Timestamp,
}

impl Encoder {
    pub(crate) fn new(frame_rate: FrameRate) -> Self {
        Self { frame_rate, running: None }
    }

    /// Encodes `picture` at about `target`, as a key frame if `key` or if the encoder sees fit.
    /// It skips a picture when it is half a second's worth of bits over.
    pub(crate) fn encode(
        &mut self,
        picture: &Picture,
        captured: Timestamp,
        key: bool,
        target: Bitrate,
    ) -> Result<Option<(Bytes, Dependency)>, Error> {
        // A key frame that is needed anyway makes the change free.
        let kept =
            self.running.take().filter(|it| !key && suits(it.bitrate, target, captured - it.since));
        let running = self.running.insert(match kept {
            Some(running) => running,
            None => Running { encoder: self.start(target)?, bitrate: target, since: captured },
        });
        let time = openh264::Timestamp::from_millis((captured - running.since).as_millis() as u64);
        let encoded = running.encoder.encode_at(picture, time)?;
        Ok(match encoded.frame_type() {
            FrameType::Skip | FrameType::Invalid => None,
            FrameType::IDR => Some((encoded.to_vec().into(), Dependency::Key)),
            _ => Some((encoded.to_vec().into(), Dependency::Previous)),
        })
    }

    fn start(&self, bitrate: Bitrate) -> Result<encoder::Encoder, Error> {
        tracing::info!(bitrate_bps = bitrate.bps(), "encoder started");
        // The highest level of H.264 that the encoder knows allows no more.
        let bitrate = BitRate::from_bps(bitrate.bps().clamp(1_000, 240_000_000) as u32);
        let config = EncoderConfig::new()
            .bitrate(bitrate)
            .rate_control_mode(RateControlMode::Timestamp)
            .max_frame_rate(encoder::FrameRate::from_hz(self.frame_rate.hz() as f32))
            .complexity(Complexity::Low)
            .adaptive_quantization(false)
            .qp(QpRange::new(12, 51));
        Ok(encoder::Encoder::with_api_config(OpenH264API::from_source(), config)?)
    }
}

/// Whether a `bitrate` that was set `age` ago may stay. Too much fills the path's queue, so it
/// goes quickly. Too little only costs detail, so it goes the sooner the more there is to gain.
fn suits(bitrate: Bitrate, target: Bitrate, age: Duration) -> bool {
    let (millis, ratio) = (age.as_millis(), target.bps() as f64 / bitrate.bps() as f64);
    match ratio {
        ..0.85 => millis < 200,
        1.5.. => millis < 500,
        1.1.. => millis < 3000,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use castflow_wire::Resolution;

    use super::*;
    use crate::source::scene;

    #[test]
    fn the_stream_comes_out_near_the_advised_bitrate() {
        let (size, rate) = (Resolution { width: 320, height: 180 }, "30".parse().unwrap());
        let mut encoder = Encoder::new(rate);
        for target in [1_200_000, 300_000].map(Bitrate::from_bps) {
            let frames = (0..60).zip(scene::pictures(size, rate));
            let sizes = frames.map(|(n, it)| {
                let captured = Timestamp::default() + rate.time_of(n);
                encoder.encode(&it, captured, n == 0, target).unwrap().unwrap().0.len()
            });
            let actual = Bitrate::of(sizes.sum(), Duration::from_secs(2));
            assert!((target.scaled(0.7)..target.scaled(1.2)).contains(&actual), "{actual:?}");
        }
    }

    #[test]
    fn small_changes_are_ignored_and_falls_are_followed_first() {
        let stays = |kbps: u64, millis| {
            let [bitrate, target] = [1000, kbps].map(|kbps| Bitrate::from_bps(kbps * 1000));
            suits(bitrate, target, Duration::from_millis(millis))
        };
        assert!(stays(900, 60_000) && stays(1050, 60_000));
        assert!(!stays(500, 250) && stays(2000, 250));
        assert!(!stays(2000, 600) && stays(1200, 600) && !stays(1200, 3000));
    }
}
