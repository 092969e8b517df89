//! From rows in any order to frames in order of time.

use std::collections::VecDeque;
use std::time::Duration;

use tracing_flow::{Flow, Host, OfflineRecording, Side, Step, StreamInfo, StreamKey};

use super::rows::{Place, Row};
use super::schema::{OTHER_CLOCK, Schema};
use super::{Fault, Table};

/// A time further than this before its frame's capture is a mistake, such as 0 for "never".
const MAX_EARLY: i64 = 1_000_000_000;

/// An id that comes again within this many frames, of far more, has not wrapped.
const SOON: usize = 32;

type Failure = (Place, Fault);

/// A row. They sort by frame, and the rows of a frame by time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    stream: u16,
    has_id: bool,
    id: u64,
    begin: i64,
    offset: u32,
    has_playout: bool,
}

impl Entry {
    fn has_id_of(&self, other: &Self) -> bool {
        self.has_id && (self.stream, true, self.id) == (other.stream, other.has_id, other.id)
    }
}

/// One frame's values, by column.
struct Values<'a> {
    table: &'a Table,
    schema: &'a Schema,
    values: Vec<Option<i64>>,
    /// The latest row that was unpacked.
    row: Row,
}

pub(super) fn record(table: &mut Table, out: &mut OfflineRecording<'_>) -> Result<(), Failure> {
    let schema = Schema::of(table).map_err(|fault| (Place::default(), fault))?;
    let mut frame = Values {
        table,
        schema: &schema,
        values: vec![None; table.columns.len()],
        row: Row::default(),
    };
    let (mut entries, cut_short) = frame.index()?;
    entries.sort_unstable();
    let (mut frames, mut first) = (Vec::new(), 0);
    // When each stream's last playout was: a frame from before then that has none was not shown.
    let mut last_played = vec![None; table.streams.len()];
    while let Some(entry) = entries.get(first) {
        let is_alone = entries.get(first + 1).is_none_or(|next| !next.has_id_of(entry));
        let rows = if is_alone { 1 } else { frame.gather(&entries[first..])? };
        if rows > 1 {
            frame.check().map_err(|fault| (frame.row.place, fault))?;
        }
        if entries[first..][..rows].iter().any(|it| it.has_playout) {
            let last = &mut last_played[usize::from(entry.stream)];
            *last = Some(entry.begin).max(*last);
        }
        frames.push((entry.begin, first as u32, rows as u32));
        first += rows;
    }
    frames.sort_unstable_by_key(|&(begin, first, _)| (begin, first));

    frame.check_reuse(&entries, frames.iter().map(|it| &entries[it.1 as usize]))?;

    let mut streams: Vec<Option<(Flow, u64)>> = vec![None; table.streams.len()];
    for (begin, first, rows) in frames {
        let (entries, at) = (&entries[first as usize..][..rows as usize], schema.time(begin));
        frame.gather(entries)?;
        out.advance(at);
        let stream = usize::from(entries[0].stream);
        let (flow, serial) = streams[stream].get_or_insert_with(|| {
            let process = Some(table.files[frame.row.place.file].clone());
            let info = StreamInfo { session: Some(0), process, ..table.streams[stream].clone() };
            (out.open(StreamKey(stream as u64), Side::Receiver, Host::local(), at, info), 0)
        });
        frame.emit(out, *flow, *serial, last_played[stream] > Some(begin));
        *serial += 1;
    }
    table.summary.cut_short |= cut_short;
    Ok(())
}

impl Values<'_> {
    fn get(&self, column: Option<usize>) -> Option<i64> {
        self.values[column?]
    }

    /// The times of its passage, with their columns.
    fn times(&self) -> impl Iterator<Item = (i64, usize)> {
        let values =
            self.values.iter().zip(0..).filter_map(|(value, column)| Some(((*value)?, column)));
        values.filter(|&(_, column)| self.schema.is_passage(column))
    }

    fn add(values: &mut [Option<i64>], schema: &Schema, row: &Row) {
        for &(column, value) in &row.cells {
            schema.slots[column].inspect(|&slot| values[slot] = Some(value));
        }
    }

    /// Checks each row. Returns their entries, and whether one was cut short.
    fn index(&mut self) -> Result<(Vec<Entry>, bool), Failure> {
        let (table, mut entries, mut cut_short) = (self.table, Vec::new(), false);
        table.rows.try_for_each(|offset, row| {
            self.values.fill(None);
            Self::add(&mut self.values, self.schema, row);
            match (
                self.check(),
                self.get(self.schema.capture).or_else(|| Some(self.times().min()?.0)),
            ) {
                (Err(_), _) if table.unterminated.contains(&row.place) && !entries.is_empty() => {
                    cut_short = true
                }
                (Err(fault), _) => return Err((row.place, fault)),
                (Ok(()), Some(begin)) => {
                    let (Ok(id) | Err(id)) = row.frame.unwrap_or(Ok(0));
                    entries.push(Entry {
                        stream: row.stream,
                        has_id: row.frame.is_some(),
                        id,
                        begin,
                        offset,
                        has_playout: self.get(self.schema.played_out).is_some(),
                    });
                }
                (Ok(()), None) => {}
            }
            Ok(())
        })?;
        if entries.is_empty() {
            return Err((Place::default(), Fault::NoTimes));
        }
        Ok((entries, cut_short))
    }

    fn check(&self) -> Result<(), Fault> {
        let in_order = |earlier: Option<usize>, later: Option<usize>, slack: i64| {
            let by = self.get(earlier).zip(self.get(later)).map(|(a, b)| a.saturating_sub(b));
            let Some(by) = by.filter(|&by| by > slack) else { return Ok(()) };
            let [earlier, later] =
                [earlier, later].map(|it| self.table.columns[it.unwrap_or(0)].header.clone());
            Err(Fault::OutOfOrder {
                earlier,
                later,
                by: format!("{:?}", Duration::from_nanos(by as u64)),
            })
        };
        let Schema { stages, capture, played_out, .. } = self.schema;
        stages.iter().try_for_each(|(.., [begin, end])| in_order(Some(*begin), Some(*end), 0))?;
        in_order(*capture, *played_out, 0)?;
        let (first, last) = (self.times().min().map(|it| it.1), self.times().max().map(|it| it.1));
        in_order(*capture, first, MAX_EARLY)?;
        in_order(last, first, OTHER_CLOCK)
    }

    /// Takes the first of `entries`, and those after it that are of the same frame. Returns how many.
    ///
    /// A row with the same id is of another frame if it gives one of the times anew, as when ids
    /// wrap. Two such frames cannot be under way at once.
    fn gather(&mut self, entries: &[Entry]) -> Result<usize, Failure> {
        let (table, schema, first) = (self.table, self.schema, entries[0]);
        self.values.fill(None);
        table.rows.get(first.offset, &mut self.row);
        Self::add(&mut self.values, schema, &self.row);
        let mut rows = 1;
        for entry in entries[1..].iter().take_while(|it| it.has_id_of(&first)) {
            let mut row = Row::default();
            table.rows.get(entry.offset, &mut row);
            let differs = |&&(column, value): &&(usize, i64)| {
                self.get(schema.slots[column]).is_some_and(|it| it != value)
            };
            match row.cells.iter().find(differs) {
                None => Self::add(&mut self.values, schema, &row),
                Some(_)
                    if self.times().all(|(at, _)| at <= entry.begin)
                        && entry.begin > first.begin =>
                {
                    break;
                }
                Some(&(column, _)) => {
                    return Err(self.contradiction(column, self.row.place, row.place));
                }
            }
            rows += 1;
        }
        Ok(rows)
    }

    /// Fails if an id comes again sooner than a counter could wrap, as when a frame has a row for
    /// each event with nothing to name that event. `frames` has the first row of each, in order.
    fn check_reuse<'e>(
        &self,
        entries: &[Entry],
        frames: impl Iterator<Item = &'e Entry>,
    ) -> Result<(), Failure> {
        let mut distinct = vec![0; self.table.streams.len()];
        entries
            .chunk_by(Entry::has_id_of)
            .for_each(|same| distinct[usize::from(same[0].stream)] += 1);
        if distinct.iter().sum::<usize>() == entries.len() {
            return Ok(());
        }
        let mut recent = vec![VecDeque::<&Entry>::new(); distinct.len()];
        for entry in frames {
            let stream = usize::from(entry.stream);
            if let Some(earlier) = recent[stream].iter().find(|it| it.has_id_of(entry)) {
                let [mut first, mut second] = [Row::default(), Row::default()];
                self.table.rows.get(earlier.offset, &mut first);
                self.table.rows.get(entry.offset, &mut second);
                return Err(self.contradiction(second.cells[0].0, first.place, second.place));
            }
            recent[stream].push_front(entry);
            recent[stream].truncate((distinct[stream] / 4).clamp(1, SOON));
        }
        Ok(())
    }

    fn contradiction(&self, column: usize, first: Place, second: Place) -> Failure {
        let (column, other_file) =
            (self.table.columns[column].header.clone(), self.table.files[first.file].clone());
        (second, Fault::SameFrame { column, other_file, other_line: first.line })
    }

    fn emit(
        &self,
        out: &mut OfflineRecording<'_>,
        flow: Flow,
        serial: u64,
        later_one_played: bool,
    ) {
        let (frame, schema) = (flow.frame(serial), self.schema);
        let at = |column: usize| self.values[column].map(|it| schema.time(it));
        if let Some(Ok(number)) = self.row.frame
            && number != serial
        {
            out.renumber(frame, number);
        }
        let last = schema.time(self.times().max().map_or(0, |it| it.0));
        for &(column, fact) in &schema.facts {
            self.values[column].inspect(|&value| out.fact(frame, fact, value, last));
        }
        for (name, role, [begin, end]) in &schema.stages {
            at(*begin)
                .zip(at(*end))
                .inspect(|&(begin, end)| out.stage(frame, name, *role, begin..end));
        }
        for &(column, step) in &schema.steps {
            at(column).inspect(|&at| out.step(frame, step, at));
        }
        if later_one_played && self.get(schema.played_out).or(self.get(schema.dropped)).is_none() {
            out.step(frame, Step::Dropped, last);
        }
    }
}
