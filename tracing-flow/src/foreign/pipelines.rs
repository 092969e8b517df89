//! Separates pipelines whose events have the same argument and nothing else in common, as an audio
//! and a video encoder that both log an RTP timestamp do.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::meanings::Meanings;
use super::sorter::{Entry, Sorter};
use crate::{Kind, ReadError};

/// Which names go together is judged on this many frames.
const SAMPLE_FRAMES: usize = 16_384;

/// Fewer frames are strays, and no pipeline.
const MIN_FRAMES: u64 = 8;

/// What the first frames show of the events' names.
#[derive(Default)]
struct Sample {
    /// By id, the names that it has had.
    frames: FxHashMap<u64, Vec<u32>>,
    /// How many frames have each name, and each name with the frame's first.
    counts: BTreeMap<u32, u64>,
    pairs: BTreeMap<(u32, u32), u64>,
    /// The latest new id, and how many were less than the one before.
    latest: u64,
    falls: usize,
}

impl Sample {
    fn add(&mut self, id: u64, name: u32) {
        if !self.frames.contains_key(&id) {
            if self.frames.len() == SAMPLE_FRAMES {
                return;
            }
            self.falls += usize::from(id < std::mem::replace(&mut self.latest, id));
        }
        let names = self.frames.entry(id).or_default();
        if names.len() < 64 && !names.contains(&name) {
            names.push(name);
            *self.counts.entry(name).or_default() += 1;
            *self.pairs.entry((names[0], name)).or_default() += 1;
        }
    }

    /// For each name, the commonest that it is tied to. Two are tied if half the frames of the rarer
    /// have both: ids of different pipelines may coincide, but seldom.
    fn groups(&self) -> BTreeMap<u32, u32> {
        let mut parents: BTreeMap<_, _> = self.counts.keys().map(|&name| (name, name)).collect();
        let root = |parents: &BTreeMap<u32, u32>, mut name| {
            while parents[&name] != name {
                name = parents[&name];
            }
            name
        };
        for (&(a, b), &both) in &self.pairs {
            let rarer = self.counts[&a].min(self.counts[&b]);
            if both * 2 >= rarer && rarer >= MIN_FRAMES {
                let mut roots = [a, b].map(|name| root(&parents, name));
                roots.sort_by_key(|name| self.counts[name]);
                parents.insert(roots[0], roots[1]);
            }
        }
        let common = self.counts.iter().filter(|(_, count)| **count >= MIN_FRAMES);
        common.map(|(&name, _)| (name, root(&parents, name))).collect()
    }
}

/// Gives each such pipeline of `entries` a stream, named after its commonest event. Returns a note.
pub(super) fn separate(
    entries: &mut Sorter,
    meanings: &mut Meanings,
) -> Result<Option<String>, ReadError> {
    if !meanings.streams.is_empty() {
        return Ok(None);
    }
    let mut sample = Sample::default();
    entries.for_each(|entry| {
        _ = entry.id.zip(meanings.name(&entry)).map(|(id, (_, name))| sample.add(id, name))
    })?;
    let groups = sample.groups();
    let mut roots: Vec<_> =
        groups.iter().filter(|(name, root)| name == root).map(|it| *it.0).collect();
    // Ids that rise together are of one stream, whose frames take different ways.
    if roots.len() < 2 || sample.falls * 20 < sample.frames.len() {
        return Ok(None);
    }
    roots.sort_by_key(|name| std::cmp::Reverse(sample.counts[name]));
    let (mut streams, mut names) = (FxHashMap::default(), Vec::new());
    for &root in &roots {
        let name = meanings.text(root).to_owned();
        let kind = name.to_lowercase().contains("audio").then_some(Kind::Audio);
        streams.insert(root, meanings.stream(&name, kind)?);
        names.push(format!("`{name}`"));
    }
    let mut labelled = Sorter::default();
    entries.try_for_each(|entry| {
        match meanings.name(&entry).and_then(|(_, name)| groups.get(&name)) {
            Some(root) => labelled
                .push(Entry { meaning: meanings.in_stream(&entry, streams[root])?, ..entry }),
            None => labelled.push(entry),
        }
    })?;
    *entries = labelled;
    Ok(Some(format!(
        "These events have no frames in common, so each is taken for a stream: {}.",
        names.join(", ")
    )))
}
