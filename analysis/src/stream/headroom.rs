//! The least playout delay that the frames would have been ready for.

use tracing_flow::{Fact, Role, Step, Timeline};

use super::schedule::Rates;
use crate::distribution::Samples;
use crate::report::Headroom;
use crate::stages::{Journey, Spent, Stages};
use crate::units::{millis, millis_between, rounded};

/// Milliseconds for waking the player and handing a frame to the display.
const MARGIN: f64 = 2.0;

/// A wait that ends within this many milliseconds of the frame ahead leaving was a queue.
const HANDOVER: f64 = 0.5;

#[derive(Debug, Clone, Default)]
pub(crate) struct HeadroomMeter {
    /// The longest that a frame needed from capture until it could have been ready, as far as the
    /// delay that it had allowed.
    needed: f64,
    /// What the previous frame needed, until a frame first needs no less. The first frames may
    /// be late without a stutter, as nothing is on screen before them.
    settling: Option<f64>,
    is_settled: bool,
    /// From each frame's deadline until it played.
    past_due: Samples,
    /// The wait for the display, less its whole refreshes.
    phase: Samples,
    /// When each stage last finished with a frame.
    freed: Vec<Option<tracing_flow::Timestamp>>,
}

impl HeadroomMeter {
    /// Takes a frame that played.
    pub(crate) fn add(
        &mut self,
        frame: &Timeline,
        journey: &Journey,
        stages: &Stages,
        rates: Rates,
    ) {
        let Some(latency) = frame.latency().map(millis) else { return };
        self.freed.resize(stages.len(), None);
        let due = frame.facts.time(Fact::Due);
        let past_due = due.map(|due| millis_between(due, frame.end()));
        let needed = latency - self.held_back(journey);
        journey.spent.iter().for_each(|spent| self.freed[spent.stage] = Some(spent.end));

        self.is_settled |=
            self.settling.replace(needed).is_some_and(|before| needed >= before - 1.0);
        if self.is_settled {
            let margin =
                MARGIN + rates.refresh.filter(|_| due.is_some()).map_or(0.0, |it| millis(it) / 2.0);
            self.needed = self.needed.max((needed + margin).min(latency - past_due.unwrap_or(0.0)));
        }
        past_due.into_iter().for_each(|it| self.past_due.add(it));
        if let (Some(wait), Some(refresh)) = (journey.last_wait(), rates.refresh) {
            self.phase.add(past_due.unwrap_or(wait.millis).max(0.0) % millis(refresh));
        }
    }

    /// Milliseconds for which the player kept the frame, though no stage was busy.
    fn held_back(&self, journey: &Journey) -> f64 {
        let (mut total, mut next) = (0.0, None::<&Spent>);
        for spent in journey.path_back().take_while(|spent| spent.role != Role::Travel) {
            let freed = next.filter(|it| it.role == Role::Work).and_then(|it| self.freed[it.stage]);
            let is_queue = freed
                .is_some_and(|freed| freed > spent.begin && millis(spent.end - freed) < HANDOVER);
            if spent.role == Role::Wait && (!is_queue || spent.step == Step::Ready) {
                total += spent.critical.unwrap_or(0.0);
            }
            next = Some(spent);
        }
        total
    }

    pub(crate) fn has_deadlines(&self) -> bool {
        self.past_due.distribution().is_some()
    }

    /// The milliseconds that nearly every frame waited only for where the refreshes fall.
    pub(crate) fn phase(&self) -> Option<f64> {
        Some(self.phase.spread()?.p5 - MARGIN).filter(|it| *it > 0.0)
    }

    pub(crate) fn report(&self, rates: Rates) -> Option<Headroom> {
        let delay = self.is_settled.then(|| (self.needed - 1e-3).ceil().max(1.0))?;
        // With no deadlines to go by, a frame plays at the first refresh after its delay.
        let past_due = self.past_due.distribution().map(|it| it.p50);
        let past_due = past_due.or(rates.refresh.map(|it| millis(it) / 2.0)).unwrap_or(0.0);
        Some(Headroom {
            playout_delay_ms: delay as u64,
            end_to_end_p50_ms: rounded(delay + past_due),
        })
    }
}
