//! Events as bytes: a version, a header, and then [entries](super::entry) to the end.

use std::collections::VecDeque;

use super::entry::{self, Cursor, MAX_ENTRY, append, take};
use crate::event::{Event, OfStream, What};
use crate::{Host, Side, StreamKey, Timestamp};

const VERSION: u8 = 2;
pub(crate) const MAX_BATCH: usize = 16 << 10;
pub(crate) const MAX_STREAMS: usize = 256;

/// Five times what 240 pictures and 400 sound frames a second give rise to.
const EVENTS_PER_SECOND: u32 = 50_000;

/// A peer may save up its allowance for a full backlog, as after an outage.
pub(super) const BURST: usize = 128 << 10;

/// The most batches that wait to be sent: a megabyte, or more than a minute of a usual session.
const MAX_BACKLOG: usize = 64;

/// Why a peer's batch was not taken. Later ones still are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// It is longer than [`Exchange::MAX_BATCH`](crate::Exchange::MAX_BATCH).
    #[error("a batch of flow events has {0} bytes, and the limit is {MAX_BATCH}")]
    TooLarge(usize),
    /// The peer has used up its allowance for now. The events are counted as lost.
    #[error("the peer sends more than {EVENTS_PER_SECOND} flow events a second")]
    TooFast,
    /// A release with another format wrote it.
    #[error("a batch of flow events is of version {0}, and this release reads {VERSION}")]
    Version(u8),
    /// It speaks for another session's streams, or for this end.
    #[error("a batch of flow events is not from this session's other end")]
    Misdirected,
    /// It cannot be decoded.
    #[error("a batch of flow events is damaged")]
    Malformed,
}

#[derive(Debug)]
struct Header {
    side: Side,
    /// How many events came before this batch, sent or not. It shows gaps and repeats.
    first: u64,
    streams: Vec<StreamKey>,
}

impl Header {
    fn write(&self, batch: &mut Vec<u8>) {
        let streams: Vec<_> = self.streams.iter().map(|key| key.0).collect();
        append(&(self.side.code(), self.first, streams), batch);
    }

    fn read(bytes: &mut &[u8]) -> Result<Self, ImportError> {
        let (side, first, streams): (_, _, Vec<_>) = take(bytes)?;
        let side = Side::from_code(side).ok_or(ImportError::Malformed)?;
        Ok(Self { side, first, streams: streams.into_iter().map(StreamKey).collect() })
    }
}

/// Packs one end's events into batches.
#[derive(Debug)]
pub(super) struct Outlet {
    /// That of the next batch.
    header: Header,
    batches: VecDeque<Vec<u8>>,
    /// Where the last batch stands, while more may be added to it.
    cursor: Option<Cursor>,
}

impl Outlet {
    pub(super) fn new(side: Side, streams: Vec<StreamKey>) -> Self {
        Self { header: Header { side, first: 0, streams }, batches: VecDeque::new(), cursor: None }
    }

    /// Adds an event of the stream at this place in the list.
    pub(super) fn write(&mut self, stream: u8, event: &Event) {
        if !entry::is_shared(&event.what) {
            return;
        }
        let has_room = self.batches.back().is_some_and(|it| it.len() + MAX_ENTRY <= MAX_BATCH);
        if self.cursor.is_none() || !has_room {
            if self.batches.len() == MAX_BACKLOG {
                return self.skip(1);
            }
            let mut batch = vec![VERSION];
            self.header.write(&mut batch);
            self.batches.push_back(batch);
            self.cursor = Some(Cursor::default());
        }
        if let (Some(cursor), Some(batch)) = (&mut self.cursor, self.batches.back_mut()) {
            cursor.write(stream, event.at, &event.what, batch);
            self.header.first += 1;
        }
    }

    /// Leaves a gap, which the peer counts as lost events.
    pub(super) fn skip(&mut self, events: u64) {
        self.header.first += events;
        self.cursor = None;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn take(&mut self) -> Option<Vec<u8>> {
        self.batches.pop_front()
    }
}

/// Unpacks a peer's batches, and holds the peer to its own streams, side and allowance.
#[derive(Debug)]
pub(crate) struct Inlet {
    side: Side,
    streams: Vec<StreamKey>,
    /// The first host that the peer named. It cannot become another.
    host: Option<Host>,
    expected: u64,
    lost: u64,
    allowance: f64,
    refilled: Timestamp,
}

impl Inlet {
    pub(crate) fn new(side: Side, streams: Vec<StreamKey>) -> Self {
        let (allowance, refilled) = (0.0, Timestamp::MIN);
        Self { side, streams, host: None, expected: 0, lost: 0, allowance, refilled }
    }

    pub(crate) fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    pub(crate) fn read(&mut self, batch: &[u8], now: Timestamp) -> Result<Vec<Event>, ImportError> {
        let mut rest = match batch {
            _ if batch.len() > MAX_BATCH => return Err(ImportError::TooLarge(batch.len())),
            [VERSION, rest @ ..] => rest,
            [version, ..] => return Err(ImportError::Version(*version)),
            [] => return Err(ImportError::Malformed),
        };
        let header = Header::read(&mut rest)?;
        if header.side != self.side || header.streams.iter().any(|it| !self.streams.contains(it)) {
            return Err(ImportError::Misdirected);
        }
        let Some(gap) = header.first.checked_sub(self.expected) else { return Ok(Vec::new()) };
        let (mut events, mut cursor, mut count) = (Vec::new(), Cursor::default(), 0);
        while !rest.is_empty() {
            let (stream, at, what) = cursor.read(&mut rest)?;
            let &stream = header.streams.get(usize::from(stream)).ok_or(ImportError::Malformed)?;
            events.extend(what.map(|it| Event { stream, side: self.side, at, what: self.vet(it) }));
            count += 1;
        }
        self.expected = header.first.saturating_add(count);
        self.lost += gap.min(u32::MAX.into());
        if !self.spend(count as usize, now) {
            self.lost += count;
            return Err(ImportError::TooFast);
        }
        Ok(events)
    }

    fn vet(&mut self, mut what: What) -> What {
        if let What::Stream(OfStream::Info(described)) = &mut what {
            let (info, host) = &mut **described;
            // Which streams share a pair of clocks, and who the peer is, are for this end to say.
            (info.session, info.peer, *host) = (None, None, *self.host.get_or_insert(*host));
        }
        what
    }

    fn spend(&mut self, events: usize, now: Timestamp) -> bool {
        let earned = (now - self.refilled).as_secs_f64() * f64::from(EVENTS_PER_SECOND);
        self.allowance = (self.allowance + earned).min(BURST as f64);
        self.refilled = self.refilled.max(now);
        let affordable = self.allowance >= events as f64;
        if affordable {
            self.allowance -= events as f64;
        }
        affordable
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::event::OfFrame;
    use crate::peer::entry::MAX_TEXT;
    use crate::{DropReason, Fact, Label, Playback, Repair, Role, Step, StreamInfo};

    const KEY: StreamKey = StreamKey(7);
    const NOW: Timestamp = Timestamp::from_nanos(0);

    fn event(nanos: i64, what: What) -> Event {
        Event { stream: KEY, side: Side::Sender, at: Timestamp::from_nanos(nanos), what }
    }

    fn ends() -> (Outlet, Inlet) {
        (Outlet::new(Side::Sender, vec![KEY]), Inlet::new(Side::Sender, vec![KEY]))
    }

    fn write_steps(outlet: &mut Outlet, count: i64) {
        (0..count)
            .for_each(|n| outlet.write(0, &event(n, What::Frame(n, OfFrame::Step(Step::Sent)))));
    }

    /// Other releases read these bytes. A change to them needs a new version.
    #[test]
    fn the_format_stands() {
        let events = [
            event(5, What::info(StreamInfo::video("v"), Host { id: 1, pid: 2 })),
            event(4, What::Frame(3, OfFrame::Step(Step::Cancelled))),
            event(4, What::Frame(3, OfFrame::Step(Step::custom("x")))),
            event(4, What::Frame(-1, OfFrame::Dropped(DropReason::Closed))),
            event(4, What::Frame(3, OfFrame::Fact(Fact::Requested, 1))),
            event(4, What::Frame(3, OfFrame::Repair(Repair::Recovered, 2))),
            event(4, What::Stream(OfStream::Playback(Playback::End))),
            event(4, What::Stream(OfStream::Counter(Label::new("c"), 0.0))),
            event(4, What::Crossed(NOW)),
            event(4, What::Frame(3, OfFrame::Step(Step::custom_as("x", Role::Travel)))),
            event(4, What::Frame(3, OfFrame::Stage(Label::new("y"), Role::Wait, NOW))),
        ];
        let bytes = [
            &[2, 0, 0, 1, 7][..],
            b"\0\x0a\xc0\x16\x01\x02\x02\x04name\x01v\x04kind\x05video\0",
            &[0, 1, 19, 6],
            &[0, 0, 129, 0, 3, 1, b'x', 0],
            &[0, 0, 96 + 9, 7],
            &[0, 0, 64 + 7, 8, 2],
            &[0, 0, 128, 0, 2, 2, 2],
            b"\0\0\xc1\x0c\x0aStream.End\0",
            &[0, 0, 194, 10, 1, b'c', 0, 0, 0, 0, 0, 0, 0, 0],
            &[0, 0, 196, 1, 0],
            &[0, 0, 129, 0, 4, 1, b'x', 1, 2],
            &[0, 0, 130, 0, 4, 1, b'y', 1, 8],
        ]
        .concat();
        let (mut outlet, mut inlet) = ends();
        events.iter().for_each(|event| outlet.write(0, event));
        assert_eq!(outlet.take().unwrap(), bytes);
        assert_eq!(inlet.read(&bytes, NOW).unwrap(), events);
    }

    #[test]
    fn what_a_later_release_adds_is_passed_over() {
        let batch = [
            &[2, 0, 0, 1, 7][..],
            &[0, 0, 63, 2],
            &[0, 0, 95, 0, 9],
            &[0, 0, 191, 0, 2, 9, 9],
            &[0, 0, 255, 1, 9],
            &[0, 0, 127, 0],
            &[0, 0, 196, 2, 0, 9],
        ];
        let known = [What::Frame(1, OfFrame::Step(Step::Dropped)), What::Crossed(NOW)];
        let (_, mut inlet) = ends();
        assert_eq!(inlet.read(&batch.concat(), NOW).unwrap(), known.map(|it| event(0, it)));
        assert_eq!((inlet.expected, inlet.take_lost()), (6, 0));
    }

    #[test]
    fn what_does_not_fit_the_backlog_is_counted_by_the_peer() {
        let (mut outlet, mut inlet) = ends();
        write_steps(&mut outlet, 300_000);
        let mut batches: Vec<_> = std::iter::from_fn(|| outlet.take()).collect();
        assert_eq!(batches.len(), MAX_BACKLOG);
        write_steps(&mut outlet, 1);
        batches.extend(outlet.take());
        let later = |index| NOW + Duration::from_millis(100) * index;
        let read = batches.iter().zip(0..).map(|(it, n)| inlet.read(it, later(n)).unwrap().len());
        assert_eq!(read.sum::<usize>() as u64 + inlet.take_lost(), 300_001);
    }

    #[test]
    fn a_flood_is_refused_and_counted_until_it_abates() {
        let (mut outlet, mut inlet) = ends();
        let mut send = |now| {
            write_steps(&mut outlet, 1024);
            inlet.read(&outlet.take().unwrap(), now).map(drop)
        };
        assert_eq!((0..200).filter(|_| send(NOW).is_ok()).count(), BURST / 1024);
        assert_eq!(send(NOW), Err(ImportError::TooFast));
        assert_eq!(send(NOW + Duration::from_millis(21)), Ok(()));
        assert_eq!(inlet.take_lost(), 201 * 1024 - BURST as u64);
    }

    #[test]
    fn a_batch_must_be_whole_fresh_and_from_the_other_end() {
        let (mut outlet, mut inlet) = ends();
        write_steps(&mut outlet, 2);
        let batch = outlet.take().unwrap();
        let misdirected = Err(ImportError::Misdirected);
        assert_eq!(Inlet::new(Side::Receiver, vec![KEY]).read(&batch, NOW), misdirected);
        assert_eq!(Inlet::new(Side::Sender, vec![StreamKey(8)]).read(&batch, NOW), misdirected);
        assert_eq!(inlet.read(&batch[..batch.len() - 1], NOW), Err(ImportError::Malformed));
        assert_eq!(inlet.read(&[1, 0], NOW), Err(ImportError::Version(1)));
        assert_eq!(inlet.read(&[1; MAX_BATCH + 1], NOW), Err(ImportError::TooLarge(MAX_BATCH + 1)));
        assert_eq!([(); 2].map(|()| inlet.read(&batch, NOW).unwrap().len()), [2, 0]);
    }

    #[test]
    fn a_long_text_is_cut_so_that_its_batch_fits() {
        let (mut outlet, mut inlet) = ends();
        let scene = |bytes| What::Stream(OfStream::Playback(Playback::Scene("s".repeat(bytes))));
        outlet.write(0, &event(0, scene(MAX_BATCH)));
        assert_eq!(inlet.read(&outlet.take().unwrap(), NOW).unwrap()[0].what, scene(MAX_TEXT));
    }
}
