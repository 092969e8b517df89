use rustc_hash::FxHashMap;

use super::Item;
use crate::perfetto::{Header, TraceWriter};
use crate::{Playback, Record, Side, StreamKey, Timestamp};

/// What a record stays in force as, until another takes its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Description(Side),
    Pause,
    Scene,
    End(Side),
    Declined,
}

/// What a file that begins in the middle of a recording must repeat, to be read alone.
#[derive(Debug, Clone, Default)]
pub(super) struct Preamble {
    /// Each record with its place in the recording.
    streams: FxHashMap<StreamKey, Vec<(State, u64, Record)>>,
    noted: u64,
}

impl Preamble {
    /// Sees an item that the next file will not have.
    pub(super) fn note(&mut self, item: &Item) {
        let record = match item {
            Item::Record(record) => record,
            Item::Over(stream) => return drop(self.streams.remove(stream)),
            _ => return,
        };
        let (stream, state) = match record {
            Record::Stream { stream, side, .. } => (stream, State::Description(*side)),
            Record::Playback { stream, side, change, .. } => match change {
                Playback::Pause | Playback::Resume => (stream, State::Pause),
                Playback::Scene(_) => (stream, State::Scene),
                Playback::End => (stream, State::End(*side)),
                Playback::Declined => (stream, State::Declined),
                _ => return,
            },
            _ => return,
        };
        let in_force = self.streams.entry(*stream).or_default();
        in_force.retain(|(known, ..)| *known != state);
        if !matches!(record, Record::Playback { change: Playback::Resume, .. }) {
            self.noted += 1;
            in_force.push((state, self.noted, record.clone()));
        }
    }

    /// A trace whose first frame begins at `start`. What it repeats is dated then too, or Perfetto
    /// would open on all the empty time since.
    pub(super) fn begin(&self, header: Header, start: Timestamp) -> TraceWriter {
        let mut writer = TraceWriter::new(header.recorder, header.unix_offset);
        let mut in_force: Vec<_> = self.streams.values().flatten().cloned().collect();
        in_force.sort_by_key(|(_, place, _)| *place);
        for (.., mut record) in in_force {
            if let Record::Stream { at, .. } | Record::Playback { at, .. } = &mut record {
                *at = start.max(*at);
            }
            writer.record(&record);
        }
        let trace_ns = start.shifted(header.unix_offset).nanos();
        writer.record(&Record::Origin { at: start, trace_ns });
        writer
    }
}
