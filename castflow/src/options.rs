#[cfg(feature = "invite")]
use std::{net::SocketAddr, path::PathBuf, time::Duration};

use crate::{Bitrate, ReceiverConfig, SenderConfig};

/// The choices of a [`Sender`](crate::Sender) or a `Listener`. The defaults suit live video.
///
/// ```
/// let mut options = castflow::Options::default();
/// options.receiver.release = castflow::Release::Immediate;
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// How each receiver is sent to.
    pub sender: SenderConfig,
    /// How each sender is received.
    pub receiver: ReceiverConfig,
    /// The bitrate below which one of several receivers does not pull the others. It then loses
    /// frames instead. By default the encoder is advised to suit the slowest that answers.
    pub shared_bitrate_floor: Option<Bitrate>,
    /// How long to wait for a peer that is silent or restarting: 40 s. A silent one gets at least 3 s.
    #[cfg(feature = "invite")]
    pub timeout: Duration,
    /// Whether a sender begins a new session when its receiver restarts. The default is to.
    #[cfg(feature = "invite")]
    pub reconnect: bool,
    /// A folder in which a listener keeps its certificate and secret, so that its invite outlives a
    /// restart. The invite is left there too, in the file `invite`. Only the owner can read either.
    #[cfg(feature = "invite")]
    pub identity: Option<PathBuf>,
    /// The addresses for a listener's invite in place of the host's own, as behind NAT.
    #[cfg(feature = "invite")]
    pub advertise: Vec<SocketAddr>,
    /// The most invited senders that a listener has at once: 16.
    #[cfg(feature = "invite")]
    pub max_senders: u16,
    /// The roots that may vouch for a Cast device. The default is Google's.
    #[cfg(feature = "cast")]
    pub cast_roots: crate::cast::TrustRoots,
}

#[cfg_attr(not(feature = "invite"), expect(clippy::derivable_impls))]
impl Default for Options {
    fn default() -> Self {
        Self {
            sender: SenderConfig::default(),
            receiver: ReceiverConfig::default(),
            shared_bitrate_floor: None,
            #[cfg(feature = "invite")]
            timeout: castflow_session::DEFAULT_TIMEOUT,
            #[cfg(feature = "invite")]
            reconnect: true,
            #[cfg(feature = "invite")]
            identity: None,
            #[cfg(feature = "invite")]
            advertise: Vec::new(),
            #[cfg(feature = "invite")]
            max_senders: castflow_session::ListenerConfig::default().max_senders,
            #[cfg(feature = "cast")]
            cast_roots: crate::cast::TrustRoots::default(),
        }
    }
}
