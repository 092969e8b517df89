use std::time::Duration;

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// A reading of one end's clock: seconds in 32.32 fixed point.
///
/// RFC 3550 lets a clock that has no wall time count from any origin, and Cast peers use only
/// differences. So castflow sends its monotonic clock, which no wall-clock step can disturb.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NtpTime(pub u64);

impl NtpTime {
    /// The reading `nanos` after the origin, wrapped as NTP eras are.
    pub fn from_nanos(nanos: i64) -> Self {
        Self(
            (((i128::from(nanos) << 32) + NANOS_PER_SECOND / 2).div_euclid(NANOS_PER_SECOND))
                as u64,
        )
    }

    /// Nanoseconds since the origin, in the era that surrounds it.
    pub fn nanos(self) -> i64 {
        ((i128::from(self.0 as i64) * NANOS_PER_SECOND + (1 << 31)) >> 32) as i64
    }

    /// Nanoseconds since `earlier`, across a wrap too.
    pub fn nanos_since(self, earlier: Self) -> i64 {
        Self(self.0.wrapping_sub(earlier.0)).nanos()
    }

    /// The middle 32 bits, by which a report is echoed.
    pub fn short(self) -> ShortTime {
        ShortTime((self.0 >> 16) as u32)
    }
}

/// Seconds in 16.16 fixed point, as in RTCP's LSR and DLSR fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShortTime(pub u32);

impl ShortTime {
    /// The span from `earlier` to this, or `None` if `earlier` comes later.
    pub fn since(self, earlier: Self) -> Option<Duration> {
        let span = self.0.wrapping_sub(earlier.0);
        (span < 1 << 31).then(|| Self(span).into())
    }
}

impl From<Duration> for ShortTime {
    fn from(span: Duration) -> Self {
        Self(((span.as_nanos() << 16) / NANOS_PER_SECOND as u128).try_into().unwrap_or(u32::MAX))
    }
}

impl From<ShortTime> for Duration {
    fn from(span: ShortTime) -> Self {
        Self::from_nanos((u64::from(span.0) * NANOS_PER_SECOND as u64) >> 16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nanoseconds_survive_the_round_trip() {
        for nanos in [0, 1, -1, 999_999_999, 86_400_123_456_789, -5_000_000_001] {
            assert_eq!(NtpTime::from_nanos(nanos).nanos(), nanos);
        }
        assert_eq!(NtpTime::from_nanos(1_500_000_000), NtpTime(0x1_8000_0000));
    }

    #[test]
    fn spans_cross_a_wrap() {
        assert_eq!(NtpTime(1 << 31).nanos_since(NtpTime(u64::MAX << 31)), 1_000_000_000);
        let second = Some(Duration::from_secs(1));
        assert_eq!(ShortTime(0x8000).since(ShortTime(0xffff_8000)), second);
        assert_eq!(ShortTime(1).since(ShortTime(2)), None);
    }
}
