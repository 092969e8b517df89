use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use castflow_wire::{Answer, Negotiated, Offer, StreamOffer, printable};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::session::ChannelOwner;
use crate::{Channel, Error, Identity, Session, agent};

/// The pause after a failed accept, which mostly means that file descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Accepts Cast senders. The protocol cannot authenticate them: anyone who can reach the address
/// can make an offer.
///
/// Dropping it closes the port. Sessions that have begun go on.
#[derive(Debug)]
pub struct Listener {
    address: SocketAddr,
    offers: mpsc::Receiver<Offered>,
}

impl Listener {
    /// The most connections at once. Any more are closed as they arrive.
    pub const MAX_CONNECTIONS: usize = 32;

    /// Listens at `address`, and proves `identity` to senders that ask.
    pub async fn bind(address: SocketAddr, identity: Identity) -> Result<Self, Error> {
        let failed = |error| Error::Listen(address, error);
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        let (made, offers) = mpsc::channel(Self::MAX_CONNECTIONS);
        tokio::spawn(admit(socket, Arc::new(identity), made));
        Ok(Self { address, offers })
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for a sender to launch mirroring and make an offer. It is cancel safe.
    pub async fn accept(&mut self) -> Offered {
        loop {
            match self.offers.recv().await {
                // The sender gave up while its offer waited.
                Some(offered) if offered.verdict.is_closed() => {}
                Some(offered) => return offered,
                // The runtime is shutting down.
                None => std::future::pending().await,
            }
        }
    }
}

async fn admit(socket: TcpListener, identity: Arc<Identity>, offers: mpsc::Sender<Offered>) {
    let places = Arc::new(Semaphore::new(Listener::MAX_CONNECTIONS));
    loop {
        let accepted = tokio::select! {
            () = offers.closed() => return,
            accepted = socket.accept() => accepted,
        };
        let Ok((tcp, _)) = accepted else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        if let Ok(place) = places.clone().try_acquire_owned() {
            let serving = agent::serve(tcp, identity.clone(), offers.clone());
            tokio::spawn(async move { (serving.await, place) });
        }
    }
}

/// An ANSWER and the channel that it opens, or the reason for a refusal.
pub(crate) type Verdict = Result<(Answer, ChannelOwner), String>;

/// A sender's OFFER, which awaits its ANSWER. Dropping it declines.
#[derive(Debug)]
pub struct Offered {
    /// The streams on offer.
    pub offer: Offer,
    /// The sender's end of the channel.
    pub peer: SocketAddr,
    /// The address that it reached. Media will arrive at the same IP address.
    pub local: SocketAddr,
    pub(crate) verdict: oneshot::Sender<Verdict>,
}

impl Offered {
    /// Accepts the first audio and the first video stream that `can_play`, at `udp_port`.
    ///
    /// If there is none, the sender is told the same error that this returns.
    pub fn accept(
        self,
        udp_port: u16,
        can_play: impl FnMut(&StreamOffer) -> bool,
    ) -> Result<Session, Error> {
        let answer = Answer::accept_playable(&self.offer, udp_port, can_play);
        self.answer(answer)
    }

    /// Replies with an ANSWER of the embedder's own making, such as one with constraints.
    pub fn answer(self, answer: Answer) -> Result<Session, Error> {
        let negotiated = match answer.send_indexes.is_empty() {
            true => {
                let codecs: Vec<_> = self.offer.streams.iter().map(|it| &*it.codec).collect();
                Err(Error::Unplayable(printable(&codecs.join(", "))))
            }
            false => Negotiated::new(&self.offer, &answer).map_err(Error::from),
        };
        let (channel, owner) = Channel::new();
        let verdict = negotiated.as_ref().map(|_| (answer, owner)).map_err(Error::to_string);
        if let Err(Ok((_, owner))) = self.verdict.send(verdict) {
            owner.end(crate::End::Disconnected);
        }
        Ok(Session { negotiated: negotiated?, peer: self.peer, local: self.local, channel })
    }

    /// Turns the offer down, and tells the sender why.
    pub fn decline(self, reason: &str) {
        _ = self.verdict.send(Err(reason.into()));
    }
}
