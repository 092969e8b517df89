//! Finds a traced stream in a capture, and the offset between their clocks.

use super::survey::{ACKED, BYTES, CAPTURE, COMPLETE, Frame, PACKETS, PLAYED_OUT, Stream, UNKNOWN};

/// The most that authentication adds to a packet, as a capture sees it.
const TAG_BYTES: i64 = 32;

/// The clocks' offset is measured over this many frames at a time, which follows their drift.
pub(super) const WINDOW: usize = 256;

/// In half of the frames, two accounts of one step differ from their usual by no more than this.
const MAX_SPREAD: i64 = 20_000_000;

const MIN_SHARED_FRAMES: usize = 8;

/// The frames of a trace's stream, each with the capture's whose id is `wraps` more.
pub(super) fn pairs<'a>(
    traced: &'a Stream,
    captured: &'a Stream,
    wraps: i64,
) -> impl Iterator<Item = (&'a Frame, &'a Frame)> {
    let first = captured
        .ids()
        .map_or(0, |(first, _)| traced.frames.partition_point(|it| it.id + wraps < first));
    let last = captured.ids().map_or(0, |(_, last)| last);
    let within = traced.frames[first..].iter().take_while(move |it| it.id + wraps <= last);
    within.filter_map(move |frame| Some((frame, captured.frame(frame.id + wraps)?)))
}

/// What to add to the capture's times for the trace's, and how far that varies from frame to frame.
///
/// Where the trace has the receiver, both know when a frame was complete there. Otherwise the
/// capture sees a frame's capture late and its acknowledgement early, each by the way to the sender.
pub(super) fn offset(pairs: &[(&Frame, &Frame)]) -> Option<(i64, i64)> {
    let quartiles = |step: usize| {
        let known = pairs
            .iter()
            .map(|(a, b)| (a.times[step], b.times[step]))
            .filter(|&(a, b)| a != UNKNOWN && b != UNKNOWN);
        let mut differences: Vec<_> = known.map(|(a, b)| a.saturating_sub(b)).collect();
        differences.sort_unstable();
        let [low, median, high] =
            [1, 2, 3].map(|it| differences.get(differences.len() * it / 4).copied());
        Some((median?, high?.saturating_sub(low?)))
    };
    quartiles(COMPLETE).or_else(|| match (quartiles(CAPTURE), quartiles(ACKED)) {
        (Some(out), Some(back)) => Some((out.0.midpoint(back.0), out.1.min(back.1))),
        (out, back) => out.or(back).or_else(|| quartiles(PLAYED_OUT)),
    })
}

/// How badly `captured` fits `traced` at best, and with which `wraps`. Frames of one size at a steady
/// rate fit anywhere, and then the wall clocks decide.
pub(super) fn fit(traced: &Stream, captured: &Stream, wall_offset: i64) -> Option<([u64; 2], i64)> {
    let ((first, last), (own_first, own_last)) = (captured.ids()?, traced.ids()?);
    let fit_at = |wraps: i64| {
        let sample: Vec<_> = pairs(traced, captured, wraps).take(WINDOW).collect();
        let sized = || {
            sample.iter().filter(|(a, b)| a.facts[BYTES] != UNKNOWN && b.facts[BYTES] != UNKNOWN)
        };
        let differs = |(a, b): &&(&Frame, &Frame)| {
            !(0..=TAG_BYTES.saturating_mul(b.facts[PACKETS].max(1)))
                .contains(&b.facts[BYTES].saturating_sub(a.facts[BYTES]))
        };
        if sample.len() < MIN_SHARED_FRAMES
            || sized().filter(differs).count() * 20 > sized().count()
        {
            return None;
        }
        let (offset, spread) = offset(&sample).filter(|it| it.1 <= MAX_SPREAD)?;
        Some(([spread as u64 / 1_000_000, offset.abs_diff(wall_offset)], wraps))
    };
    let all = (first - own_last).div_euclid(256)..=(last - own_first).div_euclid(256);
    all.take(1 << 16)
        .filter_map(|count| fit_at(count * 256))
        .min()
        .filter(|_| traced.info.kind == captured.info.kind)
}
