use std::net::SocketAddr;

use castflow_wire::Negotiated;
use tokio::sync::{oneshot, watch};

/// A negotiated session, ready for media.
#[derive(Debug)]
pub struct Session {
    /// What to build the sender or the receiver from. It is always plain Cast.
    pub negotiated: Negotiated,
    /// For a sender, where media goes. For a receiver, the far end of the channel: media comes
    /// from that host, though from a port that the protocol does not announce.
    pub peer: SocketAddr,
    /// The near end of the channel, whose IP address is one that the peer can reach.
    pub local: SocketAddr,
    /// Keeps the session alive.
    pub channel: Channel,
}

/// Why a channel ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum End {
    /// This end closed it.
    #[error("the session was closed")]
    Closed,
    /// The sender stopped mirroring or hung up, or the device went on to something else.
    #[error("the peer stopped mirroring")]
    Stopped,
    /// The sender made a new OFFER.
    #[error("the sender began a new session")]
    Replaced,
    /// The connection closed with no goodbye.
    #[error("the peer closed the connection")]
    Disconnected,
    /// The peer no longer answers heartbeats.
    #[error("the peer went silent: it no longer answers heartbeats")]
    Silent,
    /// The connection failed, or the peer broke the protocol.
    #[error("the connection broke: {0}")]
    Broken(String),
}

impl End {
    /// Whether one end or the other meant the session to end.
    pub fn is_orderly(&self) -> bool {
        matches!(self, Self::Closed | Self::Stopped | Self::Replaced)
    }
}

/// The control channel of a running session. A task answers heartbeats for as long as this lives.
///
/// Dropping it stops the session as [`close`](Self::close) does, if the runtime lives long enough.
#[derive(Debug)]
pub struct Channel {
    end: watch::Receiver<Option<End>>,
    _open: oneshot::Receiver<()>,
}

impl Channel {
    pub(crate) fn new() -> (Self, ChannelOwner) {
        let ((report, end), (open, _open)) = (watch::channel(None), oneshot::channel());
        (Self { end, _open }, ChannelOwner { report, open })
    }

    /// Waits for the session to end. It is cancel safe, and gives the same answer every time.
    pub async fn ended(&self) -> End {
        wait(self.end.clone()).await
    }

    /// Stops the mirroring app, and waits a short while for a device to confirm that.
    pub async fn close(self) -> End {
        let end = self.end.clone();
        drop(self);
        wait(end).await
    }
}

async fn wait(mut end: watch::Receiver<Option<End>>) -> End {
    let reported = end.wait_for(Option::is_some).await;
    reported.ok().and_then(|end| end.clone()).unwrap_or(End::Closed)
}

/// The task's side of a [`Channel`].
#[derive(Debug)]
pub(crate) struct ChannelOwner {
    report: watch::Sender<Option<End>>,
    open: oneshot::Sender<()>,
}

impl ChannelOwner {
    /// Waits for the embedder to close or drop the channel.
    pub(crate) async fn closed(&mut self) {
        self.open.closed().await;
    }

    pub(crate) fn end(self, end: End) {
        self.report.send_replace(Some(end));
    }
}
