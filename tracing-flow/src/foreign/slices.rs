//! Makes whole slices of begins and ends, and gives them the ids of the flow events within them.

use rustc_hash::FxHashMap;

use super::meanings::Meanings;
use super::sorter::{Entry, Shape, Sorter};
use crate::ReadError;

/// Slices nest no deeper. Past it, the outermost is taken to have no end.
const MAX_DEPTH: usize = 256;

/// With this many tracks or flow ids remembered, the older are let go.
const MAX_REMEMBERED: usize = 1 << 16;

struct Slice {
    entry: Entry,
    /// Whether its flow begins with it.
    begins_flow: bool,
}

#[derive(Default)]
struct Track {
    /// Outermost first. One that has ended stays until time has moved on, as a flow may yet come.
    slices: Vec<Slice>,
    /// The flow that leads to its next slice.
    incoming: Option<u64>,
}

/// Follows chains of flows: a slice may end one and begin another, with an id of its own.
#[derive(Default)]
struct Chains {
    /// Two generations of ids, and the first id of each one's chain.
    firsts: [FxHashMap<u64, u64>; 2],
}

impl Chains {
    fn first(&self, id: u64) -> Option<u64> {
        self.firsts.iter().find_map(|generation| generation.get(&id).copied())
    }

    fn link(&mut self, id: u64, first: u64) {
        if self.firsts[0].len() == MAX_REMEMBERED {
            self.firsts[1] = std::mem::take(&mut self.firsts[0]);
        }
        self.firsts[0].insert(id, first);
    }

    /// Puts `slice` on the flow `id`. Two flows that are both under way stay apart.
    fn bind(&mut self, slice: &mut Slice, id: u64) {
        match (slice.entry.id, self.first(id)) {
            (None, first) => {
                (slice.entry.id, slice.begins_flow) = (first.or(Some(id)), first.is_none());
                self.link(id, first.unwrap_or(id));
            }
            (Some(own), None) => self.link(id, own),
            (Some(own), Some(first)) if slice.begins_flow && own != first => {
                (slice.entry.id, slice.begins_flow) = (Some(first), false);
                self.link(own, first);
            }
            _ => {}
        }
    }
}

struct Pairing<'a> {
    meanings: &'a Meanings,
    by_flow: bool,
    chains: Chains,
    whole: Sorter,
}

/// The instants and whole slices of `parts`. Ids are those of flows, or else values of an argument.
pub(super) fn pair(
    mut parts: Sorter,
    meanings: &Meanings,
    by_flow: bool,
) -> Result<Sorter, ReadError> {
    let mut pairing =
        Pairing { meanings, by_flow, chains: Chains::default(), whole: Sorter::default() };
    let (mut tracks, mut room) = (FxHashMap::<u64, Track>::default(), MAX_REMEMBERED);
    parts.try_for_each(|entry| {
        if tracks.len() >= room {
            tracks.values_mut().try_for_each(|track| pairing.release(track, &entry))?;
            tracks.retain(|_, track| !track.slices.is_empty() || track.incoming.is_some());
            room = room.max(2 * tracks.len());
        }
        pairing.take(tracks.entry(entry.track).or_default(), entry)
    })?;
    let mut left: Vec<_> = tracks.into_values().flat_map(|track| track.slices).collect();
    left.sort_by_key(|slice| (slice.entry.at, slice.entry.track));
    left.into_iter().try_for_each(|slice| pairing.emit(slice.entry))?;
    Ok(pairing.whole)
}

impl Pairing<'_> {
    fn take(&mut self, track: &mut Track, entry: Entry) -> Result<(), ReadError> {
        self.release(track, &entry)?;
        let bare = Slice { entry: Entry { id: None, ..entry }, begins_flow: false };
        let innermost = track
            .slices
            .iter()
            .rposition(|it| it.entry.shape == Shape::Begin || it.entry.end >= entry.at);
        let place = match entry.shape {
            Shape::Flow => innermost,
            Shape::FlowToNext => {
                track.incoming = entry.id;
                None
            }
            Shape::End => {
                track.slices.iter().rposition(|it| it.entry.shape == Shape::Begin).inspect(
                    |&place| {
                        let slice = &mut track.slices[place].entry;
                        *slice = Entry {
                            shape: Shape::Whole,
                            end: entry.at,
                            number: slice.number.or(entry.number),
                            ..*slice
                        };
                    },
                )
            }
            Shape::Whole | Shape::Begin => {
                // Of whole slices that begin together, a writer may give the inner one first.
                let is_inner = |it: &&Slice| {
                    it.entry.at == entry.at
                        && it.entry.shape == Shape::Whole
                        && it.entry.end < entry.end
                };
                let place =
                    track.slices.len() - track.slices.iter().rev().take_while(is_inner).count();
                track.slices.insert(place, bare);
                track.incoming.take().inspect(|&id| self.chains.bind(&mut track.slices[place], id));
                Some(place)
            }
        };
        match (place.map(|place| &mut track.slices[place]), entry.id) {
            (Some(slice), Some(id)) if self.by_flow => self.chains.bind(slice, id),
            (Some(slice), Some(id)) => _ = slice.entry.id.get_or_insert(id),
            _ => {}
        }
        Ok(())
    }

    /// Emits the slices of `track` that ended before `next`.
    fn release(&mut self, track: &mut Track, next: &Entry) -> Result<(), ReadError> {
        if track.slices.len() >= MAX_DEPTH {
            self.emit(track.slices.remove(0).entry)?;
        }
        let is_over = |it: &mut Slice| it.entry.shape == Shape::Whole && it.entry.end < next.at;
        track.slices.extract_if(.., is_over).try_for_each(|slice| self.emit(slice.entry))
    }

    fn emit(&mut self, entry: Entry) -> Result<(), ReadError> {
        // A slice that never ended is no stage, but a built-in step needs only its begin.
        let is_known = |step: crate::Step| entry.shape == Shape::Whole || step.rank().is_some();
        let is_of_frame = entry.id.is_some()
            && self.meanings.name(&entry).is_some_and(|(name, _)| is_known(name.step));
        match is_of_frame || self.meanings.is_notice(&entry) {
            true => self.whole.push(Entry { shape: Shape::Whole, ..entry }),
            false => Ok(()),
        }
    }
}
