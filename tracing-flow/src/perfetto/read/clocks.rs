//! Puts the clocks that a trace uses on its one timeline.

use crate::perfetto::proto::{self, ClockSnapshot};

/// Perfetto has about ten clocks. More than this many are forgotten.
const MAX_CLOCKS: usize = 64;

/// A clock that belongs to one sequence.
#[derive(Debug, Clone, Copy)]
pub(super) struct OwnClock {
    id: u32,
    unit_nanos: i64,
    /// Its latest reading, if timestamps are deltas.
    running: Option<i64>,
    /// What to add for a time on the global clock `base`.
    offset: i64,
    base: u32,
}

pub(super) fn take_snapshot(
    snapshot: &ClockSnapshot,
    timeline: u32,
    offsets: &mut Vec<(u32, i64)>,
    own: &mut Vec<OwnClock>,
) {
    let clocks = &snapshot.clocks[..snapshot.clocks.len().min(MAX_CLOCKS)];
    let unit = |clock: &proto::Clock| clock.unit_nanos.unwrap_or(1) as i64;
    let reading = |clock: &proto::Clock| (clock.timestamp as i64).wrapping_mul(unit(clock));
    let is_own = |clock: &&proto::Clock| proto::SEQUENCE_CLOCKS.contains(&clock.id);
    let global = clocks.iter().filter(|clock| !is_own(clock));
    let known = |clock: &&proto::Clock| offsets.iter().any(|known| known.0 == clock.id);
    let Some(base) = global.clone().max_by_key(|clock| (clock.id == timeline, known(clock))) else {
        return;
    };
    let base_offset = if base.id == timeline { 0 } else { offset_of(base.id, offsets) };
    for clock in global {
        offsets.retain(|known| known.0 != clock.id);
        let offset = reading(base).wrapping_sub(reading(clock)).wrapping_add(base_offset);
        offsets.push((clock.id, offset));
    }
    offsets.drain(..offsets.len().saturating_sub(MAX_CLOCKS));
    for clock in clocks.iter().filter(is_own) {
        own.retain(|known| known.id != clock.id);
        own.push(OwnClock {
            id: clock.id,
            unit_nanos: unit(clock),
            running: clock.incremental.then_some(reading(clock)),
            offset: reading(base).wrapping_sub(reading(clock)),
            base: base.id,
        });
    }
}

fn offset_of(clock: u32, offsets: &[(u32, i64)]) -> i64 {
    offsets.iter().find(|known| known.0 == clock).map_or(0, |known| known.1)
}

/// A timestamp on the trace's timeline, unless its clock is unknown.
#[inline]
pub(super) fn convert(
    timestamp: i64,
    clock: u32,
    own: &mut [OwnClock],
    offsets: &[(u32, i64)],
) -> Option<i64> {
    if !proto::SEQUENCE_CLOCKS.contains(&clock) {
        return Some(timestamp.wrapping_add(offset_of(clock, offsets)));
    }
    let clock = own.iter_mut().find(|known| known.id == clock)?;
    let mut nanos = timestamp.wrapping_mul(clock.unit_nanos);
    if let Some(running) = &mut clock.running {
        nanos = running.wrapping_add(nanos);
        *running = nanos;
    }
    Some(nanos.wrapping_add(clock.offset).wrapping_add(offset_of(clock.base, offsets)))
}
