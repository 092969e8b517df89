use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

/// Print a script that completes castflow's arguments in a shell
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The shell to complete in
    shell: Shell,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // `generate` panics when a write fails, so it does not get the pipe itself.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Command::command(), "castflow", &mut script);
    crate::console::print(String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
