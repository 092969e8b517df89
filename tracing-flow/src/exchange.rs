//! Each end of a session sends the other its flow events, so that both recordings are whole.

use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;

use crate::peer::{ImportError, Inlet, MAX_BATCH, MAX_STREAMS, Port};
use crate::record::{self, Shared};
use crate::{Side, StreamKey, Timestamp};

/// One end of a session's exchange of flow events. Any reliable, ordered channel can carry it.
///
/// Only this end's own events of these streams go out, and only the other end's come in. Ordinary
/// spans stay where they are. Where one recorder hears both ends, nothing is counted twice.
///
/// ```
/// use tracing_flow::{Exchange, Recorder, Side, StreamKey, Timestamp};
/// use tracing_subscriber::prelude::*;
///
/// let (layer, recording) = Recorder::new().start();
/// tracing_subscriber::registry().with(layer).init();
/// # let (video, send_to_peer, from_peer) = (StreamKey(1), drop, Vec::<Vec<u8>>::new());
///
/// let exchange = Exchange::open(Side::Sender, [video]).expect("a recorder is installed");
/// // While the session lasts:
/// while let Some(batch) = exchange.try_next_batch() {
///     send_to_peer(batch);
/// }
/// for batch in from_peer {
///     exchange.import(&batch, Timestamp::now())?;
/// }
/// // At its end:
/// exchange.flush().into_iter().for_each(send_to_peer);
/// # Ok::<(), tracing_flow::ImportError>(())
/// ```
pub struct Exchange {
    recording: Arc<Shared>,
    port: Arc<Port>,
    inlet: Mutex<Inlet>,
}

impl Exchange {
    /// The most bytes in a batch.
    pub const MAX_BATCH: usize = MAX_BATCH;

    /// Exchanges the events of `streams`, of which this is the `side` end, for the recording in
    /// whose [`Scope`](crate::Scope) this thread is, or else that of its subscriber's layer, or
    /// else the newest attached one that hears them. `None` if there is no such recording.
    ///
    /// Open it before the first frame. A session has at most 256 streams; more are left out.
    pub fn open(side: Side, streams: impl IntoIterator<Item = StreamKey>) -> Option<Self> {
        let streams: Vec<_> = streams.into_iter().take(MAX_STREAMS).collect();
        let recording = record::recording_of(&streams, side)?;
        let inlet = Mutex::new(Inlet::new(side.other(), streams.clone()));
        let port = Arc::new(Port::new(side, streams));
        recording.connect(Arc::clone(&port));
        Some(Self { recording, port, inlet })
    }

    /// Waits for the next batch to send: about ten a second while frames flow, and one in ten
    /// seconds while they do not. It is cancel-safe, works on any runtime, and serves one task at a
    /// time.
    pub async fn next_batch(&self) -> Vec<u8> {
        std::future::poll_fn(|context| {
            self.port.next_batch(Some(context.waker())).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next batch to send, if there is one. A megabyte of them can wait; events past that
    /// are counted as lost in the peer's recording.
    pub fn try_next_batch(&self) -> Option<Vec<u8>> {
        self.port.next_batch(None)
    }

    /// The batches that hold everything emitted so far, to send when the session ends.
    ///
    /// This alone does the recorder's work on the calling thread, and so may wait for the disk.
    pub fn flush(&self) -> Vec<Vec<u8>> {
        self.recording.drain();
        std::iter::from_fn(|| self.try_next_batch()).collect()
    }

    /// Takes a batch that arrived from the peer at `now`. One that came before changes nothing,
    /// and the events of one that never came are counted as lost.
    pub fn import(&self, batch: &[u8], now: Timestamp) -> Result<(), ImportError> {
        let mut inlet = self.inlet.lock();
        let events = inlet.read(batch, now);
        let (lost, result) = (inlet.take_lost(), events.as_ref().map(drop).map_err(|it| *it));
        self.port.deliver(events.unwrap_or_default(), lost);
        self.recording.imported(now);
        result
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.port.close();
    }
}

impl std::fmt::Debug for Exchange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Exchange").field("side", &self.port.side).finish_non_exhaustive()
    }
}
