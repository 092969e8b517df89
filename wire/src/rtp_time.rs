use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::RateError;

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// A position on a stream's media clock, in ticks of its [`TimeBase`]. Only 32 bits travel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RtpTime(i64);

impl RtpTime {
    /// The position this many ticks from the stream's origin.
    pub const fn new(ticks: i64) -> Self {
        Self(ticks)
    }

    /// Ticks since the stream's origin.
    pub const fn ticks(self) -> i64 {
        self.0
    }

    /// The bits that travel.
    pub const fn low_bits(self) -> u32 {
        self.0 as u32
    }

    /// The position nearest to this one that ends in `low_bits`.
    pub fn nearest(self, low_bits: u32) -> Self {
        Self(crate::expand(low_bits, 32, self.0))
    }
}

/// The rate of a stream's media clock, written `1/90000` in an OFFER.
#[derive(Debug, Clone, Copy, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct TimeBase(NonZeroU32);

impl TimeBase {
    /// 90 kHz, which all Cast video uses.
    pub const VIDEO: Self = Self(NonZeroU32::new(90_000).unwrap());

    /// 48 kHz, the rate of Opus.
    pub const OPUS: Self = Self(NonZeroU32::new(48_000).unwrap());

    /// A clock with this many ticks in a second. For audio that is the sample rate.
    pub const fn from_hz(hz: NonZeroU32) -> Self {
        Self(hz)
    }

    /// Ticks in a second.
    pub const fn hz(self) -> u32 {
        self.0.get()
    }

    /// The position `nanos` after `origin`, to the nearest tick.
    pub fn advance(self, origin: RtpTime, nanos: i64) -> RtpTime {
        let scaled = i128::from(nanos) * i128::from(self.hz()) + NANOS_PER_SECOND / 2;
        RtpTime(origin.0.wrapping_add(scaled.div_euclid(NANOS_PER_SECOND) as i64))
    }

    /// Nanoseconds from `origin` to `time`: negative if `time` comes first.
    pub fn nanos_between(self, origin: RtpTime, time: RtpTime) -> i64 {
        let ticks = i128::from(time.0) - i128::from(origin.0);
        (ticks * NANOS_PER_SECOND / i128::from(self.hz())) as i64
    }
}

impl fmt::Display for TimeBase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1/{}", self.0)
    }
}

impl FromStr for TimeBase {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let hz = text.strip_prefix("1/").and_then(|hz| hz.parse().ok());
        hz.map(Self).ok_or_else(|| RateError::TimeBase(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_across_the_wrap_in_both_directions() {
        let (before, after) = (RtpTime::new((1 << 32) - 10), RtpTime::new((1 << 32) + 10));
        assert_eq!(before.nearest(after.low_bits()), after);
        assert_eq!(after.nearest(before.low_bits()), before);
    }

    #[test]
    fn converts_to_the_nearest_tick() {
        let origin = RtpTime::new(100);
        assert_eq!(TimeBase::VIDEO.advance(origin, 16_666_666), RtpTime::new(1600));
        assert_eq!(TimeBase::VIDEO.advance(origin, -16_666_666), RtpTime::new(-1400));
        assert_eq!(TimeBase::OPUS.nanos_between(origin, RtpTime::new(-380)), -10_000_000);
    }

    #[test]
    fn a_time_base_is_one_over_a_rate() {
        assert_eq!("1/90000".parse(), Ok(TimeBase::VIDEO));
        for wrong in ["90000", "1/0", "2/90000", ""] {
            assert!(wrong.parse::<TimeBase>().is_err(), "{wrong}");
        }
    }
}
