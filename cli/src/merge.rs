//! `castflow merge`: several traces in, one out.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use castflow_analysis::Analysis;
use tracing_flow::{TraceEnd, merge_traces};

use crate::console::say;

/// Join traces that were recorded apart into one, on one clock.
///
/// They may be the two ends of a session, the files of a rotation, or both, in any order. An event
/// that several of them hold counts once. The application's own spans are not carried over.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The traces, or packet captures.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write the merged trace.
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace that file if it exists.
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let out = args.out.display();
    ensure!(args.force || !args.out.exists(), "{out} exists: give --force to replace it");
    ensure!(!args.out.exists() || args.out.is_file(), "{out} is not a regular file");
    let traces = crate::input::Traces::of(&args.files)?;
    traces.summaries.iter().flat_map(|it| it.notes()).for_each(say);
    let end = merge_traces(&traces.paths, &args.out, &mut Analysis::new())?;
    if end == TraceEnd::CutShort || traces.summaries.iter().any(|it| it.cut_short) {
        say("warning: a trace was cut short, and is merged as far as it goes");
    }
    say(format!("Wrote {out}. Open it at https://ui.perfetto.dev, or report on it."));
    Ok(ExitCode::SUCCESS)
}
