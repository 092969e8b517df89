//! Fits what `tracing-perfetto` encodes into our trace.
//!
//! It draws a random sequence id, which Perfetto may reject; describes each thread only once per
//! process; ends a span on whichever thread closes it; and puts spans that overlap on one track.
//! Each would spoil the trace, so its packets are decoded and placed anew.

use std::collections::VecDeque;
use std::ops::Range;

use prost::Message;
use rustc_hash::FxHashMap;

use super::encoder::Encoder;
use crate::perfetto::proto::{self, AnnotationValue, TracePacket, TrackDescriptor};
use crate::{Annotation, Timestamp, Value};

/// How many of a thread's latest spans are checked for overlap.
const REMEMBERED_SPANS: usize = 256;

/// Threads beyond this many make the writer forget them all, and declare their tracks again.
const MAX_THREADS: usize = 4096;

/// One of the embedder's closed spans, or one of its events.
#[derive(Debug, Clone)]
pub(crate) struct Span {
    packets: Vec<TracePacket>,
    /// About how many bytes it takes.
    pub(crate) weight: usize,
    /// The span's extent, on the recording's clock.
    pub(crate) during: Option<Range<Timestamp>>,
}

impl Span {
    /// Decodes what `tracing-perfetto` wrote for one span.
    pub(crate) fn read(encoded: &[u8], unix_offset: i64) -> Option<Self> {
        let packets = proto::Trace::decode(encoded).ok()?.packets;
        let time = |kind| {
            let packet =
                packets.iter().find(|it| it.event.as_ref().is_some_and(|it| it.kind == kind));
            Some(Timestamp::from_nanos(packet?.timestamp? as i64).shifted(-unix_offset))
        };
        let during = time(proto::SLICE_BEGIN).zip(time(proto::SLICE_END));
        let weight = 2 * encoded.len() + packets.len() * 256;
        Some(Self { weight, during: during.map(|(begin, end)| begin..end.max(begin)), packets })
    }
}

#[derive(Debug, Default)]
struct Thread {
    name: Vec<u8>,
    /// Tracks that share the thread's name, each with the outermost spans on it, oldest first.
    lanes: Vec<(u64, VecDeque<Range<Timestamp>>)>,
}

/// The tracks of the embedder's threads.
#[derive(Debug, Default)]
pub(super) struct SpanTracks {
    /// By the uuid that `tracing-perfetto` gave the thread.
    threads: FxHashMap<u64, Thread>,
    group: Option<u64>,
}

impl SpanTracks {
    pub(super) fn write(
        &mut self,
        span: Span,
        annotations: &[Annotation],
        process: u64,
        out: &mut Encoder,
    ) {
        if self.threads.len() > MAX_THREADS {
            self.threads.clear();
        }
        let mut placed = None;
        for packet in span.packets {
            if let Some(TrackDescriptor { uuid, name, thread: Some(_), .. }) =
                packet.track.map(|it| *it)
            {
                self.threads.entry(uuid).or_default().name = name;
            }
            let Some(mut event) = packet.event else { continue };
            let thread = event.track.unwrap_or_default();
            let track = *placed
                .get_or_insert_with(|| self.place(thread, span.during.clone(), process, out));
            event.track = Some(track);
            if event.kind == proto::SLICE_BEGIN {
                event.annotations.extend(annotations.iter().map(|(name, value)| {
                    let value = Some(annotation_value(value));
                    proto::DebugAnnotation { name: name.as_bytes().into(), value }
                }));
            }
            let timestamp = match &span.during {
                Some(during) if event.kind == proto::SLICE_END => Some(out.unix(during.end)),
                _ => packet.timestamp,
            };
            let sequence = track as u32;
            out.packet(&TracePacket {
                timestamp,
                sequence,
                event: Some(event),
                ..Default::default()
            });
        }
    }

    /// The first of the thread's lanes on which the span nests properly. Spans come as they close.
    fn place(
        &mut self,
        thread: u64,
        during: Option<Range<Timestamp>>,
        process: u64,
        out: &mut Encoder,
    ) -> u64 {
        let parent = *self.group.get_or_insert_with(|| {
            out.declare(TrackDescriptor {
                parent: process,
                name: "spans".into(),
                ..Default::default()
            })
        });
        let Thread { name, lanes } = self.threads.entry(thread).or_default();
        let crosses = |earlier: &Range<Timestamp>| {
            during.as_ref().is_some_and(|it| earlier.start < it.start && it.start < earlier.end)
        };
        let fits = lanes.iter().position(|(_, spans)| !spans.iter().any(crosses));
        let index = fits.unwrap_or_else(|| {
            let name = if name.is_empty() { "thread".into() } else { name.clone() };
            let track = out.declare(TrackDescriptor { parent, name, ..Default::default() });
            lanes.push((track, VecDeque::new()));
            lanes.len() - 1
        });
        let (track, spans) = &mut lanes[index];
        if let Some(during) = during {
            spans.retain(|inner| inner.start < during.start);
            if spans.len() == REMEMBERED_SPANS {
                spans.pop_front();
            }
            spans.push_back(during);
        }
        *track
    }
}

fn annotation_value(value: &Value) -> AnnotationValue {
    match value {
        Value::Int(number) => AnnotationValue::Int(*number),
        Value::Float(number) => AnnotationValue::Double(*number),
        Value::Text(text) => AnnotationValue::Text(text.as_bytes().into()),
    }
}
