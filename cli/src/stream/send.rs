use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use castflow_cast_channel::{MirrorConfig, TrustRoots, locate};
use castflow_demo_embedder::{Source, cast, invited};
use castflow_session::Invite;

use super::options::SourceArgs;
use super::output::{OutputArgs, Run};

/// Stream to `castflow receive` on another host, or to a Cast device
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The word that `castflow receive` printed
    #[arg(required_unless_present = "device", conflicts_with = "device")]
    invite: Option<String>,
    /// Mirror to this Cast device: a name from `castflow devices`, or an address
    #[arg(long, value_name = "NAME|ADDRESS")]
    device: Option<String>,
    /// Trust the root certificates in this PEM file to vouch for the device, and not Google's
    #[arg(long, value_name = "FILE", conflicts_with = "invite")]
    cast_root: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // It is parsed here, since clap would repeat a mistyped one, and nearly all of its secret.
    let invite = args.invite.as_deref().map(str::parse::<Invite>).transpose()?;
    let roots = args.cast_root.as_deref().map(read_roots).transpose()?;
    let source = args.source.open()?;
    let runtime = super::runtime(source.stop())?;
    let run = args.output.begin(source.length())?;
    let outcome = runtime.block_on(run.show_progress(async {
        match invite {
            Some(invite) => to_receiver(source, &invite, &run).await,
            None => to_device(source, &args.device.unwrap_or_default(), roots, &run).await,
        }
    }));
    run.finish(outcome)
}

async fn to_receiver(source: Source, invite: &Invite, run: &Run) -> anyhow::Result<()> {
    run.say(format_args!("Streaming {source} to the receiver. Ctrl-C ends it."));
    run.say_rejected(invited::send(source, invite).await?);
    Ok(())
}

async fn to_device(
    source: Source,
    device: &str,
    roots: Option<TrustRoots>,
    run: &Run,
) -> anyhow::Result<()> {
    let address = locate(device).await?;
    let roots = roots.unwrap_or_else(TrustRoots::google);
    run.say(format_args!("Streaming {source} to the device at {address}. Ctrl-C ends it."));
    Ok(cast::send(source, address, &MirrorConfig { roots, ..MirrorConfig::default() }).await?)
}

fn read_roots(path: &Path) -> anyhow::Result<TrustRoots> {
    let read = || anyhow::Ok(TrustRoots::from_pem(&std::fs::read(path)?)?);
    read().with_context(|| format!("cannot read root certificates from {}", path.display()))
}
