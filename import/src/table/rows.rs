//! Rows, packed to about five bytes a cell.

use super::Fault;

const MAX_BYTES: usize = 1 << 30;

/// Where a row was read. Line 0 is the whole file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) file: usize,
    pub(super) line: u64,
}

#[derive(Debug, Default)]
pub(super) struct Row {
    pub(super) place: Place,
    pub(super) stream: u16,
    /// Its frame's number, or else a hash of that frame's name.
    pub(super) frame: Option<Result<u64, u64>>,
    /// Each column that has a value, and that value.
    pub(super) cells: Vec<(usize, i64)>,
}

impl Row {
    pub(super) fn begin(&mut self, line: u64) {
        (self.place.line, self.frame) = (line, None);
        self.cells.clear();
    }
}

/// Rows as LEB128 numbers, each value as its difference from the one before it in the row.
#[derive(Debug, Default)]
pub(super) struct Rows {
    bytes: Vec<u8>,
    /// What a row's first value counts from.
    origin: Option<i64>,
    /// By column, its least and greatest value.
    ranges: Vec<Option<(i64, i64)>>,
}

impl Rows {
    pub(super) fn push(&mut self, row: &Row) -> Result<(), Fault> {
        if self.bytes.len() > MAX_BYTES {
            return Err(Fault::TooMany { what: "MiB of packed times", limit: MAX_BYTES >> 20 });
        }
        let (tag, frame) = match row.frame {
            None => (0, 0),
            Some(Ok(number)) => (1, number),
            Some(Err(hash)) => (2, hash),
        };
        let Place { file, line } = row.place;
        for number in
            [file as u64, line, row.stream.into(), frame, (row.cells.len() as u64) << 2 | tag]
        {
            leb128::write::unsigned(&mut self.bytes, number)?;
        }
        let mut previous = *self.origin.get_or_insert(row.cells.first().map_or(0, |cell| cell.1));
        for &(column, value) in &row.cells {
            leb128::write::unsigned(&mut self.bytes, column as u64)?;
            leb128::write::signed(&mut self.bytes, value.wrapping_sub(previous))?;
            previous = value;
            self.ranges.resize(self.ranges.len().max(column + 1), None);
            let (least, most) = self.ranges[column].unwrap_or((value, value));
            self.ranges[column] = Some((least.min(value), most.max(value)));
        }
        Ok(())
    }

    pub(super) fn range(&self, column: usize) -> Option<(i64, i64)> {
        *self.ranges.get(column)?
    }

    /// Unpacks the row at `offset`, of which the first is 0. Returns the offset of the next.
    pub(super) fn get(&self, offset: u32, row: &mut Row) -> Option<u32> {
        let bytes = &mut &self.bytes[offset as usize..];
        let mut number = || leb128::read::unsigned(bytes).ok();
        row.place = Place { file: number()? as usize, line: number()? };
        row.stream = number()? as u16;
        let (frame, count) = (number()?, number()?);
        row.frame = [None, Some(Ok(frame)), Some(Err(frame))][count as usize & 3];
        row.cells.clear();
        let mut value = self.origin?;
        for _ in 0..count >> 2 {
            let column = leb128::read::unsigned(bytes).ok()? as usize;
            value = value.wrapping_add(leb128::read::signed(bytes).ok()?);
            row.cells.push((column, value));
        }
        Some((self.bytes.len() - bytes.len()) as u32)
    }

    /// Shows `visit` each row and its offset, until it fails.
    pub(super) fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(u32, &Row) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut offset, mut row) = (0, Row::default());
        while let Some(next) = self.get(offset, &mut row) {
            visit(std::mem::replace(&mut offset, next), &row)?;
        }
        Ok(())
    }
}
