//! Puts any number of events in order of time, in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use crate::{ReadError, Timestamp};

/// 32 MB of entries are sorted at once. More go to temporary files, as sorted runs.
const RUN: usize = 700_000;

/// Whether an entry is an instant or a whole slice, or else which part of one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Shape {
    #[default]
    Whole,
    Begin,
    End,
    Flow,
    FlowToNext,
}

/// An event, with all that does not vary from frame to frame as the index of its meaning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) at: Timestamp,
    pub(super) end: Timestamp,
    pub(super) shape: Shape,
    pub(super) meaning: u32,
    pub(super) track: u64,
    /// What ties it to its frame.
    pub(super) id: Option<u64>,
    /// What the program calls that frame.
    pub(super) number: Option<u64>,
}

type Packed = [u64; 6];

impl Entry {
    fn pack(self) -> Packed {
        let flags = u64::from(self.id.is_some()) << 8 | u64::from(self.number.is_some()) << 9;
        let (id, number) = (self.id.unwrap_or(0), self.number.unwrap_or(0));
        let rest = u64::from(self.meaning) << 32 | flags | self.shape as u64;
        [self.at.nanos() as u64, rest, self.end.nanos() as u64, self.track, id, number]
    }

    fn unpack([at, rest, end, track, id, number]: Packed) -> Self {
        use Shape::{Begin, End, Flow, FlowToNext, Whole};
        let [at, end] = [at, end].map(|nanos| Timestamp::from_nanos(nanos as i64));
        let (id, number) =
            ((rest & 1 << 8 != 0).then_some(id), (rest & 1 << 9 != 0).then_some(number));
        let shape = [Whole, Begin, End, Flow, FlowToNext][rest as u8 as usize];
        Self { at, end, shape, meaning: (rest >> 32) as u32, track, id, number }
    }
}

/// At one time, a flow comes before the slice that it leads to, and after the one that it lies in.
fn key(entry: &Packed) -> (i64, i8) {
    let is = |shape: Shape| i8::from(entry[1] as u8 == shape as u8);
    (entry[0] as i64, is(Shape::Flow) - is(Shape::FlowToNext))
}

/// A stable sort by time.
#[derive(Debug)]
pub(super) struct Sorter {
    run_len: usize,
    entries: Vec<Packed>,
    runs: Vec<File>,
}

impl Default for Sorter {
    fn default() -> Self {
        Self { run_len: RUN, entries: Vec::new(), runs: Vec::new() }
    }
}

impl Sorter {
    pub(super) fn push(&mut self, entry: Entry) -> Result<(), ReadError> {
        if self.entries.len() == self.run_len {
            self.spill().map_err(ReadError::Scratch)?;
        }
        self.entries.push(entry.pack());
        Ok(())
    }

    /// Frees its memory, unless that is little.
    pub(super) fn shrink(&mut self) -> Result<(), ReadError> {
        if self.entries.len() > self.run_len / 32
            || !(self.runs.is_empty() || self.entries.is_empty())
        {
            self.spill().map_err(ReadError::Scratch)?;
            self.entries = Vec::new();
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.entries.sort_by_key(key);
        let mut run = BufWriter::with_capacity(1 << 20, tempfile::tempfile()?);
        for entry in self.entries.drain(..) {
            run.write_all(entry.map(u64::to_le_bytes).as_flattened())?;
        }
        self.runs.push(run.into_inner()?);
        Ok(())
    }

    /// Shows `visit` every entry in order. It can be called again.
    pub(super) fn for_each(&mut self, mut visit: impl FnMut(Entry)) -> Result<(), ReadError> {
        self.try_for_each(|entry| {
            visit(entry);
            Ok(())
        })
    }

    pub(super) fn try_for_each(
        &mut self,
        mut visit: impl FnMut(Entry) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        if self.runs.is_empty() {
            self.entries.sort_by_key(key);
            return self.entries.iter().copied().map(Entry::unpack).try_for_each(visit);
        }
        self.shrink()?;
        let (mut heads, mut runs) = (BinaryHeap::new(), Vec::new());
        let head = |run: &mut _, index| {
            let entry = next(run).map_err(ReadError::Scratch)?;
            Ok::<_, ReadError>(entry.map(|entry| Reverse((key(&entry), index, entry))))
        };
        for (index, file) in self.runs.iter_mut().enumerate() {
            file.rewind().map_err(ReadError::Scratch)?;
            runs.push(BufReader::with_capacity(64 << 10, file));
            heads.extend(head(&mut runs[index], index)?);
        }
        while let Some(Reverse((_, index, entry))) = heads.pop() {
            visit(Entry::unpack(entry))?;
            heads.extend(head(&mut runs[index], index)?);
        }
        Ok(())
    }
}

fn next(run: &mut BufReader<&mut File>) -> io::Result<Option<Packed>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut words = [[0; 8]; 6];
    run.read_exact(words.as_flattened_mut())?;
    Ok(Some(words.map(u64::from_le_bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_stably_across_runs_and_can_repeat() {
        let mut sorter = Sorter { run_len: 7, ..Sorter::default() };
        let entry = |n: u64| {
            let at = Timestamp::from_nanos(n as i64 * 37 % 11 - 5);
            Entry { at, id: n.checked_sub(50), meaning: 100 - n as u32, ..Entry::default() }
        };
        let mut entries: Vec<_> = (0..100).map(entry).collect();
        entries.iter().for_each(|&entry| sorter.push(entry).unwrap());
        entries.sort_by_key(|entry| entry.at);
        for _ in 0..2 {
            let mut sorted = Vec::new();
            sorter.for_each(|entry| sorted.push(entry)).unwrap();
            assert_eq!(sorted, entries);
        }
    }
}
