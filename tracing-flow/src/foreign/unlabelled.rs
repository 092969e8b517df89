//! Separates two streams that number their frames alike and have no labels, as the audio and video
//! of Open Screen do.
//!
//! Each stream's ids rise with time at a rate of its own. The two lines lie furthest apart at their
//! ends, so they are followed backwards from there.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::meanings::Meanings;
use super::sorter::{Entry, Sorter};
use crate::{Kind, ReadError, Step};

const MILLISECOND: i64 = 1_000_000;

/// A frame may come this much later than one with a higher id, and be of the same stream.
const MAX_REORDERING: i64 = 1000 * MILLISECOND;

/// Most frames with one id must lie this far apart, or their events could be of either.
const MIN_SEPARATION: i64 = 250 * MILLISECOND;

/// An event that fits two frames about equally is given to the one that lacks it, if that has
/// come far enough.
const PENALTY: u64 = 50 * MILLISECOND as u64;

const MIN_FRAMES: usize = 8;

/// The usual lengths of a frame of Opus, and of AAC at 48 and 44.1 kHz, in milliseconds.
const AUDIO_FRAMES: [f64; 6] = [2.5, 5.0, 10.0, 20.0, 21.333, 23.22];

/// By id, when a stream's frames passed the step by which they are followed.
type Line = BTreeMap<u64, i64>;

/// Labels the events of `entries`, if they are of two such streams. Returns a note that says so.
pub(super) fn separate(
    entries: &mut Sorter,
    meanings: &mut Meanings,
) -> Result<Option<String>, ReadError> {
    let Some(step) = step_to_follow(entries, meanings)? else { return Ok(None) };
    let mut sightings = Vec::new();
    entries.for_each(|entry| {
        let is_step = meanings.name(&entry).is_some_and(|(name, _)| name.step == step);
        sightings.extend(entry.id.filter(|_| is_step).map(|id| (id, entry.at.nanos())));
    })?;
    let Some(lines) = follow(sightings).filter(are_two_streams) else { return Ok(None) };

    let intervals = lines.each_ref().map(interval_ms);
    let oddness =
        |ms: f64| AUDIO_FRAMES.iter().map(|it| ((ms / it).ln().abs() * 50.0) as u64).min();
    let audio = (0..2)
        .filter(|&it| oddness(intervals[it]) == Some(0))
        .min_by_key(|&it| intervals[it] as u64);
    let slower = usize::from(intervals[1] > intervals[0]);
    let names = [0, 1].map(|line| match audio {
        Some(audio) if audio == line => "audio",
        None if line != slower => "video 2",
        _ => "video",
    });
    let streams = [
        meanings.stream(names[0], Kind::from_name(names[0]))?,
        meanings.stream(names[1], Kind::from_name(names[1]))?,
    ];

    let delays = usual_delays(entries, meanings, &lines)?;
    let (mut labelled, mut taken) = (Sorter::default(), FxHashSet::default());
    entries.try_for_each(|entry| {
        let (Some(id), Some((_, name))) = (entry.id, meanings.name(&entry)) else {
            return labelled.push(entry);
        };
        let cost = |line: usize| {
            let usual = delays.get(&(line, name)).or(delays.get(&(1 - line, name))).unwrap_or(&0);
            let delay = entry.at.nanos().saturating_sub(time_of(&lines[line], id));
            let is_too_early = delay < 0 && *usual > 0;
            let penalty =
                if is_too_early { 2 } else { u64::from(taken.contains(&(line, id, name))) };
            delay.abs_diff(*usual).saturating_add(penalty * PENALTY)
        };
        let costs = [cost(0), cost(1)];
        let line = usize::from(costs[1] < costs[0]);
        if costs[0].abs_diff(costs[1]) < MAX_REORDERING as u64 {
            taken.insert((line, id, name));
        }
        labelled.push(Entry { meaning: meanings.in_stream(&entry, streams[line])?, ..entry })
    })?;
    *entries = labelled;
    let [(first, first_ms), (second, second_ms)] =
        [slower, 1 - slower].map(|it| (names[it], intervals[it]));
    Ok(Some(format!(
        "Two streams share their flow ids, and were told apart by their rates: `{first}` has a frame \
         every {first_ms:.0} ms, and `{second}` every {second_ms:.0} ms."
    )))
}

/// A step that each frame passes once, if no event is labelled and that step's ids do not just count.
fn step_to_follow(entries: &mut Sorter, meanings: &Meanings) -> Result<Option<Step>, ReadError> {
    const ONCE: [Step; 4] = [Step::Enqueued, Step::Complete, Step::Capture, Step::PlayedOut];
    // For each: the latest id, how many there were, and how many were less than the one before.
    let (mut counts, mut is_labelled) = ([(0, 0, 0); ONCE.len()], false);
    entries.for_each(|entry| {
        let (Some(id), Some((name, _))) = (entry.id, meanings.name(&entry)) else { return };
        is_labelled |= meanings.get(&entry).stream.is_some() || u32::try_from(id).is_err();
        if let Some(place) = ONCE.iter().position(|&step| step == name.step) {
            let (latest, all, falls): (u64, u64, u64) = counts[place];
            counts[place] = (id, all + 1, falls + u64::from(id < latest));
        }
    })?;
    let first = ONCE.into_iter().zip(counts).find(|(_, (_, all, _))| *all > 0);
    Ok(first
        .filter(|(_, (_, all, falls))| !is_labelled && falls * 200 > *all)
        .map(|(step, _)| step))
}

/// Puts each id and time on one of two lines. `None` if two are too few.
fn follow(mut sightings: Vec<(u64, i64)>) -> Option<[Line; 2]> {
    sightings.sort_unstable();
    let mut lines = [Line::new(), Line::new()];
    for same_id in sightings.chunk_by(|a, b| a.0 == b.0).rev() {
        let id = same_id[0].0;
        let error = |line: usize, at: i64| {
            let is_in_order = lines[line]
                .values()
                .next()
                .is_some_and(|&next| at.saturating_sub(next) < MAX_REORDERING);
            match lines[line].is_empty() {
                true => f64::from(u32::MAX).powi(3) * (line + 1) as f64,
                false if is_in_order => (at.abs_diff(time_of(&lines[line], id)) as f64).powi(2),
                false => f64::INFINITY,
            }
        };
        let order = match *same_id {
            [(_, at)] => usize::from(error(1, at) < error(0, at)),
            // The second line begins with whichever of the two the first does not want.
            [(_, early), (_, late)] if lines[1].is_empty() => {
                usize::from(error(0, late) < error(0, early))
            }
            [(_, early), (_, late)] => {
                usize::from(error(1, early) + error(0, late) < error(0, early) + error(1, late))
            }
            _ => return None,
        };
        for (&(_, at), line) in same_id.iter().zip([order, 1 - order]) {
            lines[line].insert(id, at);
        }
    }
    Some(lines)
}

/// When a frame with `id` is on `line`, or would be at the rate of its nearest frames.
fn time_of(line: &Line, id: u64) -> i64 {
    const BASE: usize = 16;
    if let Some(&at) = line.get(&id) {
        return at;
    }
    let (mut above, mut below) = (line.range(id..), line.range(..id).rev());
    let (near, far) = match (below.next(), above.next()) {
        (Some(before), Some(after)) => (before, Some(after)),
        (Some(last), None) => (last, below.take(BASE).last()),
        (None, Some(first)) => (first, above.take(BASE).last()),
        (None, None) => return 0,
    };
    let slope =
        far.map_or(0.0, |far| (*far.1 as f64 - *near.1 as f64) / (*far.0 as f64 - *near.0 as f64));
    near.1.saturating_add((slope * (id as f64 - *near.0 as f64)) as i64)
}

/// Whether both count their frames one by one, at the same time, and mostly apart from each other.
fn are_two_streams(lines: &[Line; 2]) -> bool {
    let counts = |line: &Line| {
        let consecutive = line.keys().filter(|&id| line.contains_key(&(id + 1))).count();
        line.len() >= MIN_FRAMES && consecutive * 4 >= line.len() * 3
    };
    let [begins, ends] = [Iterator::min, Iterator::max]
        .map(|pick: fn(_) -> _| lines.each_ref().map(|it| pick(it.values())));
    let overlap = begins.iter().max() < ends.iter().min();
    let separations: Vec<_> =
        lines[0].iter().filter_map(|(id, at)| Some(at.abs_diff(*lines[1].get(id)?))).collect();
    let close = separations.iter().filter(|&&it| it < MIN_SEPARATION as u64).count();
    lines.iter().all(counts) && overlap && close * 2 <= separations.len()
}

/// The mean of the middle half of the times between frames.
fn interval_ms(line: &Line) -> f64 {
    let mut gaps: Vec<_> =
        line.values().zip(line.values().skip(1)).map(|(a, b)| a.abs_diff(*b)).collect();
    gaps.sort_unstable();
    let middle = &gaps[gaps.len() / 4..gaps.len() - gaps.len() / 4];
    middle.iter().map(|&gap| gap as f64).sum::<f64>() / middle.len() as f64 / MILLISECOND as f64
}

/// By line and name, the median time from the followed step to that event. It is measured on the
/// frames that lie so far from their namesakes that the nearer must be the one.
fn usual_delays(
    entries: &mut Sorter,
    meanings: &Meanings,
    lines: &[Line; 2],
) -> Result<FxHashMap<(usize, u32), i64>, ReadError> {
    const SAMPLES: usize = 256;
    let mut samples = FxHashMap::<_, Vec<i64>>::default();
    entries.for_each(|entry| {
        let (Some(id), Some((_, name))) = (entry.id, meanings.name(&entry)) else { return };
        let delays =
            lines.each_ref().map(|line| entry.at.nanos().saturating_sub(time_of(line, id)));
        let line = usize::from(delays[1].unsigned_abs() < delays[0].unsigned_abs());
        let is_clear = delays[0].abs_diff(delays[1]) > 2 * MAX_REORDERING as u64;
        if is_clear
            && let taken = samples.entry((line, name)).or_default()
            && taken.len() < SAMPLES
        {
            taken.push(delays[line]);
        }
    })?;
    let median = |(key, mut delays): (_, Vec<i64>)| {
        delays.sort_unstable();
        (key, delays[delays.len() / 2])
    };
    Ok(samples.into_iter().map(median).collect())
}
