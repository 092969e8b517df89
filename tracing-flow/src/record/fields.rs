//! Reads the fields that [`Flow`](crate::Flow) emits back into an [`Event`].

use std::fmt::Debug;
use std::time::Duration;

use tracing::field::{Field, Visit};

use crate::event::{Event, OfFrame, OfStream, What};
use crate::timestamp::duration;
use crate::{
    DropReason, Fact, Host, Label, Playback, Repair, Side, Step, StreamInfo, StreamKey, Timestamp,
};

/// `None` for an event under our target that is no flow event.
pub(super) fn read(event: &tracing::Event<'_>) -> Option<Event> {
    let mut fields = Fields { stream: 0, side: Side::Sender, at: 0, frame: 0, what: None };
    event.record(&mut fields);
    let (stream, at) = (StreamKey(fields.stream), Timestamp::from_nanos(fields.at));
    Some(Event { stream, side: fields.side, at, what: fields.what? })
}

/// The field that says what an event is comes after the common ones, and before its details.
struct Fields {
    stream: u64,
    side: Side,
    at: i64,
    frame: i64,
    what: Option<What>,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "stream" => self.stream = value,
            "host" => {
                self.what = Some(What::info(StreamInfo::default(), Host { id: value, pid: 0 }))
            }
            "missing" => self.what = Some(What::Stream(OfStream::Unknown(value, Duration::ZERO))),
            _ => self.record_i64(field, value as i64),
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        match (field.name(), &mut self.what) {
            ("at_ns", _) => self.at = value,
            ("frame", _) => self.frame = value,
            ("sent_ns", what) => *what = Some(What::Crossed(Timestamp::from_nanos(value))),
            (_, Some(What::Frame(_, OfFrame::Fact(_, number)))) => *number = value,
            (_, Some(What::Frame(_, OfFrame::Repair(_, packets)))) => *packets = value as u32,
            (_, Some(What::Stream(OfStream::Unknown(_, span)))) => *span = duration(value),
            ("pid", Some(What::Stream(OfStream::Info(it)))) => it.1.pid = value as u32,
            (name, Some(What::Stream(OfStream::Info(it)))) => it.0.set_number(name, value),
            _ => {}
        }
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.record_i64(field, value.into());
    }

    fn record_f64(&mut self, _: &Field, value: f64) {
        if let Some(What::Stream(OfStream::Counter(_, counted))) = &mut self.what {
            *counted = value;
        }
    }

    fn record_str(&mut self, field: &Field, text: &str) {
        let of_frame = |what| What::Frame(self.frame, what);
        let playback = |change| What::Stream(OfStream::Playback(change));
        self.what = match (field.name(), &mut self.what) {
            ("side", _) => return self.side = Side::from_name(text).unwrap_or(self.side),
            ("step", _) => Some(of_frame(OfFrame::Step(Step::from_short_name(text)))),
            ("fact", _) => Fact::from_name(text).map(|it| of_frame(OfFrame::Fact(it, 0))),
            ("dropped", _) => DropReason::from_name(text).map(OfFrame::Dropped).map(of_frame),
            ("repair", _) => Repair::from_name(text).map(|it| of_frame(OfFrame::Repair(it, 0))),
            ("counter", _) => Some(What::Stream(OfStream::Counter(Label::new(text), 0.0))),
            ("playback", _) => Playback::from_name(text, None).map(playback),
            ("scene", _) => Some(playback(Playback::Scene(text.into()))),
            (name, Some(What::Stream(OfStream::Info(it)))) => return it.0.set_text(name, text),
            _ => return,
        };
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}
