//! Times a flow event in `tracing-flow` and in Perfetto's own SDK, in turns, each run in a
//! process of its own.

mod ours;
mod peer;
mod workload;

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::workload::Run;

#[derive(Parser)]
#[command(about)]
struct Args {
    /// How many times to run each contestant.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Print JSON instead of a table.
    #[arg(long)]
    json: bool,
    /// Run this contestant once, in this process, as under a profiler.
    #[arg(long)]
    only: Option<Contestant>,
    /// How many threads emit in that run.
    #[arg(long, default_value_t = 1, requires = "only")]
    threads: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Contestant {
    TracingFlow,
    PerfettoSdk,
}

#[derive(Serialize)]
struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

impl Spread {
    fn of(runs: &[Run], figure: fn(&Run) -> f64) -> Self {
        let mut values: Vec<_> = runs.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        Self { min: values[0], median: values[values.len() / 2], max: values[values.len() - 1] }
    }
}

#[derive(Serialize)]
struct Row {
    measure: &'static str,
    threads: u64,
    tracing_flow: Spread,
    perfetto_sdk: Spread,
    ratio: Option<f64>,
}

type Measure = (&'static str, fn(&Run) -> f64);

const MEASURES: [Measure; 5] = [
    ("emitting thread, ns an event", |run| run.emitting_ns),
    ("whole process, ns an event", |run| run.process_ns),
    ("nobody listening, ns an event", |run| run.unheard_ns),
    ("bytes an event", |run| run.bytes),
    ("events lost", |run| run.lost as f64),
];

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(contestant) = args.only {
        let run = match contestant {
            Contestant::TracingFlow => workload::run::<ours::TracingFlow>(args.threads)?,
            Contestant::PerfettoSdk => workload::run::<peer::PerfettoSdk>(args.threads)?,
        };
        println!("{}", serde_json::to_string(&run)?);
        return Ok(());
    }
    let mut rows = Vec::new();
    for threads in [1, 2] {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for round in 1..=args.rounds {
            eprintln!("{threads} emitting, round {round} of {}", args.rounds);
            ours.push(run_apart("tracing-flow", threads)?);
            theirs.push(run_apart("perfetto-sdk", threads)?);
        }
        rows.extend(MEASURES.map(|(measure, figure)| {
            let [tracing_flow, perfetto_sdk] =
                [&ours, &theirs].map(|runs| Spread::of(runs, figure));
            let ratio = Some(tracing_flow.median / perfetto_sdk.median).filter(|it| it.is_finite());
            Row { measure, threads, tracing_flow, perfetto_sdk, ratio }
        }));
    }
    match args.json {
        true => println!("{}", serde_json::to_string_pretty(&rows)?),
        false => println!("{}", table(&rows)),
    }
    Ok(())
}

fn run_apart(contestant: &str, threads: u64) -> Result<Run> {
    let output = Command::new(std::env::current_exe()?)
        .args(["--only", contestant, "--threads", &threads.to_string()])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "{contestant} failed: {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn table(rows: &[Row]) -> Table {
    let cell = |it: &Spread| format!("{:.1} ({:.1} to {:.1})", it.median, it.min, it.max);
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Median (range)", "Threads", "tracing-flow", "perfetto-sdk", "Ratio"]);
    for row in rows {
        let ratio = row.ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default();
        let (ours, theirs) = (cell(&row.tracing_flow), cell(&row.perfetto_sdk));
        table.add_row([row.measure.into(), row.threads.to_string(), ours, theirs, ratio]);
    }
    table
}
