use std::time::Duration;

use super::clocks::Shift;
use crate::event::OfFrame;
use crate::{
    Fact, Interval, Label, Mark, Outcome, Repaired, Side, Source, Step, StreamKey, Timeline,
    Timestamp,
};

/// Bounds a frame's memory, whatever a pipeline or a peer emits.
const MAX_MARKS: usize = 256;
const MAX_INTERVALS: usize = 256;
const MAX_SOURCES: usize = 64;
const MAX_REPAIRS: usize = 32;

/// A frame whose events are still arriving, in any order, each on its own host's clock.
#[derive(Debug, Clone)]
pub(super) struct Pending {
    timeline: Timeline,
    /// A bit for each built-in step seen, by rank.
    seen: u32,
    /// When its latest event arrived.
    pub(super) touched: Timestamp,
}

impl Pending {
    pub(super) fn new(stream: StreamKey, serial: i64) -> Self {
        Self { timeline: Timeline::new(stream, serial), seen: 0, touched: Timestamp::MIN }
    }

    /// Takes an event. One that was seen before changes nothing. Returns `false` if the frame has
    /// no room for it.
    #[inline(always)]
    pub(super) fn add(&mut self, side: Side, at: Timestamp, what: OfFrame) -> bool {
        let Timeline { intervals, sources, stream: own, .. } = &mut self.timeline;
        match what {
            OfFrame::Step(step) => return self.mark(step, side, at),
            OfFrame::Stage(name, role, begin) => {
                let interval = Interval { name, role, side, begin: begin.min(at), end: at };
                return add_once(intervals, interval, MAX_INTERVALS);
            }
            OfFrame::MadeFrom(stream, frame) if stream != *own && frame >= 0 => {
                let source = Source { stream, frame: frame as u64, side, at };
                return add_once(sources, source, MAX_SOURCES);
            }
            OfFrame::MadeFrom(..) => {}
            OfFrame::Dropped(reason) => {
                self.timeline.drop_reason.get_or_insert(reason);
                self.mark(Step::Dropped, side, at);
            }
            OfFrame::Fact(fact, value) => self.timeline.facts.set(fact, value),
            OfFrame::Repair(repair, packets) => self.repair(Repaired { repair, side, at, packets }),
            OfFrame::Renumbered(id) => self.timeline.frame = Some(id),
        }
        true
    }

    #[inline(always)]
    fn mark(&mut self, step: Step, side: Side, at: Timestamp) -> bool {
        let mark = Mark { step, side, at, clamped_by: Duration::ZERO };
        match step.rank() {
            Some(rank) if !self.has(step) => {
                self.seen |= 1 << rank;
                self.timeline.place(mark);
                true
            }
            _ => !step.may_repeat() || add_once(&mut self.timeline.marks, mark, MAX_MARKS),
        }
    }

    fn repair(&mut self, done: Repaired) {
        let repairs = &mut self.timeline.repairs;
        if repairs.contains(&done) {
            return;
        }
        // Past the bound, repairs lose their own times but still count.
        let full = repairs.len() >= MAX_REPAIRS;
        match repairs.iter_mut().rfind(|earlier| full && earlier.repair == done.repair) {
            Some(earlier) => earlier.packets = earlier.packets.saturating_add(done.packets),
            None => repairs.push(done),
        }
    }

    pub(super) fn serial(&self) -> i64 {
        self.timeline.serial
    }

    #[inline]
    pub(super) fn has(&self, step: Step) -> bool {
        step.rank().is_some_and(|rank| self.seen & 1 << rank != 0)
    }

    pub(super) fn has_fate(&self) -> bool {
        self.timeline.fate.is_some()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has(Step::PlayedOut) || self.has(Step::Dropped)
    }

    /// The marks so far, on their own hosts' clocks.
    pub(super) fn marks(&self) -> &[Mark] {
        &self.timeline.marks
    }

    pub(super) fn sources(&self) -> &[Source] {
        &self.timeline.sources
    }

    /// The end at which it began, and when, on that end's clock.
    pub(super) fn first_event(&self) -> Option<(Side, Timestamp)> {
        let Timeline { marks, intervals, sources, .. } = &self.timeline;
        let marks = marks.iter().map(|it| (it.side, it.at));
        let intervals = intervals.iter().map(|it| (it.side, it.begin));
        marks.chain(intervals).chain(sources.iter().map(|it| (it.side, it.at))).min()
    }

    /// The name of the stage that ended last at the receiver, if any stage is the pipeline's own.
    pub(super) fn last_own_stage(&self) -> Option<Label> {
        let Timeline { marks, intervals, .. } = &self.timeline;
        let has_own = !intervals.is_empty() || marks.iter().any(|it| it.step.rank().is_none());
        let marked =
            marks.iter().filter_map(|it| Some((it.side, it.at, Label::new(it.step.stage()?))));
        let all = marked.chain(intervals.iter().map(|it| (it.side, it.end, it.name)));
        let (side, _, name) = all.max_by_key(|&(side, at, _)| (side, at))?;
        (has_own && side == Side::Receiver).then_some(name)
    }

    pub(super) fn has_passed(&self, stage: Label) -> bool {
        self.timeline.intervals.iter().any(|it| it.name == stage)
            || self.timeline.marks.iter().any(|it| it.step.stage() == Some(&stage))
    }

    /// Forgets what `side` marked. Returns how many marks that was.
    pub(super) fn forget(&mut self, side: Side) -> usize {
        let Timeline { marks, intervals, sources, input, fate, repairs, .. } = &mut self.timeline;
        let before = marks.len() + intervals.len();
        intervals.retain(|interval| interval.side != side);
        sources.retain(|source| source.side != side);
        marks.retain(|mark| mark.side != side);
        repairs.retain(|done| done.side != side);
        input.take_if(|mark| mark.side == side);
        fate.take_if(|mark| mark.side == side);
        self.seen =
            marks.iter().filter_map(|mark| mark.step.rank()).fold(0, |seen, it| seen | 1 << it);
        before - marks.len() - intervals.len()
    }

    /// Moves each side's times by its `shift`, puts the marks in order and decides the outcome.
    /// A frame `is_through` if it has passed the end of a pipeline with no display. One of which
    /// only facts are known has no timeline.
    pub(super) fn seal(self, shift: Shift, is_through: bool) -> Option<Timeline> {
        let Shift { by_side: shift, uncertainty } = shift;
        let outcome = match self.timeline.fate {
            _ if self.has(Step::PlayedOut) => Outcome::Played,
            _ if self.has(Step::Dropped) => Outcome::Dropped,
            _ if is_through => Outcome::Played,
            Some(Mark { step: Step::Cancelled, .. }) => Outcome::Cancelled,
            _ => Outcome::Unfinished,
        };
        let mut timeline = Timeline { outcome, shift, uncertainty, ..self.timeline };
        if outcome == Outcome::Played {
            timeline.marks.retain(|mark| mark.step != Step::Dropped);
            timeline.drop_reason = None;
        }
        let beside = timeline.input.iter_mut().chain(&mut timeline.fate);
        for mark in timeline.marks.iter_mut().chain(beside) {
            mark.at = mark.at.shifted(shift[mark.side as usize]);
        }
        for Interval { side, begin, end, .. } in &mut timeline.intervals {
            [*begin, *end] = [*begin, *end].map(|at| at.shifted(shift[*side as usize]));
        }
        timeline.intervals.sort_by_key(|it| (it.end, it.begin, it.name));
        for source in &mut timeline.sources {
            source.at = source.at.shifted(shift[source.side as usize]);
        }
        timeline.sources.sort_by_key(|it| (it.at, it.stream, it.frame));
        for done in &mut timeline.repairs {
            done.at = done.at.shifted(shift[done.side as usize]);
        }
        timeline.repairs.sort_by_key(|done| (done.at, done.repair));
        for fact in Fact::ALL.iter().filter(|fact| fact.is_time()) {
            if let Some(time) = timeline.facts.time(*fact) {
                timeline.facts.set(*fact, time.shifted(shift[Side::Receiver as usize]).nanos());
            }
        }
        put_in_order(&mut timeline.marks);
        timeline.first_event()?;
        let mut floor = Timestamp::MIN;
        for mark in &mut timeline.marks {
            floor = clamp(mark, floor);
        }
        if let (Some(enqueued), Some(fate)) = (timeline.at(Step::Enqueued), &mut timeline.fate) {
            clamp(fate, enqueued);
        }
        Some(timeline)
    }
}

/// Returns `false` if `item` is new and `all` has `limit` already.
fn add_once<T: PartialEq>(all: &mut Vec<T>, item: T, limit: usize) -> bool {
    let (is_known, has_room) = (all.contains(&item), all.len() < limit);
    if !is_known && has_room {
        all.push(item);
    }
    is_known || has_room
}

/// Built-in steps go by rank. Repeats and the pipeline's own go by time, inside the flow's ends.
fn put_in_order(marks: &mut Vec<Mark>) {
    if marks.is_sorted_by(|a, b| a.step.rank().zip(b.step.rank()).is_some_and(|(a, b)| a < b)) {
        return;
    }
    marks.sort_by_key(|mark| (mark.step.rank().unwrap_or(usize::MAX), mark.at));
    let (mut previous, mut by_time) = (None, Vec::new());
    marks.retain(|mark| {
        let rank = mark.step.rank();
        let is_first = rank.is_some() && std::mem::replace(&mut previous, rank) != rank;
        by_time.extend((!is_first).then_some(*mark));
        is_first
    });
    by_time.sort_by_key(|mark| mark.at);
    let ranked = marks.len();
    marks.append(&mut by_time);
    for index in ranked..marks.len() {
        let at = marks[index].at;
        let follows = |mark: &Mark| match mark.step {
            Step::Capture => false,
            Step::PlayedOut | Step::Dropped => true,
            _ => mark.at > at,
        };
        let place = marks[..index].iter().position(follows).unwrap_or(index);
        marks[place..=index].rotate_right(1);
    }
}

fn clamp(mark: &mut Mark, floor: Timestamp) -> Timestamp {
    if mark.at < floor {
        (mark.clamped_by, mark.at) = (floor - mark.at, floor);
    }
    mark.at
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DropReason;

    fn sealed(events: &[(OfFrame, i64)]) -> Timeline {
        let mut frame = Pending::new(StreamKey(1), 0);
        for &(what, at) in events {
            frame.add(Side::Sender, Timestamp::from_nanos(at), what);
        }
        frame.seal(Shift::default(), false).unwrap()
    }

    fn steps(steps: &[(Step, i64)]) -> Timeline {
        sealed(&steps.iter().map(|&(step, at)| (OfFrame::Step(step), at)).collect::<Vec<_>>())
    }

    fn stages(timeline: &Timeline) -> Vec<(&str, u128)> {
        timeline.stages().map(|stage| (stage.name, stage.duration.as_nanos())).collect()
    }

    #[test]
    fn stages_run_from_the_previous_recorded_step_whatever_the_order_of_arrival() {
        let frame = steps(&[
            (Step::PlayedOut, 50),
            (Step::custom("upscale"), 30),
            (Step::Capture, 0),
            (Step::DecodeEnd, 20),
            (Step::DecodeEnd, 20),
            (Step::custom("denoise"), 25),
            (Step::custom("denoise"), 5),
        ]);
        let expected =
            [("denoise", 5), ("decode", 15), ("denoise", 5), ("upscale", 5), ("present_wait", 20)];
        assert_eq!(stages(&frame), expected);
    }

    #[test]
    fn a_mark_stamped_too_early_is_clamped_and_counted() {
        let frame = steps(&[(Step::Capture, 0), (Step::Sent, 10), (Step::Complete, 7)]);
        assert_eq!(stages(&frame), [("send_queue", 10), ("network", 0)]);
        assert_eq!((frame.clamped(), frame.marks[2].clamped_by.as_nanos()), (1, 3));
    }

    #[test]
    fn the_outcome_is_the_first_that_applies() {
        let events = [
            (OfFrame::Step(Step::Capture), 0),
            (OfFrame::Step(Step::Cancelled), 1),
            (OfFrame::Dropped(DropReason::Expired), 2),
            (OfFrame::Step(Step::PlayedOut), 3),
        ];
        let outcomes = [1, 2, 3, 4].map(|count| sealed(&events[..count]).outcome);
        assert!(outcomes.iter().eq(Outcome::ALL.iter().rev()));
        assert_eq!(sealed(&events).at(Step::Dropped), None);
    }
}
