//! A session once it has begun: the trade in flow events, and how it ends.

use std::sync::Arc;
use std::time::Duration;

use castflow_link::{Rejected, Rejections, Side, Timestamp};
use castflow_receiver::Receiver;
use castflow_sender::Sender;
use castflow_wire::{Negotiated, PlayoutDelay};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use tracing_flow::{Exchange, ImportError, StreamKey};

use crate::message::out_of_turn;
use crate::quic::{Port, SILENCE};
use crate::{ControlMessage, Error};

/// How long the peer has to close its end: a receiver first plays the frames that it holds.
const PATIENCE: Duration = PlayoutDelay::RANGE.end().saturating_add(SILENCE);

/// Time for the last packets to leave, in case the process is about to.
const LINGER: Duration = Duration::from_millis(10);

/// A control channel whose peer has been let in.
#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) port: Port,
    pub(crate) connection: Connection,
    pub(crate) outgoing: SendStream,
    pub(crate) incoming: RecvStream,
}

/// One end of a running session: a [`Sender`] or a [`Receiver`], and the channel beside it.
///
/// If a `tracing_flow` recorder is installed, each end sends the other its flow events. When the
/// peer ends or dies, a sender is closed and a receiver is finished, so that loops over frames end
/// by themselves. Then [`close`](Self::close) it. Dropping it ends it too, but the last events
/// are lost, and the peer learns that it was [abandoned](Error::Abandoned).
#[derive(Debug)]
pub struct Session<M> {
    media: M,
    negotiated: Negotiated,
    rejections: Rejections,
    ended: watch::Receiver<Option<Result<(), Error>>>,
    control: Control,
    /// Its place among a listener's senders.
    pub(crate) seat: Option<OwnedSemaphorePermit>,
}

#[derive(Debug)]
struct Control {
    port: Port,
    connection: Connection,
    closing: Option<oneshot::Sender<()>>,
    task: JoinHandle<Result<(), Error>>,
}

impl Session<Sender> {
    /// Where to enqueue frames.
    pub fn sender(&self) -> &Sender {
        &self.media
    }

    /// Waits for the frames in flight, ends the session, and takes the receiver's last flow events
    /// once it has played what it holds. An error says why that did not come about.
    pub async fn close(self) -> Result<(), Error> {
        self.media.flush().await;
        self.media.close();
        self.control.close().await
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
        self.media.close();
        drop(self.seat);
        self.control.close().await
    }
}

impl<M> Session<M> {
    /// What the two ends agreed on.
    pub fn negotiated(&self) -> &Negotiated {
        &self.negotiated
    }

    /// How many datagrams from the peer's address were dropped as altered or replayed.
    pub fn rejected(&self) -> Rejected {
        self.rejections.get()
    }

    /// Waits until the peer ends the session, or until it is lost, which takes under 5 s to
    /// show. This is safe to cancel, and gives the same answer every time.
    pub async fn ended(&self) -> Result<(), Error> {
        let mut ended = self.ended.clone();
        let outcome = ended.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or(Err(Error::Abandoned))
    }

    /// Keeps `channel` beside `media`, which is the `side` end, and calls `end` on it at the end.
    pub(crate) fn start(
        channel: Channel,
        negotiated: Negotiated,
        rejections: Rejections,
        (media, side, end): (M, Side, fn(&M)),
    ) -> Self
    where
        M: Clone + Send + Sync + 'static,
    {
        let Channel { port, connection, outgoing, incoming } = channel;
        let streams = negotiated.streams.iter().map(|stream| StreamKey(stream.trace_key()));
        let exchange = Exchange::open(side, streams).map(Arc::new);
        let ((closing, closed), (report, ended)) = (oneshot::channel(), watch::channel(None));
        let (to_end, to_tell) = (media.clone(), connection.clone());
        let task = tokio::spawn(async move {
            let report = |outcome| {
                end(&to_end);
                report.send_modify(|first| _ = first.get_or_insert(outcome));
            };
            let hearing = hear(incoming, exchange.as_deref(), || report(Ok(())));
            let outcome = tokio::try_join!(hearing, tell(outgoing, exchange.clone(), closed));
            outcome.map(drop).inspect_err(|error| {
                error.tell(&to_tell);
                report(Err(error.clone()));
            })
        });
        let control = Control { port, connection, closing: Some(closing), task };
        Self { media, negotiated, rejections, ended, control, seat: None }
    }
}

/// Takes the peer's messages until it has no more.
async fn hear(
    mut incoming: RecvStream,
    exchange: Option<&Exchange>,
    on_end: impl Fn(),
) -> Result<(), Error> {
    while let Some(message) = ControlMessage::read(&mut incoming).await? {
        match message {
            ControlMessage::Events(batch) => {
                match exchange.map(|exchange| exchange.import(&batch, Timestamp::now())) {
                    // Too many events, or those of another release, cost only the trace.
                    None | Some(Ok(()) | Err(ImportError::TooFast | ImportError::Version(_))) => {}
                    Some(Err(error)) => return Err(Error::protocol(error)),
                }
            }
            ControlMessage::End => on_end(),
            _ => return Err(out_of_turn()),
        }
    }
    on_end();
    Ok(())
}

/// Sends this end's flow events until it is `closed`, and then the last of them.
async fn tell(
    mut outgoing: SendStream,
    exchange: Option<Arc<Exchange>>,
    mut closed: oneshot::Receiver<()>,
) -> Result<(), Error> {
    loop {
        tokio::select! {
            _ = &mut closed => break,
            Some(batch) = async { Some(exchange.as_ref()?.next_batch().await) } => {
                ControlMessage::Events(batch).write(&mut outgoing).await?;
            }
        }
    }
    ControlMessage::End.write(&mut outgoing).await?;
    if let Some(exchange) = exchange {
        for batch in spawn_blocking(move || exchange.flush()).await.map_err(Error::protocol)? {
            ControlMessage::Events(batch).write(&mut outgoing).await?;
        }
    }
    outgoing.finish().map_err(Error::protocol)?;
    // A peer that has it all may close the connection in place of saying so.
    let _ = outgoing.stopped().await;
    Ok(())
}

impl Control {
    async fn close(mut self) -> Result<(), Error> {
        self.closing.take();
        let outcome = match timeout(PATIENCE, &mut self.task).await {
            Ok(joined) => joined.unwrap_or(Err(Error::Abandoned)),
            Err(_) => Err(Error::protocol("the other end does not close its session")),
        };
        Error::Abandoned.tell(&self.connection);
        let _ = timeout(LINGER, self.port.quic.wait_idle()).await;
        outcome
    }
}

/// The task then finds the connection gone, and ends the media as it would for a lost peer.
impl Drop for Control {
    fn drop(&mut self) {
        Error::Abandoned.tell(&self.connection);
    }
}
