//! Gives each frame the stages of those that it is made from.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Anchor, Basis, Graph, Handover, Node, Upstream};
use crate::join::MAX_HELD;
use crate::{Label, Record, Step, StreamKey, Timeline, Timestamp};

/// How many frames of a source are kept behind the one that its slowest branch took last.
const MARGIN: usize = 256;

/// The most stages that a frame inherits. A source that would add more is left out.
const MAX_INHERITED: usize = 512;

/// The most stage names of a stream whose owner is remembered.
const MAX_NAMES: usize = 1024;

/// Two streams of one process are aligned apart, so one moment can differ by this much in them.
const SAME_MOMENT: Duration = Duration::from_micros(100);

/// A stream that others are made from.
#[derive(Debug, Clone, Default)]
struct Feed {
    /// Each with the highest serial so far, to search by.
    frames: VecDeque<(i64, Timeline)>,
    /// The serial that each branch took last.
    taken: FxHashMap<StreamKey, i64>,
}

impl Feed {
    fn place(&self, serial: i64) -> usize {
        self.frames.partition_point(|(highest, _)| *highest < serial)
    }

    fn keep(&mut self, frame: &Timeline) {
        let highest = self.frames.back().map_or(frame.serial, |last| last.0.max(frame.serial));
        self.frames.push_back((highest, frame.clone()));
        let needed = self.taken.values().min().map_or(0, |&serial| self.place(serial));
        let excess = needed.max(self.frames.len().saturating_sub(MAX_HELD));
        self.frames.drain(..excess.saturating_sub(MARGIN));
    }
}

/// Sees a recording's records in order, each frame after its sources.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lineage {
    feeds: FxHashMap<StreamKey, Feed>,
    names: Names,
}

impl Lineage {
    /// Completes a frame, and learns from any other record.
    #[inline]
    pub(crate) fn complete(&mut self, record: &mut Record) {
        match record {
            Record::Stream { stream, info, .. } => {
                self.names.streams.insert(*stream, info.name.clone().unwrap_or_default());
            }
            Record::Frame(frame) => {
                if !frame.intervals.is_empty() || !frame.sources.is_empty() {
                    frame.graph = Some(Box::new(self.graph_of(frame)));
                }
                if frame.is_source {
                    self.feeds.entry(frame.stream).or_default().keep(frame);
                }
            }
            _ => {}
        }
    }

    /// Frees what it keeps of a stream that is over.
    pub(crate) fn forget(&mut self, stream: StreamKey) {
        self.feeds.remove(&stream);
        self.feeds.values_mut().for_each(|feed| _ = feed.taken.remove(&stream));
        self.names.streams.remove(&stream);
        self.names.owners.remove(&stream);
    }

    fn graph_of(&mut self, frame: &Timeline) -> Graph {
        let (mut nodes, mut upstream) = (Vec::new(), Upstream::default());
        if !frame.sources.is_empty() {
            let marked = frame.marks.iter().filter_map(|mark| mark.step.stage().map(Label::new));
            for name in marked.chain(frame.intervals.iter().map(|it| it.name)) {
                self.names.within(frame.stream, name, frame.stream);
            }
        }
        for source in &frame.sources {
            let Some(feed) = self.feeds.get_mut(&source.stream) else { continue };
            let serial = source.frame as i64;
            let (before, place) = (feed.taken.insert(frame.stream, serial), feed.place(serial));
            let Some((_, parent)) = feed.frames.get(place).filter(|it| it.1.serial == serial)
            else {
                continue;
            };
            inherit(frame.stream, parent, source.at, &mut self.names, &mut nodes, &mut upstream);
            if let Some(before) = before.filter(|&it| it < serial && frame.sources.len() == 1) {
                let between = feed.frames.range((feed.place(before) + 1).min(place)..=place);
                let unused = between.flat_map(|(_, it)| {
                    it.passed_over().iter().chain(Some(it).filter(|it| it.serial != serial))
                });
                let adopted = unused.take(MAX_HELD).map(|it| adopt(frame, it, &mut self.names));
                upstream.passed_over = adopted.collect();
            }
        }
        Graph::build(frame, nodes, upstream)
    }
}

/// `unused` as a frame of the stream of `frame`.
fn adopt(frame: &Timeline, unused: &Timeline, names: &mut Names) -> Timeline {
    let (mut nodes, mut upstream) = (Vec::new(), Upstream::default());
    inherit(frame.stream, unused, Timestamp::MAX, names, &mut nodes, &mut upstream);
    let mut adopted = Timeline::new(frame.stream, -1);
    (adopted.outcome, adopted.drop_reason) = (unused.outcome, unused.drop_reason);
    adopted.marks =
        Vec::from_iter(unused.marks.last().filter(|it| it.step == Step::Dropped).copied());
    adopted.graph = Some(Box::new(Graph::build(&adopted, nodes, upstream)));
    adopted
}

/// Adds the stages that `parent` had passed by `at` to those of a frame of `stream`.
fn inherit(
    stream: StreamKey,
    parent: &Timeline,
    at: Timestamp,
    names: &mut Names,
    nodes: &mut Vec<Node>,
    upstream: &mut Upstream,
) {
    if nodes.len() + parent.stages().count() > MAX_INHERITED {
        return;
    }
    let (origin, is_captured) = (parent.begin().min(at), parent.captured().is_some());
    let mut anchor = Anchor { node: None, at: origin, origin, is_captured };
    let mut places: Vec<Option<usize>> = Vec::new();
    for stage in parent.stages() {
        let has_passed = stage.end() <= at + SAME_MOMENT;
        places.push(has_passed.then_some(nodes.len()));
        if has_passed {
            let name = names.within(stream, Label::new(stage.name), parent.stream);
            let [ready, begin, end] =
                [stage.begin - stage.waited, stage.begin, stage.end()].map(|it| it.min(at));
            if end >= anchor.at {
                (anchor.node, anchor.at) = (Some(nodes.len()), end);
            }
            let (step, follows) =
                (Step::Declared(name, stage.role), stage.follows.and_then(|it| places[it]));
            nodes.push(Node { step, ready, begin, end, follows, basis: Basis::Source });
        }
    }
    let side = parent.last_side();
    upstream.handovers.push(Handover {
        stream: parent.stream,
        serial: parent.serial,
        side,
        anchor,
    });
    upstream.uncertainty = upstream.uncertainty.max(parent.total_uncertainty());
}

/// Keeps the stages of different streams apart where they share a name.
#[derive(Debug, Clone, Default)]
struct Names {
    streams: FxHashMap<StreamKey, String>,
    /// For each stream, the stream whose stage first had each name in it.
    owners: FxHashMap<StreamKey, FxHashMap<Label, StreamKey>>,
}

impl Names {
    /// What the stage `name` of `owner` is called within `stream`.
    fn within(&mut self, stream: StreamKey, name: Label, owner: StreamKey) -> Label {
        let owners = self.owners.entry(stream).or_default();
        if owners.len() < MAX_NAMES {
            owners.entry(name).or_insert(owner);
        }
        match (owners.get(&name), self.streams.get(&owner)) {
            (Some(first), Some(prefix)) if *first != owner => {
                Label::new(&format!("{prefix}/{name}"))
            }
            _ => name,
        }
    }
}
