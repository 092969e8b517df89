//! What a recording has of the steps and facts that a capture can show.

use std::ops::Range;

use tracing_flow::{
    DropReason, Fact, Observer, Overlay, Record, Side, Step, StreamInfo, StreamKey, Timestamp,
};

/// The steps that a capture can show, and the end that each belongs to.
pub(super) const STEPS: [(Step, Side); 7] = [
    (Step::Capture, Side::Sender),
    (Step::Sent, Side::Sender),
    (Step::Complete, Side::Receiver),
    (Step::DecodeEnd, Side::Receiver),
    (Step::PlayedOut, Side::Receiver),
    (Step::Dropped, Side::Receiver),
    (Step::Acked, Side::Sender),
];
pub(super) const CAPTURE: usize = 0;
pub(super) const COMPLETE: usize = 2;
pub(super) const PLAYED_OUT: usize = 4;
pub(super) const DROPPED: usize = 5;
pub(super) const ACKED: usize = 6;

pub(super) const FACTS: [Fact; 6] =
    [Fact::Bytes, Fact::Packets, Fact::KeyFrame, Fact::Retransmitted, Fact::Rtt, Fact::Due];
pub(super) const BYTES: usize = 0;
pub(super) const PACKETS: usize = 1;

/// Stands for a time or fact that is not known, in half the room of an `Option`.
pub(super) const UNKNOWN: i64 = i64::MIN;

#[derive(Debug, Clone, Copy)]
pub(super) struct Frame {
    pub(super) id: i64,
    pub(super) times: [i64; STEPS.len()],
    pub(super) facts: [i64; FACTS.len()],
    pub(super) drop_reason: Option<DropReason>,
}

#[derive(Debug, Default)]
pub(super) struct Stream {
    pub(super) info: StreamInfo,
    /// By id.
    pub(super) frames: Vec<Frame>,
    /// Which of the steps any frame has.
    pub(super) has: [bool; STEPS.len()],
    /// When events were lost, and how many.
    pub(super) losses: Vec<(Range<Timestamp>, u64)>,
}

/// Observes a recording, and keeps 120 bytes of each frame for a [`Supplement`](super::Supplement).
#[derive(Debug, Default)]
pub struct Survey {
    /// In the order of their first records.
    pub(super) streams: Vec<(StreamKey, Stream)>,
    pub(super) unix_offset: i64,
}

impl Survey {
    /// What to add to the recording's times for those that Perfetto shows.
    pub fn unix_offset(&self) -> i64 {
        self.unix_offset
    }

    fn stream(&mut self, key: StreamKey) -> &mut Stream {
        let place = self.streams.iter().rposition(|it| it.0 == key).unwrap_or_else(|| {
            self.streams.push((key, Stream::default()));
            self.streams.len() - 1
        });
        &mut self.streams[place].1
    }
}

impl Observer for Survey {
    fn observe(&mut self, record: &Record, _: &mut Vec<Overlay>) {
        match record {
            Record::Origin { at, trace_ns } => {
                self.unix_offset = trace_ns.saturating_sub(at.nanos())
            }
            Record::Stream { stream, info, .. } => self.stream(*stream).info = info.clone(),
            Record::Lost { stream: Some(stream), events, during } => {
                self.stream(*stream).losses.push((during.clone(), *events))
            }
            Record::Frame(frame) => {
                let Some(id) = frame.frame.and_then(|id| u32::try_from(id).ok()) else { return };
                let marks = || frame.marks.iter().chain(&frame.fate);
                let times = STEPS.map(|(step, _)| {
                    marks().find(|it| it.step == step).map_or(UNKNOWN, |it| it.at.nanos())
                });
                let facts = FACTS.map(|fact| frame.facts.get(fact).unwrap_or(UNKNOWN));
                let stream = self.stream(frame.stream);
                stream.has = std::array::from_fn(|step| stream.has[step] || times[step] != UNKNOWN);
                stream.frames.push(Frame {
                    id: id.into(),
                    times,
                    facts,
                    drop_reason: frame.drop_reason,
                });
            }
            _ => {}
        }
    }

    fn finish(&mut self, _: &mut Vec<Overlay>) {
        self.streams.iter_mut().for_each(|(_, stream)| stream.frames.sort_by_key(|frame| frame.id));
    }
}

impl Stream {
    pub(super) fn frame(&self, id: i64) -> Option<&Frame> {
        self.frames
            .binary_search_by_key(&id, |frame| frame.id)
            .ok()
            .map(|place| &self.frames[place])
    }

    pub(super) fn ids(&self) -> Option<(i64, i64)> {
        Some((self.frames.first()?.id, self.frames.last()?.id))
    }
}
