//! One stream: handing its frames to the player here, and gathering them in the modules below.

mod arrival;
mod deferred;
mod feedback;
mod gaps;
mod jitter_buffer;
mod player;
mod reception;
mod references;
mod spares;
mod trains;
mod window;

use std::time::Duration;

use castflow_link::Batch;
use castflow_wire::rtcp::Logged;
use castflow_wire::{
    FrameCipher, FrameId, MediaKind, Negotiated, NegotiatedStream, PlayoutDelay, RtpTime,
};
use tracing_flow::{
    DropReason, Flow, FrameFlow, Playback, Side, Step, StreamInfo, StreamKey, Timestamp,
};

use self::deferred::Deferred;
use self::feedback::Reporting;
use self::gaps::Gaps;
use self::jitter_buffer::JitterBuffer;
use self::player::{Held, Player};
use self::reception::Reception;
use self::spares::Spares;
use self::trains::Trains;
use self::window::Window;
use crate::playout::Playout;
use crate::{ReceivedFrame, ReceiverConfig, ReceiverStats, ReportError, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// No more packets are taken, and what is whole still plays.
    Draining,
    Ended,
}

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) config: NegotiatedStream,
    pub(crate) flow: Flow,
    extended: bool,
    /// Whether the sender measures the path by this stream's frames.
    measures_path: bool,
    max_bytes: usize,
    cipher: FrameCipher,
    state: State,
    window: Window,
    spares: Spares,
    buffer: JitterBuffer,
    player: Player,
    reception: Reception,
    gaps: Gaps,
    trains: Trains,
    reporting: Reporting,
    deferred: Vec<Deferred>,
    /// The latest sender report: a media time, and the sender's clock at that moment.
    anchor: Option<(RtpTime, Timestamp)>,
    /// What timestamps are expanded against. Reports keep it fresh while the stream is idle.
    latest_time: Option<RtpTime>,
    checkpoint_time: Option<RtpTime>,
    /// The delay that the sender has set, as of the checkpoint.
    fixed_delay: Option<Duration>,
    /// Whether the player has been told that the oldest frame is ready.
    announced: bool,
    pub(crate) has_news: bool,
    counted_at: Timestamp,
    skipped: u64,
    recovered: u64,
}

impl Stream {
    pub(crate) fn new(
        session: &Negotiated,
        index: usize,
        options: &ReceiverConfig,
        now: Timestamp,
    ) -> Self {
        let config = session.streams[index].clone();
        let is_video = config.offer.kind == MediaKind::Video;
        let mut info =
            if is_video { StreamInfo::video("video") } else { StreamInfo::audio("audio") };
        info.session = Some(session.trace_key());
        info.frame_interval = config.offer.frame_rate.map(|rate| rate.interval());
        info.variable_rate = Some(config.offer.variable_rate);
        let flow =
            Flow::open_end(StreamKey(config.trace_key()), Side::Receiver, options.host, now, info);
        let is_fixed = matches!(session.playout_delay, PlayoutDelay::Fixed(_));
        Self {
            flow,
            extended: session.extended,
            measures_path: session.extended && index + 1 == session.streams.len(),
            max_bytes: options.max_buffered_bytes,
            cipher: FrameCipher::new(&config.offer.keys),
            state: State::Open,
            window: Window::new(),
            spares: Spares::default(),
            buffer: JitterBuffer::new(flow),
            player: Player::new(flow),
            reception: Reception::default(),
            gaps: Gaps::new(),
            trains: Trains::default(),
            reporting: Reporting::default(),
            deferred: Vec::new(),
            anchor: None,
            latest_time: None,
            checkpoint_time: None,
            fixed_delay: is_fixed.then_some(config.offer.target_delay),
            announced: false,
            has_news: false,
            counted_at: Timestamp::MIN,
            skipped: 0,
            recovered: 0,
            config,
        }
    }

    /// Does what is due, and puts any feedback into the empty `batch`.
    pub(crate) fn transmit(&mut self, now: Timestamp, playout: &Playout, batch: &mut Batch) {
        self.player.expire(now);
        self.settle(now, playout);
        match self.state {
            State::Open => self.give_feedback(now, playout, batch),
            State::Draining | State::Ended => self.end_if_drained(now),
        }
    }

    pub(crate) fn emit_deferred(&mut self) {
        self.deferred.drain(..).for_each(|event| event.emit(self.flow));
    }

    pub(crate) fn deadline(&self, playout: &Playout) -> Option<Timestamp> {
        let release = self.buffer.next_release(playout, self.player.lead());
        let skip = self.next_skip(playout).map(|(_, at)| at);
        let timers = [release.filter(|_| !self.announced), skip, self.player.next_expiry()];
        let feedback = [self.gaps.deadline(), self.reporting.wanted_at];
        let feedback = feedback.into_iter().filter(|_| self.state == State::Open);
        timers.into_iter().chain(feedback).flatten().min()
    }

    fn announce(&mut self, now: Timestamp, playout: &Playout) {
        if !self.announced {
            let release = self.buffer.next_release(playout, self.player.lead());
            self.announced = release.is_some_and(|at| at <= now);
            self.has_news |= self.announced;
        }
    }

    pub(crate) fn poll_frame(
        &mut self,
        now: Timestamp,
        playout: &mut Playout,
    ) -> Option<ReceivedFrame> {
        let popped = self.buffer.pop(now, playout, self.player.lead());
        self.announced = false;
        self.announce(now, playout);
        if std::mem::take(&mut self.buffer.chain_broken) {
            self.request_key_frame(now);
        }
        let (frame, ready) = popped?;
        playout.clock.in_use = true;
        let due = playout.deadline(frame.timing);
        self.deferred.push(Deferred::Consumed { id: frame.id, ready, at: now, due });
        let (id, rtp_time, playout_time) = (frame.id, frame.rtp_time, playout.due(frame.timing));
        let (captured, since) = (playout.captured(frame.timing), playout_time.max(now));
        let token = self.player.take(now, Held { id, rtp_time, captured, since, marks: [None; _] });
        let (payload, key, reference) = (frame.payload, frame.key, frame.reference);
        Some(ReceivedFrame { token, payload, key, reference, rtp_time, playout_time })
    }

    pub(crate) fn token_for(&self, timestamp: u32) -> Option<Token> {
        self.player.token_for(timestamp)
    }

    pub(crate) fn mark(
        &mut self,
        now: Timestamp,
        token: Token,
        step: Step,
        at: Timestamp,
    ) -> Result<(), ReportError> {
        self.emit_deferred();
        let frame = self.player.mark(now, token, step, at)?;
        if step == Step::DecodeEnd {
            self.log(frame.rtp_time, at, Logged::Decoded);
        }
        Ok(())
    }

    pub(crate) fn aim(
        &self,
        now: Timestamp,
        token: Token,
        at: Timestamp,
    ) -> Result<(), ReportError> {
        self.player.aim(now, token, at)
    }

    /// Ends a frame: as played `at`, or as dropped then for `reason`.
    pub(crate) fn end_frame(
        &mut self,
        now: Timestamp,
        token: Token,
        reason: Option<DropReason>,
        at: Timestamp,
    ) -> Result<(), ReportError> {
        self.emit_deferred();
        let frame = self.player.end(now, token, reason, at)?;
        if reason.is_none() {
            let delay_ms = (at - frame.captured).as_millis().try_into().unwrap_or(i16::MAX);
            self.log(frame.rtp_time, at, Logged::PlayedOut { delay_ms });
        }
        self.end_if_drained(now);
        Ok(())
    }

    pub(crate) fn set_lead(&mut self, lead: Duration) {
        self.player.declared_lead = lead.min(*PlayoutDelay::RANGE.end());
    }

    pub(crate) fn request_key_frame(&mut self, now: Timestamp) {
        if !std::mem::replace(&mut self.reporting.wants_key_frame, true) {
            self.reporting.wanted_at = Some(now);
        }
    }

    /// Takes no more packets. Frames that are whole still play.
    pub(crate) fn finish(&mut self, now: Timestamp) {
        if self.state == State::Open {
            (self.state, self.has_news) = (State::Draining, true);
            (0..self.window.len()).for_each(|_| self.pass_oldest(now, DropReason::Closed));
            self.end_if_drained(now);
        }
    }

    pub(crate) fn close(&mut self, now: Timestamp) {
        self.emit_deferred();
        self.finish(now);
        while self.player.drop_oldest(now, DropReason::Closed) {}
        while self.buffer.drop_oldest(now, DropReason::Closed) {}
        self.has_news = true;
        self.end_if_drained(now);
    }

    fn end_if_drained(&mut self, now: Timestamp) {
        if self.state == State::Draining && self.buffer.frames.is_empty() && self.player.is_idle() {
            self.state = State::Ended;
            // The last picture stays up because there is no other, which is no freeze.
            self.flow.playback(self.player.last_played.unwrap_or(now), Playback::End);
        }
    }

    /// Whether it will deliver no more frames.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.state != State::Open && self.buffer.frames.is_empty()
    }

    pub(crate) fn add_to(&self, stats: &mut ReceiverStats, playout: &Playout) {
        stats.playout_delay = stats.playout_delay.max(playout.delay(self.fixed_delay));
        stats.buffered_frames += self.buffer.frames.len();
        stats.buffered_bytes += self.bytes();
        stats.packets += self.reception.received;
        stats.packets_lost += self.reception.lost as u64;
        stats.packets_recovered += self.recovered;
        stats.frames_skipped += self.skipped;
    }

    fn bytes(&self) -> usize {
        self.window.bytes + self.buffer.bytes
    }

    fn trace(&self, id: FrameId) -> FrameFlow {
        self.flow.frame(id.get() as u64)
    }
}
