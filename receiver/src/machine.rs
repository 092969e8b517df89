use std::ops::RangeInclusive;
use std::time::Duration;

use castflow_link::{Batch, Machine};
use castflow_wire::rtcp::{self, Packet};
use castflow_wire::{Negotiated, Parity, RtpPacket, Ssrc};
use tracing_flow::{DropReason, Flow, Host, Step, Timestamp};

use crate::playout::Playout;
use crate::stream::Stream;
use crate::{ReceivedFrame, ReportError, Token};

/// When the jitter buffer hands a frame to the player.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Release {
    /// At its playout time less the player's lead.
    #[default]
    Timed,
    /// As soon as it is whole and those before it have gone: for players that do their own waiting.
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
}

impl ReceiverMachine {
    /// A receiver for `session`.
    pub fn new(session: &Negotiated, config: &ReceiverConfig, now: Timestamp) -> Self {
        if session.extended {
            Parity::prepare();
        }
        let streams = (0..session.streams.len()).map(|it| Stream::new(session, it, config, now));
        Self { streams: streams.collect(), playout: Playout::new(session.playout_delay, config) }
    }

    /// The stream's next frame, if it has been released.
    pub fn poll_frame(&mut self, now: Timestamp, stream: usize) -> Option<ReceivedFrame> {
        self.streams[stream].poll_frame(now, &mut self.playout)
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
        self.streams[stream].request_key_frame(now);
    }

    /// Takes no more packets. Frames that are whole still play.
    pub fn finish(&mut self, now: Timestamp) {
        self.streams.iter_mut().for_each(|stream| stream.finish(now));
    }

    /// The stream's end of the trace.
    pub fn flow(&self, stream: usize) -> Flow {
        self.streams[stream].flow
    }

    /// What it knows of the session.
    pub fn stats(&self) -> ReceiverStats {
        let mut stats =
            ReceiverStats { rtt: self.playout.clock.round_trip(), ..Default::default() };
        self.streams.iter().for_each(|stream| stream.add_to(&mut stats, &self.playout));
        stats
    }

    fn stream_from(&self, sender: Ssrc) -> Option<usize> {
        self.streams.iter().position(|stream| stream.config.offer.ssrc == sender)
    }

    fn on_rtp(&mut self, now: Timestamp, datagram: &[u8]) -> Option<()> {
        let packet = RtpPacket::parse(datagram).ok()?;
        let index = self.stream_from(packet.ssrc)?;
        self.streams[index].on_packet(now, &packet, &mut self.playout);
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
        stream.on_sender_report(now, report?, echo, &mut self.playout);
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
        for stream in &mut self.streams {
            stream.transmit(now, &self.playout, batch);
            if !batch.is_empty() {
                return;
            }
        }
        self.streams.iter_mut().for_each(Stream::emit_deferred);
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.streams.iter().filter_map(|stream| stream.deadline(&self.playout)).min()
    }

    fn take_news(&mut self) -> bool {
        self.streams.iter_mut().fold(false, |any, it| std::mem::take(&mut it.has_news) | any)
    }

    fn close(&mut self, now: Timestamp) {
        self.streams.iter_mut().for_each(|stream| stream.close(now));
    }
}
