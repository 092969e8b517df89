//! A session once it has begun, and how it ends.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use castflow_link::{Authenticated, Rejected, Rejections, UdpLink};
use castflow_receiver::Receiver;
use castflow_sender::Sender;
use castflow_wire::{Negotiated, PlayoutDelay};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing_flow::{Exchange, StreamKey};

use crate::control::{Control, Media};
use crate::quic::{Port, REPLY_TIME};
use crate::watchdog::Watchdog;
use crate::{ControlMessage, Error};

/// How long a peer may be silent before it counts as dead, unless [`Session::set_timeout`] says
/// otherwise. It covers an outage of 30 s, and the time that a network takes to come back.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(40);

/// How long the peer has to close its end: a receiver first plays the frames that it holds.
const CLOSE_TIME: Duration = PlayoutDelay::RANGE.end().saturating_add(REPLY_TIME);

/// Time for the last packets to leave, in case the process is about to.
const LINGER: Duration = Duration::from_millis(10);

/// A control channel whose peer has been admitted.
#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) port: Port,
    pub(crate) connection: Connection,
    pub(crate) outgoing: SendStream,
    pub(crate) incoming: RecvStream,
}

/// One end of a running session: a [`Sender`] or a [`Receiver`], and the channel beside it.
///
/// It outlives an outage, and a change of the sender's address. If a `tracing_flow` recorder is
/// installed, each end sends the other its flow events.
///
/// When the peer ends or dies, a sender is closed and a receiver is finished, so that loops over
/// frames end by themselves. Then [`close`](Self::close) it. Dropping it ends it too, but the last
/// events are lost, and the peer learns that it was [abandoned](Error::Abandoned).
#[derive(Debug)]
pub struct Session<M> {
    media: M,
    negotiated: Negotiated,
    rejections: Rejections,
    task: Task,
    /// Its share of a listener's `max_senders`.
    pub(crate) permit: Option<OwnedSemaphorePermit>,
}

/// The session's hold on its [`Control`].
#[derive(Debug)]
struct Task {
    port: Port,
    connection: Connection,
    watchdog: Arc<Watchdog>,
    closing: watch::Sender<Option<ControlMessage>>,
    ended: watch::Receiver<Option<Result<(), Error>>>,
    running: JoinHandle<Result<(), Error>>,
}

impl Session<Sender> {
    /// Where to enqueue frames.
    pub fn sender(&self) -> &Sender {
        &self.media
    }

    /// Waits for the frames in flight, ends the session, and takes the receiver's last flow events
    /// once it has played what it holds. An error says why that did not come about.
    pub async fn close(self) -> Result<(), Error> {
        self.task.watchdog.shorten_timeout(REPLY_TIME);
        self.media.flush().await;
        self.media.close();
        self.task.close(ControlMessage::End).await
    }
}

impl Session<Receiver> {
    /// Where to take frames.
    pub fn receiver(&self) -> &Receiver {
        &self.media
    }

    /// Drops any frames that have not played, ends the session, and takes the sender's last flow
    /// events. An error says why that did not come about.
    pub async fn close(self) -> Result<(), Error> {
        self.close_with(ControlMessage::End).await
    }

    /// As [`close`](Self::close), for a receiver that may come back with the same invite. The
    /// sender's session ends with [`Error::Restarted`].
    pub async fn close_for_restart(self) -> Result<(), Error> {
        self.close_with(ControlMessage::Restarting).await
    }

    async fn close_with(self, last: ControlMessage) -> Result<(), Error> {
        self.media.close();
        drop(self.permit);
        self.task.close(last).await
    }
}

impl<M> Session<M> {
    /// What the two ends agreed on.
    pub fn negotiated(&self) -> &Negotiated {
        &self.negotiated
    }

    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.task.connection.remote_address()
    }

    /// How many datagrams from the peer's address were dropped as altered or replayed.
    pub fn rejected(&self) -> Rejected {
        self.rejections.get()
    }

    /// How long ago the peer was last heard. An idle one is heard about once a second.
    pub fn silence(&self) -> Duration {
        self.task.watchdog.silence()
    }

    /// Sets the silence after which the peer counts as dead, in place of [`DEFAULT_TIMEOUT`]. It is
    /// at least 3 s, so that an idle peer has time to be asked.
    pub fn set_timeout(&self, timeout: Duration) {
        self.task.watchdog.set_timeout(timeout.max(REPLY_TIME));
    }

    /// Waits until the peer ends the session, or until it is lost. This is safe to cancel, and
    /// gives the same answer every time.
    pub async fn ended(&self) -> Result<(), Error> {
        let mut ended = self.task.ended.clone();
        let outcome = ended.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or(Err(Error::Abandoned))
    }

    /// What [`ended`](Self::ended) gives, if it need not wait.
    pub fn try_ended(&self) -> Option<Result<(), Error>> {
        self.task.ended.borrow().clone()
    }
}

/// A session whose media runs, and whose control channel is still the caller's.
pub(crate) struct Starting<M> {
    media: M,
    negotiated: Negotiated,
    rejections: Rejections,
    watchdog: Arc<Watchdog>,
}

impl<M: Media> Starting<M> {
    /// Starts the media that `make` builds, on the path of `channel`.
    pub(crate) fn new(
        channel: &Channel,
        negotiated: Negotiated,
        make: impl FnOnce(&Negotiated, Authenticated<UdpLink>) -> std::io::Result<M>,
    ) -> Result<Self, Error> {
        let link = channel.port.link(&channel.connection, M::SIDE);
        let watchdog = Watchdog::new(link.liveness(), channel.connection.clone(), DEFAULT_TIMEOUT);
        let (rejections, media) = (link.rejections(), make(&negotiated, link)?);
        Ok(Self { media, negotiated, rejections, watchdog: watchdog.into() })
    }

    pub(crate) fn run(self, channel: Channel) -> Session<M> {
        let Self { media, negotiated, rejections, watchdog } = self;
        let Channel { port, connection, outgoing, incoming } = channel;
        let streams = negotiated.streams.iter().map(|stream| StreamKey(stream.trace_key()));
        let (closing, (report, ended)) = (watch::Sender::new(None), watch::channel(None));
        let control = Control {
            media: media.clone(),
            connection: connection.clone(),
            exchange: Exchange::open(M::SIDE, streams).map(Arc::new),
            watchdog: Arc::clone(&watchdog),
            closing: closing.subscribe(),
            ended: report,
        };
        let running = tokio::spawn(control.run(outgoing, incoming));
        let task = Task { port, connection, watchdog, closing, ended, running };
        Session { media, negotiated, rejections, task, permit: None }
    }
}

impl Task {
    async fn close(mut self, last: ControlMessage) -> Result<(), Error> {
        self.watchdog.shorten_timeout(REPLY_TIME);
        self.closing.send_replace(Some(last));
        let outcome = match timeout(CLOSE_TIME, &mut self.running).await {
            Ok(joined) => joined.unwrap_or(Err(Error::Abandoned)),
            // Only flow events are outstanding.
            Err(_) if self.ended.borrow().is_some() => Ok(()),
            Err(_) => Err(Error::protocol("the other end does not close its session")),
        };
        Error::Abandoned.tell(&self.connection);
        let _ = timeout(LINGER, self.port.quic.wait_idle()).await;
        outcome
    }
}

/// The task then finds the connection gone, and ends the media as it would for a lost peer.
impl Drop for Task {
    fn drop(&mut self) {
        Error::Abandoned.tell(&self.connection);
    }
}
