//! Durations as the numbers of a report, and those numbers as words.

use std::ops::Range;
use std::time::Duration;

use tracing_flow::Timestamp;

pub(crate) fn millis(span: Duration) -> f64 {
    span.as_nanos() as f64 / 1e6
}

pub(crate) fn seconds(span: Duration) -> f64 {
    span.as_nanos() as f64 / 1e9
}

/// Milliseconds from `earlier` to `later`, which is negative if they are the other way round.
pub(crate) fn millis_between(earlier: Timestamp, later: Timestamp) -> f64 {
    later.nanos_since(earlier) as f64 / 1e6
}

/// To six decimals, so that a report does not show the noise of floating-point sums.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

/// `part` over `whole`, where nothing of nothing is zero.
pub(crate) fn share(part: Duration, whole: Duration) -> f64 {
    if whole.is_zero() { 0.0 } else { rounded(part.div_duration_f64(whole)) }
}

pub(crate) fn overlap(a: &Range<Timestamp>, b: &Range<Timestamp>) -> Duration {
    a.end.min(b.end) - a.start.max(b.start)
}

/// A number for people: about three significant digits, and never fewer than its whole part.
pub(crate) fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// Milliseconds with the unit that suits them.
pub(crate) fn time(millis: f64) -> String {
    match millis.abs() {
        ..1000.0 => format!("{} ms", figure(millis)),
        _ => format!("{} s", figure(millis / 1e3)),
    }
}

pub(crate) fn percent(fraction: f64) -> String {
    format!("{}%", figure(fraction * 100.0))
}

/// `count` with a `noun` that takes an s in the plural.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `text` with every character that could steer a terminal written as an escape.
pub(crate) fn printable(text: &str) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::with_capacity(text.len()), |mut out, c| {
        if steers(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
        out
    })
}

/// So many milliseconds, or none if they are negative.
pub(crate) fn span_of(millis: f64) -> Duration {
    Duration::from_nanos((millis * 1e6) as u64)
}
