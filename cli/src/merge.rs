//! `castflow merge`: recordings in, one trace out.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use crate::console::say;
use crate::input::{ReadOptions, merge};

/// Make one Perfetto trace with flows, of recordings in any format that `report` reads.
///
/// They may be the two ends of a session, the files of a rotation, or both, in any order. An event
/// that several of them hold counts once. The application's own spans are not carried over.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The traces, packet captures or tables of timings.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write the merged trace.
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace that file if it exists.
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    reading: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let out = args.out.display();
    ensure!(args.force || !args.out.exists(), "{out} exists: give --force to replace it");
    ensure!(!args.out.exists() || args.out.is_file(), "{out} is not a regular file");
    let remarks = merge(&args.files, &args.reading, &args.out)?;
    remarks.notes.iter().for_each(say);
    if remarks.cut_short {
        say("warning: a file was cut short, and is merged as far as it goes");
    }
    say(format!("Wrote {out}. Open it at https://ui.perfetto.dev, or report on it."));
    Ok(ExitCode::SUCCESS)
}
