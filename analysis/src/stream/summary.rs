//! A stream's figures as they stand.

use std::borrow::Cow;
use std::time::Duration;

use tracing_flow::Timestamp;

use super::Stream;
use crate::Live;
use crate::report::{Charts, StreamReport, findings};
use crate::scope::Scope;
use crate::units::{millis, rounded};

impl Stream {
    pub(crate) fn live(&self, scope: &Scope) -> Live {
        let tail = self.tail(scope).filter(|tail| !tail.unknown);
        let ongoing = tail.as_ref().map(|tail| tail.presentation.delay).unwrap_or_default();
        let cause = tail.and_then(|tail| tail.verdict).map(|verdict| verdict.cause);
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
            fps: rates.map(|rates| hertz(rates.interval)),
            variable_rate: rates.is_some_and(|rates| rates.variable),
            refresh_hz: rates.and_then(|rates| rates.refresh).map(hertz),
            playout_times: self.info.playout_times.map(|times| times.name().into()),
            frames: breakdown.frames,
            drop_reasons: breakdown.drop_reasons(),
            latency_ms: breakdown.latency_ms(),
            stages_ms: self.stages.distributions(),
            absorbed: self.stages.absorbed(),
            slack_ms: breakdown.slack_ms(),
            alignment_uncertainty_ms: breakdown.uncertainty_ms(),
            clamped_marks: breakdown.clamped_marks,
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
        report.findings = findings::of(&report);
        report
    }
}
