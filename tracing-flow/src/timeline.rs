use std::time::Duration;

use tracing_flow_core::named_enum;

use crate::event::OfFrame;
use crate::graph::{Graph, Node};
use crate::{DropReason, Fact, Label, Repair, Role, Side, Step, StreamKey, Timestamp};

named_enum! {
    /// What became of a frame: the first of these that applies.
    pub enum Outcome {
        /// It was shown or heard, or it passed the last stage of a pipeline with no display.
        Played = 0, "played";
        /// One end said that it never would be.
        Dropped = 1, "dropped";
        /// The sender gave up on it, and nothing more is known.
        Cancelled = 2, "cancelled";
        /// The recording does not say.
        Unfinished = 3, "unfinished";
    }
}

/// A step that a frame passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    /// Which step.
    pub step: Step,
    /// The end that marked it.
    pub side: Side,
    /// When, on the recording's clock.
    pub at: Timestamp,
    /// How far it was moved up, because it was stamped before the mark that it follows.
    pub clamped_by: Duration,
}

/// A stage that was given with both its beginning and its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interval {
    /// What it is called.
    pub name: Label,
    /// What the frame did in it.
    pub role: Role,
    /// The end that gave it.
    pub side: Side,
    /// When it began, on the recording's clock.
    pub begin: Timestamp,
    /// When it ended, which is no earlier.
    pub end: Timestamp,
}

/// A frame of another stream that a frame is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// Its stream.
    pub stream: StreamKey,
    /// Its id.
    pub frame: u64,
    /// The end that took it.
    pub side: Side,
    /// When, on the recording's clock.
    pub at: Timestamp,
}

/// Something done about a frame's lost packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Repaired {
    /// What was done.
    pub repair: Repair,
    /// The end that did it.
    pub side: Side,
    /// When, on the recording's clock.
    pub at: Timestamp,
    /// For how many packets.
    pub packets: u32,
}

/// The [`Fact`]s stated of a frame.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Facts([Option<i64>; Fact::ALL.len()]);

impl Facts {
    /// The value of `fact`, if it was stated.
    pub fn get(&self, fact: Fact) -> Option<i64> {
        self.0[fact as usize]
    }

    /// The value of a fact that is a moment, on the recording's clock.
    pub fn time(&self, fact: Fact) -> Option<Timestamp> {
        self.get(fact).map(Timestamp::from_nanos)
    }

    /// States `fact`, in place of any earlier value.
    pub fn set(&mut self, fact: Fact, value: i64) {
        self.0[fact as usize] = Some(value);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Fact, i64)> {
        Fact::ALL.iter().filter_map(|&fact| Some((fact, self.get(fact)?)))
    }
}

/// A part of a frame's journey.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage<'a> {
    /// What it is called.
    pub name: &'a str,
    /// The step that ends it: a [`Step::Declared`] if it was given whole, or is inherited.
    pub step: &'a Step,
    /// What the frame did in it.
    pub role: Role,
    /// When it began.
    pub begin: Timestamp,
    /// How long it took.
    pub duration: Duration,
    /// The stage that it waited for, by its place among the frame's [stages](Timeline::stages).
    pub follows: Option<usize>,
    /// The time from the end of that stage, or from the frame's beginning, until it began.
    pub waited: Duration,
}

impl<'a> Stage<'a> {
    #[inline]
    fn new(
        step: &'a Step,
        [ready, begin, end]: [Timestamp; 3],
        follows: Option<usize>,
    ) -> Option<Self> {
        let (name, role) = (step.stage()?, step.role()?);
        Some(Self {
            name,
            step,
            role,
            begin,
            duration: end - begin,
            follows,
            waited: begin - ready,
        })
    }

    /// When it ended.
    #[inline]
    pub fn end(&self) -> Timestamp {
        self.begin + self.duration
    }
}

/// Everything that was recorded of one frame, from both ends, on one clock.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Timeline {
    /// The frame's stream.
    pub stream: StreamKey,
    /// Its id, unless it was dropped before it got one.
    pub frame: Option<u64>,
    /// What became of it.
    pub outcome: Outcome,
    /// Why it was dropped, where that was given.
    pub drop_reason: Option<DropReason>,
    /// Its steps, in order of time. There is at least one, unless it has `intervals` or `sources`.
    pub marks: Vec<Mark>,
    /// The stages that were given whole, in the order of their ends.
    pub intervals: Vec<Interval>,
    /// The frames that it is made from.
    pub sources: Vec<Source>,
    /// The input that caused it.
    pub input: Option<Mark>,
    /// Its `Acked` or `Cancelled`.
    pub fate: Option<Mark>,
    /// What else is known of it.
    pub facts: Facts,
    /// What was done about its lost packets.
    pub repairs: Vec<Repaired>,
    /// How far the two ends' clocks may still be apart, where they had to be aligned.
    pub uncertainty: Option<Duration>,
    /// By [`Side`], what was added to its own times to put them on the recording's clock.
    pub(crate) shift: [i64; 2],
    /// Unique in the stream, also for frames without an id.
    pub(crate) serial: i64,
    /// Whether frames of other streams may be made from it.
    pub(crate) is_source: bool,
    /// Absent where its marks are all there is, and so form one chain.
    pub(crate) graph: Option<Box<Graph>>,
}

impl Timeline {
    pub(crate) fn new(stream: StreamKey, serial: i64) -> Self {
        Self {
            stream,
            frame: serial.try_into().ok(),
            outcome: Outcome::Unfinished,
            drop_reason: None,
            marks: Vec::with_capacity(16),
            intervals: Vec::new(),
            sources: Vec::new(),
            input: None,
            fate: None,
            facts: Facts::default(),
            repairs: Vec::new(),
            uncertainty: None,
            shift: [0; 2],
            serial,
            is_source: false,
            graph: None,
        }
    }

    /// Puts `mark` on the main chain or beside it, as its step demands.
    #[inline(always)]
    pub(crate) fn place(&mut self, mark: Mark) {
        match mark.step {
            Step::Input => _ = self.input.get_or_insert(mark),
            Step::Acked | Step::Cancelled => _ = self.fate.get_or_insert(mark),
            _ => self.marks.push(mark),
        }
    }

    /// When the frame passed `step` of its main chain.
    pub fn at(&self, step: Step) -> Option<Timestamp> {
        self.marks.iter().find(|mark| mark.step == step).map(|mark| mark.at)
    }

    /// The time from one step to another, if both were recorded.
    pub fn between(&self, from: Step, to: Step) -> Option<Duration> {
        Some(self.at(to)? - self.at(from)?)
    }

    /// When it began: where its critical path does, which may be in a frame that it is made from.
    #[inline]
    pub fn begin(&self) -> Timestamp {
        self.graph.as_ref().map_or_else(|| self.own_begin(), |graph| graph.last.origin)
    }

    /// When it began in its own stream.
    #[inline]
    pub fn own_begin(&self) -> Timestamp {
        self.first_event()
            .map_or_else(|| self.graph.as_ref().map_or(Timestamp::MIN, |it| it.last.at), |it| it.1)
    }

    #[inline]
    pub(crate) fn first_event(&self) -> Option<(Side, Timestamp)> {
        let mark = self.marks.first().map(|it| (it.side, it.at));
        let intervals = self.intervals.iter().map(|it| (it.side, it.begin));
        let first = mark.into_iter().chain(intervals).min_by_key(|it| it.1);
        first.or_else(|| self.sources.first().map(|it| (it.side, it.at)))
    }

    /// The end that it reached last.
    pub(crate) fn last_side(&self) -> Side {
        let sides =
            self.marks.iter().map(|it| it.side).chain(self.intervals.iter().map(|it| it.side));
        sides.max().unwrap_or(Side::Sender)
    }

    /// When it was shown or dropped, or else when its last stage ended.
    #[inline]
    pub fn end(&self) -> Timestamp {
        let mark = self.marks.last().map_or(Timestamp::MIN, |mark| mark.at);
        self.graph.as_ref().map_or(mark, |graph| graph.last.at.max(mark))
    }

    /// Its [beginning](Self::begin), unless the recording lacks the first part of its journey.
    #[inline]
    pub fn captured(&self) -> Option<Timestamp> {
        match &self.graph {
            Some(graph) => graph.last.is_captured.then_some(graph.last.origin),
            None => self.marks.first().filter(|it| it.step == Step::Capture).map(|it| it.at),
        }
    }

    /// The time from its capture until it played.
    #[inline]
    pub fn latency(&self) -> Option<Duration> {
        Some(self.end() - self.captured().filter(|_| self.outcome == Outcome::Played)?)
    }

    /// Its stages, each after the one that it waited for. Those of its sources come first.
    #[inline]
    pub fn stages(&self) -> impl Iterator<Item = Stage<'_>> {
        let (marks, nodes) = match &self.graph {
            Some(graph) => (&[][..], &graph.nodes[..]),
            None => (&self.marks[..], &[][..]),
        };
        let chain = marks.array_windows().enumerate().filter_map(|(place, [from, to])| {
            Stage::new(&to.step, [from.at, from.at, to.at], place.checked_sub(1))
        });
        chain.chain(nodes.iter().filter_map(|Node { step, ready, begin, end, follows, .. }| {
            Stage::new(step, [*ready, *begin, *end], *follows)
        }))
    }

    /// The place among its [stages](Self::stages) of the one at which its critical path ends.
    pub fn last_stage(&self) -> Option<usize> {
        match &self.graph {
            Some(graph) => graph.last.node,
            None => {
                let ends = self.marks.iter().skip(1).filter(|it| it.step != Step::Dropped);
                ends.count().checked_sub(1)
            }
        }
    }

    /// The stages that its end waited for, first to last. With their waits, those of a played frame
    /// sum to its latency: a stage that the next one overlaps counts until that began.
    pub fn critical_path(&self) -> Vec<Stage<'_>> {
        let all: Vec<_> = self.stages().collect();
        let places = std::iter::successors(self.last_stage(), |&place| all.get(place)?.follows);
        let mut path: Vec<_> = places.filter_map(|place| all.get(place).copied()).collect();
        let mut until = Timestamp::MAX;
        for stage in &mut path {
            if stage.end() > until {
                stage.duration = until - stage.begin;
            }
            until = stage.begin - stage.waited;
        }
        path.reverse();
        path
    }

    /// The frames of its only source's stream that nothing in its own was made from, since the
    /// frame before it. Each has the stages and the outcome that it had there.
    pub fn passed_over(&self) -> &[Self] {
        self.graph.as_ref().map_or(&[], |graph| &graph.upstream.passed_over)
    }

    /// Its [`uncertainty`](Self::uncertainty), with that of the frames that it is made from.
    pub fn total_uncertainty(&self) -> Option<Duration> {
        let upstream = self.graph.as_ref().and_then(|graph| graph.upstream.uncertainty);
        self.uncertainty.into_iter().chain(upstream).reduce(Duration::saturating_add)
    }

    /// The events that it was made of, on the recording's clock.
    pub(crate) fn events(&self) -> impl Iterator<Item = (Side, Timestamp, OfFrame)> {
        let marks = self.marks.iter().chain(&self.input).chain(&self.fate).map(|mark| {
            let reason = self.drop_reason.filter(|_| mark.step == Step::Dropped);
            let what = reason.map_or(OfFrame::Step(mark.step), OfFrame::Dropped);
            (mark.side, mark.at - mark.clamped_by, what)
        });
        let intervals = self
            .intervals
            .iter()
            .map(|it| (it.side, it.end, OfFrame::Stage(it.name, it.role, it.begin)));
        let sources = self
            .sources
            .iter()
            .map(|it| (it.side, it.at, OfFrame::MadeFrom(it.stream, it.frame as i64)));
        let repairs =
            self.repairs.iter().map(|it| (it.side, it.at, OfFrame::Repair(it.repair, it.packets)));
        let facts = self.first_event().into_iter().flat_map(|(side, at)| {
            self.facts.iter().map(move |(fact, value)| (side, at, OfFrame::Fact(fact, value)))
        });
        marks.chain(intervals).chain(sources).chain(repairs).chain(facts)
    }

    /// How many of its marks were stamped before the one that they follow.
    pub fn clamped(&self) -> usize {
        self.marks.iter().chain(&self.fate).filter(|mark| !mark.clamped_by.is_zero()).count()
    }

    /// For how many packets `repair` was done, in all.
    pub fn repaired(&self, repair: Repair) -> u32 {
        let done = self.repairs.iter().filter(|done| done.repair == repair);
        done.fold(0, |sum, done| sum.saturating_add(done.packets))
    }
}
