//! The sentences that end a report: what hurt most, when, with what, and what to try.

use tracing_flow::Step;

use super::{Cause, ProblemKind, StreamReport};
use crate::advice::remedy;
use crate::cause::{BUFFERING, CADENCE, EMBEDDER, UNKNOWN};
use crate::units::{counted, figure, percent, time};

/// People notice sound that is this many milliseconds ahead of the picture.
const NOTICEABLE_SKEW: f64 = 45.0;

pub(crate) fn of(stream: &StreamReport) -> Vec<String> {
    let problems = stream.problems.as_deref().unwrap_or_default();
    let is_gap = |kind| matches!(kind, ProblemKind::Stutter | ProblemKind::AudioGaps);
    let mut said = Vec::new();
    if problems.is_empty() {
        said.push(match (stream.audio, stream.causes.is_empty()) {
            (Some(_), _) => "Sound played without a gap.".into(),
            (None, true) => "Playback was smooth: no presentation was delayed.".into(),
            (None, false) => "Playback was smooth: no delay was long enough to see.".into(),
        });
    } else if problems.iter().any(|problem| is_gap(problem.kind)) {
        said.extend(stream.audio.map(|it| {
            format!("Sound had {}, {} in all.", counted(it.gaps, "gap"), time(it.gaps_s * 1e3))
        }));
        causes(stream, &mut said);
    }
    said.extend(problems.iter().filter(|it| !is_gap(it.kind)).map(|it| it.detail.clone()));
    if let Some(audio) = stream.audio {
        if stream.frames.unfinished > 0 {
            said.push(format!(
                "What became of {} is unknown.",
                counted(stream.frames.unfinished, "frame")
            ));
        }
        if let Some(skew) = audio.skew_ms.filter(|skew| skew.p50.abs() > NOTICEABLE_SKEW) {
            let side = if skew.p50 > 0.0 { "behind" } else { "ahead of" };
            said.push(format!("It ran {} {side} the picture.", time(skew.p50.abs())));
        }
        return said;
    }
    let longest = stream.critical_ms.iter().max_by(|a, b| a.1.p50.total_cmp(&b.1.p50));
    if let (Some(all), Some((stage, part))) = (stream.latency_ms.get("end_to_end"), longest) {
        let (all, part) = (time(all.p50), time(part.p50));
        let also = if stream.includes_jitter_buffer(stage) { " and the jitter buffer" } else { "" };
        said.push(format!(
            "A typical frame took {all}, and spent longest in {stage}{also}: {part}."
        ));
    }
    let stale = stream.frame_budget.as_ref().and_then(|budget| budget.stale_frames).unwrap_or(0);
    if stale > stream.frames.played / 10 {
        let share = percent(stale as f64 / stream.frames.played as f64);
        said.push(format!("{share} of the frames were stale: on cadence, but a refresh or more later than they could have been."));
    }
    let advice = stream.advice.first().map(|advice| &advice.action);
    said.extend(stream.target.as_ref().map(|target| &target.detail).or(advice).cloned());
    said
}

fn causes(stream: &StreamReport, said: &mut Vec<String>) {
    let Some(worst @ Cause { cause, presentations, .. }) = stream.causes.first() else { return };
    let all: f64 = stream.causes.iter().map(|it| it.frames_delay_s).sum();
    let (own, all) = (time(worst.frames_delay_s * 1e3), time(all * 1e3));
    let amount =
        if stream.causes.len() == 1 { format!("all {all}") } else { format!("{own} of the {all}") };
    let subject = if cause == UNKNOWN {
        "No cause was found for".into()
    } else {
        format!("What hurt most was {cause}:")
    };
    let (what, each) =
        if stream.audio.is_some() { ("silence", "gap") } else { ("frames delay", "presentation") };
    said.push(format!("{subject} {amount} of {what}, in {}.", counted(*presentations, each)));
    if let Some(delayed) = stream.delayed.iter().find(|delayed| delayed.cause == *cause) {
        let (at, delay) = (delayed.at_s, time(delayed.frames_delay_s * 1e3));
        said.push(format!("The worst was {delay} at {at:.2} s: {}.", delayed.evidence));
    }
    if let Some(period) = worst.period_s {
        said.push(format!("It recurs every {} s.", figure(period)));
    }
    let mostly = |count: u64| 2 * count > *presentations;
    // Where most frames are key frames, so are most of the late ones.
    let all_keys = stream.transport.is_some_and(|it| 2 * it.key_frames > stream.frames.captured);
    // A sender also sends again what is merely held up.
    let lossless = stream.counters.get("loss_percent").is_some_and(|loss| loss.max == 0.0);
    let keys = mostly(worst.with_key_frames) && !all_keys && stream.audio.is_none();
    let loss = mostly(worst.with_loss) && !lossless;
    for (holds, count, what) in
        [(keys, worst.with_key_frames, "key frames"), (loss, worst.with_loss, "packet loss")]
    {
        said.extend(holds.then(|| format!("It goes with {what}, in {count} of {presentations}.")));
    }
    said.push(advice(stream, cause, keys, loss));
    if let Some(next) = stream.causes.get(1) {
        said.push(format!("Next came {}, with {}.", next.cause, time(next.frames_delay_s * 1e3)));
    }
}

fn advice(stream: &StreamReport, cause: &str, keys: bool, loss: bool) -> String {
    let advice = match (cause, Step::from_stage(cause)) {
        (CADENCE, _) => "Match the source's rate to the display's, or use a variable refresh rate.",
        (BUFFERING, _) => "Try a longer playout delay, or one more buffer between the stages.",
        (EMBEDDER, _) => "The application offered frames wrongly: look at the errors that it got.",
        (UNKNOWN, _) => "Record both ends, with more steps if you can.",
        _ if keys => "Try smaller or rarer key frames, or intra refresh in their place.",
        (_, Some(Step::Complete)) if loss => {
            "Try a playout delay that leaves room for a retransmission."
        }
        (_, Some(Step::Complete)) => "Try a longer or automatic playout delay, or a lower bitrate.",
        (_, Some(Step::CaptureEnd))
            if stream.inferred.iter().any(|it| it == "fps") && stream.audio.is_none() =>
        {
            "The source delivered frames late, or not at all. If it rests on purpose, report with --variable-rate."
        }
        (_, Some(Step::CaptureEnd)) => {
            "Look at the source: it delivered frames late, or not at all."
        }
        (_, Some(Step::Ready)) => {
            "The buffer grew to hide late frames: a longer fixed delay avoids the step."
        }
        (_, Some(Step::PlayedOut)) => {
            "Frames were ready but did not play: look at what presents them."
        }
        _ => match remedy(cause).filter(|_| stream.audio.is_none()) {
            Some(remedy) => return format!("To shorten it, {remedy}."),
            None => return format!("Look at what holds {cause} up at that time in the trace."),
        },
    };
    advice.into()
}
