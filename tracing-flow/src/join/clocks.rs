use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::event::Thinning;
use crate::{ClockEstimator, Crossing, Host, Side, Timestamp};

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

/// The way from each clock to the recording's, through sessions that join two hosts.
#[derive(Debug, Clone, Default)]
pub(super) struct Routes(FxHashMap<u64, Vec<(u64, Side)>>);

impl Routes {
    /// Finds the shortest ways. `pairs` has each session with the ids of its hosts, by [`Side`].
    pub(super) fn find(recorder: Host, pairs: &[(u64, [u64; 2])]) -> Self {
        let mut routes = FxHashMap::from_iter([(recorder.id, Vec::new())]);
        let mut reached = std::collections::VecDeque::from([recorder.id]);
        while let Some(host) = reached.pop_front() {
            for (&(session, hosts), &side) in
                pairs.iter().flat_map(|pair| Side::ALL.iter().map(move |side| (pair, side)))
            {
                let far = hosts[side as usize];
                if hosts[side.other() as usize] == host && !routes.contains_key(&far) {
                    routes.insert(far, [&[(session, side)], &routes[&host][..]].concat());
                    reached.push_back(far);
                }
            }
        }
        Self(routes)
    }

    /// The sessions that lead from `host`, each with the side that is further from the recorder.
    pub(super) fn from(&self, host: Host) -> Option<&[(u64, Side)]> {
        self.0.get(&host.id).map(Vec::as_slice)
    }
}

/// How one stream's times are put on the recording's clock.
pub(super) struct ClockView<'a> {
    pub(super) recorder: Host,
    /// The side that is put on the other's clock first.
    pub(super) remote: Option<Side>,
    pub(super) clocks: &'a Clocks,
    /// What leads on from there, if that is not yet the recording's clock.
    pub(super) route: Vec<(&'a Clocks, Side)>,
}

impl ClockView<'_> {
    pub(super) fn is_warm(&self) -> bool {
        let own = self.remote.map(|_| self.clocks);
        own.into_iter().chain(self.route.iter().map(|hop| hop.0)).all(Clocks::is_warm)
    }

    /// `None` if two clocks on the way differ, and no round trip has compared them.
    pub(super) fn shift(&self, side: Side, at: Timestamp) -> Option<Shift> {
        let own = self.remote.map_or(Some(Shift::default()), |it| self.clocks.shift(it, side, at));
        self.route.iter().try_fold(own?, |shift, &(clocks, far)| {
            let more = clocks.shift(far, far, shift.apply(side, at))?.by_side[far as usize];
            Some(Shift { by_side: shift.by_side.map(|it| it.saturating_add(more)), ..shift })
        })
    }

    pub(super) fn time(&self, side: Side, at: Timestamp) -> Option<Timestamp> {
        match self.remote == Some(side) || !self.route.is_empty() {
            true => Some(self.shift(side, at)?.apply(side, at)),
            false => Some(at),
        }
    }
}
