//! How fast to pace, and what bitrate to advise, from the way each frame's packets arrive.
//!
//! A frame is a packet train. How far the path spreads it out gives the rate of the narrowest
//! link, and how late its first packet is gives the queue there. Pacing follows the first. The
//! advice is a share of the first that shrinks as the second grows, so flows that see the same
//! queue take the same share. Loss counts only where there is a queue to explain it.

use std::collections::VecDeque;
use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow::Timestamp;

use super::queueing::Queueing;

/// The link rate is the upper quartile of this many trains. A narrow link spreads them all alike,
/// while jitter, as on Wi-Fi, spreads most of them and leaves a few.
const TRAINS: usize = 9;

/// A link rate to start from that nearly any path has.
const INITIAL: Bitrate = Bitrate::from_bps(4_000_000);
const SLOWEST: Bitrate = Bitrate::from_bps(100_000);
const FASTEST: Bitrate = Bitrate::from_bps(100_000_000_000);

/// A train that arrives within this came in one piece, which says nothing of the link.
const MEASURABLE: Duration = Duration::from_micros(100);

/// Where the path kept up with a train, the next may run this far ahead of it, and from half as
/// fast again to twice as fast.
const PROBE_BYTES: f64 = 8.0 * 1500.0;

/// The share of an idle link to use. The rest drains the queues that large frames leave.
const UTILISATION: f64 = 0.9;

/// The least share that a queue can push the advice down to. A bulk flow fills the queue whatever
/// we do, and yielding further would only starve the stream.
const LEAST_SHARE: f64 = 0.36;

/// A queue shorter than this is noise.
const QUEUE_NOISE: Duration = Duration::from_millis(2);

/// The queue that halves the advice, where the round trip is short enough to react that hard.
const HALVING_QUEUE: Duration = Duration::from_millis(40);

/// A queue this long shows a deep buffer in use: the path is congested.
const STANDING_QUEUE: Duration = Duration::from_millis(20);

/// No buffer of a working path is longer than this.
const RUNAWAY_QUEUE: Duration = Duration::from_millis(700);

/// About what a key frame takes of a link that the stream fills.
const WORTH_REPAIRING: Duration = Duration::from_millis(100);

const REVIEW_INTERVAL: Duration = Duration::from_millis(200);

/// How one frame's packets fared.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TrainSample {
    /// What was sent after the first packet, with all headers.
    pub(crate) bytes: usize,
    /// The share of that which arrived.
    pub(crate) arrived: f64,
    /// From the first packet to the last, as sent.
    pub(crate) sent_over: Duration,
    /// Likewise, as they arrived.
    pub(crate) arrived_over: Duration,
    /// How long the first of them waited on the path behind earlier packets of their frame.
    pub(crate) behind: Duration,
    /// How long the frame waited for the pacer before its first packet.
    pub(crate) waited: Duration,
}

#[derive(Debug)]
pub(crate) struct RateControl {
    offered: Bitrate,
    link: Bitrate,
    trains: VecDeque<Bitrate>,
    /// How many trains in a row the path has not spread.
    kept_up: u8,
    /// How many reviews in a row have seen frames and no train.
    trainless: u8,
    queueing: Queueing,
    own_queue: Duration,
    round_trip: Duration,
    /// Below 1 only while even the least share is too much, as when many flows compete.
    restraint: f64,
    review: Review,
    /// What the embedder has been enqueuing, with headers and parity.
    load: Bitrate,
}

/// What has happened since the last review.
#[derive(Debug, Default)]
struct Review {
    since: Option<Timestamp>,
    enqueued: usize,
    expected: f64,
    lost: f64,
}

impl RateControl {
    pub(crate) fn new(offered: Bitrate) -> Self {
        Self {
            offered,
            link: INITIAL,
            trains: VecDeque::new(),
            kept_up: 0,
            trainless: 0,
            queueing: Queueing::default(),
            own_queue: Duration::ZERO,
            round_trip: Duration::ZERO,
            restraint: 1.0,
            review: Review::default(),
            load: Bitrate::from_bps(0),
        }
    }

    /// Takes a delay for [`Queueing::add`], and the round trip at the time.
    pub(crate) fn on_delay(&mut self, now: Timestamp, nanos: i64, round_trip: Duration) {
        self.queueing.add(now, nanos);
        self.round_trip = round_trip.saturating_sub(self.queue());
    }

    pub(crate) fn on_train(&mut self, train: TrainSample) {
        self.own_queue = train.waited;
        if train.bytes == 0 {
            return;
        }
        let (bytes, over) = (train.bytes as f64, train.arrived_over);
        let rate = |bytes: f64, over: Duration| Bitrate::of(bytes as usize, over);
        let was_spread = over >= MEASURABLE && over + train.behind > train.sent_over + MEASURABLE;
        let measured = if was_spread {
            rate(bytes * train.arrived, over)
        } else if over < MEASURABLE {
            // It came in one piece, so the host's own slowness must not pass for the link's.
            let over = train.sent_over + self.queueing.latest() + MEASURABLE / 10;
            rate(bytes, over).max(self.link.scaled(1.1))
        } else {
            rate(bytes + PROBE_BYTES.clamp(bytes / 2.0, bytes), over)
        };
        let measured = measured.clamp(SLOWEST, FASTEST);
        self.kept_up = if was_spread { 0 } else { self.kept_up.saturating_add(1) };
        if self.trains.len() == TRAINS {
            self.trains.pop_front();
        }
        self.trains.push_back(measured);
        let mut sorted = [SLOWEST; TRAINS];
        let sorted = &mut sorted[..self.trains.len()];
        sorted.iter_mut().zip(&self.trains).for_each(|(slot, rate)| *slot = *rate);
        self.link = *sorted.select_nth_unstable((sorted.len() - 1) * 3 / 4).1;
        if self.kept_up >= 2 && self.queueing.latest() < QUEUE_NOISE {
            // The limit has not been found yet, and older trains only say how slowly they were sent.
            self.link = self.link.max(measured);
        } else if self.queue() > 2 * STANDING_QUEUE {
            // No jitter explains that, and every frame that is sent too large makes it worse.
            self.link =
                self.trains.iter().rev().take(3).max().map_or(self.link, |&it| it.min(self.link));
        }
        self.trainless = 0;
    }

    pub(crate) fn on_enqueued(&mut self, bytes: usize) {
        self.review.enqueued += bytes;
    }

    pub(crate) fn on_loss(&mut self, expected: f64, lost: f64) {
        self.review.expected += expected;
        self.review.lost += lost;
    }

    /// Makes the slow adjustments. Call it on every feedback.
    pub(crate) fn review(&mut self, now: Timestamp) {
        let elapsed = now - *self.review.since.get_or_insert(now);
        if elapsed < REVIEW_INTERVAL.max(self.round_trip) {
            return;
        }
        let review =
            std::mem::replace(&mut self.review, Review { since: Some(now), ..Review::default() });
        self.load = Bitrate::of(review.enqueued, elapsed);
        let standing = self.has_standing_queue();
        let overflowing = standing && review.lost > 0.25 * review.expected;
        self.restraint = match overflowing || self.queue() > RUNAWAY_QUEUE {
            true => (self.restraint * 0.8).max(0.1),
            false => (self.restraint + 0.05).min(1.0),
        };
        // Frames of one packet make no train, so the queue alone must say which way to go.
        self.trainless = self.trainless.saturating_add((review.enqueued > 0).into());
        if self.trainless > 3 || (self.trains.is_empty() && review.enqueued > 0) {
            self.trains.clear();
            let wanted = self.offered.max(self.load).scaled(1.25).max(self.link);
            self.link = self.link.scaled(if standing { 0.8 } else { 1.1 }).clamp(SLOWEST, wanted);
        }
    }

    /// The time that packets wait on the path.
    fn queue(&self) -> Duration {
        self.queueing.queue()
    }

    pub(crate) fn has_standing_queue(&self) -> bool {
        self.queue() > STANDING_QUEUE
    }

    /// Whether losses now are more likely from a full queue than from chance.
    pub(crate) fn is_congested(&self) -> bool {
        self.load > self.link || self.has_standing_queue()
    }

    /// Whether the link is many times faster than the session needs, and has no queue.
    pub(crate) fn is_roomy(&self) -> bool {
        let is_fast =
            self.capacity().is_some_and(|link| link > self.offered.max(self.load).scaled(8.0));
        is_fast && self.trains.len() == TRAINS && self.queueing.latest() < QUEUE_NOISE
    }

    /// Whether the link has room for more than the frames themselves.
    pub(crate) fn has_room_for_parity(&self) -> bool {
        !self.is_congested() && self.own_queue < 2 * STANDING_QUEUE
    }

    /// Whether repairing `bytes` would keep a congested link busy for longer than a fresh start.
    pub(crate) fn is_past_repair(&self, bytes: usize) -> bool {
        self.has_standing_queue() && self.link.time_for(bytes) > WORTH_REPAIRING
    }

    /// The rate of the narrowest link, once a train has measured it.
    pub(crate) fn capacity(&self) -> Option<Bitrate> {
        (!self.trains.is_empty()).then_some(self.link)
    }

    pub(crate) fn pacing(&self) -> Bitrate {
        match self.capacity() {
            // The queue is deep, so nothing overflows, and only a tight train can measure the link
            // through another flow's packets.
            Some(link) if self.has_standing_queue() => link.scaled(3.0),
            Some(link) => link,
            // The embedder may not follow advice, and must not be held below what it offered.
            None => self.link.max(self.offered.max(self.load).scaled(1.5)),
        }
    }

    /// What the session should send in all, headers and repairs included.
    pub(crate) fn budget(&self) -> Bitrate {
        let queue = (self.queue() + self.own_queue).saturating_sub(QUEUE_NOISE);
        let halving = HALVING_QUEUE.max(2 * self.round_trip);
        let share = halving.div_duration_f64(halving + queue).max(LEAST_SHARE);
        self.link.scaled(UTILISATION * share * self.restraint)
    }
}
