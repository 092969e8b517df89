use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::Arc;

use castflow_link::{Link, Rejected};
use castflow_receiver::Receiver as Media;

use crate::connection::{Channel, Closing, Connection, Phase, introduce};
use crate::{Error, Negotiated, Options, ReceiveStream, ReceiverStats, Status, runtime};

/// The receiving end of a session, however that began.
///
/// When the sender ends or dies, the streams give their last frames and run out. Then
/// [`close`](Self::close) it. Clones share the session, and dropping the last one closes it.
#[derive(Debug, Clone)]
pub struct Receiver(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    media: Media,
    negotiated: Negotiated,
    peer: Option<SocketAddr>,
    connection: Arc<Connection<Media>>,
}

impl Receiver {
    /// Receives `session` over `link`, where signalling of your own has carried the OFFER and the
    /// ANSWER. Call [`finish`](Self::finish) when it says that the sender has ended.
    pub fn attach(session: &Negotiated, link: impl Link, options: &Options) -> Result<Self, Error> {
        let media = runtime::enter(|_| Ok(Media::new(session, link, options.receiver.clone())?))?;
        Self::start(media, session.clone(), None, Channel::None(PhantomData))
    }

    pub(crate) fn start(
        media: Media,
        negotiated: Negotiated,
        peer: Option<SocketAddr>,
        channel: Channel<Media>,
    ) -> Result<Self, Error> {
        (0..)
            .map_while(|index| media.stream(index))
            .for_each(|it| introduce(it.flow(), peer, None));
        let connection = Arc::new(Connection::new(channel));
        let task = supervise(media.clone(), Arc::clone(&connection));
        runtime::enter(|runtime| Ok(runtime.spawn(task)))?;
        Ok(Self(Arc::new(Owner { media, negotiated, peer, connection })))
    }

    /// The first video stream.
    pub fn video(&self) -> Option<ReceiveStream> {
        self.0.media.video()
    }

    /// The first audio stream.
    pub fn audio(&self) -> Option<ReceiveStream> {
        self.0.media.audio()
    }

    /// The stream at this place in [`Negotiated::streams`].
    pub fn stream(&self, index: usize) -> Option<ReceiveStream> {
        self.0.media.stream(index)
    }

    /// The streams that were agreed on, with their codecs.
    pub fn negotiated(&self) -> &Negotiated {
        &self.0.negotiated
    }

    /// Where the sender called from, unless the signalling was your own.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.0.peer
    }

    /// How things stand with the sender.
    pub fn status(&self) -> Status {
        self.0.connection.status()
    }

    /// What it knows of the path and its buffers.
    pub fn stats(&self) -> ReceiverStats {
        self.0.media.stats()
    }

    /// How many of an invited sender's datagrams were dropped as altered or replayed.
    pub fn rejected(&self) -> Rejected {
        self.0.connection.rejected()
    }

    /// Takes no more packets. Frames that are whole are still delivered, and then the streams end.
    pub fn finish(&self) {
        self.0.media.finish();
    }

    /// Waits until either end has ended the session, or the sender is lost. This is safe to cancel.
    pub async fn ended(&self) -> Result<(), Error> {
        self.0.connection.ended().await
    }

    /// Drops any frames that have not played and ends the session, at once. The future waits for
    /// the sender's last flow events, and says why the session did not end in good order.
    pub fn close(&self) -> impl Future<Output = Result<(), Error>> {
        self.close_as(Closing::ForGood)
    }

    /// As [`close`](Self::close), for a receiver that keeps its identity and may be started again.
    /// An invited sender then tries to reconnect.
    pub fn close_for_restart(&self) -> impl Future<Output = Result<(), Error>> {
        self.close_as(Closing::ForRestart)
    }

    fn close_as(&self, how: Closing) -> impl Future<Output = Result<(), Error>> {
        self.0.media.close();
        self.0.connection.request_close(how);
        self.0.connection.closed()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.media.close();
        self.connection.request_close(Closing::ForGood);
    }
}

async fn supervise(media: Media, connection: Arc<Connection<Media>>) {
    let ended = connection.run().await;
    connection.phase.send_replace(Phase::Ended(ended.clone()));
    media.finish();
    let closed = match (connection.close_requested().await, connection.take_channel()) {
        #[cfg(feature = "invite")]
        (Closing::ForGood, Channel::Invite(session)) => session.close().await.map_err(Error::from),
        #[cfg(feature = "invite")]
        (Closing::ForRestart, Channel::Invite(session)) => {
            session.close_for_restart().await.map_err(Error::from)
        }
        #[cfg(feature = "cast")]
        (_, Channel::Cast(channel)) => crate::connection::orderly(channel.close().await),
        (_, Channel::None(_)) => Ok(()),
    };
    connection.phase.send_replace(Phase::Closed(ended.and(closed)));
}
