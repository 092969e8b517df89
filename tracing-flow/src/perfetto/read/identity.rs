//! Works out which frame an event of a foreign trace belongs to, from its flow id.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::ReadError;
use crate::Step;

/// A flow id is forgotten once this many newer frames have begun.
const REMEMBERED_FRAMES: usize = 16_384;

/// An id that comes round again within this many frames may well still be in use.
const SOON: i64 = 16;

/// A stream's place in the trace's list of them, and a frame's place in that stream.
pub(super) type Frame = (usize, i64);

#[derive(Debug)]
struct Open {
    serial: i64,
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
}

impl Identities {
    /// The frame that `step` belongs to, and whether it is that frame's first event.
    pub(super) fn identify(&mut self, stream: Option<usize>, id: u64, step: Step) -> (Frame, bool) {
        let stream = stream.or_else(|| self.owners.get(&id).copied()).unwrap_or(0);
        let state = self.streams.entry(stream).or_default();
        if step == Step::PlayedOut && !std::mem::replace(&mut state.has_ends, true) {
            self.edge_signs += state.early_takeovers;
        }
        let Some(open) = self.open.get_mut(&(stream, id)) else {
            return (self.begin(stream, id, step, false), true);
        };
        let ended = open.has(Step::PlayedOut) || open.has(Step::Dropped);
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
            return (self.begin(stream, id, step, !ended), true);
        }
        let played_again = step == Step::PlayedOut && open.has(step);
        let repeated = open.has(step) && open.taken_over;
        let out_of_turn = open.reused_soon && open.is_past(step);
        self.edge_signs += u64::from(played_again && open.reused_soon);
        open.steps |= bit(step);
        self.has_chains = true;
        let serial = open.serial;
        self.confuse(id, played_again || repeated || out_of_turn);
        ((stream, serial), false)
    }

    fn confuse(&mut self, id: u64, confused: bool) {
        if confused {
            (self.confusions, self.confused_id) = (self.confusions + 1, id);
        }
    }

    fn begin(&mut self, stream: usize, id: u64, step: Step, taken_over: bool) -> Frame {
        let state = self.streams.entry(stream).or_default();
        let serial = state.begun;
        (state.begun, state.latest_id) = (serial + 1, Some(id));
        self.frames += 1;
        self.first_steps |= bit(step);
        let reused_soon = self.open.get(&(stream, id)).is_some_and(|it| serial - it.serial <= SOON);
        self.open.insert((stream, id), Open { serial, steps: bit(step), taken_over, reused_soon });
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

    /// Fails if the ids did not tell the frames apart. A stray duplicate is no such sign.
    pub(super) fn verdict(&self) -> Result<(), ReadError> {
        if !self.has_chains && self.first_steps.count_ones() > 1 {
            return Err(ReadError::UnsharedFlowIds);
        }
        match self.confusions > (self.frames / 20).max(1) || self.edge_signs > 1 {
            true => Err(ReadError::AmbiguousFlows { id: self.confused_id }),
            false => Ok(()),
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
            if tick < 1000 {
                identities.identify(None, id_of(tick), Step::Capture);
            }
            if let Some(frame) = tick.checked_sub(depth) {
                identities.identify(None, id_of(frame), Step::PlayedOut);
            }
        }
        identities.verdict()
    }

    #[test]
    fn an_id_may_be_used_again_once_its_frame_has_ended() {
        assert!(pipeline(3, |frame| frame % 8).is_ok());
        assert!(pipeline(0, |_| 7).is_ok());
    }

    #[test]
    fn frames_in_flight_cannot_share_an_id() {
        assert!(matches!(pipeline(3, |_| 7), Err(ReadError::AmbiguousFlows { id: 7 })));
        assert!(pipeline(1, |_| 7).is_err());
        assert!(pipeline(3, |frame| frame / 2).is_err());
        assert!(pipeline(3, |frame| frame % 2).is_err());
    }
}
