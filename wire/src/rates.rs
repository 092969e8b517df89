use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Why a text is not a rate.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RateError {
    /// Not a [`Bitrate`].
    #[error("{0:?} is not a bitrate from 1k to 100G, such as 8000000, 800k or 8M")]
    Bitrate(String),
    /// Not a [`FrameRate`].
    #[error("{0:?} is not a rate from 0.01 to 1000 a second, such as 60, 59.94 or 60000/1001")]
    FrameRate(String),
    /// Not a [`TimeBase`](crate::TimeBase).
    #[error("{0:?} is not a time base such as 1/90000")]
    TimeBase(String),
}

/// Bits per second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bitrate(u64);

impl Bitrate {
    /// This many bits per second.
    pub const fn from_bps(bps: u64) -> Self {
        Self(bps)
    }

    /// The rate that carries `bytes` in `span`.
    pub fn of(bytes: usize, span: Duration) -> Self {
        Self((bytes as f64 * 8.0 / span.as_secs_f64()) as u64)
    }

    /// Bits per second.
    pub const fn bps(self) -> u64 {
        self.0
    }

    /// How many bytes pass in `span`.
    pub fn bytes_in(self, span: Duration) -> usize {
        (self.0 as f64 / 8.0 * span.as_secs_f64()).round() as usize
    }

    /// How long `bytes` take to pass.
    pub fn time_for(self, bytes: usize) -> Duration {
        Duration::from_nanos((bytes as f64 * 8e9 / self.0.max(1) as f64) as u64)
    }

    /// This rate times `factor`.
    pub fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }
}

impl FromStr for Bitrate {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let (number, unit) = [(['k', 'K'], 1e3), (['m', 'M'], 1e6), (['g', 'G'], 1e9)]
            .into_iter()
            .find_map(|(suffix, unit)| Some((text.trim().strip_suffix(suffix)?, unit)))
            .unwrap_or((text, 1.0));
        let bps = number.trim().parse().map(|number: f64| (number * unit).round());
        let bps = bps.ok().filter(|bps| (1e3..=1e11).contains(bps));
        bps.map(|bps| Self(bps as u64)).ok_or_else(|| RateError::Bitrate(text.into()))
    }
}

/// Frames, or display refreshes, per second: an exact fraction from 0.01 to 1000.
#[derive(Debug, Clone, Copy, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct FrameRate {
    frames: u32,
    seconds: u32,
}

impl FrameRate {
    /// `frames` frames in every `seconds` seconds.
    pub fn new(frames: u32, seconds: u32) -> Result<Self, RateError> {
        let rate = Self { frames, seconds };
        match (0.01..=1000.0).contains(&rate.hz()) {
            true => Ok(rate),
            false => Err(RateError::FrameRate(rate.to_string())),
        }
    }

    /// Frames per second.
    pub fn hz(self) -> f64 {
        f64::from(self.frames) / f64::from(self.seconds)
    }

    /// The time from one frame to the next.
    pub fn interval(self) -> Duration {
        self.time_of(1)
    }

    /// The time from the first frame to frame `index`, free of accumulated rounding.
    pub fn time_of(self, index: u64) -> Duration {
        let frames = u128::from(self.frames);
        let nanos = u128::from(index) * u128::from(self.seconds) * 1_000_000_000;
        Duration::from_nanos(((nanos + frames / 2) / frames) as u64)
    }
}

impl fmt::Display for FrameRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.seconds {
            1 => write!(f, "{}", self.frames),
            seconds => write!(f, "{}/{seconds}", self.frames),
        }
    }
}

impl FromStr for FrameRate {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let fraction = match text.trim().split_once('/') {
            Some((frames, seconds)) => frames.parse().ok().zip(seconds.parse().ok()),
            None => text.trim().parse().ok().map(|hz: f64| match hz.fract() {
                0.0 => (hz as u32, 1),
                _ => ((hz * 1000.0).round() as u32, 1000),
            }),
        };
        let rate = fraction.and_then(|(frames, seconds)| Self::new(frames, seconds).ok());
        rate.ok_or_else(|| RateError::FrameRate(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bitrates_read_as_people_write_them() {
        for text in ["8000000", "8M", "8m", "8000k", "0.008G", " 8 M ", "8e6"] {
            assert_eq!(text.parse(), Ok(Bitrate::from_bps(8_000_000)), "{text}");
        }
        for text in ["", "M", "8", "-1M", "fast", "NaN", "inf"] {
            assert!(text.parse::<Bitrate>().is_err(), "{text}");
        }
    }

    #[test]
    fn frame_rates_read_as_people_write_them() {
        assert_eq!("60".parse(), FrameRate::new(60, 1));
        assert_eq!("59.94".parse(), FrameRate::new(59_940, 1000));
        assert_eq!("60000/1001".parse(), FrameRate::new(60_000, 1001));
        for text in ["0", "-30", "30/0", "0/0", "1e9", "NaN", "quick"] {
            assert!(text.parse::<FrameRate>().is_err(), "{text}");
        }
    }

    #[test]
    fn frame_times_do_not_accumulate_error() {
        let rate = FrameRate::new(60_000, 1001).unwrap();
        assert_eq!(rate.time_of(60_000 * 36), Duration::from_secs(1001 * 36));
    }
}
