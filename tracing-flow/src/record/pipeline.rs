use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::RecordError;
use crate::event::Event;
use crate::join::{Join, TIMEOUT};
use crate::output::{Flight, Item, Output, TraceFile};
use crate::peer::{Port, Ports};
use crate::perfetto::{Header, Span};
use crate::{Host, Observer, Overlay, Record, StreamKey, Timestamp, TraceEnd};

/// The least time from one release of frames to the next, unless memory demands one.
const RELEASE_INTERVAL: Duration = Duration::from_millis(50);

/// The most spans that wait for an observer's annotations.
const MAX_WAITING_SPANS: usize = 65_536;

/// Events, then the join, then the observers, then the writer.
pub(crate) struct Pipeline<'a> {
    pub(crate) join: Join,
    ports: Ports,
    consumers: Consumers<'a>,
    spans: VecDeque<Span>,
    /// [`Timestamp::MIN`] until the time is known.
    now: Timestamp,
    /// Whether observers are told how far playback has come. A file does not tell them either.
    pub(super) is_live: bool,
    /// Streams that have been forgotten, for a live recording to take.
    pub(super) over: Vec<StreamKey>,
    finished: bool,
}

#[derive(Default)]
struct Consumers<'a> {
    observers: Vec<Box<dyn Observer + 'a>>,
    overlays: Vec<Overlay>,
    trace: Option<TraceFile>,
    flight: Option<Flight>,
}

impl<'a> Pipeline<'a> {
    /// A pipeline on the clock of `host`, to which `unix_offset` adds Perfetto's timeline.
    pub(super) fn new(host: Host, unix_offset: i64) -> Self {
        Self {
            join: Join::new(host, unix_offset),
            ports: Ports::default(),
            consumers: Consumers::default(),
            spans: VecDeque::new(),
            now: Timestamp::MIN,
            is_live: false,
            over: Vec::new(),
            finished: false,
        }
    }

    pub(super) fn add_observer(&mut self, observer: Box<dyn Observer + 'a>) {
        self.consumers.observers.push(observer);
    }

    pub(super) fn header(&self) -> Header {
        Header { recorder: self.join.recorder, unix_offset: self.join.unix_offset }
    }

    pub(super) fn set_output(&mut self, output: Output) {
        self.consumers.trace = Some(TraceFile::new(self.header(), output));
    }

    pub(super) fn set_flight(&mut self, flight: Flight) {
        self.consumers.flight = Some(flight);
    }

    pub(super) fn has_output(&self) -> bool {
        self.consumers.trace.is_some() || self.consumers.flight.is_some()
    }

    /// Writes the trace's header, so that the file loads from its first moment.
    pub(super) fn begin(&mut self, now: Timestamp) {
        self.consumers.trace.iter_mut().for_each(|trace| trace.begin(now));
    }

    /// Sets the time at which the next events arrive.
    pub(super) fn set_time(&mut self, now: Timestamp) {
        if self.now == Timestamp::MIN {
            self.join.start_clock(now);
        }
        self.now = self.now.max(now);
    }

    /// Takes an event that was emitted here.
    #[inline(always)]
    pub(crate) fn push(&mut self, event: Event) {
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
    pub(super) fn exchange(&mut self) {
        self.ports.exchange(&mut self.join, self.now);
    }

    pub(super) fn push_span(&mut self, packets: &[u8]) {
        if !self.finished {
            self.spans.extend(Span::read(packets, self.join.unix_offset));
        }
    }

    /// Passes on a record that needs no joining.
    pub(crate) fn pass(&mut self, record: Record) {
        self.consumers.take(record);
    }

    pub(crate) fn release_if_due(&mut self) {
        if !self.finished && self.join.is_due(self.now, RELEASE_INTERVAL) {
            self.release();
        }
    }

    fn release(&mut self) {
        let now = self.now;
        self.exchange();
        self.consumers.flight.iter_mut().for_each(|flight| flight.advance(now));
        for stream in self.join.release(now, &mut |record| self.consumers.take(record)) {
            self.ports.forget(stream);
            self.over.extend(self.is_live.then_some(stream));
            self.consumers.write(Item::Over(stream));
        }
        if self.is_live {
            let horizon = self.join.horizon(now);
            self.consumers.observers.iter_mut().for_each(|observer| observer.advance(horizon));
        }
        self.write_spans(now - 2 * TIMEOUT);
        self.consumers.trace.iter_mut().filter(|_| self.is_live).for_each(TraceFile::flush);
        if let Some(flight) = self.consumers.flight.as_mut().filter(|flight| flight.is_due()) {
            flight.save_trouble(held(&self.join, now));
        }
    }

    /// Writes what the flight recorder has, and the frames that are still on their way.
    pub(super) fn save_flight(&mut self) -> Result<PathBuf, RecordError> {
        let flight = self.consumers.flight.as_mut().ok_or(RecordError::NoFlightRecorder)?;
        flight.save(held(&self.join, self.now))
    }

    pub(crate) fn finish(&mut self, end: TraceEnd) -> Result<(), RecordError> {
        self.finished = true;
        self.exchange();
        self.join.finish(self.now, &mut |record| self.consumers.take(record));
        let Consumers { observers, overlays, .. } = &mut self.consumers;
        observers.iter_mut().for_each(|observer| observer.finish(overlays));
        self.consumers.write_overlays();
        self.write_spans(Timestamp::MAX);
        let Consumers { trace, flight, .. } = std::mem::take(&mut self.consumers);
        let written = trace.map_or(Ok(()), |trace| trace.finish(end));
        written.and(flight.map_or(Ok(()), Flight::finish))
    }

    /// Writes the spans that every observer has judged, and those that ended before `overdue`.
    fn write_spans(&mut self, overdue: Timestamp) {
        while let Some(span) = self.spans.front() {
            let observers = self.consumers.observers.iter_mut();
            let answers: Option<Vec<_>> = match &span.during {
                Some(during) => observers.map(|it| it.annotate_span(during.clone())).collect(),
                None => Some(Vec::new()),
            };
            let may_wait = span.during.as_ref().is_some_and(|during| during.end > overdue);
            if answers.is_none() && may_wait && self.spans.len() <= MAX_WAITING_SPANS {
                break;
            }
            let annotations = answers.unwrap_or_default().concat();
            if let Some(span) = self.spans.pop_front() {
                self.consumers.write(Item::Span(span, annotations));
            }
        }
    }
}

/// The records that `join` would give if the recording ended now.
fn held(join: &Join, now: Timestamp) -> Vec<Item> {
    let mut items = Vec::new();
    join.clone().finish(now, &mut |record| items.push(Item::Record(record)));
    items
}

impl Consumers<'_> {
    fn take(&mut self, record: Record) {
        for observer in &mut self.observers {
            observer.observe(&record, &mut self.overlays);
        }
        self.write(Item::Record(record));
        self.write_overlays();
    }

    fn write_overlays(&mut self) {
        let mut overlays = std::mem::take(&mut self.overlays);
        overlays.drain(..).for_each(|overlay| self.write(Item::Overlay(overlay)));
        self.overlays = overlays;
    }

    fn write(&mut self, item: Item) {
        if let Some(trace) = &mut self.trace {
            trace.write(&item);
        }
        if let Some(flight) = &mut self.flight {
            flight.keep(item);
        }
    }
}
