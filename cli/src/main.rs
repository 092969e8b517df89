//! The `castflow` command: arguments and printing. The crates that it calls do the work.

mod compare;
mod completions;
mod console;
mod devices;
mod extract;
mod input;
mod merge;
mod report;
#[cfg(feature = "demo")]
mod stream;

use std::process::ExitCode;

use clap::Parser;

/// Stream frames with Cast Streaming, and explain their latency and every stutter.
///
/// Exit status: 0 success, 1 failure, 2 bad usage, 3 a regression found by `compare`.
#[derive(Debug, Parser)]
#[command(name = "castflow", version)]
enum Command {
    #[cfg(feature = "demo")]
    Demo(stream::demo::Args),
    #[cfg(feature = "demo")]
    Receive(stream::receive::Args),
    #[cfg(feature = "demo")]
    Send(stream::send::Args),
    Devices(devices::Args),
    Report(report::Args),
    Compare(compare::Args),
    Merge(merge::Args),
    Extract(extract::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        #[cfg(feature = "demo")]
        Command::Demo(args) => stream::demo::run(args),
        #[cfg(feature = "demo")]
        Command::Receive(args) => stream::receive::run(args),
        #[cfg(feature = "demo")]
        Command::Send(args) => stream::send::run(args),
        Command::Devices(args) => devices::run(args),
        Command::Report(args) => report::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Extract(args) => extract::run(args),
        Command::Completions(args) => completions::run(args),
    };
    outcome.unwrap_or_else(|error| {
        console::say(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
