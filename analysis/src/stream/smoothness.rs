//! Frames delay and jank: overall, by the second and by the scene.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use indexmap::IndexMap;
use tracing_flow::Timestamp;

use super::presentation::Presentation;
use super::schedule::{Changes, Schedule};
use crate::report::{Scene, Second, Smoothness};
use crate::scope::Scope;
use crate::units::{overlap, seconds, share};

const JANK: Duration = Duration::from_millis(30);
const MAJOR_JANK: Duration = Duration::from_millis(70);
const FROZEN: Duration = Duration::from_millis(700);

/// The most recent seconds with a delay that are listed.
const MAX_SECONDS: usize = 3600;

/// The most scenes that are told apart. Further ones are taken together.
const MAX_SCENES: usize = 256;
const FURTHER_SCENES: &str = "(other scenes)";

/// The most recent delayed presentations that a span can be asked about.
const MAX_LATE_PARTS: usize = 16_384;

/// Presentations within some stretch of time.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    observed: Duration,
    delay: Duration,
    jank: Duration,
    major_jank: Duration,
}

impl Tally {
    fn add(&mut self, shown: &Presentation, range: &Range<Timestamp>, schedule: &Schedule) {
        let [all, busy, late] = shown.within(range, schedule);
        let over = |limit| busy * u32::from(shown.is_delayed() && shown.length() > limit);
        self.observed += all;
        self.delay += late;
        self.jank += over(JANK);
        self.major_jank += over(MAJOR_JANK);
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct SmoothnessMeter {
    overall: Tally,
    presentations: u64,
    slow: u64,
    frozen: u64,
    unknown: u64,
    seconds: VecDeque<(u64, Tally)>,
    scenes: IndexMap<String, Tally>,
    scene_changes: Changes<usize>,
}

impl SmoothnessMeter {
    pub(crate) fn enter_scene(&mut self, at: Timestamp, name: &str) {
        let known = self.scenes.len() < MAX_SCENES || self.scenes.contains_key(name);
        let entry = self.scenes.entry(if known { name } else { FURTHER_SCENES }.into());
        self.scene_changes.set(at, entry.index());
        entry.or_default();
    }

    pub(crate) fn add_unknown(&mut self) {
        self.unknown += 1;
    }

    pub(crate) fn add(&mut self, shown: &Presentation, schedule: &Schedule, scope: &Scope) {
        let (reach, before) = (scope.clip(&shown.reach()), self.overall.delay);
        self.presentations += 1;
        self.overall.add(shown, &scope.window, schedule);
        for (part, scene) in self.scene_changes.during(reach.clone()) {
            self.scenes[scene].add(shown, &part, schedule);
        }
        if self.overall.delay > before {
            *if shown.length() > FROZEN { &mut self.frozen } else { &mut self.slow } += 1;
            self.add_to_seconds(shown, reach, schedule, scope);
        }
    }

    fn add_to_seconds(
        &mut self,
        shown: &Presentation,
        reach: Range<Timestamp>,
        schedule: &Schedule,
        scope: &Scope,
    ) {
        let [first, last] = [reach.start, reach.end].map(|at| (at - scope.origin).as_secs());
        let latest = self.seconds.back().map_or(0, |(number, _)| *number);
        for number in first.max(latest).max(last.saturating_sub(MAX_SECONDS as u64))..=last {
            let listed = self.seconds.pop_back_if(|(listed, _)| *listed == number);
            let mut tally = listed.map(|(_, tally)| tally).unwrap_or_default();
            tally.add(shown, &scope.clip(&scope.second(number)), schedule);
            if !tally.delay.max(tally.jank).is_zero() {
                self.seconds.push_back((number, tally));
            }
        }
        self.seconds.drain(..self.seconds.len().saturating_sub(MAX_SECONDS));
    }

    pub(crate) fn frames_delay(&self) -> Option<Duration> {
        (self.presentations > 0).then_some(self.overall.delay)
    }

    pub(crate) fn report(&self) -> Option<Smoothness> {
        let Tally { observed, jank, major_jank, .. } = self.overall;
        let second = |&(second, tally): &(u64, Tally)| Second {
            second,
            frames_delay_s: seconds(tally.delay).min(1.0),
            jank_rate: seconds(tally.jank).min(1.0),
            major_jank_rate: seconds(tally.major_jank).min(1.0),
        };
        let scene = |(name, tally): (&String, &Tally)| Scene {
            name: name.clone(),
            observed_s: seconds(tally.observed),
            frames_delay_s: seconds(tally.delay),
            jank_rate: share(tally.jank, tally.observed),
            major_jank_rate: share(tally.major_jank, tally.observed),
        };
        Some(Smoothness {
            frames_delay_s: seconds(self.frames_delay()?),
            slow_frames: self.slow,
            frozen_frames: self.frozen,
            jank_rate: share(jank, observed),
            major_jank_rate: share(major_jank, observed),
            observed_s: seconds(observed),
            presentations: self.presentations,
            unknown_presentations: self.unknown,
            seconds: self.seconds.iter().map(second).collect(),
            scenes: self.scenes.iter().filter(|it| !it.1.observed.is_zero()).map(scene).collect(),
        })
    }
}

/// The late parts of recent presentations, on the running clock.
#[derive(Debug, Clone, Default)]
pub(crate) struct LateParts {
    /// Each with whether it is certain, or may be no more than a hole in the recording.
    parts: VecDeque<(Range<Timestamp>, bool)>,
    forgotten_until: Option<Timestamp>,
}

impl LateParts {
    pub(crate) fn add(&mut self, late: Range<Timestamp>, certain: bool) {
        // Playout may step backwards, but no moment is late twice.
        let floor = self.parts.back().map_or(Timestamp::MIN, |(last, _)| last.end);
        self.parts.push_back((late.start.max(floor)..late.end.max(floor), certain));
        if self.parts.len() > MAX_LATE_PARTS {
            self.forgotten_until = self.parts.pop_front().map(|(oldest, _)| oldest.end);
        }
    }

    /// `None` if that is not known, or no longer.
    pub(crate) fn within(&self, span: &Range<Timestamp>) -> Option<Duration> {
        if self.forgotten_until > Some(span.start) {
            return None;
        }
        let first = self.parts.partition_point(|(late, _)| late.end <= span.start);
        let parts = self.parts.range(first..).take_while(|(late, _)| late.start < span.end);
        parts.map(|(late, certain)| certain.then(|| overlap(late, span))).sum()
    }
}
