//! Makes frames of a trace that another program wrote.
//!
//! A reader of any trace format gives a [`ForeignTrace`] its [`Event`]s, in any order. They are
//! sorted by time, slices are paired with their ends and flows, and the frames are then joined as
//! live ones are.
//!
//! ```
//! use tracing_flow::foreign::{Argument, Event, ForeignTrace, Phase};
//! use tracing_flow::{Host, OfflineRecording, Record, Timestamp};
//!
//! let at = |millis: i64| Timestamp::from_nanos(millis * 1_000_000);
//! let mut trace = ForeignTrace::by_arguments(["picture".into()]);
//! trace.begin_file()?;
//! for (name, begin, end) in [("blur", 0, 8), ("show", 9, 12)] {
//!     let (phase, arguments) = (Phase::Slice(at(end)), &[("picture", Argument::Int(7))]);
//!     trace.take(&Event { at: at(begin), phase, name, arguments, ..Event::default() })?;
//! }
//! let mut frames = 0;
//! let mut count = |record: &Record| frames += u32::from(matches!(record, Record::Frame(_)));
//! let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut count);
//! trace.record(&mut recording)?;
//! recording.finish()?;
//! assert_eq!(frames, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod alignment;
mod event;
mod identity;
mod meanings;
mod pipelines;
mod replay;
mod slices;
mod sorter;
mod unlabelled;

use std::collections::BTreeMap;

pub use self::event::{Argument, Event, LegacyEvent, Phase};
use self::meanings::Meanings;
pub(crate) use self::meanings::{side_of, stream_info};
use self::sorter::{Entry, Shape, Sorter};
use crate::{OfflineRecording, ReadError, Timestamp};

/// Each keeps its events in memory up to a run's worth.
const MAX_FILES: usize = 256;

/// So many names of arguments are counted, to suggest one that could tell frames apart.
const MAX_ARGUMENT_NAMES: usize = 256;

/// The events of one or more files of one session.
#[derive(Debug, Default)]
pub struct ForeignTrace {
    frame_arguments: Vec<String>,
    meanings: Meanings,
    files: Vec<File>,
    latest: Timestamp,
    /// How many events had each argument, as long as none has been of a frame.
    argument_counts: BTreeMap<String, u64>,
    /// How many events are named as steps, and how many have a frame's argument.
    steps: u64,
    with_frame_argument: u64,
}

#[derive(Debug, Default)]
struct File {
    entries: Sorter,
    /// Whether any entry is a part of an event: a begin, an end or a flow.
    has_parts: bool,
}

impl ForeignTrace {
    /// A trace whose flows are frames.
    pub fn new() -> Self {
        Self::default()
    }

    /// A trace whose events are of the frame that the first of these arguments gives. Flows are
    /// then passed over. With no names, it is as [`new`](Self::new).
    pub fn by_arguments(names: impl IntoIterator<Item = String>) -> Self {
        // Perfetto's UI shows annotations under this prefix.
        let plain = |name: &String| {
            name.strip_prefix("debug.").or(name.strip_prefix("args.")).map(String::from)
        };
        let names = names.into_iter().flat_map(|name| [plain(&name), Some(name)]).flatten();
        Self { frame_arguments: names.collect(), ..Self::default() }
    }

    /// Says that the events from here on are of another file, which may have a clock of its own.
    pub fn begin_file(&mut self) -> Result<(), ReadError> {
        if self.files.len() == MAX_FILES {
            return Err(ReadError::TooMany { what: "files", limit: MAX_FILES });
        }
        self.files.last_mut().map_or(Ok(()), |file| file.entries.shrink())?;
        self.files.push(File::default());
        Ok(())
    }

    /// Takes an event of the current file.
    pub fn take(&mut self, event: &Event<'_>) -> Result<(), ReadError> {
        self.latest = event.at;
        let by_flow = self.frame_arguments.is_empty();
        let argument = self.frame_arguments.iter().find_map(|name| event.argument(name));
        let is_part = matches!(event.phase, Phase::End | Phase::Flow | Phase::FlowToNext);
        let is_step = event.name.starts_with("Frame.") && !is_part;
        self.steps += u64::from(is_step);
        self.with_frame_argument += u64::from(argument.is_some());
        if self.with_frame_argument == 0 && (self.steps == 0 || !by_flow) {
            self.count_arguments(event);
        }
        let id = if by_flow { event.flow } else { argument.map(Argument::id) };
        let (shape, end) = match event.phase {
            Phase::Instant => (Shape::Whole, event.at),
            Phase::Slice(end) => (Shape::Whole, end.max(event.at)),
            Phase::Begin => (Shape::Begin, event.at),
            Phase::End => (Shape::End, event.at),
            Phase::Flow | Phase::FlowToNext if !by_flow => return Ok(()),
            Phase::Flow => (Shape::Flow, event.at),
            Phase::FlowToNext => (Shape::FlowToNext, event.at),
        };
        let known = is_step || id.is_some();
        let meaning = if is_part { Meanings::NOTHING } else { self.meanings.of(event, known)? };
        let number = argument.or(event.argument("frame")).and_then(Argument::count);
        self.push(Entry { at: event.at, end, shape, meaning, track: event.track, id, number })
    }

    /// Says that its writer lost events just before the next.
    pub(crate) fn lose(&mut self, at: Option<Timestamp>) -> Result<(), ReadError> {
        let at = at.unwrap_or(self.latest);
        self.push(Entry { at, end: at, meaning: Meanings::LOSS, ..Entry::default() })
    }

    fn push(&mut self, entry: Entry) -> Result<(), ReadError> {
        if self.files.is_empty() {
            self.begin_file()?;
        }
        let file = self.files.last_mut().expect("there is one");
        file.has_parts |= entry.shape != Shape::Whole;
        file.entries.push(entry)
    }

    fn count_arguments(&mut self, event: &Event<'_>) {
        for (name, _) in event.arguments.iter().filter(|(_, value)| value.count().is_some()) {
            if let Some(count) = self.argument_counts.get_mut(*name) {
                *count += 1;
            } else if self.argument_counts.len() < MAX_ARGUMENT_NAMES {
                self.argument_counts.insert(name.chars().take(64).collect(), 1);
            }
        }
    }

    /// Gives `recording` the frames. Returns what had to be inferred, as sentences for a report.
    ///
    /// Nothing is given unless the ids tell the frames apart.
    pub fn record(
        mut self,
        recording: &mut OfflineRecording<'_>,
    ) -> Result<Vec<String>, ReadError> {
        let by_flow = self.frame_arguments.is_empty();
        self.meanings.resolve(by_flow && self.steps > 0);
        let (mut notes, mut files) = (Vec::new(), Vec::new());
        for file in std::mem::take(&mut self.files) {
            let mut entries = if file.has_parts {
                slices::pair(file.entries, &self.meanings, by_flow)?
            } else {
                file.entries
            };
            notes.extend(unlabelled::separate(&mut entries, &mut self.meanings)?);
            files.push(entries);
        }
        notes.dedup();
        let is_several = files.len() > 1;
        let mut entries = alignment::merge(files, &self.meanings, &mut notes)?;
        if !by_flow {
            notes.extend(pipelines::separate(&mut entries, &mut self.meanings)?);
        }
        let identities = replay::survey(&mut entries, &self.meanings)?;
        let is_named = !by_flow || self.steps > 0;
        if identities.frames() == 0 || !(is_named || identities.are_alike()) {
            return Err(self.refusal());
        }
        identities.check()?;
        if !is_named {
            notes.push("No event is named as a step, such as Frame.Capture, so each flow is taken for a frame.".into());
        }
        replay::run(entries, &self.meanings, is_several, recording)?;
        Ok(notes)
    }

    /// Why no frame was found.
    fn refusal(mut self) -> ReadError {
        let mut counted: Vec<_> = self.argument_counts.into_iter().collect();
        counted.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let found: Vec<_> = counted.into_iter().take(12).map(|(name, _)| name).collect();
        match (self.frame_arguments.pop(), self.steps) {
            (Some(name), _) => ReadError::NoSuchArgument { name, found },
            (None, 0) if found.is_empty() => ReadError::NoFrames,
            (None, 0) => ReadError::NeedsFrameArgument { found },
            (None, events) => ReadError::NoFlowIds { events },
        }
    }
}
