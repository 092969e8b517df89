//! One receiver of a sender, over however many sessions.

use std::net::SocketAddr;
use std::sync::Arc;
#[cfg(any(feature = "invite", feature = "cast"))]
use std::time::Duration;

use castflow_link::Rejected;
use parking_lot::Mutex;

use super::branch::Branch;
use super::new_session::{NewSession, Session};
use super::{Media, Settings};
use crate::connection::{Channel, Closing, Connection, Phase};
use crate::{Error, Negotiated, SenderStats, Status, runtime};
#[cfg(feature = "invite")]
use crate::{Invite, SessionError, Timestamp};

/// A device sends its event log with its reports, which come twice a second: this covers two.
#[cfg(feature = "cast")]
const EVENT_LOG_WAIT: Duration = Duration::from_millis(1100);

/// The pause between two tries at a receiver that is restarting.
#[cfg(feature = "invite")]
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// One receiver of a [`Sender`](crate::Sender). Dropping it changes nothing.
#[derive(Debug, Clone)]
pub struct Peer(Arc<State>);

#[derive(Debug)]
struct State {
    session: Mutex<Arc<Session>>,
    connection: Connection<Media>,
}

impl Peer {
    pub(super) fn start(new: NewSession, settings: Arc<Settings>) -> Result<Self, Error> {
        #[cfg(feature = "invite")]
        let invite = new.invite.clone().filter(|_| settings.options.reconnect);
        let (session, channel) = new.into_parts(&settings);
        let peer =
            Self(State { session: session.into(), connection: Connection::new(channel) }.into());
        let task = Task {
            peer: peer.clone(),
            settings,
            #[cfg(feature = "invite")]
            invite,
        };
        runtime::enter(|runtime| Ok(runtime.spawn(task.run())))?;
        Ok(peer)
    }

    /// Where it was reached, unless the signalling was your own.
    pub fn address(&self) -> Option<SocketAddr> {
        self.session().address
    }

    /// The streams that it accepted, cut down to its limits.
    pub fn negotiated(&self) -> Negotiated {
        self.session().negotiated.clone()
    }

    /// How things stand with it.
    pub fn status(&self) -> Status {
        self.0.connection.status()
    }

    /// What is known of the path to it.
    pub fn stats(&self) -> SenderStats {
        self.session().media.stats()
    }

    /// How many of an invite's datagrams were dropped as altered or replayed.
    pub fn rejected(&self) -> Rejected {
        self.0.connection.rejected()
    }

    /// Its current session alone, for each frame's fate, for cancelling frames and for marking
    /// scenes in the trace. That numbers frames as they are on the wire.
    pub fn media(&self) -> castflow_sender::Sender {
        self.session().media.clone()
    }

    /// Waits until either end has ended it, or it is lost for good. This is safe to cancel.
    pub async fn ended(&self) -> Result<(), Error> {
        self.0.connection.ended().await
    }

    /// As [`Sender::close`](crate::Sender::close), for this receiver alone.
    pub fn close(&self) -> impl Future<Output = Result<(), Error>> {
        self.0.connection.request_close(Closing::ForGood);
        self.0.connection.closed()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.connection.has_ended()
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(*self.0.connection.phase.borrow(), Phase::Closed(_))
    }

    /// Its share of the stream at this place in the offer, unless it has ended or declined that.
    pub(super) fn branch(&self, place: usize) -> Option<Arc<Branch>> {
        self.session().branches[place].clone().filter(|_| !self.has_ended())
    }

    fn session(&self) -> Arc<Session> {
        Arc::clone(&self.0.session.lock())
    }
}

/// Waits for a peer's session to end, and then closes it or begins the next.
struct Task {
    peer: Peer,
    settings: Arc<Settings>,
    #[cfg(feature = "invite")]
    invite: Option<Invite>,
}

impl Task {
    async fn run(self) {
        let ended = self.peer.0.connection.run().await;
        #[cfg(feature = "invite")]
        let ended = match self.reconnect_while_restarted(ended).await {
            Ok(ended) => ended,
            Err(error) => return self.enter(Phase::Closed(Err(error))),
        };
        self.enter(Phase::Ended(ended.clone()));
        let closed = self.close_session().await;
        self.enter(Phase::Closed(ended.and(closed)));
    }

    fn enter(&self, phase: Phase) {
        self.peer.0.connection.phase.send_replace(phase);
        self.settings.changed.send_replace(());
    }

    async fn close_session(&self) -> Result<(), Error> {
        let media = self.peer.media();
        match self.peer.0.connection.take_channel() {
            #[cfg(feature = "invite")]
            Channel::Invite(session) => Ok(session.close().await?),
            #[cfg(feature = "cast")]
            Channel::Cast(channel) => {
                // A device stops at once when told to, so let it play what it holds and report that.
                let played = async {
                    media.flush().await;
                    tokio::time::sleep(media.stats().playout_delay + EVENT_LOG_WAIT).await;
                };
                tokio::select! {
                    () = played => {}
                    _ = channel.ended() => {}
                }
                media.close();
                crate::connection::orderly(channel.close().await)
            }
            Channel::None(_) => {
                media.flush().await;
                media.close();
                Ok(())
            }
        }
    }

    /// Returns how the last session `ended`, which is still to be closed, or why none could begin.
    #[cfg(feature = "invite")]
    async fn reconnect_while_restarted(
        &self,
        mut ended: Result<(), Error>,
    ) -> Result<Result<(), Error>, Error> {
        let State { session, connection } = &*self.peer.0;
        while let (Err(restarted @ Error::Session(SessionError::Restarted)), Some(invite)) =
            (&ended, &self.invite)
        {
            self.enter(Phase::Reconnecting(Timestamp::now()));
            _ = self.close_session().await;
            let timeout = self.settings.options.timeout;
            let new = tokio::select! {
                biased;
                _ = connection.close_requested() => return Err(restarted.clone()),
                new = self.reconnect(invite) => new?,
                () = tokio::time::sleep(timeout) => return Err(Error::NotBack(timeout)),
            };
            let (next, channel) = new.into_parts(&self.settings);
            let previous = std::mem::replace(&mut *session.lock(), next);
            drop(previous);
            connection.resume(channel);
            self.settings.changed.send_replace(());
            ended = connection.run().await;
        }
        Ok(ended)
    }

    /// Tries until the receiver takes a session, or gives an answer that will not change.
    #[cfg(feature = "invite")]
    async fn reconnect(&self, invite: &Invite) -> Result<NewSession, Error> {
        use SessionError::{Abandoned, Full, Restarted, Silent, Unreachable};
        loop {
            match NewSession::connect(invite, &self.settings).await {
                Err(Error::Session(Unreachable(_) | Silent | Full | Abandoned | Restarted)) => {}
                other => return other,
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }
}
