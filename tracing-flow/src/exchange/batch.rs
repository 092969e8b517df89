//! Events as bytes: a version, a [`Header`] and then [`Entry`]s to the end, all in `postcard`.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::ImportError;
use crate::event::{Event, OfFrame, OfStream, What};
use crate::{Host, Playback, Side, StreamKey, Timestamp};

pub(super) const VERSION: u8 = 1;
pub(super) const MAX_BATCH: usize = 16 << 10;
pub(super) const MAX_STREAMS: usize = 256;

/// Five times what 240 pictures and 400 sound frames a second give rise to.
pub(super) const EVENTS_PER_SECOND: u32 = 50_000;

/// A peer may save up its allowance for a full backlog, as after an outage.
pub(super) const BURST: usize = 128 << 10;

/// The most batches that wait to be sent: a megabyte, or more than a minute of a usual session.
const MAX_BACKLOG: usize = 64;

/// Names and scenes are cut to this many bytes.
const MAX_TEXT: usize = 256;

/// No entry is longer.
const MAX_ENTRY: usize = MAX_TEXT + 128;

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    side: Side,
    /// How many events came before this batch, sent or not. It shows gaps and repeats.
    first: u64,
    streams: Vec<StreamKey>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    /// A place in the header's list.
    stream: u8,
    /// Since the entry before, or for the first, since zero.
    nanos: i64,
    what: What,
}

fn cut_texts(what: &mut What) {
    let text = match what {
        What::Stream(OfStream::Info(described)) => described.0.name.as_mut(),
        What::Stream(OfStream::Playback(Playback::Scene(scene))) => Some(scene),
        _ => None,
    };
    text.into_iter().for_each(|text| text.truncate(text.floor_char_boundary(MAX_TEXT)));
}

fn append(value: &impl Serialize, batch: &mut Vec<u8>) {
    postcard::to_io(value, batch).expect("a vector grows as needed");
}

/// Packs one end's events into batches.
#[derive(Debug)]
pub(super) struct Outlet {
    /// That of the next batch.
    header: Header,
    batches: VecDeque<Vec<u8>>,
    /// The time of the last batch's last entry, while more may follow it.
    open_at: Option<Timestamp>,
}

impl Outlet {
    pub(super) fn new(side: Side, streams: Vec<StreamKey>) -> Self {
        Self { header: Header { side, first: 0, streams }, batches: VecDeque::new(), open_at: None }
    }

    /// Adds an event of the stream at this place in the list.
    pub(super) fn write(&mut self, stream: u8, event: &Event) {
        let has_room = self.batches.back().is_some_and(|it| it.len() + MAX_ENTRY <= MAX_BATCH);
        let previous = match self.open_at.filter(|_| has_room) {
            Some(previous) => previous,
            None if self.batches.len() == MAX_BACKLOG => return self.skip(1),
            None => {
                let mut batch = vec![VERSION];
                append(&self.header, &mut batch);
                self.batches.push_back(batch);
                Timestamp::default()
            }
        };
        let nanos = event.at.nanos().wrapping_sub(previous.nanos());
        let mut entry = Entry { stream, nanos, what: event.what.clone() };
        cut_texts(&mut entry.what);
        self.batches.back_mut().into_iter().for_each(|batch| append(&entry, batch));
        self.header.first += 1;
        self.open_at = Some(event.at);
    }

    /// Leaves a gap, which the peer counts as lost events.
    pub(super) fn skip(&mut self, events: u64) {
        self.header.first += events;
        self.open_at = None;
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
pub(super) struct Inlet {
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
    pub(super) fn new(side: Side, streams: Vec<StreamKey>) -> Self {
        let (allowance, refilled) = (0.0, Timestamp::MIN);
        Self { side, streams, host: None, expected: 0, lost: 0, allowance, refilled }
    }

    pub(super) fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    pub(super) fn read(&mut self, batch: &[u8], now: Timestamp) -> Result<Vec<Event>, ImportError> {
        let (header, mut rest): (Header, _) = match batch {
            _ if batch.len() > MAX_BATCH => return Err(ImportError::TooLarge(batch.len())),
            [VERSION, rest @ ..] => take(rest)?,
            [version, ..] => return Err(ImportError::Version(*version)),
            [] => return Err(ImportError::Malformed),
        };
        if header.side != self.side || header.streams.iter().any(|it| !self.streams.contains(it)) {
            return Err(ImportError::Misdirected);
        }
        let Some(gap) = header.first.checked_sub(self.expected) else { return Ok(Vec::new()) };
        let (mut events, mut nanos) = (Vec::new(), 0i64);
        while !rest.is_empty() {
            let entry: Entry;
            (entry, rest) = take(rest)?;
            nanos = nanos.wrapping_add(entry.nanos);
            let stream = header.streams.get(usize::from(entry.stream));
            let (&stream, what) = (stream.ok_or(ImportError::Malformed)?, self.vet(entry.what)?);
            events.push(Event { stream, side: self.side, at: Timestamp::from_nanos(nanos), what });
        }
        self.expected = header.first.saturating_add(events.len() as u64);
        self.lost += gap.min(u32::MAX.into());
        if !self.spend(events.len(), now) {
            self.lost += events.len() as u64;
            return Err(ImportError::TooFast);
        }
        Ok(events)
    }

    fn vet(&mut self, mut what: What) -> Result<What, ImportError> {
        cut_texts(&mut what);
        match &mut what {
            What::Stream(OfStream::Info(described)) => {
                let (info, host) = &mut **described;
                // Which streams share a pair of clocks is for this end to say.
                (info.session, *host) = (None, *self.host.get_or_insert(*host));
            }
            What::Stream(OfStream::Unknown(events, _)) => *events = (*events).min(u32::MAX.into()),
            What::Frame(_, OfFrame::Renumbered(_)) => return Err(ImportError::Malformed),
            _ => {}
        }
        Ok(what)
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

fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), ImportError> {
    postcard::take_from_bytes(bytes).map_err(|_| ImportError::Malformed)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{DropReason, Fact, Label, Repair, Step, StreamInfo};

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
        ];
        let bytes = [
            &[1, 0, 0, 1, 7][..],
            &[0, 10, 1, 0, 1, 1, b'v', 1, 0, 0, 0, 0, 0, 0, 1, 2],
            &[0, 1, 0, 6, 0, 19],
            &[0, 0, 0, 6, 0, 20, 1, b'x'],
            &[0, 0, 0, 1, 1, 9],
            &[0, 0, 0, 6, 2, 7, 2],
            &[0, 0, 0, 6, 3, 2, 2],
            &[0, 0, 1, 1, 3],
            &[0, 0, 1, 2, 1, b'c', 0, 0, 0, 0, 0, 0, 0, 0],
            &[0, 0, 2, 0],
        ]
        .concat();
        let (mut outlet, mut inlet) = ends();
        events.iter().for_each(|event| outlet.write(0, event));
        assert_eq!(outlet.take().unwrap(), bytes);
        assert_eq!(inlet.read(&bytes, NOW).unwrap(), events);
    }

    #[test]
    fn what_does_not_fit_the_backlog_is_counted_by_the_peer() {
        let (mut outlet, mut inlet) = ends();
        write_steps(&mut outlet, 200_000);
        let mut batches: Vec<_> = std::iter::from_fn(|| outlet.take()).collect();
        assert_eq!(batches.len(), MAX_BACKLOG);
        write_steps(&mut outlet, 1);
        batches.extend(outlet.take());
        let later = |index| NOW + Duration::from_millis(10) * index;
        let read = batches.iter().zip(0..).map(|(it, n)| inlet.read(it, later(n)).unwrap().len());
        assert_eq!(read.sum::<usize>() as u64 + inlet.take_lost(), 200_001);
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
        assert_eq!(inlet.read(&[2, 0], NOW), Err(ImportError::Version(2)));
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
