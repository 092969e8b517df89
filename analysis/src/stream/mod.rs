//! Everything that is worked out for one stream.

mod audio;
pub(crate) mod breakdown;
mod budget;
pub(crate) mod presentation;
pub(crate) mod schedule;
pub(crate) mod screen;
pub(crate) mod series;
mod smoothness;
mod summary;

use std::ops::Range;
use std::time::Duration;

use tracing_flow::{Kind, Label, Outcome, Playback, StreamInfo, Timeline, Timestamp};

use self::audio::AudioMeter;
use self::breakdown::Breakdown;
use self::budget::BudgetMeter;
use self::schedule::Schedule;
use self::screen::{Judged, Screen};
use self::series::Series;
use self::smoothness::{LateParts, SmoothnessMeter};
use crate::Options;
use crate::cause::{CauseTally, Detective};
use crate::norm::Norm;
use crate::report::Waterfall;
use crate::scope::Scope;
use crate::stages::{Spent, Stages};
use crate::units::millis;

/// How many of the slowest frames are listed.
const MAX_SLOWEST: usize = 5;

#[derive(Debug, Default)]
pub(crate) struct Stream {
    pub(crate) info: StreamInfo,
    pub(crate) ended: Option<Timestamp>,
    /// The time of its latest event.
    pub(crate) latest: Option<Timestamp>,
    last_began: Option<Timestamp>,
    schedule: Schedule,
    stages: Stages,
    /// The stages of the frame in hand.
    spent: Vec<Spent>,
    breakdown: Breakdown,
    recent_latency: Norm,
    slowest: Vec<(Duration, Waterfall)>,
    screen: Screen,
    detective: Detective,
    late_parts: LateParts,
    meters: Meters,
}

/// What presentations add up to.
#[derive(Debug, Clone, Default)]
struct Meters {
    smoothness: SmoothnessMeter,
    causes: CauseTally,
    budget: BudgetMeter,
    audio: AudioMeter,
    series: Option<Series>,
}

impl Meters {
    fn add(&mut self, judged: &Judged, is_video: bool, schedule: &Schedule, scope: &Scope) {
        let Judged { shown, presentation, unknown, verdict } = judged;
        let reach = scope.clip(&presentation.reach());
        if reach.start > reach.end {
            return;
        }
        if *unknown {
            return self.smoothness.add_unknown();
        }
        let [_, busy, late] = presentation.within(&scope.window, schedule);
        if !is_video {
            return self.audio.add(presentation, late);
        }
        self.smoothness.add(presentation, schedule, scope);
        self.budget.add_presentation(presentation, busy);
        if let Some(verdict) = verdict.as_ref().filter(|_| !late.is_zero()) {
            self.causes.add(shown, presentation, late, verdict, scope);
            let series = self.series.get_or_insert_with(|| Series::new(reach.start));
            series.add_delay(presentation.late_from().max(reach.start), late);
        }
    }
}

impl Stream {
    pub(crate) fn name(&self) -> &str {
        self.info.name.as_deref().unwrap_or("stream")
    }

    pub(crate) fn kind(&self) -> Kind {
        self.info.kind.unwrap_or(Kind::Video)
    }

    pub(crate) fn is_video(&self) -> bool {
        self.kind() == Kind::Video
    }

    pub(crate) fn describe(&mut self, at: Timestamp, info: &StreamInfo, options: &Options) {
        self.info = info.clone();
        self.latest = self.latest.max(Some(at));
        match self.kind() {
            Kind::Video => self.schedule.describe(at, info, options),
            Kind::Audio => {
                let unrounded = StreamInfo { refresh_period: None, ..info.clone() };
                self.schedule.describe(at, &unrounded, &Options::default());
            }
        }
    }

    pub(crate) fn change(&mut self, at: Timestamp, change: &Playback) {
        self.latest = self.latest.max(Some(at));
        match change {
            Playback::Pause => self.schedule.pause(at, true),
            Playback::Resume => self.schedule.pause(at, false),
            Playback::Scene(name) => self.meters.smoothness.enter_scene(at, name),
            Playback::End => self.ended = self.ended.max(Some(at)),
            _ => {}
        }
    }

    pub(crate) fn count(&mut self, name: Label, value: f64) {
        self.breakdown.count(name, value);
    }

    /// Takes a frame of the video that goes with this sound.
    pub(crate) fn accompany(&mut self, frame: &Timeline) {
        self.meters.audio.pair(frame, true);
    }

    /// Takes the next frame. Returns the video presentation that it ends.
    pub(crate) fn add(&mut self, frame: &Timeline, scope: &Scope) -> Option<Judged> {
        let (is_video, played) = (self.is_video(), frame.outcome == Outcome::Played);
        self.latest = self.latest.max(Some(frame.end())).max(frame.fate.map(|fate| fate.at));
        if let Some(previous) = self.last_began.replace(frame.begin()) {
            self.schedule.add_gap(frame.begin() - previous);
        }
        self.stages.split(frame, &mut self.spent);
        if is_video {
            self.detective.add(frame, &self.spent, &self.stages, &self.schedule);
        }
        let judged = self.screen.add(frame, &self.schedule, scope);
        let judged = judged.map(|judged| self.explain(judged, Some(frame)));
        if scope.window.contains(&frame.begin()) {
            let on_cadence = judged.as_ref().is_none_or(|it| !it.presentation.is_delayed());
            self.count_frame(frame, on_cadence, scope);
        }
        if let Some(judged) = &judged {
            self.meters.add(judged, is_video, &self.schedule, scope);
            if is_video && judged.presentation.is_delayed() {
                self.late_parts.add(judged.presentation.late(), !judged.unknown);
            }
        }
        if played && is_video {
            self.stages.learn(&self.spent);
            self.detective.close(judged.as_ref(), frame);
        }
        judged.filter(|_| is_video)
    }

    fn explain(&self, judged: Judged, next: Option<&Timeline>) -> Judged {
        let Judged { shown, presentation, unknown, .. } = &judged;
        let needed = self.is_video() && presentation.is_delayed() && !unknown;
        let verdict =
            needed.then(|| self.detective.explain(shown, presentation, next, &self.stages));
        Judged { verdict, ..judged }
    }

    fn count_frame(&mut self, frame: &Timeline, on_cadence: bool, scope: &Scope) {
        let rates = self.schedule.rates(frame.end());
        self.breakdown.add(frame);
        self.stages.count(&self.spent, rates.map(|rates| millis(rates.interval)));
        budget::slack(frame, &self.spent).into_iter().for_each(|it| self.breakdown.slack.add(it));
        // A frame that was dropped for being late shows best where the time went.
        if matches!(frame.outcome, Outcome::Played | Outcome::Dropped) && !self.spent.is_empty() {
            let series = self.meters.series.get_or_insert_with(|| Series::new(frame.begin()));
            series.add_frame(frame.begin(), &self.spent);
        }
        if frame.outcome != Outcome::Played {
            return;
        }
        match (self.kind(), rates) {
            (Kind::Audio, _) => self.meters.audio.pair(frame, false),
            (_, Some(rates)) => self.meters.budget.add_frame(frame, &self.spent, rates, on_cadence),
            (_, None) => {}
        }
        let latency = frame.end() - frame.begin();
        if frame.captured().is_some() {
            self.recent_latency.add(millis(latency));
        }
        let place = self.slowest.partition_point(|(slower, _)| *slower >= latency);
        if place < MAX_SLOWEST {
            self.slowest.truncate(MAX_SLOWEST - 1);
            self.slowest.insert(place, (latency, Waterfall::of(frame, scope)));
        }
    }

    /// The last presentation, if frames that never came have delayed it.
    pub(crate) fn tail(&self, scope: &Scope) -> Option<Judged> {
        let until = self.screen.awaited_until(&self.schedule)?.min(self.latest?);
        let judged = self.screen.unfinished(until, &self.schedule, scope)?;
        judged.presentation.is_delayed().then(|| self.explain(judged, None))
    }

    /// Whether the frames delay of `span` waits for a variable-rate source's next frame.
    pub(crate) fn is_undecided(&self, span: &Range<Timestamp>) -> bool {
        self.ended.is_none() && self.screen.is_undecided(span, &self.schedule)
    }

    /// The frames delay within `span`, if every frame played before its end has been taken.
    pub(crate) fn frames_delay(&self, span: &Range<Timestamp>, scope: &Scope) -> Option<Duration> {
        self.schedule.rates(self.screen.shown?.played)?;
        let unfinished = match self.ended {
            Some(_) => self.tail(scope),
            None => self.screen.unfinished(span.end, &self.schedule, scope),
        };
        let ongoing = unfinished.map_or(Some(Duration::ZERO), |judged| {
            let [.., late] = judged.presentation.within(span, &self.schedule);
            (!judged.unknown || late.is_zero()).then_some(late)
        });
        let finished = self.late_parts.within(&self.schedule.running_range(span))?;
        Some((finished + ongoing?).min(span.end - span.start))
    }
}
