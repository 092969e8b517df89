use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Level, Subscriber};
use tracing_perfetto::PerfettoLayer;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::queues::Queued;
use super::{RecordError, Shared, fields};
use crate::TARGET;
use crate::brief::Brief;
use crate::event::Event;

/// The layer, behind a filter of its own so that it neither hides anything from other layers
/// nor switches on every dependency's TRACE output.
pub(super) fn build<S>(shared: Arc<Shared>, span_level: LevelFilter) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let span_level =
        if shared.pipeline.lock().has_output() { span_level } else { LevelFilter::OFF };
    let spans = PerfettoLayer::new(SpanSink(Arc::clone(&shared))).with_debug_annotations(true);
    let wanted = Targets::new().with_default(span_level).with_target(TARGET, Level::TRACE);
    RecordingLayer { shared, spans }.with_filter(wanted)
}

/// The recording that this thread's events go to.
pub(crate) fn installed() -> Option<Arc<Shared>> {
    let layer = tracing::dispatcher::get_default(|dispatch| {
        dispatch.downcast_ref::<RecordingLayer>().map(|layer| Arc::clone(&layer.shared))
    });
    layer.filter(|shared| shared.is_running())
}

/// Tells a recorder that is installed on this thread, and the log, if it cannot hear flow events.
pub(crate) fn report_starvation() {
    if let Some(shared) = installed()
        && !tracing::event_enabled!(target: TARGET, Level::TRACE)
        && !shared.starved.swap(true, Ordering::Relaxed)
    {
        RecordError::Starved.logged();
    }
}

/// Flow events go to the recording. Everything else goes through `tracing-perfetto`.
struct RecordingLayer {
    shared: Arc<Shared>,
    spans: PerfettoLayer<SpanSink>,
}

impl RecordingLayer {
    #[inline(never)]
    fn record(&self, event: Event) {
        match &self.shared.queues {
            Some(queues) => queues.push(|| Queued::Full(event)),
            None => self.shared.pipeline.lock().push_on_its_own_time(event),
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for RecordingLayer {
    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        match (Brief::take(event), &self.shared.queues) {
            (Some(brief), Some(queues)) => queues.push(|| Queued::Brief(brief)),
            (Some(brief), None) => self.record(brief.into()),
            _ if event.metadata().target() != TARGET => self.spans.on_event(event, context),
            _ => fields::read(event).into_iter().for_each(|event| self.record(event)),
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.spans.on_new_span(attributes, id, context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        self.spans.on_record(id, values, context);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        self.spans.on_close(id, context);
    }
}

/// Takes what `tracing-perfetto` encodes: whole packets, one closed span to a write.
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
