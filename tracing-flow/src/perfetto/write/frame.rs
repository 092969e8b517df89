//! Draws one frame: a slice per end, its stages and steps inside, and the flows that join them.

use super::encoder::{Encoder, Track};
use super::event::EventBuilder;
use super::tracks::StreamTracks;
use crate::event::nanos;
use crate::perfetto::SHIFT_NS;
use crate::{Mark, Outcome, Step, StreamKey, Timeline, Timestamp};

/// A frame's flow ids. A flow with only one event has none, as Perfetto would count it an error.
pub(super) struct Flows {
    base: u64,
    pub(super) main: Option<u64>,
    /// From `Enqueued` to `Acked` or `Cancelled`.
    fate: Option<u64>,
    /// From `Input` to the first step.
    input: Option<u64>,
}

/// An odd multiplier spreads numbers such as 1 and 2 as far apart as random ones.
fn spread(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Flows {
    pub(super) fn main_of(stream: StreamKey, serial: i64) -> u64 {
        spread(stream.0).wrapping_add((serial as u64).wrapping_mul(4)).wrapping_add(1)
    }

    pub(super) fn of(frame: &Timeline) -> Self {
        let base = Self::main_of(frame.stream, frame.serial);
        let id = |index: u64, used: bool| used.then_some(base.wrapping_add(index));
        let first = frame.marks.first();
        Self {
            base,
            main: id(0, frame.marks.len() > 1 || frame.graph.is_some() || frame.is_source),
            fate: id(1, frame.fate.is_some() && frame.at(Step::Enqueued).is_some()),
            input: id(2, frame.input.zip(first).is_some_and(|(input, first)| input.at < first.at)),
        }
    }

    /// The id of a further flow of the frame.
    pub(super) fn edge(&self, index: u64) -> u64 {
        spread(spread(self.base).rotate_left(32).wrapping_add(index))
    }

    /// Leads the frame's flows through the event of `mark`, at which the main one perhaps `ends`.
    #[inline(always)]
    pub(super) fn through<'a>(
        &self,
        event: EventBuilder<'a>,
        mark: &Mark,
        is_first: bool,
        ends: bool,
    ) -> EventBuilder<'a> {
        (event.flow(self.main, ends))
            .flow(self.fate.filter(|_| mark.step == Step::Enqueued), false)
            .flow(self.input.filter(|_| is_first), true)
    }
}

pub(super) fn draw(frame: &Timeline, tracks: &mut StreamTracks, out: &mut Encoder) {
    let flows = Flows::of(frame);
    let (mut index, mut previous) = (0, frame.begin());
    for run in frame.marks.chunk_by(|a, b| a.side == b.side) {
        let (side, during) = (run[0].side, previous..run[run.len() - 1].at);
        let lane = tracks.claim_lane(side, during.clone(), out);
        let lane = tracks.lane_at(side, lane);
        let slice = title(out.begin(lane, during.start).side(side), frame);
        if index == 0 { summary(slice, frame, during.start) } else { slice }.put();
        for mark in run {
            if index > 0 && mark.step.stage().is_some() {
                out.begin(lane, previous).stage(&mark.step).flow(flows.main, false).put();
                out.end(lane, mark.at);
            }
            // A branch may yet carry the flow on.
            let ends = index + 1 == frame.marks.len() && !frame.is_source;
            flows.through(step(out, lane, frame, mark), mark, index == 0, ends).put();
            (index, previous) = (index + 1, mark.at);
        }
        out.end(lane, during.end);
    }
    draw_asides(frame, &flows, tracks, out);
}

/// Draws the frame's instants that lie off its main chain.
pub(super) fn draw_asides(
    frame: &Timeline,
    flows: &Flows,
    tracks: &mut StreamTracks,
    out: &mut Encoder,
) {
    if let Some(input) = &frame.input {
        let aside = tracks.aside(input.side, input.at, out);
        step(out, aside, frame, input).flow(flows.input, false).put();
    }
    for done in &frame.repairs {
        let aside = tracks.aside(done.side, done.at, out);
        let event = out.instant(aside, done.at).named(done.repair.name()).side(done.side);
        identify(event, frame).number("packets", i64::from(done.packets)).put();
    }
    if let Some(fate) = &frame.fate {
        let aside = tracks.aside(fate.side, fate.at, out);
        step(out, aside, frame, fate).flow(flows.fate, true).put();
    }
}

pub(super) fn title<'a>(slice: EventBuilder<'a>, frame: &Timeline) -> EventBuilder<'a> {
    match (frame.frame, frame.outcome) {
        (Some(id), Outcome::Played) => slice.named(format_args!("frame {id}")),
        (Some(id), outcome) => slice.named(format_args!("{} frame {id}", outcome.name())),
        (None, outcome) => slice.named(format_args!("{} frame", outcome.name())),
    }
}

/// What the frame's first slice says of the whole. `events` tells a reader when it has them all.
pub(super) fn summary<'a>(
    slice: EventBuilder<'a>,
    frame: &Timeline,
    begins: Timestamp,
) -> EventBuilder<'a> {
    let beside = frame.input.iter().chain(&frame.fate).count()
        + frame.repairs.len()
        + frame.intervals.len()
        + frame.sources.len();
    let mut slice = identify(slice, frame)
        .outcome(frame.outcome)
        .number("events", (frame.marks.len() + beside) as i64)
        .number("serial", Some(frame.serial).filter(|&it| frame.frame != Some(it as u64)))
        .number("is_source", frame.is_source.then_some(1))
        .number("uncertainty_ns", frame.uncertainty.map(nanos));
    for (name, shift) in SHIFT_NS.into_iter().zip(frame.shift) {
        slice = slice.number(name, Some(shift).filter(|&shift| shift != 0));
    }
    frame.facts.iter().fold(slice, |slice, (fact, value)| {
        let since = if fact.is_time() { begins.nanos() } else { 0 };
        slice.number(fact.name(), value.saturating_sub(since))
    })
}

#[inline(always)]
pub(super) fn identify<'a>(event: EventBuilder<'a>, frame: &Timeline) -> EventBuilder<'a> {
    event.stream().frame(frame.frame)
}

#[inline(always)]
pub(super) fn step<'a>(
    out: &'a mut Encoder,
    track: &mut Track,
    frame: &Timeline,
    mark: &Mark,
) -> EventBuilder<'a> {
    let clamped = Some(nanos(mark.clamped_by)).filter(|&by| by != 0);
    let reason = frame.drop_reason.filter(|_| mark.step == Step::Dropped);
    let role = if let Step::Declared(_, role) = mark.step { Some(role.name()) } else { None };
    identify(out.instant(track, mark.at).step(&mark.step).side(mark.side), frame)
        .text("reason", reason.map(|reason| reason.name()))
        .text("role", role)
        .number("clamped_ns", clamped)
}
