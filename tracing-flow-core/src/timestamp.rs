use std::ops::{Add, AddAssign, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// A moment on one host's monotonic clock: on Unix, nanoseconds of `CLOCK_MONOTONIC`.
///
/// Arithmetic saturates, so no timestamp from a peer or a file can cause a panic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

/// An `Instant` and the same moment as a timestamp.
static ANCHOR: LazyLock<(Instant, Timestamp)> = LazyLock::new(|| {
    #[cfg(unix)]
    {
        // The thread may be descheduled between two readings, so take the tightest of a few.
        let brackets = (0..8).map(|_| (Timestamp::now(), Instant::now(), Timestamp::now()));
        let tightest = brackets.min_by_key(|&(before, _, after)| after - before);
        let (before, instant, after) = tightest.expect("there are eight");
        (instant, before + (after - before) / 2)
    }
    #[cfg(not(unix))]
    (Instant::now(), Timestamp(0))
});

impl Timestamp {
    /// Earlier than any other.
    pub const MIN: Self = Self(i64::MIN);

    /// Later than any other.
    pub const MAX: Self = Self(i64::MAX);

    /// The present moment.
    #[inline]
    pub fn now() -> Self {
        #[cfg(unix)]
        {
            let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
            Self(time.tv_sec * 1_000_000_000 + time.tv_nsec)
        }
        #[cfg(not(unix))]
        Instant::now().into()
    }

    /// A raw reading of `CLOCK_MONOTONIC`, as V4L2, DRM and Android hand out.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// The raw reading.
    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// Nanoseconds since `other`: negative if that comes later.
    pub const fn nanos_since(self, other: Self) -> i64 {
        self.0.saturating_sub(other.0)
    }

    /// This moment moved by `nanos`, in either direction.
    pub const fn shifted(self, nanos: i64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    /// Blocks the thread until this moment.
    pub fn sleep_until(self) {
        std::thread::sleep(self - Self::now());
    }

    /// What to add to a timestamp for Unix nanoseconds, by the wall clock as it stands.
    #[doc(hidden)]
    pub fn unix_offset() -> i64 {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        nanos(unix).saturating_sub(Self::now().0)
    }
}

/// `span` in nanoseconds, saturating.
#[inline]
pub fn nanos(span: Duration) -> i64 {
    span.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// So many `nanos`, or none if they are negative.
#[inline]
pub fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.max(0) as u64)
}

impl From<Instant> for Timestamp {
    fn from(instant: Instant) -> Self {
        let (anchor, at) = *ANCHOR;
        at + instant.saturating_duration_since(anchor) - anchor.saturating_duration_since(instant)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        self.shifted(nanos(span))
    }
}

impl AddAssign<Duration> for Timestamp {
    fn add_assign(&mut self, span: Duration) {
        *self = *self + span;
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, span: Duration) -> Self {
        self.shifted(-nanos(span))
    }
}

/// Zero if the right-hand side comes later, as with `Instant`.
impl Sub for Timestamp {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        duration(self.nanos_since(earlier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_keep_their_distance_on_both_sides_of_the_anchor() {
        let (anchor, second) = (ANCHOR.0, Duration::from_secs(1));
        let span = Timestamp::from(anchor + second) - Timestamp::from(anchor - second);
        assert_eq!(span, 2 * second);
    }

    #[test]
    fn arithmetic_saturates() {
        assert_eq!(Timestamp::MAX + Duration::MAX, Timestamp::MAX);
        assert_eq!(Timestamp::MIN - Timestamp::MAX, Duration::ZERO);
        assert_eq!(Timestamp::MAX.nanos_since(Timestamp::MIN), i64::MAX);
    }
}
