//! From playout times to the refreshes of a display.

mod cadence;
mod present_queue;
mod presenter;
mod refresh_clock;
mod swap_interval;

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::time::Duration;

use castflow_wire::FrameRate;
use tracing_flow_core::Timestamp;

use self::cadence::Cadence;
pub use self::present_queue::PresentQueue;
pub use self::presenter::{PlannedFrame, PlayerReports, Presenter};
use self::refresh_clock::RefreshClock;
use self::swap_interval::SwapInterval;

/// From 1000 refreshes a second down to one.
const PERIODS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(1);

/// A span within this share of a whole number of refreshes counts as that number.
const WHOLE: f64 = 0.02;

/// How a [`Pacer`] fits the player's work to the display.
///
/// The *swap interval* is the least number of refreshes for which a frame is shown. With
/// *pipelining*, decoding and rendering each get a swap interval and overlap from frame to frame;
/// without, a frame is started just in time to do both, which saves latency.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PacingMode {
    /// This swap interval, with pipelining.
    Fixed(NonZeroU32),
    /// The shortest swap interval that the work fits, with pipelining.
    AutoSwapInterval,
    /// The same, with pipelining only while the work needs it.
    #[default]
    AutoPipelining,
}

/// What a [`Pacer`] must know to begin with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PacerConfig {
    /// The display's nominal time between refreshes. Its timestamps refine that.
    pub refresh_period: Duration,
    /// How long before a refresh the compositor takes the frame for it.
    pub latch: Duration,
    /// The stream's time between frames, where that is steady.
    pub frame_interval: Option<Duration>,
    /// How to fit the work to the display.
    pub mode: PacingMode,
}

impl PacerConfig {
    /// For a display that refreshes at `rate` and latches a millisecond before.
    pub fn new(rate: FrameRate) -> Self {
        let (refresh_period, latch) = (rate.interval(), Duration::from_millis(1));
        Self { refresh_period, latch, frame_interval: None, mode: PacingMode::default() }
    }
}

/// Why a [`Pacer`] did not take what it was told. Nothing has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PacerError {
    /// No display refreshes at that rate.
    #[error("a refresh period of {0:?} is outside the range of 1 ms to 1 s")]
    RefreshPeriod(Duration),
    /// No compositor latches that early.
    #[error("a latch time of {0:?} is over the limit of 1 s")]
    Latch(Duration),
    /// A refresh was no later than the one reported before it.
    #[error("a refresh lies {0:?} before the previous one, or at the same time")]
    Backwards(Duration),
}

/// How long the player took over one frame, waits left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    /// The first stage of the pipeline.
    pub decode: Duration,
    /// The second.
    pub render: Duration,
}

/// When to work on a frame, and when to show it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The latest time to start work. It may have passed.
    pub start: Timestamp,
    /// When the compositor takes the frame for that refresh.
    pub latch: Timestamp,
    /// The refresh to aim for. It is never before the frame's playout time.
    pub refresh: Timestamp,
    /// Half a period earlier: what to give a compositor that shows a frame no sooner than a time.
    pub not_before: Timestamp,
    /// `false` if the swap interval leaves no room for this frame. Decode it, and discard it.
    pub show: bool,
}

/// Gives each frame a refresh to aim for, and a time to start work.
///
/// Frames come in an even cadence and never early. A late frame takes the next refresh that it
/// can and pushes no other back, so latency returns to what it was: of the frames that are ready
/// for one refresh show the newest, as a [`PresentQueue`] does.
///
/// ```
/// use std::time::Duration;
/// use castflow_link::Timestamp;
/// use castflow_receiver::{Pacer, PacerConfig};
///
/// let at = |millis| Timestamp::default() + Duration::from_millis(millis);
/// let mut pacer = Pacer::new(PacerConfig::new("50".parse()?))?;
/// pacer.on_refresh(at(100))?;
/// let plan = pacer.plan(at(105), at(130));
/// assert_eq!((plan.latch, plan.refresh), (at(139), at(140)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Pacer {
    latch: Duration,
    frame_interval: Option<Duration>,
    clock: RefreshClock,
    cadence: Cadence,
    swap: SwapInterval,
    last_shown: Timestamp,
}

impl Pacer {
    /// A pacer that knows the display's rate, and not yet its phase.
    pub fn new(config: PacerConfig) -> Result<Self, PacerError> {
        if config.latch > *PERIODS.end() {
            return Err(PacerError::Latch(config.latch));
        }
        let mut pacer = Self {
            latch: config.latch,
            frame_interval: None,
            clock: RefreshClock::new(config.refresh_period)?,
            cadence: Cadence::default(),
            swap: SwapInterval::new(config.mode),
            last_shown: Timestamp::MIN,
        };
        pacer.set_frame_interval(config.frame_interval);
        Ok(pacer)
    }

    /// Takes the time of a refresh. Report every one; a few may be missed. A change of the
    /// display's rate is noticed within a few.
    pub fn on_refresh(&mut self, at: Timestamp) -> Result<(), PacerError> {
        self.clock.add(at)
    }

    /// Says that the display has changed its rate, which saves noticing it.
    pub fn set_refresh_period(&mut self, period: Duration) -> Result<(), PacerError> {
        self.clock.restart(period)
    }

    /// Says that the stream has changed its rate, or no longer has a steady one.
    pub fn set_frame_interval(&mut self, interval: Option<Duration>) {
        self.frame_interval = interval.filter(|interval| PERIODS.contains(interval));
    }

    /// Takes the work that a frame needed, which ended at `now`.
    pub fn on_work(&mut self, now: Timestamp, work: Work) {
        self.swap.add(now, work, self.refresh_period(), self.natural_swap());
    }

    /// Plans a frame that is `due` at that time. Give it frames in order.
    pub fn plan(&mut self, now: Timestamp, due: Timestamp) -> Plan {
        let (period, soonest) = (self.refresh_period(), self.soonest(now));
        let refresh = self.cadence.refresh_for(due, self.frame_interval, &self.clock).max(soonest);
        // At the stream's own interval its times set the cadence, and no frame need be left out.
        let is_slowed = self.swap_interval() > self.natural_swap();
        let show =
            !is_slowed || refresh + period / 2 > self.last_shown + period * self.swap_interval();
        if show {
            self.last_shown = refresh;
        }
        let (start, latch) = (refresh - self.lead(), refresh - self.latch);
        Plan { start, latch, refresh, not_before: refresh - period / 2, show }
    }

    /// How long before its refresh work on a frame must start. Give this to
    /// [`ReceiveStream::set_lead`](crate::ReceiveStream::set_lead).
    pub fn lead(&self) -> Duration {
        self.latch + self.swap.time_for_work(self.refresh_period() * self.swap_interval())
    }

    /// The time between refreshes, as measured.
    pub fn refresh_period(&self) -> Duration {
        self.clock.period()
    }

    /// The least number of refreshes for which a frame is shown.
    pub fn swap_interval(&self) -> u32 {
        self.swap.refreshes(self.refresh_period(), self.natural_swap())
    }

    /// Whether decoding and rendering each have a swap interval of their own.
    pub fn is_pipelined(&self) -> bool {
        self.swap.pipelined
    }

    /// Of the rates that a display supports, the one that shows frames evenly and most often,
    /// given the stream's rate and the player's work. Of equals it is the lowest, to save power.
    pub fn best_refresh_rate(&self, supported: &[FrameRate]) -> Option<FrameRate> {
        let wanted = self.frame_interval.unwrap_or_default().max(self.swap.needed);
        let shown_for = |rate: &FrameRate| rate.interval() * refreshes_for(wanted, rate.interval());
        let shortest = supported.iter().map(shown_for).min()?;
        // 59.94 Hz and 60 Hz are not equals: one of them would repeat or drop a frame now and then.
        let miss = |rate: &FrameRate| shown_for(rate).abs_diff(wanted).as_micros() / 5;
        let good = supported.iter().filter(|rate| shown_for(rate) <= shortest.mul_f64(1.0 + WHOLE));
        good.min_by_key(|rate| (miss(rate), std::cmp::Reverse(rate.interval()))).copied()
    }

    /// The first refresh whose frame has not been taken by `now`.
    fn soonest(&self, now: Timestamp) -> Timestamp {
        self.clock.at_or_after(now + self.latch)
    }

    /// The fewest refreshes that lie between two of the stream's frames.
    fn natural_swap(&self) -> u32 {
        let refreshes =
            self.frame_interval.unwrap_or_default().div_duration_f64(self.refresh_period());
        ((refreshes * (1.0 + WHOLE)) as u32).max(1)
    }
}

/// How many refreshes it takes to cover `span`: at least one.
fn refreshes_for(span: Duration, period: Duration) -> u32 {
    ((span.div_duration_f64(period) * (1.0 - WHOLE)).ceil() as u32).max(1)
}
