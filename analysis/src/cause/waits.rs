//! Follows what each frame waited for, across frames, to the stage that took longer than usual.
//!
//! At the end of each stage a frame is as late as it is behind the usual time for that stage. It
//! brings its causes along from the stage that it waited for. What it has made up is taken off
//! them, which is how a jitter buffer hides a slow network. What it has lost goes to the causes of
//! the frame ahead, if it waited for that frame, and otherwise to the stage itself.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use tracing_flow::{DropReason, Fact, Label, Outcome, Role, Step, Timeline, Timestamp};

use super::evidence::Loss;
use super::lateness::{Fault, Lateness};
use super::{BUFFERING, EMBEDDER, UNKNOWN, serial_work};
use crate::norm::Norm;
use crate::stages::{Journey, Spent, Stages, stage_of};
use crate::stream::schedule::Rates;
use crate::units::{millis, millis_between, overlap, span_of};

/// Lateness below this share of a refresh is ordinary jitter.
const NOTABLE: f64 = 1.0 / 8.0;

/// A frame may wait this many refreshes longer than usual only because of where they fall.
const PHASE: f64 = 1.25;

/// For how long after a stall a sender's rate and a receiver's delay may still answer to it.
const AFTERMATH: Duration = Duration::from_secs(2);

/// How many stalls are remembered. A frame that waits for one passes it on.
const MAX_STALLS: usize = 64;

/// The latest frame that left a stage.
#[derive(Debug, Clone, Default)]
struct Ahead {
    end: Option<Timestamp>,
    late: Lateness,
}

/// A time for which a frame stayed in a stage when it should have left.
#[derive(Debug, Clone)]
struct Stall {
    stage: usize,
    during: Range<Timestamp>,
    late: Lateness,
}

/// A frame, and what it is judged against.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub(super) frame: &'a Timeline,
    pub(super) journey: &'a Journey,
    pub(super) stages: &'a Stages,
    pub(super) rates: Rates,
}

impl Case<'_> {
    fn notable(&self) -> f64 {
        NOTABLE * self.rates.tick_ms().min(self.interval())
    }

    fn interval(&self) -> f64 {
        millis(self.rates.interval)
    }

    fn own(&self, cause: Label, loss: Loss, millis: f64) -> Lateness {
        Lateness::of(Fault::new(cause, loss, self.frame, self.stages), millis)
    }

    fn usual(&self, stage: usize) -> f64 {
        self.stages[stage].usual.get().unwrap_or(0.0)
    }

    fn overload(&self, stage: usize) -> Option<Loss> {
        let loss = Loss::Overloaded { usual: self.usual(stage), interval: self.interval() };
        self.stages[stage].is_overloaded(self.interval()).then_some(loss)
    }

    /// The first overloaded stage that can hold frames up at `place`.
    fn overloaded_from(&self, place: usize) -> Option<(Label, Loss)> {
        let later = self.stages.in_order().skip(place);
        let mut within_reach =
            later.filter(|(_, it)| !self.stages.travels_between(place, it.place));
        within_reach.find_map(|(stage, it)| Some((it.name, self.overload(stage)?)))
    }

    /// The stage that frames go through next after `stage`, and do not only wait in.
    fn server(&self, stage: Option<usize>) -> Option<usize> {
        Some(self.stages.following(stage).find(|(_, it)| it.role != Role::Wait)?.0)
    }

    /// Milliseconds from the frame's capture until it was due.
    fn playout_delay(&self) -> Option<f64> {
        Some(millis_between(self.frame.captured()?, self.frame.facts.time(Fact::Due)?))
    }

    /// The stage in which frames cross to the other host.
    fn path(&self) -> Option<usize> {
        let mut stages = self.stages.in_order();
        Some(stages.rfind(|(_, it)| it.role == Role::Travel && it.step != Step::SentEnd)?.0)
    }

    fn path_name(&self) -> Label {
        self.path().map_or(stage_of(Step::Complete), |path| self.stages[path].name)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Waits {
    /// By stage.
    ahead: Vec<Ahead>,
    stalls: VecDeque<Stall>,
    /// For each stage of the frame in hand.
    late: Vec<Lateness>,
    /// Why the latest frame was lost that others may refer to.
    lost_reference: Lateness,
    /// In milliseconds: the playout delay, the wait for an acknowledgement, and where the capture
    /// is not recorded, the time from a frame's deadline to its arrival.
    usual_delay: Norm,
    usual_feedback: Norm,
    usual_arrival: Norm,
}

impl Waits {
    /// Takes the next frame. Returns how late it was where its critical path ends.
    pub(super) fn follow(&mut self, case: Case<'_>) -> Lateness {
        let Case { journey, stages, .. } = case;
        self.ahead.resize_with(stages.len(), Ahead::default);
        let arrival = self.arrival(case);
        self.late.clear();
        for (place, spent) in journey.spent.iter().enumerate() {
            let late = spent.follows.map_or(&arrival, |it| &self.late[it]).clone();
            let next = journey.spent.get(place + 1).filter(|it| it.follows == Some(place));
            let late = self.through(case, spent, next.map(|it| it.stage), late, true);
            self.late.push(late);
        }
        let mut late = journey.last.map_or(&arrival, |last| &self.late[last]).clone();
        if let Some(stuck) = stuck(case) {
            late = self.through(case, &stuck, None, late, false);
            self.note_stall(case, &stuck, &late);
        }
        let mut all = std::mem::take(&mut self.late);
        for (spent, late) in journey.spent.iter().zip(all.drain(..)) {
            self.note_stall(case, spent, &late);
            self.ahead[spent.stage] = Ahead { end: Some(spent.end), late };
        }
        self.late = all;
        self.note_feedback(case);
        late
    }

    /// Lets a played frame bear on what is usual.
    pub(super) fn learn(&mut self, frame: &Timeline) {
        match (frame.captured(), frame.facts.time(Fact::Due)) {
            (Some(captured), Some(due)) => self.usual_delay.add(millis_between(captured, due)),
            (None, Some(due)) => self.usual_arrival.add(millis_between(due, frame.begin())),
            (_, None) => {}
        }
        feedback(frame)
            .into_iter()
            .for_each(|it| self.usual_feedback.add(millis(it.end - it.start)));
    }

    /// All that a receiver alone can tell is that a frame was late in coming.
    fn arrival(&self, case: Case<'_>) -> Lateness {
        let usual = self.usual_arrival.get().filter(|_| case.frame.captured().is_none());
        let by = usual.map(|usual| millis_between(case.journey.origin, case.frame.begin()) - usual);
        match by.filter(|by| *by >= case.notable()) {
            Some(by) => case.own(case.path_name(), Loss::ArrivedLate { by }, by),
            None => Lateness::default(),
        }
    }

    /// How late a frame is after `spent`, which it entered so `late` and perhaps never `left`.
    fn through(
        &self,
        case: Case<'_>,
        spent: &Spent,
        next: Option<usize>,
        mut late: Lateness,
        left: bool,
    ) -> Lateness {
        let (usual, notable) = (case.usual(spent.stage), case.notable());
        let excess = spent.millis - usual;
        let usual_end = case.stages.usual_end(spent.stage).filter(|_| left);
        let repeats =
            || case.journey.spent.iter().any(|it| it.stage == spent.stage && it.end > spent.end);
        let behind = match usual_end.filter(|_| (late.is_empty() && excess < notable) || !repeats())
        {
            Some(usual_end) => millis_between(case.journey.origin, spent.end) - usual_end,
            None if left => late.total() + excess,
            None => late.total() + excess.max(0.0),
        };
        if behind < notable {
            return Lateness::default();
        }
        late.limit(behind);
        if left && !late.is_empty() && is_held_back(case.frame, spent, case.rates) {
            late = Lateness::default();
        }
        let mut lost = (behind - late.total()).min(excess);
        if let Some(refresh) =
            case.rates.refresh.map(millis).filter(|_| spent.step == Step::PlayedOut)
        {
            // It was ready for the refresh before, so whatever was slow did not make it miss that.
            let enough = || case.stages[spent.stage].usual.least().min(2.0 * refresh);
            if left && behind < 1.5 * refresh && spent.millis - refresh >= enough() {
                return Lateness::default();
            }
            if lost < PHASE * refresh {
                return late;
            }
        }
        if lost < notable {
            return late;
        }

        let server = match spent.role {
            Role::Wait => next.or_else(|| case.server(Some(spent.stage))),
            _ => Some(spent.stage),
        };
        if let Some((server, queued)) =
            server.and_then(|it| Some((it, self.queued(case, spent, it, left)?)))
        {
            // What the queue has grown by since the frame ahead is the stage's own doing.
            let (ahead, overload) = (&self.ahead[server].late, case.overload(server));
            let room =
                ahead.total() - late.total() + if overload.is_some() { 0.0 } else { notable };
            let inherited =
                if ahead.is_empty() { 0.0 } else { lost.min(queued).min(room).max(0.0) };
            late.inherit(ahead, inherited);
            lost -= inherited;
            if spent.role == Role::Wait && (overload.is_some() || lost >= notable) {
                let loss = overload.unwrap_or(Loss::Queued { waited: spent.millis });
                late.inherit(&case.own(case.stages[server].name, loss, 1.0), lost);
                return late;
            }
        }
        if lost >= notable {
            let cause = self.cause_of(case, spent, lost, left);
            late.inherit(&cause, lost);
        }
        late
    }

    /// For how many milliseconds of `spent` the frame was behind the one ahead in `server`.
    fn queued(&self, case: Case<'_>, spent: &Spent, server: usize, left: bool) -> Option<f64> {
        let freed = self.ahead.get(server)?.end.filter(|freed| *freed > spent.begin)?;
        let since = millis_between(freed, spent.end);
        match spent.role {
            Role::Wait if case.stages[server].role != Role::Work => None,
            Role::Wait => (since <= case.notable() && (!left || since >= -case.notable()))
                .then_some(spent.millis),
            _ => Some(millis(freed.min(spent.end) - spent.begin)),
        }
    }

    /// Why a frame `lost` so many milliseconds in `spent`, if not in a queue for the next stage.
    fn cause_of(&self, case: Case<'_>, spent: &Spent, lost: f64, left: bool) -> Lateness {
        let during = spent.end - span_of(lost)..spent.end;
        let place = case.stages[spent.stage].place;
        if let Some(stall) =
            (spent.role == Role::Wait).then(|| self.stall_during(case, place, &during)).flatten()
        {
            return stall.late.clone();
        }
        let overloaded = case.overloaded_from(place).filter(|_| spent.role == Role::Wait);
        if let Some((name, loss)) = overloaded {
            return case.own(name, loss, lost);
        }
        let grown =
            case.playout_delay().zip(self.usual_delay.get()).map(|(now, usual)| now - usual);
        let postponed = grown.filter(|by| {
            spent.role == Role::Wait && spent.step > Step::Complete && 2.0 * by >= lost
        });
        let adapts = postponed.is_some()
            || matches!(spent.step, Step::Enqueued | Step::Sent | Step::SentEnd);
        let is_recent = |it: &&Stall| {
            let answers =
                postponed.is_some() || (Some(it.stage) == case.path() && it.late.total() >= lost);
            answers && spent.begin - it.during.end < AFTERMATH && 4.0 * it.late.total() >= lost
        };
        let recent = self
            .stalls
            .iter()
            .filter(is_recent)
            .max_by(|a, b| a.late.total().total_cmp(&b.late.total()));
        let (took, name) = (spent.millis, case.stages[spent.stage].name);
        match (recent.filter(|_| adapts), postponed) {
            (Some(stall), _) => stall.late.clone(),
            (None, Some(by)) => case.own(stage_of(Step::Ready), Loss::Postponed { by }, lost),
            _ if spent.step == Step::Enqueued => {
                case.own(case.path_name(), Loss::NoRoom { waited: took }, lost)
            }
            _ if left => case.own(name, Loss::Slow { took, usual: case.usual(spent.stage) }, lost),
            _ => case.own(name, Loss::Stuck { waited: took }, lost),
        }
    }

    /// The stall that can have kept a frame at `place` for most of the time `during` which it
    /// waited: one in that stage or a later one, as far as the path.
    fn stall_during(
        &self,
        case: Case<'_>,
        place: usize,
        during: &Range<Timestamp>,
    ) -> Option<&Stall> {
        let slack = case.rates.interval.max(case.rates.refresh.unwrap_or_default());
        let covered =
            |it: &Stall| overlap(&(it.during.start - slack..it.during.end + slack), during);
        let reaches = |it: &&Stall| {
            let there = case.stages[it.stage].place;
            there >= place && !case.stages.travels_between(place, there)
        };
        let covers = |it: &&Stall| {
            let touches =
                it.during.start - slack <= during.end && during.start <= it.during.end + slack;
            touches && 2 * covered(it) >= during.end - during.start
        };
        let nearest = |it: &&Stall| (covered(it), std::cmp::Reverse(case.stages[it.stage].place));
        self.stalls.iter().filter(covers).filter(reaches).max_by_key(nearest)
    }

    fn note_stall(&mut self, case: Case<'_>, spent: &Spent, late: &Lateness) {
        if !late.is_empty() {
            let excess = spent.millis - case.usual(spent.stage);
            // A wait for a refresh holds nothing up.
            let least =
                if spent.step == Step::PlayedOut { PHASE } else { 0.5 } * case.rates.tick_ms();
            if excess >= least.min(case.interval() * PHASE) {
                self.remember(spent.stage, spent.end - span_of(excess)..spent.end, late.clone());
            }
        }
    }

    /// Overdue feedback leaves a sender no room, just as a full path does.
    fn note_feedback(&mut self, case: Case<'_>) -> Option<()> {
        let (during, usual) = (feedback(case.frame)?, self.usual_feedback.get()?);
        let took = millis(during.end - during.start);
        if took - usual >= 2.0 * case.interval() {
            let path = case.path()?;
            let late =
                case.own(case.path_name(), Loss::Unacknowledged { took, usual }, took - usual);
            self.remember(path, during.start + span_of(usual)..during.end, late);
        }
        Some(())
    }

    /// Frames that stall together in one stage make one stall.
    fn remember(&mut self, stage: usize, during: Range<Timestamp>, late: Lateness) {
        let same = |it: &Stall| {
            it.stage == stage
                && it.during.start <= during.start
                && during.end <= it.during.end + Duration::from_millis(1)
        };
        if self.stalls.iter().rev().take(8).any(same) {
            return;
        }
        self.stalls.push_back(Stall { stage, during, late });
        if self.stalls.len() > MAX_STALLS {
            // The shortest of the older half goes, so that a long stall outlasts its aftermath.
            let length =
                |place: &usize| self.stalls[*place].during.end - self.stalls[*place].during.start;
            let stale = self.stalls[MAX_STALLS].during.end - self.stalls[0].during.end > AFTERMATH;
            self.stalls
                .remove((0..MAX_STALLS / 2).min_by_key(length).filter(|_| !stale).unwrap_or(0));
        }
    }

    /// Why a frame that was so `late` was never shown. It is empty if only the display can tell.
    pub(super) fn why_unshown(&mut self, case: Case<'_>, late: Lateness) -> Lateness {
        let own = |cause| case.own(cause, Loss::Unshown, 1.0);
        let (at, last) = (case.frame.end(), case.journey.furthest(case.stages));
        let on_path = |it: &&Stall| {
            case.stages[it.stage].role == Role::Travel && at - it.during.end < AFTERMATH
        };
        let path = self
            .stalls
            .iter()
            .filter(on_path)
            .max_by(|a, b| a.late.total().total_cmp(&b.late.total()));
        let path = path.and_then(|stall| {
            let fault = &stall.late.ranked().into_iter().next()?.fault;
            // A frame that was long in being sent has filled the path for those behind it.
            let filled = Loss::FilledPath { took: stall.late.total() };
            Some(match fault.cause == stage_of(Step::SentEnd) {
                true => Lateness::of(
                    Fault::new(case.path_name(), filled, &fault.frame, case.stages),
                    1.0,
                ),
                false => stall.late.clone(),
            })
        });
        let why = match case.frame.drop_reason {
            Some(DropReason::ReferenceLost | DropReason::KeyFrameNeeded)
                if !self.lost_reference.is_empty() =>
            {
                return self.lost_reference.clone();
            }
            Some(DropReason::Closed) => return late,
            Some(DropReason::Invalid) => own(Label::new(EMBEDDER)),
            Some(DropReason::Decoder) => own(stage_of(Step::DecodeEnd)),
            // A sender hears of a frame's capture alone when it had no room to encode it.
            Some(DropReason::Refused) if last.is_none() => {
                path.unwrap_or_else(|| own(case.path_name()))
            }
            Some(DropReason::Refused) => path.unwrap_or_else(|| own(stage_of(Step::Enqueued))),
            Some(DropReason::Skipped) if late.total() >= case.interval() => late,
            Some(
                DropReason::Congested
                | DropReason::NoFeedback
                | DropReason::Skipped
                | DropReason::ReferenceLost
                | DropReason::KeyFrameNeeded,
            ) => path.unwrap_or_else(|| own(case.path_name())),
            Some(DropReason::Encoder) => {
                let encoder = stage_of(Step::Encode);
                let stage = case.stages.find(encoder);
                self.why_no_room(case, stage, at).unwrap_or_else(|| own(encoder))
            }
            _ if late.total() >= case.interval() => late,
            _ => match case.server(last) {
                Some(server) => (self.why_no_room(case, Some(server), at))
                    .unwrap_or_else(|| own(case.stages[server].name)),
                None => {
                    let display = case.stages.following(last).next();
                    let stall =
                        display.and_then(|(_, it)| self.stall_during(case, it.place, &(at..at)));
                    return stall.filter(|_| late.is_empty()).map_or(late, |it| it.late.clone());
                }
            },
        };
        self.lost_reference = why.clone();
        why
    }

    /// Forgets why a reference was lost, once a frame has played again.
    pub(super) fn recover(&mut self) {
        self.lost_reference = Lateness::default();
    }

    /// Why `server` did not take a frame `at` some time.
    fn why_no_room(
        &self,
        case: Case<'_>,
        server: Option<usize>,
        at: Timestamp,
    ) -> Option<Lateness> {
        let overloaded =
            |stage: usize| Some(case.own(case.stages[stage].name, case.overload(stage)?, 1.0));
        let (server, ahead) = (server?, self.ahead.get(server?)?);
        let is_busy = ahead.end >= Some(at) && case.stages[server].is_serial();
        if is_busy
            && ahead.late.total() < 3.0 * case.interval()
            && let Some(why) = overloaded(server)
        {
            return Some(why);
        }
        let place = case.stages[server].place;
        let stall = self.stall_during(case, place.saturating_sub(1), &(at..at));
        let busy = (is_busy && !ahead.late.is_empty()).then(|| ahead.late.clone());
        let later = || case.overloaded_from(place).map(|(name, loss)| case.own(name, loss, 1.0));
        // A stage beside it, or further on, may still be working off a backlog.
        let backlog = || {
            let later = case.stages.in_order().skip(place);
            let near = later.filter(|(_, it)| {
                it.role == Role::Work && !case.stages.travels_between(place, it.place)
            });
            let busy = near.map(|(stage, _)| &self.ahead[stage]).filter(|it| it.end >= Some(at));
            busy.map(|it| &it.late)
                .filter(|it| !it.is_empty())
                .max_by(|a, b| a.total().total_cmp(&b.total()))
                .cloned()
        };
        busy.or(stall.map(|it| it.late.clone())).or_else(later).or_else(backlog)
    }

    /// Why a frame began so many milliseconds `late`, a `gap` after the one before.
    pub(super) fn why_late_to_begin(&self, case: Case<'_>, gap: f64, late: f64) -> Lateness {
        let Case { frame, stages, rates, journey } = case;
        if frame.captured().is_none() {
            return match frame.facts.time(Fact::Due) {
                Some(_) => case.own(Label::new(UNKNOWN), Loss::NotSent { gap }, late),
                None if frame.at(Step::Complete).is_some() => {
                    case.own(case.path_name(), Loss::CameLate { gap }, late)
                }
                None => case.own(Label::new(UNKNOWN), Loss::CameLate { gap }, late),
            };
        }
        // A source that was held up goes on as soon as the stall is over.
        let during = journey.origin - span_of(late)..journey.origin;
        let released = |it: &&Stall| {
            it.during.end.nanos_since(during.end).abs() as f64 / 1e6 <= 2.0 * millis(rates.interval)
        };
        if let Some(stall) = self.stall_during(case, 0, &during).filter(released) {
            return stall.late.clone();
        }
        let overloaded = stages.in_order().filter(|(stage, it)| {
            gap <= case.usual(*stage) + case.interval() && !stages.travels_between(0, it.place)
        });
        let overloaded =
            overloaded.filter_map(|(stage, it)| Some((it.name, case.overload(stage)?))).next_back();
        let serial = serial_work(stages, rates, gap)
            .map(|periods| (Label::new(BUFFERING), Loss::Serial { periods }));
        let (cause, loss) =
            overloaded.or(serial).unwrap_or((stage_of(Step::CaptureEnd), Loss::CameLate { gap }));
        case.own(cause, loss, late)
    }
}

/// Whether the player kept a frame for so long before its deadline that nothing earlier can have
/// decided when it played.
fn is_held_back(frame: &Timeline, spent: &Spent, rates: Rates) -> bool {
    let spare = frame.facts.time(Fact::Due).map(|due| millis_between(spent.begin, due));
    spent.role == Role::Wait
        && spent.millis > 3.0 * rates.tick_ms()
        && spare.is_some_and(|spare| spare > 3.0 * rates.tick_ms())
}

/// The time from when the path had done with a frame until the sender heard of it.
fn feedback(frame: &Timeline) -> Option<Range<Timestamp>> {
    let sent = [Step::Complete, Step::SentEnd, Step::Sent].into_iter().find_map(|it| frame.at(it));
    Some(sent?..frame.fate?.at)
}

/// The stage that an unshown frame was in when it was given up.
fn stuck(case: Case<'_>) -> Option<Spent> {
    let Case { frame, journey, stages, .. } = case;
    let given_up = match (frame.outcome, frame.drop_reason) {
        // The sender hears of such a frame's capture alone, and not of what it went through.
        _ if frame.frame.is_none() && frame.at(Step::Capture).is_some() => return None,
        (_, Some(DropReason::Encoder | DropReason::Refused | DropReason::ReferenceLost)) => {
            return None;
        }
        (Outcome::Dropped, _) => frame.end(),
        (Outcome::Cancelled, _) => frame.fate?.at,
        _ => return None,
    };
    let last = journey.path_back().next();
    let (stage, stats) = stages.following(journey.furthest(stages)).next()?;
    Some(Spent::within(stage, stats, last.map_or(frame.begin(), |it| it.end)..given_up))
}
