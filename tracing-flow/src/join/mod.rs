//! Events in, from any thread or host and in any order; one timeline per frame out, in order.

mod clocks;
mod frames;
mod pending;
mod stream;

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use self::clocks::{ClockView, Clocks, Routes};
use self::pending::Pending;
pub(crate) use self::stream::{MAX_HELD, TIMEOUT};
use self::stream::{Notice, Stream};
use crate::event::{Event, OfFrame, What};
use crate::graph::Lineage;
use crate::{Crossing, Host, Record, Side, Step, StreamInfo, StreamKey, Timeline, Timestamp};

/// Holds each frame back until it ends or times out.
///
/// Its `now` is the time at which events reach it, on the recording's clock.
#[derive(Debug, Clone)]
pub(crate) struct Join {
    pub(crate) recorder: Host,
    pub(crate) unix_offset: i64,
    streams: FxHashMap<StreamKey, Stream>,
    sessions: FxHashMap<u64, Clocks>,
    routes: Routes,
    /// For each stream that others are made from, the frames that they took and it still holds.
    taken: FxHashMap<StreamKey, BTreeSet<i64>>,
    lineage: Lineage,
    /// How many streams have been given each name.
    names: FxHashMap<String, u32>,
    has_origin: bool,
    lost: u64,
    released_at: Option<Timestamp>,
    overfull: bool,
}

impl Join {
    /// A join on the clock of `recorder`, to which `unix_offset` adds Perfetto's timeline.
    pub(crate) fn new(recorder: Host, unix_offset: i64) -> Self {
        Self {
            recorder,
            unix_offset,
            streams: FxHashMap::default(),
            sessions: FxHashMap::default(),
            routes: Routes::default(),
            taken: FxHashMap::default(),
            lineage: Lineage::default(),
            names: FxHashMap::default(),
            has_origin: false,
            lost: 0,
            released_at: None,
            overfull: false,
        }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, event: Event, now: Timestamp) {
        let Event { stream: key, side, at, what } = event;
        self.released_at.get_or_insert(now);
        let stream = self.streams.entry(key).or_insert_with(|| Stream::new(key, now));
        stream.touched = now;
        match what {
            What::Frame(serial, what) => {
                self.lost += u64::from(!stream.add(side, at, serial, what));
                if let OfFrame::MadeFrom(source, frame) = what
                    && source != key
                {
                    let taken = self.taken.entry(source).or_default();
                    taken.insert(frame);
                    // The source may be in no recording, and so never take any out.
                    (taken.len() > MAX_HELD).then(|| taken.pop_first());
                }
            }
            What::Stream(what) => stream.notify(side, at, Notice::Said(what)),
            What::Crossed(sent) => {
                let crossing = Crossing { from: side.other(), sent, arrived: at };
                if let Some(kept) = self.sessions.entry(stream.session).or_default().add(crossing) {
                    stream.notify(side, kept.arrived, Notice::Clock(kept));
                }
            }
        }
        self.overfull |= stream.is_full();
    }

    /// Counts events that never reached the join.
    pub(crate) fn lose(&mut self, events: u64) {
        self.lost = self.lost.saturating_add(events);
    }

    /// Learns that the events of the stream's `side` come from another recording.
    pub(crate) fn expect_peer(&mut self, key: StreamKey, side: Side, now: Timestamp) {
        self.streams.entry(key).or_insert_with(|| Stream::new(key, now)).expect_peer(side);
    }

    /// Learns where a stream of traces being merged has its ends, and what it is.
    pub(crate) fn introduce(
        &mut self,
        key: StreamKey,
        hosts: [Option<Host>; 2],
        info: &StreamInfo,
        now: Timestamp,
    ) {
        self.streams.entry(key).or_insert_with(|| Stream::new(key, now)).introduce(hosts, info);
    }

    /// Learns that no more events will come from the stream's `side`.
    pub(crate) fn lose_peer(&mut self, key: StreamKey, side: Side) {
        self.streams.get_mut(&key).into_iter().for_each(|stream| stream.lose_peer(side));
    }

    /// Takes all that it holds to have come at `now`, for a caller that did not know the time.
    pub(crate) fn start_clock(&mut self, now: Timestamp) {
        self.released_at = Some(now);
        self.streams.values_mut().for_each(|it| (it.opened, it.touched) = (now, now));
    }

    /// Whether `event` tells the time on the recording's clock, for a caller that has no other.
    pub(crate) fn tells_time(&self, event: &Event) -> bool {
        let described = self.streams.get(&event.stream);
        let local = described.is_some_and(|it| it.remote_side(self.recorder) != Some(event.side));
        let may_lie_ahead = matches!(event.what, What::Frame(_, OfFrame::Step(Step::PlayedOut)));
        local && !may_lie_ahead && matches!(event.what, What::Frame(..))
    }

    /// Whether a release is needed for memory's sake, or the last was `interval` ago.
    pub(crate) fn is_due(&self, now: Timestamp, interval: Duration) -> bool {
        self.overfull || self.released_at.is_some_and(|then| now - then >= interval)
    }

    /// Gives `out` every record that is ready. Returns the streams that are over and forgotten.
    pub(crate) fn release(
        &mut self,
        now: Timestamp,
        out: &mut impl FnMut(Record),
    ) -> Vec<StreamKey> {
        self.release_as_of(now, now, out);
        let over = self.streams.extract_if(|_, stream| stream.is_over(now));
        let over: Vec<_> = over.map(|(key, _)| key).collect();
        if !over.is_empty() {
            for key in &over {
                self.taken.remove(key);
                self.lineage.forget(*key);
            }
            let live: FxHashSet<_> = self.streams.values().map(|stream| stream.session).collect();
            self.sessions.retain(|key, _| live.contains(key));
        }
        over
    }

    /// Gives `out` everything that is left.
    pub(crate) fn finish(&mut self, now: Timestamp, out: &mut impl FnMut(Record)) {
        for stream in self.streams.values_mut() {
            let clocks = self.sessions.entry(stream.session).or_default();
            for kept in clocks.take_unrecorded() {
                stream.notify(kept.from.other(), kept.arrived, Notice::Clock(kept));
            }
        }
        self.release_as_of(now, Timestamp::MAX, out);
    }

    /// The time before which every played frame has been released.
    pub(crate) fn horizon(&self, now: Timestamp) -> Timestamp {
        let held = self.streams.values().filter_map(|stream| stream.horizon(&self.view(stream)?));
        held.fold(now - Duration::from_millis(500), Timestamp::min)
    }

    fn view(&self, stream: &Stream) -> Option<ClockView<'_>> {
        view(stream, self.recorder, &self.sessions, &self.routes)
    }

    /// Only a stream with no end on the recording's clock needs a route.
    fn find_routes(&mut self) {
        let is_here = |it: &Stream| it.hosts.iter().flatten().any(|it| it.id == self.recorder.id);
        if !self.streams.values().all(is_here) {
            let pair = |it: &Stream| Some((it.session, [it.hosts[0]?.id, it.hosts[1]?.id]));
            let mut pairs: Vec<_> = self.streams.values().filter_map(pair).collect();
            pairs.sort_unstable();
            self.routes = Routes::find(self.recorder, &pairs);
        }
    }

    fn release_as_of(&mut self, now: Timestamp, as_of: Timestamp, out: &mut impl FnMut(Record)) {
        let since = self.released_at.replace(now).unwrap_or(now);
        self.overfull = false;
        self.report_loss(since..now, out);
        for stream in self.streams.values() {
            self.sessions.entry(stream.session).or_default();
        }
        self.find_routes();
        let held = self.streams.values().filter(|_| !self.has_origin);
        let origin = held.filter_map(|stream| stream.earliest(&self.view(stream)?)).min();
        // In the order of their names, so that a recording does not depend on random keys.
        let mut streams: Vec<_> = self.streams.iter().filter(|(_, it)| !it.is_empty()).collect();
        streams
            .sort_by(|(_, a), (_, b)| (&a.wanted_name, a.opened).cmp(&(&b.wanted_name, b.opened)));
        let mut waiting: Vec<_> = streams.into_iter().map(|(key, _)| *key).collect();
        // A frame goes after its sources. At the end, only a cycle can keep those back.
        let mut awaits_sources = true;
        while !waiting.is_empty() {
            let before: usize = self.streams.values().map(Stream::held).sum();
            waiting.retain(|key| {
                self.release_stream(*key, as_of, origin, awaits_sources, out).is_some()
            });
            if before == self.streams.values().map(Stream::held).sum() {
                if as_of < Timestamp::MAX {
                    break;
                }
                awaits_sources = false;
            }
        }
        self.report_loss(since..now, out);
    }

    /// Gives `out` what is ready of one stream. `Some` if its next frame waits for a source.
    fn release_stream(
        &mut self,
        key: StreamKey,
        now: Timestamp,
        origin: Option<Timestamp>,
        awaits_sources: bool,
        out: &mut impl FnMut(Record),
    ) -> Option<()> {
        let stream = self.streams.get_mut(&key)?;
        let view = view(stream, self.recorder, &self.sessions, &self.routes)?;
        if stream.awaits_clocks(now, &view) {
            return None;
        }
        if stream.name.is_none() {
            let wanted = stream.wanted_name.as_deref().unwrap_or("stream");
            stream.name = Some(unique_name(&mut self.names, wanted));
        }
        self.lost += stream.release_notices(&view, &mut |mut record| {
            self.lineage.complete(&mut record);
            out(record);
        });
        stream.find_last_stage(now);
        loop {
            let (stream, taken) = (self.streams.get(&key)?, self.taken.get(&key));
            let frame = stream.next_frame(&view).filter(|it| stream.is_ready(it, taken, now))?;
            if awaits_sources && self.awaits_source(stream, frame, now) {
                return Some(());
            }
            let (serial, is_through) = (frame.serial(), stream.is_through(frame, taken));
            let mut frame = self.streams.get_mut(&key)?.take(serial)?;
            let is_source = self.taken.get_mut(&key).map(|taken| taken.remove(&serial)).is_some();

            let shift = frame.first_event().and_then(|(side, at)| view.shift(side, at));
            for &side in Side::ALL.iter().filter(|_| shift.is_none()) {
                if view.remote == Some(side) || !view.route.is_empty() {
                    self.lost += frame.forget(side) as u64;
                }
            }
            let Some(timeline) = frame.seal(shift.unwrap_or_default(), is_through) else {
                continue;
            };
            let mut record = Record::Frame(Timeline { is_source, ..timeline });
            self.lineage.complete(&mut record);
            if !std::mem::replace(&mut self.has_origin, true) {
                let at = origin.map_or(record.at(), |at| at.min(record.at()));
                out(Record::Origin { at, trace_ns: at.shifted(self.unix_offset).nanos() });
            }
            out(record);
        }
    }

    fn awaits_source(&self, stream: &Stream, frame: &Pending, now: Timestamp) -> bool {
        let is_late = now >= frame.touched + 2 * stream.timeout();
        let awaited = frame.sources().iter().any(|source| {
            self.streams
                .get(&source.stream)
                .is_some_and(|it| it.awaits(source.frame as i64, is_late))
        });
        awaited && (now == Timestamp::MAX || !(is_late || stream.is_full()))
    }

    fn report_loss(&mut self, during: std::ops::Range<Timestamp>, out: &mut impl FnMut(Record)) {
        if self.lost > 0 {
            out(Record::Lost { stream: None, events: std::mem::take(&mut self.lost), during });
        }
    }
}

/// The stream's end that is fewer sessions from the recorder gives the other its clock.
fn view<'a>(
    stream: &Stream,
    recorder: Host,
    sessions: &'a FxHashMap<u64, Clocks>,
    routes: &Routes,
) -> Option<ClockView<'a>> {
    let (clocks, remote) = (sessions.get(&stream.session)?, stream.remote_side(recorder));
    let route_of = |&side: &Side| Some((side, routes.from(stream.hosts[side as usize]?)?));
    let nearest = Side::ALL.iter().filter_map(route_of).min_by_key(|(_, route)| route.len());
    let Some((near, route)) = nearest.filter(|(_, route)| !route.is_empty()) else {
        return Some(ClockView { recorder, remote, clocks, route: Vec::new() });
    };
    let route = route.iter().filter_map(|(session, far)| Some((sessions.get(session)?, *far)));
    Some(ClockView {
        recorder,
        remote: remote.and(Some(near.other())),
        clocks,
        route: route.collect(),
    })
}

/// `wanted`, or where that is taken, `wanted 2` and so on.
fn unique_name(taken: &mut FxHashMap<String, u32>, wanted: &str) -> String {
    let uses = taken.entry(wanted.into()).or_default();
    *uses += 1;
    match *uses {
        1 => wanted.into(),
        count => unique_name(taken, &format!("{wanted} {count}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::OfStream;
    use crate::{DropReason, Outcome, Playback};

    struct Rig(Join);

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_nanos(millis * 1_000_000)
    }

    impl Rig {
        fn new() -> Self {
            Self(Join::new(Host::local(), 0))
        }

        fn push(&mut self, millis: i64, what: What) {
            let event = Event { stream: StreamKey(1), side: Side::Receiver, at: at(millis), what };
            self.0.push(event, at(millis));
        }

        fn step(&mut self, millis: i64, frame: i64, step: Step) {
            self.push(millis, What::Frame(frame, OfFrame::Step(step)));
        }

        fn frames(&mut self, millis: i64) -> Vec<(Option<u64>, Outcome)> {
            let mut frames = Vec::new();
            self.0.release(at(millis), &mut |record| {
                if let Record::Frame(frame) = record {
                    frames.push((frame.frame, frame.outcome));
                }
            });
            frames
        }
    }

    #[test]
    fn frames_go_out_in_the_order_of_capture_once_settled() {
        let mut rig = Rig::new();
        rig.step(0, 0, Step::Capture);
        rig.step(10, -1, Step::Capture);
        rig.push(11, What::Frame(-1, OfFrame::Dropped(DropReason::Encoder)));
        rig.step(20, 1, Step::Capture);
        rig.step(30, 1, Step::PlayedOut);
        assert_eq!(rig.frames(500), []);
        rig.step(600, 0, Step::PlayedOut);
        assert_eq!(rig.frames(650), []);
        let played = |id| (Some(id), Outcome::Played);
        assert_eq!(rig.frames(700), [played(0), (None, Outcome::Dropped), played(1)]);
    }

    #[test]
    fn a_dropped_frame_waits_for_an_earlier_one_that_the_encoder_still_holds() {
        let mut rig = Rig::new();
        rig.step(0, 0, Step::PlayedOut);
        rig.push(40, What::Frame(-1, OfFrame::Dropped(DropReason::Encoder)));
        assert_eq!(rig.frames(900), [(Some(0), Outcome::Played)]);
        rig.step(20, 1, Step::Capture);
        rig.step(950, 1, Step::PlayedOut);
        rig.step(960, 2, Step::Capture);
        assert_eq!(rig.frames(1100), [(Some(1), Outcome::Played), (None, Outcome::Dropped)]);
    }

    #[test]
    fn a_frame_that_never_ends_times_out_once() {
        let mut rig = Rig::new();
        rig.step(0, 0, Step::Capture);
        assert_eq!(rig.frames(9_999), []);
        assert_eq!(rig.frames(10_000), [(Some(0), Outcome::Unfinished)]);
        rig.step(10_001, 0, Step::PlayedOut);
        assert_eq!(rig.0.lost, 1);
        assert_eq!(rig.frames(30_000), []);
    }

    #[test]
    fn nothing_times_out_during_a_pause() {
        let mut rig = Rig::new();
        rig.step(0, 0, Step::Capture);
        rig.push(1, What::Stream(OfStream::Playback(Playback::Pause)));
        assert_eq!(rig.frames(30_000), []);
        rig.push(30_001, What::Stream(OfStream::Playback(Playback::Resume)));
        assert_eq!(rig.frames(30_010), []);
        rig.step(30_020, 0, Step::PlayedOut);
        assert_eq!(rig.frames(31_000), [(Some(0), Outcome::Played)]);
    }

    #[test]
    fn the_frames_held_back_are_bounded() {
        let mut rig = Rig::new();
        (0..20_000).for_each(|frame| rig.step(0, frame, Step::Capture));
        assert!(rig.0.is_due(at(0), TIMEOUT));
        assert_eq!(rig.frames(0).len(), 20_000 - 16_384);
    }

    #[test]
    fn streams_that_share_a_name_are_numbered() {
        let mut taken = FxHashMap::default();
        let names = ["video", "video 2", "video", "video"].map(|it| unique_name(&mut taken, it));
        assert_eq!(names, ["video", "video 2", "video 2 2", "video 3"]);
    }
}
