//! How much to send, how fast, and when to stop, from what the path has delivered.
//!
//! The budget is a share of the [capacity](super::capacity). It rises no faster than the
//! [ramp](super::ramp) allows, stays under any limit that [loss](super::loss) has shown, and gives
//! up as much as drains the queue that is forecast. Feedback that is overdue counts as time in
//! which the link delivered nothing.

use std::ops::Range;
use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow_core::Timestamp;

use super::base_delay::BaseDelay;
use super::capacity::{Capacity, Delivery, HEADROOM};
use super::in_flight::{InFlight, Mark};
use super::loss::{Loss, LossReport, Tally};
use super::parity::parity_for;
use super::queue_depth::QueueDepth;
use super::ramp::Ramp;

/// The share of the link to take. The rest drains the queues that large frames leave.
const SHARE: f64 = 0.9;

/// The share beside a flow that keeps a queue standing, and the queues over which it comes to that.
const COMPETING_SHARE: f64 = 0.4;
const COMPETING_QUEUE: Range<Duration> = Duration::from_millis(4)..Duration::from_millis(14);

/// A queue is drained within this and a round trip, but with no less than this share of the rate.
const DRAIN: Duration = Duration::from_millis(45);
const LEAST_SHARE: f64 = 0.2;

/// A link that has been silent this long is expected to come back at half its rate.
const STALL_HALF_LIFE: Duration = Duration::from_millis(70);

/// A queue this long explains loss, and means congestion.
const LONG_QUEUE: Duration = Duration::from_millis(35);

/// If nothing arrives of what was sent in this long, that is an outage and not a rate of loss.
const OUTAGE: Duration = Duration::from_millis(200);

/// The queue that the congestion window allows for: at most, and at least beyond late feedback.
const WINDOW_QUEUE: Range<Duration> = Duration::from_millis(20)..Duration::from_millis(250);

/// The least that may be in flight: TCP's first flight.
const MIN_WINDOW: usize = 15_000;

/// Assumed until the path has been measured.
const INITIAL_ROUND_TRIP: Duration = Duration::from_millis(100);
const INITIAL_LINK: Bitrate = Bitrate::from_bps(4_000_000);

/// What the path looks like to a frame that is sent now.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Forecast {
    /// What the session should send in all: media, repairs, parity and reports, with headers.
    pub(crate) budget: Bitrate,
    /// What the budget is when there is no queue.
    pub(crate) steady: Bitrate,
    /// How long it would wait behind what has been enqueued, here and on the path.
    pub(crate) wait: Duration,
    /// For how long the link seems to have delivered nothing.
    pub(crate) silence: Duration,
}

#[derive(Debug)]
pub(crate) struct RateControl {
    offered: Bitrate,
    /// How long the receiver may hold its feedback back. A stock receiver does not.
    pub(crate) ack_delay: Duration,
    in_flight: InFlight,
    base: BaseDelay,
    capacity: Capacity,
    ramp: Ramp,
    depth: QueueDepth,
    loss: Loss,
    /// What the datagram of feedback that is being read has covered, and the loss that it tells of.
    covered: Option<LossReport>,
    lost: Tally,
    /// Of that loss, the packets that no segment has been charged with yet.
    unplaced: f64,
    /// When the newest datagram that has been heard of was sent.
    heard_through: Timestamp,
}

impl RateControl {
    pub(super) fn new(now: Timestamp, offered: Bitrate, ack_delay: Duration) -> Self {
        Self {
            offered,
            ack_delay,
            in_flight: InFlight::default(),
            base: BaseDelay::default(),
            capacity: Capacity::new(ack_delay.is_zero()),
            ramp: Ramp::new(now),
            depth: QueueDepth::default(),
            loss: Loss::new(now),
            covered: None,
            lost: Tally::default(),
            unplaced: 0.0,
            heard_through: Timestamp::MIN,
        }
    }

    pub(super) fn on_sent(&mut self, now: Timestamp, first: Mark, count: u16, bytes: usize) {
        self.in_flight.on_sent(now, first, count, bytes);
    }

    /// Notes that the receiver will answer what has just been sent.
    pub(crate) fn expect_feedback(&mut self) {
        self.in_flight.expect_feedback();
    }

    /// Notes that the sender has stopped for some other reason than its pacer.
    pub(crate) fn on_pause(&mut self) {
        self.in_flight.pause();
    }

    /// Notes that no frame awaits its fate, so that packets which are overdue will stay unheard of.
    pub(crate) fn on_all_settled(&mut self, now: Timestamp) {
        if self.is_overdue(now) {
            self.in_flight.clear();
            self.capacity.latest = None;
        }
    }

    /// Takes packets that are newly reported lost. It comes before the deliveries that it goes with.
    pub(crate) fn on_loss(&mut self, tally: Tally) {
        let Tally { packets, lost, runs } = tally;
        self.lost.packets += packets;
        (self.lost.lost, self.lost.runs) = (self.lost.lost + lost, self.lost.runs + runs);
        self.unplaced = self.lost.lost.max(0.0);
    }

    /// Takes word that a datagram has `arrived`, by the receiver's clock. Returns whether it is news.
    pub(crate) fn on_delivery(&mut self, now: Timestamp, mark: Mark, arrived: Timestamp) -> bool {
        let oldest = self.in_flight.oldest();
        let Some(segment) = self.in_flight.acknowledge(mark) else { return false };
        let wait = self.base.add(now, segment.sent, arrived);
        self.base.add_swings(
            now,
            segment.train.map(|_| wait),
            oldest.map(|it| it + self.ack_delay),
        );
        self.depth.on_wait(now, wait);

        // A policer lets small packets through, so the lost ones are taken to be large.
        let lost = self.unplaced.min(segment.packets.saturating_sub(1) as f64);
        self.unplaced -= lost;
        let share = (1.0 - lost * segment.largest as f64 / segment.bytes.max(1) as f64).max(0.0);
        let delivery = Delivery { sent: segment.sent, arrived, wait };
        self.capacity.add(segment, share, delivery, &self.base);
        let delivered = self.capacity.delivered();
        let goal = match self.capacity.get() {
            Some(capacity) => capacity.scaled(self.share()),
            None => {
                delivered.map_or(self.ramp.get(), |it| it.scaled(HEADROOM).max(self.ramp.get()))
            }
        };
        self.ramp.update(now, goal, wait);

        let unheard = segment.sent - std::mem::replace(&mut self.heard_through, segment.sent);
        let is_explained = self.has_long_queue() || (segment.packets > 2 && unheard > OUTAGE);
        let covered = self.covered.get_or_insert_default();
        covered.tally.packets += segment.packets as f64;
        (covered.bytes, covered.sent) = (covered.bytes + segment.bytes, segment.sent);
        covered.arrived += (segment.bytes as f64 * share) as usize;
        covered.is_explained |= is_explained;
        true
    }

    /// Weighs the loss among the packets that a datagram of feedback has covered. Those are
    /// counted here, unless the receiver `counts_packets` itself.
    pub(super) fn on_feedback_end(&mut self, now: Timestamp, counts_packets: bool) {
        let Some(covered) = self.covered.take() else { return };
        let mut tally = std::mem::take(&mut self.lost);
        if !counts_packets {
            tally.packets = covered.tally.packets.max(tally.lost);
        }
        if tally.lost > 0.0 && self.wait() > LONG_QUEUE {
            self.depth.on_overflow(now, self.wait());
        }
        let allowed = self.steady(now).min(self.offered);
        let delivered = self.capacity.delivered().filter(|&rate| rate > allowed.scaled(0.5));
        self.loss.add(now, LossReport { tally, delivered, ..covered });
    }

    fn share(&self) -> f64 {
        let Range { start, end } = COMPETING_QUEUE;
        let competition =
            self.base.standing_queue().saturating_sub(start).div_duration_f64(end - start);
        SHARE + (COMPETING_SHARE - SHARE) * competition.min(1.0)
    }

    fn steady(&self, now: Timestamp) -> Bitrate {
        let limit = self.loss.limit(now).map(|limit| limit.scaled(SHARE));
        limit.map_or(self.ramp.get(), |limit| limit.min(self.ramp.get()))
    }

    /// The outlook at `now`, with `unsent` bytes waiting for the pacer.
    pub(crate) fn forecast(&self, now: Timestamp, unsent: usize) -> Forecast {
        // When the link was last known to be done with a packet, less the path's own delay.
        let mut free = self.capacity.latest.map_or(Timestamp::MIN, |it| it.sent + it.wait);
        let (steady, mut silence) = (self.steady(now), Duration::ZERO);
        if let Some(oldest) = self.in_flight.oldest().filter(|_| self.is_overdue(now)) {
            let stalled_until = oldest + self.overdue(now);
            silence = stalled_until - free.max(oldest);
            free = free.max(stalled_until);
        }
        let halvings = silence.div_duration_f64(STALL_HALF_LIFE).min(10.0);
        let rate = self.pacing(now).scaled((-halvings).exp2());
        let wait = self.in_flight.backlog(now, free, rate) + rate.time_for(unsent);
        // Until the link has been measured, its rate says nothing of how long a queue will take.
        let wait = if self.capacity.get().is_some() { wait } else { wait.max(silence) };

        let stalled = self.capacity.after(silence).map(|capacity| capacity.scaled(self.share()));
        let queue = wait.saturating_sub(self.base.jitter());
        let share = 1.0 - queue.div_duration_f64(DRAIN + self.round_trip());
        let budget = stalled.map_or(steady, |it| it.min(steady)).scaled(share.max(LEAST_SHARE));
        Forecast { budget, steady, wait, silence }
    }

    /// How many more bytes may be put in flight. An embedder that ignores advice can double what
    /// it has in flight each round trip, up to the capacity, as in TCP's slow start.
    pub(crate) fn window(&self) -> usize {
        let doubled = self.capacity.delivered().map(|delivered| delivered.scaled(2.0));
        let rate = self.capacity.get().min(doubled).unwrap_or(self.offered.min(INITIAL_LINK));
        let least = WINDOW_QUEUE.start + self.base.feedback_slack();
        let queue = self.depth.safe().min(WINDOW_QUEUE.end).max(least);
        let window = rate.max(self.ramp.get()).bytes_in(self.round_trip() + queue);
        window.max(MIN_WINDOW).saturating_sub(self.in_flight.bytes())
    }

    /// The rate at which packets go: that of the link, so that a frame takes no longer than it must.
    pub(crate) fn pacing(&self, now: Timestamp) -> Bitrate {
        // The embedder may not follow advice, and must not be held below what it offered.
        let rate = self.capacity.get().unwrap_or(self.offered.scaled(HEADROOM).max(INITIAL_LINK));
        self.loss.limit(now).filter(|_| self.loss.is_paced()).map_or(rate, |limit| rate.min(limit))
    }

    /// How far packets may run ahead of the pacing because the path's queue is known to hold them.
    pub(super) fn proven_queue(&self, now: Timestamp) -> Duration {
        match self.loss.limit(now) {
            Some(_) => Duration::ZERO,
            None => self.depth.for_burst(self.base.standing_queue()),
        }
    }

    /// When feedback on the oldest packet in flight should have come.
    pub(crate) fn feedback_due(&self) -> Option<Timestamp> {
        Some(self.in_flight.oldest()? + self.round_trip() + self.base.feedback_slack())
    }

    fn overdue(&self, now: Timestamp) -> Duration {
        self.feedback_due().map_or(Duration::ZERO, |due| now - due)
    }

    pub(crate) fn is_overdue(&self, now: Timestamp) -> bool {
        !self.overdue(now).is_zero()
    }

    /// The least time until a packet is heard of.
    pub(crate) fn round_trip(&self) -> Duration {
        self.base.round_trip().unwrap_or(INITIAL_ROUND_TRIP)
    }

    /// When a packet that is sent `now` would arrive at best, by the receiver's clock.
    pub(crate) fn expected_arrival(&self, now: Timestamp) -> Timestamp {
        self.base.earliest_arrival(now)
    }

    /// When the newest datagram that has been heard of was sent.
    pub(crate) fn heard_through(&self) -> Timestamp {
        self.heard_through
    }

    fn wait(&self) -> Duration {
        self.capacity.latest.map_or(Duration::ZERO, |latest| latest.wait)
    }

    pub(crate) fn is_jittery(&self) -> bool {
        self.base.is_jittery()
    }

    pub(crate) fn has_long_queue(&self) -> bool {
        self.wait() + self.base.standing_queue() > LONG_QUEUE
    }

    /// Whether packets have been waiting in a queue, or have been dropped for want of one.
    pub(crate) fn is_congested(&self) -> bool {
        self.has_long_queue() || self.loss.is_paced()
    }

    /// Whether the path has been losing packets by chance.
    pub(crate) fn is_lossy(&self) -> bool {
        self.loss.random().lost >= 1.0
    }

    /// The rate of the narrowest link, once it has been measured.
    pub(crate) fn capacity(&self) -> Option<Bitrate> {
        self.capacity.get()
    }

    /// The share of packets lost lately.
    pub(crate) fn loss(&self) -> Option<f64> {
        self.loss.share()
    }

    /// How many parity packets a frame of `packets` should have.
    pub(crate) fn parity_for(&self, packets: usize) -> usize {
        parity_for(packets, self.loss.random())
    }
}
