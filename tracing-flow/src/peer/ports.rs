//! The recorder's side of its exchanges.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::batch::{BURST, Outlet};
use crate::event::{Event, OfStream, What};
use crate::join::Join;
use crate::{Side, StreamInfo, StreamKey, Timestamp};

/// Clock samples and counters wait this long for other events, so that an idle session stays quiet.
const LINGER: Duration = Duration::from_secs(10);

/// The first few clock samples do not, since the peer can place no event without them.
const PROMPT_SAMPLES: u32 = 3;

/// Where an exchange and the recorder leave things for each other. Neither holds it for long.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) side: Side,
    streams: Vec<StreamKey>,
    buffers: Mutex<Buffers>,
}

#[derive(Debug)]
struct Buffers {
    outgoing: Outlet,
    /// When what is outgoing is to be sent, and whether that time has come.
    send_by: Option<Timestamp>,
    is_due: bool,
    samples: u32,
    waker: Option<Waker>,
    incoming: Vec<Event>,
    lost: u64,
    closed: bool,
}

impl Buffers {
    fn write(&mut self, stream: u8, event: &Event) {
        self.outgoing.write(stream, event);
        self.is_due |= match event.what {
            What::Crossed(_) => {
                self.samples = self.samples.saturating_add(1);
                self.samples <= PROMPT_SAMPLES
            }
            What::Stream(OfStream::Counter(..)) => false,
            _ => true,
        };
    }
}

impl Port {
    pub(crate) fn new(side: Side, streams: Vec<StreamKey>) -> Self {
        let outgoing = Outlet::new(side, streams.clone());
        let buffers = Buffers {
            outgoing,
            send_by: None,
            is_due: false,
            samples: 0,
            waker: None,
            incoming: Vec::new(),
            lost: 0,
            closed: false,
        };
        Self { side, streams, buffers: Mutex::new(buffers) }
    }

    /// With a `waker`, only a batch that is due. Where there is none, it is woken when there is.
    pub(crate) fn next_batch(&self, waker: Option<&Waker>) -> Option<Vec<u8>> {
        let mut buffers = self.buffers.lock();
        let batch = (buffers.is_due || waker.is_none()).then(|| buffers.outgoing.take()).flatten();
        if buffers.outgoing.is_empty() {
            (buffers.send_by, buffers.is_due) = (None, false);
        }
        if batch.is_none() && waker.is_some() {
            buffers.waker = waker.cloned();
        }
        batch
    }

    pub(crate) fn deliver(&self, mut events: Vec<Event>, lost: u64) {
        let mut buffers = self.buffers.lock();
        let overflow = if buffers.incoming.len() < BURST { 0 } else { events.drain(..).count() };
        buffers.lost = buffers.lost.saturating_add(lost + overflow as u64);
        buffers.incoming.append(&mut events);
    }

    pub(crate) fn close(&self) {
        self.buffers.lock().closed = true;
    }
}

/// One end of one stream.
#[derive(Debug, Default)]
struct End {
    /// All that it has said of itself, if its events are emitted here.
    description: Option<Event>,
    /// The port that takes its events, and the stream's place in that port's list.
    port: Option<(Arc<Port>, u8)>,
}

/// The exchanges of one recording.
#[derive(Debug, Default)]
pub(crate) struct Ports {
    open: Vec<Arc<Port>>,
    /// By [`Side`].
    ends: FxHashMap<StreamKey, [End; 2]>,
}

impl Ports {
    pub(crate) fn connect(&mut self, port: Arc<Port>, join: &mut Join, now: Timestamp) {
        for (&stream, index) in port.streams.iter().zip(0..=u8::MAX) {
            let end = &mut self.ends.entry(stream).or_default()[port.side as usize];
            if let Some(description) = &end.description {
                port.buffers.lock().write(index, description);
            }
            end.port = Some((Arc::clone(&port), index));
            join.expect_peer(stream, port.side.other(), now);
        }
        self.open.push(port);
    }

    /// Sees an event that was emitted here.
    #[inline]
    pub(crate) fn export(&mut self, event: &Event) {
        if let What::Stream(OfStream::Info(described)) = &event.what {
            let end = &mut self.ends.entry(event.stream).or_default()[event.side as usize];
            let older = match end.description.take().map(|it| it.what) {
                Some(What::Stream(OfStream::Info(older))) => older.0,
                _ => StreamInfo::default(),
            };
            let what = What::info(described.0.clone().or(older), described.1);
            end.description = Some(Event { what, ..event.clone() });
        }
        if !self.open.is_empty()
            && let Some(ends) = self.ends.get(&event.stream)
            && let Some((port, index)) = &ends[event.side as usize].port
            && ends[event.side.other() as usize].description.is_none()
        {
            port.buffers.lock().write(*index, event);
        }
    }

    /// Tells every peer of lost events, because nothing shows whose they were.
    pub(crate) fn lose(&mut self, events: u64) {
        for port in self.open.iter().filter(|_| events > 0) {
            port.buffers.lock().outgoing.skip(events);
        }
    }

    /// Gives `join` what has come in, and wakes whoever has something to send.
    pub(crate) fn exchange(&mut self, join: &mut Join, now: Timestamp) {
        self.open.retain(|port| {
            let mut buffers = port.buffers.lock();
            let (incoming, lost) =
                (std::mem::take(&mut buffers.incoming), std::mem::take(&mut buffers.lost));
            if !buffers.outgoing.is_empty() {
                buffers.is_due |= now >= *buffers.send_by.get_or_insert(now + LINGER);
            }
            let (closed, is_due) = (buffers.closed, buffers.is_due);
            let waker = buffers.waker.take_if(|_| is_due);
            drop(buffers);
            waker.into_iter().for_each(Waker::wake);

            let peer = port.side.other();
            let is_elsewhere = |stream: &StreamKey| {
                self.ends.get(stream).is_some_and(|ends| ends[peer as usize].description.is_none())
            };
            if port.streams.iter().any(is_elsewhere) {
                join.lose(lost);
            }
            for event in incoming.into_iter().filter(|event| is_elsewhere(&event.stream)) {
                join.push(event, now);
            }
            for stream in port.streams.iter().filter(|_| closed) {
                join.lose_peer(*stream, peer);
                if let Some(ends) = self.ends.get_mut(stream) {
                    ends[port.side as usize].port.take_if(|(it, _)| Arc::ptr_eq(it, port));
                }
            }
            !closed
        });
    }

    /// Frees what it keeps of a stream that is over.
    pub(crate) fn forget(&mut self, stream: StreamKey) {
        self.ends.remove(&stream);
    }
}
