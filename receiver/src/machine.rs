use std::ops::RangeInclusive;
use std::time::Duration;

use castflow_link::{Batch, Machine};
use castflow_wire::rtcp::{self, Packet};
use castflow_wire::{Negotiated, Parity, RtpPacket, Ssrc};
use tracing_flow_core::{DropReason, Flow, Host, Step, Timestamp};

use crate::feedback::FeedbackScheduler;
use crate::playout::Playout;
use crate::stream::{Stream, Urgency};
use crate::{ReceivedFrame, ReportError, Token};

/// A sender report that is larger than this has been padded, to try the path.
const MAX_UNPADDED_REPORT: usize = 1000;

/// When the jitter buffer hands a frame to the player.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Release {
    /// At its playout time less the player's lead.
    #[default]
    Timed,
    /// As soon as it is whole and those before it have gone: for players that do their own waiting.
    /// A picture that is a key frame does not wait for repairs to those before it.
    Immediate,
}

/// A receiver's choices. The defaults suit live video.
#[derive(Debug, Clone)]
pub struct ReceiverConfig {
    /// When frames go to the player.
    pub release: Release,
    /// The bounds of the automatic playout delay.
    pub auto_delay: RangeInclusive<Duration>,
    /// The most that one stream buffers. Past that its oldest frames are dropped. The default
    /// holds five seconds at 200 Mbit/s.
    pub max_buffered_bytes: usize,
    /// Whose clock its times are on. Only a simulation has reason to change this.
    pub host: Host,
}

impl Default for ReceiverConfig {
    fn default() -> Self {
        Self {
            release: Release::Timed,
            auto_delay: Duration::ZERO..=Duration::from_secs(1),
            max_buffered_bytes: 128 << 20,
            host: Host::local(),
        }
    }
}

/// What a receiver knows of its session, over all streams.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceiverStats {
    /// The smoothed round-trip time. A stock sender gives no way to measure it.
    pub rtt: Option<Duration>,
    /// The time from capture to playout that it aims for.
    pub playout_delay: Duration,
    /// Whole frames that wait for the player.
    pub buffered_frames: usize,
    /// The memory that those and the unfinished ones hold.
    pub buffered_bytes: usize,
    /// RTP packets that arrived.
    pub packets: u64,
    /// Those that did not, whether or not they were repaired.
    pub packets_lost: u64,
    /// Those that were rebuilt from parity.
    pub packets_recovered: u64,
    /// Frames that were given up, and frames that needed them.
    pub frames_skipped: u64,
}

/// A receiver without I/O. [`Receiver`](crate::Receiver) drives one, and documents the methods.
///
/// Streams are named by their place in [`Negotiated::streams`]; any other number panics.
#[derive(Debug)]
pub struct ReceiverMachine {
    streams: Vec<Stream>,
    playout: Playout,
    /// Only where the sender is castflow.
    scheduler: Option<FeedbackScheduler>,
    /// When a call last gave a stream something to say that no datagram had called for.
    woken_at: Option<Timestamp>,
}

impl ReceiverMachine {
    /// A receiver for `session`.
    pub fn new(session: &Negotiated, config: &ReceiverConfig, now: Timestamp) -> Self {
        if session.extended {
            Parity::prepare();
        }
        let streams = (0..session.streams.len()).map(|it| Stream::new(session, it, config, now));
        Self {
            streams: streams.collect(),
            playout: Playout::new(session.playout_delay, config),
            scheduler: session.extended.then(FeedbackScheduler::new),
            woken_at: None,
        }
    }

    /// The stream's next frame, if it has been released.
    pub fn poll_frame(&mut self, now: Timestamp, stream: usize) -> Option<ReceivedFrame> {
        let urgency = self.streams[stream].urgency();
        let frame = self.streams[stream].poll_frame(now, &mut self.playout);
        if self.streams[stream].urgency() > urgency {
            self.woken_at = Some(now);
        }
        frame
    }

    /// Whether the stream will deliver no more frames.
    pub fn is_exhausted(&self, stream: usize) -> bool {
        self.streams[stream].is_exhausted()
    }

    /// The token of the frame with this RTP timestamp, while the player holds it.
    pub fn token_for(&self, stream: usize, timestamp: u32) -> Option<Token> {
        self.streams[stream].token_for(timestamp)
    }

    /// Says that a frame passed `step` `at` that time.
    pub fn mark(
        &mut self,
        now: Timestamp,
        stream: usize,
        token: Token,
        step: Step,
        at: Timestamp,
    ) -> Result<(), ReportError> {
        self.streams[stream].mark(now, token, step, at)
    }

    /// Says which `refresh` the player aims a frame at.
    pub fn aim(
        &self,
        now: Timestamp,
        stream: usize,
        token: Token,
        refresh: Timestamp,
    ) -> Result<(), ReportError> {
        self.streams[stream].aim(now, token, refresh)
    }

    /// Says that a frame was, or will be, shown or heard `at` that time.
    pub fn played_out(
        &mut self,
        now: Timestamp,
        stream: usize,
        token: Token,
        at: Timestamp,
    ) -> Result<(), ReportError> {
        self.streams[stream].end_frame(now, token, None, at)
    }

    /// Says that a frame was given up `at` that time.
    pub fn discard(
        &mut self,
        now: Timestamp,
        stream: usize,
        token: Token,
        reason: DropReason,
        at: Timestamp,
    ) -> Result<(), ReportError> {
        self.streams[stream].end_frame(now, token, Some(reason), at)
    }

    /// Says how long before their playout time the player needs the stream's frames.
    pub fn set_lead(&mut self, stream: usize, lead: Duration) {
        self.streams[stream].set_lead(lead);
    }

    /// Asks the sender for a key frame, until one comes.
    pub fn request_key_frame(&mut self, now: Timestamp, stream: usize) {
        self.streams[stream].request_key_frame();
        self.woken_at = Some(now);
    }

    /// Takes no more packets. Frames that are whole still play.
    pub fn finish(&mut self, now: Timestamp) {
        self.streams.iter_mut().for_each(|stream| stream.finish(now));
    }

    /// The stream's end of the trace.
    pub fn flow(&self, stream: usize) -> Flow {
        self.streams[stream].flow()
    }

    /// What it knows of the session.
    pub fn stats(&self) -> ReceiverStats {
        let mut stats =
            ReceiverStats { rtt: self.playout.clock.round_trip(), ..Default::default() };
        self.streams.iter().for_each(|stream| stream.add_to(&mut stats, &self.playout));
        stats
    }

    fn is_open(&self) -> bool {
        self.streams.iter().all(Stream::is_open)
    }

    /// Puts feedback into the empty `batch`, if any is due.
    fn give_feedback(&mut self, now: Timestamp, batch: &mut Batch) {
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.transmit(now, &mut self.streams, &self.playout, batch);
        } else if let Some(stream) = self.streams.iter_mut().find(|it| it.urgency() > Urgency::None)
        {
            batch.push(|out| stream.write_feedback(now, true, &self.playout, out));
        }
    }

    fn stream_from(&self, sender: Ssrc) -> Option<usize> {
        self.streams.iter().position(|stream| stream.config.offer.ssrc == sender)
    }

    fn on_rtp(&mut self, now: Timestamp, datagram: &[u8]) -> Option<()> {
        let packet = RtpPacket::parse(datagram).ok()?;
        let index = self.stream_from(packet.ssrc)?;
        if self.is_open() {
            self.scheduler.iter_mut().for_each(|it| it.on_packet(now, index, &packet));
            self.streams[index].on_packet(now, &packet, &mut self.playout);
        }
        Some(())
    }

    fn on_rtcp(&mut self, now: Timestamp, datagram: &[u8]) -> Option<()> {
        let (mut report, mut echo) = (None, None);
        for packet in rtcp::parse(datagram).map_while(Result::ok) {
            match packet {
                Packet::SenderReport(found) => report = Some(found),
                Packet::ExtendedReport(found) => echo = found.echo,
                _ => {}
            }
        }
        let index = self.stream_from(report?.sender)?;
        let stream = &mut self.streams[index];
        let echo = echo.filter(|(of, _)| *of == stream.config.receiver).map(|(_, echo)| echo);
        if stream.is_open() {
            stream.on_sender_report(
                now,
                (report?, datagram.len() > MAX_UNPADDED_REPORT),
                echo,
                &mut self.playout,
            );
        }
        Some(())
    }
}

impl Machine for ReceiverMachine {
    fn receive(&mut self, now: Timestamp, datagram: &[u8]) -> bool {
        match rtcp::is_rtcp(datagram) {
            true => self.on_rtcp(now, datagram).is_some(),
            false => self.on_rtp(now, datagram).is_some(),
        }
    }

    fn transmit(&mut self, now: Timestamp, batch: &mut Batch) {
        self.woken_at = None;
        self.streams.iter_mut().for_each(|stream| stream.on_time(now, &self.playout));
        if self.is_open() {
            self.give_feedback(now, batch);
        }
        if batch.is_empty() {
            self.streams.iter_mut().for_each(Stream::emit_deferred);
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        let scheduler = self.scheduler.as_ref().filter(|_| self.is_open());
        let feedback = scheduler.and_then(|it| it.deadline(&self.streams));
        let streams = self.streams.iter().filter_map(|stream| stream.deadline(&self.playout));
        streams.chain(feedback).chain(self.woken_at).min()
    }

    fn take_news(&mut self) -> bool {
        self.streams.iter_mut().fold(false, |any, it| std::mem::take(&mut it.has_news) | any)
    }

    fn close(&mut self, now: Timestamp) {
        self.streams.iter_mut().for_each(|stream| stream.close(now));
    }
}
