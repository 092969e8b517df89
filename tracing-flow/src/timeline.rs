use std::time::Duration;

use crate::{DropReason, Fact, Repair, Side, Step, StreamKey, Timestamp, named_enum};

named_enum! {
    /// What became of a frame: the first of these that applies.
    pub enum Outcome {
        /// It was shown or heard.
        Played = "played",
        /// One end said that it never would be.
        Dropped = "dropped",
        /// The sender gave up on it, and nothing more is known.
        Cancelled = "cancelled",
        /// The recording does not say.
        Unfinished = "unfinished",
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

    pub(crate) fn set(&mut self, fact: Fact, value: i64) {
        self.0[fact as usize] = Some(value);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Fact, i64)> {
        Fact::ALL.iter().filter_map(|&fact| Some((fact, self.get(fact)?)))
    }
}

/// The time between two neighbouring marks of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stage<'a> {
    /// What it is called.
    pub name: &'a str,
    /// The step that ends it.
    pub step: &'a Step,
    /// When it began.
    pub begin: Timestamp,
    /// How long it took.
    pub duration: Duration,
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
    /// The main chain, in order of time. It is never empty.
    pub marks: Vec<Mark>,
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
}

impl Timeline {
    pub(crate) fn new(stream: StreamKey, serial: i64) -> Self {
        Self {
            stream,
            frame: serial.try_into().ok(),
            outcome: Outcome::Unfinished,
            drop_reason: None,
            marks: Vec::with_capacity(16),
            input: None,
            fate: None,
            facts: Facts::default(),
            repairs: Vec::new(),
            uncertainty: None,
            shift: [0; 2],
            serial,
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

    /// The time of its first mark.
    pub fn begin(&self) -> Timestamp {
        self.marks[0].at
    }

    /// The time of its last mark.
    pub fn end(&self) -> Timestamp {
        self.marks[self.marks.len() - 1].at
    }

    /// Its stages in order. Those of a played frame sum to its whole latency.
    pub fn stages(&self) -> impl Iterator<Item = Stage<'_>> {
        self.marks.array_windows().filter_map(|[from, to]| {
            let (name, duration) = (to.step.stage()?, to.at - from.at);
            Some(Stage { name, step: &to.step, begin: from.at, duration })
        })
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
