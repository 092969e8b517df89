//! Finds the stage in which each frame lost time, and passes that on to the frames behind it.
//!
//! A frame runs up a debt in every stage that takes longer than usual. A later wait that is
//! shorter than usual pays the debts off, which is how a jitter buffer hides a slow network. The
//! largest debt left is to blame. If that is itself a wait, the frame that held this one up is.

use std::sync::Arc;

use tracing_flow::{DropReason, Fact, Label, Outcome, Step, Timeline, Timestamp};

use crate::norm::Norm;
use crate::stages::{Role, Spent, Stages};
use crate::stream::schedule::{Rates, Schedule};
use crate::units::{millis, millis_between};

/// A debt below this share of a refresh is ordinary jitter.
const NOTABLE: f64 = 1.0 / 8.0;

/// Without refreshes to round to, a far smaller debt already delays a presentation.
const NOTABLE_UNROUNDED: f64 = 1.0 / 128.0;

/// How a frame lost its time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Loss {
    /// A stage took this many milliseconds.
    Slow { took: f64, usual: f64 },
    /// It was this long in a stage that it never left.
    Stuck { waited: f64 },
    /// It was captured this long after the frame before it.
    CapturedLate { gap: f64 },
    /// The playout delay grew by this much.
    Postponed { by: f64 },
    /// It was not shown, though none of its stages stands out.
    Unshown,
}

#[derive(Debug, Clone)]
pub(super) struct Blame {
    pub(super) stage: Label,
    pub(super) loss: Loss,
    /// Milliseconds that were lost.
    pub(super) debt: f64,
    pub(super) culprit: Arc<Timeline>,
}

#[derive(Debug, Clone, Copy)]
struct Debt {
    stage: Label,
    role: Role,
    /// Whether it arose before the sender took the frame.
    at_source: bool,
    loss: Loss,
    millis: f64,
}

/// The frame that others may be queued behind.
#[derive(Debug, Clone)]
struct Holder {
    blame: Blame,
    /// When the last frame that it held up was done.
    until: Timestamp,
    /// Whether the queue behind it reaches back to the encoder.
    holds_source: bool,
    /// Whether the latest frame behind it waited on the path, and not only at the receiver.
    holds_path: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Blamer {
    holder: Option<Holder>,
    /// When the previous frame began, and whether it was shown.
    previous: Option<(Timestamp, bool)>,
    /// Milliseconds from a frame's beginning until it is due: of the latest, and as a rule.
    planned: Option<f64>,
    usually_planned: Norm,
    debts: Vec<Debt>,
}

impl Blamer {
    /// Takes each frame in turn, before it bears on the norms of `stages`.
    pub(super) fn blame(
        &mut self,
        frame: &Timeline,
        spent: &[Spent],
        stages: &Stages,
        schedule: &Schedule,
    ) -> Option<Blame> {
        let planned = frame.facts.time(Fact::Due).map(|due| millis_between(frame.begin(), due));
        // Until a frame has played, nothing is usual and nothing is awaited.
        let blame =
            schedule.rates(frame.begin()).filter(|_| stages.has_norms()).and_then(|rates| {
                self.run_up_debts(frame, spent, stages, planned, rates);
                self.add_slip(frame, planned, schedule, rates);
                self.settle(frame, stages, rates)
            });
        // A frame that is stuck in the encoder is heard of after those that were skipped for it.
        let latest = self.previous.map_or(frame.begin(), |(began, _)| began.max(frame.begin()));
        self.previous = Some((latest, frame.outcome == Outcome::Played));
        self.planned = planned.or(self.planned);
        planned.into_iter().for_each(|planned| self.usually_planned.add(planned));
        blame
    }

    fn run_up_debts(
        &mut self,
        frame: &Timeline,
        spent: &[Spent],
        stages: &Stages,
        planned: Option<f64>,
        rates: Rates,
    ) {
        self.debts.clear();
        let moved = planned.zip(self.usually_planned.get()).map_or(0.0, |(now, usual)| now - usual);
        // Time gained so far, which the frame will spend in its next waits.
        let mut credit = 0.0;
        let mut at_source = frame.marks.first().is_none_or(|it| it.step < Step::Enqueued);
        let stuck = stuck(frame, stages);
        for (spent, ended) in
            spent.iter().map(|it| (it, true)).chain(stuck.iter().map(|it| (it, false)))
        {
            at_source &= spent.step < Step::Enqueued || spent.step.rank().is_none();
            let stage = &stages[spent.stage];
            let usual = stage.norm.get().unwrap_or(0.0);
            let mut excess = spent.millis - usual;
            if let Some(planned) = planned.filter(|_| spent.role == Role::Wait && excess < 0.0) {
                // Waits that an earlier stall has lengthened hide no more than the plan allows.
                excess = excess
                    .max((spent.millis - planned.max(planned - moved) - rates.tick_ms()).min(0.0));
            }
            if spent.step == Step::PlayedOut
                && let Some(due) = frame.facts.time(Fact::Due)
                && millis_between(frame.end(), due) + spent.millis > 2.0 * rates.tick_ms()
            {
                // It was ready in good time, so whatever was slow before did not make it late.
                excess += self.debts.drain(..).map(|debt| debt.millis).sum::<f64>();
            }
            match spent.step {
                Step::Ready => excess -= moved,
                // Waiting for a refresh is not work.
                Step::PlayedOut if excess > 0.0 && rates.refresh.is_some() => {
                    excess = (excess - rates.tick_ms()).max(0.0);
                }
                _ => {}
            }
            if excess < 0.0 && ended {
                credit += self.pay(-excess);
                continue;
            }
            if spent.role == Role::Wait {
                (excess, credit) = (excess - credit, (credit - excess.max(0.0)).max(0.0));
            }
            let loss = match ended {
                true => Loss::Slow { took: spent.millis, usual },
                false => Loss::Stuck { waited: spent.millis },
            };
            let millis = excess.max(0.0);
            self.debts.push(Debt { stage: stage.name, role: spent.role, at_source, loss, millis });
        }
    }

    /// Pays every debt off in proportion. Returns what is left over.
    fn pay(&mut self, millis: f64) -> f64 {
        let owed: f64 = self.debts.iter().map(|debt| debt.millis).sum();
        let left = if owed > millis { 1.0 - millis / owed } else { 0.0 };
        self.debts.iter_mut().for_each(|debt| debt.millis *= left);
        (millis - owed).max(0.0)
    }

    /// Adds the time by which the frame was due late, which no buffer makes up for.
    fn add_slip(
        &mut self,
        frame: &Timeline,
        planned: Option<f64>,
        schedule: &Schedule,
        rates: Rates,
    ) {
        let Some((previous, _)) = self.previous else { return };
        let grown = planned.zip(self.planned).map_or(0.0, |(now, before)| now - before);
        let gap = millis(schedule.running(frame.begin()) - schedule.running(previous));
        let late = if rates.variable { 0.0 } else { gap - millis(rates.interval) };
        let mut add = |stage, at_source, loss, millis| {
            self.debts.push(Debt {
                stage: Label::new(stage),
                role: Role::Wait,
                at_source,
                loss,
                millis,
            });
        };
        if frame.captured().is_some() {
            add("capture", true, Loss::CapturedLate { gap }, late + grown.min(0.0));
            add("jitter_buffer", false, Loss::Postponed { by: grown }, grown + late.min(0.0));
        } else if frame.marks.first().is_some_and(|it| it.step == Step::Complete)
            && planned.is_none_or(|it| it < rates.tick_ms())
        {
            // All that a receiver alone can tell is that the frame was late in coming.
            add("network", false, Loss::CapturedLate { gap }, late);
        }
    }

    fn settle(&mut self, frame: &Timeline, stages: &Stages, rates: Rates) -> Option<Blame> {
        let tick = rates.tick_ms();
        let notable = tick * if rates.refresh.is_some() { NOTABLE } else { NOTABLE_UNROUNDED };
        let largest = self.debts.iter().max_by(|a, b| a.millis.total_cmp(&b.millis));
        let largest = largest.copied().filter(|debt| debt.millis >= notable);
        let shown = frame.outcome == Outcome::Played;
        if shown && largest.is_none() {
            // Whatever queue there was has drained.
            self.holder = None;
        }
        let debt = if shown { largest? } else { why_unshown(frame, largest, stages)? };

        let follows_loss = self.previous.is_some_and(|(_, shown)| !shown);
        let began = match debt.loss {
            Loss::CapturedLate { gap } => frame.begin().shifted((-gap * 1e6) as i64),
            _ => frame.begin(),
        };
        // Where frames cross no network, one thread may do everything.
        let one_host = !stages.has(Step::Complete);
        let holds = |holder: &Holder| {
            // An encoder skips frames when it is busy, and when the sender has no room for more.
            let fills_sender = frame.drop_reason == Some(DropReason::Encoder)
                && (holder.blame.debt >= tick || holder.blame.culprit.outcome != Outcome::Played);
            let in_reach = holder.holds_source || one_host || !debt.at_source || fills_sender;
            let near = follows_loss || began <= holder.until + rates.interval;
            let explains = match debt.role {
                Role::Wait => !shown || 2.0 * holder.blame.debt + tick >= debt.millis,
                // Packets queue on the path behind those of a large frame.
                Role::Transit => {
                    (holder.holds_path || follows_loss)
                        && Role::of(&holder.blame.stage) == Role::Transit
                        && holder.blame.debt >= debt.millis
                }
                Role::Work => false,
            };
            in_reach && near && explains
        };
        if let Some(holder) = self.holder.as_mut().filter(|holder| holds(holder)) {
            holder.until = holder.until.max(frame.end());
            holder.holds_source |= &*debt.stage == "sender_blocking";
            holder.holds_path = debt.role == Role::Transit;
            return Some(holder.blame.clone());
        }
        // A wait this short with nobody ahead is a matter of where the refreshes fall.
        let is_wait = debt.role == Role::Wait && matches!(debt.loss, Loss::Slow { .. });
        if shown && is_wait && rates.refresh.is_some() && debt.millis < 1.25 * tick {
            return None;
        }
        let Debt { stage, loss, millis, at_source, .. } = debt;
        let blame = Blame { stage, loss, debt: millis, culprit: Arc::new(frame.clone()) };
        let holds_source = at_source || &*stage == "sender_blocking";
        let (until, holds_path) = (frame.end(), debt.role == Role::Transit);
        self.holder = Some(Holder { blame: blame.clone(), until, holds_source, holds_path });
        Some(blame)
    }
}

/// The stage that an unshown frame was in when it was given up, and for how long it had been.
fn stuck(frame: &Timeline, stages: &Stages) -> Option<Spent> {
    let (last, given_up) = match (frame.outcome, frame.marks.as_slice()) {
        // The sender hears of such a frame's capture alone, and not of what it went through.
        _ if matches!(frame.drop_reason, Some(DropReason::Encoder | DropReason::Refused)) => {
            return None;
        }
        (Outcome::Dropped, [.., last, dropped]) => (last, dropped.at),
        (Outcome::Cancelled, [.., last]) => (last, frame.fate?.at),
        _ => return None,
    };
    let stage = stages.following(last.step)?;
    let named = |step: &&Step| step.stage() == Some(&stages[stage].name);
    let step =
        Step::BUILT_IN.iter().find(named).copied().unwrap_or(Step::Custom(stages[stage].name));
    Some(Spent { stage, role: stages[stage].role, step, millis: millis(given_up - last.at) })
}

/// What kept a frame from the screen: its `largest` debt, unless the reason says otherwise.
fn why_unshown(frame: &Timeline, largest: Option<Debt>, stages: &Stages) -> Option<Debt> {
    let by_reason = |stage: &str, role, at_source| {
        let stage = Label::new(stage);
        Some(Debt { stage, role, at_source, loss: Loss::Unshown, millis: 0.0 })
    };
    let own_work = largest.filter(|debt| debt.role != Role::Wait);
    match frame.drop_reason {
        Some(DropReason::Encoder) => own_work.or(by_reason("encode", Role::Wait, true)),
        Some(DropReason::Refused) => by_reason("sender_blocking", Role::Wait, false),
        Some(DropReason::ReferenceLost) => by_reason("network", Role::Wait, false),
        Some(DropReason::Skipped) => own_work.or(by_reason("network", Role::Transit, false)),
        Some(DropReason::Decoder) => by_reason("decode", Role::Work, false),
        Some(DropReason::Closed) => own_work,
        _ => largest.or_else(|| {
            let last = frame.marks.iter().rfind(|mark| mark.step != Step::Dropped)?;
            let stage = &stages[stages.following(last.step)?];
            by_reason(&stage.name, stage.role, last.step < Step::Encode)
        }),
    }
}
