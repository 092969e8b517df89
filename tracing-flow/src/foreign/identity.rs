//! Works out which frame an event of a foreign trace belongs to, from its id.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{ReadError, Step, Timestamp};

/// A flow id is forgotten once this many newer frames have begun.
const REMEMBERED_FRAMES: usize = 16_384;

/// An id that comes round again within this many frames may well still be in use.
const SOON: i64 = 16;

/// A frame with no event for this long is over, as it is to a recording.
const PATIENCE: Duration = Duration::from_secs(10);

/// A stream's place in the trace's list of them, and a frame's place in that stream.
pub(super) type Frame = (usize, i64);

/// An event of a frame.
#[derive(Debug, Clone)]
pub(super) struct Sighting {
    pub(super) stream: Option<usize>,
    pub(super) id: u64,
    pub(super) step: Step,
    /// The index of its name.
    pub(super) name: u32,
    pub(super) during: Range<Timestamp>,
}

#[derive(Debug)]
struct Open {
    serial: i64,
    /// The name of its first event, and whether any has had another.
    first_name: u32,
    has_others: bool,
    /// When its events so far end.
    until: Timestamp,
    /// A bit for each built-in step seen, by rank.
    steps: u32,
    /// Whether an earlier frame still had this id when this one took it. That frame may just have
    /// been dropped without a word, so alone this proves nothing.
    taken_over: bool,
    /// Whether a frame shortly before it had the same id.
    reused_soon: bool,
}

#[derive(Debug, Default)]
struct Stream {
    begun: i64,
    latest_id: Option<u64>,
    has_ends: bool,
    /// Ids taken over before any frame had ended, as happens while a pipeline fills.
    early_takeovers: u64,
}

impl Open {
    fn has(&self, step: Step) -> bool {
        self.steps & bit(step) != 0
    }

    /// Whether it has passed a step of the main chain that comes after `step`.
    fn is_past(&self, step: Step) -> bool {
        let later = !(2 * bit(step)).wrapping_sub(1);
        self.steps & later & (bit(Step::Dropped) - 1) != 0
    }
}

fn bit(step: Step) -> u32 {
    step.rank().map_or(0, |rank| 1 << rank)
}

/// Follows flow ids through events in order of time.
#[derive(Debug, Default)]
pub(super) struct Identities {
    open: FxHashMap<(usize, u64), Open>,
    /// The stream that last began a frame with each id, for events that name no stream.
    owners: FxHashMap<u64, usize>,
    begun: VecDeque<(Frame, u64)>,
    streams: FxHashMap<usize, Stream>,
    frames: u64,
    /// A bit for each built-in step that began a frame, and whether any event continued one.
    first_steps: u32,
    has_chains: bool,
    /// Signs that one id stands for several frames at once, and an id that gave one.
    confusions: u64,
    /// Where ids go round faster than frames do, the middle of a trace can look flawless. These
    /// are the signs at its edges: early takeovers, and ends left over when the pipeline drains.
    edge_signs: u64,
    confused_id: u64,
    /// The first id, and whether there has been another.
    first_id: Option<u64>,
    has_other_ids: bool,
    /// By the name that they began with, how many frames went on to another.
    chains: FxHashMap<u32, u64>,
}

impl Identities {
    /// The frame that `event` belongs to, and whether it is that frame's first.
    pub(super) fn identify(&mut self, event: &Sighting) -> (Frame, bool) {
        let Sighting { stream, id, step, name, ref during } = *event;
        self.has_other_ids |= *self.first_id.get_or_insert(id) != id;
        let stream = stream.or_else(|| self.owners.get(&id).copied()).unwrap_or(0);
        let state = self.streams.entry(stream).or_default();
        if step == Step::PlayedOut && !std::mem::replace(&mut state.has_ends, true) {
            self.edge_signs += state.early_takeovers;
        }
        let Some(open) = self.open.get_mut(&(stream, id)) else {
            return (self.begin(stream, event, false), true);
        };
        let ended = open.has(Step::PlayedOut) || open.has(Step::Dropped);
        let arrived_again =
            !ended && open.has(step) && matches!(step, Step::Enqueued | Step::Complete);
        if during.start - open.until > PATIENCE && (step.rank().is_none() || open.has(step)) {
            return (self.begin(stream, event, false), true);
        }
        let is_round_again =
            name == open.first_name && open.has_others && during.start >= open.until;
        if is_round_again && step.rank().is_none() && (ended || open.serial + 1 < state.begun) {
            return (self.begin(stream, event, false), true);
        }
        let begins_anew = match step {
            Step::Input => open.steps != 0,
            Step::Capture => open.steps != bit(Step::Input) && (ended || open.has(Step::Capture)),
            // A trace may lack captures, and then a frame begins with whatever comes first.
            _ => ended && open.has(step) && !open.has(Step::Capture),
        };
        if begins_anew {
            let overlapping = !ended && (open.taken_over || state.latest_id == Some(id));
            if !ended && !state.has_ends {
                (state.early_takeovers, self.confused_id) = (state.early_takeovers + 1, id);
            }
            self.confuse(id, overlapping);
            return (self.begin(stream, event, !ended), true);
        }
        let played_again = step == Step::PlayedOut && open.has(step);
        let repeated = open.has(step) && open.taken_over;
        let out_of_turn = open.reused_soon && open.is_past(step);
        self.edge_signs += u64::from(played_again && open.reused_soon);
        self.edge_signs += u64::from(arrived_again && !self.has_other_ids);
        open.steps |= bit(step);
        open.until = open.until.max(during.end);
        if name != open.first_name && !std::mem::replace(&mut open.has_others, true) {
            *self.chains.entry(open.first_name).or_default() += 1;
        }
        self.has_chains = true;
        let serial = open.serial;
        self.confuse(id, played_again || repeated || out_of_turn || arrived_again);
        ((stream, serial), false)
    }

    fn confuse(&mut self, id: u64, confused: bool) {
        if confused {
            (self.confusions, self.confused_id) = (self.confusions + 1, id);
        }
    }

    fn begin(&mut self, stream: usize, event: &Sighting, taken_over: bool) -> Frame {
        let Sighting { id, step, name: first_name, during: Range { end: until, .. }, .. } = *event;
        let state = self.streams.entry(stream).or_default();
        let serial = state.begun;
        (state.begun, state.latest_id) = (serial + 1, Some(id));
        self.frames += 1;
        self.first_steps |= bit(step);
        let reused_soon = self.open.get(&(stream, id)).is_some_and(|it| serial - it.serial <= SOON);
        let (steps, has_others) = (bit(step), false);
        let open = Open { serial, first_name, has_others, until, steps, taken_over, reused_soon };
        self.open.insert((stream, id), open);
        self.owners.insert(id, stream);
        self.begun.push_back(((stream, serial), id));
        if self.begun.len() > REMEMBERED_FRAMES
            && let Some(((stream, serial), id)) = self.begun.pop_front()
            && self.open.get(&(stream, id)).is_some_and(|open| open.serial == serial)
        {
            self.open.remove(&(stream, id));
            self.owners.remove(&id);
        }
        (stream, serial)
    }

    pub(super) fn frames(&self) -> u64 {
        self.frames
    }

    /// Whether nearly all frames begin with one event and go on to others, as those of a pipeline do.
    pub(super) fn are_alike(&self) -> bool {
        self.chains.values().any(|&count| count * 10 >= self.frames * 9)
    }

    /// Fails if the ids did not tell the frames apart. A stray duplicate is no such sign.
    pub(super) fn check(&self) -> Result<(), ReadError> {
        if !self.has_chains && self.first_steps.count_ones() > 1 {
            return Err(ReadError::UnsharedFlowIds);
        }
        let is_confused = self.confusions > (self.frames / 20).max(1) || self.edge_signs > 1;
        match self.first_id.filter(|_| !self.has_other_ids) {
            Some(id) if is_confused => Err(ReadError::OneFlowId { id }),
            _ if is_confused => Err(ReadError::AmbiguousFlows { id: self.confused_id }),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Captures a frame at every tick, and plays each `depth` ticks later.
    fn pipeline(depth: u64, id_of: impl Fn(u64) -> u64) -> Result<(), ReadError> {
        let mut identities = Identities::default();
        for tick in 0..1000 + depth {
            let (at, stream) = (Timestamp::from_nanos(tick as i64), None);
            let mut identify = |id, step, name| {
                identities.identify(&Sighting { stream, id, step, name, during: at..at })
            };
            if tick < 1000 {
                identify(id_of(tick), Step::Capture, 0);
            }
            if let Some(frame) = tick.checked_sub(depth) {
                identify(id_of(frame), Step::PlayedOut, 1);
            }
        }
        identities.check()
    }

    #[test]
    fn an_id_may_be_used_again_once_its_frame_has_ended() {
        assert!(pipeline(3, |frame| frame % 8).is_ok());
        assert!(pipeline(0, |_| 7).is_ok());
    }

    #[test]
    fn frames_in_flight_cannot_share_an_id() {
        assert!(matches!(pipeline(3, |_| 7), Err(ReadError::OneFlowId { id: 7 })));
        assert!(pipeline(1, |_| 7).is_err());
        assert!(pipeline(3, |frame| frame / 2).is_err());
        assert!(pipeline(3, |frame| frame % 2).is_err());
    }
}
