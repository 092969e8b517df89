use std::fmt::Display;
use std::io::Write;

use super::names::{
    ANNOTATION_IIDS, FRAME_IID, STREAM_IID, STREAM_NAME_IID, outcome_iid, stage_iid, step_iid,
};
use crate::perfetto::proto::{annotation, event, packet};
use crate::perfetto::wire::Put;
use crate::{Annotation, Outcome, Side, Step, Value};

/// An event at the end of the buffer, which is whole once it is [`put`](Self::put).
#[must_use]
pub(super) struct EventBuilder<'a> {
    bytes: &'a mut Vec<u8>,
    packet: usize,
    event: usize,
}

impl<'a> EventBuilder<'a> {
    /// Begins the event of the packet that was opened at `packet`.
    #[inline(always)]
    pub(super) fn new(bytes: &'a mut Vec<u8>, packet: usize, kind: i32) -> Self {
        let event = bytes.open(packet::EVENT);
        bytes.number(event::KIND, kind as u64);
        Self { bytes, packet, event }
    }

    #[inline(always)]
    pub(super) fn put(self) {
        self.bytes.close(self.event);
        self.bytes.close(self.packet);
    }

    pub(super) fn named(self, name: impl Display) -> Self {
        self.bytes
            .nested(event::NAME, |it| write!(it, "{name}").expect("a vector grows as needed"));
        self
    }

    #[inline(always)]
    pub(super) fn step(self, step: &Step) -> Self {
        match step_iid(step) {
            0 => self.named(format_args!("Frame.{}", step.short_name())),
            iid => self.with(event::NAME_IID, iid),
        }
    }

    #[inline(always)]
    pub(super) fn stage(self, step: &Step) -> Self {
        match stage_iid(step) {
            0 => self.named(step.short_name()),
            iid => self.with(event::NAME_IID, iid),
        }
    }

    #[inline(always)]
    pub(super) fn side(self, side: Side) -> Self {
        self.with(event::CATEGORY_IID, side as u64 + 1)
    }

    /// A counter's value. Small whole numbers take fewer bytes as such.
    pub(super) fn value(self, value: f64) -> Self {
        if f64::from(value as u32) == value {
            return self.with(event::WHOLE_COUNTER, value as u64);
        }
        self.bytes.fixed(event::COUNTER, value.to_bits());
        self
    }

    /// Continues the flow `id`, or if `ends`, ends it.
    #[inline(always)]
    pub(super) fn flow(self, id: Option<u64>, ends: bool) -> Self {
        match id {
            Some(id) if ends => self.bytes.fixed(event::ENDED_FLOW, id),
            Some(id) => self.bytes.fixed(event::FLOW, id),
            None => {}
        }
        self
    }

    #[inline(always)]
    pub(super) fn stream(self) -> Self {
        self.interned(STREAM_IID, |it| it.number(annotation::TEXT_IID, STREAM_NAME_IID))
    }

    #[inline(always)]
    pub(super) fn frame(self, id: Option<u64>) -> Self {
        match id {
            Some(id) => self.interned(FRAME_IID, |it| it.number(annotation::INT, id)),
            None => self,
        }
    }

    pub(super) fn outcome(self, outcome: Outcome) -> Self {
        self.annotate("outcome", |it| it.number(annotation::TEXT_IID, outcome_iid(outcome)))
    }

    #[inline(always)]
    pub(super) fn number(self, name: &str, value: impl Into<Option<i64>>) -> Self {
        match value.into() {
            Some(value) => self.annotate(name, |it| it.number(annotation::INT, value as u64)),
            None => self,
        }
    }

    #[inline(always)]
    pub(super) fn text(self, name: &str, value: Option<&str>) -> Self {
        match value {
            Some(text) => self.annotate(name, |it| put_text(it, annotation::TEXT, text)),
            None => self,
        }
    }

    pub(super) fn annotations(self, annotations: &[Annotation]) -> Self {
        annotations.iter().fold(self, |event, (name, value)| match value {
            Value::Int(number) => event.number(name, *number),
            Value::Float(it) => {
                event.annotate(name, |out| out.fixed(annotation::DOUBLE, it.to_bits()))
            }
            Value::Text(text) => event.text(name, Some(text)),
        })
    }

    #[inline(always)]
    fn with(self, field: u32, number: u64) -> Self {
        self.bytes.number(field, number);
        self
    }

    #[inline(always)]
    fn interned(self, name_iid: u64, value: impl FnOnce(&mut Vec<u8>)) -> Self {
        self.bytes.nested(event::ANNOTATION, |it| {
            it.number(annotation::NAME_IID, name_iid);
            value(it);
        });
        self
    }

    fn annotate(self, name: &str, value: impl FnOnce(&mut Vec<u8>)) -> Self {
        if let Some(&iid) = ANNOTATION_IIDS.get(name) {
            return self.interned(iid, value);
        }
        self.bytes.nested(event::ANNOTATION, |it| {
            put_text(it, annotation::NAME, name);
            value(it);
        });
        self
    }
}

fn put_text(bytes: &mut Vec<u8>, field: u32, text: &str) {
    bytes.nested(field, |it| it.extend_from_slice(text.as_bytes()));
}
