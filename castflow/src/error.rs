use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use castflow_wire::NegotiationError;

/// Why a session or a recording did not begin, or did not end in good order.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A session with another castflow did not begin, or was lost.
    #[cfg(feature = "invite")]
    #[error(transparent)]
    Session(#[from] castflow_session::Error),
    /// The receiver's identity cannot be loaded or saved.
    #[cfg(feature = "invite")]
    #[error(transparent)]
    Identity(Arc<castflow_session::IdentityError>),
    /// The receiver went away to restart, and did not come back in this time.
    #[error("the receiver did not come back within {} s", .0.as_secs())]
    NotBack(Duration),
    /// A session with a stock Cast peer did not begin.
    #[cfg(feature = "cast")]
    #[error(transparent)]
    Cast(Arc<castflow_cast_channel::Error>),
    /// A session with a stock Cast peer was lost.
    #[cfg(feature = "cast")]
    #[error(transparent)]
    CastLost(#[from] castflow_cast_channel::End),
    /// The streams cannot be agreed on.
    #[error(transparent)]
    Negotiation(#[from] NegotiationError),
    /// The sender has been closed, and takes no more receivers.
    #[error("the sender is closed")]
    Closed,
    /// The address cannot be listened on.
    #[error("cannot listen at {0}")]
    Listen(SocketAddr, #[source] Arc<io::Error>),
    /// A recording's folder already has one.
    #[error("{} holds an earlier run", .0.display())]
    EarlierRun(PathBuf),
    /// The trace is not complete.
    #[cfg(feature = "record")]
    #[error(transparent)]
    Record(Arc<tracing_flow::RecordError>),
    /// The system refused a folder.
    #[error("cannot make the folder {}", .0.display())]
    Folder(PathBuf, #[source] Arc<io::Error>),
    /// The system refused a file.
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] Arc<io::Error>),
    /// A socket, a timer or a thread could not be had.
    #[error(transparent)]
    Io(Arc<io::Error>),
}

/// Converts errors that cannot be cloned.
macro_rules! shared {
    ($($(#[$feature:meta])? $variant:ident($error:ty),)*) => {$(
        $(#[$feature])?
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::$variant(error.into())
            }
        }
    )*};
}

shared! {
    Io(io::Error),
    #[cfg(feature = "invite")]
    Identity(castflow_session::IdentityError),
    #[cfg(feature = "cast")]
    Cast(castflow_cast_channel::Error),
    #[cfg(feature = "record")]
    Record(tracing_flow::RecordError),
}
