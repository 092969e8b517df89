//! What can be wrong with a table.

use std::io;

/// Why a table gives no frames, and where.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {fault}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
#[non_exhaustive]
pub struct TableError {
    /// The name that the file was given.
    pub file: String,
    /// The line, from 1, unless the fault is of the whole file.
    pub line: Option<u64>,
    /// What is wrong.
    pub fault: Fault,
}

/// What is wrong with a table. Columns are named as in its header, and values as in its cells.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "it is text, but not a table of timings: no line near its top names the columns, as in \
         `frame,capture_ms,encode_begin_ms,encode_end_ms,played_out_ms`"
    )]
    NoHeader,
    #[error(
        "no row has a time. End each time's name in its unit, as in `capture_ms`, or give --unit"
    )]
    NoTimes,
    #[error("`{column}` has no unit. Name it `{column}_ms` or the like, or give --unit ns|us|ms|s")]
    NoUnit { column: String },
    #[error("`{first}` and `{second}` are the same column. Rename one of them")]
    SameColumn { first: String, second: String },
    #[error("`{column}` is {value}, which is not a number. Leave the cell empty if there is none")]
    NotANumber { column: String, value: String },
    #[error("`{column}` is {value}, which is too large for its unit. Check the unit")]
    OutOfRange { column: String, value: String },
    #[error(
        "`{column}` is {value}, where the separator may mark decimals or thousands. Save the table \
         with a decimal point and no thousands separator"
    )]
    AmbiguousNumber { column: String, value: String },
    #[error(
        "`{column}` is {value}, which a spreadsheet has rounded. Use the original file, or count \
         times from the start of the run"
    )]
    Rounded { column: String, value: String },
    #[error("`frame` is {value}, where earlier rows have whole numbers. Correct or delete the row")]
    NotAFrame { value: String },
    #[error(
        "the row has {found} cells, and the header {expected}. Put quotes around any cell that has \
         the delimiter in it"
    )]
    TooManyCells { found: usize, expected: usize },
    #[error("it is not an object of JSON: {message}, at column {column}. Write one object a line")]
    Json { message: String, column: usize },
    #[error(
        "`{later}` is {by} before `{earlier}`. Take all times from one clock, and leave a cell \
         empty for what did not happen"
    )]
    OutOfOrder { earlier: String, later: String, by: String },
    #[error(
        "`{column}` does not keep time with `{reference}`: {how}. Give moments and not durations, \
         on one clock and in the unit that the name says"
    )]
    OtherClock { column: String, reference: String, how: String },
    #[error(
        "`{column}` does not advance from frame to frame, so it looks to be a duration. Give the \
         moment at which each stage began and ended, as `NAME_begin_ms` and `NAME_end_ms`"
    )]
    Durations { column: String },
    #[error(
        "its `{column}` contradicts that of the same frame on line {other_line} of {other_file}. \
         Give each frame a number of its own, or tell the rows apart by a `stream` or `stage` column"
    )]
    SameFrame { column: String, other_file: String, other_line: u64 },
    #[error("it is PresentMon's, but lacks {0}. Record it again with the default columns")]
    PresentMon(&'static str),
    #[error("it has more than {limit} {what}. Split it, or leave some out")]
    TooMany { what: &'static str, limit: usize },
}

/// A cell for a message: in quotes, escaped, and not too long.
pub(super) fn quoted(value: &str) -> String {
    let shown = &value[..value.floor_char_boundary(40)];
    format!("{shown:?}{}", if shown.len() < value.len() { "..." } else { "" })
}
