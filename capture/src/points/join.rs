//! Joins what two points of capture saw, frame by frame.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter::Peekable;

use castflow_wire::{FrameId, Ssrc};
use tracing_flow::{Repair, Timestamp};

use crate::Playout;
use crate::stream::{Description, Finished, Outcome, SlewedOffset};
use crate::streams::Found;

/// A frame stops waiting for the other point once this many of its stream are behind it.
const MAX_WAITING: usize = 8192;

type Source<'a> = Box<dyn Iterator<Item = Found> + 'a>;

/// The frames of two points, in order and each once. Their shared streams get the first one's clock.
pub(super) struct Join<'a> {
    sources: [Peekable<Source<'a>>; 2],
    shared: BTreeMap<Ssrc, Shared>,
    joined: VecDeque<Found>,
}

impl<'a> Join<'a> {
    pub(super) fn new(sources: [Source<'a>; 2], shared: &BTreeSet<Ssrc>) -> Self {
        let shared = shared.iter().map(|&ssrc| (ssrc, Shared::default())).collect();
        Self { sources: sources.map(Iterator::peekable), shared, joined: VecDeque::new() }
    }

    /// The source that a frame waits for, or else the one that is behind.
    fn next_source(&mut self) -> Option<usize> {
        let times = self.sources.each_mut().map(|source| {
            source.peek().map(|found| match found {
                Found::Frame(_, frame) => frame.seen.first_seen,
                Found::End(_, heard) => *heard,
            })
        });
        let waiting = |point: usize| self.shared.values().map(|it| it.waiting[point].len()).sum();
        let live = (0..2).filter_map(|point| Some((waiting(point), times[point]?, point)));
        live.min().map(|(_, _, point): (usize, _, _)| point)
    }
}

impl Iterator for Join<'_> {
    type Item = Found;

    fn next(&mut self) -> Option<Found> {
        while self.joined.is_empty() {
            let Some(point) = self.next_source() else {
                let (_, mut stream) = self.shared.pop_first()?;
                stream.ended = stream.ended.map(|it| it.or(Some(Timestamp::MIN)));
                stream.release(&mut self.joined);
                continue;
            };
            let found = self.sources[point].next()?;
            let (Found::Frame(description, _) | Found::End(description, _)) = found;
            let Some(stream) = self.shared.get_mut(&description.ssrc) else { return Some(found) };
            stream.descriptions[point] = Some(description);
            match found {
                Found::Frame(_, frame) => {
                    stream.ended[point] = None;
                    stream.waiting[point].push_back(frame);
                }
                Found::End(_, heard) => stream.ended[point] = Some(heard),
            }
            stream.release(&mut self.joined);
        }
        self.joined.pop_front()
    }
}

/// A stream that both points saw.
#[derive(Default)]
struct Shared {
    descriptions: [Option<Description>; 2],
    /// Settled with the first frame that is released.
    joined: Option<Description>,
    waiting: [VecDeque<Finished>; 2],
    /// When each point last heard it, once it has no more of it.
    ended: [Option<Timestamp>; 2],
    /// What to add to the second point's times for the first's.
    offset: (SlewedOffset, i64),
    /// What to add to each point's ids, which may be whole wraps apart.
    wraps: [Option<i64>; 2],
    latest: Option<FrameId>,
}

impl Shared {
    fn release(&mut self, out: &mut VecDeque<Found>) {
        while let Some(frame) = self.next_frame() {
            out.extend(self.joined.map(|description| Found::Frame(description, frame)));
        }
        if let [Some(first), Some(second)] = self.ended {
            let heard = first.max(second.shifted(self.offset.1));
            out.extend(self.joined.map(|description| Found::End(description, heard)));
            *self = Self::default();
        }
    }

    fn next_frame(&mut self) -> Option<Finished> {
        let alone = |point: usize| {
            self.ended[1 - point].is_some() || self.waiting[point].len() > MAX_WAITING
        };
        let takes = match self.waiting.each_ref().map(VecDeque::front) {
            [Some(first), Some(second)] => {
                let ahead = second.seen.time.low_bits().wrapping_sub(first.seen.time.low_bits());
                if let Some(offset) = offset(first, second, ahead == 0)
                    && (ahead == 0 || self.latest.is_none())
                {
                    self.offset.1 = self.offset.0.follow(offset);
                }
                [ahead as i32 >= 0, ahead as i32 <= 0]
            }
            [Some(_), None] if alone(0) => [true, false],
            [None, Some(_)] if alone(1) => [false, true],
            _ => return None,
        };
        let [first, mut second] = [0, 1].map(|point| takes[point].then(|| self.take(point))?);
        if let Some(second) = &mut second {
            second.shift(self.offset.1);
            second.from_receiver_clock =
                second.from_receiver_clock.map(|it| it.saturating_add(self.offset.1));
        }
        match (first, second) {
            (Some(first), Some(second))
                if second.to_receiver.is_some_and(|it| Some(it) < first.to_receiver) =>
            {
                Some(combine(second, first))
            }
            (Some(first), Some(second)) => Some(combine(first, second)),
            (first, second) => first.or(second),
        }
    }

    /// The oldest frame of `point`, with the id that it has in the joined stream.
    fn take(&mut self, point: usize) -> Option<Finished> {
        let (mut frame, own) = (self.waiting[point].pop_front()?, self.descriptions[point]?);
        let mut playouts = self.descriptions.iter().flatten().map(|it| it.playout);
        let playout = playouts.find(|&it| it != Playout::Unknown).unwrap_or(own.playout);
        self.joined.get_or_insert(Description { playout, ..own });
        let id = frame.seen.id;
        let nearest = self.latest.map_or(id, |latest| latest.nearest(id.low_byte()));
        frame.seen.id = id + *self.wraps[point].get_or_insert(nearest - id);
        self.latest = Some(frame.seen.id);
        Some(frame)
    }
}

/// What to add to the second point's times for the first's. Each has aligned its clock with the
/// receiver's, by reports and their echoes. Failing that, both know when one frame was captured.
fn offset(first: &Finished, second: &Finished, is_same_frame: bool) -> Option<i64> {
    let by_receiver = first.from_receiver_clock.zip(second.from_receiver_clock);
    let by_capture = first.captured.zip(second.captured).filter(|_| is_same_frame);
    by_receiver.map(|(a, b)| a.saturating_sub(b)).or(by_capture.map(|(a, b)| a.nanos_since(b)))
}

/// Takes the sender's part from the point nearer the sender, and the rest from the other.
fn combine(mut frame: Finished, upstream: Finished) -> Finished {
    frame.captured = upstream.captured.or(frame.captured);
    frame.sent = upstream.sent.or(frame.sent);
    frame.complete = frame.complete.or(upstream.complete);
    frame.decoded = frame.decoded.or(upstream.decoded);
    frame.round_trip = upstream.round_trip.or(frame.round_trip);
    if matches!(frame.outcome, Outcome::Unknown) {
        frame.outcome = upstream.outcome;
    }
    let (seen, sent) = (&mut frame.seen, upstream.seen);
    seen.acked = sent.acked.or(seen.acked);
    seen.header = seen.header.or(sent.header);
    seen.bytes = seen.bytes.max(sent.bytes);
    seen.parity = seen.parity.max(sent.parity);
    seen.repairs.retain(|(repair, ..)| *repair == Repair::Nack);
    seen.repairs.extend(sent.repairs.into_iter().filter(|(repair, ..)| *repair != Repair::Nack));
    frame.clamp();
    frame
}
