//! The sentences that end a report: what hurt most, when, with what, and what to try.

use super::{Audio, Cause, Smoothness, StreamReport};
use crate::units::{counted, figure, percent, time};

/// People notice sound that is this many milliseconds ahead of the picture.
const NOTICEABLE_SKEW: f64 = 45.0;

pub(crate) fn of(stream: &StreamReport) -> Vec<String> {
    let mut said = Vec::new();
    match (&stream.smoothness, &stream.audio) {
        (Some(smoothness), _) => stutter(stream, smoothness, &mut said),
        _ if stream.frames.captured == 0 => said.push("No frame was recorded.".into()),
        _ if stream.frames.played == 0 && stream.frames.unfinished < stream.frames.captured / 2 => {
            said.push("No frame played: they were dropped or cancelled on the way.".into());
        }
        (_, Some(audio)) => sound(audio, stream.frames.unfinished, &mut said),
        _ => said.push("Too few frames were seen to play for smoothness to be known.".into()),
    }
    let end_to_end = stream.latency_ms.get("end_to_end").filter(|_| stream.audio.is_none());
    let longest = stream
        .stages_ms
        .iter()
        .max_by(|a, b| (a.1.p50 * a.1.count as f64).total_cmp(&(b.1.p50 * b.1.count as f64)));
    if let (Some(all), Some((stage, part))) = (end_to_end, longest) {
        let (all, part) = (time(all.p50), time(part.p50));
        let also = if stream.includes_jitter_buffer(stage) { " and the jitter buffer" } else { "" };
        said.push(format!(
            "A typical frame took {all}, and spent longest in {stage}{also}: {part}."
        ));
    }
    let stale = stream.frame_budget.as_ref().and_then(|budget| budget.stale_frames).unwrap_or(0);
    if stale > stream.frames.played / 10 {
        said.push(format!(
            "{} of the frames were stale: on cadence, but a refresh or more later than they \
             could have been. Let the player skip a frame to drain its queue.",
            percent(stale as f64 / stream.frames.played as f64)
        ));
    }
    said
}

fn stutter(stream: &StreamReport, smoothness: &Smoothness, said: &mut Vec<String>) {
    let Some(worst) = stream.causes.first() else {
        let known = if smoothness.unknown_presentations > 0 { " that could be judged" } else { "" };
        return said.push(format!("Playback was smooth: no presentation{known} was delayed."));
    };
    let Cause { cause, presentations, .. } = worst;
    let (own, all) = (time(worst.frames_delay_s * 1e3), time(smoothness.frames_delay_s * 1e3));
    let amount =
        if stream.causes.len() == 1 { format!("all {all}") } else { format!("{own} of the {all}") };
    let subject = if cause == "unknown" {
        "No cause was found for".into()
    } else {
        format!("What hurt most was {cause}:")
    };
    said.push(format!(
        "{subject} {amount} of frames delay, in {}.",
        counted(*presentations, "presentation")
    ));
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
    let keys = mostly(worst.with_key_frames) && !all_keys;
    let loss = mostly(worst.with_loss) && !lossless;
    for (holds, count, what) in
        [(keys, worst.with_key_frames, "key frames"), (loss, worst.with_loss, "packet loss")]
    {
        said.extend(holds.then(|| format!("It goes with {what}, in {count} of {presentations}.")));
    }
    said.push(advice(cause, keys, loss));
    if let Some(next) = stream.causes.get(1) {
        said.push(format!("Next came {}, with {}.", next.cause, time(next.frames_delay_s * 1e3)));
    }
}

fn advice(cause: &str, keys: bool, loss: bool) -> String {
    let advice = match cause {
        "cadence" => "Match the source's rate to the display's, or use a variable refresh rate.",
        "buffering" => "Try a longer playout delay, or one more buffer between the stages.",
        "unknown" => "Mark more steps, or look at the display and the system around that time.",
        _ if keys => "Try smaller or rarer key frames, or intra refresh in their place.",
        "network" if loss => {
            "Try a playout delay that leaves room for a retransmission, or parity."
        }
        "network" => "Try a longer or automatic playout delay, or a lower bitrate.",
        "pacing" | "send_queue" | "sender_blocking" => {
            "Frames are offered faster than the path takes them: follow the advised bitrate."
        }
        "capture" => "Look at the source: it delivered frames late, or not at all.",
        "encode" | "encode_wait" => {
            "Try a faster encoder preset, a smaller picture or a lower frame rate."
        }
        "decode" | "decode_wait" => "Try a hardware decoder, a smaller picture or a lower bitrate.",
        "render" | "render_wait" => "Look for other work on the render thread or the GPU.",
        "jitter_buffer" => {
            "The buffer grew to hide late frames: a higher least delay avoids the step."
        }
        "consume_wait" | "handoff" => {
            "Look at what keeps the player from taking frames when they are ready."
        }
        "present_wait" => {
            "Frames were ready but not shown: look at the compositor and the display."
        }
        _ => return format!("Look at what holds {cause} up at that time in the trace."),
    };
    advice.into()
}

fn sound(audio: &Audio, unfinished: u64, said: &mut Vec<String>) {
    said.push(match audio.gaps {
        0 => "Sound played without a gap.".into(),
        gaps => format!("Sound had {}, {} in all.", counted(gaps, "gap"), time(audio.gaps_s * 1e3)),
    });
    if unfinished > 0 {
        said.push(format!("What became of {} is unknown.", counted(unfinished, "frame")));
    }
    if let Some(skew) = audio.skew_ms.filter(|skew| skew.p50.abs() > NOTICEABLE_SKEW) {
        let side = if skew.p50 > 0.0 { "behind" } else { "ahead of" };
        said.push(format!("It ran {} {side} the picture.", time(skew.p50.abs())));
    }
}
