use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use castflow::cast::TrustRoots;
use castflow::{Invite, Peer, Sender, Wait};
use castflow_demo_embedder::{Source, send};
use clap::error::ErrorKind;

use super::options::{SourceArgs, TimeoutArgs};
use super::output::{OutputArgs, Run};

const INVITE_VARIABLE: &str = "CASTFLOW_INVITE";

/// Far more than the longest invite, however it was wrapped.
const MAX_INVITE_FILE: u64 = 16 << 10;

/// Stream to `castflow receive` on other hosts, or to Cast devices
///
/// With no invite and no device, the invite is taken from the variable CASTFLOW_INVITE.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The word that `castflow receive` printed. Other users of this host can see it here
    invite: Vec<String>,
    /// A file that holds that word. May be repeated, to send to several receivers
    #[arg(long, value_name = "FILE")]
    invite_file: Vec<PathBuf>,
    /// Mirror to this Cast device: a name from `castflow devices`, or an address. May be repeated
    #[arg(long, value_name = "NAME|ADDRESS")]
    device: Vec<String>,
    /// Trust the root certificates in this PEM file to vouch for the device, and not Google's
    #[arg(long, value_name = "FILE", requires = "device")]
    cast_root: Option<PathBuf>,
    #[command(flatten)]
    timeout: TimeoutArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    /// They are parsed here, since clap would repeat a mistyped one, and nearly all of its secret.
    fn invites(&self) -> anyhow::Result<Vec<Invite>> {
        let given = self.invite.iter().map(|word| Ok(word.parse()?));
        let invites = given.chain(self.invite_file.iter().map(|path| read_invite(path)));
        let invites = invites.collect::<anyhow::Result<Vec<_>>>()?;
        if !invites.is_empty() || !self.device.is_empty() {
            return Ok(invites);
        }
        let Some(word) = std::env::var_os(INVITE_VARIABLE).filter(|word| !word.is_empty()) else {
            let why = format!(
                "say where to send: --invite-file FILE, the variable {INVITE_VARIABLE}, an INVITE \
                 or --device NAME\n"
            );
            clap::Error::raw(ErrorKind::MissingRequiredArgument, why).exit()
        };
        let invite = word.to_string_lossy().parse();
        Ok(vec![invite.with_context(|| format!("cannot use {INVITE_VARIABLE}"))?])
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (invites, mut options) = (args.invites()?, args.timeout.options());
    if let Some(path) = &args.cast_root {
        options.cast_roots = read_roots(path)?;
    }
    let (source, timeout) = (args.source.open()?, options.timeout);
    super::stop_on_signal(source.stop())?;
    let run = args.output.begin(source.length())?;
    let sender = Sender::with_options(source.offer(), options);
    let sent = match connect(&sender, &invites, &args.device).wait_or(&source.stop()) {
        Ok(peers) => peers.and_then(|peers| stream(source, &sender, &peers, timeout, &run)),
        Err(castflow::Interrupted) => Ok(()),
    };
    let closed = sender.close().wait();
    run.finish(sent.and(closed.map_err(Into::into)))
}

/// Returns each peer with what to call it.
async fn connect(
    sender: &Sender,
    invites: &[Invite],
    devices: &[String],
) -> anyhow::Result<Vec<(String, Peer)>> {
    let mut peers = Vec::new();
    for invite in invites {
        peers.push(("receiver", sender.connect(invite).await?));
    }
    for device in devices {
        peers.push(("device", sender.mirror(device).await?));
    }
    let named = peers.into_iter().map(|(kind, peer)| {
        let place = peer.address().map(|address| format!(" at {address}")).unwrap_or_default();
        (format!("the {kind}{place}"), peer)
    });
    Ok(named.collect())
}

fn stream(
    source: Source,
    sender: &Sender,
    peers: &[(String, Peer)],
    timeout: Duration,
    run: &Run,
) -> anyhow::Result<()> {
    let names: Vec<_> = peers.iter().map(|(name, _)| name.as_str()).collect();
    run.say(format_args!("Streaming {source} to {}. Ctrl-C ends it.", names.join(" and ")));
    for (name, peer) in peers.iter().cloned() {
        run.watch(name, timeout, move || peer.status());
    }
    let mut outcome = send(source, sender, &[]).map_err(anyhow::Error::from);
    drop(sender.close());
    for (name, peer) in peers {
        let closed = peer.close().wait().with_context(|| format!("the session with {name} failed"));
        run.say_rejected(peer.rejected());
        match (closed, &outcome) {
            (Err(error), Err(_)) => run.say(format_args!("warning: {error:#}")),
            (closed, Ok(())) => outcome = closed,
            (Ok(()), Err(_)) => {}
        }
    }
    outcome
}

fn read_invite(path: &Path) -> anyhow::Result<Invite> {
    let read = || {
        let mut text = String::new();
        File::open(path)?.take(MAX_INVITE_FILE).read_to_string(&mut text)?;
        anyhow::Ok(text.parse()?)
    };
    // Whoever gave the invite itself here should not have it repeated into a log.
    let is_invite = path.to_str().is_some_and(|text| text.parse::<Invite>().is_ok());
    anyhow::ensure!(
        !is_invite,
        "--invite-file takes the path of a file, and not the invite itself"
    );
    read().with_context(|| format!("cannot read an invite from {}", path.display()))
}

fn read_roots(path: &Path) -> anyhow::Result<TrustRoots> {
    let read = || anyhow::Ok(TrustRoots::from_pem(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read root certificates from {}", path.display()))
}
