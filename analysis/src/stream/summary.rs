//! A stream's figures as they stand.

use std::borrow::Cow;
use std::time::Duration;

use tracing_flow::Timestamp;

use super::{Meters, Stream};
use crate::report::{Charts, Problem, ProblemKind, StreamReport, findings};
use crate::scope::Scope;
use crate::units::{counted, millis, rounded, seconds, time};
use crate::{Live, advice};

impl Stream {
    pub(crate) fn live(&self, scope: &Scope) -> Live {
        let tail = self.tail(scope).filter(|tail| !tail.unknown && self.is_video());
        let ongoing = tail.as_ref().map(|tail| tail.presentation.delay).unwrap_or_default();
        let cause = tail.and_then(|tail| tail.verdict).map(|verdict| verdict.first().cause);
        Live {
            name: self.name().into(),
            kind: self.kind(),
            frames: self.breakdown.frames,
            latency: self.recent_latency.get().map(|it| Duration::from_secs_f64(it / 1e3)),
            frames_delay: self.meters.smoothness.frames_delay().map(|delay| delay + ongoing),
            last_cause: cause.or(self.meters.causes.latest).map(|cause| cause.to_string()),
        }
    }

    /// In a recording that is `cut_short`, the frames that the last presentation waits for may
    /// well have been shown.
    pub(crate) fn report(&self, scope: &Scope, cut_short: bool) -> StreamReport {
        let mut meters = Cow::Borrowed(&self.meters);
        if let Some(mut tail) = self.tail(scope) {
            tail.unknown |= cut_short;
            meters.to_mut().add(&tail, self.is_video(), &self.schedule, scope);
        }
        let (breakdown, rates) = (&self.breakdown, self.schedule.rates(Timestamp::MAX));
        let hertz = |period: Duration| (rounded(1e3 / millis(period)) * 1e3).round() / 1e3;
        let names = self.stages.in_order().map(|(place, stage)| (place, stage.name.to_string()));
        let mut report = StreamReport {
            name: self.name().into(),
            kind: self.kind().name().into(),
            peer: self.info.peer.clone(),
            fps: rates.map(|rates| hertz(rates.interval)),
            variable_rate: rates.is_some_and(|rates| rates.variable),
            refresh_hz: rates.and_then(|rates| rates.refresh).map(hertz),
            inferred: self.schedule.inferred(),
            playout_times: self.info.playout_times.map(|times| times.name().into()),
            frames: breakdown.frames,
            drop_reasons: breakdown.drop_reasons(),
            first_frame_s: self.startup.first_frame(scope).map(|it| rounded(seconds(it))),
            problems: None,
            omitted_problems: meters.causes.omitted_stutters(),
            latency_ms: breakdown.latency_ms(),
            stages_ms: self.stages.distributions(),
            critical_ms: self.stages.critical(),
            roles: self.stages.roles(),
            absorbed: self.stages.absorbed(),
            slack_ms: breakdown.slack_ms(),
            headroom: rates.and_then(|rates| self.headroom.report(rates)),
            advice: Vec::new(),
            target: None,
            alignment_uncertainty_ms: breakdown.uncertainty_ms(),
            clamped_marks: breakdown.clamped_marks,
            clamped: self.stages.clamped(),
            smoothness: meters.smoothness.report(),
            delayed: meters.causes.delayed(),
            causes: meters.causes.causes(scope),
            frame_budget: rates.and_then(|rates| meters.budget.report(&self.stages, rates)),
            pacing: meters.budget.pacing(),
            audio: meters.audio.report(),
            transport: breakdown.transport(),
            counters: breakdown.counters(),
            slowest: self.slowest.iter().map(|(_, frame)| frame.clone()).collect(),
            findings: Vec::new(),
            charts: meters.series.clone().map(|series| Charts {
                start_s: scope.seconds(series.start),
                series,
                stages: names.collect(),
                latencies: breakdown.latencies[0].counts().collect(),
            }),
        };
        report.problems = Some(self.problems(&report, &meters, scope));
        if self.is_video() {
            report.advice = advice::rank(
                &report,
                &self.stages,
                self.headroom.has_deadlines(),
                self.headroom.phase(),
            );
            let target = scope.options.target_latency.map(millis);
            report.target = target.and_then(|target| advice::target(&report, &self.stages, target));
        }
        report.findings = findings::of(&report);
        report
    }

    /// In order of time.
    fn problems(&self, report: &StreamReport, meters: &Meters, scope: &Scope) -> Vec<Problem> {
        if let Some(at) = self.declined {
            let detail = "The receiver declined this stream.".into();
            return vec![Problem::new(ProblemKind::DeclinedStream, scope.seconds(at), detail)];
        }
        let kind = if self.is_video() { ProblemKind::Stutter } else { ProblemKind::AudioGaps };
        let usual_latency = report.latency_ms.get("end_to_end").map_or(0.0, |it| it.p50);
        let stall = |from, to, by| meters.causes.cause_of_rise(from..to, by);
        let others = [
            self.startup.problem(usual_latency, self.is_video(), scope),
            self.growth.problem(&self.stages, self.schedule.rates(Timestamp::MAX), stall, scope),
            self.skips.problem(scope),
            self.unjudged(report, meters, scope),
        ];
        let mut all = meters.causes.stutters(kind, scope);
        all.extend(others.into_iter().flatten());
        all.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        all
    }

    /// What keeps a stream from being judged, in whole or in part.
    fn unjudged(&self, report: &StreamReport, meters: &Meters, scope: &Scope) -> Option<Problem> {
        if let Some((since, count, length)) = meters.unknown {
            let detail = format!(
                "Events are missing for {}, so {} could not be judged.",
                time(millis(length)),
                counted(count, "presentation")
            );
            let problem = Problem::new(ProblemKind::Unjudged, scope.seconds(since), detail);
            return Some(Problem {
                cost_s: Some(rounded(seconds(length))),
                frames: Some(count),
                ..problem
            });
        }
        let (frames, began) = (report.frames, self.startup.first_began);
        let (kind, detail) = match frames.played {
            _ if report.smoothness.is_some() || report.audio.is_some() => return None,
            _ if frames.captured == 0 => (ProblemKind::Unjudged, "No frame was recorded."),
            0 if frames.unfinished < frames.captured / 2 => (
                ProblemKind::SlowStart,
                "No frame played: they were dropped or cancelled on the way.",
            ),
            _ => (
                ProblemKind::Unjudged,
                "Too few frames were seen to play for smoothness to be known.",
            ),
        };
        let cost_s = self.latest.zip(began).map(|(to, from)| rounded(seconds(to - from)));
        Some(Problem {
            cost_s,
            ..Problem::new(kind, began.map_or(0.0, |it| scope.seconds(it)), detail.into())
        })
    }
}
