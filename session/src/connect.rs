//! The sender's way into a session.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use castflow_link::{Endpoint, Side};
use castflow_sender::{Sender, SenderConfig};
use castflow_wire::{Negotiated, Offer};
use quinn::{Connection, ConnectionError};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::error::lost;
use crate::message::{out_of_turn, unwritten};
use crate::quic::{self, Port, REPLY_TIME};
use crate::session::{Channel, Starting};
use crate::{ControlMessage, Error, Invite, Session, tls};

/// The head start that each address has on the next.
const STAGGER: Duration = Duration::from_millis(100);

/// How long a receiver that is alive may think about an OFFER.
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// Reaches the receiver that made `invite`, and agrees with it on the streams of `offer`.
///
/// The streams get fresh keys, so copies of one `offer` serve any number of sessions.
pub async fn connect(
    invite: &Invite,
    offer: Offer,
    config: SenderConfig,
) -> Result<Session<Sender>, Error> {
    let (offer, (port, connection)) = (offer.renewed(), reach_any(invite).await?);
    let (mut outgoing, mut incoming) = connection.open_bi().await.map_err(lost)?;
    let negotiate = async {
        if tls::is_peer_old(&connection) {
            return Err(Error::OldReceiver);
        }
        outgoing.write_all(&invite.secret).await.map_err(unwritten)?;
        ControlMessage::Offer(offer.clone()).write(&mut outgoing).await?;
        match ControlMessage::read(&mut incoming).await? {
            Some(ControlMessage::Answer(answer)) => Ok(Negotiated::new(&offer, &answer)?),
            _ => Err(out_of_turn()),
        }
    };
    let negotiated = timeout(ANSWER_TIME, negotiate).await;
    let negotiated = negotiated.unwrap_or_else(|_| Err(Error::protocol("the OFFER got no ANSWER")));
    let negotiated = negotiated.inspect_err(|error| error.tell(&connection))?;

    let channel = Channel { port, connection, outgoing, incoming };
    let make = |negotiated: &_, link| Sender::new(negotiated, link, config);
    Ok(Starting::new(&channel, negotiated, make)?.run(channel))
}

/// Tries the addresses side by side, and keeps the first that shows the right certificate.
pub(crate) async fn reach_any(invite: &Invite) -> Result<(Port, Connection), Error> {
    let addresses = &invite.addresses[..invite.addresses.len().min(Invite::MAX_ADDRESSES)];
    let mut attempts = JoinSet::new();
    for (place, &address) in (0..).zip(addresses) {
        let attempt = reach(address, invite.fingerprint);
        attempts.spawn(async move {
            sleep(STAGGER * place).await;
            timeout(REPLY_TIME, attempt).await.unwrap_or(Err(Error::Silent))
        });
    }
    let mut failure = Error::Unreachable(addresses.into());
    while let Some(Ok(outcome)) = attempts.join_next().await {
        match outcome {
            Ok(reached) => return Ok(reached),
            Err(Error::Silent) => {}
            // This host may lack IPv6, which matters only if there is no other way.
            Err(Error::Io(_)) if addresses.len() > 1 => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn reach(address: SocketAddr, fingerprint: [u8; 32]) -> Result<(Port, Connection), Error> {
    let local: IpAddr = match (address.is_ipv4(), address.ip().is_loopback()) {
        (true, true) => Ipv4Addr::LOCALHOST.into(),
        (true, false) => Ipv4Addr::UNSPECIFIED.into(),
        (false, true) => Ipv6Addr::LOCALHOST.into(),
        (false, false) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let port = Port::of_sender(Endpoint::bind((local, 0).into())?)?;
    let pin = tls::Pin::new(fingerprint);
    let mut config = quinn::ClientConfig::new(Arc::new(tls::client(Arc::clone(&pin))?));
    config.transport_config(quic::transport(Side::Sender));
    let connecting = port.quic.connect_with(config, address, tls::SERVER_NAME);
    match connecting.map_err(Error::protocol)?.await {
        Ok(connection) => Ok((port, connection)),
        Err(_) if pin.saw_another() => Err(Error::WrongCertificate(address)),
        Err(ConnectionError::ConnectionClosed(close))
            if close.error_code == quinn::TransportErrorCode::CONNECTION_REFUSED =>
        {
            Err(Error::Full)
        }
        Err(error) => Err(lost(error)),
    }
}
