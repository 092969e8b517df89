use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::emit::{Brief, emit};
use crate::event::{Event, OfFrame, OfStream, What};
use crate::{
    DropReason, Fact, Host, Label, Playback, Repair, Role, Side, Step, StreamInfo, StreamKey,
    Timestamp,
};

/// One end of a stream of frames, through which a pipeline emits its events.
///
/// A stream runs within one process, or from one to another. A pipeline with more processes, or
/// with branches, has several streams, whose frames are [made from](FrameFlow::made_from) each
/// other's.
///
/// Every event takes its time as an argument, so any of them can be back-dated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Flow {
    key: StreamKey,
    side: Side,
    host: Host,
}

impl Flow {
    /// Opens a stream that lies within this process.
    pub fn open(side: Side, info: StreamInfo) -> Self {
        Self::open_end(StreamKey::random(), side, Host::local(), Timestamp::now(), info)
    }

    /// Opens one end of the stream `key`, whose times are on the clock of `host`.
    ///
    /// That may be another machine's end, as when a sender marks the steps that a device's log
    /// tells it of. Frames then wait up to ten seconds for those steps. Their times are aligned
    /// by the samples that both ends give to [`crossed`](Self::crossed).
    pub fn open_end(
        key: StreamKey,
        side: Side,
        host: Host,
        at: Timestamp,
        info: StreamInfo,
    ) -> Self {
        crate::sink::announce(key, side);
        let flow = Self { key, side, host };
        flow.describe(at, info);
        flow
    }

    /// An end that has said nothing so far.
    #[doc(hidden)]
    pub fn unopened(key: StreamKey, side: Side, host: Host) -> Self {
        Self { key, side, host }
    }

    #[doc(hidden)]
    #[inline]
    pub fn event(&self, at: Timestamp, what: What) -> Event {
        Event { stream: self.key, side: self.side, at, what }
    }

    /// Where this end runs.
    pub fn host(&self) -> Host {
        self.host
    }

    /// The stream's key.
    pub fn key(&self) -> StreamKey {
        self.key
    }

    /// Says what has changed about the stream from `at` on.
    pub fn describe(&self, at: Timestamp, info: StreamInfo) {
        emit(|| self.event(at, What::info(info, self.host)));
    }

    /// Says what the stream is doing from `at` on.
    pub fn playback(&self, at: Timestamp, change: Playback) {
        emit(|| self.event(at, What::Stream(OfStream::Playback(change))));
    }

    /// Sets a counter. Its `name` should end in its unit.
    #[inline]
    pub fn counter(&self, at: Timestamp, name: &str, value: f64) {
        emit(|| self.event(at, What::Stream(OfStream::Counter(Label::new(name), value))));
    }

    /// Gives a clock sample: a datagram that the other end `sent`, by its clock, `arrived` here.
    #[inline]
    pub fn crossed(&self, sent: Timestamp, arrived: Timestamp) {
        emit(|| self.event(arrived, What::Crossed(sent)));
    }

    /// Says that about so many of this end's `events` are missing `during` a stretch, as after a
    /// gap in a device's log. What was shown then counts as unknown, and not as frozen.
    pub fn unknown(&self, during: Range<Timestamp>, events: u64) {
        let unknown = OfStream::Unknown(events, during.end - during.start);
        emit(|| self.event(during.start, What::Stream(unknown)));
    }

    /// The frame `id`. Ids must rise in the order of capture, and need not be consecutive.
    #[inline]
    pub fn frame(&self, id: u64) -> FrameFlow {
        FrameFlow { key: self.key, side: self.side, frame: id as i64 & i64::MAX }
    }

    /// A new frame that will never get an id, because it is dropped first.
    pub fn unnumbered_frame(&self) -> FrameFlow {
        static NEXT: AtomicI64 = AtomicI64::new(-1);
        FrameFlow { key: self.key, side: self.side, frame: NEXT.fetch_sub(1, Ordering::Relaxed) }
    }
}

/// One frame at one end of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameFlow {
    pub(crate) key: StreamKey,
    pub(crate) side: Side,
    pub(crate) frame: i64,
}

impl FrameFlow {
    /// Marks `step`, which ends a stage that began where the frame's last one ended.
    ///
    /// [`Step::Capture`] begins the flow, and [`Step::PlayedOut`] ends it. A pipeline with no
    /// display needs neither: its frames run from their first stage to their last.
    #[inline(always)]
    pub fn step(&self, step: Step, at: Timestamp) {
        match step.rank() {
            Some(rank) => Brief { frame: *self, at, fact: None, value: rank as i64 }.emit(),
            None => emit(|| self.event(at, OfFrame::Step(step))),
        }
    }

    /// Says that the frame was in the stage `name` `during` some time. Stages may overlap and
    /// repeat, and one may hold several frames at once.
    #[inline]
    pub fn stage(&self, name: &str, role: Role, during: Range<Timestamp>) {
        emit(|| self.event(during.end, OfFrame::Stage(Label::new(name), role, during.start)));
    }

    /// Says at `at` that this frame is made from `source`, a frame of another stream.
    ///
    /// It then counts the stages that `source` had passed among its own. A frame branches when
    /// several are made from it, and a compositor's frame is made from several.
    #[inline]
    pub fn made_from(&self, source: Self, at: Timestamp) {
        emit(|| self.event(at, source.as_source()));
    }

    /// Ends the flow of a frame that will never be shown.
    #[inline]
    pub fn dropped(&self, reason: DropReason, at: Timestamp) {
        emit(|| self.event(at, OfFrame::Dropped(reason)));
    }

    /// States a fact, learnt at `at`.
    #[inline]
    pub fn fact(&self, fact: Fact, value: i64, at: Timestamp) {
        Brief { frame: *self, at, fact: Some(fact), value }.emit();
    }

    /// Notes what was done about some lost `packets`.
    #[inline]
    pub fn repair(&self, repair: Repair, packets: u32, at: Timestamp) {
        emit(|| self.event(at, OfFrame::Repair(repair, packets)));
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn event(&self, at: Timestamp, what: OfFrame) -> Event {
        Event { stream: self.key, side: self.side, at, what: What::Frame(self.frame, what) }
    }

    #[doc(hidden)]
    pub fn as_source(&self) -> OfFrame {
        OfFrame::MadeFrom(self.key, self.frame)
    }
}
