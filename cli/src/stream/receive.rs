use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::thread;

use anyhow::Context;
use castflow::cast::{Announcement, Identity};
use castflow::{Interrupt, Listener, Options, Receiver, Request, Wait};
use castflow_demo_embedder::{Error, Player};

use super::options::{Codec, DisplayArgs, TimeoutArgs};
use super::output::{OutputArgs, Run};
use crate::console::print;

/// Print an invite, and play what `castflow send` streams with it
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to listen. For other hosts to reach it, use 0.0.0.0:7400 and open that UDP port
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    /// Put this address in the invite in place of the host's own, as behind NAT. May be repeated
    #[arg(long, value_name = "ADDR:PORT", conflicts_with = "cast", value_parser = address)]
    advertise: Vec<SocketAddr>,
    /// Keep the certificate and the secret here, so that the invite outlives a restart and senders
    /// reconnect. The invite is left in DIR/invite
    #[arg(long, value_name = "DIR", conflicts_with = "cast")]
    identity: Option<PathBuf>,
    #[command(flatten)]
    timeout: TimeoutArgs,
    /// Exit after one session
    #[arg(long)]
    once: bool,
    /// Refuse senders past this many at once
    #[arg(long, value_name = "N", default_value_t = Options::default().max_senders)]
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
    let stop = Interrupt::new();
    super::stop_on_signal(stop.clone())?;
    // First, so that a port in use leaves the output folder as it was.
    let Listening { listener, first_line, advice, _announcement } =
        if args.cast { listen_as_device(&args)? } else { listen_with_invite(&args)? };
    let run = args.output.begin(None)?;
    let player = Player { decode: args.codec != Codec::None, ..args.display.player(&run) };
    let server = Server { args: &args, player, stop, run: &run, failure: OnceLock::new() };
    let outcome = print(format_args!("{first_line}\n")).and_then(|()| {
        run.say(advice);
        server.serve(listener)
    });
    run.finish(outcome)
}

struct Listening {
    listener: Listener,
    /// What a sender needs, for standard output.
    first_line: String,
    advice: String,
    _announcement: Option<Announcement>,
}

fn listen_with_invite(args: &Args) -> anyhow::Result<Listening> {
    let mut options = args.timeout.options();
    options.max_senders = if args.once { 1 } else { args.max_senders };
    (options.identity, options.advertise) = (args.identity.clone(), args.advertise.clone());
    let (listener, invite) = Listener::bind_with(args.listen, options)?;
    let places: Vec<_> = invite.addresses.iter().map(SocketAddr::to_string).collect();
    let mut advice = format!(
        "Waiting at {}. Save the invite as FILE for `castflow send --invite-file FILE`. Ctrl-C ends it.",
        places.join(" and ")
    );
    if invite.addresses.iter().all(|address| address.ip().is_loopback()) {
        advice += "\nOnly this host can reach that. For others, use --listen 0.0.0.0:7400.";
    }
    Ok(Listening { listener, first_line: invite.to_string(), advice, _announcement: None })
}

fn listen_as_device(args: &Args) -> anyhow::Result<Listening> {
    let identity = Identity::load_or_generate(&args.cast_identity)?;
    let listener = Listener::bind_cast(args.listen, identity, Options::default())?;
    let (address, root) = (listener.local_addr(), Identity::root_path(&args.cast_identity));
    let announcement = args.announce.as_deref().map(|name| Announcement::new(name, address));
    Ok(Listening {
        listener,
        first_line: address.to_string(),
        advice: format!("Waiting for Cast senders that trust {}. Ctrl-C ends it.", root.display()),
        _announcement: announcement.transpose()?,
    })
}

struct Server<'a> {
    args: &'a Args,
    player: Player,
    stop: Interrupt,
    run: &'a Run,
    /// Why the session failed that stopped the server.
    failure: OnceLock<anyhow::Error>,
}

impl Server<'_> {
    /// Plays each sender on a thread of its own, until it is stopped.
    fn serve(self, listener: Listener) -> anyhow::Result<()> {
        let this = &self;
        thread::scope(|scope| {
            let accepting = async {
                loop {
                    tokio::select! {
                        request = listener.next_request() => {
                            let request = request?;
                            scope.spawn(move || this.session(request));
                        }
                        refused = listener.next_refusal() => {
                            this.run.say(format_args!("warning: {refused}"));
                        }
                    }
                }
            };
            let outcome: anyhow::Result<()> = accepting.wait_or(&this.stop).unwrap_or(Ok(()));
            this.stop.raise();
            if let strays @ 1.. = listener.strays() {
                this.run
                    .say(format_args!("Dropped {strays} datagrams that belonged to no session."));
            }
            // Before the sessions end, so that a sender that reconnects waits for the next process.
            drop(listener);
            outcome
        })?;
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// Says how a session goes, and stops the server if it is the last.
    fn session(&self, request: Request) {
        let peer = request.peer();
        self.run.say(format_args!("{peer} has connected."));
        let receiver = match request.accept(|stream| self.player.can_play(stream)).wait() {
            Ok(receiver) => receiver,
            Err(error) => {
                let error = anyhow::Error::from(error);
                return self.run.say(format_args!("warning: no session with {peer}: {error:#}"));
            }
        };
        let watched = receiver.clone();
        self.run
            .watch(peer.to_string(), self.args.timeout.options().timeout, move || watched.status());
        let outcome = self.play(&receiver);
        let is_last = self.args.once
            || matches!(outcome, Err(Error::Media(castflow_media::Error::Window(_))));
        match outcome.with_context(|| format!("the session with {peer} failed")) {
            Ok(()) => {
                self.run.say(format_args!("The session with {peer} has ended."));
                self.run.say_rejected(receiver.rejected());
            }
            Err(error) if is_last => _ = self.failure.set(error),
            Err(error) => self.run.say(format_args!("warning: {error:#}")),
        }
        if is_last {
            self.stop.raise();
        }
    }

    fn play(&self, receiver: &Receiver) -> Result<(), Error> {
        thread::scope(|scope| {
            scope.spawn(|| receiver.ended().wait_or(&self.stop).inspect_err(|_| receiver.finish()));
            let played = self.player.play(receiver);
            let closed = match self.stop.is_raised() && self.args.identity.is_some() {
                true => receiver.close_for_restart().wait(),
                false => receiver.close().wait(),
            };
            played.and(closed.map_err(Error::from))
        })
    }
}
