//! What a receiver can play, and a stream cut down to that.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use serde_with::{DefaultOnError, DurationMilliSeconds, serde_as, skip_serializing_none};

use crate::{Bitrate, FrameRate, MediaKind, Resolution, StreamOffer};

/// What a receiver can play.
#[serde_as]
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Constraints {
    /// Its limits for audio.
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub audio: Option<StreamLimits>,
    /// Its limits for video.
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub video: Option<StreamLimits>,
}

impl Constraints {
    pub(super) fn of(&self, kind: MediaKind) -> Option<&StreamLimits> {
        match kind {
            MediaKind::Audio => self.audio.as_ref(),
            MediaKind::Video => self.video.as_ref(),
        }
    }
}

/// libcast rejects an ANSWER whose constraints lack any of these, so each limit that is not set
/// is written as one that no stream reaches.
impl Serialize for Constraints {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut audio = self.audio.clone().unwrap_or_default();
        let mut video = self.video.clone().unwrap_or_default();
        for limits in [&mut audio, &mut video] {
            limits.max_bit_rate.get_or_insert(Bitrate::from_bps(i32::MAX as u64));
        }
        audio.max_channels.get_or_insert(u8::MAX);
        audio.max_sample_rate.get_or_insert(384_000);
        video.max_pixels_per_second.get_or_insert(1e12);
        let unlimited = Dimensions { width: 32_768, height: 32_768, frame_rate: None };
        let rate = &mut video.max_dimensions.get_or_insert(unlimited).frame_rate;
        *rate = rate.or(FrameRate::new(1000, 1).ok());
        to.collect_map([("audio", audio), ("video", video)])
    }
}

/// A receiver's limits for one kind of stream. One that is zero or unreadable is no limit.
#[serde_as]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct StreamLimits {
    /// The highest bitrate.
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub max_bit_rate: Option<Bitrate>,
    /// The longest playout delay.
    #[serde_as(as = "DefaultOnError<Option<DurationMilliSeconds>>")]
    pub max_delay: Option<Duration>,
    /// The most audio channels.
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub max_channels: Option<u8>,
    /// The highest audio sample rate, in hertz. A sender that offered more has to resample.
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub max_sample_rate: Option<u32>,
    /// The most pixels that it decodes in a second.
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub max_pixels_per_second: Option<f64>,
    #[serde_as(deserialize_as = "DefaultOnError")]
    max_dimensions: Option<Dimensions>,
}

#[serde_as]
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Dimensions {
    width: u32,
    height: u32,
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    frame_rate: Option<FrameRate>,
}

impl StreamLimits {
    /// Sets the largest picture and the highest frame rate.
    pub fn set_max_dimensions(&mut self, size: Resolution, frame_rate: FrameRate) {
        let Resolution { width, height } = size;
        self.max_dimensions = Some(Dimensions { width, height, frame_rate: Some(frame_rate) });
    }

    /// Lowers whatever `stream` has too much of.
    pub(super) fn apply(&self, stream: &mut StreamOffer) {
        if let Some(most) = self.max_bit_rate.filter(|most| most.bps() > 0) {
            stream.max_bit_rate = Some(stream.bitrate().map_or(most, |rate| rate.min(most)));
        }
        if let Some(most) = self.max_channels.filter(|&most| most > 0) {
            stream.channels = stream.channels.map(|channels| channels.min(most));
        }
        if let Some(most) = self.max_dimensions.and_then(|most| most.frame_rate) {
            let lower = stream.frame_rate.filter(|rate| rate.hz() <= most.hz());
            stream.frame_rate = lower.or(Some(most));
        }
        for size in &mut stream.resolutions {
            *size = self.fit(*size, stream.frame_rate);
        }
    }

    /// `size` if it is allowed. Otherwise the largest of its shape that is, with even sides.
    fn fit(&self, size: Resolution, rate: Option<FrameRate>) -> Resolution {
        let (width, height) = (f64::from(size.width), f64::from(size.height));
        let sides = self.max_dimensions.into_iter();
        let sides =
            sides.flat_map(|it| [f64::from(it.width) / width, f64::from(it.height) / height]);
        let pixels = self.max_pixels_per_second.zip(rate);
        let area = pixels.map(|(most, rate)| (most / (width * height * rate.hz())).sqrt());
        let scale = sides.chain(area).filter(|&scale| scale > 0.0).fold(1.0, f64::min);
        // The nudge keeps a side that should come out whole from being rounded down.
        let even = |side: f64| ((side * scale + 1e-6) as u32 & !1).max(2);
        if scale < 1.0 { Resolution { width: even(width), height: even(height) } } else { size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(limits: &str) -> String {
        let mut stream = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
        stream.resolutions.push(Resolution { width: 1920, height: 1080 });
        serde_json::from_str::<StreamLimits>(limits).unwrap().apply(&mut stream);
        let (rate, bitrate) = (stream.frame_rate.unwrap().hz(), stream.bitrate().unwrap().bps());
        format!("{} {rate} {bitrate}", stream.resolutions[0])
    }

    #[test]
    fn a_stream_is_cut_down_and_keeps_its_shape() {
        let small = r#"{"maxDimensions": {"width": 1280, "height": 800, "frameRate": "30"}}"#;
        assert_eq!(within(small), "1280x720 30 8000000");
        let slow = r#"{"maxPixelsPerSecond": 31104000, "maxBitRate": 5000000}"#;
        assert_eq!(within(slow), "960x540 60 5000000");
    }

    #[test]
    fn every_limit_that_libcast_requires_is_written() {
        let mut video = StreamLimits::default();
        video.set_max_dimensions(Resolution { width: 1280, height: 800 }, "30".parse().unwrap());
        let json = serde_json::to_value(Constraints { audio: None, video: Some(video) }).unwrap();
        let keys = |kind: &str| Vec::from_iter(json[kind].as_object().unwrap().keys().cloned());
        assert_eq!(keys("audio"), ["maxBitRate", "maxChannels", "maxSampleRate"]);
        assert_eq!(keys("video"), ["maxBitRate", "maxDimensions", "maxPixelsPerSecond"]);
        assert_eq!(within(&json["video"].to_string()), "1280x720 30 8000000");
        let unlimited = serde_json::to_value(Constraints::default()).unwrap();
        assert_eq!(within(&unlimited["video"].to_string()), "1920x1080 60 8000000");
    }

    #[test]
    fn limits_that_are_generous_empty_or_zero_change_nothing() {
        for limits in [
            r#"{"maxDimensions": {"width": 3840, "height": 2160, "frameRate": "120"}}"#,
            r#"{"maxDimensions": "", "maxBitRate": "", "maxPixelsPerSecond": ""}"#,
            r#"{"maxDimensions": {"width": 0, "height": 0}, "maxBitRate": 0}"#,
        ] {
            assert_eq!(within(limits), "1920x1080 60 8000000");
        }
    }
}
