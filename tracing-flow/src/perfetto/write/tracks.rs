use std::ops::Range;

use rustc_hash::FxHashMap;

use super::encoder::{Encoder, Lanes, Place, Track};
use crate::{Label, Side, Timestamp};

/// More counters than this on one stream are left out.
const MAX_COUNTERS: usize = 64;

/// More stages than this on one stream share a track.
const MAX_STAGES: usize = 256;

/// How many ranks the tracks of one end may take.
const SIDE_RANKS: i32 = 1000;

/// One stream's tracks, each opened when it is first needed. They stand in the order of a
/// frame's journey: the sender's, the receiver's, observers' overlays, and then counters.
#[derive(Debug, Default)]
pub(super) struct StreamTracks {
    pub(super) name: String,
    /// By [`Side`], the stream's group in the process where that end runs.
    pub(super) groups: [u64; 2],
    lanes: [Lanes; 2],
    /// Each with its rank.
    stages: FxHashMap<(Side, Label), (i32, Lanes)>,
    asides: [Option<Track>; 2],
    overlays: FxHashMap<&'static str, Lanes>,
    counters: FxHashMap<(Side, Label), Track>,
}

impl StreamTracks {
    /// The place of a lane for a frame's steps at one end.
    pub(super) fn claim_lane(
        &mut self,
        side: Side,
        during: Range<Timestamp>,
        out: &mut Encoder,
    ) -> usize {
        let parent = self.groups[side as usize];
        let place = Place { parent, name: side.name(), rank: SIDE_RANKS * side as i32 + 1 };
        let start = during.start;
        self.lanes[side as usize].claim_place(during, || out.slice_track(place, &self.name, start))
    }

    pub(super) fn lane_at(&mut self, side: Side, place: usize) -> &mut Track {
        self.lanes[side as usize].at(place)
    }

    /// A lane for a stage that was given whole.
    pub(super) fn stage(
        &mut self,
        side: Side,
        name: Label,
        during: Range<Timestamp>,
        out: &mut Encoder,
    ) -> &mut Track {
        let has_room = self.stages.len() < MAX_STAGES || self.stages.contains_key(&(side, name));
        let name = if has_room { name } else { Label::new("other stages") };
        let next = SIDE_RANKS * side as i32 + 2 + self.stages.len() as i32;
        let (rank, lanes) = self.stages.entry((side, name)).or_insert((next, Lanes::default()));
        let place = Place { parent: self.groups[side as usize], name: &name, rank: *rank };
        let start = during.start;
        lanes.claim(during, || out.slice_track(place, &self.name, start))
    }

    /// The track for one end's instants that lie off the frames' main chains.
    pub(super) fn aside(&mut self, side: Side, at: Timestamp, out: &mut Encoder) -> &mut Track {
        self.asides[side as usize].get_or_insert_with(|| {
            let (parent, name) = (self.groups[side as usize], format!("{} events", side.name()));
            out.slice_track(
                Place { parent, name: &name, rank: SIDE_RANKS * (side as i32 + 1) },
                &self.name,
                at,
            )
        })
    }

    pub(super) fn overlay(
        &mut self,
        name: &'static str,
        during: Range<Timestamp>,
        out: &mut Encoder,
    ) -> &mut Track {
        let place =
            Place { parent: self.groups[Side::Receiver as usize], name, rank: 2 * SIDE_RANKS + 1 };
        let start = during.start;
        let lanes = self.overlays.entry(name).or_default();
        lanes.claim(during, || out.slice_track(place, &self.name, start))
    }

    pub(super) fn counter(
        &mut self,
        side: Side,
        name: Label,
        at: Timestamp,
        out: &mut Encoder,
    ) -> Option<&mut Track> {
        if self.counters.len() < MAX_COUNTERS && !self.counters.contains_key(&(side, name)) {
            // The rank is also how a reader tells whose counter it is.
            let place = Place {
                parent: self.groups[side as usize],
                name: &name,
                rank: 2 * SIDE_RANKS + 2 + side as i32,
            };
            self.counters.insert((side, name), out.counter_track(place, at));
        }
        self.counters.get_mut(&(side, name))
    }
}
