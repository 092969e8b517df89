//! Medians, spreads and ratios over the rounds of a suite.

use comfy_table::{Table, presets};
use indexmap::IndexMap;
use serde::Serialize;

use crate::contestants::Contestant;
use crate::trial::{Figures, Trial};

/// The figure that is compared with the same contestant's on the first workload, a lossless one.
const BYTES: &str = "MB sent";

/// The figures that are compared with other contestants'.
const COMPARED: [&str; 4] = ["p50 ms", "p99 ms", "CPU s/GB", "Gbit/s"];

/// By workload, figure and contestant, the value in each round.
#[derive(Debug, Default)]
pub(crate) struct Results(IndexMap<String, IndexMap<String, IndexMap<Contestant, Vec<f64>>>>);

#[derive(Debug, Serialize)]
pub(crate) struct Row {
    workload: String,
    figure: String,
    contestant: Contestant,
    median: f64,
    min: f64,
    max: f64,
    /// By what it is compared with, the median of the rounds' ratios.
    ratios: IndexMap<String, f64>,
}

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

fn ratio(ours: &[f64], theirs: &[f64]) -> f64 {
    sorted(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs))[ours.len() / 2]
}

impl Results {
    pub(crate) fn add(&mut self, trial: &Trial, figures: Figures) {
        let of_workload = self.0.entry(trial.workload.name.clone()).or_default();
        for (figure, value) in figures {
            of_workload.entry(figure).or_default().entry(trial.contestant).or_default().push(value);
        }
    }

    pub(crate) fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for (workload, figures) in &self.0 {
            for (figure, by_contestant) in figures {
                for (&contestant, values) in by_contestant {
                    let others =
                        contestant.rivals().iter().filter(|_| COMPARED.contains(&&**figure));
                    let others =
                        others.filter_map(|it| Some((format!("{it:?}"), by_contestant.get(it)?)));
                    let lossless = self.0[0].get(BYTES).filter(|_| figure == BYTES);
                    let lossless =
                        lossless.and_then(|it| Some(("lossless".into(), it.get(&contestant)?)));
                    let ratios =
                        others.chain(lossless).map(|(name, theirs)| (name, ratio(values, theirs)));
                    let sorted = sorted(values.iter().copied());
                    rows.push(Row {
                        workload: workload.clone(),
                        figure: figure.clone(),
                        contestant,
                        median: sorted[sorted.len() / 2],
                        min: sorted[0],
                        max: sorted[sorted.len() - 1],
                        ratios: ratios.collect(),
                    });
                }
            }
        }
        rows
    }
}

pub(crate) fn table(rows: &[Row]) -> Table {
    let number = |value: f64| match value {
        ..10.0 => format!("{value:.3}"),
        ..1e12 => format!("{value:.1}"),
        _ => "never".into(),
    };
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Workload", "Figure", "Contestant", "Median", "Range", "Ratio to"]);
    for row in rows {
        let ratios = row.ratios.iter().map(|(name, &ratio)| format!("{name} {}", number(ratio)));
        table.add_row([
            row.workload.clone(),
            row.figure.clone(),
            format!("{:?}", row.contestant),
            number(row.median),
            format!("{} to {}", number(row.min), number(row.max)),
            ratios.collect::<Vec<_>>().join(", "),
        ]);
    }
    table
}
