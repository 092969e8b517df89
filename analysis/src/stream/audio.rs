//! Gaps in sound, and how far it is from the picture.

use std::collections::VecDeque;
use std::time::Duration;

use tracing_flow::{Timeline, Timestamp};

use super::presentation::Presentation;
use crate::distribution::Samples;
use crate::report::Audio;
use crate::units::{millis, seconds};

/// Sound and picture that were captured this near each other are compared.
const TOGETHER: Duration = Duration::from_millis(30);

/// The most frames of one stream that wait for the other's.
const MAX_UNPAIRED: usize = 4096;

#[derive(Debug, Clone, Default)]
pub(crate) struct AudioMeter {
    heard: bool,
    gaps: u64,
    silent: Duration,
    longest: Duration,
    skew: Samples,
    /// When frames were captured, and their latency in milliseconds: sound, then picture.
    unpaired: [VecDeque<(Timestamp, f64)>; 2],
}

impl AudioMeter {
    /// Whether sound ran dry. A device's buffer covers less, and a missing frame is twice as much.
    pub(crate) fn is_gap(heard: &Presentation) -> bool {
        heard.delay > heard.rates.interval / 2
    }

    /// Takes the time from one frame's sound to the next's, of which `late` is to be reported.
    pub(crate) fn add(&mut self, heard: &Presentation, late: Duration) {
        self.heard = true;
        if Self::is_gap(heard) && !late.is_zero() {
            self.gaps += 1;
            self.silent += late;
            self.longest = self.longest.max(late);
        }
    }

    /// Takes a frame of this stream, or of the video that goes with it.
    pub(crate) fn pair(&mut self, frame: &Timeline, is_video: bool) {
        let Some(latency) = frame.latency() else { return };
        let queue = &mut self.unpaired[usize::from(is_video)];
        queue.push_back((frame.begin(), millis(latency)));
        queue.drain(..queue.len().saturating_sub(MAX_UNPAIRED));
        let [sounds, pictures] = &mut self.unpaired;
        while let (Some(&sound), Some(&picture)) = (sounds.front(), pictures.front()) {
            if sound.0 < picture.0 {
                sounds.pop_front();
                continue;
            }
            if sound.0 - picture.0 <= TOGETHER {
                self.skew.add(sound.1 - picture.1);
            }
            pictures.pop_front();
        }
    }

    pub(crate) fn report(&self) -> Option<Audio> {
        self.heard.then(|| Audio {
            gaps: self.gaps,
            gaps_s: seconds(self.silent),
            longest_gap_s: seconds(self.longest),
            skew_ms: self.skew.spread(),
        })
    }
}
