use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::RecordError;
use crate::event::Event;
use crate::join::{Join, TIMEOUT};
use crate::perfetto::{Span, TraceWriter};
use crate::{Host, Observer, Overlay, Record, Timestamp};

/// How often a synchronous recording releases frames, on its events' clock.
const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

/// The most spans that wait for an observer's verdict.
const MAX_WAITING_SPANS: usize = 65_536;

/// Encoded bytes go to the file at least when there are this many, so that they stay in cache.
const WRITE_AT: usize = 256 << 10;

/// The trace file. After a failed write nothing more is appended, so what is there still loads.
#[derive(Debug)]
pub(super) struct Output {
    path: PathBuf,
    file: Result<File, io::Error>,
}

impl Output {
    pub(super) fn new(path: PathBuf, file: File) -> Self {
        Self { path, file: Ok(file) }
    }

    fn write(&mut self, bytes: &[u8]) {
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(bytes)
        {
            let path = self.path.display();
            tracing::error!(target: "castflow", "the trace {path} stops here: {error}");
            self.file = Err(error);
        }
    }

    fn close(self) -> Result<(), RecordError> {
        self.file.map(drop).map_err(|source| RecordError::Write { path: self.path, source })
    }
}

/// Events, then the join, then the observers, then the writer.
pub(super) struct Pipeline {
    join: Join,
    consumers: Consumers,
    spans: VecDeque<Span>,
    now: Timestamp,
    finished: bool,
}

struct Consumers {
    observers: Vec<Box<dyn Observer>>,
    overlays: Vec<Overlay>,
    trace: Option<(TraceWriter, Output)>,
}

impl Pipeline {
    pub(super) fn new(output: Option<Output>, observers: Vec<Box<dyn Observer>>) -> Self {
        // Read once, so that a step of the wall clock moves no flow event.
        let unix_offset = Timestamp::unix_offset();
        let trace = output.map(|output| (TraceWriter::new(Host::local(), unix_offset), output));
        Self {
            join: Join::new(Host::local(), unix_offset),
            consumers: Consumers { observers, overlays: Vec::new(), trace },
            spans: VecDeque::new(),
            now: Timestamp::MIN,
            finished: false,
        }
    }

    pub(super) fn has_output(&self) -> bool {
        self.consumers.trace.is_some()
    }

    /// Writes the trace's header, so that the file loads from its first moment.
    pub(super) fn begin(&mut self, now: Timestamp) {
        self.consumers.write(|writer| writer.begin(now));
        self.consumers.flush();
    }

    pub(super) fn push(&mut self, event: Event, now: Timestamp) {
        self.join.push(event, now);
    }

    /// Takes an event where there is no clock but the events' own times.
    pub(super) fn push_on_its_own_time(&mut self, event: Event) {
        if self.finished {
            return;
        }
        if self.join.tells_time(&event) {
            self.now = self.now.max(event.at);
        }
        let now = if self.now == Timestamp::MIN { event.at } else { self.now };
        self.join.push(event, now);
        if self.now == now && self.join.is_due(now, RELEASE_INTERVAL) {
            self.release(now);
        }
    }

    pub(super) fn lose(&mut self, events: u64) {
        self.join.lose(events);
    }

    pub(super) fn push_span(&mut self, packets: &[u8]) {
        if let Some((writer, _)) = &self.consumers.trace {
            self.spans.extend(writer.read_span(packets));
        }
    }

    pub(super) fn release(&mut self, now: Timestamp) {
        self.now = now;
        self.join.release(now, &mut |record| self.consumers.take(&record));
        let horizon = self.join.horizon(now);
        self.consumers.observers.iter_mut().for_each(|observer| observer.advance(horizon));
        self.write_spans(now - 2 * TIMEOUT);
        self.consumers.flush();
    }

    pub(super) fn finish(&mut self) -> Result<(), RecordError> {
        self.finished = true;
        self.join.finish(self.now, &mut |record| self.consumers.take(&record));
        let Consumers { observers, overlays, .. } = &mut self.consumers;
        observers.iter_mut().for_each(|observer| observer.finish(overlays));
        self.consumers.write_overlays();
        self.write_spans(Timestamp::MAX);
        self.consumers.observers.clear();
        self.consumers.write(TraceWriter::end);
        self.consumers.flush();
        self.consumers.trace.take().map_or(Ok(()), |(_, output)| output.close())
    }

    /// Writes the spans that every observer has judged, and those that ended before `overdue`.
    fn write_spans(&mut self, overdue: Timestamp) {
        while let Some(span) = self.spans.front() {
            let observers = self.consumers.observers.iter_mut();
            let verdicts: Option<Vec<_>> = match &span.during {
                Some(during) => observers.map(|it| it.annotate_span(during.clone())).collect(),
                None => Some(Vec::new()),
            };
            let may_wait = span.during.as_ref().is_some_and(|during| during.end > overdue);
            if verdicts.is_none() && may_wait && self.spans.len() <= MAX_WAITING_SPANS {
                break;
            }
            let annotations = verdicts.unwrap_or_default().concat();
            if let Some(span) = self.spans.pop_front() {
                self.consumers.write(|writer| writer.span(span, &annotations));
            }
        }
    }
}

impl Consumers {
    fn take(&mut self, record: &Record) {
        for observer in &mut self.observers {
            observer.observe(record, &mut self.overlays);
        }
        self.write(|writer| writer.record(record));
        self.write_overlays();
    }

    fn write_overlays(&mut self) {
        let mut overlays = std::mem::take(&mut self.overlays);
        overlays.drain(..).for_each(|overlay| self.write(|writer| writer.overlay(&overlay)));
        self.overlays = overlays;
    }

    fn write(&mut self, encode: impl FnOnce(&mut TraceWriter)) {
        if let Some((writer, _)) = &mut self.trace {
            encode(writer);
            if writer.encoded().len() >= WRITE_AT {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        if let Some((writer, output)) = &mut self.trace {
            output.write(writer.encoded());
            writer.encoded().clear();
        }
    }
}
