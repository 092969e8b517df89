//! Sums delayed presentations up by cause, and keeps the worst.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tracing_flow::{Label, Timestamp};

use super::{Fault, Verdict};
use crate::report::{Cause, Delayed, Problem, ProblemKind, Waterfall};
use crate::scope::Scope;
use crate::stream::breakdown::{is_key, retransmitted};
use crate::stream::presentation::{OnScreen, Presentation};
use crate::units::{millis, rounded, seconds, time};

/// How many of the worst presentations are listed.
const MAX_DELAYED: usize = 100;

/// Delayed presentations this near each other are one stutter.
const SAME_STUTTER: Duration = Duration::from_millis(200);

/// How many recent stutters of a cause are searched for a period.
const MAX_STUTTERS: usize = 128;

/// How many of the worst stutters are listed.
const MAX_LISTED: usize = 100;

/// A picture that stays up less than this much too long, half a refresh at 60 Hz, is not seen to.
const NOTICEABLE: Duration = Duration::from_millis(8);

/// Delayed presentations of one cause that follow closely on each other.
#[derive(Debug, Clone)]
struct Stutter {
    during: Range<Timestamp>,
    presentations: u64,
    delay: Duration,
    /// The longest of them, and its fault.
    worst: (Duration, Arc<Fault>),
    /// The shortest presentation delay that would be seen.
    noticeable: Duration,
}

impl Stutter {
    /// Delays too short to see one by one are seen if they slow the stream down by a twentieth.
    fn is_noticed(&self) -> bool {
        let is_slowed =
            self.delay >= 4 * NOTICEABLE && 20 * self.delay >= self.during.end - self.during.start;
        self.worst.0 >= self.noticeable || is_slowed
    }
}

#[derive(Debug, Clone, Default)]
struct Sum {
    presentations: u64,
    delay: Duration,
    with_key_frames: u64,
    with_loss: u64,
    worst: (Duration, Timestamp),
    stutters: u64,
    onsets: VecDeque<Timestamp>,
    latest: Option<Stutter>,
    beat_s: Option<f64>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct CauseTally {
    causes: BTreeMap<Label, Sum>,
    /// Worst first.
    worst: Vec<Delayed>,
    /// The worst of those that are over, worst first, and how many more there were.
    stutters: Vec<Stutter>,
    omitted: u64,
    pub(crate) latest: Option<Label>,
}

impl CauseTally {
    /// Takes a presentation of which `delay` is to be reported.
    pub(crate) fn add(
        &mut self,
        shown: &OnScreen,
        delayed: &Presentation,
        delay: Duration,
        verdict: &Verdict,
        scope: &Scope,
    ) {
        let (at, first) = (delayed.late_from(), verdict.first());
        for (fault, share) in &verdict.shares {
            self.add_share(delayed, delay.mul_f64(*share), fault, verdict.beat_s);
        }
        self.latest = Some(first.cause);

        let frames_delay_s = seconds(delay);
        let place = self.worst.partition_point(|worse| worse.frames_delay_s >= frames_delay_s);
        if place < MAX_DELAYED {
            self.worst.truncate(MAX_DELAYED - 1);
            let delayed = Delayed {
                frame: verdict.awaited.or(shown.frame),
                on_screen: shown.frame,
                at_s: scope.seconds(at),
                frames_delay_s,
                cause: first.cause.to_string(),
                evidence: first.evidence(),
                culprit: Some(Waterfall::of(&first.frame, &first.usual, scope)),
            };
            self.worst.insert(place, delayed);
        }
    }

    fn add_share(
        &mut self,
        delayed: &Presentation,
        delay: Duration,
        fault: &Arc<Fault>,
        beat_s: Option<f64>,
    ) {
        let (at, culprit) = (delayed.late_from(), &fault.frame);
        let sum = self.causes.entry(fault.cause).or_default();
        sum.presentations += 1;
        sum.delay += delay;
        sum.with_key_frames += u64::from(is_key(culprit));
        sum.with_loss += u64::from(!culprit.repairs.is_empty() || retransmitted(culprit) > 0);
        sum.beat_s = beat_s.or(sum.beat_s);
        if delay > sum.worst.0 {
            sum.worst = (delay, at);
        }
        // Jitter makes a frame cross a refresh several times in one beat.
        let near = beat_s.map_or(SAME_STUTTER, |it| {
            Duration::from_secs_f64(it.min(60.0) / 8.0).max(SAME_STUTTER)
        });
        if let Some(stutter) = sum.latest.as_mut().filter(|it| at - it.during.end <= near) {
            stutter.during.end = stutter.during.end.max(delayed.during.end);
            stutter.presentations += 1;
            stutter.delay += delay;
            if delay > stutter.worst.0 {
                stutter.worst = (delay, Arc::clone(fault));
            }
            return;
        }
        sum.stutters += 1;
        sum.onsets.push_back(at);
        sum.onsets.drain(..sum.onsets.len().saturating_sub(MAX_STUTTERS));
        let noticeable = NOTICEABLE.min(delayed.rates.interval / 2);
        let (during, worst) = (at..delayed.during.end, (delay, Arc::clone(fault)));
        let over =
            sum.latest.replace(Stutter { during, presentations: 1, delay, worst, noticeable });
        if let Some(over) = over.filter(Stutter::is_noticed) {
            self.stutters.insert(self.stutters.partition_point(|it| it.delay >= over.delay), over);
            self.omitted +=
                self.stutters.drain(MAX_LISTED.min(self.stutters.len())..).count() as u64;
        }
    }

    fn noticed(&self) -> impl Iterator<Item = &Stutter> {
        let ongoing = self.causes.values().filter_map(|sum| sum.latest.as_ref());
        self.stutters.iter().chain(ongoing.filter(|it| it.is_noticed()))
    }

    pub(crate) fn omitted_stutters(&self) -> u64 {
        self.omitted
    }

    pub(crate) fn stutters(&self, kind: ProblemKind, scope: &Scope) -> Vec<Problem> {
        let problem =
            |Stutter { during, presentations, delay, worst: (_, fault), .. }: &Stutter| {
                let what = if kind == ProblemKind::Stutter {
                    "The picture stood still"
                } else {
                    "Sound ran dry"
                };
                let detail = format!("{what} for {}: {}.", time(millis(*delay)), fault.evidence());
                Problem {
                    cost_s: Some(rounded(seconds(*delay))),
                    cause: Some(fault.cause.to_string()),
                    frames: Some(*presentations),
                    ..Problem::new(kind, scope.seconds(during.start), detail)
                }
            };
        self.noticed().map(problem).collect()
    }

    /// The cause of a stutter `during` some time that is long enough for latency to have risen `by`
    /// so many milliseconds.
    pub(crate) fn cause_of_rise(&self, during: Range<Timestamp>, by: f64) -> Option<String> {
        let within = self
            .noticed()
            .filter(|it| during.contains(&it.during.end) && 2.0 * millis(it.worst.0) >= by);
        Some(within.max_by_key(|it| it.delay)?.worst.1.cause.to_string())
    }

    pub(crate) fn delayed(&self) -> Vec<Delayed> {
        self.worst.clone()
    }

    pub(crate) fn causes(&self, scope: &Scope) -> Vec<Cause> {
        let mut causes: Vec<_> = self.causes.iter().collect();
        causes.sort_by_key(|(_, sum)| std::cmp::Reverse(sum.delay));
        let summary = |(cause, sum): (&Label, &Sum)| Cause {
            cause: cause.to_string(),
            presentations: sum.presentations,
            frames_delay_s: rounded(seconds(sum.delay)),
            stutters: sum.stutters,
            worst_at_s: scope.seconds(sum.worst.1),
            period_s: sum.beat_s.map(rounded).or_else(|| period(&sum.onsets)),
            with_key_frames: sum.with_key_frames,
            with_loss: sum.with_loss,
        };
        causes.into_iter().map(summary).collect()
    }
}

/// The time at which stutters recur, if most of them keep to one. A beat may be missed.
fn period(onsets: &VecDeque<Timestamp>) -> Option<f64> {
    let pairs = onsets.iter().zip(onsets.iter().skip(1));
    let mut gaps: Vec<f64> = pairs.map(|(earlier, later)| seconds(*later - *earlier)).collect();
    gaps.sort_by(f64::total_cmp);
    let median = *gaps.get(gaps.len().checked_sub(1)? / 2)?;
    // Two gaps are alike by chance too often, unless they are very much alike.
    let tolerance = median * if gaps.len() < 4 { 0.02 } else { 0.06 };
    let beats = gaps.iter().map(|gap| (gap, (gap / median).round()));
    let kept = beats.filter(|(gap, beats)| {
        (1.0..=3.0).contains(beats) && (*gap - beats * median).abs() <= tolerance
    });
    let (count, time, beats) =
        kept.fold((0, 0.0, 0.0), |sum, (gap, beats)| (sum.0 + 1, sum.1 + gap, sum.2 + beats));
    (count >= 2 && 4 * count >= 3 * gaps.len()).then(|| rounded(time / beats))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period_of(millis: &[i64]) -> Option<f64> {
        period(&millis.iter().map(|it| Timestamp::from_nanos(it * 1_000_000)).collect())
    }

    #[test]
    fn a_period_survives_jitter_and_a_missed_beat() {
        assert_eq!(period_of(&[0, 2017, 3983, 8000, 10_017, 12_000]), Some(2.0));
    }

    #[test]
    fn scattered_or_few_stutters_have_no_period() {
        assert_eq!(period_of(&[0, 700, 3100, 4000, 9000, 10_500]), None);
        assert_eq!(period_of(&[0, 2000]), None);
        assert_eq!(period_of(&[]), None);
    }
}
