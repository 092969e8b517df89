use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

use castflow_session::{Identity, ListenerConfig, Refusals, Request};
use tokio::sync::Mutex;

use super::{Listener, Protocol, resolve};
use crate::connection::Channel;
use crate::{Answer, Error, Invite, Options, Receiver, Refused, runtime};

/// The file in an identity's folder that holds the invite.
const INVITE_FILE: &str = "invite";

#[derive(Debug)]
pub(super) struct Listening {
    listener: Mutex<castflow_session::Listener>,
    refusals: Mutex<Refusals>,
    endpoint: castflow_link::Endpoint,
}

impl Listening {
    pub(super) async fn next_request(&self) -> Result<Request, Error> {
        Ok(self.listener.lock().await.next_request().await?)
    }
}

impl Listener {
    /// Listens on a UDP port for senders that have the invite. Give them that as you would a
    /// password: as text, it is one word.
    pub fn bind(address: impl ToSocketAddrs) -> Result<(Self, Invite), Error> {
        Self::bind_with(address, Options::default())
    }

    /// As [`bind`](Self::bind), with `options`. With an [identity](Options::identity), port 0 means
    /// the port of the last invite, if there was one.
    pub fn bind_with(
        address: impl ToSocketAddrs,
        options: Options,
    ) -> Result<(Self, Invite), Error> {
        let (mut address, folder) = (resolve(address)?, options.identity.as_deref());
        let identity = match folder {
            Some(folder) => Identity::load_or_generate(folder)?,
            None => Identity::generate()?,
        };
        if address.port() == 0 {
            address.set_port(folder.and_then(last_address).map_or(0, |last| last.port()));
        }
        let listener = runtime::enter(|_| {
            let config = ListenerConfig { max_senders: options.max_senders };
            let bound = castflow_session::Listener::bind_as(&identity, address, config);
            bound.map_err(|error| Error::Listen(address, error.into()))
        })?;
        let mut invite = listener.invite().clone();
        if !options.advertise.is_empty() {
            invite.addresses.clone_from(&options.advertise);
        }
        if let Some(folder) = folder {
            let failed = |error: io::Error| Error::Write(folder.join(INVITE_FILE), error.into());
            save(&invite, folder).map_err(failed)?;
        }
        let (endpoint, refusals) = (listener.endpoint().clone(), listener.refusals().into());
        let address = endpoint.local_addr();
        let listening = Listening { listener: listener.into(), refusals, endpoint };
        Ok((Self { address, options, protocol: Protocol::Invite(listening.into()) }, invite))
    }

    /// Waits for the next caller that was turned away for want of the invite or of room, for a log.
    /// The latest 64 are kept. This is safe to cancel.
    pub async fn next_refusal(&self) -> Refused {
        if let Some(listening) = self.listening()
            && let Some(refused) = listening.refusals.lock().await.next().await
        {
            return refused;
        }
        std::future::pending().await
    }

    /// How many datagrams have come to an invite's port that belonged to no session.
    pub fn strays(&self) -> u64 {
        self.listening().map_or(0, |listening| listening.endpoint.strays())
    }

    fn listening(&self) -> Option<&Listening> {
        match &self.protocol {
            Protocol::Invite(listening) => Some(listening),
            #[cfg(feature = "cast")]
            Protocol::Cast(_) => None,
        }
    }
}

fn last_address(folder: &Path) -> Option<SocketAddr> {
    let invite: Invite = std::fs::read_to_string(folder.join(INVITE_FILE)).ok()?.parse().ok()?;
    invite.addresses.first().copied()
}

/// A temporary file is its owner's alone, and takes the old one's place whole.
fn save(invite: &Invite, folder: &Path) -> io::Result<()> {
    let (path, line) = (folder.join(INVITE_FILE), format!("{invite}\n"));
    // The folder may have been made read-only since.
    if std::fs::read(&path).is_ok_and(|saved| saved == line.as_bytes()) {
        return Ok(());
    }
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(line.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

pub(super) async fn answer(
    request: Request,
    mut answer: Answer,
    options: Options,
) -> Result<Receiver, Error> {
    answer.udp_port = request.udp_port();
    let accepting = async move {
        let session = request.accept(answer, options.receiver).await?;
        session.set_timeout(options.timeout);
        let (media, negotiated) = (session.receiver().clone(), session.negotiated().clone());
        Receiver::start(media, negotiated, Some(session.peer()), Channel::Invite(session.into()))
    };
    runtime::run(accepting).await
}
