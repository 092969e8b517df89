//! One frame's time on screen, against the time that it should have had.

use std::ops::Range;
use std::time::Duration;

use tracing_flow::{StreamKey, Timestamp};

use super::schedule::{Rates, Schedule};
use crate::units::overlap;

/// An interval this near a whole number of refreshes is that number.
const WHOLE_WITHIN: f64 = 0.02;

const MILLISECOND: Duration = Duration::from_millis(1);

/// Scatter in playout times passes for no delay up to this: half a refresh at 60 Hz.
const MAX_JITTER: Duration = Duration::from_millis(8);

/// Playout times are taken for whole milliseconds once this many in a row have been.
const COARSE_RUN: u32 = 16;

/// The frame that is on screen, and what has been seen since.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OnScreen {
    pub(crate) stream: StreamKey,
    pub(crate) frame: Option<u64>,
    pub(crate) captured: Timestamp,
    pub(crate) played: Timestamp,
    /// When the first and the last frame were captured that followed it and were never shown.
    pub(crate) unshown: Option<(Timestamp, Timestamp)>,
    /// Whether one of those may well have been, as the receiver's events of it are missing.
    pub(crate) is_in_doubt: bool,
}

/// Tells whether playout times come in whole milliseconds, as those of Cast's event log do.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Resolution {
    until_coarse: u32,
}

impl Resolution {
    pub(crate) fn add(&mut self, duration: Duration) {
        // Mapping such times onto another clock moves them by a few microseconds.
        let whole = !(5_000..995_000).contains(&(duration.subsec_nanos() % 1_000_000));
        self.until_coarse = if whole { self.until_coarse.saturating_sub(1) } else { COARSE_RUN };
    }

    /// How far past `interval` a presentation may run where there are no refreshes to round to.
    fn tolerance(self, interval: Duration) -> Duration {
        let fps = interval.as_secs_f64().recip();
        // Up to 1/(fps - 1), which grows without bound towards one frame a second.
        let fine = interval.div_f64((fps - 1.0).max(1.0));
        if self.until_coarse == 0 { fine.max(2 * MILLISECOND) } else { fine }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Presentation {
    pub(crate) during: Range<Timestamp>,
    pub(crate) rates: Rates,
    /// Its extent on the running clock, in whole refreshes where those are known.
    running: Range<Timestamp>,
    /// The part of that in which a variable-rate source had nothing new to show.
    pub(crate) idle: Duration,
    pub(crate) delay: Duration,
}

impl Presentation {
    /// Judges the time from `shown` until `end`. `next` is when the frame that ended it was
    /// captured, if one has. `None` if the stream's rate is not known.
    pub(crate) fn judge(
        shown: &OnScreen,
        end: Timestamp,
        next: Option<Timestamp>,
        schedule: &Schedule,
        resolution: Resolution,
    ) -> Option<Self> {
        let during = shown.played..end.max(shown.played);
        let following = shown.unshown.map(|(first, _)| first).or(next);
        let captures = shown.captured..following.unwrap_or(shown.captured);
        let gap = schedule.running(captures.end) - schedule.running(captures.start);
        let rates = rates_for(shown, gap, schedule)?;

        // A pause at the source reaches the screen a latency later than it was announced.
        let paused = schedule.paused_during(&during);
        let paused_at_source = schedule.paused_during(&captures);
        let end = schedule.running(during.end);
        let start =
            end.min(schedule.running(during.start) + paused_at_source.saturating_sub(paused));

        let usual = expected(rates.interval, rates.refresh, shown.unshown.is_some(), true);
        let expected = match rates.variable {
            true if following.is_none() => usual.max(end - start),
            true => usual.max(expected(gap, rates.refresh, shown.unshown.is_some(), false)),
            false => usual,
        };
        let (length, mut tolerance) = match rates.refresh {
            Some(period) => {
                (refreshes(period, (end - start).div_duration_f64(period).round()), period / 2)
            }
            None => {
                let jitter = schedule.jitter().min(MAX_JITTER).min(rates.interval / 2);
                (end - start, resolution.tolerance(rates.interval).max(jitter))
            }
        };
        // Playback resumes at any phase of a frame.
        if !paused.max(paused_at_source).is_zero() {
            tolerance += usual;
        }
        let delay = if length > expected + tolerance { length - expected } else { Duration::ZERO };
        let idle = (expected - usual).min(length);
        Some(Self { during, rates, running: start..start + length, idle, delay })
    }

    pub(crate) fn is_delayed(&self) -> bool {
        !self.delay.is_zero()
    }

    /// Its length without pauses and idle time.
    pub(crate) fn length(&self) -> Duration {
        (self.running.end - self.running.start).saturating_sub(self.idle)
    }

    /// The part past its expected duration, on the running clock.
    pub(crate) fn late(&self) -> Range<Timestamp> {
        self.running.end - self.delay..self.running.end
    }

    /// When the next frame should have come.
    pub(crate) fn late_from(&self) -> Timestamp {
        self.during.start.max(self.during.end - self.delay)
    }

    /// A stretch of time that holds all of it, though rounding has lengthened it.
    pub(crate) fn reach(&self) -> Range<Timestamp> {
        self.during.start..self.during.end + self.rates.refresh.unwrap_or_default() / 2
    }

    /// How much of it, of its busy part and of its late part lies within `range`.
    pub(crate) fn within(&self, range: &Range<Timestamp>, schedule: &Schedule) -> [Duration; 3] {
        let (range, busy) = (schedule.running_range(range), self.running.start + self.idle);
        [self.running.clone(), busy..self.running.end, self.late()].map(|it| overlap(&it, &range))
    }
}

/// The rates as `shown` went up, unless it is among the last frames of an earlier frame rate.
fn rates_for(shown: &OnScreen, gap: Duration, schedule: &Schedule) -> Option<Rates> {
    let (now, then) = (schedule.rates(shown.played)?, schedule.rates(shown.captured)?.interval);
    let fits = |interval: Duration| gap.abs_diff(interval) < interval / 4;
    Some(if fits(then) && !fits(now.interval) { Rates { interval: then, ..now } } else { now })
}

/// `interval` in whole refreshes. The tolerance is relative for a `steady` rate. For a gap it is
/// not, as 2% of a long gap is more than a refresh.
fn expected(interval: Duration, refresh: Option<Duration>, lost: bool, steady: bool) -> Duration {
    let Some(period) = refresh else { return interval };
    let exact = interval.div_duration_f64(period);
    let tolerance = WHOLE_WITHIN * if steady { exact.round() } else { 1.0 };
    let count = match (exact - exact.round()).abs() <= tolerance {
        true => exact.round(),
        false if lost => exact.floor(),
        false => exact.ceil(),
    };
    refreshes(period, count.max(1.0))
}

fn refreshes(period: Duration, count: f64) -> Duration {
    period.saturating_mul(count as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_become_whole_refreshes() {
        let period = Duration::from_secs(1) / 60;
        let count = |fps: f64, lost| {
            let interval = Duration::from_secs_f64(fps.recip());
            expected(interval, Some(period), lost, true).div_duration_f64(period)
        };
        let rates = [120.0, 60.0, 59.94, 50.0, 30.0, 29.97, 24.0];
        assert_eq!(rates.map(|fps| count(fps, false)), [1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 3.0]);
        assert_eq!(rates.map(|fps| count(fps, true)), [1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 2.0]);
    }
}
