//! Events in, from any thread or host and in any order; one timeline per frame out, in order.

mod clocks;
mod frames;
mod pending;
mod stream;

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use self::clocks::{Clocks, Shift};
pub(crate) use self::stream::TIMEOUT;
use self::stream::{ClockView, Notice, Stream};
use crate::event::{Event, OfFrame, What};
use crate::{Crossing, Host, Record, Side, Step, StreamInfo, StreamKey, Timestamp};

/// Holds each frame back until it ends or times out.
///
/// Its `now` is the time at which events reach it, on the recording's clock.
#[derive(Debug, Clone)]
pub(crate) struct Join {
    pub(crate) recorder: Host,
    pub(crate) unix_offset: i64,
    streams: FxHashMap<StreamKey, Stream>,
    sessions: FxHashMap<u64, Clocks>,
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
                // Any other straggler leaves the verdict on a frame that timed out as it stands.
                let in_time = stream.add(side, at, serial, what) || stream.is_merged;
                self.lost += u64::from(!in_time && what == OfFrame::Step(Step::PlayedOut));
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
        let (recorder, clocks) = (self.recorder, self.sessions.get(&stream.session)?);
        Some(ClockView { recorder, remote: stream.remote_side(recorder), clocks })
    }

    fn release_as_of(&mut self, now: Timestamp, as_of: Timestamp, out: &mut impl FnMut(Record)) {
        let since = self.released_at.replace(now).unwrap_or(now);
        self.overfull = false;
        self.report_loss(since..now, out);
        for stream in self.streams.values() {
            self.sessions.entry(stream.session).or_default();
        }
        let held = self.streams.values().filter(|_| !self.has_origin);
        let origin = held.filter_map(|stream| stream.earliest(&self.view(stream)?)).min();
        // In the order of their names, so that a recording does not depend on random keys.
        let mut streams: Vec<_> = self.streams.values_mut().filter(|it| !it.is_empty()).collect();
        streams.sort_by(|a, b| (&a.wanted_name, a.opened).cmp(&(&b.wanted_name, b.opened)));
        for stream in streams {
            let (recorder, clocks) = (self.recorder, &self.sessions[&stream.session]);
            let view = ClockView { recorder, remote: stream.remote_side(recorder), clocks };
            if stream.awaits_clocks(as_of, &view) {
                continue;
            }
            if stream.name.is_none() {
                let wanted = stream.wanted_name.as_deref().unwrap_or("stream");
                stream.name = Some(unique_name(&mut self.names, wanted));
            }
            self.lost += stream.release_notices(&view, out);
            while let Some(mut frame) = stream.take_ready(as_of, &view) {
                let first = frame.marks().first().copied();
                let shift = first.and_then(|mark| view.shift(mark.side, mark.at));
                if let (None, Some(remote)) = (shift, view.remote) {
                    self.lost += frame.forget(remote) as u64;
                }
                let Shift { by_side, uncertainty } = shift.unwrap_or_default();
                let Some(timeline) = frame.seal(by_side, uncertainty) else { continue };
                if !std::mem::replace(&mut self.has_origin, true) {
                    let at = origin.map_or(timeline.begin(), |at| at.min(timeline.begin()));
                    out(Record::Origin { at, trace_ns: at.shifted(self.unix_offset).nanos() });
                }
                out(Record::Frame(timeline));
            }
        }
        self.report_loss(since..now, out);
    }

    fn report_loss(&mut self, during: std::ops::Range<Timestamp>, out: &mut impl FnMut(Record)) {
        if self.lost > 0 {
            out(Record::Lost { stream: None, events: std::mem::take(&mut self.lost), during });
        }
    }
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
