//! Ranks what would take latency off a stream, and says what a target would take.

use tracing_flow::{Role, Step};

use crate::report::{Advice, StreamReport, Target};
use crate::stages::{StageStats, Stages};
use crate::units::{rounded, time};

/// Fewer milliseconds than this are not worth a change.
const WORTHWHILE: f64 = 1.0;

/// What can be done about the time that frames spend in a stage.
pub(crate) fn remedy(stage: &str) -> Option<&'static str> {
    Some(match Step::from_stage(stage)? {
        Step::CaptureEnd => "try a higher capture rate, a shorter exposure or a smaller picture",
        Step::EncodeBegin | Step::Encode => {
            "try a faster encoder preset, a smaller picture or a lower frame rate"
        }
        Step::Enqueued | Step::Sent | Step::SentEnd => {
            "follow the advised bitrate, and keep key frames small"
        }
        Step::Complete => "try a lower bitrate",
        Step::Consumed | Step::Received => "take frames as soon as they are ready",
        Step::DecodeBegin | Step::DecodeEnd => {
            "try a smaller picture, a lower bitrate or a hardware decoder"
        }
        Step::RenderBegin | Step::RenderEnd => "move other work off the render thread and the GPU",
        _ => return None,
    })
}

fn advice(kind: &str, stage: Option<&str>, saves: f64, action: String) -> Advice {
    Advice { kind: kind.into(), stage: stage.map(Into::into), saves_ms: rounded(saves), action }
}

/// The time that the quickest frames spent in a stage of travel.
fn least(stage: &StageStats) -> Option<f64> {
    Some(
        stage
            .samples
            .spread()
            .filter(|_| stage.role == Role::Travel && stage.step != Step::SentEnd)?
            .p5,
    )
}

/// The changes that would help, best first. `phase` is what frames lose to where refreshes fall.
pub(crate) fn rank(
    stream: &StreamReport,
    stages: &Stages,
    has_deadlines: bool,
    phase: Option<f64>,
) -> Vec<Advice> {
    let Some(latency) = stream.latency_ms.get("end_to_end") else { return Vec::new() };
    let refresh = stream.refresh_hz.map_or(0.0, |hertz| 1e3 / hertz);
    let spare = stream.headroom.map(|it| (it, latency.p50 - it.end_to_end_p50_ms));
    // Less than half a refresh may change nothing.
    let spare = spare.filter(|(_, saves)| *saves >= refresh / 2.0);
    let mut all = Vec::from_iter(spare.map(|(headroom, saves)| {
        let (delay, gives) = (headroom.playout_delay_ms, time(headroom.end_to_end_p50_ms));
        let change = match has_deadlines {
            true => format!("Set the playout delay to {delay} ms"),
            false => {
                format!("Show each frame {delay} ms after its capture, and queue none for longer")
            }
        };
        advice(
            "playout_delay",
            None,
            saves,
            format!("{change}: that would have added no stutter, at a latency of {gives}."),
        )
    }));
    all.extend(phase.map(|saves| {
        let change = match has_deadlines {
            true => "Shorten the playout delay by a refresh, or use a variable refresh rate",
            false => {
                "Start each frame later, in step with the display, or use a variable refresh rate"
            }
        };
        advice(
            "phase",
            None,
            saves,
            format!("{change}: frames wait {} for a refresh.", time(saves)),
        )
    }));

    let mut is_before_player = stages.in_order().any(|(_, stage)| stage.role == Role::Travel);
    let last_travel =
        stages.in_order().rfind(|(_, stage)| stage.role == Role::Travel).map(|it| it.0);
    for (index, stage) in stages.in_order() {
        let (name, usual) =
            (&*stage.name, stream.critical_ms.get(&*stage.name).map_or(0.0, |it| it.p50));
        let saves =
            usual.min(stage.gain / stages.played.max(1) as f64) - least(stage).unwrap_or(0.0);
        let how = remedy(name).map_or(String::new(), |remedy| format!(": {remedy}"));
        let is_queue = stages.following(Some(index)).next().is_some_and(|(_, it)| {
            it.is_serial() && it.usual.get() > stream.fps.map(|fps| 900.0 / fps)
        });
        all.extend(match stage.role {
            _ if stream.includes_jitter_buffer(name) => None,
            // The player's other waits are what a shorter delay takes off.
            Role::Wait if is_before_player || is_queue => Some(advice(
                "queue",
                Some(name),
                saves,
                format!("Shorten the queue of {name}, for up to {}{how}.", time(saves)),
            )),
            Role::Wait => None,
            _ => Some(advice(
                "stage",
                Some(name),
                saves,
                format!("Shorten {name}, for up to {}{how}.", time(saves)),
            )),
        });
        is_before_player &= Some(index) != last_travel;
    }
    all.retain(|advice| advice.saves_ms >= WORTHWHILE);
    all.sort_by(|a, b| b.saves_ms.total_cmp(&a.saves_ms));
    all
}

/// What it would take to bring the stream's median latency down to `latency_ms`.
pub(crate) fn target(stream: &StreamReport, stages: &Stages, latency_ms: f64) -> Option<Target> {
    let now = stream.latency_ms.get("end_to_end")?.p50;
    let path_ms = stages
        .following(None)
        .filter_map(|(_, stage)| least(stage))
        .reduce(|a, b| a + b)
        .map(rounded);
    // What costs nothing comes first. Stages then share the rest, as none can go to zero.
    let (free, work): (Vec<_>, Vec<_>) = stream.advice.iter().partition(|it| it.kind != "stage");
    let (mut excess, mut steps) = (now - latency_ms, Vec::new());
    for advice in free {
        if excess > 0.0 {
            steps.push(advice.clone());
            excess -= advice.saves_ms;
        }
    }
    let possible: f64 = work.iter().map(|it| it.saves_ms).sum();
    let (reachable, goal) = (excess <= 0.0 || excess < possible, time(latency_ms));
    for advice in work.into_iter().filter(|_| reachable && excess > 0.0) {
        let (saves, stage) = (advice.saves_ms * excess / possible, advice.stage.as_deref());
        let action = format!("Take {} off {}.", time(saves), stage.unwrap_or_default());
        steps.push(self::advice("stage", stage, saves, action));
    }
    let detail = match path_ms {
        _ if now <= latency_ms => {
            format!("The target of {goal} is met: a typical frame took {}.", time(now))
        }
        Some(path) if path >= latency_ms => format!(
            "The path cannot give {goal}: the quickest frames travelled for {}.",
            time(path)
        ),
        _ if !reachable => format!(
            "The target of {goal} is out of reach: with no time in any stage and no more stutter, it takes {}.",
            time(latency_ms + excess - possible)
        ),
        _ => steps.iter().fold(format!("To reach {goal}:"), |text, step| text + " " + &step.action),
    };
    let reachable =
        now <= latency_ms || (reachable && path_ms.is_none_or(|path| path < latency_ms));
    steps.retain(|_| reachable);
    Some(Target { latency_ms, reachable, path_ms, steps, detail })
}
