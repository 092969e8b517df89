//! Tables with a row for each frame.
//!
//! Rows are kept packed until all are read, since only then is it known which columns are times
//! and in which order the frames came.

mod columns;
mod csv;
mod error;
mod frames;
mod json;
mod number;
mod present_mon;
mod rows;
mod schema;
mod watched;

use std::io::Read;

use rustc_hash::FxHashMap;
use tracing_flow::{Kind, OfflineRecording, StreamInfo};

use self::columns::{Column, Content};
pub use self::error::{Fault, TableError};
pub use self::number::Unit;
use self::number::{Separator, is_missing};
use self::rows::{Place, Row, Rows};
use crate::format::text;

const MAX_COLUMNS: usize = 512;
const MAX_STREAMS: usize = 1024;

/// What a table's reader found, besides its frames.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TableSummary {
    /// What was left out or assumed, as sentences for a report.
    pub notes: Vec<String>,
    /// Whether a file ends in the middle of a row, which was left out.
    pub cut_short: bool,
}

/// The frames of one or more tables whose times are on one clock.
///
/// The columns `frame` and `stream` say which frame a row is of. A pair `NAME_begin` and `NAME_end`
/// is a stage, and any other time is a step. Rows may come in any order, and a frame's times may be
/// spread over several.
#[derive(Debug, Default)]
pub struct Table {
    unit: Option<Unit>,
    files: Vec<String>,
    columns: Vec<Column>,
    /// The column that each stands for in the rows of each stage.
    stage_columns: FxHashMap<(usize, String), usize>,
    streams: Vec<StreamInfo>,
    stream_indexes: FxHashMap<String, u16>,
    /// Whether the first frame of the file being read had a number, and not a name.
    is_numbered: Option<bool>,
    rows: Rows,
    /// The row being read.
    row: Row,
    /// The last rows of files that do not end in a line break, and so may be incomplete.
    unterminated: Vec<Place>,
    summary: TableSummary,
}

impl Table {
    /// An empty table. `unit` is that of the columns whose names do not end in one.
    pub fn new(unit: Option<Unit>) -> Self {
        Self { unit, ..Self::default() }
    }

    /// Adds the rows of a CSV file, as a program, a spreadsheet or PresentMon writes it. Errors
    /// call it `name`.
    pub fn read_csv(&mut self, name: &str, source: impl Read) -> Result<(), TableError> {
        self.read(name, |table| csv::read(table, text(source)))
    }

    /// Adds the rows of a JSON Lines file, or of a JSON array of objects.
    pub fn read_json(&mut self, name: &str, source: impl Read) -> Result<(), TableError> {
        self.read(name, |table| json::read(table, text(source)))
    }

    /// Gives `recording` the frames, in order of time.
    pub fn record(
        mut self,
        recording: &mut OfflineRecording<'_>,
    ) -> Result<TableSummary, TableError> {
        match frames::record(&mut self, recording) {
            Ok(()) => Ok(self.summary),
            Err((place, fault)) => Err(self.error(place, fault)),
        }
    }

    fn read(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), TableError> {
        self.row.place = Place { file: self.files.len(), line: 0 };
        self.files.push(name.into());
        self.is_numbered = None;
        read(self).map_err(|fault| self.error(self.row.place, fault))
    }

    fn error(&self, Place { file, line }: Place, fault: Fault) -> TableError {
        let file = self.files.get(file).cloned().unwrap_or_default();
        TableError { file, line: (line > 0).then_some(line), fault }
    }

    /// The index of the column that `header` names, which is added if it is new.
    fn column(&mut self, header: &str) -> Result<usize, Fault> {
        self.add_column(Column::named(header, self.unit))
    }

    fn add_column(&mut self, column: Column) -> Result<usize, Fault> {
        if let Some(known) = self.columns.iter().position(|it| it.is_same(&column)) {
            return Ok(known);
        }
        if self.columns.len() == MAX_COLUMNS {
            return Err(Fault::TooMany { what: "columns", limit: MAX_COLUMNS });
        }
        self.columns.push(column);
        Ok(self.columns.len() - 1)
    }

    /// The index of the stream that `key` stands for, which is called `name` if it is new.
    fn stream(&mut self, key: &str, name: &str) -> Result<u16, Fault> {
        if let Some(&known) = self.stream_indexes.get(key) {
            return Ok(known);
        }
        if self.streams.len() == MAX_STREAMS {
            return Err(Fault::TooMany { what: "streams", limit: MAX_STREAMS });
        }
        let kind = Kind::from_name(&name.to_lowercase()).or(Some(Kind::Video));
        self.streams.push(StreamInfo { kind, ..StreamInfo::video(name) });
        Ok(*self.stream_indexes.entry(key.into()).or_insert(self.streams.len() as u16 - 1))
    }

    /// Moves the row's times to the columns that `stage` would have in a row for the whole frame.
    fn move_to_stage(&mut self, stage: &str) -> Result<(), Fault> {
        for place in 0..self.row.cells.len() {
            let key = (self.row.cells[place].0, stage.to_owned());
            self.row.cells[place].0 = match self.stage_columns.get(&key) {
                Some(&known) => known,
                None => {
                    let Some(column) = self.columns[key.0].of_stage(stage) else { continue };
                    let index = self.add_column(column)?;
                    // Spellings of one name could otherwise fill the map.
                    self.stage_columns
                        .extend((self.stage_columns.len() < MAX_COLUMNS).then_some((key, index)));
                    index
                }
            };
        }
        Ok(())
    }

    /// Adds the row on `line`, from the texts in its columns.
    fn add_row<'a>(
        &mut self,
        line: u64,
        separator: Separator,
        cells: impl Iterator<Item = (usize, &'a str)>,
    ) -> Result<(), Fault> {
        self.row.begin(line);
        let (mut stream, mut kind, mut frame, mut stage) = (None, None, None, None);
        for (index, text) in cells.map(|(index, text)| (index, text.trim())) {
            let column = &mut self.columns[index];
            match column.content {
                Content::Stream => stream = Some(text).filter(|it| !it.is_empty()),
                _ if is_missing(text) => {}
                Content::Stage => stage = Some(text),
                Content::Frame => frame = Some(text),
                Content::Kind => {
                    kind = Kind::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(text))
                }
                _ => self
                    .row
                    .cells
                    .extend(column.value(text, separator)?.map(|value| (index, value))),
            }
        }
        if self.row.cells.is_empty() {
            return Ok(());
        }
        stage.map_or(Ok(()), |stage| self.move_to_stage(stage))?;
        if let Some(text) = frame {
            let number = number::whole(text, separator);
            if *self.is_numbered.get_or_insert(number.is_some()) && number.is_none() {
                return Err(Fault::NotAFrame { value: error::quoted(text) });
            }
            self.row.frame =
                Some(number.ok_or_else(|| tracing_flow::foreign::Argument::Text(text).id()));
        }
        let name = stream.or(kind.map(|kind| kind.name())).unwrap_or("video");
        self.row.stream = self.stream(name, name)?;
        let info = &mut self.streams[usize::from(self.row.stream)];
        info.kind = kind.copied().or(info.kind);
        self.rows.push(&self.row)
    }
}
