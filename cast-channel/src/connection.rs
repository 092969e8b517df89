//! Messages over a byte stream, and the heartbeat that shows the peer is still there.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use crate::message::{HEARTBEAT, Route};
use crate::{CastMessage, End};

/// How long a peer has for each step. Heartbeats go at half this: Chrome's five seconds.
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// A peer that lets this many heartbeats in a row go unanswered is gone.
const MISSED_BEATS: u32 = 3;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    incoming: BytesMut,
    outgoing: BytesMut,
    route: Route<'static>,
    patience: Duration,
    next_beat: Instant,
    /// Counted, not timed, so that a process that was suspended does not blame its peer.
    unanswered: u32,
    peer_has_heartbeat: bool,
    /// Whether a peer that has never shown a heartbeat may stay silent.
    pub(crate) tolerates_silence: bool,
}

impl Connection {
    /// Heartbeats travel along `route`.
    pub(crate) fn new(stream: Box<dyn Stream>, route: Route<'static>, patience: Duration) -> Self {
        Self {
            stream,
            incoming: BytesMut::new(),
            outgoing: BytesMut::new(),
            route,
            patience,
            next_beat: Instant::now() + patience / 2,
            unanswered: 0,
            peer_has_heartbeat: false,
            tolerates_silence: false,
        }
    }

    /// Queues a message, which goes with the next [`receive`](Self::receive) or
    /// [`close`](Self::close).
    pub(crate) fn send(&mut self, message: &CastMessage) {
        message.write(&mut self.outgoing);
    }

    pub(crate) fn send_json(&mut self, route: Route<'_>, namespace: &str, payload: Value) {
        self.send(&CastMessage::of_json(route, namespace, &payload));
    }

    /// The next message that is not a heartbeat. It is cancel safe.
    pub(crate) async fn receive(&mut self) -> Result<CastMessage, End> {
        loop {
            self.flush().await?;
            let Some(message) = CastMessage::take_from(&mut self.incoming)? else {
                self.read_or_beat().await?;
                continue;
            };
            self.unanswered = 0;
            if message.namespace != HEARTBEAT {
                return Ok(message);
            }
            self.peer_has_heartbeat = true;
            if message.json()["type"] == "PING" {
                self.send_json(message.way_back(), HEARTBEAT, json!({"type": "PONG"}));
            }
        }
    }

    /// Sends what is queued and says goodbye, as far as the peer still listens.
    pub(crate) async fn close(&mut self) {
        if self.flush().await.is_ok() {
            _ = timeout(self.patience, self.stream.shutdown()).await;
        }
    }

    async fn read_or_beat(&mut self) -> Result<(), End> {
        self.incoming.reserve(4096);
        match timeout_at(self.next_beat, self.stream.read_buf(&mut self.incoming)).await {
            Ok(Ok(0)) => Err(End::Disconnected),
            Ok(read) => read.map(drop).map_err(end_of),
            Err(_) => {
                let must_answer = self.peer_has_heartbeat || !self.tolerates_silence;
                if must_answer && self.unanswered >= MISSED_BEATS {
                    return Err(End::Silent);
                }
                self.unanswered = self.unanswered.saturating_add(1);
                self.next_beat = Instant::now() + self.patience / 2;
                self.send_json(self.route, HEARTBEAT, json!({"type": "PING"}));
                Ok(())
            }
        }
    }

    async fn flush(&mut self) -> Result<(), End> {
        let write = async {
            self.stream.write_all_buf(&mut self.outgoing).await?;
            self.stream.flush().await
        };
        timeout(self.patience, write).await.map_err(|_| End::Silent)?.map_err(end_of)
    }
}

fn end_of(error: io::Error) -> End {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => End::Disconnected,
        _ => End::Broken(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Connection, Connection) {
        let (near, far) = tokio::io::duplex(4096);
        let quick = Connection::new(Box::new(near), ("a", "b"), Duration::from_millis(2));
        (quick, Connection::new(Box::new(far), ("b", "a"), REPLY_TIMEOUT))
    }

    #[tokio::test]
    async fn a_peer_that_ignores_three_heartbeats_is_gone() {
        let (mut near, mut far) = pair();
        assert_eq!(near.receive().await, Err(End::Silent));
        far.read_or_beat().await.unwrap();
        let pings = std::iter::from_fn(|| CastMessage::take_from(&mut far.incoming).unwrap());
        assert_eq!(pings.filter(|ping| ping.json()["type"] == "PING").count(), 3);
    }

    #[tokio::test]
    async fn answered_heartbeats_keep_the_connection() {
        let (mut near, mut far) = pair();
        let both = async {
            tokio::select! { end = near.receive() => end, end = far.receive() => end }
        };
        assert!(timeout(Duration::from_millis(50), both).await.is_err());
    }

    #[tokio::test]
    async fn silence_is_tolerated_only_from_a_peer_with_no_heartbeat() {
        let (mut near, mut far) = pair();
        near.tolerates_silence = true;
        assert!(timeout(Duration::from_millis(20), near.receive()).await.is_err());
        far.send_json(("b", "a"), HEARTBEAT, json!({"type": "PONG"}));
        far.flush().await.unwrap();
        assert_eq!(near.receive().await, Err(End::Silent));
    }
}
