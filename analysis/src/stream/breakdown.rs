//! What became of a stream's frames, how long they took, and what it took to carry them.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use tracing_flow::{DropReason, Fact, Label, Outcome, Repair, Step, Timeline};

use crate::distribution::{Moments, Samples};
use crate::report::{Counter, FrameCounts, Transport};
use crate::units::{millis, rounded};
use crate::{Distribution, Spread};

/// The summary latencies, each from one step to another.
pub(crate) const LATENCIES: [(&str, Step, Step); 6] = [
    ("end_to_end", Step::Capture, Step::PlayedOut),
    ("sender_blocking", Step::Encode, Step::Enqueued),
    ("network_latency", Step::Enqueued, Step::Complete),
    ("receiver_queueing", Step::Complete, Step::Ready),
    ("application_latency", Step::Ready, Step::PlayedOut),
    ("input_to_playout", Step::Input, Step::PlayedOut),
];

/// The most counters that a stream sums up. Further ones are left out.
const MAX_COUNTERS: usize = 64;

/// A frame's summary latencies in milliseconds, in the order of [`LATENCIES`].
pub(crate) fn latencies(frame: &Timeline) -> [Option<f64>; LATENCIES.len()] {
    let mut times = [None; Step::BUILT_IN.len()];
    for mark in frame.marks.iter().chain(&frame.input) {
        mark.step.rank().into_iter().for_each(|rank| times[rank] = Some(mark.at));
    }
    LATENCIES.map(|(_, from, to)| match from {
        Step::Capture => frame.latency().map(millis),
        _ => Some(millis(times[to.rank()?]? - times[from.rank()?]?)),
    })
}

/// A fact that counts something.
pub(crate) fn amount(frame: &Timeline, fact: Fact) -> Option<u64> {
    frame.facts.get(fact)?.try_into().ok()
}

/// The sender states the total once it knows the frame's fate. Until then there are only events.
pub(crate) fn retransmitted(frame: &Timeline) -> u64 {
    amount(frame, Fact::Retransmitted).unwrap_or(0).max(frame.repaired(Repair::Retransmit).into())
}

pub(crate) fn is_key(frame: &Timeline) -> bool {
    frame.facts.get(Fact::KeyFrame).is_some_and(|key| key != 0)
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Breakdown {
    pub(crate) frames: FrameCounts,
    drop_reasons: BTreeMap<DropReason, u64>,
    pub(crate) latencies: [Samples; LATENCIES.len()],
    pub(crate) slack: Samples,
    pub(crate) clamped_marks: u64,
    uncertainty: Samples,
    transport: Transport,
    packets: Samples,
    retransmissions: Samples,
    counters: BTreeMap<Label, (Moments, f64)>,
}

impl Breakdown {
    pub(crate) fn add(&mut self, frame: &Timeline) {
        self.frames.captured += 1;
        *match frame.outcome {
            Outcome::Played => &mut self.frames.played,
            Outcome::Dropped => &mut self.frames.dropped,
            Outcome::Cancelled => &mut self.frames.cancelled,
            Outcome::Unfinished => &mut self.frames.unfinished,
        } += 1;
        if let Some(reason) = frame.drop_reason {
            *self.drop_reasons.entry(reason).or_default() += 1;
        }
        for (samples, latency) in self.latencies.iter_mut().zip(latencies(frame)) {
            latency.into_iter().for_each(|latency| samples.add(latency));
        }
        self.clamped_marks += frame.clamped() as u64;
        frame.total_uncertainty().into_iter().for_each(|it| self.uncertainty.add(millis(it)));
        self.add_transport(frame);
    }

    fn add_transport(&mut self, frame: &Timeline) {
        let (totals, resent) = (&mut self.transport, retransmitted(frame));
        let stated = |fact| amount(frame, fact).unwrap_or(0);
        for (total, more) in [
            (&mut totals.key_frames, is_key(frame).into()),
            (&mut totals.bytes, stated(Fact::Bytes)),
            (&mut totals.packets, stated(Fact::Packets)),
            (&mut totals.parity, stated(Fact::Parity)),
            (&mut totals.retransmitted, resent),
            (&mut totals.nacked, frame.repaired(Repair::Nack).into()),
            (&mut totals.recovered, frame.repaired(Repair::Recovered).into()),
            (&mut totals.repaired_frames, (resent > 0 || !frame.repairs.is_empty()).into()),
        ] {
            *total = total.saturating_add(more);
        }
        if let Some(packets) = amount(frame, Fact::Packets) {
            self.packets.add(packets as f64);
            self.retransmissions.add(resent as f64);
        }
    }

    pub(crate) fn count(&mut self, name: Label, value: f64) {
        let has_room = self.counters.len() < MAX_COUNTERS || self.counters.contains_key(&name);
        // Sums of such values stay finite, and JSON has no other numbers.
        if has_room && value.abs() < 1e100 {
            let (moments, last) = self.counters.entry(name).or_default();
            moments.add(value);
            *last = value;
        }
    }

    pub(crate) fn drop_reasons(&self) -> IndexMap<String, u64> {
        self.drop_reasons.iter().map(|(reason, count)| (reason.name().into(), *count)).collect()
    }

    pub(crate) fn latency_ms(&self) -> IndexMap<String, Distribution> {
        let named = LATENCIES.iter().zip(&self.latencies);
        named.filter_map(|(it, samples)| Some((it.0.into(), samples.distribution()?))).collect()
    }

    pub(crate) fn slack_ms(&self) -> Option<Spread> {
        self.slack.spread()
    }

    pub(crate) fn uncertainty_ms(&self) -> Option<Distribution> {
        self.uncertainty.distribution()
    }

    /// `None` unless the sender's side was recorded, as the totals would pass for zeros.
    pub(crate) fn transport(&self) -> Option<Transport> {
        let Transport { packets, retransmitted, parity, .. } = self.transport;
        (packets > 0).then(|| Transport {
            overhead: rounded((retransmitted as f64 + parity as f64) / packets as f64),
            packets_per_frame: self.packets.distribution(),
            retransmitted_per_frame: self.retransmissions.distribution(),
            ..self.transport
        })
    }

    pub(crate) fn counters(&self) -> IndexMap<String, Counter> {
        let summary = |(name, (moments, last)): (&Label, &(Moments, f64))| {
            let [min, max, last] = [moments.min, moments.max, *last].map(rounded);
            Some((name.to_string(), Counter { mean: moments.mean()?, min, max, last }))
        };
        self.counters.iter().filter_map(summary).collect()
    }
}
