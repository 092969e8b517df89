//! How late a frame is, and by whose fault.

use std::sync::Arc;

use tracing_flow::{Label, Timeline};

use super::evidence::Loss;
use crate::stages::Stages;

/// Where and how one frame lost time.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) cause: Label,
    pub(super) loss: Loss,
    pub(crate) frame: Timeline,
    /// What each stage usually took at that time, in milliseconds.
    pub(crate) usual: Vec<(Label, f64)>,
}

impl Fault {
    pub(super) fn new(cause: Label, loss: Loss, frame: &Timeline, stages: &Stages) -> Arc<Self> {
        Arc::new(Self { cause, loss, frame: frame.clone(), usual: stages.usual() })
    }
}

/// Milliseconds by cause, each more than zero and with the fault that added most.
#[derive(Debug, Clone, Default)]
pub(super) struct Lateness(Vec<Part>);

#[derive(Debug, Clone)]
pub(super) struct Part {
    pub(super) fault: Arc<Fault>,
    pub(super) millis: f64,
}

impl Lateness {
    pub(super) fn of(fault: Arc<Fault>, millis: f64) -> Self {
        Self(Vec::from_iter((millis > 0.0).then_some(Part { fault, millis })))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn total(&self) -> f64 {
        self.0.iter().map(|part| part.millis).sum()
    }

    pub(super) fn add(&mut self, fault: &Arc<Fault>, millis: f64) {
        match self.0.iter_mut().find(|part| part.fault.cause == fault.cause) {
            _ if millis <= 0.0 => {}
            Some(part) => {
                if fault.loss.size() > 2.0 * part.fault.loss.size() {
                    part.fault = Arc::clone(fault);
                }
                part.millis += millis;
            }
            None => self.0.push(Part { fault: Arc::clone(fault), millis }),
        }
    }

    /// Adds so many `millis`, in the proportions of `other`.
    pub(super) fn inherit(&mut self, other: &Self, millis: f64) {
        let total = other.total();
        other.0.iter().for_each(|part| self.add(&part.fault, millis * part.millis / total));
    }

    /// Makes up for all but so many `millis`, in proportion.
    pub(super) fn limit(&mut self, millis: f64) {
        let total = self.total();
        if total > millis {
            self.0.iter_mut().for_each(|part| part.millis *= millis / total);
            self.0.retain(|part| part.millis > 1e-3);
        }
    }

    /// What each cause has added since `earlier`.
    pub(super) fn since(&self, earlier: &Self) -> Self {
        let mut added = Self::default();
        for Part { fault, millis } in &self.0 {
            let before = earlier.0.iter().find(|part| part.fault.cause == fault.cause);
            added.add(fault, millis - before.map_or(0.0, |part| part.millis));
        }
        added
    }

    /// Largest first. Of equals, the earlier began the trouble.
    pub(super) fn ranked(&self) -> Vec<Part> {
        let mut parts = self.0.clone();
        parts.sort_by(|a, b| b.millis.total_cmp(&a.millis));
        parts
    }
}
