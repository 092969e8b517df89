//! Charts on a plane of 100 by 100, which the page stretches.

use std::fmt::Write;

use super::axis::{Axis, Tick};
use super::paint;
use crate::report::{Charts, StreamReport};
use crate::stream::series::Bin;
use crate::units::{millis, seconds, time};

const HISTOGRAM_BARS: usize = 60;

pub(super) struct Shape {
    pub(super) class: String,
    pub(super) name: String,
    pub(super) path: String,
}

pub(super) struct Chart {
    pub(super) title: &'static str,
    pub(super) caption: String,
    pub(super) class: &'static str,
    pub(super) shapes: Vec<Shape>,
    pub(super) x: Vec<Tick>,
    pub(super) y: Vec<Tick>,
}

/// A bar's left and right, and its bottom and top.
type Bar = ([f64; 2], [f64; 2]);

fn bars(bars: impl Iterator<Item = Bar>, x: &Axis, y: &Axis) -> String {
    bars.filter(|(_, [bottom, top])| top > bottom).fold(String::new(), |mut path, (across, up)| {
        let ([left, right], [bottom, top]) =
            (across.map(|it| x.place(it)), up.map(|it| 100.0 - y.place(it)));
        _ = write!(path, "M{left:.2} {bottom:.1}V{top:.1}H{right:.2}V{bottom:.1}z");
        path
    })
}

impl Charts {
    fn time_axis(&self) -> Axis {
        Axis::over(self.start_s..self.edge(self.series.bins.len()), 10.0)
    }

    fn edge(&self, place: usize) -> f64 {
        self.start_s + seconds(self.series.width) * place as f64
    }

    /// The bins that have frames. Each also covers the empty ones until the next frame was due.
    fn filled(&self, fps: Option<f64>) -> Vec<([f64; 2], &Bin)> {
        let bins = &self.series.bins;
        let reach = fps.map_or(0, |fps| (fps.recip() / seconds(self.series.width)).ceil() as usize);
        let filled =
            bins.iter().enumerate().filter(|(_, bin)| bin.frames > 0).map(|(place, bin)| {
                let empty =
                    bins[place + 1..].iter().take(reach).take_while(|it| it.frames == 0).count();
                ([self.edge(place), self.edge(place + 1 + empty)], bin)
            });
        filled.collect()
    }
}

impl Chart {
    /// Each stage's mean over time, stacked, under the latency of the slowest frame.
    pub(super) fn stages(charts: &Charts, stream: &StreamReport) -> Option<Self> {
        let bins = charts.filled(stream.fps);
        let slowest = bins.iter().map(|(_, bin)| bin.slowest).reduce(f64::max)?;
        let (x, y) = (charts.time_axis(), Axis::up_to(slowest));
        let mut floors = vec![0.0; bins.len()];
        let mut shapes = Vec::new();
        for (stage, name) in &charts.stages {
            let layer = bins.iter().zip(&mut floors).map(|((across, bin), floor)| {
                let bottom = *floor;
                *floor += bin.stages.get(*stage).unwrap_or(&0.0) / bin.frames as f64;
                (*across, [bottom, *floor])
            });
            let seen = layer.filter(|(_, [bottom, top])| y.place(top - bottom) >= 0.05);
            shapes.push(Shape {
                class: paint(name, stream),
                name: name.clone(),
                path: bars(seen, &x, &y),
            });
        }
        let peaks =
            bins.iter().zip(floors).map(|((across, bin), mean)| (*across, [mean, bin.slowest]));
        let path = bars(peaks.filter(|(_, [mean, peak])| y.place(peak - mean) >= 0.5), &x, &y);
        shapes.push(Shape { class: "peak".into(), name: "slowest frame".into(), path });
        shapes.retain(|shape| !shape.path.is_empty());
        let width = time(millis(charts.series.width));
        let caption = format!(
            "The mean of the frames in each {width}, by when they began. Muted colours are waits."
        );
        Some(Self {
            title: "Latency by stage",
            caption,
            class: "tall",
            shapes,
            x: x.ticks(" s"),
            y: y.ticks(" ms"),
        })
    }

    pub(super) fn frames_delay(charts: &Charts) -> Option<Self> {
        let delays = charts.series.bins.iter().map(|bin| millis(bin.delay));
        let (x, y) = (charts.time_axis(), Axis::up_to(delays.clone().reduce(f64::max)?.max(10.0)));
        let all =
            delays.enumerate().map(|(at, it)| ([charts.edge(at), charts.edge(at + 1)], [0.0, it]));
        let shape =
            Shape { class: "trouble".into(), name: "frames delay".into(), path: bars(all, &x, &y) };
        let caption = match shape.path.is_empty() {
            true => "None: every frame left the screen on time.".into(),
            false => format!(
                "How long viewers waited for a frame, by when the wait began, in steps of {}.",
                time(millis(charts.series.width))
            ),
        };
        Some(Self {
            title: "Frames delay",
            caption,
            class: "short",
            shapes: vec![shape],
            x: x.ticks(" s"),
            y: y.ticks(" ms"),
        })
    }

    pub(super) fn latencies(charts: &Charts) -> Option<Self> {
        let end = charts.latencies.last()?.0.max(1e-3) * 1.05;
        let (mut counts, width) = ([0.0; HISTOGRAM_BARS], end / HISTOGRAM_BARS as f64);
        for (latency, count) in &charts.latencies {
            counts[(latency / width) as usize] += *count as f64;
        }
        let most = counts.into_iter().fold(5.0, f64::max);
        let (x, y) = (Axis::over(0.0..end, 6.0), Axis::up_to(most));
        // The rare frames are the interesting ones, so no bar is too low to see.
        let all = (0..).zip(counts).filter(|(_, count)| *count > 0.0).map(|(place, count)| {
            ([0.06, 0.94].map(|it| (f64::from(place) + it) * width), [0.0, count.max(most / 70.0)])
        });
        let shape =
            Shape { class: "network".into(), name: "frames".into(), path: bars(all, &x, &y) };
        let caption = format!("Frames in each {}.", time(width));
        Some(Self {
            title: "Capture to playout",
            caption,
            class: "medium",
            shapes: vec![shape],
            x: x.ticks(" ms"),
            y: y.ticks(""),
        })
    }
}
