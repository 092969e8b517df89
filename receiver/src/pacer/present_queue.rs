use std::collections::VecDeque;

use tracing_flow_core::Timestamp;

use super::Plan;

/// Rendered frames that wait for their refresh. Unlike a first-in, first-out swap chain it cannot
/// be stuffed: a frame that has missed its refresh gives way to a newer one that is due.
#[derive(Debug)]
pub struct PresentQueue<T>(VecDeque<(Timestamp, T)>);

impl<T> PresentQueue<T> {
    /// Adds a rendered `frame`.
    pub fn push(&mut self, plan: &Plan, frame: T) {
        self.0.push_back((plan.not_before, frame));
    }

    /// The frame to show at `refresh`, if a new one is due. Older ones go to `superseded`.
    pub fn latch(&mut self, refresh: Timestamp, superseded: impl FnMut(T)) -> Option<T> {
        let newest = self.0.iter().rposition(|(not_before, _)| *not_before <= refresh)?;
        self.0.drain(..newest).map(|(_, frame)| frame).for_each(superseded);
        self.0.pop_front().map(|(_, frame)| frame)
    }

    /// How many frames wait.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether none does.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for PresentQueue<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}
