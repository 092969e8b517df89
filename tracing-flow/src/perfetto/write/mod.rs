mod encoder;
mod event;
mod frame;
mod graph;
mod names;
mod spans;
mod tracks;

use rustc_hash::FxHashMap;

use self::encoder::{Encoder, Place, Track};
use self::event::EventBuilder;
pub(crate) use self::spans::Span;
use self::spans::SpanTracks;
use self::tracks::StreamTracks;
use super::proto::{ProcessDescriptor, TrackDescriptor};
use super::{CLOCK_SAMPLE, EVENTS_LOST, FORMAT, ORIGIN, STREAM_INFO, TRACE_END, TRACE_START};
use crate::event::nanos;
use crate::{Annotation, Host, Overlay, Record, Side, StreamInfo, StreamKey, Timeline, Timestamp};

/// Turns records into a Perfetto trace. Any prefix of whole records is a trace that loads.
#[derive(Debug)]
pub(crate) struct TraceWriter {
    out: Encoder,
    recorder: Host,
    /// For events about the trace itself. It is opened by the first of them.
    own_track: Option<Track>,
    /// The uuid and shown pid of each process.
    processes: FxHashMap<Host, (u64, i32)>,
    streams: FxHashMap<StreamKey, StreamTracks>,
    /// A stream's group in one process.
    groups: FxHashMap<(StreamKey, u64), u64>,
    spans: SpanTracks,
    latest: Option<Timestamp>,
}

impl TraceWriter {
    pub(crate) fn new(recorder: Host, unix_offset: i64) -> Self {
        Self {
            out: Encoder::new(unix_offset),
            recorder,
            own_track: None,
            processes: FxHashMap::default(),
            streams: FxHashMap::default(),
            groups: FxHashMap::default(),
            spans: SpanTracks::default(),
            latest: None,
        }
    }

    /// What has been encoded. The caller empties it.
    pub(crate) fn encoded(&mut self) -> &mut Vec<u8> {
        &mut self.out.bytes
    }

    /// Writes the header, unless it has been written.
    pub(crate) fn begin(&mut self, at: Timestamp) {
        self.latest = self.latest.max(Some(at));
        if self.own_track.is_none() {
            let place =
                Place { parent: self.process(self.recorder, None), name: "recording", rank: 0 };
            let track = self.own_track.insert(self.out.slice_track(place, "", at));
            let unix_offset = self.out.unix_offset;
            let start = self.out.instant(track, at).named(TRACE_START).number("format", FORMAT);
            with_host(start, self.recorder).number("unix_offset_ns", unix_offset).put();
        }
    }

    /// Marks the trace as complete.
    pub(crate) fn end(&mut self) {
        self.about_trace(TRACE_END, self.latest.unwrap_or_else(Timestamp::now), &[]);
    }

    pub(crate) fn record(&mut self, record: &Record) {
        match record {
            Record::Origin { at, .. } => self.about_trace(ORIGIN, *at, &[]),
            Record::Lost { stream, events, during } => {
                let numbers =
                    [("events", *events as i64), ("for_ns", nanos(during.end - during.start))];
                let key = stream.map(|stream| ("key", stream.0 as i64));
                let numbers = Vec::from_iter(numbers.into_iter().chain(key));
                self.about_trace(EVENTS_LOST, during.start, &numbers);
            }
            Record::Stream { stream, side, host, at, info } => {
                self.describe(*stream, *side, *host, *at, info);
            }
            Record::Playback { stream, side, at, change } => {
                self.about_stream(*stream, *side, *at, |event| {
                    event.named(change.name()).text("scene", change.scene())
                });
            }
            Record::Clock { stream, at, crossing } => {
                self.about_stream(*stream, crossing.from.other(), *at, |event| {
                    let event = event.named(CLOCK_SAMPLE).number("sent_ns", crossing.sent.nanos());
                    event.number("arrived_ns", crossing.arrived.nanos())
                });
            }
            Record::Counter { stream, side, at, name, value } => {
                let tracks = self.streams.get_mut(stream);
                if let Some(track) =
                    tracks.and_then(|it| it.counter(*side, *name, *at, &mut self.out))
                {
                    self.out.count(track, *at, *value);
                }
            }
            Record::Frame(timeline) => {
                self.begin(timeline.end());
                self.draw(timeline);
            }
        }
    }

    fn draw(&mut self, frame: &Timeline) {
        let Some(tracks) = self.streams.get_mut(&frame.stream) else { return };
        let Some(graph) = &frame.graph else { return frame::draw(frame, tracks, &mut self.out) };
        let begins = graph::draw(frame, graph, tracks, &mut self.out);
        for (place, handover) in graph.upstream.handovers.iter().enumerate() {
            if let Some(tracks) = self.streams.get_mut(&handover.stream) {
                graph::draw_branch(frame, (place, handover), begins, tracks, &mut self.out);
            }
        }
    }

    pub(crate) fn overlay(&mut self, overlay: &Overlay) {
        let Overlay { stream, track, name, during, annotations, .. } = overlay;
        if let Some(tracks) = self.streams.get_mut(stream) {
            let lane = tracks.overlay(track, during.clone(), &mut self.out);
            self.out.begin(lane, during.start).named(name).annotations(annotations).put();
            self.out.end(lane, during.end.max(during.start));
        }
    }

    /// Frees what it keeps of a stream that is over.
    pub(crate) fn forget(&mut self, stream: StreamKey) {
        self.streams.remove(&stream);
        self.groups.retain(|(key, _), _| *key != stream);
    }

    pub(crate) fn span(&mut self, span: Span, annotations: &[Annotation]) {
        self.begin(self.latest.unwrap_or_else(Timestamp::now));
        let process = self.process(self.recorder, None);
        self.spans.write(span, annotations, process, &mut self.out);
    }

    fn describe(
        &mut self,
        key: StreamKey,
        side: Side,
        host: Host,
        at: Timestamp,
        info: &StreamInfo,
    ) {
        let parent = self.process(host, info.process.as_deref());
        let name = info.name.as_deref().unwrap_or_default();
        self.begin(at);
        let group = self.groups.entry((key, parent));
        let group = *group.or_insert_with(|| self.out.group(Place { parent, name, rank: 0 }));
        // Until the other end says where it runs, its events go beside this end's.
        let tracks = self.streams.entry(key).or_insert_with(|| {
            let mut tracks = StreamTracks::default();
            (tracks.name, tracks.groups) = (name.into(), [group; 2]);
            tracks
        });
        tracks.groups[side as usize] = group;
        self.about_stream(key, side, at, |event| {
            with_host(event.named(STREAM_INFO).number("key", key.0 as i64), host)
                .text("process", info.process.as_deref())
                .text("peer", info.peer.as_deref())
                .text("kind", info.kind.map(|kind| kind.name()))
                .number("session", info.session.map(|session| session as i64))
                .number("frame_interval_ns", info.frame_interval.map(nanos))
                .number("variable_rate", info.variable_rate.map(i64::from))
                .number("refresh_period_ns", info.refresh_period.map(nanos))
                .text("playout_times", info.playout_times.map(|times| times.name()))
        });
    }

    fn about_trace(&mut self, name: &str, at: Timestamp, numbers: &[(&str, i64)]) {
        self.begin(at);
        if let Some(track) = &mut self.own_track {
            let event = self.out.instant(track, at).named(name);
            numbers.iter().fold(event, |it, &(name, value)| it.number(name, value)).put();
        }
    }

    fn about_stream(
        &mut self,
        stream: StreamKey,
        side: Side,
        at: Timestamp,
        fill: impl FnOnce(EventBuilder<'_>) -> EventBuilder<'_>,
    ) {
        if let Some(tracks) = self.streams.get_mut(&stream) {
            let track = tracks.aside(side, at, &mut self.out);
            fill(self.out.instant(track, at).side(side).stream()).put();
        }
    }

    /// The uuid of the host's process track. Perfetto keeps the first `name` that it is given.
    fn process(&mut self, host: Host, name: Option<&str>) -> u64 {
        if let Some(&(uuid, _)) = self.processes.get(&host) {
            return uuid;
        }
        // Perfetto merges processes that share a pid, as those of two hosts or containers may.
        let taken = |pid: &i32| *pid <= 0 || self.processes.values().any(|known| known.1 == *pid);
        let pid = (host.pid as i32 & 0x3fff_ffff..).find(|pid| !taken(pid)).unwrap_or_default();
        let name = name.unwrap_or(if host.id == self.recorder.id { "this host" } else { "peer" });
        let process = Some(ProcessDescriptor { pid, name: name.into() });
        let uuid = self.out.declare(TrackDescriptor { process, ..Default::default() });
        self.processes.insert(host, (uuid, pid));
        uuid
    }
}

fn with_host(event: EventBuilder<'_>, host: Host) -> EventBuilder<'_> {
    event.number("host", host.id as i64).number("pid", i64::from(host.pid))
}
