//! Causes of a missed refresh for which no frame was notably late.

use tracing_flow::{Fact, Label, Role, Step, Timeline};

use super::evidence::Loss;
use crate::stages::{Journey, Spent, Stages, stage_of};
use crate::stream::presentation::Presentation;
use crate::stream::schedule::Rates;
use crate::units::{millis, millis_between};

/// Stated rates that differ by less than this share are the same rate, rounded differently.
const SAME_RATE: f64 = 2e-5;

/// Rates that differ by more than this share do not beat, but are simply different.
const NEAR_RATE: f64 = 0.021;

/// About how many frames a drift is measured over.
const MEMORY: f64 = 2048.0;

/// How the source's captures move against the display's refreshes.
#[derive(Debug, Clone, Default)]
pub(super) struct Drift {
    /// Sums that fade: of frames, of the milliseconds that they moved, and of their jitter.
    frames: f64,
    moved: f64,
    jitter: f64,
}

impl Drift {
    /// Takes the milliseconds by which latency fell from one played frame to the next, which was
    /// captured so many milliseconds `later`.
    pub(super) fn add(&mut self, gained: f64, later: f64, rates: Rates) {
        // What is left after whole refreshes is the two clocks' doing.
        let moved = gained - (gained / rates.tick_ms()).round() * rates.tick_ms();
        let keep = 1.0 - 1.0 / MEMORY;
        (self.frames, self.moved) = (
            self.frames * keep + (later / millis(rates.interval)).round().max(1.0),
            self.moved * keep + moved,
        );
        self.jitter = self.jitter * keep + (moved - self.moved / self.frames).abs();
    }

    /// The frames a second that beat with the display, and the seconds from one beat to the next.
    pub(super) fn beat(&self, rates: Rates) -> Option<(f64, f64)> {
        let (period, interval) = (millis(rates.refresh?), millis(rates.interval));
        let whole = (interval / period).round().max(1.0) * period;
        let is_measured = self.moved.abs() > 4.0 * self.jitter / self.frames + 0.2;
        let slip = match (interval - whole).abs() > SAME_RATE * whole && rates.are_stated {
            true => interval - whole,
            false => Some(self.moved / self.frames).filter(|_| is_measured)?,
        };
        let is_near = slip.abs().max((interval - whole).abs()) < NEAR_RATE * whole;
        is_near.then(|| (1e3 / (whole + slip), period * (whole + slip) / slip.abs() / 1e3))
    }
}

/// A frame that is due just as a refresh passes may go either way, however early it is ready.
pub(super) fn on_the_edge(delayed: &Presentation, next: &Timeline, ready: &Spent) -> Option<Loss> {
    let (missed, period) = (delayed.late_from(), millis(delayed.rates.refresh?));
    let aimed_later = millis_between(missed, next.facts.time(Fact::Requested)?) > period / 2.0;
    let apart = millis_between(missed, next.facts.time(Fact::Due)?).abs();
    (aimed_later && ready.begin < missed && apart < period / 4.0)
        .then_some(Loss::OnTheEdge { apart })
}

/// No stage was slow, but the playout delay leaves a frame no time to spare.
pub(super) fn no_slack(delayed: &Presentation, next: &Timeline, ready: &Spent) -> Option<Loss> {
    let spare = millis_between(ready.begin, next.facts.time(Fact::Due)?);
    (spare < delayed.rates.tick_ms() / 4.0).then_some(Loss::NoSlack { spare })
}

/// The stage that did most to make `awaited` ready later in its turn than `shown` was. It also
/// began `slip` milliseconds late.
pub(super) fn jitter(
    shown: &Journey,
    awaited: &Journey,
    slip: f64,
    stages: &Stages,
    rates: Rates,
) -> Option<(Label, Loss)> {
    let later_by = |spent: &Spent| {
        let before = shown.spent.iter().find(|it| it.stage == spent.stage)?;
        let moved =
            millis_between(awaited.origin, spent.end) - millis_between(shown.origin, before.end);
        Some((moved + slip, spent.millis - before.millis, before.millis))
    };
    let (mut left, mut worst) = (f64::INFINITY, None::<(f64, Label, Loss)>);
    let mut consider = |share: f64, name, loss| {
        if share > worst.map_or(1e-3, |it| it.0) {
            worst = Some((share, name, loss));
        }
    };
    // What came before a long wait did not decide when that ended.
    let is_brief = |it: &&Spent| it.role != Role::Wait || it.millis < 2.5 * rates.tick_ms();
    for spent in
        awaited.path_back().take_while(is_brief).filter(|spent| spent.step != Step::PlayedOut)
    {
        let Some((moved, longer, before)) = later_by(spent) else { continue };
        // A wait that made up for what came before hides it.
        left = left.min(moved);
        if spent.role != Role::Wait || moved - longer < left {
            consider(
                longer.min(left),
                stages[spent.stage].name,
                Loss::Varied { took: spent.millis, before },
            );
        }
    }
    consider(slip.min(left), stage_of(Step::CaptureEnd), Loss::Varied { took: slip, before: 0.0 });
    worst.map(|(_, name, loss)| (name, loss))
}
