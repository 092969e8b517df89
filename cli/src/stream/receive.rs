use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::process::ExitCode;

use anyhow::Context;
use castflow_cast_channel::{self as channel, Announcement, Identity};
use castflow_demo_embedder::{Error, Player, Stop, cast, invited};
use castflow_link::Rejected;
use castflow_session::{Invite, Listener, ListenerConfig};
use tokio::task::JoinSet;

use super::options::{Codec, DisplayArgs};
use super::output::{OutputArgs, Run};

/// Print an invite, and play what `castflow send` streams with it
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to listen. For other hosts to reach it, use 0.0.0.0:7400 and open that UDP port
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    /// Put this address in the invite in place of the host's own, as behind NAT. May be repeated
    #[arg(long, value_name = "ADDR:PORT", conflicts_with = "cast", value_parser = address)]
    advertise: Vec<SocketAddr>,
    /// Exit after one session
    #[arg(long)]
    once: bool,
    /// Refuse senders past this many at once
    #[arg(long, value_name = "N", default_value_t = ListenerConfig::default().max_senders)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=100), conflicts_with_all = ["once", "cast"])]
    max_senders: u16,
    /// What to decode. With `none`, any codec is accepted, and its frames are timed undecoded
    #[arg(long, value_enum, default_value_t = Codec::H264, hide_possible_values = true)]
    codec: Codec,
    /// Serve stock Cast senders instead, at --listen. Whoever reaches that address can stream
    #[arg(long, requires = "listen", help_heading = "Cast")]
    cast: bool,
    /// Where the certificates are kept. They are made if they are not there
    #[arg(long, value_name = "DIR", default_value = "castflow-out/cast-identity")]
    #[arg(requires = "cast", help_heading = "Cast")]
    cast_identity: PathBuf,
    /// Announce the receiver by mDNS, under this name
    #[arg(long, value_name = "NAME", requires = "cast", help_heading = "Cast")]
    announce: Option<String>,
    #[command(flatten)]
    display: DisplayArgs,
    #[command(flatten)]
    output: OutputArgs,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().or(Err("give an IP address and a port, such as 0.0.0.0:7400 or [::1]:7400"))
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.display.check()?;
    let stop = Stop::default();
    let runtime = super::runtime(stop.clone())?;
    // First, so that a port in use leaves the output folder as it was.
    let door = runtime.block_on(Door::open(&args))?;
    let run = args.output.begin(None)?;
    let player = Player { decode: args.codec != Codec::None, ..args.display.player(&run) };
    let server = Server { player, stop, once: args.once, run: &run, sessions: JoinSet::new() };
    let outcome = runtime.block_on(run.show_progress(server.serve(door, &args)));
    run.finish(outcome)
}

type Playing = Pin<Box<dyn Future<Output = Result<Rejected, Error>> + Send>>;

/// Where senders call.
enum Door {
    Invited(Listener),
    Cast(
        channel::Listener,
        #[expect(dead_code, reason = "it works until dropped")] Option<Announcement>,
    ),
}

impl Door {
    async fn open(args: &Args) -> anyhow::Result<Self> {
        if !args.cast {
            let max_senders = if args.once { 1 } else { args.max_senders };
            let listener = Listener::bind(args.listen, ListenerConfig { max_senders });
            return Ok(Self::Invited(
                listener.with_context(|| format!("cannot listen at {}", args.listen))?,
            ));
        }
        let identity = Identity::load_or_generate(&args.cast_identity)?;
        let listener = channel::Listener::bind(args.listen, identity).await?;
        let announce = |name| Announcement::new(name, listener.local_addr());
        let announcement = args.announce.as_deref().map(announce).transpose()?;
        Ok(Self::Cast(listener, announcement))
    }

    /// Prints what a sender needs as the first line of standard output, and how to use it.
    fn introduce(&self, args: &Args, run: &Run) -> io::Result<()> {
        match self {
            Self::Invited(listener) => {
                let own = listener.invite().clone();
                let addresses =
                    if args.advertise.is_empty() { &own.addresses } else { &args.advertise };
                let places: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
                writeln!(io::stdout(), "{}", Invite { addresses: addresses.clone(), ..own })?;
                let places = places.join(" and ");
                run.say(format_args!(
                    "Waiting at {places} for `castflow send INVITE`. Ctrl-C ends it."
                ));
                if addresses.iter().all(|address| address.ip().is_loopback()) {
                    run.say(
                        "Only this host can reach that. For others, use --listen 0.0.0.0:7400.",
                    );
                }
            }
            Self::Cast(listener, _) => {
                writeln!(io::stdout(), "{}", listener.local_addr())?;
                let root = Identity::root_path(&args.cast_identity);
                run.say(format_args!(
                    "Waiting for Cast senders that trust {}. Ctrl-C ends it.",
                    root.display()
                ));
            }
        }
        Ok(())
    }

    /// Waits for a sender that is let in, and returns its address and its session.
    async fn next(&mut self, player: &Player, stop: &Stop, run: &Run) -> (SocketAddr, Playing) {
        let (player, stop) = (player.clone(), stop.clone());
        match self {
            Self::Invited(listener) => loop {
                let mut refusals = listener.refusals();
                tokio::select! {
                    Ok(request) = listener.next_request() => {
                        break (request.peer(), Box::pin(invited::play(player, request, stop)));
                    }
                    Some(refused) = refusals.next() => run.say(format_args!("warning: {refused}")),
                }
            },
            Self::Cast(listener, _) => {
                let offered = listener.accept().await;
                let peer = offered.peer;
                let playing =
                    async { cast::play(player, offered, stop).await.map(|()| Rejected::default()) };
                (peer, Box::pin(playing))
            }
        }
    }
}

struct Server<'a> {
    player: Player,
    stop: Stop,
    once: bool,
    run: &'a Run,
    sessions: JoinSet<(SocketAddr, Result<Rejected, Error>)>,
}

impl Server<'_> {
    async fn serve(mut self, mut door: Door, args: &Args) -> anyhow::Result<()> {
        door.introduce(args, self.run)?;
        let mut outcome = Ok(());
        loop {
            tokio::select! {
                () = self.stop.requested() => break,
                (peer, session) = door.next(&self.player, &self.stop, self.run) => {
                    self.run.say(format_args!("{peer} has connected."));
                    self.sessions.spawn(async move { (peer, session.await) });
                }
                Some(ended) = self.sessions.join_next() => outcome = outcome.and(self.note(ended?)),
            }
        }
        while let Some(ended) = self.sessions.join_next().await {
            outcome = outcome.and(self.note(ended?));
        }
        if let Door::Invited(listener) = door
            && let strays @ 1.. = listener.strays()
        {
            self.run.say(format_args!("Dropped {strays} datagrams that belonged to no session."));
        }
        outcome
    }

    /// Says how a session ended, and stops the server if it is the last. Fails only then.
    fn note(&self, (peer, outcome): (SocketAddr, Result<Rejected, Error>)) -> anyhow::Result<()> {
        let is_last = match &outcome {
            Err(Error::Window(_)) => true,
            Err(Error::Cast(_) | Error::Session(castflow_session::Error::Negotiation(_))) => false,
            _ => self.once,
        };
        if is_last {
            self.stop.request();
        }
        match outcome.with_context(|| format!("the session with {peer} failed")) {
            Ok(rejected) => {
                self.run.say(format_args!("The session with {peer} has ended."));
                self.run.say_rejected(rejected);
            }
            Err(error) if is_last => return Err(error),
            Err(error) => self.run.say(format_args!("warning: {error:#}")),
        }
        Ok(())
    }
}
