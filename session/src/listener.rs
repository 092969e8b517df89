//! The receiver's way into a session.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use castflow_link::{Endpoint, Side};
use castflow_receiver::{Receiver, ReceiverConfig};
use castflow_wire::{Answer, Negotiated, Offer};
use quinn::Connection;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use crate::error::lost;
use crate::message::{out_of_turn, unread};
use crate::quic::{self, Port, SILENCE};
use crate::session::Channel;
use crate::{ControlMessage, Error, Invite, Session, tls};

/// How many may be at the door, not yet having shown the secret. From half as many on, each must
/// first prove its address, so that forged ones cannot take every place.
const MAX_HANDSHAKES: usize = 256;

/// How many connections may exist besides the sessions. quinn keeps a closed one for three
/// timeouts, which its peer can stretch to most of a minute.
const MAX_UNSEATED: usize = 4096;

/// A [`Listener`]'s choices.
#[derive(Debug, Clone)]
pub struct ListenerConfig {
    /// The most sessions at once. A sender past that is refused with [`Error::Full`].
    pub max_senders: u16,
}

impl Default for ListenerConfig {
    fn default() -> Self {
        Self { max_senders: 16 }
    }
}

/// Waits on one UDP port for senders that have its invite. Sessions outlive it.
#[derive(Debug)]
pub struct Listener {
    port: Port,
    invite: Invite,
    callers: mpsc::Receiver<Result<Request, Refused>>,
    door: AbortHandle,
}

/// A caller that was not let in. The listener goes on.
#[derive(Debug, thiserror::Error)]
#[error("turned {peer} away: {reason}")]
pub struct Refused {
    /// Where it called from.
    pub peer: SocketAddr,
    /// Why.
    pub reason: Error,
}

impl Listener {
    /// Listens at `address`, with a new certificate and a new secret. This needs a tokio runtime.
    pub fn bind(address: SocketAddr, config: ListenerConfig) -> io::Result<Self> {
        let (tls, fingerprint) = tls::server()?;
        let mut server = quinn::ServerConfig::with_crypto(Arc::new(tls));
        // The media would not follow a connection to another address.
        server.transport_config(quic::transport(Side::Receiver)).migration(false);
        let port = Port::new(Endpoint::bind(address)?, Some(server))?;

        let addresses = reachable_at(port.media.local_addr())?;
        let invite = Invite { addresses, fingerprint, secret: rand::random() };
        let (announce, callers) = mpsc::channel(MAX_HANDSHAKES);
        let seats = Arc::new(Semaphore::new(config.max_senders.into()));
        let door = Door { port: port.clone(), secret: invite.secret, seats, announce };
        Ok(Self {
            port,
            invite,
            callers,
            door: tokio::spawn(door.keep(config.max_senders)).abort_handle(),
        })
    }

    /// What a sender needs to [`connect`](crate::connect). It serves any number of times.
    pub fn invite(&self) -> &Invite {
        &self.invite
    }

    /// How many datagrams have come that belonged to no session.
    pub fn strays(&self) -> u64 {
        self.port.media.strays()
    }

    /// Waits for the next caller. This is safe to cancel.
    pub async fn next_request(&mut self) -> Result<Request, Refused> {
        match self.callers.recv().await {
            Some(caller) => caller,
            // The runtime has shut down, so nobody will call again.
            None => std::future::pending().await,
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.port.quic.set_server_config(None);
        self.door.abort();
    }
}

/// The addresses that lead to a socket bound to `local`. Loopback is one only if no other is.
fn reachable_at(local: SocketAddr) -> io::Result<Vec<SocketAddr>> {
    if !local.ip().is_unspecified() {
        return Ok(vec![local]);
    }
    let mut interfaces = if_addrs::get_if_addrs()?;
    interfaces.retain(|it| it.ip().is_ipv4() || (local.is_ipv6() && !it.is_link_local()));
    if !interfaces.iter().all(|it| it.is_loopback()) {
        interfaces.retain(|it| !it.is_loopback());
    }
    interfaces.sort_by_key(|it| (!it.is_oper_up(), it.ip().is_ipv6() != local.is_ipv6()));
    Ok(interfaces
        .iter()
        .take(Invite::MAX_ADDRESSES)
        .map(|it| (it.ip(), local.port()).into())
        .collect())
}

/// Checks callers side by side, so that a slow one holds up no other.
#[derive(Clone)]
struct Door {
    port: Port,
    secret: [u8; 16],
    seats: Arc<Semaphore>,
    announce: mpsc::Sender<Result<Request, Refused>>,
}

impl Door {
    async fn keep(self, max_senders: u16) {
        let mut handshakes = JoinSet::new();
        while let Some(caller) = self.port.quic.accept().await {
            while handshakes.try_join_next().is_some() {}
            let unseated = self.port.quic.open_connections().saturating_sub(max_senders.into());
            if handshakes.len() >= MAX_HANDSHAKES || unseated >= MAX_UNSEATED {
                caller.refuse();
            } else if handshakes.len() >= MAX_HANDSHAKES / 2 && caller.may_retry() {
                caller.retry().expect("it may");
            } else {
                handshakes.spawn(self.clone().attend(caller));
            }
        }
    }

    async fn attend(self, caller: quinn::Incoming) {
        let peer = caller.remote_address();
        let check = async {
            let connection = caller.await.map_err(lost)?;
            self.admit(&connection).await.inspect_err(|error| error.tell(&connection))
        };
        match timeout(SILENCE, check).await.unwrap_or(Err(Error::Silent)) {
            Ok(request) => _ = self.announce.send(Ok(request)).await,
            // So ends each attempt of a sender that got through at another address.
            Err(Error::Abandoned | Error::Silent) => {}
            Err(reason) => _ = self.announce.try_send(Err(Refused { peer, reason })),
        }
    }

    async fn admit(&self, connection: &Connection) -> Result<Request, Error> {
        let (outgoing, mut incoming) = connection.accept_bi().await.map_err(lost)?;
        let mut secret = [0; 16];
        incoming.read_exact(&mut secret).await.map_err(unread)?;
        verify_slices_are_equal(&secret, &self.secret).map_err(|_| Error::WrongSecret)?;
        let seat = Arc::clone(&self.seats).try_acquire_owned().map_err(|_| Error::Full)?;
        let Some(ControlMessage::Offer(offer)) = ControlMessage::read(&mut incoming).await? else {
            return Err(out_of_turn());
        };
        let (port, connection) = (self.port.clone(), connection.clone());
        Ok(Request { channel: Channel { port, connection, outgoing, incoming }, offer, seat })
    }
}

/// An invited sender that waits for an ANSWER.
#[derive(Debug)]
pub struct Request {
    channel: Channel,
    offer: Offer,
    seat: OwnedSemaphorePermit,
}

impl Request {
    /// Where it calls from.
    pub fn peer(&self) -> SocketAddr {
        self.channel.connection.remote_address()
    }

    /// What it would send.
    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    /// The port to name in the ANSWER.
    pub fn udp_port(&self) -> u16 {
        self.channel.port.media.local_addr().port()
    }

    /// Begins a session with the streams that `answer` accepts.
    pub async fn accept(
        self,
        answer: Answer,
        config: ReceiverConfig,
    ) -> Result<Session<Receiver>, Error> {
        let Self { mut channel, offer, seat } = self;
        let negotiated = Negotiated::new(&offer, &answer).map_err(Error::from);
        let negotiated = negotiated.inspect_err(|error| error.tell(&channel.connection))?;
        // The receiver comes first, so that it is there for the first packet.
        let link = channel.port.link(&channel.connection, Side::Receiver);
        let rejections = link.rejections();
        let receiver = Receiver::new(&negotiated, link, config)?;
        ControlMessage::Answer(answer).write(&mut channel.outgoing).await?;
        let mut session = Session::start(
            channel,
            negotiated,
            rejections,
            (receiver, Side::Receiver, Receiver::finish),
        );
        session.seat = Some(seat);
        Ok(session)
    }

    /// Turns it away. It gets `reason` in [`Error::Declined`].
    pub fn decline(self, reason: &str) {
        Error::Declined(reason.into()).tell(&self.channel.connection);
    }
}
