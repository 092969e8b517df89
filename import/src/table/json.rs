//! JSON Lines: an object for each row. An array of such objects is read alike.

use std::borrow::Cow;
use std::fmt;
use std::io::{BufRead, BufReader, Read};

use rustc_hash::FxHashMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::number::Separator;
use super::watched::Watched;
use super::{Fault, Table};

/// A row is parsed anew at each closing brace in it, so there must not be many.
const MAX_NESTED: usize = 64;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members, with numbers left as text so that no digit is lost.
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

pub(super) fn read(table: &mut Table, source: impl Read) -> Result<(), Fault> {
    let mut source = BufReader::new(Watched::new(source));
    let (mut columns, mut text, mut offset) = (FxHashMap::default(), Vec::new(), 0);
    // Each object ends at a brace, though not at every brace.
    loop {
        let len = source.read_until(b'}', &mut text)?;
        offset += len as u64;
        let start = text.iter().position(|byte| !b" \t\r\n[],".contains(byte));
        let Some(start) = start else { return Ok(()) };
        table.row.place.line =
            source.get_mut().line_before(offset - (text.len() - start - 1) as u64);
        let object = without_nan(&text[start..]);
        match serde_json::from_str(&object) {
            Ok(members) => add(table, &mut columns, members)?,
            Err(error) if error.is_eof() && len == 0 => {
                table.summary.cut_short = true;
                return Ok(());
            }
            Err(error) if error.is_eof() => {
                if text.iter().filter(|&&byte| byte == b'}').count() > MAX_NESTED {
                    return Err(Fault::TooMany { what: "objects within a row", limit: MAX_NESTED });
                }
                continue;
            }
            Err(error) => {
                table.row.place.line += error.line() as u64 - 1;
                let message = error.to_string();
                let message = message.split(" at line ").next().unwrap_or_default().into();
                return Err(Fault::Json { message, column: error.column() });
            }
        }
        text.clear();
        source.get_mut().next_row();
    }
}

/// Python writes a missing number as `NaN`, which is not JSON.
fn without_nan(object: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(object);
    if text.contains(": NaN") { text.replace(": NaN", ":null").into() } else { text }
}

fn add(
    table: &mut Table,
    columns: &mut FxHashMap<String, usize>,
    Members(members): Members<'_>,
) -> Result<(), Fault> {
    let mut cells = Vec::with_capacity(members.len());
    for (Text(key), value) in members {
        let column = match columns.get(&*key) {
            Some(&known) => known,
            None => {
                let column = table.column(&key)?;
                // Spellings of one name could otherwise fill the map.
                if columns.len() < super::MAX_COLUMNS {
                    columns.insert(key.into(), column);
                }
                column
            }
        };
        let unquoted = value.get().starts_with('"').then(|| serde_json::from_str(value.get()).ok());
        cells.push((column, unquoted.flatten().map_or(value.get().into(), |Text(text)| text)));
    }
    table.add_row(
        table.row.place.line,
        Separator::Point,
        cells.iter().map(|(column, text)| (*column, &**text)),
    )
}
