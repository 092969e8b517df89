use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use castflow_link::{Batch, Machine};
use castflow_wire::rtcp::Arrivals;
use castflow_wire::{Bitrate, FrameId, Negotiated, NegotiationError, Parity, PlayoutDelay};
use tracing_flow_core::{Flow, Host, Timestamp};

use crate::feedback::FeedbackReader;
use crate::path::Path;
use crate::stream::Stream;
use crate::{Dependency, Event, Frame, Refusal, allocation};

/// While feedback is overdue, the advice is brought up to date this often, and for this long.
const STALL_TICK: Duration = Duration::from_millis(10);
const STALL_WATCH: Duration = Duration::from_secs(5);

/// A sender's choices. The defaults suit live video.
#[derive(Debug, Clone)]
pub struct SenderConfig {
    /// The most frames of a stream that may await their fate. Cast allows 120.
    pub max_in_flight: usize,
    /// Whether to send parity when the path loses packets and the receiver is castflow.
    pub parity: bool,
    /// Whose clock its times are on. Only a simulation has reason to change this.
    pub host: Host,
    /// Whether a plain Cast receiver's event log is traced as that receiver's events. Turn it off
    /// where the receiver runs in this process, and so traces them itself.
    pub device_log: bool,
}

impl Default for SenderConfig {
    fn default() -> Self {
        Self {
            max_in_flight: FrameId::WINDOW as usize,
            parity: true,
            host: Host::local(),
            device_log: true,
        }
    }
}

/// What a sender knows of its session. What it has not measured is `None`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct SenderStats {
    /// The smoothed round-trip time.
    pub rtt: Option<Duration>,
    /// The share of packets lost lately.
    pub loss: Option<f64>,
    /// The rate of the path's narrowest link.
    pub capacity: Option<Bitrate>,
    /// The rate at which packets are sent.
    pub pacing: Bitrate,
    /// The largest datagram that the path is known to carry.
    pub datagram_size: usize,
    /// The playout delay that the receiver last reported.
    pub playout_delay: Duration,
    /// Frames that await their fate, over all streams.
    pub frames_in_flight: usize,
    /// RTP packets sent, of every kind.
    pub packets: u64,
    /// Those that were retransmissions.
    pub retransmitted: u64,
    /// Those that were parity.
    pub parity: u64,
}

/// A sender without I/O. [`Sender`](crate::Sender) drives one, and documents the methods.
///
/// Streams are named by their place in [`Negotiated::streams`]; any other number panics.
#[derive(Debug)]
pub struct SenderMachine {
    streams: Vec<Stream>,
    path: Path,
    feedback: FeedbackReader,
    /// The latest time that it has been given. A datagram's arrival time may lie before that.
    now: Timestamp,
}

impl SenderMachine {
    /// A sender for `session`, over a link with these `datagram_sizes`.
    pub fn new(
        session: &Negotiated,
        config: &SenderConfig,
        datagram_sizes: RangeInclusive<usize>,
        now: Timestamp,
    ) -> Self {
        if session.extended && config.parity {
            Parity::prepare();
        }
        let streams = 0..session.streams.len();
        let streams: Vec<_> =
            streams.map(|index| Stream::new(session, index, config, now)).collect();
        let offered = streams.iter().fold(0u64, |sum, it| sum.saturating_add(it.offered().bps()));
        let ack_delay = if session.extended { Arrivals::MAX_DELAY } else { Duration::ZERO };
        let path = Path::new(now, Bitrate::from_bps(offered), datagram_sizes, ack_delay);
        Self { streams, path, feedback: FeedbackReader::new(session.extended), now }
    }

    /// Whether a frame with this `dependency` should be encoded now.
    pub fn admission(&self, stream: usize, dependency: Dependency) -> Result<(), Refusal> {
        self.streams[stream].admission(dependency, &self.path)
    }

    /// Admits `frame`, or refuses it for good.
    pub fn enqueue(
        &mut self,
        now: Timestamp,
        stream: usize,
        frame: Frame,
    ) -> Result<FrameId, Refusal> {
        let outcome = self.streams[stream].enqueue(now, frame, &self.path);
        self.update_forecast(now);
        outcome
    }

    /// Why `frame` would have to wait for room, if it would.
    pub(crate) fn must_wait(
        &self,
        now: Timestamp,
        stream: usize,
        frame: &Frame,
    ) -> Option<Refusal> {
        self.streams[stream].check(now, frame).err().filter(|why| why.is_temporary())
    }

    /// Treats `frame` as refused, because whoever waited for room for it has gone.
    pub(crate) fn abandon(&mut self, now: Timestamp, stream: usize, frame: &Frame) {
        let why = self.must_wait(now, stream, frame).unwrap_or(Refusal::Full);
        self.streams[stream].refuse(now, frame, why, &self.path);
    }

    /// Records a frame that was captured and never encoded.
    pub fn skip(&self, now: Timestamp, stream: usize, captured: Timestamp) {
        self.streams[stream].skip(now, captured, &self.path);
    }

    /// Gives up on a frame and on those that depend on it. Returns whether it was in flight.
    pub fn cancel(&mut self, now: Timestamp, stream: usize, frame: FrameId) -> bool {
        self.streams[stream].cancel(now, frame, &self.path)
    }

    /// Gives up on every frame of the stream that is in flight.
    pub fn cancel_all(&mut self, now: Timestamp, stream: usize) {
        self.streams[stream].cancel_all(now, &self.path);
    }

    /// The stream's oldest event that has not been taken.
    pub fn poll_event(&mut self, stream: usize) -> Option<Event> {
        self.streams[stream].poll_event()
    }

    /// Whether the stream's next frame should be a key frame.
    pub fn needs_key_frame(&self, stream: usize) -> bool {
        self.streams[stream].needs_key_frame()
    }

    /// The newest frame of the stream that the receiver surely has, and can decode.
    pub fn newest_received(&self, stream: usize) -> Option<FrameId> {
        self.streams[stream].newest_received()
    }

    /// What the stream's encoder should aim for.
    pub fn target_bitrate(&self, stream: usize) -> Bitrate {
        allocation::target_bitrate(&self.streams[stream], &self.streams, &self.path)
    }

    /// Changes a fixed playout delay, from each stream's next frame on.
    pub fn set_playout_delay(&mut self, delay: Duration) -> Result<(), NegotiationError> {
        PlayoutDelay::check(delay)?;
        self.streams.iter_mut().for_each(|stream| stream.set_playout_delay(delay));
        Ok(())
    }

    /// The stream's end of the trace.
    pub fn flow(&self, stream: usize) -> Flow {
        self.streams[stream].flow
    }

    /// Whether the session is over.
    pub fn is_closed(&self) -> bool {
        self.streams.iter().all(Stream::is_closed)
    }

    /// What it knows of the session.
    pub fn stats(&self) -> SenderStats {
        let count = |kind: usize| self.streams.iter().map(|it| it.packet_counts()[kind]).sum();
        SenderStats {
            rtt: self.path.round_trip.measured(),
            loss: self.path.rate.loss(),
            capacity: self.path.rate.capacity(),
            pacing: self.path.pacer.rate(),
            datagram_size: self.path.datagram_size.get(),
            playout_delay: self.streams.iter().map(Stream::playout_delay).max().unwrap_or_default(),
            frames_in_flight: self.streams.iter().map(Stream::in_flight).sum(),
            packets: count(0),
            retransmitted: count(1),
            parity: count(2),
        }
    }

    /// Brings `admission` and `target_bitrate` up to date.
    pub(crate) fn update_forecast(&mut self, now: Timestamp) {
        self.now = self.now.max(now);
        if self.streams.iter().all(|stream| stream.in_flight() == 0) {
            self.path.rate.on_all_settled(self.now);
        }
        let unsent = self.streams.iter().map(|stream| stream.unsent_bytes(&self.path)).sum();
        self.path.forecast = self.path.rate.forecast(self.now, unsent);
    }

    /// Tells the embedder and the trace what has changed.
    fn publish(&mut self) {
        for index in 0..self.streams.len() {
            let (now, target) = (self.now, self.target_bitrate(index));
            // The path's counters go with the last stream's, which is video if any is.
            if self.streams[index].publish(now, target) && index + 1 == self.streams.len() {
                let (flow, SenderStats { rtt, loss, .. }) = (self.flow(index), self.stats());
                rtt.inspect(|rtt| flow.counter(now, "rtt_ms", rtt.as_secs_f64() * 1e3));
                loss.inspect(|loss| flow.counter(now, "loss_percent", loss * 100.0));
            }
        }
    }
}

impl Machine for SenderMachine {
    fn receive(&mut self, now: Timestamp, datagram: &[u8]) -> bool {
        let is_ours = self.feedback.read(now, datagram, &mut self.streams, &mut self.path);
        if is_ours && !self.is_closed() {
            self.update_forecast(now);
            self.publish();
        }
        is_ours
    }

    fn transmit(&mut self, now: Timestamp, batch: &mut Batch) {
        if self.is_closed() {
            return;
        }
        // Sound goes first, and then the picture that has waited longest.
        let turn = |stream: &Stream| stream.waiting_since().filter(|_| stream.is_video());
        self.streams.iter_mut().for_each(|stream| stream.on_timeouts(now, &mut self.path));
        let first = self.streams.iter().filter_map(turn).min();
        for is_its_turn in [true, false] {
            for stream in &mut self.streams {
                if batch.is_empty()
                    && turn(stream).is_none_or(|it| Some(it) == first) == is_its_turn
                {
                    stream.transmit(now, &mut self.path, batch);
                }
            }
        }
        if !batch.is_empty() {
            return;
        }
        if !self.streams.iter().any(|stream| stream.awaits_pacer(&self.path)) {
            self.path.rate.on_pause();
        }
        self.update_forecast(now);
        if self.path.rate.is_overdue(now) {
            self.publish();
        }
        self.streams.iter_mut().for_each(Stream::trace_progress);
    }

    fn deadline(&self) -> Option<Timestamp> {
        let due = self.path.rate.feedback_due().filter(|&due| self.now - due < STALL_WATCH);
        let tick = due.map(|due| due.max(self.now) + STALL_TICK);
        let streams = self.streams.iter().filter_map(|stream| stream.deadline(&self.path));
        streams.chain(tick).min().filter(|_| !self.is_closed())
    }

    fn take_released(&mut self) -> Vec<Bytes> {
        self.streams.iter_mut().flat_map(|stream| stream.released().drain(..)).collect()
    }

    fn take_news(&mut self) -> bool {
        self.streams.iter_mut().fold(false, |any, stream| stream.take_news() | any)
    }

    fn close(&mut self, now: Timestamp) {
        self.streams.iter_mut().for_each(|stream| stream.close(now, &self.path));
    }
}

#[cfg(test)]
mod tests {
    use castflow_wire::{Answer, Offer, StreamOffer};

    use super::*;

    fn offer(streams: usize) -> Offer {
        let video = || StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
        Offer::new(std::iter::repeat_with(video).take(streams))
    }

    /// Offers frames to a sender that never hears back. Returns what became of each.
    fn offered(frames: impl Iterator<Item = (usize, Dependency)>) -> Vec<Result<(), Refusal>> {
        let (offer, now) = (offer(1), Timestamp::default());
        let session = Negotiated::new(&offer, &Answer::accept(&offer, 1)).unwrap();
        let mut sender = SenderMachine::new(&session, &SenderConfig::default(), 1232..=1472, now);
        let enqueue =
            |(len, dependency)| sender.enqueue(now, 0, Frame::new(vec![0; len], dependency, now));
        frames.map(enqueue).map(|outcome| outcome.map(drop)).collect()
    }

    #[test]
    fn the_last_twenty_ids_are_kept_for_frames_that_need_no_other() {
        let kinds = (0..122)
            .map(|it| if (1..=100).contains(&it) { Dependency::Previous } else { Dependency::Key });
        let outcomes = offered(kinds.map(|dependency| (1, dependency)));
        let refused = (0..).zip(outcomes).filter(|(_, outcome)| *outcome == Err(Refusal::Full));
        assert_eq!(refused.map(|(index, _)| index).collect::<Vec<_>>(), [100, 121]);
    }

    #[test]
    fn bytes_in_flight_and_references_are_bounded() {
        let outcomes = offered([(9 << 20, Dependency::Key); 3].into_iter());
        assert_eq!(outcomes, [Ok(()), Ok(()), Err(Refusal::Full)]);
        let ahead = FrameId::new(5);
        assert_eq!(
            offered([(1, Dependency::On(ahead))].into_iter()),
            [Err(Refusal::BadReference(ahead))]
        );
    }

    #[test]
    fn a_ninth_stream_is_refused() {
        let offer = offer(9);
        let session = Negotiated::new(&offer, &Answer::accept_where(&offer, 1, |_| true));
        assert_eq!(session.unwrap_err(), NegotiationError::TooManyStreams(9));
    }
}
