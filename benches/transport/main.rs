//! castflow beside quinn and the floor that UDP sets, over real sockets.
//!
//! Every trial is a process of its own, with one single-threaded runtime for each side. The
//! contestants take turns, and each figure is the median of the rounds.

mod contestants;
mod log;
mod network;
mod results;
mod suites;
mod trial;

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::Context;
use clap::Parser;

use crate::results::Results;
use crate::suites::Suite;
use crate::trial::{Figures, Trial};

#[derive(Debug, Parser)]
struct Args {
    /// What to measure
    #[arg(value_enum, default_value = "clean")]
    suites: Vec<Suite>,
    /// How many times to run each trial on a clean path
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How long to measure each trial, in place of its own length
    #[arg(long)]
    seconds: Option<u32>,
    /// Only the trials whose "workload, contestant" has any of these in it
    #[arg(long)]
    only: Vec<String>,
    /// Also write the results there as JSON
    #[arg(long)]
    json: Option<PathBuf>,
    /// Run this one trial here, and print its figures
    #[arg(long, hide = true)]
    trial: Option<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if let Some(trial) = &args.trial {
        println!("{}", serde_json::to_string(&serde_json::from_str::<Trial>(trial)?.run()?)?);
        return Ok(());
    }
    let mut all = Vec::new();
    for &suite in &args.suites {
        let mut trials = suite.trials();
        trials.retain(|it| {
            args.only.is_empty() || args.only.iter().any(|part| it.to_string().contains(part))
        });
        trials.iter_mut().for_each(|trial| trial.seconds = args.seconds.unwrap_or(trial.seconds));
        let _veth = (suite == Suite::Veth).then(network::Veth::create).transpose()?;
        let mut results = Results::default();
        // Trials on a lossy path take minutes and next to no CPU, so they run once and together.
        let (rounds, at_once) =
            if suite == Suite::Lossy { (1, trials.len()) } else { (args.rounds, 1) };
        for group in (0..rounds).flat_map(|_| trials.chunks(at_once.max(1))) {
            let children = group.iter().map(start).collect::<Result<Vec<_>, _>>()?;
            for (trial, child) in group.iter().zip(children) {
                results.add(trial, finish(child).with_context(|| format!("{trial} failed"))?);
            }
        }
        let rows = results.rows();
        println!("\n{suite:?}\n\n{}", results::table(&rows));
        all.push(serde_json::json!({ "suite": format!("{suite:?}"), "rows": rows }));
    }
    args.json
        .into_iter()
        .try_for_each(|path| std::fs::write(path, serde_json::to_vec_pretty(&all)?))?;
    Ok(())
}

fn start(trial: &Trial) -> anyhow::Result<Child> {
    eprintln!("{trial}");
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command.arg("--trial").arg(serde_json::to_string(trial)?).stdout(Stdio::piped()).spawn()?)
}

fn finish(child: Child) -> anyhow::Result<Figures> {
    Ok(serde_json::from_slice(&child.wait_with_output()?.stdout)?)
}
