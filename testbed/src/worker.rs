use std::collections::VecDeque;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tracing_flow::Timestamp;

use crate::{Scenario, Stage, Stall, at};

/// A stage with a thread of its own, which works on one frame at a time, in true time.
#[derive(Debug)]
pub(crate) struct Worker<T> {
    pub(crate) cost: Duration,
    jitter: f64,
    stalls: Vec<Stall>,
    random: Xoshiro256PlusPlus,
    pub(crate) waiting: VecDeque<T>,
    busy: Option<Job<T>>,
}

#[derive(Debug)]
pub(crate) struct Job<T> {
    pub(crate) frame: T,
    pub(crate) began: Timestamp,
    pub(crate) ends: Timestamp,
}

impl<T> Worker<T> {
    pub(crate) fn new(scenario: &Scenario, stage: Stage, cost: Duration) -> Self {
        Self {
            cost,
            jitter: scenario.costs.jitter,
            stalls: scenario.stalls.iter().filter(|stall| stall.stage == stage).copied().collect(),
            random: Xoshiro256PlusPlus::seed_from_u64(scenario.seed ^ (stage as u64 + 1) << 40),
            waiting: VecDeque::new(),
            busy: None,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.busy.is_none()
    }

    pub(crate) fn begin(&mut self, now: Timestamp, frame: T) {
        let stalls = self.stalls.extract_if(.., |stall| at(stall.at) <= now);
        let stalled: Duration = stalls.map(|stall| stall.length).sum();
        let cost = self.cost.mul_f64(1.0 + self.jitter * self.random.random_range(-1.0..1.0));
        self.busy = Some(Job { frame, began: now, ends: now + cost + stalled });
    }

    /// The frame that has waited longest, if there is time for it now.
    pub(crate) fn next_waiting(&mut self) -> Option<T> {
        self.busy.is_none().then(|| self.waiting.pop_front())?
    }

    pub(crate) fn finished(&mut self, now: Timestamp) -> Option<Job<T>> {
        self.busy.take_if(|job| job.ends <= now)
    }

    pub(crate) fn busy_until(&self) -> Option<Timestamp> {
        self.busy.as_ref().map(|job| job.ends)
    }
}
