//! Figures from the simulation's own books. No contestant is asked how it did.

use std::time::Duration;

use serde_json::{Value, json};

use crate::paths::Path;
use crate::race::{Delivery, RUN_OUT};
use crate::source::{Encoder, FPS, capture_time};

const LATE_MS: f64 = 200.0;

/// How frames fared until they were whole and decodable.
///
/// Every picture that the camera took has a delay. One that was skipped or lost counts until a
/// later one is delivered, as in Salsify (Fouladi et al., NSDI 2018). Goodput is the payload
/// delivered, over what the link could carry in each second up to the encoder's most.
pub fn transport(deliveries: &[Delivery], path: &Path, encoder: Encoder) -> Value {
    let seconds = path.length.as_secs() as u32;
    let delays = sorted((0..seconds * FPS).map(capture_time).map(|captured| {
        let next = deliveries.partition_point(|it| it.frame.captured < captured);
        deliveries.get(next).map_or(path.length + RUN_OUT, |it| it.at) - captured
    }));
    let late = delays.iter().filter(|&&ms| ms > LATE_MS).count();
    let capacity = |t| path.out.capacity(t, t + 1.0).min(encoder.max_bps);
    let usable_bits: f64 = (0..seconds).map(f64::from).map(capacity).sum();
    let delivered = within(deliveries, path);
    let bits = delivered.iter().map(|it| it.frame.bytes * 8).sum::<usize>() as f64;
    json!({
        "p50_ms": quantile(&delays, 0.5),
        "p95_ms": quantile(&delays, 0.95),
        "p99_ms": quantile(&delays, 0.99),
        "goodput_percent": rounded(100.0 * bits / usable_bits),
        "over_200ms_percent": rounded(100.0 * late as f64 / delays.len() as f64),
        "fps": fps(deliveries, path),
        "key_frames": delivered.iter().filter(|it| it.frame.key).count(),
    })
}

/// How the frames that were `shown` looked to a viewer.
pub fn screen(shown: &[Delivery], path: &Path) -> Value {
    json!({
        "fps": fps(shown, path),
        "screen_p50_ms": screen_latency_ms(shown, path, 0.5),
        "frames_delay_s": frames_delay_s(shown, path),
    })
}

/// The time from capture to screen that `share` of the frames shown do not exceed, in ms.
pub fn screen_latency_ms(shown: &[Delivery], path: &Path, share: f64) -> Option<f64> {
    quantile(&sorted(within(shown, path).iter().map(|it| it.at - it.frame.captured)), share)
}

/// The seconds for which pictures stayed on the screen beyond their own frame interval.
pub fn frames_delay_s(shown: &[Delivery], path: &Path) -> f64 {
    let times: Vec<_> = within(shown, path).iter().map(|it| it.at).chain([path.length]).collect();
    let excess = times.windows(2).map(|pair| (pair[1] - pair[0]).saturating_sub(capture_time(1)));
    rounded(excess.sum::<Duration>().as_secs_f64())
}

pub fn fps(deliveries: &[Delivery], path: &Path) -> f64 {
    rounded(within(deliveries, path).len() as f64 / path.length.as_secs_f64())
}

pub fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

fn within<'a>(deliveries: &'a [Delivery], path: &Path) -> &'a [Delivery] {
    &deliveries[..deliveries.partition_point(|it| it.at <= path.length)]
}

/// In milliseconds.
fn sorted(delays: impl Iterator<Item = Duration>) -> Vec<f64> {
    let mut all: Vec<_> = delays.map(|it| it.as_secs_f64() * 1e3).collect();
    all.sort_by(f64::total_cmp);
    all
}

fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().map(rounded)
}
