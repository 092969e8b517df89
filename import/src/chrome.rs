//! Chrome's Trace Event Format: a JSON array of events, alone or as an object's `traceEvents`.

use std::fmt;
use std::hash::BuildHasher;
use std::io::{BufReader, Read};
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tracing_flow::foreign::{Argument, Event, ForeignTrace, LegacyEvent};
use tracing_flow::{ReadError, Timestamp, TraceEnd};

use crate::format::text;

/// Why a Chrome JSON trace cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChromeError {
    /// It is damaged, or an event has the wrong form. The message has the line and column.
    #[error("it is not a valid Chrome JSON trace: {0}")]
    Json(serde_json::Error),
    /// It is JSON of another kind.
    #[error(
        "it is JSON with no `traceEvents`. Give a Chrome JSON trace, or JSON Lines with an object \
         for each frame"
    )]
    NoEvents,
    /// It cannot be read, or is past a limit.
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// Gives `trace` the events of `source`, one at a time. The array need not be closed, as the format
/// allows, and one that ends inside an event is cut short.
pub fn read_chrome_trace(
    source: impl Read,
    trace: &mut ForeignTrace,
) -> Result<TraceEnd, ChromeError> {
    trace.begin_file()?;
    let mut reading =
        Reading { trace, failure: None, has_events: false, in_event: false, in_object: false };
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text(source)));
    let parsed = (&mut reading).deserialize(&mut json);
    match (parsed, reading.failure) {
        (_, Some(failure)) => Err(failure.into()),
        (Err(error), _) if error.is_io() => Err(ReadError::Io(error.into()).into()),
        (Err(error), _) if error.is_eof() && reading.has_events => {
            Ok(if reading.in_event || reading.in_object {
                TraceEnd::CutShort
            } else {
                TraceEnd::Complete
            })
        }
        // Writers that append events leave a comma after the last, which some then close.
        (Err(error), _) if !reading.in_event && error.to_string().starts_with("trailing comma") => {
            Ok(TraceEnd::Complete)
        }
        (Err(error), _) => Err(ChromeError::Json(error)),
        (Ok(()), _) if reading.has_events => Ok(TraceEnd::Complete),
        (Ok(()), _) => Err(ChromeError::NoEvents),
    }
}

struct Reading<'a> {
    trace: &'a mut ForeignTrace,
    failure: Option<ReadError>,
    has_events: bool,
    in_event: bool,
    in_object: bool,
}

impl<'de> DeserializeSeed<'de> for &mut Reading<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reading<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of trace events")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        self.in_object = true;
        while let Some(key) = object.next_key::<String>()? {
            match &*key {
                "traceEvents" => object.next_value_seed(&mut *self)?,
                _ => _ = object.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        self.has_events = true;
        while let Some(event) = events.next_element_seed(Flagged(&mut self.in_event))? {
            if let Err(failure) = event.give(self.trace).map_err(A::Error::custom)? {
                self.failure = Some(failure);
                return Err(A::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

/// Reads an event, and leaves its flag set if that fails.
struct Flagged<'a>(&'a mut bool);

impl<'de> DeserializeSeed<'de> for Flagged<'_> {
    type Value = JsonEvent;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<JsonEvent, D::Error> {
        *self.0 = true;
        JsonEvent::deserialize(json).inspect(|_| *self.0 = false)
    }
}

/// Writers differ on which of these are numbers and which are strings.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a trace event")]
struct JsonEvent {
    name: Value,
    cat: Value,
    ph: String,
    ts: Value,
    dur: Value,
    pid: Value,
    tid: Value,
    id: Value,
    id2: Value,
    bind_id: Value,
    bp: Value,
    args: Value,
}

impl JsonEvent {
    /// The outer error is a fault of this event.
    fn give(&self, trace: &mut ForeignTrace) -> Result<Result<(), ReadError>, String> {
        let (name, category) = (self.name.as_str().unwrap_or(""), self.cat.as_str().unwrap_or(""));
        let [phase] = *self.ph.as_bytes() else { return Ok(Ok(())) };
        // Metadata needs no time.
        if phase == b'M' {
            return Ok(Ok(()));
        }
        let duration = (!self.dur.is_null()).then(|| nanos("dur", &self.dur)).transpose()?;
        let legacy = LegacyEvent {
            phase,
            duration: duration.and_then(|nanos| nanos.try_into().ok()).map(Duration::from_nanos),
            id: [&self.id, &self.id2["global"], &self.id2["local"]].into_iter().find_map(id_of),
            bind_id: id_of(&self.bind_id),
            binds_to_enclosing: self.bp == "e",
        };
        let mut named = Vec::new();
        flatten("", &self.args, &mut named);
        let arguments: Vec<_> = named.iter().map(|(name, value)| (&**name, *value)).collect();
        let at = Timestamp::from_nanos(nanos("ts", &self.ts)?);
        let track = FxBuildHasher.hash_one((id_of(&self.pid), id_of(&self.tid)));
        let event = Event { at, name, category, track, arguments: &arguments, ..Event::default() };
        Ok(event.with_legacy(legacy).map_or(Ok(()), |event| trace.take(&event)))
    }
}

fn nanos(key: &str, micros: &Value) -> Result<i64, String> {
    let number = micros.as_f64().or_else(|| micros.as_str()?.trim().parse().ok());
    let number = number.filter(|it| it.abs() < 4e15);
    let number = number.ok_or_else(|| {
        format!("`{key}` must be microseconds, and is {micros} in the event that ends")
    })?;
    // In two parts, because a Unix time in nanoseconds does not fit an `f64`.
    Ok(number as i64 * 1000 + (number.fract() * 1e3).round() as i64)
}

fn argument(value: &Value) -> Option<Argument<'_>> {
    match value {
        Value::Bool(flag) => Some(Argument::Int((*flag).into())),
        Value::Number(it) => {
            let whole = it.as_i64().or(it.as_u64().map(u64::cast_signed));
            whole.map(Argument::Int).or(it.as_f64().map(Argument::Float))
        }
        Value::String(text) => Some(Argument::Text(text)),
        _ => None,
    }
}

fn id_of(value: &Value) -> Option<u64> {
    argument(value).map(Argument::id)
}

/// Names the values in nested objects by their paths, as in `data.frame`.
fn flatten<'a>(prefix: &str, object: &'a Value, out: &mut Vec<(String, Argument<'a>)>) {
    for (key, value) in object.as_object().into_iter().flatten() {
        match argument(value) {
            Some(value) => out.push(([prefix, key].concat(), value)),
            None => flatten(&format!("{prefix}{key}."), value, out),
        }
    }
}
