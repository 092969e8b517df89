//! The first reading: what each trace holds, and how they fit together.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::{MAX_TRACES, MergeError, read_file};
use crate::perfetto::{Header, read_records};
use crate::{Crossing, Host, ReadError, Record, Side, StreamInfo, StreamKey, Timestamp, TraceEnd};

/// What is known of a stream.
#[derive(Debug, Clone, Default)]
pub(super) struct Known {
    pub(super) hosts: [Option<Host>; 2],
    pub(super) info: StreamInfo,
    /// By how much one trace moved each side's times at first, if it aligned them.
    pub(super) shift: Option<[i64; 2]>,
    crossing: Option<Crossing>,
}

impl Known {
    fn has_end_on(&self, host: Host) -> bool {
        self.hosts.iter().flatten().any(|end| end.id == host.id)
    }
}

/// What one trace holds.
#[derive(Debug)]
pub(super) struct Survey {
    pub(super) path: PathBuf,
    pub(super) header: Header,
    /// Whose clock its times are on.
    pub(super) clock: Host,
    pub(super) start: Timestamp,
    pub(super) streams: BTreeMap<StreamKey, Known>,
    end: TraceEnd,
    frames: u64,
}

impl Survey {
    fn of(path: &Path) -> Result<Self, MergeError> {
        let (mut streams, mut start, mut frames) = (BTreeMap::<_, Known>::new(), None, 0);
        let mut note = |record: Record| {
            start.get_or_insert(record.at());
            match record {
                Record::Stream { stream, side, host, info, .. } => {
                    let known = streams.entry(stream).or_default();
                    (known.hosts[side as usize], known.info) = (Some(host), info);
                }
                Record::Clock { stream, crossing, .. } => {
                    streams.entry(stream).or_default().crossing.get_or_insert(crossing);
                }
                Record::Frame(frame) => {
                    frames += 1;
                    if frame.uncertainty.is_some() || frame.shift != [0; 2] {
                        streams.entry(frame.stream).or_default().shift.get_or_insert(frame.shift);
                    }
                }
                _ => {}
            }
        };
        let (end, header) = read_file(path, |file| read_records(file, &mut note))?;
        let header = header.ok_or_else(|| MergeError::Foreign(path.into()))?;
        // A recorder that is no end of its streams keeps the sender's time.
        let is_an_end = streams.values().any(|known| known.has_end_on(header.recorder));
        let first_end = streams.values().find_map(|known| known.hosts[0].or(known.hosts[1]));
        let clock = first_end.filter(|_| !is_an_end).unwrap_or(header.recorder);
        let start = start.unwrap_or_default();
        Ok(Self { path: path.into(), header, clock, start, streams, end, frames })
    }

    /// Whether it has another host than `streams` do for the receiver of one of them.
    fn contradicts(&self, streams: &BTreeMap<StreamKey, Known>) -> bool {
        let receiver = |known: &Known| known.hosts[Side::Receiver as usize].map(|host| host.id);
        let differs =
            |(key, own)| receiver(own).is_some_and(|it| Some(it) != receiver(&streams[key]));
        self.streams.iter().any(differs)
    }

    fn is_related_to(&self, other: &Self) -> bool {
        self.header == other.header || self.streams.keys().any(|it| other.streams.contains_key(it))
    }
}

/// How the traces fit together.
#[derive(Debug)]
pub(super) struct Plan {
    /// In an order that does not depend on the caller's. The result is on the first one's clock.
    pub(super) traces: Vec<Survey>,
    pub(super) streams: BTreeMap<StreamKey, Known>,
    pub(super) offsets: Offsets,
    pub(super) end: TraceEnd,
}

impl Plan {
    pub(super) fn make(paths: &[impl AsRef<Path>]) -> Result<Self, MergeError> {
        if !(1..=MAX_TRACES).contains(&paths.len()) {
            return Err(MergeError::Count(paths.len()));
        }
        let mut traces = std::thread::scope(|scope| {
            let paths = paths.iter().map(AsRef::as_ref);
            let threads: Vec<_> = paths.map(|path| scope.spawn(move || Survey::of(path))).collect();
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).collect::<Result<Vec<_>, _>>()
        })?;
        let is_cut = traces.iter().any(|trace| trace.end == TraceEnd::CutShort);
        if traces.iter().all(|trace| trace.frames == 0) {
            let source = if is_cut { ReadError::CutBeforeFrames } else { ReadError::NoFrames };
            return Err(MergeError::Read { path: traces.swap_remove(0).path, source });
        }
        // One that was cut short before it named a stream has nothing to add.
        traces.retain(|trace| trace.end == TraceEnd::Complete || !trace.streams.is_empty());

        // The best clock is that of the host with the most streams, and then a receiver's.
        let ends = gather(&traces);
        traces.sort_by_cached_key(|trace| {
            let on_it = ends.values().filter(|known| known.has_end_on(trace.clock));
            let receives =
                on_it.clone().any(|it| it.hosts[1].is_some_and(|it| it.id == trace.clock.id));
            let Survey { clock, start, frames, header, .. } = *trace;
            (
                Reverse((on_it.count(), receives)),
                clock.id,
                start,
                Reverse(frames),
                header.unix_offset,
            )
        });
        let pair = |other: &Survey| (traces[0].path.clone(), other.path.clone());
        if let Some((first, other)) = find_unrelated(&traces).map(pair) {
            return Err(MergeError::Unrelated(first, other));
        }
        let streams = gather(&traces);
        if traces.iter().any(|trace| trace.contradicts(&streams)) {
            return Err(MergeError::TwoAccounts);
        }
        let offsets = Offsets::find(traces[0].clock, &streams);
        if let Some((first, other)) =
            traces.iter().find(|it| offsets.of(it.clock).is_none()).map(pair)
        {
            return Err(MergeError::NoClockSamples(first, other));
        }
        let end = if is_cut { TraceEnd::CutShort } else { TraceEnd::Complete };
        Ok(Self { traces, streams, offsets, end })
    }
}

/// What the traces together know of each stream. The earlier in the list prevails.
fn gather(traces: &[Survey]) -> BTreeMap<StreamKey, Known> {
    let mut streams = BTreeMap::<_, Known>::new();
    for (key, more) in traces.iter().flat_map(|trace| &trace.streams) {
        let known = streams.entry(*key).or_default();
        known.hosts = [0, 1].map(|side| known.hosts[side].or(more.hosts[side]));
        known.info = std::mem::take(&mut known.info).or(more.info.clone());
        known.crossing = known.crossing.or(more.crossing);
    }
    streams
}

/// A trace that no chain of shared streams ties to the first.
fn find_unrelated(traces: &[Survey]) -> Option<&Survey> {
    let mut apart: Vec<_> = traces[1..].iter().collect();
    let mut reached = vec![&traces[0]];
    while let Some(trace) = reached.pop() {
        reached.extend(apart.extract_if(.., |other| trace.is_related_to(other)));
    }
    apart.first().copied()
}

/// Roughly what to add to each host's times for the reference's: to within a path's delay. That
/// is enough to read the traces in step, and the join does the true alignment.
#[derive(Debug, Clone)]
pub(super) struct Offsets {
    reference: u64,
    by_host: FxHashMap<u64, i64>,
}

impl Offsets {
    fn find(reference: Host, streams: &BTreeMap<StreamKey, Known>) -> Self {
        let by_host = [(reference.id, 0)].into_iter().collect();
        let mut offsets = Self { reference: reference.id, by_host };
        loop {
            let before = offsets.by_host.len();
            for known in streams.values() {
                if let Some((host, offset)) = known.crossing.and_then(|it| offsets.infer(known, it))
                {
                    offsets.by_host.entry(host).or_insert(offset);
                }
            }
            if offsets.by_host.len() == before {
                return offsets;
            }
        }
    }

    pub(super) fn of(&self, host: Host) -> Option<i64> {
        self.by_host.get(&host.id).copied()
    }

    /// Follows the drift between the reference and the other end of a stream.
    pub(super) fn update(&mut self, stream: &Known, crossing: Crossing) {
        let is_direct = stream.hosts.iter().flatten().any(|host| host.id == self.reference);
        if let Some((host, offset)) = self.infer(stream, crossing).filter(|_| is_direct) {
            self.by_host.insert(host, offset);
        }
    }

    /// One end's offset, from a crossing and the other end's.
    fn infer(&self, stream: &Known, crossing: Crossing) -> Option<(u64, i64)> {
        let host = |side: Side| stream.hosts[side as usize];
        let (from, to) = (host(crossing.from)?, host(crossing.from.other())?);
        let lead = crossing.arrived.nanos_since(crossing.sent);
        let found = match self.of(from) {
            Some(offset) if to.id != self.reference => (to.id, offset.saturating_sub(lead)),
            _ => (from.id, self.of(to)?.saturating_add(lead)),
        };
        (found.0 != self.reference).then_some(found)
    }
}
