use rustc_hash::FxHashMap;

use super::Item;
use crate::perfetto::{Header, TraceWriter};
use crate::{Playback, Record, Side, StreamKey, Timestamp};

/// What a record stays in force as, until another takes its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Description(Side),
    Pause,
    Scene,
    End(Side),
}

/// What a file that begins in the middle of a recording must repeat, to be read alone.
#[derive(Debug, Clone, Default)]
pub(super) struct Preamble {
    /// Each record with its place in the recording.
    streams: FxHashMap<StreamKey, Vec<(Role, u64, Record)>>,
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
        let (stream, role) = match record {
            Record::Stream { stream, side, .. } => (stream, Role::Description(*side)),
            Record::Playback { stream, side, change, .. } => match change {
                Playback::Pause | Playback::Resume => (stream, Role::Pause),
                Playback::Scene(_) => (stream, Role::Scene),
                Playback::End => (stream, Role::End(*side)),
            },
            _ => return,
        };
        let in_force = self.streams.entry(*stream).or_default();
        in_force.retain(|(known, ..)| *known != role);
        if !matches!(record, Record::Playback { change: Playback::Resume, .. }) {
            self.noted += 1;
            in_force.push((role, self.noted, record.clone()));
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
