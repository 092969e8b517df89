//! The stages of one stream: their order, their nature and how long they take.

use indexmap::IndexMap;
use tracing_flow::{Label, Step, Timeline};

use crate::Distribution;
use crate::distribution::Samples;
use crate::norm::Norm;
use crate::units::millis;

/// The most stages that a stream tells apart. Further ones are taken together.
const MAX_STAGES: usize = 64;
const FURTHER_STAGES: &str = "other";

/// What a frame does in a stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is worked on, and the next frame cannot be until it is done.
    Work,
    /// It travels, beside any number of others.
    Transit,
    /// It waits: for its time, for a refresh, or behind another frame.
    Wait,
}

impl Role {
    pub(crate) fn of(stage: &str) -> Self {
        match stage {
            "pacing" | "network" => Self::Transit,
            "sender_blocking" | "jitter_buffer" | "handoff" => Self::Wait,
            _ if stage.ends_with("_wait") || stage.ends_with("_queue") => Self::Wait,
            _ => Self::Work,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct StageStats {
    pub(crate) name: Label,
    pub(crate) role: Role,
    pub(crate) samples: Samples,
    /// In milliseconds, over played frames. One that lacks the stage counts as zero.
    pub(crate) norm: Norm,
    /// How many frames took longer over it than the stream's frame interval.
    pub(crate) overruns: u64,
}

/// One frame's time in one stage.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spent {
    /// The stage's place in [`Stages`].
    pub(crate) stage: usize,
    pub(crate) role: Role,
    pub(crate) step: Step,
    pub(crate) millis: f64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Stages {
    /// In the order in which they were first seen, so that a stage's place never changes.
    all: Vec<StageStats>,
    /// Their places, in the order in which a frame passes them.
    order: Vec<usize>,
    by_rank: [Option<usize>; Step::BUILT_IN.len()],
    /// The earliest built-in step that any frame began at.
    first_step: Option<Step>,
}

impl std::ops::Index<usize> for Stages {
    type Output = StageStats;

    fn index(&self, stage: usize) -> &StageStats {
        &self.all[stage]
    }
}

impl Stages {
    /// Puts the stages of `frame` into `spent`.
    pub(crate) fn split(&mut self, frame: &Timeline, spent: &mut Vec<Spent>) {
        spent.clear();
        let first = frame.marks.first().map_or(Step::Capture, |mark| mark.step);
        self.first_step = Some(self.first_step.map_or(first, |known| known.min(first)));
        for passed in frame.stages() {
            let rank = passed.step.rank();
            let stage = rank.and_then(|rank| self.by_rank[rank]).unwrap_or_else(|| {
                let stage = self.find_or_add(passed.name, rank, spent.last().map(|it| it.stage));
                // Where the jitter buffer is not marked, its wait makes up most of the next stage.
                if rank.is_some() && spent.last().is_some_and(|it| it.step == Step::Complete) {
                    self.all[stage].role = Role::Wait;
                }
                rank.into_iter().for_each(|rank| self.by_rank[rank] = Some(stage));
                stage
            });
            let (role, millis) = (self.all[stage].role, millis(passed.duration));
            spent.push(Spent { stage, role, step: *passed.step, millis });
        }
    }

    fn find_or_add(&mut self, name: &str, rank: Option<usize>, after: Option<usize>) -> usize {
        let find = |name: &str| self.all.iter().position(|stage| &*stage.name == name);
        let has_room = rank.is_some() || self.all.len() < MAX_STAGES;
        let name = if has_room || find(name).is_some() { name } else { FURTHER_STAGES };
        find(name).unwrap_or_else(|| {
            // Frames lack some steps, so it also goes after every built-in stage of lower rank.
            let earlier = &self.by_rank[..rank.unwrap_or(0)];
            let precedes = |it: &usize| Some(*it) == after || earlier.contains(&Some(*it));
            let place = self.order.iter().rposition(precedes).map_or(0, |place| place + 1);
            self.order.insert(place, self.all.len());
            self.all.push(StageStats {
                name: Label::new(name),
                role: Role::of(name),
                samples: Samples::default(),
                norm: Norm::default(),
                overruns: 0,
            });
            self.all.len() - 1
        })
    }

    /// Counts a frame's stages in the report.
    pub(crate) fn count(&mut self, spent: &[Spent], interval_ms: Option<f64>) {
        for spent in spent {
            let stage = &mut self.all[spent.stage];
            stage.samples.add(spent.millis);
            stage.overruns += u64::from(interval_ms.is_some_and(|limit| spent.millis > limit));
        }
    }

    /// Lets a played frame bear on what is normal.
    pub(crate) fn learn(&mut self, spent: &[Spent]) {
        let mut totals = [0.0; MAX_STAGES + 1 + Step::BUILT_IN.len()];
        spent.iter().for_each(|spent| totals[spent.stage] += spent.millis);
        self.all.iter_mut().zip(totals).for_each(|(stage, total)| stage.norm.add(total));
    }

    pub(crate) fn has_norms(&self) -> bool {
        self.all.first().is_some_and(|stage| stage.norm.get().is_some())
    }

    /// The stages with their places, in the order in which a frame passes them.
    pub(crate) fn in_order(&self) -> impl Iterator<Item = (usize, &StageStats)> {
        self.order.iter().map(|&stage| (stage, &self.all[stage]))
    }

    pub(crate) fn has(&self, step: Step) -> bool {
        step.rank().is_some_and(|rank| self.by_rank[rank].is_some())
    }

    /// The stage that a frame is in once it has passed `step`.
    pub(crate) fn following(&self, step: Step) -> Option<usize> {
        let ended = self.in_order().position(|(_, stage)| Some(&*stage.name) == step.stage());
        let mut later = self.in_order().skip(ended.map_or(0, |place| place + 1));
        // Most frames are never paced, and nothing says that this one was.
        later.find(|(_, stage)| &*stage.name != "pacing").map(|(stage, _)| stage)
    }

    pub(crate) fn distributions(&self) -> IndexMap<String, Distribution> {
        let summary = |it: &StageStats| Some((it.name.to_string(), it.samples.distribution()?));
        self.in_order().filter_map(|(_, stage)| summary(stage)).collect()
    }

    /// For each built-in stage that no frame recorded, the stage whose time includes it. Where a
    /// pipeline has steps of its own in that place, nothing says which stage that is.
    pub(crate) fn absorbed(&self) -> IndexMap<String, String> {
        let steps = Step::BUILT_IN.iter().filter(|step| Some(**step) > self.first_step);
        let absent = steps.filter(|step| !self.has(**step) && **step != Step::SentEnd);
        let absorber = |step: &Step| {
            let next = Step::BUILT_IN.iter().find(|it| *it > step && self.has(**it))?;
            let place = self.in_order().position(|(_, it)| Some(&*it.name) == next.stage())?;
            let before = self.order[..place].last();
            let is_certain = before.is_none_or(|stage| self.by_rank.contains(&Some(*stage)));
            is_certain.then_some((step.stage()?.into(), next.stage()?.into()))
        };
        absent.filter_map(absorber).collect()
    }
}
