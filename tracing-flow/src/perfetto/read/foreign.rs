//! The track events of a trace that another program wrote, as events of no one format.

use super::ReadError;
use super::sequences::Seen;
use crate::Timestamp;
use crate::foreign::{Event, ForeignTrace, Phase};
use crate::perfetto::proto;

pub(super) fn take(trace: &mut ForeignTrace, seen: &Seen<'_>) -> Result<(), ReadError> {
    let at = seen.nanos.map(Timestamp::from_nanos);
    if seen.follows_loss {
        trace.lose(at)?;
    }
    let Some(at) = at else { return Ok(()) };
    let arguments: Vec<_> = seen.arguments().collect();
    let [flow, second_flow] = seen.event.flows;
    let (name, category, track) = (seen.name(), seen.category(), seen.track_or_sequence());
    let event =
        Event { at, phase: Phase::Instant, name, category, track, flow, arguments: &arguments };
    let legacy = seen.event.legacy();
    let bound = Event { flow: flow.or(legacy.and_then(|it| it.bind_id)), ..event };
    let event = match seen.event.kind {
        proto::INSTANT => Some(bound),
        proto::SLICE_BEGIN => Some(Event { phase: Phase::Begin, ..bound }),
        proto::SLICE_END => Some(Event { phase: Phase::End, ..bound }),
        _ => legacy.and_then(|legacy| event.with_legacy(legacy)),
    };
    let second =
        event.zip(second_flow).map(|(it, id)| Event { phase: Phase::Flow, flow: Some(id), ..it });
    event.iter().chain(&second).try_for_each(|event| trace.take(event))
}
