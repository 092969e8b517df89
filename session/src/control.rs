//! The task that runs beside a session's media.

use std::sync::Arc;
use std::time::Duration;

use castflow_link::Side;
use castflow_receiver::Receiver;
use castflow_sender::Sender;
use castflow_wire::Bitrate;
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{mpsc, watch};
use tracing_flow::Exchange;

use crate::events::Events;
use crate::message::out_of_turn;
use crate::watchdog::Watchdog;
use crate::{ControlMessage, Error};

/// The share of the path's capacity that a sender's events keep when its media fills the rest.
const EVENT_SHARE: f64 = 0.1;

/// How many pings and reports of congestion may wait for the stream. More would say nothing new.
const QUEUE: usize = 4;

/// A sender or a receiver.
pub(crate) trait Media: Clone + Send + Sync + 'static {
    const SIDE: Side;

    /// The peer has gone, or has no more use for this end.
    fn on_peer_ended(&self);

    /// The rate that this end's flow events get however congested the path is.
    fn event_floor(&self) -> Bitrate;

    /// The media's round trip, which goes by the kernel's arrival times.
    fn rtt(&self) -> Option<Duration>;
}

impl Media for Sender {
    const SIDE: Side = Side::Sender;

    fn on_peer_ended(&self) {
        self.close();
    }

    fn event_floor(&self) -> Bitrate {
        let stats = self.stats();
        stats.capacity.unwrap_or(stats.pacing).scaled(EVENT_SHARE)
    }

    fn rtt(&self) -> Option<Duration> {
        self.stats().rtt
    }
}

impl Media for Receiver {
    const SIDE: Side = Side::Receiver;

    fn on_peer_ended(&self) {
        self.finish();
    }

    fn event_floor(&self) -> Bitrate {
        Bitrate::from_bps(0)
    }

    fn rtt(&self) -> Option<Duration> {
        self.stats().rtt
    }
}

/// Runs the control stream and the event streams until both ends have closed, or one is lost.
pub(crate) struct Control<M> {
    pub(crate) media: M,
    pub(crate) connection: Connection,
    pub(crate) exchange: Option<Arc<Exchange>>,
    pub(crate) watchdog: Arc<Watchdog>,
    /// The message with which this end closes, once it does.
    pub(crate) closing: watch::Receiver<Option<ControlMessage>>,
    /// How the peer ended, once it has.
    pub(crate) ended: watch::Sender<Option<Result<(), Error>>>,
}

impl<M: Media> Control<M> {
    pub(crate) async fn run(self, outgoing: SendStream, incoming: RecvStream) -> Result<(), Error> {
        let (queue, queued) = mpsc::channel(QUEUE);
        let send = |message| _ = queue.try_send(message);
        let events = Events {
            connection: &self.connection,
            exchange: self.exchange.clone(),
            control: &send,
            floor: &|| self.media.event_floor(),
            is_congested: false.into(),
        };
        let streams = async {
            let read_events = async { Ok(events.read().await) };
            let write = self.write(outgoing, queued, &events);
            tokio::try_join!(self.read(incoming, &events), read_events, write).map(drop)
        };
        let ping = || {
            if M::SIDE == Side::Sender {
                send(ControlMessage::Ping);
            }
        };
        let outcome = tokio::select! {
            outcome = streams => outcome,
            () = self.watchdog.expired(ping) => Err(Error::Silent),
        };
        outcome.inspect_err(|error| {
            error.tell(&self.connection);
            self.on_peer_ended(Err(error.clone()));
        })
    }

    fn on_peer_ended(&self, outcome: Result<(), Error>) {
        // The cause comes first, so that whoever finds the media ended can learn it.
        self.ended.send_modify(|first| _ = first.get_or_insert(outcome));
        self.media.on_peer_ended();
    }

    /// Takes the peer's messages until it has no more.
    async fn read(&self, mut incoming: RecvStream, events: &Events<'_>) -> Result<(), Error> {
        while let Some(message) = ControlMessage::read(&mut incoming).await? {
            match message {
                ControlMessage::End => self.on_peer_ended(Ok(())),
                ControlMessage::Restarting => self.on_peer_ended(Err(Error::Restarted)),
                ControlMessage::Congested => events.on_congested(self.media.rtt()),
                ControlMessage::Ping | ControlMessage::Unknown => {}
                ControlMessage::Offer(_) | ControlMessage::Answer(_) => return Err(out_of_turn()),
            }
        }
        self.on_peer_ended(Ok(()));
        Ok(())
    }

    /// Sends this end's messages and events until it has closed, and its last events have gone.
    async fn write(
        &self,
        mut outgoing: SendStream,
        mut queued: mpsc::Receiver<ControlMessage>,
        events: &Events<'_>,
    ) -> Result<(), Error> {
        outgoing.set_priority(1).map_err(Error::protocol)?;
        let mut writing_events = std::pin::pin!(events.write(|| self.closed()));
        let (mut has_closed, mut has_events) = (false, true);
        while !has_closed || has_events {
            let message = tokio::select! {
                biased;
                last = self.closed(), if !has_closed => {
                    has_closed = true;
                    last
                }
                Some(message) = queued.recv() => message,
                () = &mut writing_events, if has_events => {
                    has_events = false;
                    continue;
                }
            };
            message.write(&mut outgoing).await?;
        }
        outgoing.finish().map_err(Error::protocol)?;
        // A peer that has it all may close the connection in place of saying so.
        let _ = outgoing.stopped().await;
        Ok(())
    }

    /// Waits until this end closes, and returns the message that says so.
    async fn closed(&self) -> ControlMessage {
        let mut closing = self.closing.clone();
        let last = closing.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        last.unwrap_or(ControlMessage::End)
    }
}
