use std::collections::VecDeque;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use super::preamble::Preamble;
use super::{Item, Series};
use crate::event::NonExhaustive;
use crate::perfetto::Header;
use crate::{Mark, Record, RecordError, Repaired, Timestamp};

/// A file waits this long after trouble, so that it also shows the recovery.
const AFTERMATH: Duration = Duration::from_secs(1);

/// What a flight recorder keeps, and when it writes.
///
/// It may gain fields, so end a literal with `..FlightLimits::default()`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FlightLimits {
    /// How far back a file reaches. The default is 10 s.
    pub history: Duration,
    /// The memory for that, past which it reaches back less far. The default is 32 MB.
    pub memory_bytes: usize,
    /// Trouble that lasts this long is written: with the analysis as an observer, a presentation
    /// with so much frames delay. The default is 100 ms. `None` writes only when asked.
    pub threshold: Option<Duration>,
    /// The most files in the folder. The default is 20.
    pub files: usize,
    /// The most bytes in them together. The default is 256 MB.
    pub total_bytes: u64,
    #[doc(hidden)]
    pub non_exhaustive: NonExhaustive,
}

impl Default for FlightLimits {
    fn default() -> Self {
        Self {
            history: Duration::from_secs(10),
            memory_bytes: 32 << 20,
            threshold: Some(Duration::from_millis(100)),
            files: 20,
            total_bytes: 256 << 20,
            non_exhaustive: NonExhaustive::NEW,
        }
    }
}

/// The last seconds of a recording. Nothing is encoded until a file is wanted.
#[derive(Debug)]
pub(crate) struct Flight {
    header: Header,
    series: Series,
    limits: FlightLimits,
    /// As of the oldest item.
    preamble: Preamble,
    /// Each with the time at which it came.
    items: VecDeque<(Timestamp, Item)>,
    weight: usize,
    now: Timestamp,
    /// When trouble that has been seen is to be written.
    due: Option<Timestamp>,
    saved: Timestamp,
    failure: Option<RecordError>,
}

impl Flight {
    pub(crate) fn new(header: Header, series: Series, limits: FlightLimits) -> Self {
        Self {
            header,
            series,
            limits,
            preamble: Preamble::default(),
            items: VecDeque::new(),
            weight: 0,
            now: Timestamp::MIN,
            due: None,
            saved: Timestamp::MIN,
            failure: None,
        }
    }

    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.now = now;
        while self.items.front().is_some_and(|(came, _)| now - *came > self.limits.history) {
            self.forget_oldest();
        }
    }

    pub(crate) fn keep(&mut self, item: Item) {
        if let Item::Overlay(overlay) = &item
            && overlay.trouble.zip(self.limits.threshold).is_some_and(|(it, least)| it >= least)
        {
            // Lasting trouble makes files that overlap by half, and not one for every frame.
            let half = self.limits.history / 2;
            self.due.get_or_insert((self.now + AFTERMATH.min(half)).max(self.saved + half));
        }
        self.weight += weight(&item);
        self.items.push_back((self.now, item));
        while self.weight > self.limits.memory_bytes {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some((_, item)) = self.items.pop_front() {
            self.weight -= weight(&item);
            self.preamble.note(&item);
        }
    }

    pub(crate) fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= self.now)
    }

    /// As [`save`](Self::save), with the log to tell of it.
    pub(crate) fn save_trouble(&mut self, latest: Vec<Item>) {
        (self.due, self.saved) = (None, self.now);
        match self.save(latest) {
            Ok(path) => tracing::info!(target: "castflow", "saved a stutter as {}", path.display()),
            Err(error) => self.failure = Some(error.logged()),
        }
    }

    /// Writes what it holds, followed by `latest`, as a new file.
    pub(crate) fn save(&mut self, latest: Vec<Item>) -> Result<PathBuf, RecordError> {
        let mut items: Vec<_> = self.items.iter().map(|(_, item)| item).chain(&latest).collect();
        let mut preamble = self.preamble.clone();
        let mut bytes = self.encode(&preamble, &items);
        while bytes.len() as u64 > self.limits.total_bytes && !items.is_empty() {
            items.drain(..items.len().div_ceil(4)).for_each(|item| preamble.note(item));
            bytes = self.encode(&preamble, &items);
        }
        let room = self.limits.total_bytes.saturating_sub(bytes.len() as u64);
        let (path, mut file) = self.series.next(self.limits.files, room)?;
        match file.write_all(&bytes) {
            Ok(()) => Ok(path),
            Err(source) => Err(RecordError::Write { path, source }),
        }
    }

    fn encode(&self, preamble: &Preamble, items: &[&Item]) -> Vec<u8> {
        let begins = items.iter().filter_map(|item| match item {
            Item::Record(Record::Frame(frame)) => Some(frame.begin()),
            _ => None,
        });
        let mut writer = preamble.begin(self.header, begins.min().unwrap_or(self.now));
        for item in items.iter().filter(|it| !matches!(it, Item::Record(Record::Origin { .. }))) {
            item.write(&mut writer);
        }
        writer.end();
        std::mem::take(writer.encoded())
    }

    /// Writes trouble that was still waiting for its aftermath.
    pub(crate) fn finish(mut self) -> Result<(), RecordError> {
        if self.due.is_some() {
            self.save_trouble(Vec::new());
        }
        self.failure.map_or(Ok(()), Err)
    }
}

/// About how much memory an item takes. The queue may be twice as long as it is full.
fn weight(item: &Item) -> usize {
    let beside = match item {
        Item::Record(Record::Frame(frame)) => {
            frame.marks.capacity() * size_of::<Mark>()
                + frame.repairs.capacity() * size_of::<Repaired>()
                + size_of_val(&frame.intervals[..])
                + frame
                    .graph
                    .as_ref()
                    .map_or(0, |it| size_of_val(&**it) + size_of_val(&it.nodes[..]))
                + 2 * size_of_val(frame.passed_over())
        }
        Item::Span(span, _) => span.weight,
        Item::Overlay(overlay) => 2 * size_of_val(&overlay.annotations[..]),
        _ => 0,
    };
    2 * size_of::<Item>() + beside
}
