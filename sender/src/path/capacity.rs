//! The path's rate: the bytes that it delivered, over the time that it was busy with them.

use std::ops::RangeInclusive;
use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow_core::Timestamp;

use super::base_delay::BaseDelay;
use super::in_flight::Segment;

/// Evidence fades over the time of ten packets, or of five times the jitter, within these bounds.
const MEMORY: RangeInclusive<Duration> = Duration::from_millis(40)..=Duration::from_millis(500);
const MEMORY_BYTES: usize = 15_000;
const MEMORY_JITTERS: u32 = 5;

/// Times that are taken from acknowledgements have the return path's jitter too, and need longer.
const STOCK_MEMORY_JITTERS: u32 = 12;

const DELIVERED_MEMORY: Duration = Duration::from_millis(250);

/// With no train for this long, lone packets are all that there is to go by.
const NO_TRAINS: Duration = Duration::from_millis(150);

/// A path that takes packets without delay is taken to have room for this many times as much.
pub(super) const HEADROOM: f64 = 1.5;

/// Differences in delay below this are the hosts' noise.
const RESOLUTION: Duration = Duration::from_micros(100);

const SLOWEST: Bitrate = Bitrate::from_bps(20_000);
const FASTEST: Bitrate = Bitrate::from_bps(100_000_000_000);

/// A reported packet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Delivery {
    pub(super) sent: Timestamp,
    /// By the receiver's clock.
    pub(super) arrived: Timestamp,
    /// How much longer it took than the quickest of late.
    pub(super) wait: Duration,
}

/// Bytes and seconds, of which the older count for less.
#[derive(Debug, Clone, Copy, Default)]
struct Sums {
    bytes: f64,
    seconds: f64,
}

impl Sums {
    fn faded(self, elapsed: f64, memory: Duration) -> Self {
        let fade = (-elapsed / memory.as_secs_f64()).exp();
        Self { bytes: self.bytes * fade, seconds: self.seconds * fade }
    }

    /// Adds `bytes` that took `seconds`, of which the earlier part has already faded.
    fn plus(self, bytes: f64, seconds: f64, memory: Duration) -> Self {
        let length = (seconds / memory.as_secs_f64()).max(1e-9);
        let weight = -(-length).exp_m1() / length;
        Self { bytes: self.bytes + weight * bytes, seconds: self.seconds + weight * seconds }
    }

    fn rate(self) -> Option<Bitrate> {
        let rate = Bitrate::from_bps((8.0 * self.bytes / self.seconds) as u64);
        (self.seconds > 0.0).then(|| rate.clamp(SLOWEST, FASTEST))
    }
}

#[derive(Debug, Default)]
pub(super) struct Capacity {
    /// Over the time that the link was busy, and over all time.
    busy: Sums,
    delivered: Sums,
    /// Over all time since the last train.
    lone: Sums,
    /// When a train was last measured, by the receiver's clock.
    train_at: Timestamp,
    pub(super) latest: Option<Delivery>,
    /// The wait of the first reported packet of the latest train.
    head_wait: Duration,
    jitter: Duration,
    is_timed_by_acks: bool,
    estimate: Option<Bitrate>,
}

impl Capacity {
    pub(super) fn new(is_timed_by_acks: bool) -> Self {
        Self { is_timed_by_acks, ..Self::default() }
    }

    /// Takes a `segment` that ends with `delivery`, and of which this `share` arrived.
    pub(super) fn add(
        &mut self,
        segment: Segment,
        share: f64,
        delivery: Delivery,
        base: &BaseDelay,
    ) {
        let Some(previous) = self.latest.replace(delivery) else { return };
        let elapsed = (delivery.arrived - previous.arrived).as_secs_f64();
        let all = segment.bytes as f64 * share;
        let with_this =
            |sums: Sums| sums.faded(elapsed, DELIVERED_MEMORY).plus(all, elapsed, DELIVERED_MEMORY);
        (self.delivered, self.lone) = (with_this(self.delivered), with_this(self.lone));
        self.jitter = base.recurring_wait();

        let (mut bytes, mut busy) = self.busy_with(segment, previous, delivery, base);
        if segment.train.is_none() {
            (self.train_at, self.lone) = (delivery.arrived, Sums::default());
        } else if let Some(estimate) = self.estimate
            && delivery.arrived - self.train_at > NO_TRAINS
        {
            // A lone packet that hardly waits says only that the path carries more than it is
            // given. How much more follows from its wait, within bounds that keep a trickle of
            // packets from raising the estimate for ever.
            let more = self.lone.rate().map_or(estimate, |it| it.scaled(HEADROOM));
            let rest = segment.bytes.saturating_sub(bytes as usize);
            let waited =
                delivery.wait.min(delivery.arrived - previous.arrived).saturating_sub(busy);
            let (most, least) = (more.max(estimate), more.scaled(2.5).max(estimate));
            busy += waited.clamp(least.time_for(rest), most.time_for(rest));
            bytes = segment.bytes as f64;
        }
        let memory = self.memory();
        self.busy =
            self.busy.faded(elapsed, memory).plus(bytes * share, busy.as_secs_f64(), memory);
        if bytes > 0.0 {
            self.estimate = self.busy.rate();
        }
    }

    fn memory(&self) -> Duration {
        let for_packets = self.estimate.map_or(Duration::ZERO, |it| it.time_for(MEMORY_BYTES));
        let jitters = if self.is_timed_by_acks { STOCK_MEMORY_JITTERS } else { MEMORY_JITTERS };
        for_packets.max(self.jitter * jitters).clamp(*MEMORY.start(), *MEMORY.end())
    }

    /// How many of the segment's bytes kept the link busy, and for how long.
    fn busy_with(
        &mut self,
        segment: Segment,
        previous: Delivery,
        delivery: Delivery,
        base: &BaseDelay,
    ) -> (f64, Duration) {
        let spread = delivery.arrived - previous.arrived;
        let jitter = base.jitter();
        let Some((began, train_bytes)) = segment.train else {
            // Where no queue built up, the pacer set the spread and the link was idle for part of
            // it. Calling that half lets the next train go up to twice as fast.
            let kept_up = delivery.wait < (self.head_wait + RESOLUTION).min(jitter);
            let idle = if kept_up { (delivery.sent - previous.sent) / 2 } else { Duration::ZERO };
            return (
                segment.bytes as f64,
                spread.saturating_sub(idle).max(Duration::from_micros(1)),
            );
        };
        self.head_wait = delivery.wait;
        // Before a train the link may have been idle, so a wait counts only beyond jitter.
        let earliest = base.earliest_arrival(began);
        if earliest + jitter <= previous.arrived {
            return (segment.bytes as f64, spread);
        }
        let (all, counted) = (
            delivery.arrived - earliest.max(previous.arrived),
            delivery.arrived - (earliest + jitter),
        );
        match counted.is_zero() {
            true => (0.0, counted),
            false => (train_bytes as f64 * counted.div_duration_f64(all), counted),
        }
    }

    /// The estimate, if the link has been busy for `silence` more and has delivered nothing.
    /// With no silence there is no news.
    pub(super) fn after(&self, silence: Duration) -> Option<Bitrate> {
        if silence.is_zero() {
            return None;
        }
        let seconds = silence.as_secs_f64();
        let stalled = self.busy.faded(seconds, self.memory()).plus(0.0, seconds, self.memory());
        self.estimate.min(stalled.rate())
    }

    pub(super) fn get(&self) -> Option<Bitrate> {
        self.estimate
    }

    /// The rate at which bytes have been arriving.
    pub(super) fn delivered(&self) -> Option<Bitrate> {
        self.delivered.rate()
    }
}
