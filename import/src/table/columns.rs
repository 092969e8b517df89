//! What a column holds, by its name.

use tracing_flow::Fact;

use super::error::{Fault, quoted};
use super::number::{self, BadNumber, Separator, Unit};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Frame,
    Stream,
    Kind,
    /// The name of the stage or step that the row is of, in a table with a row for each.
    Stage,
    Fact(Fact),
    /// With no unit, only a date and time can be read.
    Time(Option<Unit>),
    Ignored,
}

#[derive(Debug)]
pub(super) struct Column {
    /// As the file has it.
    pub(super) header: String,
    /// In lower case, with underscores between its words and no unit.
    pub(super) name: String,
    pub(super) content: Content,
    /// Whether only its first value can show that it is a time.
    is_tentative: bool,
}

/// The words of `header` in lower case, and the unit that ends them.
pub(super) fn parse_header(header: &str) -> (String, Option<Unit>) {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for character in header.chars() {
        spaced.extend((after_lower && character.is_uppercase()).then_some(' '));
        spaced.extend(character.to_lowercase());
        after_lower = character.is_lowercase();
    }
    let is_gap = |it: char| it.is_whitespace() || it.is_control() || "_-()[]#\u{feff}".contains(it);
    let mut words: Vec<_> = spaced.split(is_gap).filter(|word| !word.is_empty()).collect();
    let unit = words.last().filter(|_| words.len() > 1).and_then(|word| word.parse().ok());
    words.truncate(words.len() - usize::from(unit.is_some()));
    (words.join("_"), unit)
}

/// The stage that a column of this name begins (`false`) or ends (`true`).
pub(super) fn stage_edge(name: &str) -> Option<(&str, bool)> {
    match name.rsplit_once('_')? {
        (stage, "begin" | "start") => Some((stage, false)),
        (stage, "end") => Some((stage, true)),
        _ => None,
    }
}

/// Whether a column of this name can only be a time.
pub(super) fn is_time_name(name: &str) -> bool {
    matches!(name, "capture" | "played_out") || stage_edge(name).is_some()
}

impl Column {
    pub(super) fn named(header: &str, default_unit: Option<Unit>) -> Self {
        let header = header.trim();
        let (name, unit) = parse_header(header);
        let content = match (&*name, unit) {
            ("frame" | "frame_id" | "frame_number", None) => Content::Frame,
            ("stream", None) => Content::Stream,
            ("kind", None) => Content::Kind,
            ("stage" | "step" | "event", None) => Content::Stage,
            ("key_frame", None) => Content::Fact(Fact::KeyFrame),
            ("bytes", None) => Content::Fact(Fact::Bytes),
            ("", _) => Content::Ignored,
            _ => Content::Time(unit.or(default_unit)),
        };
        let is_tentative = unit.is_none() && !is_time_name(&name);
        Self { header: header.replace(char::is_control, " "), name, content, is_tentative }
    }

    /// What this column is in a row that names its `stage`, unless it is the same in every row.
    pub(super) fn of_stage(&self, stage: &str) -> Option<Self> {
        let header = match &*self.name {
            "begin" | "start" | "end" => format!("{stage} {}", self.name),
            "time" | "timestamp" | "ts" | "at" => stage.into(),
            _ => return None,
        };
        Some(Self { content: self.content, is_tentative: false, ..Self::named(&header, None) })
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.header == other.header || (&self.name, self.content) == (&other.name, other.content)
    }

    /// A time in nanoseconds, or a fact. `None` if the column is neither.
    pub(super) fn value(&mut self, text: &str, separator: Separator) -> Result<Option<i64>, Fault> {
        let read = match self.content {
            Content::Time(unit) => {
                let (digits, unit) = with_unit(text).map_or((text, unit), |it| (it.0, Some(it.1)));
                let number = number::scaled(digits, unit.map_or(0, |unit| unit as i32), separator);
                match (number, unit) {
                    (Err(BadNumber::Malformed), _) => {
                        number::date_time(text).ok_or(BadNumber::Malformed)
                    }
                    (number, Some(_)) => number,
                    (_, None) if self.is_tentative => Err(BadNumber::Malformed),
                    (_, None) => return Err(Fault::NoUnit { column: self.header.clone() }),
                }
            }
            Content::Fact(_) if text.eq_ignore_ascii_case("true") => return Ok(Some(1)),
            Content::Fact(_) if text.eq_ignore_ascii_case("false") => return Ok(Some(0)),
            Content::Fact(_) => {
                let count = number::whole(text, separator).filter(|&count| count < 1 << 62);
                return count
                    .map(|it| Some(it as i64))
                    .ok_or_else(|| fault(BadNumber::Malformed, &self.header, text));
            }
            _ => return Ok(None),
        };
        if std::mem::take(&mut self.is_tentative) && read.is_err() {
            self.content = Content::Ignored;
            return Ok(None);
        }
        read.map(Some).map_err(|bad| fault(bad, &self.header, text))
    }
}

/// The number and the unit of a cell such as `16.7 ms`.
fn with_unit(text: &str) -> Option<(&str, Unit)> {
    let digits = text.ends_with('s').then(|| text.trim_end_matches(char::is_alphabetic))?;
    Some((digits.trim_end(), text[digits.len()..].parse().ok()?))
}

pub(super) fn fault(bad: BadNumber, column: &str, text: &str) -> Fault {
    let (column, value) = (column.into(), quoted(text));
    match bad {
        BadNumber::Malformed => Fault::NotANumber { column, value },
        BadNumber::Ambiguous => Fault::AmbiguousNumber { column, value },
        BadNumber::OutOfRange => Fault::OutOfRange { column, value },
        BadNumber::Rounded => Fault::Rounded { column, value },
    }
}
