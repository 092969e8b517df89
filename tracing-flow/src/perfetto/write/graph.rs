//! Draws a frame whose stages overlap, or that is made from others.
//!
//! The frame's own flow runs through its steps and along its critical path. Each other stage has
//! one flow that leads to it and one that leads on, so Perfetto shows every fork and join.

use std::ops::Range;

use super::encoder::Encoder;
use super::event::EventBuilder;
use super::frame::{Flows, draw_asides, identify, step, summary, title};
use super::tracks::StreamTracks;
use crate::event::nanos;
use crate::graph::{Basis, Graph, Handover, in_order};
use crate::perfetto::{BRANCH, MADE_FROM};
use crate::{Side, Step, Timeline, Timestamp};

/// A flow off the critical path. It begins at the frame's first slice if `from` is `None`.
struct Edge {
    from: Option<Basis>,
    to: Basis,
    id: u64,
}

fn edges(frame: &Timeline, graph: &Graph, is_critical: &[bool], flows: &Flows) -> Vec<Edge> {
    let nodes = &graph.nodes;
    let first = frame.marks.first().filter(|it| it.at == frame.own_begin()).map(|_| Basis::Mark(0));
    let mut pairs = Vec::new();
    for (place, node) in nodes.iter().enumerate() {
        if is_critical[place] || !matches!(node.basis, Basis::Interval(_)) {
            continue;
        }
        let before = node.follows.map(|it| nodes[it].basis).filter(|it| *it != Basis::Source);
        pairs.push((before.or(first), node.basis));
        let later = &nodes[place + 1..];
        if later.iter().all(|it| it.follows != Some(place)) {
            let next = later.iter().filter(|it| it.begin >= node.end).min_by_key(|it| it.begin);
            pairs.extend(next.map(|next| (Some(node.basis), next.basis)));
        }
    }
    pairs
        .into_iter()
        .zip(0..)
        .map(|((from, to), it)| Edge { from, to, id: flows.edge(it) })
        .collect()
}

/// Begins and ends the flows of `edges` that touch `basis`.
fn link<'a>(event: EventBuilder<'a>, edges: &[Edge], basis: Option<Basis>) -> EventBuilder<'a> {
    edges.iter().fold(event, |event, Edge { from, to, id }| {
        event
            .flow((*from == basis).then_some(*id), false)
            .flow((Some(*to) == basis).then_some(*id), true)
    })
}

/// The flow from the source at this place to the frame's first slice.
fn handover_flow(flows: &Flows, place: usize) -> Option<u64> {
    Some(flows.edge(u64::MAX - place as u64))
}

/// When the frame was at this end, if ever.
fn extent(frame: &Timeline, graph: &Graph, side: Side) -> Option<Range<Timestamp>> {
    let marks = frame.marks.iter().filter(|it| it.side == side).map(|it| it.at..it.at);
    let sources = frame.sources.iter().filter(|it| it.side == side).map(|it| it.at..it.at);
    let stages = graph.nodes.iter().filter(|node| match node.basis {
        Basis::Mark(place) => frame.marks[place].side == side,
        Basis::Interval(place) => frame.intervals[place].side == side,
        Basis::Source => false,
    });
    let all = marks.chain(sources).chain(stages.map(|node| node.begin..node.end));
    all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// Draws `frame`, and returns when its first slice begins.
pub(super) fn draw(
    frame: &Timeline,
    graph: &Graph,
    tracks: &mut StreamTracks,
    out: &mut Encoder,
) -> Timestamp {
    let (flows, mut is_critical) = (Flows::of(frame), vec![false; graph.nodes.len()]);
    let path = std::iter::successors(graph.last.node, |&node| graph.nodes[node].follows);
    path.for_each(|node| is_critical[node] = true);
    let edges = edges(frame, graph, &is_critical, &flows);

    let extents = Side::ALL.iter().filter_map(|&side| Some((side, extent(frame, graph, side)?)));
    let mut extents: Vec<_> = extents.collect();
    extents.sort_by_key(|(_, during)| during.start);
    let mut lanes = [0; 2];
    for (index, (side, during)) in extents.iter().enumerate() {
        lanes[*side as usize] = tracks.claim_lane(*side, during.clone(), out);
        let lane = tracks.lane_at(*side, lanes[*side as usize]);
        let slice = title(out.begin(lane, during.start).side(*side), frame);
        if index > 0 {
            slice.put();
            continue;
        }
        let slice = link(summary(slice, frame, during.start).flow(flows.main, false), &edges, None);
        let handovers = 0..graph.upstream.handovers.len();
        handovers.fold(slice, |it, place| it.flow(handover_flow(&flows, place), true)).put();
    }

    for basis in in_order(frame) {
        let node = graph.nodes.iter().position(|node| node.basis == basis);
        match basis {
            Basis::Mark(place) => {
                let mark = &frame.marks[place];
                let lane = tracks.lane_at(mark.side, lanes[mark.side as usize]);
                if let Some(node) = node {
                    let stage = out.begin(lane, graph.nodes[node].begin).stage(&mark.step);
                    stage.flow(flows.main.filter(|_| is_critical[node]), false).put();
                    out.end(lane, mark.at);
                }
                let ends = matches!(mark.step, Step::PlayedOut | Step::Dropped) && !frame.is_source;
                let event = flows.through(step(out, lane, frame, mark), mark, place == 0, ends);
                link(event, &edges, Some(basis)).put();
            }
            Basis::Interval(place) => {
                let it = &frame.intervals[place];
                let lane = tracks.stage(it.side, it.name, it.begin..it.end, out);
                let slice = identify(out.begin(lane, it.begin).named(it.name).side(it.side), frame)
                    .text("role", Some(it.role.name()))
                    .number("for_ns", nanos(it.end - it.begin))
                    .flow(flows.main.filter(|_| node.is_some_and(|it| is_critical[it])), false);
                link(slice, &edges, Some(basis)).put();
                out.end(lane, it.end);
            }
            Basis::Source => {}
        }
    }
    for (side, during) in &extents {
        out.end(tracks.lane_at(*side, lanes[*side as usize]), during.end);
    }
    for source in &frame.sources {
        let aside = tracks.aside(source.side, source.at, out);
        identify(out.instant(aside, source.at).named(MADE_FROM).side(source.side), frame)
            .number("source_key", source.stream.0 as i64)
            .number("source_frame", source.frame as i64)
            .put();
    }
    draw_asides(frame, &flows, tracks, out);
    extents.first().map_or(frame.begin(), |(_, during)| during.start)
}

/// Forks the flow of the source at `place` to `frame`, whose first slice `begins` then.
pub(super) fn draw_branch(
    frame: &Timeline,
    (place, handover): (usize, &Handover),
    begins: Timestamp,
    source_tracks: &mut StreamTracks,
    out: &mut Encoder,
) {
    let Handover { stream, serial, side, anchor } = *handover;
    // Of events at one time, Perfetto takes the one written first to come first.
    let at = anchor.at.min(begins.shifted(-1));
    let aside = source_tracks.aside(side, at, out);
    (out.instant(aside, at).named(BRANCH).side(side).stream().frame(Some(serial as u64)))
        .flow(Some(Flows::main_of(stream, serial)), false)
        .flow(handover_flow(&Flows::of(frame), place), false)
        .put();
}
