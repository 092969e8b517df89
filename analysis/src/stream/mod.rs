//! Everything that is worked out for one stream.

mod audio;
pub(crate) mod breakdown;
mod budget;
mod growth;
mod headroom;
pub(crate) mod presentation;
mod refresh;
pub(crate) mod schedule;
pub(crate) mod screen;
pub(crate) mod series;
mod skips;
mod smoothness;
mod startup;
mod summary;

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use tracing_flow::{Kind, Label, Outcome, Playback, Step, StreamInfo, Timeline, Timestamp};

use self::audio::AudioMeter;
use self::breakdown::Breakdown;
use self::budget::BudgetMeter;
use self::growth::GrowthMeter;
use self::headroom::HeadroomMeter;
use self::schedule::Schedule;
use self::screen::{Judged, Screen};
use self::series::Series;
use self::skips::SkipMeter;
use self::smoothness::{LateParts, SmoothnessMeter};
use self::startup::Startup;
use crate::Options;
use crate::cause::{CauseFinder, CauseTally};
use crate::norm::Norm;
use crate::report::Waterfall;
use crate::scope::Scope;
use crate::stages::{Journey, Stages};
use crate::units::millis;

/// How many of the slowest frames are listed.
const MAX_SLOWEST: usize = 5;

/// A stream that does not state its rates has this many frames looked at, or this much time, before
/// the first is judged.
const PREVIEW_FRAMES: usize = 128;
const PREVIEW: Duration = Duration::from_secs(2);

/// However slow the stream, rates need so many frames.
const LEAST_PREVIEW_FRAMES: usize = 16;

#[derive(Debug, Clone, Default)]
pub(crate) struct Stream {
    pub(crate) info: StreamInfo,
    pub(crate) ended: Option<Timestamp>,
    declined: Option<Timestamp>,
    /// The time of its latest event.
    pub(crate) latest: Option<Timestamp>,
    /// Whether other streams are made from it, and whether it has a display of its own.
    pub(crate) is_source: bool,
    has_display: bool,
    /// Its first frames, until they have been judged.
    previewed: Vec<Timeline>,
    is_judging: bool,
    schedule: Schedule,
    stages: Stages,
    /// The stages of the frame in hand.
    journey: Journey,
    /// The latest frame that has not played, if none has since.
    awaited: Option<Timeline>,
    breakdown: Breakdown,
    recent_latency: Norm,
    slowest: Vec<(Duration, Waterfall)>,
    screen: Screen,
    causes: CauseFinder,
    late_parts: LateParts,
    startup: Startup,
    growth: GrowthMeter,
    skips: SkipMeter,
    headroom: HeadroomMeter,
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
    /// When the first presentation began that could not be judged, how many there were, and for
    /// how long.
    unknown: Option<(Timestamp, u64, Duration)>,
}

/// Told of each frame as it is judged, with the video presentation that it ends.
pub(crate) type OnJudged<'a> = dyn FnMut(&Stream, &Timeline, Option<&Judged>) + 'a;

impl Meters {
    fn add(&mut self, judged: &Judged, is_video: bool, schedule: &Schedule, scope: &Scope) {
        let Judged { shown, presentation, unknown, verdict } = judged;
        let reach = scope.clip(&presentation.reach());
        if reach.start > reach.end {
            return;
        }
        if *unknown {
            let (_, count, length) = self.unknown.get_or_insert((reach.start, 0, Duration::ZERO));
            (*count, *length) = (*count + 1, length.saturating_add(presentation.length()));
            return self.smoothness.add_unknown();
        }
        let [_, busy, late] = presentation.within(&scope.window, schedule);
        if is_video {
            self.smoothness.add(presentation, schedule, scope);
            self.budget.add_presentation(presentation, busy);
        } else {
            self.audio.add(presentation, late);
        }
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
        self.startup.opened = self.startup.opened.or(Some(at));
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
            Playback::Connecting => self.startup.connecting = self.startup.connecting.or(Some(at)),
            Playback::Declined => self.declined = Some(at),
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

    /// Whether it is an output of its pipeline, and not only a part of others.
    pub(crate) fn is_output(&self) -> bool {
        self.has_display || !self.is_source
    }

    /// Takes the next frame.
    pub(crate) fn add(&mut self, frame: &Timeline, scope: &Scope, on_judged: &mut OnJudged<'_>) {
        // Those that were lost before they reached this stream are missing from it too.
        let stages = || frame.stages().filter(|it| it.end() <= frame.own_begin()).count();
        for lost in frame.passed_over() {
            if lost.outcome == Outcome::Dropped || lost.stages().count() < stages() {
                self.add(lost, scope, on_judged);
            }
        }
        self.latest = self.latest.max(Some(frame.end())).max(frame.fate.map(|fate| fate.at));
        self.has_display = self.has_display || frame.at(Step::PlayedOut).is_some();
        self.schedule.learn(frame);
        let first = self.previewed.first().unwrap_or(frame).begin();
        let is_long =
            self.previewed.len() >= LEAST_PREVIEW_FRAMES && frame.begin() - first >= PREVIEW;
        if !self.is_judging
            && self.schedule.infers()
            && !is_long
            && self.previewed.len() < PREVIEW_FRAMES
        {
            return self.previewed.push(frame.clone());
        }
        self.end_preview(scope, on_judged);
        self.judge(frame, scope, on_judged);
    }

    /// Judges the frames that have only been looked at.
    pub(crate) fn end_preview(&mut self, scope: &Scope, on_judged: &mut OnJudged<'_>) {
        self.is_judging = true;
        std::mem::take(&mut self.previewed).iter().for_each(|it| self.judge(it, scope, on_judged));
    }

    /// The stream as it would be with every frame so far judged.
    pub(crate) fn up_to_date(&self, scope: &Scope) -> Cow<'_, Self> {
        let mut stream = Cow::Borrowed(self);
        if !self.previewed.is_empty() {
            stream.to_mut().end_preview(scope, &mut |_, _, _| {});
        }
        stream
    }

    fn judge(&mut self, frame: &Timeline, scope: &Scope, on_judged: &mut OnJudged<'_>) {
        let (is_video, played) = (self.is_video(), frame.outcome == Outcome::Played);
        self.stages.split(frame, &mut self.journey);
        self.startup.add(frame, &self.journey, &self.stages);
        self.causes.add(frame, &self.journey, &self.stages, &self.schedule);
        let judged = self.screen.add(frame, &self.schedule, scope);
        let judged = judged.map(|judged| self.explain(judged, frame));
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
        if played {
            self.stages.learn(&self.journey);
            self.causes.played(frame, &self.journey, self.schedule.rates(frame.end()));
        }
        self.awaited = (!played).then(|| frame.clone());
        on_judged(self, frame, judged.as_ref().filter(|_| is_video));
    }

    fn explain(&self, judged: Judged, next: &Timeline) -> Judged {
        let Judged { presentation, unknown, .. } = &judged;
        let is_delayed = if self.is_video() {
            presentation.is_delayed()
        } else {
            AudioMeter::is_gap(presentation)
        };
        let explain = || self.causes.explain(presentation, next, &self.journey, &self.stages);
        Judged { verdict: (is_delayed && !unknown).then(explain), ..judged }
    }

    fn count_frame(&mut self, frame: &Timeline, on_cadence: bool, scope: &Scope) {
        let (rates, journey) = (self.schedule.rates(frame.end()), &self.journey);
        self.breakdown.add(frame);
        self.stages.count(frame, journey, rates.map(|rates| millis(rates.interval)));
        budget::slack(frame, journey).into_iter().for_each(|it| self.breakdown.slack.add(it));
        // A frame that was dropped for being late shows best where the time went.
        if matches!(frame.outcome, Outcome::Played | Outcome::Dropped) && journey.last.is_some() {
            let series = self.meters.series.get_or_insert_with(|| Series::new(frame.begin()));
            series.add_frame(frame.begin(), journey);
        }
        if self.is_video() {
            self.skips.add(frame, rates, scope);
        }
        if frame.outcome != Outcome::Played {
            return;
        }
        self.stages.count_played(journey);
        match (self.kind(), rates) {
            (Kind::Audio, _) => self.meters.audio.pair(frame, false),
            (_, Some(rates)) => self.meters.budget.add_frame(frame, journey, rates, on_cadence),
            (_, None) => {}
        }
        rates.into_iter().for_each(|rates| self.headroom.add(frame, journey, &self.stages, rates));
        if let Some(latency) = frame.latency().map(millis) {
            self.recent_latency.add(latency);
            self.growth.add(frame.end(), latency, journey);
        }
        let latency = frame.end() - frame.begin();
        let place = self.slowest.partition_point(|(slower, _)| *slower >= latency);
        if place < MAX_SLOWEST {
            self.slowest.truncate(MAX_SLOWEST - 1);
            self.slowest
                .insert(place, (latency, Waterfall::of(frame, &self.stages.usual(), scope)));
        }
    }

    /// The last presentation, if frames that never came have delayed it.
    pub(crate) fn tail(&self, scope: &Scope) -> Option<Judged> {
        let until = self.screen.awaited_until(&self.schedule)?.min(self.latest?);
        let judged = self.screen.unfinished(until, &self.schedule, scope)?;
        let awaited = self.awaited.as_ref().filter(|_| judged.presentation.is_delayed())?;
        Some(self.explain(judged, awaited))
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
