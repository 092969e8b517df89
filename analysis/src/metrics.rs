//! Live figures for a fleet, through the `metrics` facade.

use ::metrics::{Label, counter, gauge, histogram};
use tracing_flow::{Fact, Record, Repair, StreamKey};

use crate::FrameRecord;
use crate::stream::breakdown::{LATENCIES, amount, latencies, retransmitted};
use crate::units::seconds;

/// A recording numbers streams that share a name. A label must not, or every session would add
/// series to the fleet's store.
fn stream_label(name: &str) -> Label {
    Label::new("stream", crate::streams::unnumbered(name).to_owned())
}

pub(crate) fn publish_frame(record: &FrameRecord) {
    let (stream, frame) = (stream_label(&record.stream), &record.timeline);
    let labels =
        |key: &'static str, value: &str| vec![stream.clone(), Label::new(key, value.to_owned())];
    counter!("castflow_frames_total", labels("outcome", frame.outcome.name())).increment(1);
    for ((name, ..), millis) in LATENCIES.iter().zip(latencies(frame)) {
        if let Some(millis) = millis {
            histogram!("castflow_latency_seconds", labels("latency", name)).record(millis / 1e3);
        }
    }
    for stage in frame.stages() {
        histogram!("castflow_stage_seconds", labels("stage", stage.name))
            .record(seconds(stage.duration));
    }
    if let (Some(cause), Some(delay)) = (&record.cause, record.frames_delay) {
        counter!("castflow_delayed_presentations_total", labels("cause", cause)).increment(1);
        // The facade's counters hold whole numbers.
        let micros = delay.as_micros() as u64;
        counter!("castflow_frames_delay_microseconds_total", labels("cause", cause))
            .increment(micros);
    }
    if let Some(first) = amount(frame, Fact::Packets) {
        for (role, packets) in [
            ("first", first),
            ("retransmitted", retransmitted(frame)),
            ("parity", amount(frame, Fact::Parity).unwrap_or(0)),
            ("recovered", frame.repaired(Repair::Recovered).into()),
        ] {
            counter!("castflow_packets_total", labels("role", role)).increment(packets);
        }
    }
}

/// Publishes what a record says that is not about a frame.
pub(crate) fn publish_other<'a>(record: &Record, name_of: impl Fn(&StreamKey) -> Option<&'a str>) {
    match record {
        Record::Lost { events, .. } => counter!("castflow_lost_events_total").increment(*events),
        Record::Counter { stream, name, value, .. } => {
            if let Some(stream) = name_of(stream) {
                gauge!(format!("castflow_{}", &**name), vec![stream_label(stream)]).set(*value);
            }
        }
        _ => {}
    }
}
