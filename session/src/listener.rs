//! The receiver's way into a session.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use castflow_link::Endpoint;
use castflow_receiver::{Receiver, ReceiverConfig};
use castflow_wire::{Answer, Negotiated, Offer};
use quinn::Connection;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, broadcast, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use crate::error::lost;
use crate::message::{out_of_turn, unread};
use crate::quic::{Port, REPLY_TIME};
use crate::session::{Channel, Starting};
use crate::{ControlMessage, Error, Identity, Invite, Session, tls};

/// How many callers may not yet have shown the secret. From half as many on, each must
/// first prove its address, so that forged ones cannot take every place.
const MAX_HANDSHAKES: usize = 256;

/// How many connections may exist besides the sessions. quinn keeps a closed one for three
/// timeouts, which its peer can stretch to most of a minute.
const MAX_OTHER_CONNECTIONS: usize = 4096;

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
    requests: mpsc::Receiver<Request>,
    refusals: broadcast::Sender<Refused>,
    acceptor: AbortHandle,
}

/// A caller that was not admitted. The listener goes on.
#[derive(Debug, Clone, thiserror::Error)]
#[error("turned {peer} away: {reason}")]
pub struct Refused {
    /// Where it called from.
    pub peer: SocketAddr,
    /// Why.
    pub reason: Error,
}

/// The callers that a [`Listener`] has turned away, for a log. The latest 64 are kept.
#[derive(Debug)]
pub struct Refusals(broadcast::Receiver<Refused>);

impl Refusals {
    const KEPT: usize = 64;

    /// Waits for the next. Returns `None` once the listener is gone. This is safe to cancel.
    pub async fn next(&mut self) -> Option<Refused> {
        loop {
            match self.0.recv().await {
                Err(broadcast::error::RecvError::Lagged(_)) => {}
                other => return other.ok(),
            }
        }
    }
}

impl Listener {
    /// Listens at `address`, with a new certificate and a new secret. This needs a tokio runtime.
    pub fn bind(address: SocketAddr, config: ListenerConfig) -> io::Result<Self> {
        Self::bind_as(&Identity::generate()?, address, config)
    }

    /// As [`bind`](Self::bind). With the same `identity` and `address` the invite is the same, and
    /// the senders of an earlier listener learn at once that it has [restarted](Error::Restarted).
    pub fn bind_as(
        identity: &Identity,
        address: SocketAddr,
        config: ListenerConfig,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        let port = Port::of_receiver(Endpoint::bind(address)?, identity)?;
        let addresses = reachable_at(port.media.local_addr())?;
        let invite =
            Invite { addresses, fingerprint: identity.fingerprint(), secret: identity.secret };
        let (admitted, requests) = mpsc::channel(MAX_HANDSHAKES);
        let refusals = broadcast::Sender::new(Refusals::KEPT);
        let acceptor = Acceptor {
            port: port.clone(),
            secret: invite.secret,
            permits: Arc::new(Semaphore::new(config.max_senders.into())),
            admitted,
            refusals: refusals.clone(),
        };
        let acceptor = runtime.spawn(acceptor.run(config.max_senders)).abort_handle();
        Ok(Self { port, invite, requests, refusals, acceptor })
    }

    /// Its socket.
    pub fn endpoint(&self) -> &Endpoint {
        &self.port.media
    }

    /// What a sender needs to [`connect`](crate::connect). It serves any number of times.
    pub fn invite(&self) -> &Invite {
        &self.invite
    }

    /// How many datagrams have come that belonged to no session.
    pub fn strays(&self) -> u64 {
        self.port.media.strays()
    }

    /// The callers that it turns away from now on.
    pub fn refusals(&self) -> Refusals {
        Refusals(self.refusals.subscribe())
    }

    /// Waits for the next sender that has the invite. This is safe to cancel.
    ///
    /// No caller can make it fail: those that are turned away go to [`refusals`](Self::refusals).
    /// It fails only if the listener's runtime has shut down.
    pub async fn next_request(&mut self) -> Result<Request, Error> {
        let gone = || io::Error::other("the listener's runtime has shut down").into();
        self.requests.recv().await.ok_or_else(gone)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.port.quic.set_server_config(None);
        self.acceptor.abort();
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
struct Acceptor {
    port: Port,
    secret: [u8; 16],
    permits: Arc<Semaphore>,
    admitted: mpsc::Sender<Request>,
    refusals: broadcast::Sender<Refused>,
}

impl Acceptor {
    async fn run(self, max_senders: u16) {
        let mut handshakes = JoinSet::new();
        while let Some(caller) = self.port.quic.accept().await {
            while handshakes.try_join_next().is_some() {}
            let others = self.port.quic.open_connections().saturating_sub(max_senders.into());
            if handshakes.len() >= MAX_HANDSHAKES || others >= MAX_OTHER_CONNECTIONS {
                caller.refuse();
            } else if handshakes.len() >= MAX_HANDSHAKES / 2 && caller.may_retry() {
                caller.retry().expect("it may");
            } else {
                handshakes.spawn(self.clone().handshake(caller));
            }
        }
    }

    async fn handshake(self, caller: quinn::Incoming) {
        let peer = caller.remote_address();
        let check = async {
            let connection = caller.await.map_err(lost)?;
            self.admit(&connection).await.inspect_err(|error| error.tell(&connection))
        };
        match timeout(REPLY_TIME, check).await.unwrap_or(Err(Error::Silent)) {
            Ok(request) => _ = self.admitted.send(request).await,
            // So ends each attempt of a sender that got through at another address.
            Err(Error::Abandoned | Error::Silent) => {}
            Err(reason) => _ = self.refusals.send(Refused { peer, reason }),
        }
    }

    async fn admit(&self, connection: &Connection) -> Result<Request, Error> {
        if tls::is_peer_old(connection) {
            return Err(Error::OldSender);
        }
        let (outgoing, mut incoming) = connection.accept_bi().await.map_err(lost)?;
        let mut secret = [0; 16];
        incoming.read_exact(&mut secret).await.map_err(unread)?;
        verify_slices_are_equal(&secret, &self.secret).map_err(|_| Error::WrongSecret)?;
        let permit = Arc::clone(&self.permits).try_acquire_owned().map_err(|_| Error::Full)?;
        let Some(ControlMessage::Offer(offer)) = ControlMessage::read(&mut incoming).await? else {
            return Err(out_of_turn());
        };
        let (port, connection) = (self.port.clone(), connection.clone());
        Ok(Request { channel: Channel { port, connection, outgoing, incoming }, offer, permit })
    }
}

/// An invited sender that waits for an ANSWER.
#[derive(Debug)]
pub struct Request {
    channel: Channel,
    offer: Offer,
    permit: OwnedSemaphorePermit,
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
        let Self { mut channel, offer, permit } = self;
        let negotiated = Negotiated::new(&offer, &answer).map_err(Error::from);
        let negotiated = negotiated.inspect_err(|error| error.tell(&channel.connection))?;
        // The receiver comes first, so that it is there for the first packet.
        let make = |negotiated: &_, link| Receiver::new(negotiated, link, config);
        let starting = Starting::new(&channel, negotiated, make)?;
        ControlMessage::Answer(answer).write(&mut channel.outgoing).await?;
        let mut session = starting.run(channel);
        session.permit = Some(permit);
        Ok(session)
    }

    /// Turns it away. It gets `reason` in [`Error::Declined`].
    pub fn decline(self, reason: &str) {
        Error::Declined(reason.into()).tell(&self.channel.connection);
    }
}
