//! Takes out the steps of the capturing host's wall clock, as NTP makes them.
//!
//! Both ends stamp their RTCP reports with a monotonic clock. A stall in the network delays only
//! the reports that cross it, and unevenly. A step shifts all of them alike, and for good.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use castflow_wire::{NtpTime, Ssrc};
use rustc_hash::FxHashMap;
use tracing_flow::{Side, Timestamp};

use crate::datagram::{Datagram, Report};

const MILLISECOND: i64 = 1_000_000;

/// A smaller step is taken for jitter. Time daemons slew offsets of up to about 100 ms.
const MIN_STEP: i64 = 20 * MILLISECOND;

/// With the reports of only one direction, a smaller one may be a change of route.
const MIN_ONE_WAY_STEP: i64 = 250 * MILLISECOND;

/// How long an end's reports must stay shifted, by its own clock.
const CONFIRMATION: i64 = 1000 * MILLISECOND;

/// An end's usual lag is the least in the last one or two windows of this length.
const WINDOW: Duration = Duration::from_secs(2);

/// A clock that seems to have moved further than this between two reports is another clock.
const MAX_SILENCE: i64 = 60_000 * MILLISECOND;

const MAX_CLOCKS: usize = 256;
const MAX_HELD_BYTES: usize = 32 << 20;

/// A step of the capture's clock, which has been taken out of all later times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockStep {
    /// How long after the first datagram it came.
    pub after: Duration,
    /// Its size in nanoseconds: negative if the clock was set back.
    pub nanos: i64,
}

/// One end's clock. Its lag is the capture's time of a report, less the time in that report.
struct EndClock {
    side: Side,
    latest: (NtpTime, Timestamp),
    /// When the current window began, and the least lag in the one before it and in it.
    window: (Timestamp, [i64; 2]),
    shift: Option<Shift>,
}

/// Consecutive reports whose lag is unusual by the same amount.
#[derive(Clone, Copy)]
struct Shift {
    nanos: i64,
    since: Timestamp,
    reports: u32,
    /// How many datagrams were held, up to and with the first of them.
    held: usize,
}

impl EndClock {
    fn usual_lag(&self) -> i64 {
        self.window.1[0].min(self.window.1[1])
    }

    fn add_lag(&mut self, lag: i64) {
        let (began, [_, current]) = self.window;
        self.window = match self.latest.1 - began > WINDOW {
            true => (self.latest.1, [current, lag]),
            false => (began, [self.window.1[0], current.min(lag)]),
        };
    }
}

type ClockKey = (SocketAddr, Ssrc);

/// Passes datagrams on with their times corrected. Each waits for the next report of usual lag.
#[derive(Default)]
pub(crate) struct StepFilter {
    clocks: FxHashMap<ClockKey, EndClock>,
    /// Datagrams with no payloads, and where each one's ends in `payloads`.
    held: Vec<(Datagram<'static>, usize)>,
    /// The lags of the reports among those, after how many datagrams.
    lags: Vec<(ClockKey, i64, usize)>,
    payloads: Vec<u8>,
    /// The times of the first datagram and of the latest that was passed on.
    passed: Option<(Timestamp, Timestamp)>,
    correction: i64,
    pub(crate) steps: Vec<ClockStep>,
}

impl StepFilter {
    pub(crate) fn take(
        &mut self,
        datagram: Datagram<'_>,
        each: &mut impl FnMut(Datagram<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let datagram = Datagram { at: datagram.at.shifted(self.correction), ..datagram };
        self.payloads.extend_from_slice(datagram.payload);
        self.held.push((Datagram { payload: &[], ..datagram }, self.payloads.len()));
        let is_settled = datagram.report().is_some_and(|report| self.on_report(&datagram, report));
        let is_full = self.payloads.len() + size_of_val(&self.held[..]) > MAX_HELD_BYTES;
        if is_full {
            return self.flush(each);
        }
        if is_settled || self.clocks.is_empty() { self.release(each) } else { Ok(()) }
    }

    /// Passes on what is held, on the evidence that there is.
    pub(crate) fn flush(
        &mut self,
        each: &mut impl FnMut(Datagram<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let shifts = self.clocks.values().filter_map(|clock| clock.shift);
        if let Some(shift) =
            shifts.max_by_key(|it| (it.reports, it.held)).filter(|it| it.reports > 1)
        {
            self.correct(shift);
        }
        self.release(each)
    }

    /// Returns whether the report settles the times of all that is held.
    fn on_report(&mut self, datagram: &Datagram<'_>, report: Report) -> bool {
        let (key, Report { side, time, .. }) = ((datagram.from, report.author), report);
        let elapsed = |clock: &EndClock| time.nanos_since(clock.latest.0);
        let known = self.clocks.get_mut(&key).filter(|it| elapsed(it).abs() < MAX_SILENCE);
        let Some(clock) = known else {
            if self.clocks.len() == MAX_CLOCKS {
                self.clocks.clear();
            }
            // Its own time is counted from the capture's, so that its first lag is zero.
            let (latest, window) = ((time, datagram.at), (datagram.at, [i64::MAX; 2]));
            self.clocks.insert(key, EndClock { side, latest, window, shift: None });
            self.lags.push((key, 0, self.held.len()));
            return self.clocks.len() == 1;
        };
        let own_time = clock.latest.1.shifted(elapsed(clock));
        clock.latest = (time, own_time);
        let lag = datagram.at.nanos_since(own_time);
        self.lags.push((key, lag, self.held.len()));
        // A clock first heard since the last release cannot say what happened before it. It is
        // believed once the others have had time to speak.
        if clock.usual_lag() == i64::MAX {
            return own_time - clock.window.0 > WINDOW;
        }
        let nanos = lag.saturating_sub(clock.usual_lag());
        if nanos.unsigned_abs() < MIN_STEP as u64 {
            return true;
        }
        let shift = match clock.shift.filter(|it| it.nanos.abs_diff(nanos) < MIN_STEP as u64) {
            Some(it) => Shift { nanos: nanos.min(it.nanos), reports: it.reports + 1, ..it },
            None => Shift { nanos, since: own_time, reports: 1, held: self.held.len() },
        };
        clock.shift = Some(shift);
        let is_confirmed = own_time.nanos_since(shift.since) >= CONFIRMATION;
        if is_confirmed {
            self.correct(shift);
        }
        is_confirmed
    }

    /// Takes `shift` out, if it is a step: one that a gap between two datagrams has room for.
    fn correct(&mut self, shift: Shift) {
        let heard = |side| self.clocks.values().any(|clock| clock.side == side);
        let is_two_way = heard(Side::Sender) && heard(Side::Receiver);
        let Some((began, passed)) = self.passed else { return };
        let times = || self.held[..shift.held].iter().map(|(datagram, _)| datagram.at);
        let befores = std::iter::once(passed).chain(times());
        let gaps =
            befores.zip(times()).map(|(before, at)| (at.nanos_since(before), before)).zip(0..);
        let found = if shift.nanos > 0 { gaps.max() } else { gaps.min() };
        let Some(((gap, before), place)) = found else { return };
        let is_small = !is_two_way && shift.nanos.unsigned_abs() < MIN_ONE_WAY_STEP as u64;
        if is_small || gap < shift.nanos.saturating_sub(MIN_STEP / 2) {
            return;
        }
        // Time must not run backwards for the estimate's error.
        let nanos = shift.nanos.min(gap);
        let back = nanos.saturating_neg();
        self.held[place..].iter_mut().for_each(|(it, _)| it.at = it.at.shifted(back));
        for (_, lag, _) in self.lags.iter_mut().filter(|it| it.2 > place) {
            *lag = lag.saturating_add(back);
        }
        self.correction = self.correction.saturating_add(back);
        if self.steps.len() < MAX_CLOCKS {
            self.steps.push(ClockStep { after: before - began, nanos });
        }
    }

    fn release(&mut self, each: &mut impl FnMut(Datagram<'_>) -> io::Result<()>) -> io::Result<()> {
        for (key, lag, _) in self.lags.drain(..) {
            if let Some(clock) = self.clocks.get_mut(&key) {
                clock.shift = None;
                clock.add_lag(lag);
            }
        }
        let mut start = 0;
        for (datagram, end) in self.held.drain(..) {
            self.passed.get_or_insert((datagram.at, datagram.at)).1 = datagram.at;
            each(Datagram { payload: &self.payloads[start..end], ..datagram })?;
            start = end;
        }
        self.payloads.clear();
        Ok(())
    }
}
