//! Waiting for senders: those with an invite, or stock Cast ones.

#[cfg(feature = "cast")]
mod cast;
#[cfg(feature = "invite")]
mod invite;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use crate::{Answer, Error, Offer, Options, Receiver, StreamOffer};

/// Waits for senders on one port. Sessions outlive it.
#[derive(Debug)]
pub struct Listener {
    address: SocketAddr,
    options: Options,
    protocol: Protocol,
}

#[derive(Debug)]
enum Protocol {
    #[cfg(feature = "invite")]
    Invite(Box<invite::Listening>),
    #[cfg(feature = "cast")]
    Cast(tokio::sync::Mutex<castflow_cast_channel::Listener>),
}

impl Listener {
    /// The address that it is bound to.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for a sender, and accepts its first audio and its first video stream.
    ///
    /// Callers that are turned away, or whose OFFER makes no session, are passed over.
    pub async fn accept(&self) -> Result<Receiver, Error> {
        loop {
            match self.next_request().await?.accept(|_| true).await {
                outcome @ (Ok(_) | Err(Error::Io(_))) => return outcome,
                #[cfg(feature = "invite")]
                outcome @ Err(Error::Session(crate::SessionError::Io(_))) => return outcome,
                Err(_) => {}
            }
        }
    }

    /// Waits for a sender, whose OFFER is then yours to answer. No caller can make this fail, and
    /// it is safe to cancel.
    pub async fn next_request(&self) -> Result<Request, Error> {
        let caller = match &self.protocol {
            #[cfg(feature = "invite")]
            Protocol::Invite(listening) => Caller::Invite(listening.next_request().await?),
            #[cfg(feature = "cast")]
            Protocol::Cast(listener) => Caller::Cast(listener.lock().await.accept().await),
        };
        Ok(Request { caller, options: self.options.clone() })
    }
}

fn resolve(address: impl ToSocketAddrs) -> io::Result<SocketAddr> {
    address.to_socket_addrs()?.next().ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
}

/// A sender that waits for an ANSWER. Dropping it turns the sender away.
#[derive(Debug)]
pub struct Request {
    caller: Caller,
    options: Options,
}

#[derive(Debug)]
enum Caller {
    #[cfg(feature = "invite")]
    Invite(castflow_session::Request),
    #[cfg(feature = "cast")]
    Cast(castflow_cast_channel::Offered),
}

impl Request {
    /// Where it calls from.
    pub fn peer(&self) -> SocketAddr {
        match &self.caller {
            #[cfg(feature = "invite")]
            Caller::Invite(request) => request.peer(),
            #[cfg(feature = "cast")]
            Caller::Cast(offered) => offered.peer,
        }
    }

    /// What it would send.
    pub fn offer(&self) -> &Offer {
        match &self.caller {
            #[cfg(feature = "invite")]
            Caller::Invite(request) => request.offer(),
            #[cfg(feature = "cast")]
            Caller::Cast(offered) => &offered.offer,
        }
    }

    /// Begins a session with the first audio and the first video stream that you `can_play`.
    pub async fn accept(
        self,
        can_play: impl FnMut(&StreamOffer) -> bool,
    ) -> Result<Receiver, Error> {
        let answer = Answer::accept_playable(self.offer(), 0, can_play);
        self.answer(answer).await
    }

    /// Begins a session with an ANSWER of your own making, such as one with more streams or with
    /// constraints. Its port is filled in for you.
    pub async fn answer(self, answer: Answer) -> Result<Receiver, Error> {
        match self.caller {
            #[cfg(feature = "invite")]
            Caller::Invite(request) => invite::answer(request, answer, self.options).await,
            #[cfg(feature = "cast")]
            Caller::Cast(offered) => cast::answer(offered, answer, self.options),
        }
    }

    /// Turns the sender away, and tells it the `reason`.
    pub fn decline(self, reason: &str) {
        match self.caller {
            #[cfg(feature = "invite")]
            Caller::Invite(request) => request.decline(reason),
            #[cfg(feature = "cast")]
            Caller::Cast(offered) => offered.decline(reason),
        }
    }
}
