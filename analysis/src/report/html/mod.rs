//! The report as one page: markup from a template that escapes, and charts as inline SVG.

mod axis;
mod charts;
mod waterfall;

use askama::Template;
use tracing_flow::{Role, Step};

use self::charts::Chart;
use self::waterfall::{Ranges, Worst};
use super::tables::Table;
use super::{ProblemKind, Report, StreamReport};
use crate::units::{counted, percent, time};

/// How many problems the page lists.
const MAX_PROBLEMS: usize = 20;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    caveats: Vec<String>,
    sections: Vec<Section<'a>>,
}

struct Section<'a> {
    stream: &'a StreamReport,
    nature: String,
    headlines: Vec<Headline>,
    problems: Vec<[String; 3]>,
    advice: Vec<[String; 2]>,
    over_time: Vec<Chart>,
    histogram: Option<Chart>,
    ranges: Option<Ranges>,
    worst: Vec<Worst>,
    pacing: Vec<(&'static str, Vec<Column>)>,
    tables: Vec<Table>,
    lines: Vec<(&'static str, String)>,
}

struct Headline {
    label: &'static str,
    value: String,
    detail: String,
    troubled: bool,
}

/// One bucket of a pacing histogram.
struct Column {
    label: &'static str,
    count: u64,
    /// Its height, of 100.
    height: u64,
}

pub(super) fn render(report: &Report) -> String {
    let sections = report.streams.iter().map(Section::of).collect();
    Page { caveats: report.caveats(), sections }.render().expect("nothing in the page can fail")
}

impl<'a> Section<'a> {
    fn of(stream: &'a StreamReport) -> Self {
        let charts = stream.charts.as_ref();
        let over_time = [
            charts.and_then(|charts| Chart::stages(charts, stream)),
            charts.filter(|_| stream.smoothness.is_some()).and_then(Chart::frames_delay),
        ];
        let tables = [
            stream.cause_table(),
            stream.scene_table(),
            stream.latency_table(),
            stream.stage_table(),
            stream.critical_table(),
            stream.load_table(),
            stream.counter_table(),
        ];
        let pacing =
            stream.pacing_histograms().into_iter().map(|(name, counts)| (name, columns(counts)));
        Self {
            stream,
            nature: stream.nature(),
            headlines: headlines(stream),
            problems: stream.problem_lines(MAX_PROBLEMS),
            advice: stream.advice_lines(),
            over_time: over_time.into_iter().flatten().collect(),
            histogram: charts.and_then(Chart::latencies),
            ranges: Ranges::of(stream),
            worst: Worst::of(stream),
            pacing: pacing.collect(),
            tables: tables.into_iter().flatten().collect(),
            lines: stream.lines(),
        }
    }
}

fn headlines(stream: &StreamReport) -> Vec<Headline> {
    let mut all = Vec::new();
    let mut add =
        |label, value, detail, troubled| all.push(Headline { label, value, detail, troubled });
    match stream.latency_ms.get("end_to_end") {
        Some(it) => {
            add("Capture to playout", time(it.p50), format!("median; p99 {}", time(it.p99)), false)
        }
        None => add("Capture to playout", "unknown".into(), "no frame has both ends".into(), false),
    }
    if let Some(first) = stream.first_frame_s {
        let is_slow = stream.problems.iter().flatten().any(|it| it.kind == ProblemKind::SlowStart);
        add("First frame", time(first * 1e3), "from the start".into(), is_slow);
    }
    let (played, captured) = (stream.frames.played, stream.frames.captured);
    let lost = stream.frames.dropped + stream.frames.cancelled > 0;
    add("Frames played", played.to_string(), format!("of {captured}"), lost);
    if let Some(it) = &stream.smoothness {
        let kinds = format!("{} slow, {} frozen", it.slow_frames, it.frozen_frames);
        add("Frames delay", time(it.frames_delay_s * 1e3), kinds, it.frames_delay_s > 0.0);
        let major = format!("major jank {}", percent(it.major_jank_rate));
        add("Jank", percent(it.jank_rate), major, it.jank_rate > 0.0);
    }
    if let Some(it) = stream.causes.first() {
        add("Main cause", it.cause.clone(), counted(it.presentations, "presentation"), true);
    }
    if let Some(it) = stream.audio {
        add("Gaps", it.gaps.to_string(), format!("{} in all", time(it.gaps_s * 1e3)), it.gaps > 0);
        if let Some(skew) = it.skew_ms {
            add(
                "Skew from the video",
                time(skew.p50),
                format!("{} to {}", time(skew.min), time(skew.max)),
                false,
            );
        }
    }
    if let Some(it) = stream.slack_ms {
        add("Slack", time(it.p50), format!("median; least {}", time(it.min)), it.p50 < 0.0);
    }
    all
}

fn columns(counts: [u64; 6]) -> Vec<Column> {
    let most = counts.into_iter().max().unwrap_or(0).max(1) as f64;
    let column = |(label, count)| Column {
        label,
        count,
        height: (count as f64 / most * 100.0).ceil() as u64,
    };
    ["0", "1", "2", "3", "4", "5+"].into_iter().zip(counts).map(column).collect()
}

/// The style sheet's classes for a stage: a hue for its part of the pipeline, muted if it waits.
fn paint(stage: &str, stream: &StreamReport) -> String {
    let hue = match Step::from_stage(stage) {
        Some(Step::CaptureEnd) => "capture",
        Some(Step::EncodeBegin | Step::Encode) => "encode",
        Some(Step::Enqueued | Step::Sent | Step::SentEnd) => "send",
        Some(Step::Complete) => "network",
        Some(Step::Ready) => "buffer",
        Some(Step::Consumed | Step::Received) => "player",
        Some(Step::DecodeBegin | Step::DecodeEnd) => "decode",
        Some(Step::RenderBegin | Step::RenderEnd) => "render",
        Some(Step::PlayedOut) => "display",
        _ => ["player", "send", "own-a", "own-b", "own-c"]
            [stage.bytes().map(usize::from).sum::<usize>() % 5],
    };
    format!("{hue}{}", if stream.role(stage) == Role::Wait { " wait" } else { "" })
}
