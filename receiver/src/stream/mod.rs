//! One stream of a session. It passes packets and the player's calls on to its parts.

mod gaps;
mod jitter_buffer;
mod media_clock;
mod player;
mod reception;
mod references;
mod reporter;
mod spares;
mod trace;
mod window;

use std::time::Duration;

use castflow_wire::rtcp::{Echo, Logged, SenderReport};
use castflow_wire::{
    Assembly, FrameCipher, FrameId, MediaKind, Negotiated, NegotiatedStream, PlayoutDelay,
    RtpPacket, RtpTime,
};
use tracing_flow_core::{
    DropReason, Flow, Playback, Repair, Side, Step, StreamInfo, StreamKey, Timestamp,
};

use self::gaps::Gaps;
use self::jitter_buffer::{JitterBuffer, needed_at};
use self::media_clock::MediaClock;
use self::player::{Held, Player};
use self::reception::Reception;
use self::reporter::Reporter;
pub(crate) use self::reporter::Urgency;
use self::spares::Spares;
use self::trace::{Deferred, Trace};
use self::window::{Complete, Slot, Window};
use crate::playout::{Playout, Timing};
use crate::{ReceivedFrame, ReceiverConfig, ReceiverStats, Release, ReportError, Token};

/// With this many ids past the checkpoint the sender is about to run out of them, so frames are
/// skipped as soon as there is one to skip to.
const SHORT_OF_IDS: usize = 100;

/// The most frames that wait for the player: ten seconds of the shortest audio frames.
const MAX_BUFFERED_FRAMES: usize = 4096;

/// Assumed where the sender gives no way to measure it.
const USUAL_ROUND_TRIP: Duration = Duration::from_millis(20);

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
    extended: bool,
    max_bytes: usize,
    cipher: FrameCipher,
    state: State,
    clock: MediaClock,
    window: Window,
    spares: Spares,
    buffer: JitterBuffer,
    player: Player,
    reception: Reception,
    gaps: Gaps,
    reporter: Reporter,
    trace: Trace,
    pub(crate) has_news: bool,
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
        let (offer, extended) = (&config.offer, session.extended);
        let is_video = offer.kind == MediaKind::Video;
        let mut info =
            if is_video { StreamInfo::video("video") } else { StreamInfo::audio("audio") };
        info.session = Some(session.trace_key());
        info.frame_interval = offer.frame_rate.map(|rate| rate.interval());
        // A stock sender's frame rate is a ceiling, and it has no way to say that it rests.
        info.variable_rate = Some(offer.variable_rate || (is_video && !extended));
        let flow =
            Flow::open_end(StreamKey(config.trace_key()), Side::Receiver, options.host, now, info);
        let is_fixed = matches!(session.playout_delay, PlayoutDelay::Fixed(_));
        Self {
            extended,
            max_bytes: options.max_buffered_bytes,
            cipher: FrameCipher::new(&offer.keys),
            state: State::Open,
            clock: MediaClock::new(offer.time_base, is_fixed.then_some(offer.target_delay)),
            window: Window::new(),
            spares: Spares::default(),
            buffer: JitterBuffer::new(flow),
            player: Player::new(flow),
            reception: Reception::default(),
            gaps: Gaps::new(),
            reporter: Reporter::new(&config, extended),
            trace: Trace::new(flow),
            has_news: false,
            skipped: 0,
            recovered: 0,
            config,
        }
    }

    pub(crate) fn on_sender_report(
        &mut self,
        now: Timestamp,
        (report, is_probe): (SenderReport, bool),
        echo: Option<Echo>,
        playout: &mut Playout,
    ) {
        let sent = Timestamp::from_nanos(report.time.nanos());
        playout.clock.on_report(now, sent, echo);
        self.trace.defer(Deferred::Crossed { sent, arrived: now });
        self.reporter.on_sender_report(now, report.time, is_probe);
        if self.clock.on_report(report.timestamp, sent) {
            for frame in self.window.complete_mut().chain(&mut self.buffer.frames) {
                frame.timing.captured = self.clock.captured(frame.rtp_time);
            }
        }
    }

    pub(crate) fn on_packet(
        &mut self,
        now: Timestamp,
        packet: &RtpPacket<'_>,
        playout: &mut Playout,
    ) {
        if packet.parity.is_some() && !self.extended {
            return;
        }
        self.reception.on_packet(now, packet.sequence);
        let checkpoint = self.window.checkpoint();
        let (id, time) = (checkpoint.nearest(packet.frame), self.clock.expand(packet.timestamp));
        // A packet so late that its id has come round again gives itself away by its timestamp.
        let ahead = id - checkpoint;
        if ahead > FrameId::WINDOW || (ahead > 0 && self.clock.is_before_checkpoint(time)) {
            return;
        }
        let position = (id, Assembly::place(packet));
        let furthest = self.gaps.on_packet(now, position, packet, self.reception.reordering(now));
        if furthest && ahead > self.window.len() as i64 {
            self.reception.on_frame(now, time, self.clock.time_base);
        }
        let (useful, whole) =
            if ahead > 0 { self.window.add(id, packet, &mut self.spares) } else { (false, None) };
        if let Some(assembly) = whole {
            self.reporter.on_complete(now, time, packet.packet);
            self.complete(now, (id, time), assembly, playout);
        } else if !useful && packet.parity.is_none() {
            // The sender has not heard that it is no longer needed.
            self.reporter.raise(Urgency::Prompt);
            if ahead <= 0 && id >= FrameId::FIRST && self.window.lost.contains(id) {
                playout.observe(self.clock.timing(now, time), self.player.lead());
            }
        }
        self.advance(now, playout);
    }

    fn complete(
        &mut self,
        now: Timestamp,
        (id, rtp_time): (FrameId, RtpTime),
        assembly: Assembly,
        playout: &mut Playout,
    ) {
        let (recovered, header) = (assembly.recovered(), assembly.header());
        let Some((header, payload)) = header.zip(assembly.decrypt(id, &self.cipher)) else {
            return;
        };
        let (payload, key) = (self.spares.lend(payload), header.key);
        if recovered > 0 {
            self.trace.frame(id).repair(Repair::Recovered, recovered as u32, now);
            self.recovered += recovered as u64;
        }
        self.trace.defer(Deferred::Complete(id, now));
        self.reporter.wants_key_frame &= !key;
        self.clock.on_complete(rtp_time);

        let new_delay = header.playout_delay.map(|it| it.min(*PlayoutDelay::RANGE.end()));
        let fixed_delay = new_delay.or(self.clock.fixed_delay);
        let timing = Timing { fixed_delay, ..self.clock.timing(now, rtp_time) };
        playout.observe(timing, self.player.lead());
        let reference = Some(id.at_or_before(header.reference)).filter(|&it| it != id && !key);
        self.window.complete(Complete { id, payload, key, reference, rtp_time, new_delay, timing });
        self.trace.count(now, self.buffer.frames.len(), playout.delay(self.clock.fixed_delay));
    }

    /// The frame to skip to, and when waiting for those before it would make it late.
    fn next_skip(&self, playout: &Playout) -> Option<(FrameId, Timestamp)> {
        let is_hurried =
            playout.release == Release::Immediate && self.config.offer.kind == MediaKind::Video;
        if let Some(key) = self.window.first_key_frame().filter(|_| is_hurried) {
            // What was merely overtaken is worth its short wait.
            let completed = key.timing.completed;
            return Some((key.id, completed + self.reception.reordering(completed)));
        }
        let frame = self.window.first_decodable()?;
        Some(match self.window.len() >= SHORT_OF_IDS {
            true => (frame.id, frame.timing.completed),
            false => (frame.id, needed_at(frame, playout, self.player.lead())),
        })
    }

    /// Moves the checkpoint as far as it can go at `now`, and keeps memory within bounds.
    fn advance(&mut self, now: Timestamp, playout: &Playout) {
        loop {
            if self.window.starts_complete() || self.window.bytes > self.max_bytes {
                self.pass_oldest(now, DropReason::Skipped);
            } else if let Some((id, _)) = self.next_skip(playout).filter(|skip| skip.1 <= now) {
                (0..id - self.window.checkpoint())
                    .for_each(|_| self.pass_oldest(now, DropReason::Skipped));
            } else {
                break;
            }
        }
        while self.buffer.frames.len() > MAX_BUFFERED_FRAMES || self.bytes() > self.max_bytes {
            self.buffer.drop_oldest(now, DropReason::Overdue);
        }
        match self.window.len() {
            0 => self.gaps.all_well(),
            1 => {}
            _ => _ = self.reporter.stuck_since.get_or_insert(now),
        }
        self.has_news |= self.buffer.announce(now, playout, self.player.lead());
    }

    /// Moves the checkpoint by one frame, which is dropped for `reason` if it is not whole.
    fn pass_oldest(&mut self, now: Timestamp, reason: DropReason) {
        let Some((slot, decodable)) = self.window.pop() else { return };
        self.reporter.raise(Urgency::Lazy);
        self.reporter.stuck_since = None;
        let Slot::Complete(mut frame) = slot else {
            self.skipped += 1;
            return self.trace.frame(self.window.checkpoint()).dropped(reason, now);
        };
        self.clock.on_checkpoint(frame.rtp_time, frame.new_delay);
        frame.timing.fixed_delay = self.clock.fixed_delay;
        if decodable {
            self.reporter.wants_key_frame &= !frame.key;
            self.buffer.push(frame);
        } else {
            self.skipped += 1;
            self.reporter.wants_key_frame |= self.window.first_decodable().is_none();
            self.trace.frame(frame.id).dropped(DropReason::ReferenceLost, now);
        }
    }

    /// Does what is due at `now`.
    pub(crate) fn on_time(&mut self, now: Timestamp, playout: &Playout) {
        self.player.expire(now);
        self.advance(now, playout);
        match self.state {
            State::Open => self.reporter.raise(self.gaps.poll(now, &self.window)),
            State::Draining | State::Ended => self.end_if_drained(now),
        }
    }

    pub(crate) fn deadline(&self, playout: &Playout) -> Option<Timestamp> {
        let release = self.buffer.deadline(playout, self.player.lead());
        let skip = self.next_skip(playout).map(|(_, at)| at);
        let request = self.gaps.deadline().filter(|_| self.is_open());
        [release, skip, self.player.next_expiry(), request].into_iter().flatten().min()
    }

    /// Whether it takes packets, and gives feedback.
    pub(crate) fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub(crate) fn urgency(&self) -> Urgency {
        self.reporter.urgency
    }

    pub(crate) fn owes_report(&self) -> bool {
        self.reporter.owes_report
    }

    /// Whether so many frames have come since the last feedback that the next cannot wait.
    pub(crate) fn is_far_ahead_of_feedback(&self) -> bool {
        self.reporter.is_far_ahead()
    }

    /// The packets that are missing, and in how many runs, both wrapping.
    pub(crate) fn losses(&self) -> (u16, u16) {
        (self.reception.lost as u16, self.reception.loss_runs as u16)
    }

    /// Appends its feedback to `out`, as a whole compound packet if `with_reports`.
    pub(crate) fn write_feedback(
        &mut self,
        now: Timestamp,
        with_reports: bool,
        playout: &Playout,
        out: &mut Vec<u8>,
    ) {
        if with_reports {
            self.reporter.write_reports(now, &mut self.reception, out);
        }
        let (delay, frames) =
            (playout.delay(self.clock.fixed_delay), (&self.window, &mut self.gaps));
        self.reporter.write_feedback(now, (with_reports, delay), frames, out);

        let round_trip = playout.clock.round_trip().unwrap_or(USUAL_ROUND_TRIP);
        let mut asked: Vec<(FrameId, u32)> = Vec::new();
        self.gaps.on_asked(now, &self.window, round_trip, |nack| match asked.last_mut() {
            Some((frame, packets)) if *frame == nack.frame => *packets += 1,
            _ => asked.push((nack.frame, 1)),
        });
        for (id, count) in asked {
            self.trace.frame(id).repair(Repair::Nack, count, now);
        }
    }

    pub(crate) fn emit_deferred(&mut self) {
        self.trace.emit_deferred();
    }

    pub(crate) fn poll_frame(
        &mut self,
        now: Timestamp,
        playout: &mut Playout,
    ) -> Option<ReceivedFrame> {
        let popped = self.buffer.pop(now, playout, self.player.lead());
        self.has_news |= self.buffer.announce(now, playout, self.player.lead());
        if std::mem::take(&mut self.buffer.chain_broken) {
            self.request_key_frame();
        }
        let (frame, ready) = popped?;
        playout.clock.in_use = true;
        let due = playout.deadline(frame.timing);
        self.trace.defer(Deferred::Consumed { id: frame.id, ready, at: now, due });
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
            self.reporter.log(frame.rtp_time, at, Logged::Decoded);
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
            self.reporter.log(frame.rtp_time, at, Logged::PlayedOut { delay_ms });
        }
        self.end_if_drained(now);
        Ok(())
    }

    pub(crate) fn set_lead(&mut self, lead: Duration) {
        self.player.declared_lead = lead.min(*PlayoutDelay::RANGE.end());
    }

    pub(crate) fn request_key_frame(&mut self) {
        if !std::mem::replace(&mut self.reporter.wants_key_frame, true) {
            self.reporter.raise(Urgency::Repair);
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
            self.trace.flow.playback(self.player.last_played.unwrap_or(now), Playback::End);
        }
    }

    /// Whether it will deliver no more frames.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.state != State::Open && self.buffer.frames.is_empty()
    }

    pub(crate) fn add_to(&self, stats: &mut ReceiverStats, playout: &Playout) {
        stats.playout_delay = stats.playout_delay.max(playout.delay(self.clock.fixed_delay));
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

    pub(crate) fn flow(&self) -> Flow {
        self.trace.flow
    }
}
