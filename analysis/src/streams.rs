//! Hands each record of a recording to the stream that it is about.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use indexmap::IndexMap;
use tracing_flow::{Overlay, Record, StreamKey, Timeline, Timestamp};

use crate::report::{Report, SCHEMA, Span, StreamReport};
use crate::scope::Scope;
use crate::stream::Stream;
use crate::stream::screen::Judged;
use crate::units::seconds;
use crate::{FrameRecord, Live, Options};

/// The most streams that are followed. One that is over makes room for a new one.
const MAX_STREAMS: usize = 128;

/// A stream that has been silent for this long is taken to be over.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Streams {
    pub(crate) scope: Scope,
    streams: IndexMap<StreamKey, Stream>,
    /// The streams that most recently found no room, so that each is counted once.
    refused: Vec<StreamKey>,
    omitted: u64,
    lost_events: u64,
    /// Every frame played before this has been observed.
    pub(crate) horizon: Timestamp,
    pub(crate) cut_short: bool,
    pub(crate) estimate: bool,
    pub(crate) notes: Vec<String>,
    #[cfg(feature = "metrics")]
    pub(crate) publishes_metrics: bool,
}

impl Streams {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            scope: Scope::new(options),
            streams: IndexMap::new(),
            refused: Vec::new(),
            omitted: 0,
            lost_events: 0,
            horizon: Timestamp::MIN,
            cut_short: false,
            estimate: false,
            notes: Vec::new(),
            #[cfg(feature = "metrics")]
            publishes_metrics: false,
        }
    }

    /// Takes a record. Adds the rows of the frames that it lets be judged, if `rows` are wanted.
    pub(crate) fn observe(
        &mut self,
        record: &Record,
        overlays: &mut Vec<Overlay>,
        rows: Option<&mut Vec<FrameRecord>>,
    ) -> Option<()> {
        #[cfg(feature = "metrics")]
        if self.publishes_metrics {
            crate::metrics::publish_other(record, |key| self.streams.get(key).map(Stream::name));
        }
        match record {
            Record::Origin { at, trace_ns } => self.scope.begin(*at, *trace_ns),
            Record::Lost { stream, events, during } => {
                self.lost_events = self.lost_events.saturating_add(*events);
                self.scope.lose(*stream, during.clone());
            }
            Record::Stream { stream, at, info, .. } => {
                self.admit(*stream, *at);
                self.streams.get_mut(stream)?.describe(*at, info, &self.scope.options);
            }
            Record::Playback { stream, at, change, .. } => {
                self.streams.get_mut(stream)?.change(*at, change);
            }
            Record::Counter { stream, at, name, value, .. } if self.scope.window.contains(at) => {
                self.streams.get_mut(stream)?.count(*name, *value);
            }
            Record::Frame(frame) => return self.add(frame, overlays, rows),
            _ => {}
        }
        None
    }

    fn admit(&mut self, key: StreamKey, now: Timestamp) {
        if self.streams.len() >= MAX_STREAMS && !self.streams.contains_key(&key) {
            if self.refused.contains(&key) {
                return;
            }
            self.omitted += 1;
            let is_over = |it: &Stream| it.ended.is_some() || it.latest < Some(now - SILENCE);
            let Some(place) = self.streams.values().position(is_over) else {
                self.refused.truncate(8 * MAX_STREAMS);
                return self.refused.insert(0, key);
            };
            self.streams.shift_remove_index(place);
        }
        self.streams.entry(key).or_default();
    }

    fn add(
        &mut self,
        frame: &Timeline,
        overlays: &mut Vec<Overlay>,
        rows: Option<&mut Vec<FrameRecord>>,
    ) -> Option<()> {
        for source in &frame.sources {
            self.streams.get_mut(&source.stream).into_iter().for_each(|it| it.is_source = true);
        }
        let (place, _, stream) = self.streams.get_full_mut(&frame.stream)?;
        stream.add(frame, &self.scope, &mut telling(&self.scope, overlays, rows));
        if !self.scope.window.contains(&frame.begin()) {
            return None;
        }
        // Sound goes with the first video of its session.
        let session = stream.info.session;
        let is_picture = |it: &Stream| it.is_video() && it.info.session == session;
        if stream.is_video() && self.streams.values().position(is_picture) == Some(place) {
            let sounds = self.streams.values_mut().filter(|it| !it.is_video());
            sounds.filter(|it| it.info.session == session).for_each(|it| it.accompany(frame));
        }
        Some(())
    }

    fn outputs(&self) -> impl DoubleEndedIterator<Item = Cow<'_, Stream>> {
        self.streams.values().filter(|it| it.is_output()).map(|it| it.up_to_date(&self.scope))
    }

    fn videos(&self) -> impl DoubleEndedIterator<Item = Cow<'_, Stream>> {
        let videos = self.streams.values().filter(|it| it.is_video() && it.is_output());
        videos.map(|stream| stream.up_to_date(&self.scope))
    }

    pub(crate) fn finish(
        &mut self,
        overlays: &mut Vec<Overlay>,
        mut rows: Option<&mut Vec<FrameRecord>>,
    ) {
        self.horizon = Timestamp::MAX;
        for (key, stream) in &mut self.streams {
            stream
                .end_preview(&self.scope, &mut telling(&self.scope, overlays, rows.as_deref_mut()));
            let tail = stream.tail(&self.scope).filter(|_| stream.is_video() && stream.is_output());
            overlays.extend(tail.map(|tail| tail.overlay(*key)));
        }
    }

    /// Whether more records cannot change the frames delay of `span`.
    pub(crate) fn is_settled(&self, span: &Range<Timestamp>) -> bool {
        let decided = || self.videos().all(|stream| !stream.is_undecided(span));
        self.horizon == Timestamp::MAX || (self.horizon >= span.end && decided())
    }

    pub(crate) fn frames_delay(&self, span: &Range<Timestamp>) -> Option<Duration> {
        self.videos().filter_map(|stream| stream.frames_delay(span, &self.scope)).max()
    }

    pub(crate) fn live(&self) -> Vec<Live> {
        self.outputs().map(|stream| stream.live(&self.scope)).collect()
    }

    pub(crate) fn live_video(&self) -> Option<Live> {
        self.videos().next_back().map(|stream| stream.live(&self.scope))
    }

    pub(crate) fn report(&self) -> Report {
        // Video first, as that is what people look for.
        let mut streams: Vec<_> = self.outputs().collect();
        streams.sort_by_key(|stream| stream.kind());
        let mut streams: Vec<_> =
            streams.iter().map(|it| it.report(&self.scope, self.cut_short)).collect();
        name_by_peer(&mut streams);
        Report {
            schema: SCHEMA,
            lost_events: self.lost_events,
            cut_short: self.cut_short,
            estimate: self.estimate,
            span: self.scope.options.span.as_ref().map(|span| Span {
                from_s: seconds(span.start),
                to_s: (span.end < Duration::MAX).then(|| seconds(span.end)),
            }),
            omitted_streams: self.omitted,
            notes: self.notes.clone(),
            streams,
        }
    }
}

/// Passes each judged frame on, to the trace and to whoever wants `rows`.
fn telling<'a>(
    scope: &'a Scope,
    overlays: &'a mut Vec<Overlay>,
    mut rows: Option<&'a mut Vec<FrameRecord>>,
) -> impl FnMut(&Stream, &Timeline, Option<&Judged>) + 'a {
    move |stream, frame, ended| {
        if stream.is_output() {
            overlays.extend(ended.map(|ended| ended.overlay(frame.stream)));
            if let Some(rows) = rows.as_mut().filter(|_| scope.window.contains(&frame.begin())) {
                rows.push(FrameRecord::of(stream, frame, ended, scope));
            }
        }
    }
}

/// A name without the number that a recording gives streams that share it.
pub(crate) fn unnumbered(name: &str) -> &str {
    let numbered = name.rsplit_once(' ').filter(|(_, number)| number.parse::<u64>().is_ok());
    numbered.map_or(name, |(name, _)| name)
}

/// Tells streams that share a name apart by their peers, where that is enough.
fn name_by_peer(streams: &mut [StreamReport]) {
    let by_peer =
        |it: &StreamReport| Some(format!("{} {}", unnumbered(&it.name), it.peer.as_ref()?));
    let name_of = |stream: &StreamReport| {
        let others = || streams.iter().filter(|it| it.name != stream.name);
        let is_shared = others().any(|it| unnumbered(&it.name) == unnumbered(&stream.name));
        let is_taken = |name: &String| {
            others().any(|it| it.name == *name || by_peer(it).as_ref() == Some(name))
        };
        by_peer(stream).filter(|name| is_shared && !is_taken(name))
    };
    let names: Vec<_> = streams.iter().map(name_of).collect();
    for (stream, name) in streams.iter_mut().zip(names) {
        name.into_iter().for_each(|name| stream.name = name);
    }
}
