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

/// The link rate is the median of this many trains, so that no single hiccup moves it.
const TRAINS: usize = 9;

/// A link rate to start from that nearly any path has.
const INITIAL: Bitrate = Bitrate::from_bps(4_000_000);
const SLOWEST: Bitrate = Bitrate::from_bps(100_000);
const FASTEST: Bitrate = Bitrate::from_bps(100_000_000_000);

/// A train that arrives within this came in one piece, which says nothing of the link.
const MEASURABLE: Duration = Duration::from_micros(100);

/// Where the path kept up with a train, the next may run this far ahead of it: little enough
/// that finding the limit overflows no queue.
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

/// The path's own delay is the least in this many seconds.
const BASE_SECONDS: usize = 10;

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
    /// How long the frame waited for the pacer before its first packet.
    pub(crate) waited: Duration,
}

#[derive(Debug)]
pub(crate) struct RateControl {
    offered: Bitrate,
    link: Bitrate,
    trains: VecDeque<Bitrate>,
    /// The least delay of each recent second, in nanoseconds from an unknown origin.
    base_delays: VecDeque<(Timestamp, i64)>,
    /// The latest queueing delays. Their least is the queue; the rest is jitter.
    queues: [Duration; 3],
    own_queue: Duration,
    round_trip: Duration,
    /// Below 1 only while even the least share is too much, as when many flows compete.
    restraint: f64,
    review: Review,
    overdriven: bool,
}

/// What has happened since the last review.
#[derive(Debug, Default)]
struct Review {
    since: Option<Timestamp>,
    trains: u32,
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
            base_delays: VecDeque::new(),
            queues: [Duration::ZERO; 3],
            own_queue: Duration::ZERO,
            round_trip: Duration::ZERO,
            restraint: 1.0,
            review: Review::default(),
            overdriven: false,
        }
    }

    /// Takes the delay of a packet at the head of a frame: one way or there and back, from any
    /// origin, as long as it is always the same kind.
    pub(crate) fn on_delay(&mut self, now: Timestamp, nanos: i64, round_trip: Duration) {
        match self.base_delays.back_mut() {
            Some((since, least)) if now - *since < Duration::from_secs(1) => {
                *least = nanos.min(*least);
            }
            _ => self.base_delays.push_back((now, nanos)),
        }
        let window = Duration::from_secs(BASE_SECONDS as u64);
        while self.base_delays.pop_front_if(|(since, _)| now - *since > window).is_some() {}
        let base = self.base_delays.iter().fold(nanos, |least, second| least.min(second.1));
        self.queues.rotate_right(1);
        self.queues[0] = Duration::from_nanos(nanos.abs_diff(base));
        self.round_trip = round_trip.saturating_sub(self.queue());
    }

    pub(crate) fn on_train(&mut self, train: TrainSample) {
        self.own_queue = train.waited;
        if train.bytes == 0 {
            return;
        }
        let (bytes, over) = (train.bytes as f64, train.arrived_over);
        let (bytes, over) = if over < MEASURABLE {
            (bytes, over.max(train.sent_over) + self.queues[0] + MEASURABLE / 10)
        } else if over > train.sent_over + MEASURABLE {
            (bytes * train.arrived, over)
        } else {
            (bytes + PROBE_BYTES.min(bytes), over)
        };
        if self.trains.len() == TRAINS {
            self.trains.pop_front();
        }
        self.trains.push_back(Bitrate::of(bytes as usize, over).clamp(SLOWEST, FASTEST));
        let mut sorted = [SLOWEST; TRAINS];
        let sorted = &mut sorted[..self.trains.len()];
        sorted.iter_mut().zip(&self.trains).for_each(|(slot, rate)| *slot = *rate);
        self.link = *sorted.select_nth_unstable((sorted.len() - 1) / 2).1;
        self.review.trains += 1;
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
        self.overdriven = Bitrate::of(review.enqueued, elapsed) > self.link;
        let standing = self.queue() > STANDING_QUEUE;
        let overflowing = standing && review.lost > 0.25 * review.expected;
        self.restraint = match overflowing || self.queue() > RUNAWAY_QUEUE {
            true => (self.restraint * 0.8).max(0.1),
            false => (self.restraint + 0.05).min(1.0),
        };
        // Frames of one packet make no train, so the queue alone must say which way to go.
        if review.trains == 0 && review.enqueued > 0 {
            self.trains.clear();
            let wanted = self.offered.scaled(1.25).max(self.link);
            self.link = self.link.scaled(if standing { 0.8 } else { 1.1 }).clamp(SLOWEST, wanted);
        }
    }

    /// The time that packets wait on the path.
    pub(crate) fn queue(&self) -> Duration {
        self.queues.into_iter().min().unwrap_or_default()
    }

    /// Whether losses now are more likely from a full queue than from chance.
    pub(crate) fn is_congested(&self) -> bool {
        self.overdriven || self.queue() > STANDING_QUEUE
    }

    /// The rate of the narrowest link, once a train has measured it.
    pub(crate) fn capacity(&self) -> Option<Bitrate> {
        (!self.trains.is_empty()).then_some(self.link)
    }

    pub(crate) fn pacing(&self) -> Bitrate {
        match self.capacity() {
            // The queue is deep, so nothing overflows, and only a tight train can measure the link
            // through another flow's packets.
            Some(link) if self.queue() > STANDING_QUEUE => link.scaled(3.0),
            Some(link) => link,
            // The embedder may not follow advice, and must not be held below what it offered.
            None => self.link.max(self.offered.scaled(1.5)),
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
