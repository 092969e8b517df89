//! Adds to a trace what a packet capture of the same session shows.
//!
//! A trace knows a stream by a hash of its keys, and a capture by its SSRC. So streams are matched
//! by their frames' ids and sizes, and the clocks by the steps that both have.

mod fit;
mod survey;

use rustc_hash::FxHashMap;
use tracing_flow::{
    Fact, Flow, Host, Mark, OfflineRecording, Record, Side, Step, StreamInfo, StreamKey, Timeline,
    Timestamp,
};

use self::fit::{WINDOW, fit, offset, pairs};
pub use self::survey::Survey;
use self::survey::{ACKED, DROPPED, FACTS, PLAYED_OUT, STEPS, Stream, UNKNOWN};

/// A capture and a trace have no stream in common.
#[derive(Debug, thiserror::Error)]
#[error(
    "no stream has the same frames in both, so they are of different sessions or times: give them one at a time"
)]
#[non_exhaustive]
pub struct Unrelated;

/// How a stream of the trace lies in the capture.
#[derive(Debug)]
struct Match {
    captured: Stream,
    /// What to add to the trace's ids. Only 8 bits of them travel.
    wraps: i64,
    /// From each of these ids of the trace on, what to add to the capture's times.
    offsets: Vec<(i64, i64)>,
    /// The steps that the trace has none of.
    lacks: [bool; STEPS.len()],
    ends: [Option<Flow>; 2],
}

/// Passes a trace's records to a recording, with the steps and facts that only a capture has.
#[derive(Debug)]
pub struct Supplement {
    matches: FxHashMap<StreamKey, Match>,
    /// The ends of the streams that the capture does not have.
    other_ends: FxHashMap<StreamKey, [Option<Flow>; 2]>,
    notes: Vec<String>,
}

impl Supplement {
    /// Finds the streams of `trace` in `capture`.
    pub fn new(trace: Survey, mut capture: Survey) -> Result<Self, Unrelated> {
        let wall_offset = capture.unix_offset.saturating_sub(trace.unix_offset);
        let (mut matches, mut notes) = (FxHashMap::default(), Vec::new());
        let name = |stream: &Stream| stream.info.name.clone().unwrap_or_default();
        for (key, traced) in trace.streams {
            let fits = capture
                .streams
                .iter()
                .zip(0..)
                .filter_map(|((_, it), place)| Some((fit(&traced, it, wall_offset)?, place)));
            let Some(((_, wraps), place)) = fits.min() else { continue };
            let (_, captured) = capture.streams.remove(place);
            let all: Vec<_> = pairs(&traced, &captured, wraps).collect();
            let offsets =
                all.chunks(WINDOW).filter_map(|it| Some((it[0].0.id, offset(it)?.0))).collect();
            let mut lacks = traced.has.map(|has| !has);
            lacks[DROPPED] = lacks[PLAYED_OUT];
            let added = (0..STEPS.len())
                .filter(|&it| lacks[it] && captured.has[it])
                .map(|it| STEPS[it].0.name());
            let added = Some(added.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty());
            let (own, other, added) =
                (name(&traced), name(&captured), added.unwrap_or("no step".into()));
            notes.push(format!(
                "{own} is {other} of the capture, which has {} of its frames and adds {added}.",
                all.len()
            ));
            matches.insert(key, Match { captured, wraps, offsets, lacks, ends: [None; 2] });
        }
        notes.extend(capture.streams.iter().map(|(_, it)| {
            format!("{} of the capture is not in the trace, and is left out.", name(it))
        }));
        if matches.is_empty() {
            Err(Unrelated)
        } else {
            Ok(Self { matches, other_ends: FxHashMap::default(), notes })
        }
    }

    /// Which stream is which, and what each gains, as sentences for a report.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether any stream takes its playout times from the capture.
    pub fn adds_playout(&self) -> bool {
        self.matches.values().any(|it| it.lacks[PLAYED_OUT] && it.captured.has[PLAYED_OUT])
    }

    /// Takes the trace's next record. `out` must be on the clock of [`Host::local`].
    pub fn pass(&mut self, record: &Record, out: &mut OfflineRecording<'_>) {
        match record {
            Record::Stream { stream, side, host, at, info } => {
                let flow = out.open(
                    *stream,
                    *side,
                    Host { pid: host.pid, ..Host::local() },
                    *at,
                    info.clone(),
                );
                self.ends(*stream)[*side as usize] = Some(flow);
            }
            Record::Playback { stream, side, at, change } => {
                self.ends(*stream)[*side as usize]
                    .inspect(|&flow| out.playback(flow, *at, change.clone()));
            }
            Record::Counter { stream, side, at, name, value } => {
                self.ends(*stream)[*side as usize]
                    .inspect(|&flow| out.counter(flow, *at, name, *value));
            }
            Record::Lost { stream, events, during } => {
                match stream.and_then(|it| self.ends(it).iter().flatten().last().copied()) {
                    Some(flow) => out.unknown(flow, during.clone(), *events),
                    None => out.lose(*events),
                }
            }
            Record::Frame(frame) => {
                out.advance(frame.begin());
                let fuller = self.matches.get_mut(&frame.stream).and_then(|it| it.fill(frame, out));
                out.timeline(fuller.as_ref().unwrap_or(frame));
            }
            _ => {}
        }
    }

    fn ends(&mut self, stream: StreamKey) -> &mut [Option<Flow>; 2] {
        match self.matches.get_mut(&stream) {
            Some(found) => &mut found.ends,
            None => self.other_ends.entry(stream).or_default(),
        }
    }
}

impl Match {
    /// `frame` with what the capture adds, if that has it.
    fn fill(&mut self, frame: &Timeline, out: &mut OfflineRecording<'_>) -> Option<Timeline> {
        let id = i64::from(u32::try_from(frame.frame?).ok()?);
        let seen = *self.captured.frame(id + self.wraps)?;
        let (_, offset) =
            *self.offsets.get(self.offsets.partition_point(|it| it.0 <= id).saturating_sub(1))?;
        let shifted = |nanos: i64| Timestamp::from_nanos(nanos).shifted(offset);
        let mut fuller = frame.clone();
        for (place, &(step, side)) in STEPS.iter().enumerate() {
            if !self.lacks[place]
                || seen.times[place] == UNKNOWN
                || (place == DROPPED && frame.drop_reason.is_some())
            {
                continue;
            }
            let at = shifted(seen.times[place]);
            self.open(frame.stream, side, at, out);
            // What the trace measured stands, so it is the capture's time that gives way.
            let measured = |later: bool| {
                let is_on_that_side = move |it: &&Mark| {
                    it.step.rank().is_some_and(|rank| (Some(rank) > step.rank()) == later)
                };
                frame.marks.iter().filter(is_on_that_side).map(|it| it.at)
            };
            let at = measured(false).fold(measured(true).fold(at, Timestamp::min), Timestamp::max);
            let mark = Mark {
                step,
                side,
                at: if place == ACKED { shifted(seen.times[place]) } else { at },
                clamped_by: Default::default(),
            };
            match step {
                Step::Acked => _ = fuller.fate.get_or_insert(mark),
                _ => fuller.marks.push(mark),
            }
            fuller.drop_reason =
                fuller.drop_reason.or(seen.drop_reason.filter(|_| place == DROPPED));
        }
        fuller.marks.sort_by_key(|mark| mark.at);
        for (fact, value) in FACTS
            .into_iter()
            .zip(seen.facts)
            .filter(|&(it, value)| value != UNKNOWN && frame.facts.get(it).is_none())
        {
            fuller.facts.set(fact, if fact == Fact::Due { shifted(value).nanos() } else { value });
        }
        // Gaps in the receiver's log matter only where playout comes from that log.
        let end = fuller.end();
        if let (true, Some(receiver)) = (self.lacks[PLAYED_OUT], self.ends[Side::Receiver as usize])
        {
            let due = self
                .captured
                .losses
                .partition_point(|(during, _)| during.start.shifted(offset) <= end);
            for (during, events) in self.captured.losses.drain(..due) {
                out.unknown(
                    receiver,
                    during.start.shifted(offset)..during.end.shifted(offset),
                    events,
                );
            }
        }
        Some(fuller)
    }

    fn open(
        &mut self,
        stream: StreamKey,
        side: Side,
        at: Timestamp,
        out: &mut OfflineRecording<'_>,
    ) {
        let playout_times = self.captured.info.playout_times.filter(|_| self.lacks[PLAYED_OUT]);
        let info = || StreamInfo { playout_times, ..StreamInfo::default() };
        self.ends[side as usize]
            .get_or_insert_with(|| out.open(stream, side, Host::local(), at, info()));
    }
}
