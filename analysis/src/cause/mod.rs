//! Gives every delayed presentation a cause.

mod blame;
mod evidence;
mod tally;

use std::sync::Arc;

use tracing_flow::{Fact, Label, Outcome, Step, Timeline};

use self::blame::{Blame, Blamer, Loss};
pub(crate) use self::tally::CauseTally;
use crate::stages::{Role, Spent, Stages};
use crate::stream::presentation::{OnScreen, Presentation};
use crate::stream::schedule::Schedule;
use crate::stream::screen::Judged;
use crate::units::{figure, millis, millis_between, time};

/// Stated rates that differ by less than this share are the same rate, rounded differently.
const SAME_RATE: f64 = 2e-5;

/// Why a presentation was delayed.
#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    pub(crate) cause: Label,
    pub(crate) evidence: String,
    /// The frame that lost the time, or failing that, the one that was awaited.
    pub(crate) culprit: Option<Arc<Timeline>>,
    /// The id of the first frame that was awaited and has one.
    pub(crate) awaited: Option<u64>,
}

/// Follows a video stream's frames, and knows at any time why the next one is not on screen.
#[derive(Debug, Clone, Default)]
pub(crate) struct Detective {
    blamer: Blamer,
    /// For the frames since the one on screen: each stage blamed, and for how many milliseconds.
    suspects: Vec<(Blame, f64)>,
    awaited: Option<u64>,
    /// Milliseconds that the source has fallen behind the display since it last repeated a refresh.
    drift: f64,
    has_repeated: bool,
}

impl Detective {
    pub(crate) fn add(
        &mut self,
        frame: &Timeline,
        spent: &[Spent],
        stages: &Stages,
        schedule: &Schedule,
    ) {
        self.awaited = self.awaited.or(frame.frame);
        let Some(blame) = self.blamer.blame(frame, spent, stages, schedule) else { return };
        // An unshown frame costs its own turn on screen. The one that is shown costs the rest.
        let turn = schedule.rates(frame.begin()).map_or(0.0, |rates| millis(rates.interval));
        let is_own = blame.culprit.begin() == frame.begin();
        let cost = match (frame.outcome, blame.loss) {
            (Outcome::Played, _) if is_own => blame.debt,
            (Outcome::Played, _) => blame.debt.min(turn),
            (_, Loss::CapturedLate { .. }) if is_own => turn + blame.debt,
            _ => turn,
        };
        match self.suspects.iter_mut().find(|(known, _)| known.stage == blame.stage) {
            Some((known, total)) => {
                *total += cost;
                if blame.debt > 2.0 * known.debt {
                    *known = blame;
                }
            }
            None => self.suspects.push((blame, cost)),
        }
    }

    /// Moves on once `next` is on screen, and has `ended` a presentation.
    pub(crate) fn close(&mut self, ended: Option<&Judged>, next: &Timeline) {
        self.suspects.clear();
        self.awaited = None;
        let Some(Judged { shown, presentation, verdict, .. }) = ended else { return };
        if verdict.as_ref().is_some_and(|verdict| &*verdict.cause == "cadence") {
            (self.drift, self.has_repeated) = (0.0, true);
        } else {
            let tick_ms = presentation.rates.tick_ms();
            let gained = millis(shown.played - shown.captured) - millis(next.end() - next.begin());
            // What is left after whole refreshes is the two clocks' doing.
            self.drift += gained - (gained / tick_ms).round() * tick_ms;
        }
    }

    /// Explains a delayed presentation, which `next` ended, if any frame has.
    pub(crate) fn explain(
        &self,
        shown: &OnScreen,
        delayed: &Presentation,
        next: Option<&Timeline>,
        stages: &Stages,
    ) -> Verdict {
        // Of equals, the first was the start of the trouble.
        let suspect = self.suspects.iter().rev().max_by(|a, b| a.1.total_cmp(&b.1));
        let suspect = suspect.filter(|(_, cost)| {
            delayed.rates.refresh.is_some()
                || shown.unshown.is_some()
                || 4.0 * cost >= millis(delayed.delay)
        });
        let blame = suspect.map(|(blame, _)| blame);
        let lost_work = blame.filter(|it| {
            Role::of(&it.stage) != Role::Wait
                && matches!(it.loss, Loss::Slow { .. } | Loss::Stuck { .. })
        });
        let blamed =
            |blame: &Blame| (blame.stage, evidence::describe(blame), Some(blame.culprit.clone()));
        let general = |(cause, evidence): (&str, String)| {
            (Label::new(cause), evidence, next.map(|next| Arc::new(next.clone())))
        };
        let overload = overload(delayed, stages);
        // Behind a stage that is always too slow, the others' jitter is beside the point.
        let lost_work =
            lost_work.filter(|it| overload.is_none() || it.debt >= millis(delayed.delay));
        let (cause, evidence, culprit) = (self.cadence(shown, delayed, blame).map(general))
            .or_else(|| lost_work.map(blamed))
            .or_else(|| overload.map(general))
            .or_else(|| serialised(delayed, stages).map(general))
            .or_else(|| blame.map(blamed))
            .or_else(|| on_the_edge(delayed, next?).map(general))
            .or_else(|| no_slack(delayed, next?).map(general))
            .unwrap_or_else(|| general(("unknown", "no stage took longer than usual".into())));
        Verdict { cause, evidence, culprit, awaited: self.awaited }
    }

    /// A source a little slower than its display must repeat a refresh every so often.
    fn cadence(
        &self,
        shown: &OnScreen,
        delayed: &Presentation,
        blame: Option<&Blame>,
    ) -> Option<(&'static str, String)> {
        let (period, interval) = (millis(delayed.rates.refresh?), millis(delayed.rates.interval));
        let stated = interval / (interval / period).round().max(1.0) / period - 1.0;
        let beats = (SAME_RATE..0.021).contains(&stated);
        let is_time = self.drift >= period / 2.0 || (beats && !self.has_repeated);
        let unexplained =
            blame.map_or(beats || is_time, |blame| is_time && blame.debt < period / 2.0);
        (unexplained && shown.unshown.is_none() && millis(delayed.delay) < 1.5 * period).then(
            || {
                let evidence = match beats {
                    true => {
                        format!("{:.2} fps on a {:.2} Hz display", 1e3 / interval, 1e3 / period)
                    }
                    false => {
                        format!("the source fell {} behind the display's clock", time(self.drift))
                    }
                };
                ("cadence", evidence)
            },
        )
    }
}

/// A stage that usually takes longer than a frame lasts never stands out against its norm.
fn overload<'a>(delayed: &Presentation, stages: &'a Stages) -> Option<(&'a str, String)> {
    let interval = millis(delayed.rates.interval);
    let working = stages.in_order().filter(|(_, stage)| stage.role == Role::Work);
    let usual = working.filter_map(|(_, stage)| Some((&*stage.name, stage.norm.get()?)));
    let (stage, usual) = usual.max_by(|a, b| a.1.total_cmp(&b.1))?;
    // Behind a buffer, a stage can be long because it works on several frames at once.
    let keeps_up = usual <= interval || usual > 1.5 * millis(delayed.length()) + interval;
    (!keeps_up).then(|| {
        (
            stage,
            format!("{stage} usually takes {}, and a frame lasts {}", time(usual), time(interval)),
        )
    })
}

/// No stage is too slow, but frames come only as fast as if the stages took turns.
fn serialised(delayed: &Presentation, stages: &Stages) -> Option<(&'static str, String)> {
    let working = stages.in_order().filter(|(_, stage)| stage.role == Role::Work);
    let work: f64 = working.filter_map(|(_, stage)| stage.norm.get()).sum();
    let periods = work / millis(delayed.rates.interval);
    let explains = periods > 1.0 && millis(delayed.length()) <= work + delayed.rates.tick_ms();
    // A network lets the stages at its two ends overlap.
    (explains && !stages.has(Step::Complete)).then(|| {
        let periods = figure(periods);
        ("buffering", format!("no stage exceeds the period, but they add up to {periods} periods"))
    })
}

/// A frame that is due just as a refresh passes may go either way, however early it is ready.
fn on_the_edge(delayed: &Presentation, next: &Timeline) -> Option<(&'static str, String)> {
    let (missed, period) = (delayed.late_from(), millis(delayed.rates.refresh?));
    let ready = next.marks.iter().rfind(|mark| mark.step != Step::PlayedOut)?;
    let aimed_later = millis_between(missed, next.facts.time(Fact::Requested)?) > period / 2.0;
    let apart = millis_between(missed, next.facts.time(Fact::Due)?).abs();
    (aimed_later && ready.at < missed && apart < period / 4.0).then(|| {
        (
            "cadence",
            format!("the frame was due {} from a refresh, and was aimed at the next", time(apart)),
        )
    })
}

/// No stage was slow, but the playout delay leaves a frame no time to spare.
fn no_slack(delayed: &Presentation, next: &Timeline) -> Option<(&'static str, String)> {
    let ready = next.marks.iter().rfind(|mark| mark.step != Step::PlayedOut)?;
    let spare = millis_between(ready.at, next.facts.time(Fact::Due)?);
    (spare < delayed.rates.tick_ms() / 4.0).then(|| {
        let (by, when) = (time(spare.abs()), if spare < 0.0 { "after" } else { "before" });
        ("buffering", format!("no stage was slow, yet the frame was ready {by} {when} it was due"))
    })
}
