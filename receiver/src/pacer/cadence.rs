use std::time::Duration;

use tracing_flow_core::Timestamp;

use super::refresh_clock::RefreshClock;

/// How far frames are held back to keep them clear of a refresh, at most. With a refresh of
/// 60 Hz on top, the picture is still within 20 ms of its sound.
const CLEARANCE: Duration = Duration::from_micros(2500);

/// Evened-out times fall back to the frames' own by one part in this many of the interval.
const RELAX: u32 = 128;

/// Picks refreshes so that jitter in playout times does not make frames flap between two.
#[derive(Debug, Default)]
pub(super) struct Cadence {
    /// The previous frame's evened-out time.
    previous: Option<Timestamp>,
    /// Whether frames are being held back by the clearance.
    held_back: bool,
    /// How far after a refresh the last frame fell that fell near one, in nanoseconds.
    near_miss: Option<i64>,
}

impl Cadence {
    pub(super) fn refresh_for(
        &mut self,
        due: Timestamp,
        interval: Option<Duration>,
        clock: &RefreshClock,
    ) -> Timestamp {
        let clearance = CLEARANCE.min(clock.period() / 6);
        if self.previous.is_none() {
            // Before anything is on the screen, getting clear of a refresh costs nothing.
            self.held_back = clock.offset(due).unsigned_abs() < clearance.as_nanos() as u64 / 2;
        }
        let due = interval.map_or(due, |interval| self.even_out(due, interval));
        self.previous = Some(due);
        let shifted = |held_back: bool| due + clearance * held_back.into();
        let (offset, near) = (clock.offset(shifted(self.held_back)), clearance.as_nanos() as u64);
        // Frames have just moved across a refresh, and jitter would take them back and forth.
        // Moving them all by the clearance, whichever way they can go, gets them away from it.
        let crossed = |before: i64| (before > 0) != (offset > 0) && before.abs_diff(offset) < near;
        if self.near_miss.is_some_and(crossed) {
            self.held_back = !self.held_back;
            self.near_miss = Some(clock.offset(shifted(self.held_back)));
        } else if offset.unsigned_abs() < near {
            self.near_miss = Some(offset);
        }
        clock.at_or_after(shifted(self.held_back))
    }

    /// Follows the latest of the frames' times, on the grid of their interval.
    fn even_out(&self, due: Timestamp, interval: Duration) -> Timestamp {
        let on_grid = self.previous.map(|previous| {
            let frames = ((due - previous).div_duration_f64(interval) + 0.6).min(1000.0) as u32;
            previous + (interval - interval / RELAX) * frames
        });
        // A time that is further off the grid is no jitter: the playout delay has changed.
        on_grid.filter(|&it| it - due < interval / 4).map_or(due, |it| it.max(due))
    }
}
