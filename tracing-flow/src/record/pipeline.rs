use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::RecordError;
use crate::event::Event;
use crate::exchange::{Port, Ports};
use crate::join::{Join, TIMEOUT};
use crate::perfetto::{Span, TraceWriter};
use crate::{Host, Observer, Overlay, Record, Timestamp};

/// The least time from one release of frames to the next, unless memory demands one.
const RELEASE_INTERVAL: Duration = Duration::from_millis(50);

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
    pub(super) fn create(path: &Path) -> Result<Self, RecordError> {
        match File::create(path) {
            Ok(file) => Ok(Self { path: path.into(), file: Ok(file) }),
            Err(source) => Err(RecordError::Write { path: path.into(), source }),
        }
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
pub(super) struct Pipeline<'a> {
    pub(super) join: Join,
    ports: Ports,
    consumers: Consumers<'a>,
    spans: VecDeque<Span>,
    /// [`Timestamp::MIN`] until the time is known.
    now: Timestamp,
    finished: bool,
}

struct Consumers<'a> {
    observers: Vec<Box<dyn Observer + 'a>>,
    overlays: Vec<Overlay>,
    trace: Option<(TraceWriter, Output)>,
}

impl<'a> Pipeline<'a> {
    /// A pipeline on the clock of `host`, to which `unix_offset` adds Perfetto's timeline.
    pub(super) fn new(host: Host, unix_offset: i64) -> Self {
        Self {
            join: Join::new(host, unix_offset),
            ports: Ports::default(),
            consumers: Consumers { observers: Vec::new(), overlays: Vec::new(), trace: None },
            spans: VecDeque::new(),
            now: Timestamp::MIN,
            finished: false,
        }
    }

    pub(super) fn add_observer(&mut self, observer: Box<dyn Observer + 'a>) {
        self.consumers.observers.push(observer);
    }

    pub(super) fn set_output(&mut self, output: Output) {
        let writer = TraceWriter::new(self.join.recorder, self.join.unix_offset);
        self.consumers.trace = Some((writer, output));
    }

    pub(super) fn has_output(&self) -> bool {
        self.consumers.trace.is_some()
    }

    /// Writes the trace's header, so that the file loads from its first moment.
    pub(super) fn begin(&mut self, now: Timestamp) {
        self.consumers.write(|writer| writer.begin(now));
        self.consumers.flush();
    }

    /// Sets the time at which the next events arrive.
    pub(super) fn set_time(&mut self, now: Timestamp) {
        if self.now == Timestamp::MIN {
            self.join.start_clock(now);
        }
        self.now = self.now.max(now);
    }

    /// Takes an event that was emitted here.
    pub(super) fn push(&mut self, event: Event) {
        self.ports.export(&event);
        self.join.push(event, self.now);
    }

    /// Takes an event where there is no clock but the events' own times.
    pub(super) fn push_on_its_own_time(&mut self, event: Event) {
        if self.finished {
            return;
        }
        if self.join.tells_time(&event) {
            self.set_time(event.at);
        }
        self.push(event);
        self.release_if_due();
    }

    pub(super) fn lose(&mut self, events: u64) {
        self.ports.lose(events);
        self.join.lose(events);
    }

    pub(super) fn connect(&mut self, port: Arc<Port>) {
        self.ports.connect(port, &mut self.join, self.now);
    }

    /// Takes in what peers have sent, and wakes those who have something to send them.
    pub(super) fn trade(&mut self) {
        self.ports.trade(&mut self.join, self.now);
    }

    pub(super) fn push_span(&mut self, packets: &[u8]) {
        if let Some((writer, _)) = &self.consumers.trace {
            self.spans.extend(writer.read_span(packets));
        }
    }

    pub(super) fn release_if_due(&mut self) {
        if !self.finished && self.join.is_due(self.now, RELEASE_INTERVAL) {
            self.release();
        }
    }

    fn release(&mut self) {
        let now = self.now;
        self.trade();
        for stream in self.join.release(now, &mut |record| self.consumers.take(&record)) {
            self.ports.forget(stream);
            self.consumers.write(|writer| writer.forget(stream));
        }
        let horizon = self.join.horizon(now);
        self.consumers.observers.iter_mut().for_each(|observer| observer.advance(horizon));
        self.write_spans(now - 2 * TIMEOUT);
        self.consumers.flush();
    }

    pub(super) fn finish(&mut self) -> Result<(), RecordError> {
        self.finished = true;
        self.trade();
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

impl Consumers<'_> {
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
