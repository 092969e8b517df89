use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use castflow_wire::{NegotiationError, printable};
use quinn::{Connection, ConnectionError, TransportErrorCode, VarInt};
use rustls::AlertDescription;

/// Why a session did not begin, or did not end in good order.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing answered at any of the invite's addresses.
    #[error(
        "no receiver answers at {}: check that it is running, and that no firewall blocks UDP to \
         that port",
        .0.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(" or ")
    )]
    Unreachable(Vec<SocketAddr>),
    /// What answered is not the receiver that made the invite.
    #[error(
        "the certificate at {0} is not the one in the invite: a receiver makes a new invite each \
         time it starts, unless it keeps an identity"
    )]
    WrongCertificate(SocketAddr),
    /// The sender broke off the handshake, as one does whose invite pins another certificate.
    #[error("it expects another certificate, and so has another receiver's invite, or an old one")]
    Distrusted,
    /// The sender does not know the invite's secret.
    #[error("the secret is not that of the receiver's invite")]
    WrongSecret,
    /// The receiver has as many senders as it takes.
    #[error("the receiver has as many senders as it takes")]
    Full,
    /// The receiver does not want these streams, and says why.
    #[error("the receiver declined: {0}")]
    Declined(String),
    /// The OFFER and the ANSWER do not make a session.
    #[error(transparent)]
    Negotiation(#[from] NegotiationError),
    /// The peer has died, or the network has.
    #[error("nothing was heard from the other end for too long: it has died, or the network has")]
    Silent,
    /// The peer has lost the session or has said that it will, and may take a new one.
    #[error("the other end has restarted, or has given the session up")]
    Restarted,
    /// The receiver speaks an earlier version of the protocol.
    #[error("the receiver runs an older castflow than the sender: upgrade the receiver")]
    OldReceiver,
    /// The sender speaks an earlier version of the protocol.
    #[error("the sender runs an older castflow than the receiver: upgrade the sender")]
    OldSender,
    /// The peer dropped its session without closing it.
    #[error("the other end left without closing the session")]
    Abandoned,
    /// One end did what the protocol does not allow.
    #[error("the control channel failed: {0}")]
    Protocol(String),
    /// A socket or a timer could not be had.
    #[error(transparent)]
    Io(Arc<io::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.into())
    }
}

/// QUIC's application error codes. Zero is what quinn sends for a connection that is dropped.
const ABANDONED: u32 = 0;
const WRONG_SECRET: u32 = 1;
const FULL: u32 = 2;
const DECLINED: u32 = 3;
const PROTOCOL: u32 = 4;
const TIMED_OUT: u32 = 5;

impl Error {
    /// Closes `connection` so that the peer comes to the same error.
    pub(crate) fn tell(&self, connection: &Connection) {
        let (code, reason) = match self {
            Self::WrongSecret => (WRONG_SECRET, String::new()),
            Self::Full => (FULL, String::new()),
            Self::Declined(reason) => (DECLINED, reason.clone()),
            Self::Negotiation(error) => (DECLINED, error.to_string()),
            Self::Protocol(reason) => (PROTOCOL, reason.clone()),
            // The first release shows the reasons of these two codes.
            Self::OldSender => (DECLINED, self.to_string()),
            Self::OldReceiver => (PROTOCOL, self.to_string()),
            Self::Silent => (TIMED_OUT, String::new()),
            _ => (ABANDONED, String::new()),
        };
        connection.close(VarInt::from_u32(code), reason.as_bytes());
    }

    pub(crate) fn protocol(reason: impl ToString) -> Self {
        Self::Protocol(printable(&reason.to_string()))
    }
}

/// What the end of a connection means. It is no `From`, which would put quinn in the public API.
pub(crate) fn lost(error: ConnectionError) -> Error {
    let close = match error {
        ConnectionError::ApplicationClosed(close) => close,
        ConnectionError::TimedOut => return Error::Silent,
        ConnectionError::Reset => return Error::Restarted,
        ConnectionError::LocallyClosed => return Error::Abandoned,
        ConnectionError::ConnectionClosed(close)
            if close.error_code
                == TransportErrorCode::crypto(AlertDescription::UnknownCA.into()) =>
        {
            return Error::Distrusted;
        }
        // An end that leaves during the handshake cannot give a code of the application's.
        ConnectionError::ConnectionClosed(close)
            if close.error_code == TransportErrorCode::APPLICATION_ERROR =>
        {
            return Error::Abandoned;
        }
        other => return Error::protocol(other),
    };
    let reason = printable(&String::from_utf8_lossy(&close.reason));
    match close.error_code.into_inner().try_into() {
        Ok(ABANDONED) => Error::Abandoned,
        Ok(WRONG_SECRET) => Error::WrongSecret,
        Ok(FULL) => Error::Full,
        Ok(DECLINED) => Error::Declined(reason),
        Ok(TIMED_OUT) => Error::Restarted,
        _ => Error::Protocol(reason),
    }
}
