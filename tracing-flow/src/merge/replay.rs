//! The second reading: all the traces in step, as events.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, IntoIter, SyncSender};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::survey::{Known, Offsets, Plan, Survey};
use super::{MergeError, read_file};
use crate::event::{Event, OfFrame, OfStream, What};
use crate::perfetto::read_records;
use crate::{Label, OfflineRecording, Record, Side, StreamKey, Timeline, Timestamp, TraceEnd};

/// Records pass from the reading threads in batches: this many in one from each.
const BATCHED: usize = 4096;

/// Two traces' times for one event can differ by this much, where one of them had aligned it.
const SAME_MOMENT: Duration = Duration::from_millis(2);

/// A trace that is being read.
struct Source<'a> {
    survey: &'a Survey,
    records: std::iter::Peekable<std::iter::Flatten<IntoIter<Vec<Record>>>>,
    /// How far it has come with its next record, on its own clock.
    reached: Timestamp,
    /// As in its survey, but with the shifts of the latest frames.
    streams: BTreeMap<StreamKey, Known>,
}

impl Source<'_> {
    /// `None` at its end.
    fn position(&mut self, offsets: &Offsets) -> Option<Timestamp> {
        if let next @ (Record::Frame(_) | Record::Clock { .. }) = self.records.peek()? {
            self.reached = self.reached.max(next.at());
        }
        Some(self.reached.shifted(offsets.of(self.survey.clock)?))
    }

    /// A time in this trace, on the clock of the end that it came from.
    fn own_time(&self, stream: StreamKey, side: Side, at: Timestamp) -> Option<Timestamp> {
        let known = self.streams.get(&stream)?;
        match (known.hosts[side as usize], known.shift) {
            (_, Some(shift)) => Some(at.shifted(shift[side as usize].saturating_neg())),
            (Some(host), None) if host.id != self.survey.clock.id => None,
            _ => Some(at),
        }
    }
}

pub(super) fn run(plan: &Plan, recording: OfflineRecording<'_>) -> Result<TraceEnd, MergeError> {
    let mut replay = Replay {
        recording,
        streams: &plan.streams,
        offsets: plan.offsets.clone(),
        introduced: FxHashSet::default(),
        unnumbered: FxHashSet::default(),
        latest: FxHashMap::default(),
    };
    std::thread::scope(|scope| {
        let (mut sources, mut threads) = (Vec::new(), Vec::new());
        for survey in &plan.traces {
            let (sender, batches) = mpsc::sync_channel(1);
            threads.push(scope.spawn(move || feed(survey, BATCHED / plan.traces.len(), &sender)));
            let (records, streams) =
                (batches.into_iter().flatten().peekable(), survey.streams.clone());
            sources.push(Source { survey, records, reached: survey.start, streams });
        }
        loop {
            let positions = sources.iter_mut().map(|source| source.position(&replay.offsets));
            let next = positions.zip(0..).filter_map(|(now, index)| Some((now?, index))).min();
            let Some((now, index)) = next else { break };
            replay.recording.advance(now);
            replay.take(&mut sources[index], index, now);
        }
        threads.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })?;
    replay.recording.pipeline.finish(plan.end)?;
    Ok(plan.end)
}

fn feed(survey: &Survey, len: usize, sender: &SyncSender<Vec<Record>>) -> Result<(), MergeError> {
    let mut batch = Vec::new();
    let mut take = |record| {
        batch.push(record);
        if batch.len() == len {
            _ = sender.send(std::mem::replace(&mut batch, Vec::with_capacity(len)));
        }
    };
    read_file(&survey.path, |file| read_records(file, &mut take))?;
    _ = sender.send(batch);
    Ok(())
}

/// A run of records that every trace holds in order of time.
#[derive(PartialEq, Eq, Hash)]
enum Sequence {
    Losses { recorder: u64 },
    Of(StreamKey, Side, Topic),
}

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Info,
    Clock,
    Playback(&'static str),
    Counter(Label),
}

struct Replay<'a, 'b> {
    recording: OfflineRecording<'b>,
    streams: &'a BTreeMap<StreamKey, Known>,
    offsets: Offsets,
    introduced: FxHashSet<StreamKey>,
    /// The join knows a numbered frame when it sees it again, but not these.
    unnumbered: FxHashSet<(StreamKey, i64)>,
    /// How far each sequence has been taken, and from which trace.
    latest: FxHashMap<Sequence, (Timestamp, usize)>,
}

impl Replay<'_, '_> {
    /// Takes the next record of `source`, which is the trace `index`. `None` if it adds nothing.
    fn take(&mut self, source: &mut Source<'_>, index: usize, now: Timestamp) -> Option<()> {
        let record = source.records.next()?;
        let at = record.at();
        let (stream, side, topic, what) = match record {
            Record::Origin { .. } => return None,
            Record::Frame(frame) => return self.frame(source, &frame),
            Record::Lost { stream, events, during } => {
                let offset = self.offsets.of(source.survey.clock)?;
                let during = at.shifted(offset)..during.end.shifted(offset);
                let losses = Sequence::Losses { recorder: source.survey.clock.id };
                let is_new = self.is_new(losses, at, index);
                return is_new.then(|| {
                    self.recording.pipeline.pass(Record::Lost { stream, events, during })
                });
            }
            Record::Stream { stream, side, host, info, .. } => {
                if self.introduced.insert(stream) {
                    let Known { hosts, info, .. } = self.streams.get(&stream)?;
                    self.recording.pipeline.join.introduce(stream, *hosts, info, now);
                }
                (stream, side, Topic::Info, What::info(info, host))
            }
            Record::Playback { stream, side, change, .. } => (
                stream,
                side,
                Topic::Playback(change.name()),
                What::Stream(OfStream::Playback(change)),
            ),
            Record::Counter { stream, side, name, value, .. } => {
                (stream, side, Topic::Counter(name), What::Stream(OfStream::Counter(name, value)))
            }
            Record::Clock { stream, crossing, .. } => {
                self.offsets.update(self.streams.get(&stream)?, crossing);
                let (side, what) = (crossing.from.other(), What::Crossed(crossing.sent));
                return self.notice(
                    Event { stream, side, at: crossing.arrived, what },
                    Topic::Clock,
                    index,
                );
            }
        };
        self.notice(
            Event { stream, side, at: source.own_time(stream, side, at)?, what },
            topic,
            index,
        )
    }

    fn notice(&mut self, event: Event, topic: Topic, index: usize) -> Option<()> {
        let is_new = self.is_new(Sequence::Of(event.stream, event.side, topic), event.at, index);
        is_new.then(|| self.recording.push(event))
    }

    /// Whether no other trace has given this already.
    fn is_new(&mut self, sequence: Sequence, at: Timestamp, index: usize) -> bool {
        let (latest, from) = self.latest.entry(sequence).or_insert((at, index));
        let is_new = *from == index || at > *latest + SAME_MOMENT;
        if is_new {
            (*latest, *from) = (at.max(*latest), index);
        }
        is_new
    }

    fn frame(&mut self, source: &mut Source<'_>, frame: &Timeline) -> Option<()> {
        let Timeline { stream, serial, shift, .. } = *frame;
        if frame.uncertainty.is_some() || shift != [0; 2] {
            source.streams.get_mut(&stream)?.shift = Some(shift);
        }
        if serial < 0 && !self.unnumbered.insert((stream, serial)) {
            return None;
        }
        let unshift = |side: Side, at: Timestamp| at.shifted(shift[side as usize].saturating_neg());
        // Straight to the join, so that no release comes between the events of one frame.
        for (side, at, mut what) in frame.events() {
            match &mut what {
                OfFrame::Stage(.., began) => *began = unshift(side, *began),
                OfFrame::Fact(fact, value) if fact.is_time() => {
                    *value = unshift(Side::Receiver, Timestamp::from_nanos(*value)).nanos();
                }
                _ => {}
            }
            let (at, what) = (unshift(side, at), What::Frame(serial, what));
            self.recording.pipeline.push(Event { stream, side, at, what });
        }
        Some(())
    }
}
