use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use castflow_analysis::{Analysis, Budget, Comparison, Options, Report, Verdict};

use crate::input::{ReadOptions, analyse, is_report};

/// The largest report or budget that is read.
const MAX_BYTES: u64 = 256 << 20;

/// Show what changed between two runs, and exit with 3 if it is a regression
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The recording or report.json to judge against
    before: PathBuf,
    /// The recording or report.json to judge
    after: PathBuf,
    /// Print the comparison as JSON, not as tables
    #[arg(long)]
    json: bool,
    /// A TOML file of limits to use in place of the defaults, and of a warm-up to skip
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let budget = args.budget.as_deref().map_or(Ok(Budget::default()), |path| {
        let parse = || anyhow::Ok(String::from_utf8(read(path)?)?.parse()?);
        parse().with_context(|| format!("cannot read the budget {}", path.display()))
    })?;
    let (before, after) =
        (load(&args.before, &args.reading, &budget)?, load(&args.after, &args.reading, &budget)?);
    let comparison = Comparison::new(&before, &after, &budget);
    let text = match args.json {
        true => serde_json::to_string_pretty(&comparison)? + "\n",
        false => comparison.to_string(),
    };
    crate::console::print(text)?;
    match comparison.verdict {
        Verdict::Pass => Ok(ExitCode::SUCCESS),
        Verdict::Regression => Ok(ExitCode::from(3)),
        Verdict::Failure => anyhow::bail!("the two runs cannot be compared"),
    }
}

fn load(path: &Path, reading: &ReadOptions, budget: &Budget) -> anyhow::Result<Report> {
    if is_report(path) {
        let parse = || anyhow::Ok(Report::from_json(&read(path)?)?);
        return parse().with_context(|| format!("cannot read {}", path.display()));
    }
    let span = (!budget.warm_up().is_zero()).then(|| budget.warm_up()..Duration::MAX);
    let analysis = Analysis::with_options(Options { span, ..Options::default() });
    analyse(&[path.into()], reading, &analysis)?;
    Ok(analysis.report())
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let file = File::open(path)?;
    anyhow::ensure!(
        file.metadata()?.len() <= MAX_BYTES,
        "it is larger than {} MiB",
        MAX_BYTES >> 20
    );
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
