//! Which stage of a frame waited for which, where they do not form one chain.

mod lineage;

use std::time::Duration;

pub(crate) use self::lineage::Lineage;
use crate::{Interval, Mark, Side, Step, StreamKey, Timeline, Timestamp};

/// One stage of a frame.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Node {
    pub(crate) step: Step,
    /// When the stage that it waited for ended.
    pub(crate) ready: Timestamp,
    pub(crate) begin: Timestamp,
    pub(crate) end: Timestamp,
    /// The place of that stage, which is before its own.
    pub(crate) follows: Option<usize>,
    pub(crate) basis: Basis,
}

/// What a node stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    /// The stage that the mark at this place ends.
    Mark(usize),
    /// The interval at this place.
    Interval(usize),
    /// A stage of a frame that this one is made from.
    Source,
}

/// A moment that a stage can have waited for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Anchor {
    /// The stage that ends there, if any does.
    pub(crate) node: Option<usize>,
    pub(crate) at: Timestamp,
    /// When the path that leads there began, and whether that was a capture.
    pub(crate) origin: Timestamp,
    pub(crate) is_captured: bool,
}

/// Where a frame left another stream for this one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Handover {
    pub(crate) stream: StreamKey,
    pub(crate) serial: i64,
    pub(crate) side: Side,
    pub(crate) anchor: Anchor,
}

/// What a frame takes over from those that it is made from.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Upstream {
    pub(crate) handovers: Vec<Handover>,
    pub(crate) uncertainty: Option<Duration>,
    pub(crate) passed_over: Vec<Timeline>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// Where the critical path ends.
    pub(crate) last: Anchor,
    pub(crate) upstream: Upstream,
}

/// A frame's own marks and intervals, in an order in which none waits for a later one.
pub(crate) fn in_order(frame: &Timeline) -> Vec<Basis> {
    let marks = (0..frame.marks.len()).map(Basis::Mark);
    let mut all: Vec<_> = marks.chain((0..frame.intervals.len()).map(Basis::Interval)).collect();
    all.sort_by_key(|basis| match *basis {
        Basis::Mark(place) => {
            let Mark { step, at, .. } = frame.marks[place];
            (at, if matches!(step, Step::PlayedOut | Step::Dropped) { 3 } else { 1 })
        }
        Basis::Interval(place) => {
            let Interval { begin, end, .. } = frame.intervals[place];
            (end, if begin < end { 0 } else { 2 })
        }
        Basis::Source => (Timestamp::MIN, 0),
    });
    all
}

impl Graph {
    /// Adds the frame's own stages to the `nodes` that it inherits.
    pub(crate) fn build(frame: &Timeline, mut nodes: Vec<Node>, upstream: Upstream) -> Self {
        let mut anchors: Vec<_> = upstream.handovers.iter().map(|it| it.anchor).collect();
        anchors.sort_by_key(|anchor| anchor.at);
        let is_first = anchors.is_empty();
        if is_first {
            anchors.push(first_anchor(frame));
        }
        let (mut last, mut marked) = (anchors[anchors.len() - 1], None);
        let mut has_ended = false;
        for basis in in_order(frame) {
            let (step, begin, end, after) = match basis {
                Basis::Mark(place) => {
                    let Mark { step, at, .. } = frame.marks[place];
                    let (previous, after) = (marked.replace(at), latest(&anchors, at));
                    let begins_flow =
                        is_first && previous.is_none() && after.node.is_none() && at == after.at;
                    if step.stage().is_none() || begins_flow {
                        continue;
                    }
                    (step, after.at.max(previous.unwrap_or(after.at)).min(at), at, after)
                }
                Basis::Interval(place) => {
                    let Interval { name, role, begin, end, .. } = frame.intervals[place];
                    (Step::Declared(name, role), begin, end, awaited(&anchors, &nodes, begin))
                }
                Basis::Source => continue,
            };
            let anchor = Anchor { node: Some(nodes.len()), at: end, ..after };
            let ready = after.at.min(begin);
            nodes.push(Node { step, ready, begin, end, follows: after.node, basis });
            anchors.insert(anchors.partition_point(|it| it.at <= end), anchor);
            if !has_ended {
                (last, has_ended) = (anchor, step == Step::PlayedOut);
            }
        }
        Self { nodes, last, upstream }
    }
}

/// The beginning of a frame that inherits nothing.
fn first_anchor(frame: &Timeline) -> Anchor {
    let (at, mark) = (frame.own_begin(), frame.marks.first());
    let is_captured = frame.sources.is_empty()
        && mark.is_none_or(|mark| mark.step == Step::Capture || mark.at > at);
    Anchor { node: None, at, origin: at, is_captured }
}

/// The last of `anchors` up to `at`, or failing that, the first.
fn latest(anchors: &[Anchor], at: Timestamp) -> Anchor {
    anchors[anchors.partition_point(|it| it.at <= at).saturating_sub(1)]
}

/// What a stage that began at `begin` waited for: the stage that ended last before it began.
///
/// It may instead have begun on the first part of another's output. That is so if the other stage
/// ended sooner after `begin` than anything did before, and nothing ended while it ran.
fn awaited(anchors: &[Anchor], nodes: &[Node], begin: Timestamp) -> Anchor {
    let before = latest(anchors, begin);
    let overlapped = anchors.iter().find(|it| it.at > begin).filter(|next| {
        let began = next.node.map(|node| nodes[node].begin);
        began.is_some_and(|began| (before.at..begin).contains(&began))
            && next.at - begin < begin - before.at
    });
    overlapped.copied().unwrap_or(before)
}
