use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::brief::{self, Brief};
use crate::timestamp::nanos;
use crate::{
    DropReason, Fact, Host, Playback, Repair, Side, Step, StreamInfo, StreamKey, TARGET, Timestamp,
};

/// Emits an event with the fields that all flow events have, and then `$fields`.
macro_rules! emit {
    (brief: $brief:expr, $flow:expr, $at:expr, $($fields:tt)*) => {
        tracing::trace!(
            name: brief::NAME,
            target: TARGET,
            stream = Brief::leave($brief, $flow.key.0),
            side = $flow.side.name(),
            at_ns = $at.nanos(),
            $($fields)*
        )
    };
    ($flow:expr, $at:expr, $($fields:tt)*) => {
        tracing::trace!(
            target: TARGET,
            stream = $flow.key.0,
            side = $flow.side.name(),
            at_ns = $at.nanos(),
            $($fields)*
        )
    };
}

/// One end of a stream of frames, through which a pipeline emits its events.
///
/// Every event takes its time as an argument, so any of them can be back-dated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Flow {
    pub(crate) key: StreamKey,
    pub(crate) side: Side,
    pub(crate) host: Host,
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
        crate::record::report_starvation();
        let flow = Self { key, side, host };
        flow.describe(at, info);
        flow
    }

    /// The stream's key.
    pub fn key(&self) -> StreamKey {
        self.key
    }

    /// Says what has changed about the stream from `at` on.
    pub fn describe(&self, at: Timestamp, info: StreamInfo) {
        emit!(
            self,
            at,
            host = self.host.id,
            pid = self.host.pid,
            name = info.name,
            kind = info.kind.map(|kind| kind.name()),
            session = info.session,
            frame_interval_ns = info.frame_interval.map(nanos),
            variable_rate = info.variable_rate,
            refresh_period_ns = info.refresh_period.map(nanos),
            playout_times = info.playout_times.map(|times| times.name()),
        );
    }

    /// Says that playback paused, resumed, entered a scene or ended.
    pub fn playback(&self, at: Timestamp, change: Playback) {
        emit!(self, at, playback = change.name(), scene = change.scene());
    }

    /// Sets a counter. Its `name` should end in its unit, and fit a [`Label`](crate::Label).
    #[inline]
    pub fn counter(&self, at: Timestamp, name: &str, value: f64) {
        emit!(self, at, counter = name, value);
    }

    /// Gives a clock sample: a datagram that the other end `sent`, by its clock, `arrived` here.
    #[inline]
    pub fn crossed(&self, sent: Timestamp, arrived: Timestamp) {
        emit!(self, arrived, sent_ns = sent.nanos());
    }

    /// Says that about so many of this end's `events` are missing `during` a stretch, as after a
    /// gap in a device's log. What was shown then counts as unknown, and not as frozen.
    pub fn unknown(&self, during: Range<Timestamp>, events: u64) {
        emit!(self, during.start, missing = events, for_ns = nanos(during.end - during.start));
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
    /// Marks `step`. [`Step::Capture`] begins the flow, and [`Step::PlayedOut`] ends it.
    #[inline(always)]
    pub fn step(&self, step: Step, at: Timestamp) {
        emit!(brief: Brief::step(*self, &step, at), self, at, frame = self.frame, step = step.short_name());
    }

    /// Ends the flow of a frame that will never be shown.
    #[inline]
    pub fn dropped(&self, reason: DropReason, at: Timestamp) {
        emit!(self, at, frame = self.frame, dropped = reason.name());
    }

    /// States a fact, learnt at `at`.
    #[inline]
    pub fn fact(&self, fact: Fact, value: i64, at: Timestamp) {
        emit!(
            brief: Brief::fact(*self, fact, value, at),
            self,
            at,
            frame = self.frame,
            fact = fact.name(),
            number = value
        );
    }

    /// Notes what was done about some lost `packets`.
    #[inline]
    pub fn repair(&self, repair: Repair, packets: u32, at: Timestamp) {
        emit!(self, at, frame = self.frame, repair = repair.name(), number = i64::from(packets));
    }
}
