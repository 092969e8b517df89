mod castflow;
mod floor;
mod quic;

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::log::Log;
use crate::trial::Trial;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Contestant {
    /// GSO, GRO and AES-CTR, with no feedback.
    Floor,
    /// quinn with a stream for each frame.
    Quinn,
    /// castflow as it speaks to a stock peer.
    Plain,
    /// The same with no subscriber installed.
    Untraced,
    /// The same as `Plain`, called from two more threads that are not async.
    Blocking,
    /// castflow as it speaks to itself: with its additions, over the authenticated link.
    Authenticated,
}

/// What a contestant is given.
#[derive(Debug)]
pub(crate) struct Course<'a> {
    pub(crate) trial: &'a Trial,
    pub(crate) sending: Handle,
    pub(crate) receiving: Handle,
    /// The receiver's socket, and the address at which senders reach it.
    pub(crate) socket: UdpSocket,
    pub(crate) address: SocketAddr,
    /// One for each session.
    pub(crate) logs: Vec<Arc<Log>>,
}

impl Contestant {
    /// Sets its two sides going.
    pub(crate) fn start(self, course: Course<'_>) -> anyhow::Result<()> {
        match self {
            Self::Floor => floor::start(course),
            Self::Quinn => quic::start(course),
            _ => castflow::start(course),
        }
    }

    pub(crate) fn is_traced(self) -> bool {
        matches!(self, Self::Plain | Self::Blocking | Self::Authenticated)
    }

    /// Those that it is compared with.
    pub(crate) fn rivals(self) -> &'static [Self] {
        match self {
            Self::Floor | Self::Quinn | Self::Untraced => &[],
            Self::Plain => &[Self::Quinn, Self::Floor, Self::Untraced],
            Self::Blocking | Self::Authenticated => &[Self::Quinn, Self::Floor],
        }
    }
}
