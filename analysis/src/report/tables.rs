//! A stream's figures as words and cells, which the terminal and the page both show.

use indexmap::IndexMap;

use super::{Problem, ProblemKind, StreamReport};
use crate::Distribution;
use crate::units::{counted, figure, percent, time};

/// The first column names the row, and the others hold numbers.
#[derive(Debug)]
pub(super) struct Table {
    pub(super) header: Vec<&'static str>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    fn new(header: &[&'static str], rows: impl IntoIterator<Item = Vec<String>>) -> Option<Self> {
        let rows = Vec::from_iter(rows);
        (!rows.is_empty()).then(|| Self { header: header.into(), rows })
    }

    fn of_distributions(title: &'static str, all: &IndexMap<String, Distribution>) -> Option<Self> {
        let row = |(name, it): (&String, &Distribution)| {
            let figures = [it.mean, it.p50, it.p95, it.p99, it.max].map(|it| format!("{it:.2}"));
            [name.clone(), it.count.to_string()].into_iter().chain(figures).collect()
        };
        Self::new(&[title, "frames", "mean", "p50", "p95", "p99", "max"], all.iter().map(row))
    }
}

impl StreamReport {
    /// What kind of stream it is, on what display.
    pub(super) fn nature(&self) -> String {
        let up_to = if self.variable_rate { "up to " } else { "" };
        let inferred =
            |key| if self.inferred.iter().any(|it| it == key) { " (inferred)" } else { "" };
        let parts = [
            (self.name != self.kind).then(|| self.kind.clone()),
            self.fps.map(|fps| {
                format!("{up_to}{} fps{}", (fps * 100.0).round() / 100.0, inferred("fps"))
            }),
            self.refresh_hz.map(|hz| {
                format!("{} Hz display{}", (hz * 100.0).round() / 100.0, inferred("refresh_hz"))
            }),
            self.playout_times.as_ref().map(|times| format!("playout times {times}")),
        ];
        joined(parts)
    }

    pub(super) fn latency_table(&self) -> Option<Table> {
        Table::of_distributions("latency, ms", &self.latency_ms)
    }

    pub(super) fn stage_table(&self) -> Option<Table> {
        let mut table = Table::of_distributions("stage, ms", &self.stages_ms)?;
        // A time that was clamped to zero is too short to know.
        let clamped = table.rows.iter_mut().filter(|row| self.clamped.contains_key(&row[0]));
        clamped.flatten().filter(|cell| *cell == "0.00").for_each(|cell| *cell = "?".into());
        Some(table)
    }

    /// Where the stages form one chain, it would only repeat them.
    pub(super) fn critical_table(&self) -> Option<Table> {
        let is_chain = self.slowest.iter().all(|it| it.stages_ms.keys().eq(&it.critical_path))
            && self.critical_ms.keys().all(|stage| self.stages_ms.contains_key(stage));
        Table::of_distributions("critical path, ms", &self.critical_ms).filter(|_| !is_chain)
    }

    /// The problems that cost most, each with its time, in order of time.
    pub(super) fn problem_lines(&self, most: usize) -> Vec<[String; 3]> {
        let mut all: Vec<_> = self.problems.iter().flatten().collect();
        let cost = |it: &Problem| match it.kind {
            ProblemKind::Stutter | ProblemKind::AudioGaps => it.cost_s.unwrap_or(0.0),
            _ => f64::INFINITY,
        };
        all.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
        let more = all.drain(most.min(all.len())..).count() as u64 + self.omitted_problems;
        all.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        let line = |it: &Problem| {
            [
                format!("{:.2} s", it.at_s),
                it.cause.clone().unwrap_or(it.kind.name().replace('_', " ")),
                it.detail.clone(),
            ]
        };
        let more = (more > 0).then(|| {
            [String::new(), String::new(), format!("And {}.", counted(more, "shorter one"))]
        });
        all.into_iter().map(line).chain(more).collect()
    }

    /// Each piece of advice under what it saves.
    pub(super) fn advice_lines(&self) -> Vec<[String; 2]> {
        self.advice.iter().map(|it| [time(it.saves_ms), it.action.clone()]).collect()
    }

    pub(super) fn cause_table(&self) -> Option<Table> {
        let rows = self.causes.iter().map(|it| {
            let period = it.period_s.map(|period| time(period * 1e3)).unwrap_or_default();
            let (delay, worst) = (time(it.frames_delay_s * 1e3), format!("{:.2} s", it.worst_at_s));
            vec![it.cause.clone(), it.presentations.to_string(), delay, worst, period]
        });
        Table::new(&["cause", "presentations", "frames delay", "worst at", "every"], rows)
    }

    pub(super) fn scene_table(&self) -> Option<Table> {
        let rows = self.smoothness.as_ref()?.scenes.iter().map(|it| {
            let [observed, delay] = [it.observed_s, it.frames_delay_s].map(|it| time(it * 1e3));
            vec![
                it.name.clone(),
                observed,
                delay,
                percent(it.jank_rate),
                percent(it.major_jank_rate),
            ]
        });
        Table::new(&["scene", "on screen", "frames delay", "jank", "major jank"], rows)
    }

    pub(super) fn load_table(&self) -> Option<Table> {
        let rows = self.frame_budget.as_ref()?.stages.iter().map(|(name, load)| {
            vec![name.clone(), percent(load.p50), percent(load.p99), load.overruns.to_string()]
        });
        Table::new(&["share of the period", "p50", "p99", "frames over"], rows)
    }

    pub(super) fn counter_table(&self) -> Option<Table> {
        let rows = self.counters.iter().map(|(name, it)| {
            [name.clone()]
                .into_iter()
                .chain([it.mean, it.min, it.max, it.last].map(figure))
                .collect()
        });
        Table::new(&["counter", "mean", "min", "max", "last"], rows)
    }

    pub(super) fn pacing_histograms(&self) -> Vec<(&'static str, [u64; 6])> {
        let named = self.pacing.iter().flat_map(|pacing| {
            [
                ("render end to present", pacing.render_to_present),
                ("requested to present", pacing.requested_to_present),
                ("present to present", pacing.present_to_present),
                ("start of work to present", pacing.start_to_present),
            ]
        });
        named.filter_map(|(name, counts)| Some((name, counts?))).collect()
    }

    pub(super) fn pacing_table(&self) -> Option<Table> {
        let rows = self.pacing_histograms().into_iter().map(|(name, counts)| {
            [name.into()].into_iter().chain(counts.map(|count| count.to_string())).collect()
        });
        Table::new(&["refreshes", "0", "1", "2", "3", "4", "5+"], rows)
    }

    /// The figures that make no table, each line under a label.
    pub(super) fn lines(&self) -> Vec<(&'static str, String)> {
        let lines = [
            ("frames", Some(self.frames_line())),
            ("first frame", self.first_frame_s.map(|it| format!("after {}", time(it * 1e3)))),
            ("smoothness", self.smoothness_line()),
            ("sound", self.sound_line()),
            ("budget", self.budget_line()),
            ("depth", self.depth_line()),
            (
                "slack",
                self.slack_ms.map(|it| {
                    format!(
                        "{} before the deadline (p5 {}, least {})",
                        time(it.p50),
                        time(it.p5),
                        time(it.min)
                    )
                }),
            ),
            (
                "headroom",
                self.headroom.map(|it| {
                    format!(
                        "no more stutter at a playout delay of {} ms, for a latency of {}",
                        it.playout_delay_ms,
                        time(it.end_to_end_p50_ms)
                    )
                }),
            ),
            ("packets", self.packets_line()),
            ("path", self.path_line()),
            (
                "clocks",
                self.alignment_uncertainty_ms.map(|it| {
                    format!("aligned to within {} (at worst {})", time(it.p50), time(it.max))
                }),
            ),
            (
                "clamped",
                (self.clamped_marks > 0).then(|| {
                    format!(
                        "{} stamped before the one that it follows{}",
                        counted(self.clamped_marks, "mark"),
                        self.clamped.iter().fold(String::new(), |text, (stage, it)| format!(
                            "{text}, {it} in {stage}"
                        ))
                    )
                }),
            ),
            ("not marked", self.absorbed_line()),
        ];
        let said = lines.into_iter().filter_map(|(label, line)| Some((label, line?)));
        said.filter(|(_, line)| !line.is_empty()).collect()
    }

    fn frames_line(&self) -> String {
        let frames = self.frames;
        let reasons =
            joined(self.drop_reasons.iter().map(|(why, count)| Some(format!("{count} {why}"))));
        let reasons = if reasons.is_empty() { reasons } else { format!(" ({reasons})") };
        joined([
            Some(format!("{} captured, {} played", frames.captured, frames.played)),
            any(frames.dropped, &format!("dropped{reasons}")),
            any(frames.cancelled, "cancelled"),
            any(frames.unfinished, "unfinished"),
        ])
    }

    fn smoothness_line(&self) -> Option<String> {
        let it = self.smoothness.as_ref()?;
        Some(joined([
            Some(format!(
                "frames delay {} in {}",
                time(it.frames_delay_s * 1e3),
                time(it.observed_s * 1e3)
            )),
            Some(format!("{} slow, {} frozen", it.slow_frames, it.frozen_frames)),
            any(it.unknown_presentations, "unknown"),
            Some(format!("jank {}, major {}", percent(it.jank_rate), percent(it.major_jank_rate))),
        ]))
    }

    fn sound_line(&self) -> Option<String> {
        let it = self.audio?;
        Some(joined([
            Some(counted(it.gaps, "gap")),
            (it.gaps > 0).then(|| format!("the longest {}", time(it.longest_gap_s * 1e3))),
            it.skew_ms.map(|it| {
                format!(
                    "skew from the video {} ({} to {})",
                    time(it.p50),
                    time(it.min),
                    time(it.max)
                )
            }),
        ]))
    }

    fn budget_line(&self) -> Option<String> {
        let it = self.frame_budget.as_ref()?;
        Some(joined([
            Some(format!("{} presented of {} expected", it.frames_presented, it.frames_expected)),
            it.stale_frames.map(|frames| format!("{frames} stale")),
            it.refreshes_consumed
                .map(|it| format!("{} refreshes from capture to playout", figure(it.p50))),
        ]))
    }

    fn depth_line(&self) -> Option<String> {
        let it = self.frame_budget.as_ref()?;
        let needed = it.depth.zip(it.depth_set_by.as_ref());
        Some(joined([
            Some(format!("{} in flight", counted(it.frames_in_flight.p50.round() as u64, "frame"))),
            needed.map(|(depth, stage)| {
                format!("work and travel alone fill {depth}, most of all {stage}")
            }),
        ]))
    }

    fn packets_line(&self) -> Option<String> {
        let it = self.transport?;
        Some(joined([
            Some(format!("{} sent, {} a frame", it.packets, figure(it.packets_per_frame?.mean))),
            Some(format!("{} retransmitted", it.retransmitted)),
            any(it.parity, "parity"),
            any(it.recovered, "recovered"),
            Some(format!("overhead {}", percent(it.overhead))),
        ]))
    }

    fn path_line(&self) -> Option<String> {
        let mean = |name: &str| self.counters.get(name).map(|counter| counter.mean);
        let rate = |kbps: f64| match kbps {
            ..1000.0 => format!("{} kbit/s", figure(kbps)),
            _ => format!("{} Mbit/s", figure(kbps / 1e3)),
        };
        Some(joined([
            mean("rtt_ms").map(|rtt| format!("RTT {}", time(rtt))),
            mean("loss_percent").map(|loss| format!("loss {}%", figure(loss))),
            mean("bitrate_kbps").map(|kbps| format!("sent {}", rate(kbps))),
            mean("target_bitrate_kbps").map(|kbps| format!("target {}", rate(kbps))),
            mean("playout_delay_ms").map(|delay| format!("playout delay {}", time(delay))),
        ]))
    }

    fn absorbed_line(&self) -> Option<String> {
        let mut by_absorber = IndexMap::<&str, Vec<&str>>::new();
        for (absent, absorber) in &self.absorbed {
            by_absorber.entry(absorber).or_default().push(absent);
        }
        let parts =
            by_absorber.iter().map(|(it, absent)| format!("{it} includes {}", absent.join(", ")));
        Some(parts.collect::<Vec<_>>().join("; "))
    }
}

fn any(count: u64, what: &str) -> Option<String> {
    (count > 0).then(|| format!("{count} {what}"))
}

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
