use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use castflow_wire::NegotiationError;

use crate::{AuthError, End};

/// Why no session came about.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// mDNS could not be started.
    #[error("cannot use mDNS: {0}")]
    Discovery(String),
    /// No device has that name.
    #[error("no Cast device is called {name:?}; {}", list(found))]
    NotFound {
        /// The name asked for.
        name: String,
        /// The names of those that answered.
        found: Vec<String>,
    },
    /// The address cannot be listened on.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    /// Nothing accepts connections there.
    #[error("cannot connect to {0}")]
    Connect(SocketAddr, #[source] io::Error),
    /// Something is there, but does not speak TLS as a device does.
    #[error("the TLS handshake failed, so this may not be a Cast device")]
    Tls(#[source] io::Error),
    /// The device did not prove what it is.
    #[error("the device failed authentication")]
    Authentication(#[from] AuthError),
    /// The device took too long.
    #[error("the device did not answer {what} within {waited:?}")]
    Unanswered {
        /// What it was asked.
        what: &'static str,
        /// How long it was given.
        waited: Duration,
    },
    /// The channel ended early.
    #[error("the channel ended before the device answered {what}")]
    Ended {
        /// What it was asked.
        what: &'static str,
        /// Why it ended.
        #[source]
        end: End,
    },
    /// The device turned a request down.
    #[error("the device refused {what}: {reason}")]
    Refused {
        /// What it was asked.
        what: &'static str,
        /// Its own words.
        reason: String,
    },
    /// The ANSWER is not of the form that the protocol lays down.
    #[error("the device's ANSWER cannot be read: {0}")]
    BadAnswer(String),
    /// The receiver can play nothing that was offered.
    #[error("none of the offered codecs ({0}) can be played")]
    Unplayable(String),
    /// The OFFER and the ANSWER do not fit.
    #[error(transparent)]
    Negotiation(#[from] NegotiationError),
}

fn list(names: &[String]) -> String {
    match names {
        [] => "none answered on this network".into(),
        _ => format!("these answered: {}", names.join(", ")),
    }
}
