//! Gives a recording the events of frames, in order of time.

use super::identity::{Identities, Sighting};
use super::meanings::{Meanings, Name, Said};
use super::sorter::{Entry, Sorter};
use crate::{
    Fact, Flow, Host, OfflineRecording, ReadError, Side, Step, StreamInfo, StreamKey, Timestamp,
};

fn sighting<'a>(entry: &Entry, meanings: &'a Meanings) -> Option<(Sighting, &'a Name)> {
    let ((named, name), stream) = (meanings.name(entry)?, meanings.get(entry).stream);
    Some((
        Sighting { stream, id: entry.id?, step: named.step, name, during: entry.at..entry.end },
        named,
    ))
}

/// The end of a Cast stream that marks `step`, if it is one of Cast's.
pub(super) fn side_of_step(step: Step) -> Option<Side> {
    let is_senders =
        step.rank()? < Step::Complete.rank()? || matches!(step, Step::Acked | Step::Cancelled);
    (step != Step::Dropped).then_some(if is_senders { Side::Sender } else { Side::Receiver })
}

/// Follows the ids, so that they can be checked before any figure is made of them.
pub(super) fn survey(entries: &mut Sorter, meanings: &Meanings) -> Result<Identities, ReadError> {
    let mut identities = Identities::default();
    entries
        .for_each(|entry| _ = sighting(&entry, meanings).map(|(it, _)| identities.identify(&it)))?;
    Ok(identities)
}

/// With `two_ends`, a step with no category is put at the end that marks it.
pub(super) fn run(
    mut entries: Sorter,
    meanings: &Meanings,
    two_ends: bool,
    out: &mut OfflineRecording<'_>,
) -> Result<(), ReadError> {
    let ends = vec![[None; 2]; meanings.streams.len().max(1)];
    let mut replay = Replay { out, meanings, two_ends, identities: Identities::default(), ends };
    // A Perfetto trace has no negative times.
    let mut lift = None;
    entries.for_each(|entry| {
        let lift = *lift.get_or_insert(entry.at.nanos().min(0).saturating_neg());
        replay.take(&Entry { at: entry.at.shifted(lift), end: entry.end.shifted(lift), ..entry });
    })
}

struct Replay<'a, 'b> {
    out: &'a mut OfflineRecording<'b>,
    meanings: &'a Meanings,
    two_ends: bool,
    identities: Identities,
    /// Those that are open, by stream and side.
    ends: Vec<[Option<Flow>; 2]>,
}

impl Replay<'_, '_> {
    fn take(&mut self, entry: &Entry) {
        let (meaning, at) = (self.meanings.get(entry), entry.at);
        self.out.advance(at);
        let side = meaning.side.unwrap_or(Side::Receiver);
        match meaning.said {
            Said::Named { reason, key_frame, .. } => {
                let Some((event, name)) = sighting(entry, self.meanings) else { return };
                let ((stream, serial), is_first) = self.identities.identify(&event);
                let by_step = side_of_step(name.step).filter(|_| self.two_ends);
                let frame = self
                    .end(stream, meaning.side.or(by_step).unwrap_or(side), at)
                    .frame(serial as u64);
                // A small flow id is most likely the pipeline's own number for the frame.
                let is_small = is_first && u32::try_from(event.id).is_ok();
                entry
                    .number
                    .or(is_small.then_some(event.id))
                    .inspect(|&it| self.out.renumber(frame, it));
                key_frame.inspect(|&it| self.out.fact(frame, Fact::KeyFrame, it.into(), at));
                let stage = name.stage.as_ref().filter(|_| entry.end > at);
                stage.inspect(|(name, role)| self.out.stage(frame, name, *role, event.during));
                match (name.repair, name.step, reason) {
                    (Some(repair), ..) => self.out.repair(frame, repair, 1, at),
                    (_, Step::Dropped, Some(reason)) => self.out.dropped(frame, reason, at),
                    (_, step, _) if stage.is_none() || step == Step::Capture => {
                        self.out.step(frame, step, at)
                    }
                    _ => {}
                }
            }
            Said::Info(ref info) => {
                let flow = self.end(meaning.stream.unwrap_or(0), side, at);
                self.out.describe(flow, at, info.clone());
            }
            Said::Playback(ref change) => {
                for stream in meaning.stream.map_or(0..self.ends.len(), |it| it..it + 1) {
                    let flow = self.end(stream, side, at);
                    self.out.playback(flow, at, change.clone());
                }
            }
            Said::Loss => self.out.lose(1),
            Said::Nothing => {}
        }
    }

    fn end(&mut self, stream: usize, side: Side, at: Timestamp) -> Flow {
        let is_first = self.ends[stream].iter().all(Option::is_none);
        *self.ends[stream][side as usize].get_or_insert_with(|| {
            let named = self
                .meanings
                .streams
                .get(stream)
                .cloned()
                .unwrap_or_else(|| StreamInfo::video("video"));
            // What `Stream.Info` has said since must stand.
            let info = StreamInfo {
                session: Some(0),
                ..if is_first { named } else { StreamInfo::default() }
            };
            self.out.open(StreamKey(stream as u64), side, Host::local(), at, info)
        })
    }
}
