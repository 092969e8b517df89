//! One stream of a session. It admits frames, and passes what happens on to its parts.

mod counters;
mod device_log;
mod events;
mod media_clock;
mod outgoing;
mod playout_delay;
mod references;
mod repair;
mod reports;
mod send_queue;
mod timeouts;
mod window;

use std::time::Duration;

use bytes::Bytes;
use castflow_link::Batch;
use castflow_wire::rtcp::{Echo, Feedback};
use castflow_wire::{
    Bitrate, FrameId, MAX_FRAME_BYTES, MediaKind, Negotiated, NegotiatedStream, NtpTime,
};
use tracing_flow_core::{
    DropReason, Flow, Playback, Repair, Side, Step, StreamInfo, StreamKey, Timestamp,
};

use self::counters::Counters;
use self::device_log::DeviceLog;
use self::media_clock::MediaClock;
use self::outgoing::{Fate, Layout, Outgoing, Packetiser};
use self::playout_delay::KnownDelay;
use self::repair::LossDetector;
use self::reports::Reports;
use self::send_queue::{Load, SendQueue};
use self::timeouts::Timeouts;
use self::window::{Moment, Window};
use crate::path::{Mark, Path, Tally};
use crate::{Dependency, Event, Frame, Refusal, SenderConfig};

/// No frame is captured this far in the future, unless its time is from another clock.
const PLAUSIBLE: Duration = Duration::from_secs(60);

/// Behind this much queue, parity would only lengthen it.
const NO_ROOM_FOR_PARITY: Duration = Duration::from_millis(60);

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) config: NegotiatedStream,
    pub(crate) flow: Flow,
    extended: bool,
    wants_parity: bool,
    window: Window,
    queue: SendQueue,
    clock: MediaClock,
    packetiser: Packetiser,
    delay: KnownDelay,
    reports: Reports,
    losses: LossDetector,
    timeouts: Timeouts,
    counters: Counters,
    device_log: Option<DeviceLog>,
    closed: bool,
}

impl Stream {
    pub(crate) fn new(
        session: &Negotiated,
        index: usize,
        options: &SenderConfig,
        now: Timestamp,
    ) -> Self {
        let config = session.streams[index].clone();
        let (offer, extended) = (&config.offer, session.extended);
        let is_video = offer.kind == MediaKind::Video;
        let mut info =
            if is_video { StreamInfo::video("video") } else { StreamInfo::audio("audio") };
        info.session = Some(session.trace_key());
        info.frame_interval = offer.frame_rate.map(|rate| rate.interval());
        info.variable_rate = Some(offer.variable_rate);
        let key = StreamKey(config.trace_key());
        let flow = Flow::open_end(key, Side::Sender, options.host, now, info);
        Self {
            flow,
            extended,
            wants_parity: extended && options.parity,
            window: Window::new(flow, options.max_in_flight, extended),
            queue: SendQueue::new(is_video),
            clock: MediaClock::new(offer.time_base),
            packetiser: Packetiser::new(index, &config),
            delay: KnownDelay::new(session.playout_delay, offer.target_delay),
            reports: Reports::new(config.receiver),
            losses: LossDetector::new(!extended),
            timeouts: Timeouts::new(is_video, !extended),
            counters: Counters::default(),
            device_log: (options.device_log && !extended).then(|| DeviceLog::new(session, flow)),
            closed: false,
            config,
        }
    }

    pub(crate) fn is_video(&self) -> bool {
        self.config.offer.kind == MediaKind::Video
    }

    /// Whether a frame with this `dependency` should be encoded.
    pub(crate) fn admission(&self, dependency: Dependency, path: &Path) -> Result<(), Refusal> {
        self.room_for(dependency)?;
        // A picture that would miss its time only makes the next ones later. Sound is small.
        match self.is_video() && self.delay.is_missed(path.forecast, path.rate.round_trip()) {
            true => Err(Refusal::Congested),
            false => Ok(()),
        }
    }

    /// The frame that the next would refer to, if it would be taken.
    fn room_for(&self, dependency: Dependency) -> Result<FrameId, Refusal> {
        if self.closed {
            return Err(Refusal::Closed);
        }
        let reference = self.window.reference(dependency)?;
        // The receiver may be back before this sound is due, so it goes while there are ids for it.
        if self.timeouts.is_silent() && (self.is_video() || self.window.is_short_of_ids()) {
            return Err(Refusal::ReceiverSilent);
        }
        self.window.has_room(reference).then_some(reference).ok_or(Refusal::Full)
    }

    /// The frame that `frame` would refer to, if it would be taken.
    pub(crate) fn check(&self, now: Timestamp, frame: &Frame) -> Result<FrameId, Refusal> {
        if frame.payload.len() > MAX_FRAME_BYTES {
            return Err(Refusal::TooLarge(frame.payload.len()));
        } else if frame.captured - now > PLAUSIBLE {
            return Err(Refusal::WrongClock);
        } else if !self.clock.is_in_order(frame) {
            return Err(Refusal::OutOfOrder);
        }
        self.room_for(frame.dependency)
    }

    pub(crate) fn enqueue(
        &mut self,
        now: Timestamp,
        mut frame: Frame,
        path: &Path,
    ) -> Result<FrameId, Refusal> {
        frame.encoded.get_or_insert(now);
        let reference =
            self.check(now, &frame).inspect_err(|&why| self.refuse(now, &frame, why, path))?;
        let id = self.window.next_id();
        let mut layout = Layout::new(frame.payload.len(), path.datagram_size.get());
        if self.wants_parity && path.forecast.wait < NO_ROOM_FOR_PARITY {
            layout.parity = path.rate.parity_for(layout.packets);
        }
        let (rtp_time, jumped) = self.clock.stamp(&frame);
        if jumped {
            self.reports.request();
        }
        if frame.dependency == Dependency::Key && !self.extended && self.is_video() {
            self.queue.resend_cancelled_heads(&mut self.window);
        }
        if let Some(log) = &mut self.device_log {
            log.expect(id, rtp_time, layout.packets);
        }
        let timing = (rtp_time, self.delay.unconfirmed);
        self.window.admit(Outgoing::new(now, frame, (id, reference), timing, layout));
        Ok(id)
    }

    /// Records a frame that was `captured` and never encoded, for want of room or of time.
    pub(crate) fn skip(&self, now: Timestamp, captured: Timestamp, path: &Path) {
        let next = if self.needs_key_frame() { Dependency::Key } else { Dependency::Previous };
        let frame = self.flow.unnumbered_frame();
        frame.step(Step::Capture, captured);
        let why = self.admission(next, path).err().map(|it| reason(it, path.rate.is_overdue(now)));
        frame.dropped(why.unwrap_or(DropReason::Encoder), now);
    }

    /// Records that `frame` will never be sent, and keeps what depends on it from being.
    pub(crate) fn refuse(&mut self, now: Timestamp, frame: &Frame, why: Refusal, path: &Path) {
        let flow = self.flow.unnumbered_frame();
        match why {
            Refusal::WrongClock => flow.step(Step::Capture, now),
            _ => frame.trace_past(flow),
        }
        flow.dropped(reason(why, path.rate.is_overdue(now)), now);
        self.window.refuse();
        if self.is_video() || !frame.dependency.is_none() {
            self.window.request_key_frame();
        }
    }

    /// Gives up on `id` and on what depends on it. Returns `false` if it already has a fate.
    pub(crate) fn cancel(&mut self, now: Timestamp, id: FrameId, path: &Path) -> bool {
        let in_flight = self.window.get(id).is_some_and(|frame| frame.fate.is_none());
        let is_chain_broken = in_flight && self.window.cancel(id, moment(now, path));
        if is_chain_broken && self.is_video() && !self.closed {
            self.window.request_key_frame();
        }
        in_flight
    }

    pub(crate) fn cancel_all(&mut self, now: Timestamp, path: &Path) {
        for id in self.window.checkpoint().get() + 1..self.window.next_id().get() {
            self.cancel(now, FrameId::new(id), path);
        }
    }

    pub(crate) fn close(&mut self, now: Timestamp, path: &Path) {
        if !std::mem::replace(&mut self.closed, true) {
            self.cancel_all(now, path);
            self.window.close();
            self.device_log.iter_mut().for_each(DeviceLog::close);
            self.flow.playback(now, Playback::End);
        }
    }

    /// Takes the receiver's clock. Returns `false` if a newer datagram has overtaken this one.
    pub(crate) fn on_receiver_time(&mut self, now: Timestamp, time: NtpTime) -> bool {
        let is_newest = self.reports.accept_time(now, time);
        if is_newest {
            self.flow.crossed(Timestamp::from_nanos(time.nanos()), now);
        }
        is_newest
    }

    /// Takes a datagram that may hold this stream's event log.
    pub(crate) fn on_log(&mut self, now: Timestamp, datagram: &[u8]) {
        self.device_log.iter_mut().for_each(|log| log.on_rtcp(now, datagram));
    }

    /// Takes the echo of a report. Returns whether it is the first of that report.
    pub(crate) fn on_echo(&mut self, now: Timestamp, echo: Echo, path: &mut Path) -> bool {
        self.reports.on_echo(now, echo, path)
    }

    /// Takes the newest sequence number that has arrived.
    pub(crate) fn on_highest(&mut self, sequence: u16) {
        self.losses.highest = Some(sequence);
    }

    pub(crate) fn on_feedback(&mut self, now: Timestamp, feedback: Feedback<'_>, path: &mut Path) {
        let checkpoint = (self.window.next_id() + -1).at_or_before(feedback.checkpoint);
        if checkpoint < self.window.checkpoint() {
            return;
        }
        self.delay.on_feedback(feedback.playout_delay);
        // A stock receiver gives no arrival times, but it acknowledges a frame as it completes.
        let newest = self.window.get(feedback.acks(checkpoint).last().unwrap_or(checkpoint));
        if let Some(frame) = newest.filter(|it| !self.extended && it.fate != Some(Fate::Acked))
            && let Some(sequence) = frame.tail_sequence
        {
            let tail = Mark::Packet { stream: self.packetiser.index, sequence };
            path.rate.on_delivery(now, tail, now);
        }
        let moment = moment(now, path);
        self.window.advance(checkpoint, moment);
        feedback.acks(checkpoint).for_each(|id| self.window.acknowledge(id, moment));
        let mut nacks = feedback.nacks(checkpoint).peekable();
        let may_be_past_repair = nacks.peek().is_some() && self.is_video();
        nacks.for_each(|it| self.losses.on_nack(now, it, &mut self.window, &mut self.queue, path));
        if may_be_past_repair && let Some(id) = repair::past_repair(now, &self.window, path) {
            self.cancel(now, id, path);
        }
    }

    pub(crate) fn on_picture_loss(&mut self) {
        self.window.on_picture_loss();
    }

    /// Notes that the receiver is there.
    pub(crate) fn on_heard(&mut self, now: Timestamp) {
        self.window.events.has_news |= self.timeouts.on_heard(now);
    }

    /// Does what silence calls for by `now`.
    pub(crate) fn on_timeouts(&mut self, now: Timestamp, path: &mut Path) {
        while let Some((_, frame)) = self.next_expiry(path).filter(|it| it.0 <= now) {
            let id = frame.id;
            if self.is_video() {
                path.datagram_size.distrust();
            }
            self.window.get(id).inspect(|frame| self.timeouts.on_expired(now, frame, path));
            self.cancel(now, id, path);
        }
        while let Some((at, id)) = self.timeouts.next_blind_resend(&self.window, path)
            && at <= now
            && let Some(frame) = self.window.get_mut(id)
        {
            frame.touched = now;
            self.queue.resend(frame, 0..frame.layout.packets);
            if !path.counts_packets {
                // It is all that such a receiver lets on of its losses. A frame that is not
                // whole at the second try has lost much.
                let share = if frame.retransmitted > 0 { 0.75 } else { 0.0 };
                let lost = (share * frame.layout.packets as f64).max(1.0);
                path.rate.on_loss(Tally { packets: 0.0, lost, runs: 1.0 });
            }
        }
        if self.next_probe(path).is_some_and(|at| at <= now) {
            let needs_report = self.timeouts.probe(now, (&mut self.window, &mut self.queue), path);
            // The receiver may lack the first report too.
            if needs_report || !self.reports.is_answered() {
                self.reports.request();
            }
        }
    }

    fn next_expiry(&self, path: &Path) -> Option<(Timestamp, &Outgoing)> {
        self.timeouts.next_expiry(self.delay.longest(), (&self.window, &self.queue), path)
    }

    fn next_probe(&self, path: &Path) -> Option<Timestamp> {
        self.timeouts.next_probe(&self.window, path).filter(|_| !self.awaits_pacer(path))
    }

    /// How many bytes the congestion window lets it send. Sound must not wait behind a picture,
    /// and a stock receiver says nothing of a frame until it has all of it.
    fn window_allowance(&self, path: &Path) -> usize {
        let is_begun = || self.queue.next_new(&self.window).is_some_and(|it| !it.sent.is_empty());
        if !self.is_video() || (!self.extended && is_begun()) {
            usize::MAX
        } else {
            path.rate.window()
        }
    }

    /// Whether it has packets that only the pacer holds back.
    pub(crate) fn awaits_pacer(&self, path: &Path) -> bool {
        !self.queue.is_empty(&self.window) && self.window_allowance(path) > 0
    }

    /// Since when its oldest packet has waited to be sent.
    pub(crate) fn waiting_since(&self) -> Option<Timestamp> {
        self.queue.waiting_since(&self.window)
    }

    /// What its waiting packets will take of the link.
    pub(crate) fn unsent_bytes(&self, path: &Path) -> usize {
        self.queue.bytes(&self.window, path.overhead)
    }

    /// Fills `batch` with a report, or with repairs or new packets, if any may go now.
    pub(crate) fn transmit(&mut self, now: Timestamp, path: &mut Path, batch: &mut Batch) {
        let paced = if self.is_video() { path.pacer.allowance(now) } else { usize::MAX };
        let allowance = paced.min(self.window_allowance(path));
        let gap = self.report_gap(path).filter(|_| allowance > 0);
        if self.reports.is_due(now, gap)
            && let Some(media_time) = self.clock.at(now)
        {
            let may_probe = !self.timeouts.is_silent() && path.has_room_for_probe();
            return self.reports.write((now, media_time), &self.packetiser, may_probe, path, batch);
        }
        let (stream, sequence) = (self.packetiser.index, self.packetiser.sequence);
        let written =
            self.queue.write(now, allowance, &mut self.window, &mut self.packetiser, batch);
        let Some(load) = written else { return };
        let (packets, len) =
            (self.packetiser.sequence.wrapping_sub(sequence), batch.datagrams().bytes.len());
        let bytes = path.on_sent(now, Mark::Packet { stream, sequence }, packets, len);
        // A stock receiver says nothing until it has a frame's last packet.
        if self.extended || self.queue.next_new(&self.window).is_none_or(|it| it.sent.is_empty()) {
            path.rate.expect_feedback();
        }
        if self.is_video() {
            path.pacer.spend(now, bytes);
        }
        self.counters.count(load, packets, bytes);
        self.timeouts.on_sent(now);
        if let Load::Repair(id) = load {
            self.flow.frame(id.get() as u64).repair(Repair::Retransmit, packets.into(), now);
        }
    }

    /// If a frame is about to begin, how long after one report the next may go ahead of it.
    fn report_gap(&self, path: &Path) -> Option<Duration> {
        let frame = self.queue.next_new(&self.window).filter(|frame| frame.sent.is_empty())?;
        // A train is not worth marking on a path with much room to spare, nor if it is so short
        // that it would measure only the jitter.
        let is_roomy = path.forecast.budget > self.offered().scaled(8.0) && self.in_flight() == 1;
        let marks_train = !is_roomy && (frame.layout.packets > 1 || !path.rate.is_jittery());
        let gap = self.reports.gap(self.extended, marks_train, path.pacer.rate());
        (self.is_video() || !self.reports.is_answered()).then_some(gap)
    }

    /// When it next has something to do.
    pub(crate) fn deadline(&self, path: &Path) -> Option<Timestamp> {
        let expiry = self.next_expiry(path).map(|(at, _)| at);
        let resend = self.timeouts.next_blind_resend(&self.window, path).map(|(at, _)| at);
        let paced = self.awaits_pacer(path).then(|| path.pacer.next_turn());
        [expiry, resend, paced, self.next_probe(path), self.reports.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// The most that the OFFER said it would send, or what its kind usually does.
    pub(crate) fn offered(&self) -> Bitrate {
        let usual = Bitrate::from_bps(if self.is_video() { 10_000_000 } else { 128_000 });
        self.config.offer.bitrate().unwrap_or(usual)
    }

    /// What it has been taking of the link, and its repair bytes for each media byte.
    pub(crate) fn load(&self) -> (Option<Bitrate>, f64) {
        (self.counters.load, self.counters.overhead)
    }

    /// Tells the embedder of a new `target` bitrate, and the trace of the stream's figures.
    /// Returns whether it was time for those.
    pub(crate) fn publish(&mut self, now: Timestamp, target: Bitrate) -> bool {
        let is_default =
            !self.is_video() && !self.counters.has_announced() && target == self.offered();
        if !is_default && self.counters.is_news(target) {
            self.window.events.push(Event::TargetBitrate(target));
        }
        let is_time = self.counters.sample(now, self.flow);
        if is_time {
            self.flow.counter(now, "unacked_frames", self.in_flight() as f64);
        }
        if is_time && self.is_video() {
            self.flow.counter(now, "target_bitrate_kbps", target.bps() as f64 / 1e3);
        }
        is_time
    }

    /// Packets sent in all, those that were retransmissions, and those that were parity.
    pub(crate) fn packet_counts(&self) -> [u64; 3] {
        [self.packetiser.packets_sent, self.counters.retransmitted, self.counters.parity]
    }

    /// Emits the flow events that waited so as not to hold packets up.
    pub(crate) fn trace_progress(&mut self) {
        self.window.trace_progress();
    }

    pub(crate) fn set_playout_delay(&mut self, delay: Duration) {
        self.delay.unconfirmed = Some(delay);
    }

    pub(crate) fn playout_delay(&self) -> Duration {
        self.delay.reported
    }

    pub(crate) fn needs_key_frame(&self) -> bool {
        self.window.needs_key_frame()
    }

    pub(crate) fn newest_received(&self) -> Option<FrameId> {
        self.window.newest_received()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.window.in_flight()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.window.events.pop()
    }

    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.window.events.has_news)
    }

    /// The payloads that it is done with. From the first call on, it keeps them for the next.
    pub(crate) fn released(&mut self) -> &mut Vec<Bytes> {
        self.window.released.get_or_insert_default()
    }
}

fn moment(now: Timestamp, path: &Path) -> Moment {
    Moment { now, rtt: path.round_trip.measured() }
}

/// How the trace names a refusal.
fn reason(refusal: Refusal, is_overdue: bool) -> DropReason {
    match refusal {
        Refusal::ReceiverSilent => DropReason::NoFeedback,
        Refusal::Full | Refusal::Congested if is_overdue => DropReason::NoFeedback,
        Refusal::Full | Refusal::Congested => DropReason::Congested,
        Refusal::ReferenceLost => DropReason::KeyFrameNeeded,
        Refusal::Closed => DropReason::Closed,
        Refusal::BadReference(_)
        | Refusal::TooLarge(_)
        | Refusal::OutOfOrder
        | Refusal::WrongClock => DropReason::Invalid,
    }
}
