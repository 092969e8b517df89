use std::time::Duration;

use crate::clock::Thinning;
use crate::{ClockEstimator, Crossing, Side, Timestamp};

/// Frames wait until their session has this much of clock samples, so that the first ones too
/// are aligned by an estimate that has seen some quick crossings.
const WARM_UP: Duration = Duration::from_secs(3);

/// What to add to each side's own times, and how far off that may be.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Shift {
    pub(super) by_side: [i64; 2],
    pub(super) uncertainty: Option<Duration>,
}

impl Shift {
    pub(super) fn apply(&self, side: Side, at: Timestamp) -> Timestamp {
        at.shifted(self.by_side[side as usize])
    }
}

/// The pair of clocks that one session's streams run on.
#[derive(Debug, Clone, Default)]
pub(super) struct Clocks {
    estimator: ClockEstimator,
    /// By direction, the quickest crossing of the present moment, not yet in the recording.
    unrecorded: [Option<Crossing>; 2],
}

impl Clocks {
    /// Takes a sample. Returns an earlier one that has proved worth keeping.
    pub(super) fn add(&mut self, crossing: Crossing) -> Option<Crossing> {
        self.estimator.add(crossing);
        let held = &mut self.unrecorded[crossing.from as usize];
        match held.map_or(Thinning::KeepBoth, |held| ClockEstimator::compare(&held, &crossing)) {
            Thinning::KeepEarlier => None,
            Thinning::KeepLater => held.replace(crossing).and(None),
            Thinning::KeepBoth => held.replace(crossing),
        }
    }

    pub(super) fn take_unrecorded(&mut self) -> impl Iterator<Item = Crossing> + use<> {
        std::mem::take(&mut self.unrecorded).into_iter().flatten()
    }

    pub(super) fn is_warm(&self) -> bool {
        self.estimator.history() >= WARM_UP
    }

    /// The shift that puts the `remote` side on the other's clock, around `at` on `side`'s clock.
    pub(super) fn shift(&self, remote: Side, side: Side, at: Timestamp) -> Option<Shift> {
        let sender_time = match side {
            Side::Sender => at,
            // Drift is so slight that two rounds settle it, however far apart the clocks are.
            Side::Receiver => (0..2).try_fold(at, |guess, _| {
                Some(at.shifted(self.estimator.bounded_at(guess)?.0.saturating_neg()))
            })?,
        };
        let (offset, uncertainty) = self.estimator.bounded_at(sender_time)?;
        let by_side = match remote {
            Side::Sender => [offset, 0],
            Side::Receiver => [0, offset.saturating_neg()],
        };
        Some(Shift { by_side, uncertainty: Some(uncertainty) })
    }
}
