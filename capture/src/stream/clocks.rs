//! Puts the sender's media clock and the receiver's own on the clock of the capture.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::time::Duration;

use castflow_wire::rtcp::{Echo, SenderReport};
use castflow_wire::{NtpTime, RtpTime, ShortTime, TimeBase};
use tracing_flow::{ClockEstimator, Crossing, Side, Timestamp};

const MILLISECOND: i64 = 1_000_000;

/// An estimate that moves this far has not drifted: a clock was set, or the source jumped.
const JUMP: u64 = 50 * MILLISECOND as u64;

/// Reports are kept while their frames are, which at one for each frame is about this many.
const MAX_REPORTS: usize = 1024;

const RATES: [u32; 8] = [8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 90_000];

/// An offset that follows its estimate a whole millisecond at a time, so that the estimate's
/// noise is not taken for stutter, and whole milliseconds stay whole.
#[derive(Debug, Default)]
pub(crate) struct SlewedOffset(Option<i64>);

impl SlewedOffset {
    pub(crate) fn follow(&mut self, estimate: i64) -> i64 {
        let offset = self.0.get_or_insert(estimate);
        let error = estimate.saturating_sub(*offset);
        let steps = error / MILLISECOND;
        *offset += MILLISECOND * if error.unsigned_abs() > JUMP { steps } else { steps.signum() };
        *offset
    }
}

/// One end's clock against the capture's. To the estimator, the capture is the sender.
#[derive(Debug, Default)]
struct RemoteClock {
    estimator: ClockEstimator,
    latest: Option<(NtpTime, Timestamp)>,
    /// When its recent reports passed, for matching the other end's echoes of them.
    passed: VecDeque<(ShortTime, Timestamp)>,
}

impl RemoteClock {
    /// Takes a report that passed `now`. Returns its time, unwrapped.
    fn on_report(&mut self, now: Timestamp, time: NtpTime) -> Timestamp {
        let since = |(then, at): (_, Timestamp)| at.shifted(time.nanos_since(then));
        let sent = self.latest.map_or(Timestamp::from_nanos(time.nanos()), since);
        self.latest = Some((time, sent));
        self.estimator.add(Crossing { from: Side::Receiver, sent, arrived: now });
        if self.passed.len() == MAX_REPORTS {
            self.passed.pop_front();
        }
        self.passed.push_back((time.short(), now));
        sent
    }

    /// Takes its latest report's `echo` of one from the `other` end. Returns the round trip.
    fn on_echo(&mut self, now: Timestamp, echo: Echo, other: &Self) -> Option<Duration> {
        let (_, sent) = *other.passed.iter().rfind(|(time, _)| *time == echo.time)?;
        let held = Duration::from(echo.held);
        self.estimator.add(Crossing { from: Side::Sender, sent, arrived: self.latest?.1 - held });
        Some((now - sent).saturating_sub(held))
    }

    /// How far it is ahead of the capture's clock around `at`.
    fn lead(&self, at: Timestamp) -> Option<i64> {
        self.estimator.at(at).map(|alignment| alignment.offset)
    }
}

#[derive(Debug, Default)]
pub(super) struct Clocks {
    sender: RemoteClock,
    receiver: RemoteClock,
    /// When each sender report passed, the sender's clock in it, and the media clock.
    reports: VecDeque<(Timestamp, Timestamp, u32)>,
    capture_offset: SlewedOffset,
    receiver_lead: SlewedOffset,
    /// The quickest round trip from the point of capture to the receiver.
    pub(super) to_receiver: Option<Duration>,
    /// The same to the sender, which a stock sender shows only by how quickly it repairs.
    to_sender: Option<Duration>,
    /// The latest round trip to the receiver.
    latest: Option<Duration>,
}

fn keep_least(least: &mut Option<Duration>, sample: Duration) {
    *least = Some(least.map_or(sample, |least| least.min(sample)));
}

impl Clocks {
    pub(super) fn on_sender_report(&mut self, now: Timestamp, report: &SenderReport) {
        let sent = self.sender.on_report(now, report.time);
        if self.reports.len() == MAX_REPORTS {
            self.reports.pop_front();
        }
        self.reports.push_back((now, sent, report.timestamp));
    }

    pub(super) fn on_sender_echo(&mut self, now: Timestamp, echo: Echo) {
        if let Some(round_trip) = self.sender.on_echo(now, echo, &self.receiver) {
            keep_least(&mut self.to_sender, round_trip);
        }
    }

    pub(super) fn on_receiver_report(&mut self, now: Timestamp, time: NtpTime, echo: Option<Echo>) {
        self.receiver.on_report(now, time);
        if let Some(round_trip) = echo.and_then(|it| self.receiver.on_echo(now, it, &self.sender)) {
            keep_least(&mut self.to_receiver, round_trip);
            self.latest = Some(round_trip);
        }
    }

    /// Takes the time from a request for a packet to the next packet of that frame.
    pub(super) fn on_repair(&mut self, took: Duration) {
        keep_least(&mut self.to_sender, took);
    }

    /// Whether the capture was made at the receiver, as far as a millisecond can tell.
    pub(super) fn is_at_receiver(&self) -> bool {
        self.to_receiver.is_none_or(|round_trip| round_trip < Duration::from_millis(1))
    }

    /// The whole path's round trip. Away from the receiver, the capture is taken to be at the
    /// sender unless it shows otherwise.
    pub(super) fn round_trip(&self) -> Option<Duration> {
        let to_sender = self.to_sender.or((!self.is_at_receiver()).then_some(Duration::ZERO));
        Some(self.latest? + to_sender?)
    }

    pub(super) fn has_sender_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    /// The standard rate at which the sender's reports show the media clock to run.
    pub(super) fn time_base(&self) -> Option<TimeBase> {
        let (first, last) = (self.reports.front()?, self.reports.back()?);
        nearest_rate(last.2.wrapping_sub(first.2).into(), last.1 - first.1)
    }

    /// When the frame that was first `seen` then was captured, by the report that went before it.
    /// Unless the sender echoes reports, this is late by the path's delay up to the capture.
    pub(super) fn captured(
        &mut self,
        time: RtpTime,
        base: TimeBase,
        seen: Timestamp,
    ) -> Option<Timestamp> {
        while self.reports.get(1).is_some_and(|next| next.0 <= seen) {
            self.reports.pop_front();
        }
        let &(_, reported, timestamp) = self.reports.front()?;
        let media = |time| base.nanos_between(RtpTime::default(), time);
        let origin = reported.nanos().saturating_sub(media(time.nearest(timestamp)));
        let offset = self.capture_offset.follow(origin.saturating_sub(self.sender.lead(seen)?));
        Some(Timestamp::from_nanos(media(time)).shifted(offset))
    }

    /// How far the receiver's clock is ahead, for the frame that was first `seen` then.
    pub(super) fn receiver_lead(&mut self, seen: Timestamp) -> Option<i64> {
        Some(self.receiver_lead.follow(self.receiver.lead(seen)?))
    }
}

/// The standard rate nearest to `ticks` in `span`, if that is long enough to tell.
pub(super) fn nearest_rate(ticks: i64, span: Duration) -> Option<TimeBase> {
    let rate = ticks as f64 / span.as_secs_f64();
    let distance = |hz: &u32| ((f64::from(*hz) / rate).ln().abs() * 1e6) as u64;
    let nearest = RATES.into_iter().min_by_key(distance).and_then(NonZeroU32::new);
    nearest.filter(|_| span >= Duration::from_millis(100) && ticks > 0).map(TimeBase::from_hz)
}
