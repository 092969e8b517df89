//! Puts any number of events in order of time, in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

/// A time, and three words that the sorter leaves alone.
pub(super) type Entry = [i64; 4];

/// 32 MB of entries are sorted at once. More go to temporary files, as sorted runs.
const RUN: usize = 1 << 20;

/// A stable sort by each entry's first word.
#[derive(Debug)]
pub(super) struct Sorter {
    run_len: usize,
    entries: Vec<Entry>,
    runs: Vec<File>,
}

impl Default for Sorter {
    fn default() -> Self {
        Self { run_len: RUN, entries: Vec::new(), runs: Vec::new() }
    }
}

impl Sorter {
    pub(super) fn push(&mut self, entry: Entry) -> io::Result<()> {
        if self.entries.len() == self.run_len {
            self.spill()?;
        }
        self.entries.push(entry);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.entries.sort_by_key(|entry| entry[0]);
        let mut run = BufWriter::with_capacity(1 << 20, tempfile::tempfile()?);
        for entry in self.entries.drain(..) {
            run.write_all(entry.map(i64::to_le_bytes).as_flattened())?;
        }
        self.runs.push(run.into_inner()?);
        Ok(())
    }

    /// Shows `visit` every entry in order. It can be called again.
    pub(super) fn for_each(&mut self, mut visit: impl FnMut(Entry)) -> io::Result<()> {
        if self.runs.is_empty() {
            self.entries.sort_by_key(|entry| entry[0]);
            self.entries.iter().copied().for_each(visit);
            return Ok(());
        }
        if !self.entries.is_empty() {
            self.spill()?;
            self.entries = Vec::new();
        }
        let mut heads = BinaryHeap::new();
        let mut runs = Vec::new();
        for (index, file) in self.runs.iter_mut().enumerate() {
            file.rewind()?;
            let mut run = BufReader::with_capacity(64 << 10, file);
            heads.extend(next(&mut run)?.map(|entry| Reverse((entry[0], index, entry))));
            runs.push(run);
        }
        while let Some(Reverse((_, index, entry))) = heads.pop() {
            visit(entry);
            heads.extend(next(&mut runs[index])?.map(|entry| Reverse((entry[0], index, entry))));
        }
        Ok(())
    }
}

fn next(run: &mut BufReader<&mut File>) -> io::Result<Option<Entry>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut words = [[0; 8]; 4];
    run.read_exact(words.as_flattened_mut())?;
    Ok(Some(words.map(i64::from_le_bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_stably_across_runs_and_can_repeat() {
        let mut sorter = Sorter { run_len: 7, ..Sorter::default() };
        let mut entries: Vec<Entry> = (0..100).map(|n| [n * 37 % 11, -n, n, 0]).collect();
        entries.iter().for_each(|&entry| sorter.push(entry).unwrap());
        entries.sort_by_key(|entry| entry[0]);
        for _ in 0..2 {
            let mut sorted = Vec::new();
            sorter.for_each(|entry| sorted.push(entry)).unwrap();
            assert_eq!(sorted, entries);
        }
    }
}
