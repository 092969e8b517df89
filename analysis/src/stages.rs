//! The stages of one stream: their order, their roles and how long they take.

use indexmap::IndexMap;
use tracing_flow::{Label, Role, Step, Timeline, Timestamp};

use crate::Distribution;
use crate::distribution::Samples;
use crate::norm::Norm;
use crate::units::{millis, millis_between};

/// The most stages that a stream tells apart, and as many waits before them. Further ones are
/// taken together.
const MAX_STAGES: usize = 64;
const FURTHER_STAGES: &str = "other";

/// Two frames that are in a stage together for fewer milliseconds than this took turns.
const TOUCHING: f64 = 0.5;

/// The name of the stage that `step` ends.
pub(crate) fn stage_of(step: Step) -> Label {
    Label::new(step.stage().unwrap_or_default())
}

#[derive(Debug, Clone)]
pub(crate) struct StageStats {
    pub(crate) name: Label,
    pub(crate) role: Role,
    /// The step that first ended it.
    pub(crate) step: Step,
    /// Its place in the order in which a frame passes the stages.
    pub(crate) place: usize,
    pub(crate) samples: Samples,
    /// What it added to the latency of each played frame to which it added any.
    critical: Samples,
    /// For how long it was busy with each frame, if it works.
    pub(crate) busy: Samples,
    /// How many frames kept it busy for longer than the stream's frame interval.
    pub(crate) overruns: u64,
    /// The sum of what played frames would have gained without it, in milliseconds.
    pub(crate) gain: f64,
    /// How many frames were stamped as leaving it before they entered.
    clamped: u64,
    /// Milliseconds that it takes, over played frames. One that lacks the stage counts as zero.
    pub(crate) usual: Norm,
    /// Milliseconds from a played frame's origin to its end.
    usual_end: Norm,
    /// The share of recent frames that entered before the frame ahead had left.
    overlap: f64,
    last_end: Timestamp,
    /// The wait before it, once a frame has had one.
    wait: Option<usize>,
}

impl StageStats {
    /// Whether it works on one frame at a time.
    pub(crate) fn is_serial(&self) -> bool {
        self.role == Role::Work && self.overlap < 0.5
    }

    /// Whether it cannot keep up with a frame every `interval_ms`.
    pub(crate) fn is_overloaded(&self, interval_ms: f64) -> bool {
        self.is_serial() && self.usual.get().is_some_and(|usual| usual > interval_ms)
    }
}

/// One frame's time in one stage.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spent {
    /// The stage's index in [`Stages`].
    pub(crate) stage: usize,
    pub(crate) role: Role,
    pub(crate) step: Step,
    pub(crate) begin: Timestamp,
    pub(crate) end: Timestamp,
    pub(crate) millis: f64,
    /// How much of that the stage was busy with no frame ahead.
    busy: f64,
    /// What it waited for, by its place in the [`Journey`].
    pub(crate) follows: Option<usize>,
    /// Whether it is only the time between two stages.
    is_between: bool,
    /// What it adds to the frame's latency, if it is on the critical path.
    pub(crate) critical: Option<f64>,
}

impl Spent {
    /// A frame's time in a stage that it never left.
    pub(crate) fn within(
        stage: usize,
        stats: &StageStats,
        during: std::ops::Range<Timestamp>,
    ) -> Self {
        let (begin, end, millis) = (during.start, during.end, millis(during.end - during.start));
        let StageStats { role, step, .. } = *stats;
        Self {
            stage,
            role,
            step,
            begin,
            end,
            millis,
            busy: millis,
            follows: None,
            is_between: false,
            critical: None,
        }
    }
}

/// A frame's stages and the waits between them, each after the one that it waited for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Journey {
    pub(crate) spent: Vec<Spent>,
    /// Where the critical path ends.
    pub(crate) last: Option<usize>,
    /// What the times of its stages are measured from: its capture, or else its deadline.
    pub(crate) origin: Timestamp,
    /// For each of the timeline's stages, its place in `spent`.
    places: Vec<usize>,
}

impl Journey {
    /// The critical path, from its end back.
    pub(crate) fn path_back(&self) -> impl Iterator<Item = &Spent> {
        let before = |spent: &&Spent| spent.follows.map(|place| &self.spent[place]);
        std::iter::successors(self.last.map(|place| &self.spent[place]), before)
    }

    /// The stage furthest along the pipeline that the frame passed.
    pub(crate) fn furthest(&self, stages: &Stages) -> Option<usize> {
        self.spent.iter().map(|spent| spent.stage).max_by_key(|stage| stages[*stage].place)
    }

    /// The wait for the display, if the frame ended with one.
    pub(crate) fn last_wait(&self) -> Option<&Spent> {
        self.path_back().next().filter(|spent| spent.step == Step::PlayedOut)
    }

    /// Becomes a copy of `other`, in the memory that it has.
    pub(crate) fn copy(&mut self, other: &Self) {
        self.spent.clone_from(&other.spent);
        (self.last, self.origin) = (other.last, other.origin);
    }

    /// How much sooner the frame would have been ready without the stage at `place`: no more than
    /// until a stage that ran beside it had ended.
    fn gain(&self, place: usize) -> Option<f64> {
        let stage = &self.spent[place];
        let beside = self.spent.iter().filter(|it| {
            it.critical.is_none() && !it.is_between && it.begin < stage.end && stage.begin < it.end
        });
        let slack = beside.filter_map(|other| {
            let awaited =
                self.path_back().filter(|it| !it.is_between && it.end >= other.end).last()?;
            Some(millis(awaited.end - other.end))
        });
        Some(slack.fold(stage.critical?, f64::min))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Stages {
    /// In the order in which they were first seen, so that a stage's index never changes.
    all: Vec<StageStats>,
    /// Their indexes, in the order in which a frame passes them.
    order: Vec<usize>,
    by_rank: [Option<usize>; Step::BUILT_IN.len()],
    /// The earliest built-in step that any frame began at.
    first_step: Option<Step>,
    /// How many played frames have been learnt from, and how many counted.
    learnt: usize,
    pub(crate) played: u64,
    totals: Vec<f64>,
    /// When the latest played frame's work was over, and the share of recent frames that began
    /// theirs only then, with no two stages side by side.
    worked_until: Timestamp,
    turns: f64,
}

impl std::ops::Index<usize> for Stages {
    type Output = StageStats;

    fn index(&self, stage: usize) -> &StageStats {
        &self.all[stage]
    }
}

impl Stages {
    /// Puts the stages of `frame` into `journey`.
    pub(crate) fn split(&mut self, frame: &Timeline, journey: &mut Journey) {
        let Journey { spent, places, .. } = journey;
        spent.clear();
        places.clear();
        let first = frame.marks.first().map(|mark| mark.step);
        self.first_step = self.first_step.into_iter().chain(first).min();
        for passed in frame.stages() {
            let mut follows = passed.follows.and_then(|it| places.get(it).copied());
            let after = spent.last().map(|it: &Spent| (it.stage, it.step));
            let stage = self.index_of(*passed.step, passed.role, after);
            let mut add =
                |stats: &mut StageStats, stage, step, [begin, end]: [Timestamp; 2], follows| {
                    let (role, millis) = (stats.role, millis(end - begin));
                    let shared = millis_between(begin, stats.last_end.min(end)).max(0.0);
                    let weight = stats.usual_end.count().clamp(1, 16) as f64;
                    stats.overlap += (f64::from(shared > TOUCHING) - stats.overlap) / weight;
                    // A frame that leaves before the one ahead did not share a turn with it.
                    let busy = if stats.last_end <= end { millis - shared } else { millis };
                    stats.last_end = end;
                    let is_between = step != *passed.step;
                    spent.push(Spent {
                        stage,
                        role,
                        step,
                        begin,
                        end,
                        millis,
                        busy,
                        follows,
                        is_between,
                        critical: None,
                    });
                    spent.len() - 1
                };
            if !passed.waited.is_zero() {
                let (wait, during) =
                    (self.wait_before(stage), [passed.begin - passed.waited, passed.begin]);
                let step = Step::Declared(self.all[wait].name, Role::Wait);
                follows = Some(add(&mut self.all[wait], wait, step, during, follows));
            }
            places.push(add(
                &mut self.all[stage],
                stage,
                *passed.step,
                [passed.begin, passed.end()],
                follows,
            ));
        }
        journey.last = frame.last_stage().and_then(|last| places.get(last).copied());
        let due = frame.facts.time(tracing_flow::Fact::Due);
        journey.origin = frame.captured().or(due).unwrap_or(frame.begin());
        let (mut next, mut until) = (journey.last, Timestamp::MAX);
        while let Some(spent) = next.map(|place| &mut journey.spent[place]) {
            spent.critical =
                Some(if spent.end > until { millis(until - spent.begin) } else { spent.millis });
            (next, until) = (spent.follows, spent.begin);
        }
    }

    /// The stage that `step` ends. A new one goes `after` the stage and step before it.
    fn index_of(&mut self, step: Step, role: Role, after: Option<(usize, Step)>) -> usize {
        let rank = step.rank();
        rank.and_then(|rank| self.by_rank[rank]).unwrap_or_else(|| {
            let name = match step {
                Step::Custom(name) | Step::Declared(name, _) => name,
                _ => stage_of(step),
            };
            // The stage is most often the one that was first seen next.
            let next = after.map_or(0, |(stage, _)| stage + 1);
            if rank.is_none() && self.all.get(next).is_some_and(|it| it.name == name) {
                return next;
            }
            let named = self.all.len() - self.all.iter().filter(|it| it.wait.is_some()).count();
            let has_room = rank.is_some() || named < MAX_STAGES || self.find(name).is_some();
            let name = if has_room { name } else { Label::new(FURTHER_STAGES) };
            let stage = self.find(name).unwrap_or_else(|| {
                // Frames lack some steps, so it also goes after every built-in stage of lower rank.
                let earlier = &self.by_rank[..rank.unwrap_or(0)];
                let precedes = |it: &usize| {
                    after.is_some_and(|(stage, _)| stage == *it) || earlier.contains(&Some(*it))
                };
                let place = self.order.iter().rposition(precedes).map_or(0, |place| place + 1);
                self.add(name, role, step, place)
            });
            // Where the jitter buffer is not marked, its wait makes up most of the next stage.
            if rank.is_some() && after.is_some_and(|(_, step)| step == Step::Complete) {
                self.all[stage].role = Role::Wait;
            }
            rank.into_iter().for_each(|rank| self.by_rank[rank] = Some(stage));
            stage
        })
    }

    fn wait_before(&mut self, stage: usize) -> usize {
        self.all[stage].wait.unwrap_or_else(|| {
            let name = Label::new(&format!("{}_wait", self.all[stage].name));
            let (step, place) = (Step::Declared(name, Role::Wait), self.all[stage].place);
            let wait = self.find(name).unwrap_or_else(|| self.add(name, Role::Wait, step, place));
            *self.all[stage].wait.insert(wait)
        })
    }

    pub(crate) fn find(&self, name: Label) -> Option<usize> {
        self.all.iter().position(|stage| stage.name == name)
    }

    fn add(&mut self, name: Label, role: Role, step: Step, place: usize) -> usize {
        self.order.insert(place, self.all.len());
        self.all.push(StageStats {
            name,
            role,
            step,
            place,
            samples: Samples::default(),
            critical: Samples::default(),
            busy: Samples::default(),
            overruns: 0,
            gain: 0.0,
            clamped: 0,
            usual: Norm::of_zeros(self.learnt),
            usual_end: Norm::default(),
            overlap: 0.0,
            last_end: Timestamp::MIN,
            wait: None,
        });
        self.order.iter().enumerate().for_each(|(place, stage)| self.all[*stage].place = place);
        self.all.len() - 1
    }

    /// Counts a frame's stages in the report.
    pub(crate) fn count(&mut self, frame: &Timeline, journey: &Journey, interval_ms: Option<f64>) {
        for spent in journey.spent.iter().filter(|spent| !spent.is_between) {
            let stage = &mut self.all[spent.stage];
            stage.samples.add(spent.millis);
            if spent.role == Role::Work {
                stage.busy.add(spent.busy);
                stage.overruns += u64::from(interval_ms.is_some_and(|limit| spent.busy > limit));
            }
        }
        for mark in frame.marks.iter().filter(|mark| !mark.clamped_by.is_zero()) {
            let stage = mark.step.stage().and_then(|name| self.find(Label::new(name)));
            stage.into_iter().for_each(|stage| self.all[stage].clamped += 1);
        }
    }

    /// Counts a played frame's critical path in the report.
    pub(crate) fn count_played(&mut self, journey: &Journey) {
        self.played += 1;
        self.totals.clear();
        self.totals.resize(self.all.len(), 0.0);
        journey.path_back().for_each(|it| self.totals[it.stage] += it.critical.unwrap_or(0.0));
        for (stage, &total) in self.all.iter_mut().zip(&self.totals).filter(|it| *it.1 > 0.0) {
            stage.critical.add(total);
        }
        let is_chain = journey.spent.iter().all(|spent| spent.critical.is_some());
        for (place, spent) in journey.spent.iter().enumerate() {
            let gain = if is_chain { spent.critical } else { journey.gain(place) };
            self.all[spent.stage].gain += gain.unwrap_or(0.0);
        }
    }

    /// Lets a played frame bear on what is usual.
    pub(crate) fn learn(&mut self, journey: &Journey) {
        self.learnt += 1;
        let mut in_turn = true;
        for spent in journey.spent.iter().filter(|spent| spent.role == Role::Work) {
            in_turn &= millis_between(spent.begin, self.worked_until) < TOUCHING;
            self.worked_until = spent.end;
        }
        self.turns += (f64::from(in_turn) - self.turns) / self.learnt.min(16) as f64;
        self.totals.clear();
        self.totals.resize(self.all.len(), 0.0);
        // A stage that repeats is judged by its last pass.
        let mut ends = [false; 256];
        for spent in journey.spent.iter().rev() {
            if !ends.get_mut(spent.stage).is_some_and(|it| std::mem::replace(it, true)) {
                self.totals[spent.stage] = spent.millis;
                self.all[spent.stage].usual_end.add(millis_between(journey.origin, spent.end));
            }
        }
        self.all.iter_mut().zip(&self.totals).for_each(|(stage, total)| stage.usual.add(*total));
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// What each stage usually takes at present, in milliseconds.
    pub(crate) fn usual(&self) -> Vec<(Label, f64)> {
        self.in_order().filter_map(|(_, stage)| Some((stage.name, stage.usual.get()?))).collect()
    }

    /// Whether, as a rule, a frame's work begins only when that of the frame ahead is over.
    pub(crate) fn take_turns(&self) -> bool {
        self.turns > 0.5
    }

    pub(crate) fn has_norms(&self) -> bool {
        self.learnt > 0
    }

    /// Whether most played frames pass the stage.
    fn is_common(&self, stage: &StageStats) -> bool {
        2 * stage.usual_end.count() >= self.learnt
    }

    /// Milliseconds from a frame's origin to the end of `stage`, if most frames pass it.
    pub(crate) fn usual_end(&self, stage: usize) -> Option<f64> {
        self.all[stage].usual_end.get().filter(|_| self.is_common(&self.all[stage]))
    }

    /// The stages with their indexes, in the order in which a frame passes them.
    pub(crate) fn in_order(&self) -> impl DoubleEndedIterator<Item = (usize, &StageStats)> {
        self.order.iter().map(|&stage| (stage, &self.all[stage]))
    }

    /// The stages that most frames pass after `stage`, or from their beginning.
    pub(crate) fn following(
        &self,
        stage: Option<usize>,
    ) -> impl Iterator<Item = (usize, &StageStats)> {
        let later = self.in_order().skip(stage.map_or(0, |stage| self.all[stage].place + 1));
        later.filter(|(_, stage)| self.is_common(stage))
    }

    /// Whether a frame travels after the stage at the place `from` and before that at `to`. If not,
    /// one thread or queue may tie the two together.
    pub(crate) fn travels_between(&self, from: usize, to: usize) -> bool {
        let between = self.order.get(from..to).unwrap_or_default().iter().map(|it| &self.all[*it]);
        between.into_iter().any(|it| it.role == Role::Travel && it.step != Step::SentEnd)
    }

    /// The serial stage that takes longest, if that is longer than `interval_ms`.
    pub(crate) fn overloaded(&self, interval_ms: f64) -> Option<&StageStats> {
        let overloaded = self.all.iter().filter(|stage| stage.is_overloaded(interval_ms));
        overloaded
            .max_by(|a, b| a.usual.get().unwrap_or(0.0).total_cmp(&b.usual.get().unwrap_or(0.0)))
    }

    fn has(&self, step: Step) -> bool {
        step.rank().is_some_and(|rank| self.by_rank[rank].is_some())
    }

    fn by_name<T>(&self, of: impl Fn(&StageStats) -> Option<T>) -> IndexMap<String, T> {
        self.in_order().filter_map(|(_, it)| Some((it.name.to_string(), of(it)?))).collect()
    }

    /// A stage whose every time was clamped was not measured, and so has none.
    pub(crate) fn distributions(&self) -> IndexMap<String, Distribution> {
        self.by_name(|stage| stage.samples.distribution().filter(|it| it.count > stage.clamped))
    }

    /// Each over all played frames, so that the means sum to the mean latency.
    pub(crate) fn critical(&self) -> IndexMap<String, Distribution> {
        self.by_name(|stage| stage.critical.padded_to(self.played)?.distribution())
    }

    pub(crate) fn roles(&self) -> IndexMap<String, String> {
        self.by_name(|stage| Some(stage.role.name().into()))
    }

    pub(crate) fn clamped(&self) -> IndexMap<String, u64> {
        self.by_name(|stage| (stage.clamped > 0).then_some(stage.clamped))
    }

    /// For each built-in stage that no frame recorded, the stage whose time includes it. Where a
    /// pipeline has steps of its own in that place, nothing says which stage that is.
    pub(crate) fn absorbed(&self) -> IndexMap<String, String> {
        let steps = Step::BUILT_IN.iter().filter(|step| Some(**step) > self.first_step);
        let absent = steps.filter(|step| !self.has(**step) && **step != Step::SentEnd);
        let absorber = |step: &Step| {
            let next = Step::BUILT_IN.iter().find(|it| *it > step && self.has(**it))?;
            let before = self.order[..self.all[self.by_rank[next.rank()?]?].place].last();
            let is_certain = before.is_none_or(|stage| self.by_rank.contains(&Some(*stage)));
            is_certain.then_some((step.stage()?.into(), next.stage()?.into()))
        };
        absent.filter_map(absorber).collect()
    }
}
