use std::time::Duration;

use castflow_wire::{RtpTime, TimeBase};
use tracing_flow_core::Timestamp;

use crate::Frame;

/// Where media time and capture time part by more than this, the source has jumped.
const JUMP: Duration = Duration::from_millis(200);

/// Otherwise the mapping follows by this fraction a frame, so that the jitter of capture times
/// does not reach playout.
const FOLLOW: i64 = 64;

/// Ties a stream's RTP timestamps to the sender's clock.
#[derive(Debug)]
pub(super) struct MediaClock {
    time_base: TimeBase,
    /// The moment of media time zero, known from the first frame.
    origin: Option<Timestamp>,
    latest: Option<(i64, RtpTime)>,
}

impl MediaClock {
    pub(super) fn new(time_base: TimeBase) -> Self {
        Self { time_base, origin: None, latest: None }
    }

    fn position(&self, frame: &Frame) -> i64 {
        match frame.media_time {
            Some(position) => position.as_nanos().try_into().unwrap_or(i64::MAX),
            None => frame.captured.nanos_since(self.origin.unwrap_or(frame.captured)),
        }
    }

    pub(super) fn is_in_order(&self, frame: &Frame) -> bool {
        self.latest.is_none_or(|(latest, _)| self.position(frame) >= latest)
    }

    /// The frame's timestamp. Receivers look frames up by it, so no two are the same.
    /// With it comes whether the mapping has jumped, which the receiver must hear of first.
    pub(super) fn stamp(&mut self, frame: &Frame) -> (RtpTime, bool) {
        let position = self.position(frame);
        let observed = frame.captured.shifted(-position);
        let origin = self.origin.get_or_insert(observed);
        let error = observed.nanos_since(*origin);
        let jumped = error.unsigned_abs() > JUMP.as_nanos() as u64;
        *origin = origin.shifted(if jumped { error } else { error / FOLLOW });
        let time = self.time_base.advance(RtpTime::default(), position);
        let time =
            self.latest.map_or(time, |(_, latest)| time.max(RtpTime::new(latest.ticks() + 1)));
        self.latest = Some((position, time));
        (time, jumped)
    }

    /// What the media clock reads at `now`.
    pub(super) fn at(&self, now: Timestamp) -> Option<RtpTime> {
        Some(self.time_base.advance(RtpTime::default(), now.nanos_since(self.origin?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn timestamps_rise_even_for_frames_captured_together() {
        let (mut clock, start) = (MediaClock::new(TimeBase::VIDEO), Timestamp::from_nanos(5));
        let ticks = [0, 0, 10].map(|ms| clock.stamp(&Frame::key("", start + MS * ms)).0.ticks());
        assert_eq!(ticks, [0, 1, 900]);
        assert!(!clock.is_in_order(&Frame::key("", start + MS * 9)));
    }

    #[test]
    fn media_time_is_exact_and_capture_jitter_barely_moves_the_mapping() {
        let (mut clock, start) = (MediaClock::new(TimeBase::OPUS), Timestamp::default());
        for index in 0..500 {
            let frame = Frame::key("", start + MS * (10 * index + index % 2 * 6));
            let (stamped, _) = clock.stamp(&frame.media_time(MS * 10 * index));
            assert_eq!(stamped.ticks(), i64::from(index) * 480);
        }
        let lag = 48_000 * 5 - clock.at(start + MS * 5000).unwrap().ticks();
        assert!((140..150).contains(&lag), "{lag} ticks, where the mean is 3 ms");
    }
}
