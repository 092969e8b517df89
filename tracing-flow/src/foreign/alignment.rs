//! Puts the files of one session on one clock, by the frames that they share.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::meanings::Meanings;
use super::replay::side_of_step;
use super::sorter::{Entry, Sorter};
use crate::{ClockEstimator, Crossing, ReadError, Side, Step, Timestamp};

/// A frame that is in two files this far apart shows that they have different clocks.
const MAX_TRANSIT: Duration = Duration::from_secs(10);

/// So many frames ahead are taken into the estimate for each.
const LOOKAHEAD: usize = 1024;

/// When a frame passed one file's process.
#[derive(Clone, Copy)]
struct Passage {
    first: Timestamp,
    /// The last step before the network, the first after it, and the acknowledgement.
    left: Option<Timestamp>,
    arrived: Option<Timestamp>,
    acked: Option<Timestamp>,
}

/// By stream and id. An id that comes round again is taken the first time.
type Passages = FxHashMap<(usize, u64), Passage>;

fn passages(entries: &mut Sorter, meanings: &Meanings) -> Result<Passages, ReadError> {
    let (mut all, mut frozen) = (Passages::default(), rustc_hash::FxHashSet::default());
    entries.for_each(|entry| {
        let (Some(id), Some((name, _)), at) = (entry.id, meanings.name(&entry), entry.at) else {
            return;
        };
        let key = (meanings.get(&entry).stream.unwrap_or(0), id);
        let passage =
            all.entry(key).or_insert(Passage { first: at, left: None, arrived: None, acked: None });
        if name.step == Step::Capture && at > passage.first {
            frozen.insert(key);
        }
        match (name.step, side_of_step(name.step)) {
            (Step::Acked, _) => _ = passage.acked.get_or_insert(at),
            (Step::Cancelled, _) | (_, None) => {}
            (_, Some(Side::Sender)) if frozen.contains(&key) => {}
            (_, Some(Side::Sender)) => passage.left = Some(at),
            (_, Some(Side::Receiver)) => _ = passage.arrived.get_or_insert(at),
        }
    })?;
    Ok(all)
}

/// What to add to a file's times, from each of these of its own times on.
struct Offsets(Vec<(Timestamp, i64)>);

impl Offsets {
    fn apply(&self, at: Timestamp) -> Timestamp {
        let place = self.0.partition_point(|(from, _)| *from <= at).saturating_sub(1);
        at.shifted(self.0.get(place).map_or(0, |(_, offset)| *offset))
    }
}

/// All the entries, on the clock of the file that has the most arrivals.
pub(super) fn merge(
    mut files: Vec<Sorter>,
    meanings: &Meanings,
    notes: &mut Vec<String>,
) -> Result<Sorter, ReadError> {
    if files.len() <= 1 {
        return Ok(files.pop().unwrap_or_default());
    }
    let mut surveyed = Vec::new();
    for mut file in files {
        surveyed.push((passages(&mut file, meanings)?, file));
    }
    surveyed.sort_by_cached_key(|(passages, _)| {
        let arrivals = passages.values().filter(|it| it.arrived.is_some()).count();
        (std::cmp::Reverse(arrivals), passages.values().map(|it| it.first).min())
    });
    let (mut merged, mut known) = (Sorter::default(), Passages::default());
    for (own, mut file) in surveyed {
        let offsets = align(&known, &own, notes)?;
        file.try_for_each(|entry| {
            let at = offsets.apply(entry.at);
            merged.push(Entry { at, end: at + (entry.end - entry.at), ..entry })
        })?;
        for (key, it) in own {
            let [left, arrived, acked] =
                [it.left, it.arrived, it.acked].map(|at| Some(offsets.apply(at?)));
            known.entry(key).or_insert(Passage {
                first: offsets.apply(it.first),
                left,
                arrived,
                acked,
            });
        }
    }
    Ok(merged)
}

/// How to move a file with the frames `own` to the clock of those `known`.
fn align(known: &Passages, own: &Passages, notes: &mut Vec<String>) -> Result<Offsets, ReadError> {
    let mut shared: Vec<_> =
        own.iter().filter_map(|(key, own)| Some((*own, *known.get(key)?))).collect();
    shared.sort_by_key(|(own, known)| (own.first, known.first));
    // Each frame is a datagram from the sender, and its acknowledgement one from the receiver.
    let crossings = |(own, known): &(Passage, Passage)| {
        let out = own.left.zip(known.arrived).map(|(sent, arrived)| Crossing {
            from: Side::Sender,
            sent,
            arrived,
        });
        let back = known.arrived.zip(own.acked).map(|(sent, arrived)| Crossing {
            from: Side::Receiver,
            sent,
            arrived,
        });
        out.into_iter().chain(back)
    };
    let is_near = |(own, known): &(Passage, Passage)| {
        (own.first - known.first).max(known.first - own.first) < MAX_TRANSIT
    };
    let is_causal = shared.iter().flat_map(crossings).all(|it| it.sent <= it.arrived);
    let arrives = |passages: &Passages| passages.values().any(|it| it.arrived.is_some());
    let only_leaves = !arrives(own) && own.values().any(|it| it.left.is_some());
    if shared.is_empty() && only_leaves && arrives(known) {
        return Err(ReadError::UnrelatedFiles);
    } else if is_causal && shared.iter().filter(|it| is_near(it)).count() * 2 >= shared.len() {
        return Ok(Offsets(Vec::new()));
    }
    let (mut estimator, mut offsets, mut uncertainty) =
        (ClockEstimator::default(), Vec::new(), None);
    let mut ahead = shared.iter().flat_map(crossings);
    ahead.by_ref().take(LOOKAHEAD).for_each(|it| estimator.add(it));
    for chunk in shared.chunks(LOOKAHEAD / 8) {
        let from = chunk[0].0.first;
        let alignment = estimator.at(from).ok_or(ReadError::UnrelatedFiles)?;
        offsets.push((from, alignment.offset));
        uncertainty = uncertainty.max(alignment.uncertainty);
        ahead
            .by_ref()
            .take(chunk.iter().flat_map(crossings).count())
            .for_each(|it| estimator.add(it));
    }
    notes.push(match uncertainty {
        Some(it) => format!("The files have different clocks. Frames and their acknowledgements align them to within {:.1} ms.", it.as_secs_f64() * 1e3),
        None => "The files have different clocks, and no Frame.Acked. They are aligned as if the quickest frame took no time between them, so `network` and latency are short by that time.".into(),
    });
    Ok(Offsets(offsets))
}
