//! Draws one frame: a slice per end, its stages and steps inside, and the flows that join them.

use super::encoder::{Encoder, Track};
use super::event::EventBuilder;
use super::tracks::StreamTracks;
use crate::perfetto::SHIFT_NS;
use crate::timestamp::nanos;
use crate::{Mark, Outcome, Step, Timeline};

/// A frame's flow ids. A flow with only one event has none, as Perfetto would count it an error.
struct Flows {
    main: Option<u64>,
    /// From `Enqueued` to `Acked` or `Cancelled`.
    fate: Option<u64>,
    /// From `Input` to the first step.
    input: Option<u64>,
}

impl Flows {
    fn of(frame: &Timeline) -> Self {
        // An odd multiplier spreads keys such as 1 and 2 as far apart as random ones.
        let stream = frame.stream.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let base = stream.wrapping_add((frame.serial as u64).wrapping_mul(4));
        let id = |index: u64, used: bool| used.then_some(base.wrapping_add(index));
        Self {
            main: id(1, frame.marks.len() > 1),
            fate: id(2, frame.fate.is_some() && frame.at(Step::Enqueued).is_some()),
            input: id(3, frame.input.is_some_and(|input| input.at < frame.begin())),
        }
    }
}

pub(super) fn draw(frame: &Timeline, tracks: &mut StreamTracks, out: &mut Encoder) {
    let flows = Flows::of(frame);
    let (mut index, mut previous) = (0, frame.begin());
    for run in frame.marks.chunk_by(|a, b| a.side == b.side) {
        let (side, during) = (run[0].side, previous..run[run.len() - 1].at);
        let lane = tracks.lane(side, during.clone(), out);
        let slice = title(out.begin(lane, during.start).side(side), frame);
        if index == 0 { summary(slice, frame) } else { slice }.put();
        for mark in run {
            if index > 0 && mark.step.stage().is_some() {
                out.begin(lane, previous).stage(&mark.step).flow(flows.main, false).put();
                out.end(lane, mark.at);
            }
            let reason = frame.drop_reason.filter(|_| mark.step == Step::Dropped);
            step(out, lane, frame, mark)
                .text("reason", reason.map(|reason| reason.name()))
                .flow(flows.main, index + 1 == frame.marks.len())
                .flow(flows.fate.filter(|_| mark.step == Step::Enqueued), false)
                .flow(flows.input.filter(|_| index == 0), true)
                .put();
            (index, previous) = (index + 1, mark.at);
        }
        out.end(lane, during.end);
    }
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

fn title<'a>(slice: EventBuilder<'a>, frame: &Timeline) -> EventBuilder<'a> {
    match (frame.frame, frame.outcome) {
        (Some(id), Outcome::Played) => slice.named(format_args!("frame {id}")),
        (Some(id), outcome) => slice.named(format_args!("{} frame {id}", outcome.name())),
        (None, outcome) => slice.named(format_args!("{} frame", outcome.name())),
    }
}

/// What the frame's first slice says of the whole. `events` tells a reader when it has them all.
fn summary<'a>(slice: EventBuilder<'a>, frame: &Timeline) -> EventBuilder<'a> {
    let beside = frame.input.iter().chain(&frame.fate).count() + frame.repairs.len();
    let mut slice = identify(slice, frame)
        .outcome(frame.outcome)
        .number("events", (frame.marks.len() + beside) as i64)
        .number("serial", Some(frame.serial).filter(|&it| frame.frame != Some(it as u64)))
        .number("uncertainty_ns", frame.uncertainty.map(nanos));
    for (name, shift) in SHIFT_NS.into_iter().zip(frame.shift) {
        slice = slice.number(name, Some(shift).filter(|&shift| shift != 0));
    }
    frame.facts.iter().fold(slice, |slice, (fact, value)| {
        let since = if fact.is_time() { frame.begin().nanos() } else { 0 };
        slice.number(fact.name(), value.saturating_sub(since))
    })
}

#[inline(always)]
fn identify<'a>(event: EventBuilder<'a>, frame: &Timeline) -> EventBuilder<'a> {
    event.stream().frame(frame.frame)
}

#[inline(always)]
fn step<'a>(
    out: &'a mut Encoder,
    track: &mut Track,
    frame: &Timeline,
    mark: &Mark,
) -> EventBuilder<'a> {
    let clamped = Some(nanos(mark.clamped_by)).filter(|&by| by != 0);
    identify(out.instant(track, mark.at).step(&mark.step).side(mark.side), frame)
        .number("clamped_ns", clamped)
}
