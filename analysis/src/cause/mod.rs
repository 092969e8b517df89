//! Gives every delayed presentation its causes.
//!
//! A presentation lasts too long by the turns of the frames that were never shown or captured, and
//! by how much later the next frame is than the one on screen. [`waits`] says whose fault each is.

mod evidence;
mod lateness;
mod phase;
mod tally;
mod waits;

use std::sync::Arc;

use tracing_flow::{Fact, Label, Outcome, Role, Timeline, Timestamp};

use self::evidence::Loss;
pub(crate) use self::lateness::Fault;
use self::lateness::Lateness;
use self::phase::Drift;
pub(crate) use self::tally::CauseTally;
use self::waits::{Case, Waits};
use crate::stages::{Journey, StageStats, Stages};
use crate::stream::presentation::Presentation;
use crate::stream::schedule::{Rates, Schedule};
use crate::units::{millis, millis_between};

/// The causes that are not stages.
pub(crate) const BUFFERING: &str = "buffering";
pub(crate) const CADENCE: &str = "cadence";
pub(crate) const EMBEDDER: &str = "embedder";
pub(crate) const UNKNOWN: &str = "unknown";

/// A cause with less than this share of a presentation's delay is not named beside the first.
const LEAST_SHARE: f64 = 0.15;

/// Why a presentation was delayed.
#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    /// Each fault with its share of the delay, largest first. There is at least one.
    pub(crate) shares: Vec<(Arc<Fault>, f64)>,
    /// The id of the first frame that was awaited and has one.
    pub(crate) awaited: Option<u64>,
    /// The seconds after which source and display beat again, if that is the cause.
    beat_s: Option<f64>,
}

impl Verdict {
    pub(crate) fn first(&self) -> &Fault {
        &self.shares[0].0
    }
}

/// What has happened since the frame on screen went up.
#[derive(Debug, Clone, Default)]
struct Since {
    /// The turns that frames missed, by cause.
    missed: Lateness,
    /// Why the latest frame missed its turn.
    latest: Lateness,
    /// The most milliseconds by which any frame was late, or infinity if one was lost.
    worst: f64,
    awaited: Option<u64>,
    /// The first frame that was not shown, though nothing stands out.
    unshown: Option<Timeline>,
    /// Whether a frame has been ready for the display, and how late the first of them began.
    slip: Option<f64>,
}

/// Follows a stream's frames, and knows at any time why the next one has not played.
#[derive(Debug, Clone, Default)]
pub(crate) struct CauseFinder {
    waits: Waits,
    drift: Drift,
    since: Since,
    /// When the latest frame began.
    began: Option<Timestamp>,
    /// How many frames have come since, of which no more is known than that they were lost.
    untimed: f64,
    /// The frame on screen, and the first since then that was ready for the display.
    shown: Journey,
    shown_late: Lateness,
    shown_latency: f64,
    ready: Journey,
    /// Of the frame in hand.
    late: Lateness,
}

impl CauseFinder {
    /// Takes each frame in turn, before it bears on what is usual in `stages`.
    pub(crate) fn add(
        &mut self,
        frame: &Timeline,
        journey: &Journey,
        stages: &Stages,
        schedule: &Schedule,
    ) {
        let is_timed = frame.captured().is_some() || !journey.spent.is_empty();
        // A frame that is stuck in the encoder is heard of after those that were skipped for it.
        let previous = self.began;
        self.began = previous.max(is_timed.then_some(journey.origin));
        self.since.awaited = self.since.awaited.or(frame.frame);
        self.late = Lateness::default();
        let Some(rates) = schedule.rates(frame.begin()).filter(|_| stages.has_norms()) else {
            return;
        };
        let (case, turn) = (Case { frame, journey, stages, rates }, millis(rates.interval));

        let gap = previous.filter(|_| is_timed).map(|it| schedule.running(it));
        let mut gap = gap.map_or(turn, |it| millis(schedule.running(journey.origin) - it));
        if rates.variable {
            // The last frame before a rest has all of that for its turn.
            self.since.missed.inherit(&self.since.latest, (gap - turn).max(0.0));
            gap = turn;
        }
        let untimed = std::mem::take(&mut self.untimed) * turn;
        let slip = gap - turn - untimed;
        self.untimed = if is_timed { 0.0 } else { untimed / turn + 1.0 };
        if slip >= rates.tick_ms().min(turn) / 8.0 {
            self.since.missed.inherit(&self.waits.why_late_to_begin(case, gap, slip), slip);
            self.since.worst = self.since.worst.max(slip);
        }

        let late = self.waits.follow(case);
        let last = journey.furthest(stages);
        let is_ready = frame.outcome == Outcome::Played
            || stages.following(last).all(|(_, it)| it.role == Role::Wait);
        if is_ready && self.since.slip.is_none() {
            self.since.slip = Some(slip);
            self.ready.copy(journey);
        }
        if frame.outcome == Outcome::Played {
            self.late = late;
            return;
        }
        let why = self.waits.why_unshown(case, late);
        self.since.worst =
            match is_ready && why.ranked().iter().all(|it| it.fault.loss != Loss::Unshown) {
                true => self.since.worst.max(why.since(&self.shown_late).total()),
                false => f64::INFINITY,
            };
        self.since.missed.inherit(&why, turn);
        if why.is_empty() && self.since.unshown.is_none() {
            self.since.unshown = Some(frame.clone());
        }
        self.since.latest = why;
    }

    /// Moves on once `frame` has played.
    pub(crate) fn played(&mut self, frame: &Timeline, journey: &Journey, rates: Option<Rates>) {
        let latency = millis_between(journey.origin, frame.end());
        let before = std::mem::replace(&mut self.shown_latency, latency);
        if let Some(rates) = rates.filter(|it| it.refresh.is_some() && !self.shown.spent.is_empty())
        {
            self.drift.add(before - latency, millis(journey.origin - self.shown.origin), rates);
        }
        self.waits.learn(frame);
        self.waits.recover();
        self.shown.copy(journey);
        (self.shown_late, self.since) = (std::mem::take(&mut self.late), Since::default());
    }

    /// Explains a delayed presentation. `next` is the frame that ended it, or if none has, the
    /// latest that was awaited.
    pub(crate) fn explain(
        &self,
        delayed: &Presentation,
        next: &Timeline,
        journey: &Journey,
        stages: &Stages,
    ) -> Verdict {
        let (rates, delay) = (delayed.rates, millis(delayed.delay));
        let mut later = self.late.since(&self.shown_late);
        let worst = self.since.worst.max(later.total());
        let grown = (millis_between(journey.origin, next.end()) - self.shown_latency).max(0.0);
        // A frame that is a little late waits for the next refresh, and that is part of the cost.
        later.limit(grown);
        let mut parts = self.since.missed.clone();
        parts.inherit(&later, grown.min(later.total() + rates.refresh.map_or(0.0, millis)));

        // Frames that are dropped to catch up after a stall cost no second time.
        let mut net = self.since.missed.clone();
        net.inherit(&self.late, self.late.total());
        let net = net.since(&self.shown_late);
        if net.total() >= delay / 2.0 && delay > 2.0 * rates.tick_ms().max(millis(rates.interval)) {
            parts = net;
        }

        let sole = |cause: Label, loss, frame| vec![(Fault::new(cause, loss, frame, stages), 1.0)];
        let named = |cause, loss| sole(Label::new(cause), loss, next);
        let verdict = |shares| Verdict { shares, awaited: self.since.awaited, beat_s: None };
        let is_one_refresh = rates.refresh.is_some() && delay < 1.5 * rates.tick_ms();
        if let Some((fps, beat_s)) =
            self.drift.beat(rates).filter(|_| is_one_refresh && worst < rates.tick_ms() / 4.0)
        {
            let beat = Loss::Beat { fps, hertz: 1e3 / rates.tick_ms() };
            return Verdict { beat_s: Some(beat_s), ..verdict(named(CADENCE, beat)) };
        }
        // Behind a stage that is always too slow, the others' jitter is beside the point.
        let interval = millis(rates.interval);
        if let Some(stage) = stages.overloaded(interval).filter(|_| {
            worst < delay / 2.0 && delay <= 2.0 * interval + rates.tick_ms() || parts.is_empty()
        }) {
            let usual = stage.usual.get().unwrap_or_default();
            return verdict(sole(stage.name, Loss::Overloaded { usual, interval }, next));
        }
        let standing = stages.overloaded(interval).map(|stage| stage.name);
        if parts.total() >= delay / 4.0 {
            // Its queue is usual, and yet has used up time that the frame would have had to spare.
            if let Some((stage, queued)) = standing_queue(next, journey, stages, interval) {
                let loss =
                    Loss::Overloaded { usual: stage.usual.get().unwrap_or_default(), interval };
                parts.add(
                    &Fault::new(stage.name, loss, next, stages),
                    queued.min(parts.total() / 2.0),
                );
            }
            return verdict(shares(&parts, delay, rates, standing));
        }
        let wait = journey.last_wait();
        let jitter = self
            .since
            .slip
            .and_then(|slip| phase::jitter(&self.shown, &self.ready, slip, stages, rates));
        let jitter = jitter.filter(|(_, loss)| {
            matches!(loss, Loss::Varied { took, before } if is_one_refresh || 4.0 * (took - before) >= delay)
        });
        let serial = serial_work(stages, rates, millis(delayed.length()));
        verdict(
            (serial.map(|periods| named(BUFFERING, Loss::Serial { periods })))
                .or_else(|| Some(named(CADENCE, phase::on_the_edge(delayed, next, wait?)?)))
                .or_else(|| Some(named(BUFFERING, phase::no_slack(delayed, next, wait?)?)))
                .or_else(|| {
                    jitter.map(|(stage, loss)| {
                        sole(stage, loss, self.since.unshown.as_ref().unwrap_or(next))
                    })
                })
                .or_else(|| (!parts.is_empty()).then(|| shares(&parts, delay, rates, standing)))
                .or_else(|| {
                    Some(sole(Label::new(UNKNOWN), Loss::Unshown, self.since.unshown.as_ref()?))
                })
                .unwrap_or_else(|| named(UNKNOWN, Loss::Unexplained)),
        )
    }
}

/// The shares of a `delay` that are worth naming, of `parts` that are not empty. A `standing`
/// cause takes a little of many delays, so its share is named however small.
fn shares(
    parts: &Lateness,
    delay: f64,
    rates: Rates,
    standing: Option<Label>,
) -> Vec<(Arc<Fault>, f64)> {
    let least = LEAST_SHARE.max(1.5 * rates.tick_ms() / delay) * parts.total();
    let mut ranked = parts.ranked();
    let first = ranked[0].fault.cause;
    ranked
        .retain(|it| it.millis >= least || [Some(first), standing].contains(&Some(it.fault.cause)));
    let total: f64 = ranked.iter().map(|part| part.millis).sum();
    ranked.into_iter().map(|part| (part.fault, part.millis / total)).collect()
}

/// The overloaded stage, and the milliseconds for which a frame with a deadline usually queues for it.
fn standing_queue<'a>(
    frame: &Timeline,
    journey: &Journey,
    stages: &'a Stages,
    interval: f64,
) -> Option<(&'a StageStats, f64)> {
    let stage = stages.overloaded(interval).filter(|_| frame.facts.time(Fact::Due).is_some())?;
    let queue = journey.path_back().skip_while(|it| stages[it.stage].name != stage.name).nth(1)?;
    Some((stage, stages[queue.stage].usual.get().filter(|_| queue.role == Role::Wait)?))
}

/// How many frame intervals the stages' work adds up to, if frames come every `gap` milliseconds
/// because the stages take turns.
fn serial_work(stages: &Stages, rates: Rates, gap: f64) -> Option<f64> {
    // The stages at the two ends of a path overlap, and so do those that hold several frames.
    let overlaps =
        |role, is_serial: bool| role == Role::Travel || (role == Role::Work && !is_serial);
    let all = stages.in_order().map(|(_, stage)| stage);
    let work = all.map(|it| {
        (!overlaps(it.role, it.is_serial()))
            .then(|| it.usual.get().filter(|_| it.role == Role::Work).unwrap_or(0.0))
    });
    let work: f64 = work.sum::<Option<f64>>()?;
    let periods = work / millis(rates.interval);
    (periods > 1.0 && stages.take_turns() && gap <= work + rates.tick_ms()).then_some(periods)
}
