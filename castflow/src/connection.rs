//! What both ends know of a peer, however the session began.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use castflow_link::{Rejected, Timestamp};
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing_flow_core::{Flow, Playback, StreamInfo};

use crate::Error;

/// An idle peer is heard about once a second, so a shorter silence says nothing.
const NOTABLE_SILENCE: Duration = Duration::from_secs(2);

/// How things stand with a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The session is running.
    Connected,
    /// Nothing has been heard from an invite's other end for this long: 2 s or more. The session
    /// goes on if it is heard within the timeout.
    Silent(Duration),
    /// The receiver has restarted, and a new session has been tried for this long.
    Reconnecting(Duration),
    /// The session is over.
    Ended,
}

/// The control channel beside the media `M`.
#[derive(Debug)]
pub(crate) enum Channel<M> {
    #[cfg(feature = "invite")]
    Invite(Box<castflow_session::Session<M>>),
    #[cfg(feature = "cast")]
    Cast(castflow_cast_channel::Channel),
    /// The embedder has its own.
    None(PhantomData<M>),
}

impl<M> Channel<M> {
    /// Waits until the peer ends the session, or is lost.
    async fn ended(&self) -> Result<(), Error> {
        match self {
            #[cfg(feature = "invite")]
            Self::Invite(session) => Ok(session.ended().await?),
            #[cfg(feature = "cast")]
            Self::Cast(channel) => orderly(channel.ended().await),
            Self::None(_) => std::future::pending().await,
        }
    }

    fn silence(&self) -> Option<Duration> {
        match self {
            #[cfg(feature = "invite")]
            Self::Invite(session) => Some(session.silence()),
            _ => None,
        }
    }

    fn rejected(&self) -> Rejected {
        match self {
            #[cfg(feature = "invite")]
            Self::Invite(session) => session.rejected(),
            _ => Rejected::default(),
        }
    }
}

#[cfg(feature = "cast")]
pub(crate) fn orderly(end: castflow_cast_channel::End) -> Result<(), Error> {
    if end.is_orderly() { Ok(()) } else { Err(end.into()) }
}

/// A socket for a stock peer's media, on the address that its `channel` is known to reach.
#[cfg(feature = "cast")]
pub(crate) fn endpoint_beside(mut channel: SocketAddr) -> std::io::Result<castflow_link::Endpoint> {
    channel.set_port(0);
    castflow_link::Endpoint::bind(channel)
}

/// Tells the trace of a stream who its `peer` is, and when connecting to it `began`.
pub(crate) fn introduce(flow: Flow, peer: Option<SocketAddr>, began: Option<Timestamp>) {
    let peer = peer.map(|peer| peer.to_string());
    flow.describe(Timestamp::now(), StreamInfo { peer, ..StreamInfo::default() });
    began.into_iter().for_each(|began| flow.playback(began, Playback::Connecting));
}

#[derive(Debug, Clone)]
pub(crate) enum Phase {
    Running,
    #[cfg(feature = "invite")]
    Reconnecting(Timestamp),
    /// The media is over, for this reason.
    Ended(Result<(), Error>),
    /// So is the channel.
    Closed(Result<(), Error>),
}

/// How this end closes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closing {
    ForGood,
    ForRestart,
}

/// The state that a peer's handles share with the task that runs its channel.
#[derive(Debug)]
pub(crate) struct Connection<M> {
    /// The task alone clones it, and only while it waits for its end.
    channel: Mutex<Option<Arc<Channel<M>>>>,
    /// Of the channels that are gone.
    rejected: Mutex<Rejected>,
    pub(crate) phase: watch::Sender<Phase>,
    closing: watch::Sender<Option<Closing>>,
}

impl<M> Connection<M> {
    pub(crate) fn new(channel: Channel<M>) -> Self {
        Self {
            channel: Mutex::new(Some(channel.into())),
            rejected: Mutex::default(),
            phase: watch::Sender::new(Phase::Running),
            closing: watch::Sender::new(None),
        }
    }

    pub(crate) fn status(&self) -> Status {
        let phase = self.phase.borrow().clone();
        match phase {
            Phase::Running => {
                let silence = self.channel.lock().as_ref().and_then(|channel| channel.silence());
                silence
                    .filter(|it| *it >= NOTABLE_SILENCE)
                    .map_or(Status::Connected, Status::Silent)
            }
            #[cfg(feature = "invite")]
            Phase::Reconnecting(since) => Status::Reconnecting(Timestamp::now() - since),
            Phase::Ended(_) | Phase::Closed(_) => Status::Ended,
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Ended(_) | Phase::Closed(_))
    }

    pub(crate) fn rejected(&self) -> Rejected {
        let channel = self.channel.lock();
        let mut all = channel.as_ref().map(|channel| channel.rejected()).unwrap_or_default();
        let earlier = *self.rejected.lock();
        all.altered += earlier.altered;
        all.replayed += earlier.replayed;
        all
    }

    pub(crate) async fn ended(&self) -> Result<(), Error> {
        self.outcome(|phase| matches!(phase, Phase::Ended(_) | Phase::Closed(_))).await
    }

    pub(crate) async fn closed(&self) -> Result<(), Error> {
        self.outcome(|phase| matches!(phase, Phase::Closed(_))).await
    }

    async fn outcome(&self, is_reached: fn(&Phase) -> bool) -> Result<(), Error> {
        match self.phase.subscribe().wait_for(is_reached).await.as_deref() {
            Ok(Phase::Ended(outcome) | Phase::Closed(outcome)) => outcome.clone(),
            _ => unreachable!("the phase outlives the wait, which ends in one of those"),
        }
    }

    /// Asks the task to close. The first request counts.
    pub(crate) fn request_close(&self, how: Closing) {
        self.closing.send_modify(|first| _ = first.get_or_insert(how));
    }

    pub(crate) async fn close_requested(&self) -> Closing {
        let how = self.closing.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| *it);
        how.unwrap_or(Closing::ForGood)
    }

    /// Waits until either end ends the session.
    pub(crate) async fn run(&self) -> Result<(), Error> {
        let channel = self.channel.lock().clone().expect("the task has not taken it");
        tokio::select! {
            biased;
            outcome = channel.ended() => outcome,
            _ = self.close_requested() => Ok(()),
        }
    }

    pub(crate) fn take_channel(&self) -> Channel<M> {
        let rejected = self.rejected();
        let mut channel = self.channel.lock();
        *self.rejected.lock() = rejected;
        channel.take().and_then(Arc::into_inner).expect("the task takes each channel once")
    }

    #[cfg(feature = "invite")]
    pub(crate) fn resume(&self, channel: Channel<M>) {
        *self.channel.lock() = Some(channel.into());
        self.phase.send_replace(Phase::Running);
    }
}
