//! Each end's flow events, on a QUIC stream of their own, so that they hold up no control message.
//!
//! Batches are cut into chunks, which are paced:
//!
//! ```text
//! +--------------+-------------------+-----------------------------+----------------+
//! | whether it   | length: 15 bits,  | when it was sent: 8 bytes   | that many of a |
//! | ends a batch | big-endian        | of nanoseconds, big-endian  | batch's bytes  |
//! +--------------+-------------------+-----------------------------+----------------+
//! ```
//!
//! Whatever goes wrong here costs only the trace.

mod rate;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use castflow_link::Timestamp;
use castflow_wire::Bitrate;
use quinn::{Connection, SendStream};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};
use tracing_flow::Exchange;

use self::rate::{EventRate, QueueMonitor, TARGET};
use crate::ControlMessage;
use crate::watchdog::PING_INTERVAL;

const ENDS_BATCH: u16 = 1 << 15;

/// Events gather for this long after a batch that was not full, since each costs an acknowledgement.
const BATCH_INTERVAL: Duration = Duration::from_millis(250);

/// How long the last events may take. What is left then stays in this end's own trace.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// With two round trips, how long chunks may go unacknowledged before the writer takes the path
/// for cut. QUIC sends all that it holds at once when the path returns, so that must be little.
const STALL: Duration = Duration::from_millis(300);

/// One end of the exchange of flow events.
pub(crate) struct Events<'a> {
    pub(crate) connection: &'a Connection,
    /// Absent if nothing records at this end.
    pub(crate) exchange: Option<Arc<Exchange>>,
    /// Sends a message on the control stream.
    pub(crate) control: &'a (dyn Fn(ControlMessage) + Sync),
    /// The rate that events get however congested the path is.
    pub(crate) floor: &'a (dyn Fn() -> Bitrate + Sync),
    /// Set when the peer reports congestion.
    pub(crate) is_congested: AtomicBool,
}

impl Events<'_> {
    /// Takes the peer's report of a queue. A busy host also reads late, so the report is passed over
    /// if the media's round trip, `rtt`, shows that there is none.
    pub(crate) fn on_congested(&self, rtt: Option<Duration>) {
        if rtt.is_none_or(|rtt| rtt > self.connection.min_rtt() + TARGET / 2) {
            self.is_congested.store(true, Ordering::Relaxed);
        }
    }

    /// Takes the peer's events until it has no more, or breaks the format.
    pub(crate) async fn read(&self) -> Option<()> {
        let mut stream = self.connection.accept_uni().await.ok()?;
        // Dropping the stream tells the peer to keep its events.
        let exchange = self.exchange.as_ref()?;
        let (mut batch, mut monitor) = (Vec::new(), QueueMonitor::default());
        loop {
            let (mut header, begin) = ([0; 10], batch.len());
            stream.read_exact(&mut header).await.ok()?;
            let [high, low, sent @ ..] = header;
            let word = u16::from_be_bytes([high, low]);
            let end = begin + usize::from(word & !ENDS_BATCH);
            (end <= ControlMessage::MAX_LEN).then(|| batch.resize(end, 0))?;
            stream.read_exact(&mut batch[begin..]).await.ok()?;

            let now = Timestamp::now();
            if monitor.on_chunk(now, Timestamp::from_nanos(i64::from_be_bytes(sent))) {
                (self.control)(ControlMessage::Congested);
            }
            if word & ENDS_BATCH != 0 {
                // The events of a batch that is refused are counted as lost.
                _ = exchange.import(&batch, now);
                batch.clear();
            }
        }
    }

    /// Sends this end's events until `closing` is ready, and then the last of them.
    pub(crate) async fn write<F: Future>(&self, closing: impl Fn() -> F) {
        let Ok(stream) = self.connection.open_uni().await else { return };
        let mut writer =
            Writer { events: self, stream, rate: EventRate::default(), acks: 0, unacked: None };
        let out_of_time = async {
            closing().await;
            sleep(FLUSH_TIME).await;
        };
        tokio::select! {
            _ = writer.run(&closing) => {}
            () = out_of_time => drop(writer.stream.reset(0u8.into())),
        }
    }
}

struct Writer<'a> {
    events: &'a Events<'a>,
    stream: SendStream,
    rate: EventRate,
    /// How many acknowledgements had come at the last look, and the first write since one did.
    acks: u64,
    unacked: Option<Timestamp>,
}

impl Writer<'_> {
    async fn run<F: Future>(&mut self, closing: impl Fn() -> F) -> Option<()> {
        if let Some(exchange) = self.events.exchange.clone() {
            let mut not_before = Instant::now();
            loop {
                let next = async {
                    sleep_until(not_before).await;
                    exchange.next_batch().await
                };
                let batch = tokio::select! {
                    biased;
                    _ = closing() => break,
                    batch = next => batch,
                };
                if batch.len() < Exchange::MAX_BATCH / 2 {
                    not_before = Instant::now() + BATCH_INTERVAL;
                }
                self.write(&batch, false).await?;
            }
            for batch in spawn_blocking(move || exchange.flush()).await.ok()? {
                self.write(&batch, true).await?;
            }
        }
        self.stream.finish().ok()?;
        self.stream.stopped().await.ok().map(drop)
    }

    /// The media is over by the `last` batches, so a path that was never congested is all theirs.
    async fn write(&mut self, mut batch: &[u8], last: bool) -> Option<()> {
        while !batch.is_empty() {
            self.wait_for_path().await;
            if self.events.is_congested.swap(false, Ordering::Relaxed) {
                self.rate.on_congestion();
            }
            self.rate.raise_to((self.events.floor)());
            let chunk = batch.split_off(..self.rate.chunk_len().min(batch.len()))?;
            let word = chunk.len() as u16 | if batch.is_empty() { ENDS_BATCH } else { 0 };
            let sent = Timestamp::now().nanos().to_be_bytes();
            self.stream.write_all(&[&word.to_be_bytes()[..], &sent, chunk].concat()).await.ok()?;
            let pause = self.rate.on_sent(chunk.len());
            if !(last && self.rate.is_slow_start()) {
                sleep(pause).await;
            }
        }
        Some(())
    }

    async fn wait_for_path(&mut self) {
        loop {
            let (stats, now) = (self.events.connection.stats(), Timestamp::now());
            if std::mem::replace(&mut self.acks, stats.frame_rx.acks) != self.acks {
                self.unacked = None;
            }
            if now - *self.unacked.get_or_insert(now) < STALL + 2 * stats.path.rtt {
                return;
            }
            self.rate.on_outage();
            (self.events.control)(ControlMessage::Ping);
            sleep(PING_INTERVAL).await;
        }
    }
}
