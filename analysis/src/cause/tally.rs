//! Sums delayed presentations up by cause, and keeps the worst.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tracing_flow::{Label, Timestamp};

use super::Verdict;
use crate::report::{Cause, Delayed, Waterfall};
use crate::scope::Scope;
use crate::stream::breakdown::{is_key, retransmitted};
use crate::stream::presentation::{OnScreen, Presentation};
use crate::units::{rounded, seconds};

/// How many of the worst presentations are listed.
const MAX_DELAYED: usize = 100;

/// Delayed presentations this near each other are one stutter.
const SAME_STUTTER: Duration = Duration::from_millis(200);

/// How many recent stutters of a cause are searched for a period.
const MAX_STUTTERS: usize = 128;

#[derive(Debug, Clone, Default)]
struct Sum {
    presentations: u64,
    delay: Duration,
    with_key_frames: u64,
    with_loss: u64,
    worst: (Duration, Timestamp),
    stutters: u64,
    onsets: VecDeque<Timestamp>,
    until: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct CauseTally {
    causes: BTreeMap<Label, Sum>,
    /// Worst first.
    worst: Vec<Delayed>,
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
        let (at, culprit) = (delayed.late_from(), verdict.culprit.as_deref());
        let sum = self.causes.entry(verdict.cause).or_default();
        sum.presentations += 1;
        sum.delay += delay;
        sum.with_key_frames += u64::from(culprit.is_some_and(is_key));
        sum.with_loss +=
            u64::from(culprit.is_some_and(|it| !it.repairs.is_empty() || retransmitted(it) > 0));
        if delay > sum.worst.0 {
            sum.worst = (delay, at);
        }
        if sum.until.replace(delayed.during.end).is_none_or(|until| at - until > SAME_STUTTER) {
            sum.stutters += 1;
            sum.onsets.push_back(at);
            sum.onsets.drain(..sum.onsets.len().saturating_sub(MAX_STUTTERS));
        }
        self.latest = Some(verdict.cause);

        let frames_delay_s = seconds(delay);
        let place = self.worst.partition_point(|worse| worse.frames_delay_s >= frames_delay_s);
        if place < MAX_DELAYED {
            self.worst.truncate(MAX_DELAYED - 1);
            let delayed = Delayed {
                frame: verdict.awaited.or(shown.frame),
                on_screen: shown.frame,
                at_s: scope.seconds(at),
                frames_delay_s,
                cause: verdict.cause.to_string(),
                evidence: verdict.evidence.clone(),
                culprit: culprit.map(|culprit| Waterfall::of(culprit, scope)),
            };
            self.worst.insert(place, delayed);
        }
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
            frames_delay_s: seconds(sum.delay),
            stutters: sum.stutters,
            worst_at_s: scope.seconds(sum.worst.1),
            period_s: period(&sum.onsets),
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
