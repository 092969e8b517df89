//! Watches the text that passes to a parser.

use std::collections::VecDeque;
use std::io::{self, Read};

/// Far more than any row needs. A parser would hold a longer one whole.
const MAX_ROW_BYTES: u64 = 1 << 20;

/// Passes on no more than it is allowed, and counts lines however they end.
pub(super) struct Watched<R> {
    source: R,
    allowance: u64,
    last: u8,
    passed: u64,
    /// The offsets at which lines begin, from the first that has not been asked about.
    line_starts: VecDeque<u64>,
    line: u64,
}

impl<R> Watched<R> {
    pub(super) fn new(source: R) -> Self {
        Self {
            source,
            allowance: MAX_ROW_BYTES,
            last: b'\n',
            passed: 0,
            line_starts: VecDeque::new(),
            line: 0,
        }
    }

    pub(super) fn next_row(&mut self) {
        self.allowance = MAX_ROW_BYTES;
    }

    /// The line of the byte before `offset`, which must not be less than last time.
    pub(super) fn line_before(&mut self, offset: u64) -> u64 {
        while self.line_starts.pop_front_if(|start| *start < offset).is_some() {
            self.line += 1;
        }
        self.line
    }

    pub(super) fn is_terminated(&self) -> bool {
        matches!(self.last, b'\n' | b'\r')
    }
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.allowance == 0 {
            let message = "the next row is longer than 1 MiB. Look for a quote that is not closed";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        let len = (&mut self.source).take(self.allowance).read(buffer)?;
        self.allowance -= len as u64;
        let read = &buffer[..len];
        let after_breaks = memchr::memchr2_iter(b'\n', b'\r', read).map(|it| (read[it], it + 1));
        for (before, place) in [(self.last, 0)].into_iter().chain(after_breaks) {
            if read
                .get(place)
                .is_some_and(|&byte| before == b'\n' || (before == b'\r' && byte != b'\n'))
            {
                self.line_starts.push_back(self.passed + place as u64);
            }
        }
        self.last = read.last().copied().unwrap_or(self.last);
        self.passed += len as u64;
        Ok(len)
    }
}
