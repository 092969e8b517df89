//! Latency and frames delay over time, in a fixed number of bins however long the stream runs.

use std::time::Duration;

use tracing_flow::Timestamp;

use crate::stages::Journey;

/// Bins merge in pairs once there would be more than this.
const MAX_BINS: usize = 400;

/// Doubles to whole seconds.
const FIRST_WIDTH: Duration = Duration::from_micros(15_625);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Bin {
    pub(crate) frames: u64,
    /// Milliseconds that those frames spent in each stage of their critical paths, by its place.
    pub(crate) stages: Vec<f64>,
    /// The latency of the slowest, in milliseconds.
    pub(crate) slowest: f64,
    /// The frames delay of the waits that began in it.
    pub(crate) delay: Duration,
}

impl Bin {
    fn spend(&mut self, stage: usize, millis: f64) {
        self.stages.resize(self.stages.len().max(stage + 1), 0.0);
        self.stages[stage] += millis;
    }

    fn merged(pair: &[Self]) -> Self {
        pair.iter().fold(Self::default(), |mut sum, bin| {
            bin.stages.iter().enumerate().for_each(|(stage, millis)| sum.spend(stage, *millis));
            let (frames, delay) = (sum.frames + bin.frames, sum.delay + bin.delay);
            Self { frames, delay, slowest: sum.slowest.max(bin.slowest), ..sum }
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Series {
    pub(crate) start: Timestamp,
    pub(crate) width: Duration,
    pub(crate) bins: Vec<Bin>,
}

impl Series {
    pub(crate) fn new(start: Timestamp) -> Self {
        Self { start, width: FIRST_WIDTH, bins: Vec::new() }
    }

    /// The place of the bin that holds `at`, which exists from then on.
    fn reach(&mut self, at: Timestamp) -> usize {
        loop {
            let place = (at - self.start).div_duration_f64(self.width) as usize;
            if place < MAX_BINS {
                self.bins.resize_with(self.bins.len().max(place + 1), Bin::default);
                return place;
            }
            self.bins = self.bins.chunks(2).map(Bin::merged).collect();
            self.width *= 2;
        }
    }

    pub(crate) fn add_frame(&mut self, captured: Timestamp, journey: &Journey) {
        let place = self.reach(captured);
        let bin = &mut self.bins[place];
        bin.frames += 1;
        journey.path_back().for_each(|it| bin.spend(it.stage, it.critical.unwrap_or(0.0)));
        bin.slowest = bin.slowest.max(journey.path_back().filter_map(|it| it.critical).sum());
    }

    pub(crate) fn add_delay(&mut self, began: Timestamp, delay: Duration) {
        let place = self.reach(began);
        self.bins[place].delay += delay;
    }
}
