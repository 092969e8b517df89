use std::io;
use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Level, Subscriber};
use tracing_perfetto::PerfettoLayer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::{Context, Layered};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use super::Shared;
use super::queues::Queued;
use crate::TARGET;
use crate::event::{Brief, Event, OTHERS_TARGET, Sink, find_layers_with, is_forwarding};

/// How often a span's fields are recorded anew. `tracing-perfetto` keeps every value.
const MAX_RECORDS: u32 = 256;

/// The layer, behind a filter of its own so that it neither hides anything from other layers
/// nor switches on every dependency's TRACE output.
pub(super) fn build<S>(shared: Arc<Shared>, span_level: LevelFilter) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let span_level =
        if shared.pipeline.lock().has_output() { span_level } else { LevelFilter::OFF };
    let perfetto =
        || PerfettoLayer::new(SpanSink(Arc::clone(&shared))).with_debug_annotations(true);
    let (spans, events) = (perfetto(), perfetto().with_subscriber(Registry::default()));
    let wanted = (Targets::new().with_default(span_level))
        .with_target(TARGET, Level::TRACE)
        .with_target(OTHERS_TARGET, LevelFilter::OFF);
    find_layers_with(|dispatch| recording_of(dispatch).map(|shared| shared as _));
    RecordingLayer { shared, spans, events }.with_filter(wanted)
}

/// The running recording whose layer is part of `dispatch`.
pub(super) fn recording_of(dispatch: &Dispatch) -> Option<Arc<Shared>> {
    let layer = dispatch.downcast_ref::<RecordingLayer>()?;
    layer.shared.is_running().then(|| Arc::clone(&layer.shared))
}

/// Flow events go to the recording. Everything else goes through `tracing-perfetto`.
struct RecordingLayer {
    shared: Arc<Shared>,
    spans: PerfettoLayer<SpanSink>,
    /// `tracing-perfetto` keeps a span's events until the span closes, which may be never. So they
    /// go through a subscriber that knows no spans.
    events: Layered<PerfettoLayer<SpanSink>, Registry>,
}

/// How often a span's fields have been recorded.
struct Records(u32);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for RecordingLayer {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        match (Brief::of(event), &self.shared.queues) {
            (Some(brief), Some(queues)) => queues.push(|| Queued::Brief(brief)),
            (Some(brief), None) => self.shared.record(brief.into()),
            _ if event.metadata().target() != TARGET => self.events.event(event),
            _ if is_forwarding() => {}
            _ => Event::of(event).into_iter().for_each(|event| self.shared.record(event)),
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.spans.on_new_span(attributes, id, context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let count = context.span(id).map_or(0, |span| {
            let mut extensions = span.extensions_mut();
            let count = extensions.remove::<Records>().map_or(1, |it| it.0.saturating_add(1));
            extensions.insert(Records(count));
            count
        });
        if count <= MAX_RECORDS {
            self.spans.on_record(id, values, context);
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        self.spans.on_close(id, context);
    }
}

/// Takes what `tracing-perfetto` encodes: whole packets, one event or closed span to a write.
struct SpanSink(Arc<Shared>);

impl<'a> MakeWriter<'a> for SpanSink {
    type Writer = &'a Self;

    fn make_writer(&'a self) -> &'a Self {
        self
    }
}

impl io::Write for &SpanSink {
    fn write(&mut self, packets: &[u8]) -> io::Result<usize> {
        match &self.0.queues {
            Some(queues) => queues.push_span(packets),
            // The pipeline is busy only if this is its own log line, which it can do without.
            None => self.0.pipeline.try_lock().iter_mut().for_each(|it| it.push_span(packets)),
        }
        Ok(packets.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
