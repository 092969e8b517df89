//! One stream: admitting its frames here, and sending and repairing them in the modules below.

mod counters;
mod device_log;
mod feedback;
mod media_clock;
mod outgoing;
mod timeouts;
mod transmit;
mod window;

use std::collections::VecDeque;
use std::time::Duration;

use castflow_wire::rtcp::Echo;
use castflow_wire::{
    Bitrate, FrameCipher, FrameId, MAX_FRAME_BYTES, MediaKind, Negotiated, NegotiatedStream,
    NtpTime, PlayoutDelay, ShortTime,
};
use tracing_flow::{DropReason, Flow, Playback, Side, Step, StreamInfo, StreamKey, Timestamp};

use self::counters::Counters;
use self::device_log::DeviceLog;
use self::media_clock::MediaClock;
use self::outgoing::{Layout, Outgoing, Packetiser, Untraced};
use self::window::{Moment, Window};
use crate::path::{LossCounts, Path};
use crate::{Dependency, Event, Frame, Refusal, SenderConfig};

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) config: NegotiatedStream,
    extended: bool,
    wants_parity: bool,
    /// Whether its frames are the trains by which the path is measured.
    measures_path: bool,
    window: Window,
    clock: MediaClock,
    packetiser: Packetiser,
    /// The first frame that has packets left to send for the first time.
    unsent: FrameId,
    resends: VecDeque<(FrameId, u16)>,
    /// The playout delay that the receiver last reported.
    playout_delay: Duration,
    /// A fixed delay that the receiver has yet to confirm.
    new_playout_delay: Option<Duration>,
    reports: Reports,
    timeouts: timeouts::Timeouts,
    loss_counts: Option<LossCounts>,
    counters: Counters,
    device_log: Option<DeviceLog>,
    closed: bool,
}

/// The state of the exchange of reports.
#[derive(Debug, Default)]
struct Reports {
    sent_at: Option<Timestamp>,
    /// What the stream has put on the link since then.
    bytes_since: usize,
    /// Whether one must go before the next packet.
    due: bool,
    /// The time in the receiver's newest report, and when that arrived.
    heard: Option<(NtpTime, Timestamp)>,
    /// The report that the receiver last echoed.
    echoed: ShortTime,
    /// When that was sent, and its round trip.
    answered: Option<(Timestamp, Duration)>,
    /// Takes the two clocks' offset out of one-way delays, so that they do not wrap.
    delay_origin: Option<u32>,
    /// The frame whose arrival was reported last, and its first packet's delay in nanoseconds.
    head_delay: Option<(FrameId, i64)>,
}

impl Reports {
    fn echo(&self, now: Timestamp) -> Option<Echo> {
        self.heard.map(|(time, at)| Echo { time: time.short(), held: (now - at).into() })
    }
}

impl Stream {
    pub(crate) fn new(
        session: &Negotiated,
        index: usize,
        options: &SenderConfig,
        now: Timestamp,
    ) -> Self {
        let config = session.streams[index].clone();
        let offer = &config.offer;
        let info = StreamInfo {
            session: Some(session.trace_key()),
            frame_interval: offer.frame_rate.map(|rate| rate.interval()),
            variable_rate: Some(offer.variable_rate),
            ..match offer.kind {
                MediaKind::Audio => StreamInfo::audio("audio"),
                MediaKind::Video => StreamInfo::video("video"),
            }
        };
        let key = StreamKey(config.trace_key());
        let flow = Flow::open_end(key, Side::Sender, options.host, now, info);
        Self {
            extended: session.extended,
            wants_parity: session.extended && options.parity,
            measures_path: index + 1 == session.streams.len(),
            window: Window::new(flow, options.max_in_flight),
            clock: MediaClock::new(offer.time_base),
            packetiser: Packetiser {
                cipher: FrameCipher::new(&offer.keys),
                ssrc: offer.ssrc,
                payload_type: offer.payload_type,
                // Random, since the key is made of secrets, and yet the same in a seeded test.
                sequence: key.0 as u16,
                packets_sent: 0,
                bytes_sent: 0,
            },
            unsent: FrameId::FIRST,
            resends: VecDeque::new(),
            playout_delay: match session.playout_delay {
                PlayoutDelay::Fixed(_) => offer.target_delay,
                PlayoutDelay::Auto | PlayoutDelay::Lowest => Duration::ZERO,
            },
            new_playout_delay: match session.playout_delay {
                PlayoutDelay::Fixed(delay) if delay != offer.target_delay => Some(delay),
                _ => None,
            },
            reports: Reports::default(),
            timeouts: timeouts::Timeouts::default(),
            loss_counts: None,
            counters: Counters::default(),
            device_log: (options.device_log && !session.extended)
                .then(|| DeviceLog::new(session, flow)),
            closed: false,
            config,
        }
    }

    pub(crate) fn flow(&self) -> Flow {
        self.window.flow
    }

    pub(crate) fn is_video(&self) -> bool {
        self.config.offer.kind == MediaKind::Video
    }

    /// The frame that the next would refer to, if it would be admitted.
    pub(crate) fn admission(&self, dependency: Dependency) -> Result<FrameId, Refusal> {
        if self.closed {
            return Err(Refusal::Closed);
        }
        let reference = self.window.reference(dependency)?;
        match self.timeouts.silent_since {
            Some(_) => Err(Refusal::ReceiverSilent),
            None if !self.window.has_room(dependency) => Err(Refusal::Full),
            None => Ok(reference),
        }
    }

    /// As [`admission`](Self::admission), for a frame that exists.
    pub(crate) fn check(&self, frame: &Frame) -> Result<FrameId, Refusal> {
        if frame.payload.len() > MAX_FRAME_BYTES {
            return Err(Refusal::TooLarge(frame.payload.len()));
        } else if !self.clock.is_in_order(frame) {
            return Err(Refusal::OutOfOrder);
        }
        self.admission(frame.dependency)
    }

    pub(crate) fn enqueue(
        &mut self,
        now: Timestamp,
        mut frame: Frame,
        path: &mut Path,
    ) -> Result<FrameId, Refusal> {
        frame.encoded.get_or_insert(now);
        let reference = self.check(&frame).inspect_err(|_| self.refuse(now, &frame))?;
        let (id, key) = (self.window.next_id(), frame.dependency == Dependency::Key);
        let mut layout = Layout::new(frame.payload.len(), path.datagram_size.get());
        if self.wants_parity && path.rate.has_room_for_parity() {
            layout.parity = path.loss.parity_for(layout.packets);
        }
        path.rate.on_enqueued(layout.wire_bytes(layout.packets + layout.parity));
        let (rtp_time, jumped) = self.clock.stamp(&frame);
        self.reports.due |= jumped;
        if key && !self.extended && self.is_video() {
            self.clear_way_for_key_frame();
        }
        if let Some(log) = &mut self.device_log {
            log.expect(id, rtp_time, layout.packets);
        }
        self.window.admit(Outgoing {
            id,
            reference,
            key,
            rtp_time,
            playout_delay: self.new_playout_delay,
            captured: frame.captured,
            enqueued: now,
            payload: std::mem::take(&mut frame.payload),
            layout,
            parity: Vec::new(),
            sent: Vec::with_capacity(layout.packets + layout.parity),
            requested: 0,
            retransmitted: 0,
            bytes_ahead: 0,
            was_paced: false,
            was_nacked: false,
            touched: now,
            fate: None,
            untraced: Untraced::Everything(frame),
        });
        Ok(id)
    }

    /// Records a frame that was `captured` and never encoded, for want of room or of time.
    pub(crate) fn skip(&self, now: Timestamp, captured: Timestamp) {
        let is_blocked = self.admission(Dependency::Previous).is_err_and(Refusal::is_temporary)
            || self.timeouts.silent_since.is_some();
        let frame = self.flow().unnumbered_frame();
        frame.step(Step::Capture, captured);
        frame.dropped(if is_blocked { DropReason::Refused } else { DropReason::Encoder }, now);
    }

    /// Emits the flow events that waited so as not to hold packets up.
    pub(crate) fn trace_progress(&mut self) {
        self.window.trace_progress();
    }

    /// Records that `frame` will never be sent, and keeps what depends on it from being.
    pub(crate) fn refuse(&mut self, now: Timestamp, frame: &Frame) {
        let flow = self.window.flow.unnumbered_frame();
        frame.trace_past(flow);
        flow.dropped(DropReason::Refused, now);
        self.window.refuse();
        if self.is_video() || !frame.dependency.is_none() {
            self.window.request_key_frame();
        }
    }

    /// Gives up on `id` and on what depends on it. Returns `false` if it already has a fate.
    pub(crate) fn cancel(&mut self, now: Timestamp, id: FrameId, path: &Path) -> bool {
        let in_flight = self.window.get_mut(id).is_some_and(|frame| frame.fate.is_none());
        if in_flight && self.window.cancel(id, moment(now, path)) && self.is_video() {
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
            self.window.needs_key_frame = true;
            self.cancel_all(now, path);
            self.window.frames.iter_mut().for_each(|frame| frame.payload.clear());
            if let Some(log) = &mut self.device_log {
                log.close();
            }
            self.window.flow.playback(now, Playback::End);
            self.window.has_news = true;
        }
    }

    pub(crate) fn set_playout_delay(&mut self, delay: Duration) {
        self.new_playout_delay = Some(delay);
    }

    pub(crate) fn playout_delay(&self) -> Duration {
        self.playout_delay
    }

    pub(crate) fn needs_key_frame(&self) -> bool {
        self.window.needs_key_frame
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.window.in_flight
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.window.poll_event()
    }

    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.window.has_news)
    }

    /// The most that the OFFER said it would send, or what its kind usually does.
    pub(crate) fn offered(&self) -> Bitrate {
        let usual = Bitrate::from_bps(if self.is_video() { 10_000_000 } else { 128_000 });
        self.config.offer.bitrate().unwrap_or(usual)
    }
}

fn moment(now: Timestamp, path: &Path) -> Moment {
    Moment { now, rtt: path.round_trip.measured() }
}
