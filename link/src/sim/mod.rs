//! A seeded, faulty network on a virtual clock, for exact tests of anything that has timing.
//!
//! The test plays the embedder at both ends. It acts on the machines, and calls
//! [`Simulation::step`] to let time pass up to whatever it wants to do next.

mod bottleneck;
mod path;

use std::time::Duration;

pub use bottleneck::{Bottleneck, BottleneckStats};
pub use path::{Conditions, Path, PathStats};

use crate::{Batch, Machine, Timestamp};

/// A host's clock, against the simulation's true time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Clock {
    /// How many nanoseconds it is ahead at true time zero.
    pub offset: i64,
    /// How many millionths too fast it runs.
    pub drift_ppm: f64,
}

impl Clock {
    /// What it reads at `truth`.
    pub fn read(&self, truth: Timestamp) -> Timestamp {
        truth.shifted(self.offset).shifted((truth.nanos() as f64 * self.drift_ppm / 1e6) as i64)
    }

    /// The true time at which it has reached `reading`.
    pub fn truth(&self, reading: Timestamp) -> Timestamp {
        let elapsed = reading.nanos().saturating_sub(self.offset);
        let excess = elapsed as f64 * self.drift_ppm / (1e6 + self.drift_ppm);
        let estimate = Timestamp::from_nanos(elapsed).shifted(-excess as i64);
        // Rounding leaves the estimate at most a nanosecond or two short.
        let candidates = (0..4).map(|extra| estimate.shifted(extra));
        candidates.into_iter().find(|&truth| self.read(truth) >= reading).unwrap_or(estimate)
    }
}

/// One end of a [`Simulation`].
#[derive(Debug)]
pub struct Node<M> {
    /// What runs there.
    pub machine: M,
    /// The clock that it is given.
    pub clock: Clock,
    /// The path that its datagrams take. Its conditions can be changed at any time.
    pub path: Path,
}

impl<M: Machine> Node<M> {
    fn transmit(&mut self, now: Timestamp, batch: &mut Batch) {
        loop {
            batch.clear();
            self.machine.transmit(self.clock.read(now), batch);
            if batch.is_empty() {
                return;
            }
            batch.datagrams().iter().for_each(|datagram| self.path.send(now, datagram));
        }
    }

    fn receive(&mut self, now: Timestamp, from: &mut Path) {
        while let Some(datagram) = from.take_arrived(now) {
            self.machine.receive(self.clock.read(now), &datagram);
        }
    }

    fn next_event(&self) -> Option<Timestamp> {
        let deadline = self.machine.deadline().map(|deadline| self.clock.truth(deadline));
        deadline.into_iter().chain(self.path.next_arrival()).min()
    }
}

/// Two machines and the network between them.
#[derive(Debug)]
pub struct Simulation<S, R> {
    /// The sending end.
    pub sender: Node<S>,
    /// The receiving end.
    pub receiver: Node<R>,
    now: Timestamp,
    batch: Batch,
}

impl<S: Machine, R: Machine> Simulation<S, R> {
    /// Joins the machines with `conditions` in both directions, at true time zero, with perfect
    /// clocks. A bottleneck applies to the sender's direction only.
    pub fn new(sender: S, receiver: R, conditions: Conditions, seed: u64) -> Self {
        let back = Path::new(Conditions { bottleneck: None, ..conditions.clone() }, !seed);
        let clock = Clock::default();
        Self {
            sender: Node { machine: sender, clock, path: Path::new(conditions, seed) },
            receiver: Node { machine: receiver, clock, path: back },
            now: Timestamp::default(),
            batch: Batch::default(),
        }
    }

    /// The true time.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// What the sender's clock reads.
    pub fn sender_now(&self) -> Timestamp {
        self.sender.clock.read(self.now)
    }

    /// What the receiver's clock reads.
    pub fn receiver_now(&self) -> Timestamp {
        self.receiver.clock.read(self.now)
    }

    /// Changes the conditions in both directions.
    pub fn change(&mut self, change: impl Fn(&mut Conditions)) {
        change(&mut self.sender.path.conditions);
        change(&mut self.receiver.path.conditions);
    }

    /// Sends what the machines have to send, and returns the true time of the next event.
    pub fn next_event(&mut self) -> Option<Timestamp> {
        self.sender.transmit(self.now, &mut self.batch);
        self.receiver.transmit(self.now, &mut self.batch);
        self.sender.next_event().into_iter().chain(self.receiver.next_event()).min()
    }

    /// Moves on to the next event, or to `limit` if that comes first. Returns whether there is
    /// time left before `limit`.
    pub fn step(&mut self, limit: Timestamp) -> bool {
        self.now = self.next_event().map_or(limit, |next| next.min(limit)).max(self.now);
        self.receiver.receive(self.now, &mut self.sender.path);
        self.sender.receive(self.now, &mut self.receiver.path);
        self.sender.transmit(self.now, &mut self.batch);
        self.receiver.transmit(self.now, &mut self.batch);
        self.now < limit
    }

    /// Lets `span` pass with no embedder at work.
    pub fn run_for(&mut self, span: Duration) {
        let limit = self.now + span;
        while self.step(limit) {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_on_a_drifting_clock_is_never_early() {
        for drift_ppm in [-200.0, 0.0, 37.5, 200.0] {
            let clock = Clock { offset: -7_200_000_000_000, drift_ppm };
            for reading in (0..1000).map(|n| Timestamp::from_nanos(n * 86_400_000_007)) {
                let late = clock.read(clock.truth(reading)).nanos_since(reading);
                assert!((0..4).contains(&late), "{late}");
            }
        }
    }
}
