//! CSV as programs and spreadsheets save it: any usual delimiter, and titles above the header.

use std::borrow::Cow;
use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::columns::{Content, is_time_name, parse_header};
use super::number::{Separator, Unit, is_missing};
use super::present_mon::{self, PresentMon};
use super::watched::Watched;
use super::{Fault, Table};
use crate::Format;

/// The header is looked for in this many records.
const HEADER_SEARCH: usize = 100;

/// So many rows are read ahead, to learn how numbers are written.
const SAMPLE_ROWS: usize = 1000;
const SAMPLE_BYTES: u64 = 4 << 20;

/// A record's cells. Bytes that are not UTF-8 can only be in names.
pub(super) fn cells(record: &ByteRecord) -> impl Iterator<Item = Cow<'_, str>> {
    record.iter().map(String::from_utf8_lossy)
}

fn reader<R: Read>(source: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(source)
}

/// The delimiter, and the index of the record that names the most columns.
fn find_header(head: &[u8]) -> Option<(u8, usize)> {
    let score = |record: &ByteRecord| {
        let is_known = |cell: &Cow<'_, str>| {
            let (name, unit) = parse_header(cell);
            let is_named = matches!(&*name, "frame" | "stream")
                || is_time_name(&name)
                || present_mon::is_signature(cell);
            is_named || (unit.is_some() && name.starts_with(char::is_alphabetic))
        };
        let known = cells(record).filter(is_known).count();
        (known > 0).then_some((record.len() > 1, known))
    };
    let candidates = b",;\t|".iter().flat_map(|&delimiter| {
        let records = reader(head, delimiter).into_byte_records().map_while(Result::ok);
        records
            .take(HEADER_SEARCH)
            .enumerate()
            .filter_map(move |(index, it)| Some((score(&it)?, delimiter, index)))
    });
    candidates
        .min_by_key(|&(score, ..)| std::cmp::Reverse(score))
        .map(|(_, delimiter, index)| (delimiter, index))
}

/// How the numbers in `columns` are written. A program that uses commas between cells, or has no
/// comma in any, writes a decimal point.
fn find_separator(
    sample: &[ByteRecord],
    is_number: impl Fn(usize) -> bool,
    delimiter: u8,
) -> Separator {
    let numbers =
        || sample.iter().flat_map(|record| cells(record).enumerate()).filter(|it| is_number(it.0));
    let shown =
        numbers().map(|(_, cell)| Separator::shown_by(&cell)).find(|&it| it != Separator::Unknown);
    let has_commas = delimiter == b';' || numbers().any(|(_, cell)| cell.contains(','));
    shown.unwrap_or(if has_commas { Separator::Unknown } else { Separator::Point })
}

enum Layout {
    /// The table's column for each of the file's.
    Named(Vec<usize>),
    PresentMon(Box<PresentMon>),
}

pub(super) fn read(table: &mut Table, mut source: impl Read) -> Result<(), Fault> {
    let mut head = Vec::new();
    (&mut source).take(Format::HEAD_BYTES as u64).read_to_end(&mut head)?;
    let (delimiter, header_index) = find_header(&head).ok_or(Fault::NoHeader)?;
    let mut reader = reader(Watched::new(head.chain(source)), delimiter);
    let mut next = |record: &mut ByteRecord| {
        reader.get_mut().next_row();
        let found = reader.read_byte_record(record).map_err(io::Error::from)?;
        // A record's own position is that of the line breaks before it, so its end is used.
        let mut end = reader.position().clone();
        let line = reader.get_mut().line_before(end.byte());
        record.set_position(Some(end.set_line(line).clone()));
        io::Result::Ok(found.then_some(end))
    };
    let (mut header, mut record, mut sample) = (ByteRecord::new(), ByteRecord::new(), Vec::new());
    for _ in 0..=header_index {
        next(&mut header)?;
    }
    while sample.len() < SAMPLE_ROWS
        && let Some(position) = next(&mut record)?
    {
        table.row.place.line = line_of(&record);
        sample.push(record.clone());
        if position.byte() > SAMPLE_BYTES {
            break;
        }
    }
    table.row.place.line = line_of(&header);
    let (mut layout, separator) = if cells(&header).any(|cell| present_mon::is_signature(&cell)) {
        let separator = find_separator(&sample, |_| true, delimiter);
        (Layout::PresentMon(PresentMon::new(table, &header, &sample, separator)?.into()), separator)
    } else {
        let units = sample.first().is_some_and(is_units).then(|| sample.remove(0));
        let columns = named_columns(table, &header, &units.unwrap_or_default())?;
        let is_time = |index: usize| {
            columns
                .get(index)
                .is_some_and(|&it| matches!(table.columns[it].content, Content::Time(Some(_))))
        };
        let separator = find_separator(&sample, is_time, delimiter);
        (Layout::Named(columns), separator)
    };

    // A bad row is forgiven if no good one follows it: it is a footer, or was cut short.
    let (mut first_bad, mut sample, mut last) = (None, sample.into_iter(), (0, 0));
    while sample.next().map(|it| record = it).is_some() || next(&mut record)?.is_some() {
        if record == header || record.as_slice().trim_ascii_start().starts_with(b"#") {
            continue;
        }
        let line = line_of(&record);
        last = (line, record.len());
        let added = match &mut layout {
            _ if record.len() > header.len()
                && cells(&record).skip(header.len()).any(|it| !is_missing(it.trim())) =>
            {
                Err(Fault::TooManyCells { found: record.len(), expected: header.len() })
            }
            Layout::Named(columns) => add_named(table, line, separator, columns, &record),
            Layout::PresentMon(it) => it.add(table, line, &record),
        };
        let is_footer = matches!(added, Err(Fault::NotAFrame { .. }));
        match (added, first_bad.take()) {
            (Ok(()), None) => {}
            (Ok(()), bad) if table.row.cells.is_empty() => first_bad = bad,
            (Err(fault), None) => first_bad = Some((line, fault)),
            (_, bad @ Some((_, Fault::NotAFrame { .. }))) if is_footer => first_bad = bad,
            (_, Some((line, fault))) => {
                table.row.place.line = line;
                return Err(fault);
            }
        }
    }
    let is_terminated = reader.get_ref().is_terminated();
    table.row.place.line = first_bad.as_ref().map_or(last.0, |bad| bad.0);
    match first_bad {
        Some((line, Fault::NotAFrame { .. })) => {
            let file = &table.files[table.row.place.file];
            table
                .summary
                .notes
                .push(format!("From line {line} on, {file} has no frames, and is left out."));
        }
        Some((line, _)) if !is_terminated && (line, true) == (last.0, last.1 < header.len()) => {
            table.summary.cut_short = true
        }
        Some((_, fault)) => return Err(fault),
        None if !is_terminated => table.unterminated.push(table.row.place),
        None => {}
    }
    Ok(())
}

fn line_of(record: &ByteRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}

fn unit_in(cell: &str) -> Option<&str> {
    Some(cell.trim_matches([' ', '(', ')', '[', ']'])).filter(|it| it.parse::<Unit>().is_ok())
}

/// Whether `row` gives the columns' units, as a spreadsheet may below its header.
fn is_units(row: &ByteRecord) -> bool {
    cells(row).any(|cell| unit_in(&cell).is_some())
        && !row.as_slice().iter().any(u8::is_ascii_digit)
}

fn named_columns(
    table: &mut Table,
    header: &ByteRecord,
    units: &ByteRecord,
) -> Result<Vec<usize>, Fault> {
    let mut columns: Vec<usize> = Vec::new();
    let mut units = cells(units);
    for mut cell in cells(header) {
        let (name, own_unit) = parse_header(&cell);
        if let Some(unit) = units.next().as_deref().and_then(unit_in)
            && own_unit.is_none()
            && name != "frame"
        {
            cell = format!("{cell} ({unit})").into();
        }
        let index = table.column(&cell)?;
        let column = &table.columns[index];
        let is_repeat = |&it: &usize| table.columns[it].name == column.name;
        let is_read = !matches!(column.content, Content::Ignored | Content::Time(None));
        if let Some(first) = columns.iter().copied().find(is_repeat).filter(|_| is_read) {
            let first = table.columns[first].header.clone();
            return Err(Fault::SameColumn { first, second: cell.trim().into() });
        }
        columns.push(index);
    }
    Ok(columns)
}

fn add_named(
    table: &mut Table,
    line: u64,
    separator: Separator,
    columns: &[usize],
    record: &ByteRecord,
) -> Result<(), Fault> {
    let columns = columns.iter().copied();
    // One check of the whole record is much quicker than one of each cell.
    if let Ok(text) = str::from_utf8(record.as_slice()) {
        let texts = (0..record.len())
            .map(|index| record.range(index).and_then(|it| text.get(it)).unwrap_or("?"));
        return table.add_row(line, separator, columns.zip(texts));
    }
    let texts: Vec<_> = cells(record).collect();
    table.add_row(line, separator, columns.zip(texts.iter().map(|text| &**text)))
}
