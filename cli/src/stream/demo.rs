use std::process::ExitCode;
use std::time::Duration;

use castflow::Wait;
use castflow_demo_embedder::{Loopback, Player, Stall};

use super::options::{DisplayArgs, SourceArgs, up_to};
use super::output::OutputArgs;

/// Stream video over loopback UDP, and show where each frame's time went
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Add this much to the round trip
    #[arg(long, value_name = "MS", default_value = "0", value_parser = up_to(2000.0, "ms"))]
    rtt: f64,
    /// Lose this percentage of the datagrams, each way
    #[arg(long, value_name = "PCT", default_value = "0", value_parser = up_to(100.0, "%"))]
    loss: f64,
    /// Hold up capture, encode, network, decode or render, as in decode:120@3. May be repeated
    #[arg(long, value_name = "STAGE:MS@SECOND")]
    stall: Vec<Stall>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    display: DisplayArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.display.check()?;
    let source = args.source.open()?;
    super::stop_on_signal(source.stop())?;
    let run = args.output.begin(source.length())?;
    let player = Player { stalls: args.stall, ..args.display.player(&run) };
    let path = Loopback { rtt: Duration::from_secs_f64(args.rtt / 1e3), loss: args.loss / 100.0 };
    run.say(format_args!("Streaming {source} over loopback. Ctrl-C ends it."));
    let outcome = path.run(source, player).wait();
    run.finish(outcome.map_err(Into::into))
}
