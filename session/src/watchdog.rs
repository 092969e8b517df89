//! Whether the peer is still there.

use std::time::Duration;

use castflow_link::{Liveness, Timestamp};
use parking_lot::Mutex;
use quinn::Connection;
use tokio::sync::watch;
use tokio::time::timeout;

/// A peer that has been silent for this long is pinged, since it may only be idle.
const PING_AFTER: Duration = Duration::from_secs(1);

/// QUIC backs off without limit, and one packet that is acknowledged ends that. This is how soon
/// after an outage it gets one, and how soon a sender learns that its receiver has restarted.
pub(crate) const PING_INTERVAL: Duration = Duration::from_millis(250);

/// Takes any authenticated datagram, of the media or of QUIC, for a sign of life.
#[derive(Debug)]
pub(crate) struct Watchdog {
    media: Liveness,
    connection: Connection,
    quic: Mutex<QuicActivity>,
    timeout: watch::Sender<Duration>,
}

/// quinn counts frames and keeps no times, so a frame is dated at the last look before it.
#[derive(Debug)]
struct QuicActivity {
    frames: u64,
    looked: Timestamp,
    heard: Timestamp,
}

impl Watchdog {
    pub(crate) fn new(media: Liveness, connection: Connection, timeout: Duration) -> Self {
        let now = Timestamp::now();
        let quic = Mutex::new(QuicActivity { frames: 0, looked: now, heard: now });
        Self { media, connection, quic, timeout: watch::Sender::new(timeout) }
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) {
        self.timeout.send_replace(timeout);
    }

    /// Gives a peer that stays silent no more than `grace` from now.
    pub(crate) fn shorten_timeout(&self, grace: Duration) {
        let most = self.silence() + grace;
        self.timeout.send_modify(|timeout| *timeout = most.min(*timeout));
    }

    /// How long ago the peer was last heard.
    pub(crate) fn silence(&self) -> Duration {
        let (received, now) = (self.connection.stats().frame_rx, Timestamp::now());
        let frames = received.acks + received.ping + received.stream;
        let media = self.media.last_heard().unwrap_or(Timestamp::MIN);
        let mut quic = self.quic.lock();
        let heard = if frames == quic.frames { quic.heard } else { quic.looked };
        *quic = QuicActivity { frames, looked: now, heard };
        now - heard.max(media)
    }

    /// Returns once the peer has been silent for the whole timeout. It calls `ping` meanwhile.
    pub(crate) async fn expired(&self, ping: impl Fn()) {
        let mut limit = self.timeout.subscribe();
        loop {
            let silence = self.silence();
            if silence >= *limit.borrow_and_update() {
                return;
            } else if silence >= PING_AFTER {
                ping();
            }
            let pause = PING_AFTER.saturating_sub(silence).max(PING_INTERVAL);
            _ = timeout(pause, limit.changed()).await;
        }
    }
}
