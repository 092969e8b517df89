//! Rows of horizontal bars: one frame's stages, or the range of each stage.

use super::paint;
use crate::report::{StreamReport, Waterfall};
use crate::units::time;

/// How many delayed presentations the page lists.
const MAX_LISTED: usize = 20;

/// Lengths on a track are in percent.
pub(super) struct Row {
    pub(super) name: String,
    pub(super) class: String,
    pub(super) left: String,
    pub(super) width: String,
    pub(super) took: String,
    pub(super) usual: String,
    pub(super) blamed: bool,
}

/// A frame worth a look.
pub(super) struct Worst {
    pub(super) at: String,
    pub(super) title: String,
    pub(super) cost: String,
    pub(super) cause: Option<String>,
    pub(super) evidence: String,
    pub(super) whereabouts: Option<(String, i64)>,
    pub(super) rows: Vec<Row>,
}

impl Worst {
    /// The worst delayed presentations, or where there are none, the slowest frames.
    pub(super) fn of(stream: &StreamReport) -> Vec<Self> {
        let delayed = stream.delayed.iter().take(MAX_LISTED).map(|it| Self {
            at: format!("{:.3} s", it.at_s),
            title: name(it.frame),
            cost: format!("{} late", time(it.frames_delay_s * 1e3)),
            cause: Some(it.cause.clone()),
            evidence: it.evidence.clone(),
            whereabouts: it.culprit.as_ref().map(whereabouts),
            rows: it.culprit.iter().flat_map(|frame| rows(frame, &it.cause, stream)).collect(),
        });
        let slowest = stream.slowest.iter().map(|it| Self {
            at: format!("{:.3} s", it.at_s),
            title: name(it.frame),
            cost: format!("took {}", time(it.total_ms)),
            cause: None,
            evidence: String::new(),
            whereabouts: Some(whereabouts(it)),
            rows: rows(it, "", stream),
        });
        if stream.delayed.is_empty() { slowest.collect() } else { delayed.collect() }
    }
}

fn name(frame: Option<u64>) -> String {
    frame.map_or("a frame with no id".into(), |id| format!("frame {id}"))
}

fn whereabouts(frame: &Waterfall) -> (String, i64) {
    let Waterfall { at_s, outcome, .. } = frame;
    (
        format!("{} began at {at_s:.3} s ({outcome}, {})", name(frame.frame), time(frame.total_ms)),
        frame.trace_ns,
    )
}

fn percent_of(part: f64, whole: f64) -> String {
    format!("{:.2}", if whole > 0.0 { (part / whole * 100.0).clamp(0.0, 100.0) } else { 0.0 })
}

fn rows(frame: &Waterfall, cause: &str, stream: &StreamReport) -> Vec<Row> {
    let end = |before: f64, (name, took): (&String, &f64)| {
        frame.begins_ms.get(name).unwrap_or(&before) + took
    };
    let staged = frame.stages_ms.iter().fold(0.0, end);
    let rest = (frame.outcome == "dropped").then_some(("until dropped", frame.total_ms - staged));
    let stages = frame.stages_ms.iter().map(|(name, took)| (name.as_str(), *took)).chain(rest);
    let row = |begin: &mut f64, (name, took): (&str, f64)| {
        let usual = stream.stages_ms.get(name);
        *begin = frame.begins_ms.get(name).unwrap_or(begin) + took;
        Some(Row {
            name: name.into(),
            class: usual.map_or("trouble wait".into(), |_| paint(name, stream)),
            left: percent_of(*begin - took, frame.total_ms),
            width: percent_of(took, frame.total_ms),
            took: time(took),
            usual: frame
                .usual_ms
                .get(name)
                .map(|it| format!("usually {}", time(*it)))
                .unwrap_or_default(),
            blamed: name == cause,
        })
    };
    stages.scan(0.0, row).collect()
}

pub(super) struct Range {
    pub(super) name: String,
    pub(super) class: String,
    /// The median, the 95th and 99th percentiles and the maximum, in percent of the track.
    pub(super) marks: [String; 4],
    pub(super) median: String,
}

/// Every stage's distribution, on one logarithmic scale.
pub(super) struct Ranges {
    pub(super) rows: Vec<Range>,
    pub(super) scale: Vec<(String, String)>,
}

impl Ranges {
    /// The scale begins at this power of ten milliseconds.
    const LEAST: i32 = -2;

    pub(super) fn of(stream: &StreamReport) -> Option<Self> {
        let most = stream.stages_ms.values().map(|it| it.max).reduce(f64::max)?;
        let last = most.log10().ceil().clamp(0.0, 7.0) as i32;
        let place = |it: f64| {
            percent_of(it.log10() - f64::from(Self::LEAST), f64::from(last - Self::LEAST))
        };
        let rows = stream.stages_ms.iter().map(|(name, it)| Range {
            name: name.clone(),
            class: paint(name, stream),
            marks: [it.p50, it.p95, it.p99, it.max].map(place),
            median: time(it.p50),
        });
        let decades = (Self::LEAST..=last).map(|power| 10f64.powi(power));
        Some(Self {
            rows: rows.collect(),
            scale: decades.map(|it| (place(it), it.to_string())).collect(),
        })
    }
}
