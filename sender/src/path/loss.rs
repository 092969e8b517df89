//! Tells loss of the sender's own making from random loss, by experiment.
//!
//! A policer or a shallow queue drops packets with no delay to warn of it. So when loss rises above
//! what is usual, the sender goes down to the rate that was delivered. If the loss then stops, that
//! rate is a limit. If not, the loss is random: the rate goes back up, and parity deals with it.

use std::ops::{Add, RangeInclusive};
use std::time::Duration;

use castflow_wire::Bitrate;
use tracing_flow_core::Timestamp;

/// Old evidence fades over this many packets, which pins 5% loss to within half a point,
const MEMORY_PACKETS: f64 = 2500.0;

/// or over this long, whichever comes first.
const MEMORY: Duration = Duration::from_secs(8);

/// So many more runs of loss than twice the usual are not chance. A few are tolerated on any path.
const SIGNIFICANT_RUNS: f64 = 6.0;
const TOLERATED_RUNS_PER_PACKET: f64 = 0.002;

/// Loss that is this much above the usual, at the first cut and at the second, feeds on its own
/// repairs. A burst of random loss can look so, unless it is of this many packets too.
const HEAVY_SHARES: [f64; 2] = [0.25, 0.1];
const HEAVY_PACKETS: f64 = 12.0;

/// No working path loses more than this by chance.
const MAX_RANDOM: f64 = 0.35;

/// A verdict of random loss above this share is tested again this often, in case it was wrong.
const RETEST: (f64, Duration) = (0.02, Duration::from_secs(30));

/// Each cut is to this share of what was delivered. The second is deeper, in case a policer's
/// bucket flattered the first. Loss that outlasts both is random, if it can be.
const CUTS: [f64; 2] = [1.0, 0.85];

/// No cut is to less than this share of what was sent,
const DEEPEST_CUT: f64 = 0.25;

/// and a path that still loses this share after one is broken, not slow.
const BROKEN: f64 = 0.85;

/// Below this, sound and reports alone would exceed a limit.
const LOWEST: Bitrate = Bitrate::from_bps(100_000);

/// How long an encoder takes to follow a cut in the advice.
const ENCODER_LAG: Duration = Duration::from_millis(200);

/// A test lasts until it would have seen this many runs had nothing changed, within these bounds.
const TEST_RUNS: f64 = 12.0;
const TEST_LENGTH: RangeInclusive<Duration> = Duration::from_millis(150)..=Duration::from_secs(1);

/// How long a limit takes to double: one that has been met once, and one that has been met again.
const DOUBLING: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(8));

/// Packets that were sent, those that were lost, and in how many runs.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) packets: f64,
    pub(crate) lost: f64,
    pub(crate) runs: f64,
}

impl Tally {
    /// A few packets say little, so they count as a hundred.
    pub(super) fn share(self) -> f64 {
        self.lost / self.packets.max(100.0)
    }

    fn runs_per_packet(self) -> f64 {
        self.runs / self.packets.max(100.0)
    }

    fn exact_share(self) -> f64 {
        (self.lost / self.packets.max(1.0)).min(1.0)
    }

    fn faded(self, packets: f64, elapsed: Duration) -> Self {
        let fade = (-(packets / MEMORY_PACKETS).max(elapsed.div_duration_f64(MEMORY))).exp();
        Self { packets: self.packets * fade, lost: self.lost * fade, runs: self.runs * fade }
    }
}

impl Add for Tally {
    type Output = Self;

    /// A packet that was only overtaken is taken back, so `more` may be negative.
    fn add(self, more: Self) -> Self {
        Self {
            packets: self.packets + more.packets,
            lost: (self.lost + more.lost).max(0.0),
            runs: (self.runs + more.runs).max(0.0),
        }
    }
}

/// What one datagram of feedback says of loss.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct LossReport {
    pub(super) tally: Tally,
    /// The bytes of those packets, those that arrived, and when the last packet was sent.
    pub(super) bytes: usize,
    pub(super) arrived: usize,
    pub(super) sent: Timestamp,
    /// Whether a full queue or an outage accounts for the loss. Delay then steers the rate.
    pub(super) is_explained: bool,
    /// The rate at which bytes have been arriving, if that is near what the sender may send.
    pub(super) delivered: Option<Bitrate>,
}

/// Packets from some time on, whose losses have yet to be put down to a cause.
#[derive(Debug, Clone, Copy)]
struct Episode {
    began: Timestamp,
    tally: Tally,
    bytes: usize,
    arrived: usize,
}

impl Episode {
    fn from(began: Timestamp) -> Self {
        Self { began, tally: Tally::default(), bytes: 0, arrived: 0 }
    }

    fn add(&mut self, report: &LossReport) {
        (self.tally, self.bytes) = (self.tally + report.tally, self.bytes + report.bytes);
        self.arrived += report.arrived;
    }

    fn is_heavy(&self, usual: Tally, earlier_cuts: usize) -> bool {
        let share = (usual.share() + HEAVY_SHARES[earlier_cuts]).min(MAX_RANDOM);
        self.exceeds(share)
    }

    /// Whether it lost more than `share`, and too many packets for that to be one burst.
    fn exceeds(&self, share: f64) -> bool {
        self.tally.exact_share() > share && self.tally.lost > HEAVY_PACKETS
    }
}

/// A rate above which the path drops packets.
#[derive(Debug, Clone, Copy)]
struct Limit {
    rate: Bitrate,
    since: Timestamp,
    /// How long it takes to double.
    doubling: Duration,
    /// Whether it holds the pacer back too, and not only the advice.
    is_paced: bool,
}

/// The rate has been cut, to see whether that ends the loss.
#[derive(Debug, Clone, Copy)]
struct Test {
    /// The loss that led to the cut.
    before: Tally,
    /// How many cuts came before this one.
    earlier_cuts: usize,
    earlier_limit: Option<Limit>,
}

#[derive(Debug)]
pub(super) struct Loss {
    all: Tally,
    random: Tally,
    updated: Timestamp,
    /// Outside a test, it lasts while there are more runs of loss than twice the usual.
    episode: Episode,
    test: Option<Test>,
    tested_at: Timestamp,
    limit: Option<Limit>,
}

impl Loss {
    pub(super) fn new(now: Timestamp) -> Self {
        let (all, random, test, limit) = Default::default();
        Self { all, random, updated: now, episode: Episode::from(now), test, tested_at: now, limit }
    }

    pub(super) fn add(&mut self, now: Timestamp, report: LossReport) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        self.all = self.all.faded(report.tally.packets, elapsed) + report.tally;
        match self.test {
            Some(_) if report.sent <= self.episode.began => {}
            Some(test) => {
                self.episode.add(&report);
                self.judge(now, test, &report);
            }
            None if report.is_explained => {
                self.random = self.random.faded(report.tally.packets, elapsed);
                self.episode = Episode::from(report.sent);
            }
            None => {
                self.limit.take_if(|limit| now - limit.since > 4 * limit.doubling);
                self.episode.add(&report);
                self.watch(now, &report);
            }
        }
    }

    fn watch(&mut self, now: Timestamp, report: &LossReport) {
        let Tally { packets, runs, .. } = self.episode.tally;
        let usual = self.random.runs_per_packet();
        let excess = runs - (2.0 * usual + TOLERATED_RUNS_PER_PACKET) * packets;
        let test = |before| Test { before, earlier_cuts: 0, earlier_limit: self.limit };
        if excess >= SIGNIFICANT_RUNS
            || (runs >= SIGNIFICANT_RUNS && self.episode.exceeds(MAX_RANDOM))
        {
            self.cut(now, test(self.episode.tally), report);
        } else if self.random.share() > RETEST.0 && now - self.tested_at > RETEST.1 {
            self.cut(now, test(self.random), report);
        } else if excess <= 0.0 && self.episode.tally.exact_share() <= MAX_RANDOM {
            self.put_down_to_chance(report.sent);
        }
    }

    fn cut(&mut self, now: Timestamp, test: Test, report: &LossReport) {
        let Episode { began, bytes, arrived, .. } = self.episode;
        let is_heavy = self.episode.is_heavy(self.random, test.earlier_cuts);
        let arrived = arrived.max((bytes as f64 * DEEPEST_CUT) as usize);
        let delivered = match is_heavy && report.sent > began {
            true => Some(Bitrate::of(arrived, report.sent - began)),
            false => report.delivered,
        };
        self.tested_at = now;
        // An encoder that sends far less than it may would not slow down for the test.
        let Some(delivered) = delivered else { return self.end_test(test, report.sent) };
        // Loss may also stop by itself, so a limit is trusted only once it has been met twice.
        let is_near = |it: Limit| (delivered.scaled(0.5)..delivered.scaled(2.0)).contains(&it.rate);
        let doubling =
            if test.earlier_limit.is_some_and(is_near) { DOUBLING.1 } else { DOUBLING.0 };
        let (rate, is_paced) =
            (delivered.scaled(CUTS[test.earlier_cuts]).max(LOWEST), is_heavy || self.is_paced());
        self.limit = Some(Limit { rate, since: now, doubling, is_paced });
        self.episode = Episode::from(if is_paced { now } else { now + ENCODER_LAG });
        self.test = Some(test);
    }

    fn judge(&mut self, now: Timestamp, test: Test, report: &LossReport) {
        let (Tally { packets, runs, .. }, lasted) =
            (self.episode.tally, report.sent - self.episode.began);
        let usual = self.random.runs_per_packet() * packets;
        let unchanged = test.before.runs / test.before.packets.max(1.0) * packets;
        if lasted < *TEST_LENGTH.start() || (unchanged < TEST_RUNS && lasted < *TEST_LENGTH.end()) {
            return;
        }
        // It has stopped if three quarters are gone: of all, or of a clear rise above the usual.
        let remaining = if unchanged > 2.0 * usual { usual } else { 0.0 };
        if self.episode.tally.exact_share() > BROKEN {
            (self.limit, self.test) = (test.earlier_limit, None);
            self.episode = Episode::from(report.sent);
        } else if runs <= remaining + (unchanged - remaining) / 4.0 {
            if runs < usual / 2.0 {
                self.random = Tally::default();
            }
            self.limit.iter_mut().for_each(|limit| limit.since = now);
            self.put_down_to_chance(report.sent);
        } else if test.earlier_cuts + 1 < CUTS.len() {
            self.cut(now, Test { earlier_cuts: test.earlier_cuts + 1, ..test }, report);
        } else if self.episode.tally.exact_share() > MAX_RANDOM {
            self.cut(now, test, report);
        } else {
            self.end_test(test, report.sent);
        }
    }

    /// Ends a `test` that has found no limit.
    fn end_test(&mut self, test: Test, until: Timestamp) {
        self.limit = test.earlier_limit;
        if self.test.is_some() && test.before.exact_share() <= MAX_RANDOM {
            self.episode.tally = self.episode.tally + test.before;
        }
        self.put_down_to_chance(until);
    }

    fn put_down_to_chance(&mut self, until: Timestamp) {
        let Episode { began, tally, .. } =
            std::mem::replace(&mut self.episode, Episode::from(until));
        (self.random, self.test) = (self.random.faded(tally.packets, until - began) + tally, None);
    }

    /// The share of packets lost lately, for any reason.
    pub(super) fn share(&self) -> Option<f64> {
        (self.all.packets > 0.0).then(|| self.all.exact_share())
    }

    /// The loss that parity should cover. Where no limit is known, what is in doubt counts.
    pub(super) fn random(&self) -> Tally {
        match self.test {
            None if self.limit.is_none() => self.random + self.episode.tally,
            Some(Test { before, earlier_limit: None, .. }) if !self.is_paced() => {
                self.random + before + self.episode.tally
            }
            _ => self.random,
        }
    }

    /// The most that the path carries without dropping. A limit may go away, so it is raised:
    /// slowly at first, and then ever faster, as CUBIC raises its window.
    pub(super) fn limit(&self, now: Timestamp) -> Option<Bitrate> {
        let Limit { rate, since, doubling, .. } = self.limit?;
        let age = if self.test.is_some() { 0.0 } else { (now - since).div_duration_f64(doubling) };
        Some(rate.scaled(1.0 + age.powi(3)))
    }

    /// Whether the pacer must keep to the limit.
    pub(super) fn is_paced(&self) -> bool {
        self.limit.is_some_and(|limit| limit.is_paced)
    }
}
