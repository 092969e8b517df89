use std::fmt::Display;
use std::io::Write;

use super::names::{
    ANNOTATION_IIDS, FRAME_IID, STREAM_IID, STREAM_NAME_IID, outcome_iid, stage_iid, step_iid,
};
use crate::perfetto::proto::{annotation, event, packet};
use crate::perfetto::wire::{Short, append_nested, close};
use crate::{Annotation, Outcome, Side, Step, Value};

/// An event at the end of the buffer, which is whole once it is [`put`](Self::put).
#[must_use]
pub(super) struct EventBuilder<'a> {
    bytes: &'a mut Vec<u8>,
    packet: usize,
    event: usize,
}

impl<'a> EventBuilder<'a> {
    /// Gives the packet that was opened at `packet` its `last` fields, and begins its event.
    #[inline(always)]
    pub(super) fn new(bytes: &'a mut Vec<u8>, packet: usize, last: Short, kind: i32) -> Self {
        let opening =
            Short::opening(packet::EVENT, 0).then(Short::number(event::KIND, kind as u64));
        last.then(opening).append_to(bytes);
        Self { event: bytes.len() - 2, bytes, packet }
    }

    #[inline(always)]
    pub(super) fn put(self) {
        close(self.bytes, self.event);
        close(self.bytes, self.packet);
    }

    pub(super) fn named(self, name: impl Display) -> Self {
        append_nested(self.bytes, event::NAME, |it| {
            write!(it, "{name}").expect("a vector grows as needed")
        });
        self
    }

    #[inline(always)]
    pub(super) fn step(self, step: &Step) -> Self {
        match step_iid(step) {
            0 => self.named(format_args!("Frame.{}", step.short_name())),
            iid => self.with(Short::number(event::NAME_IID, iid)),
        }
    }

    #[inline(always)]
    pub(super) fn stage(self, step: &Step) -> Self {
        match stage_iid(step) {
            0 => self.named(step.short_name()),
            iid => self.with(Short::number(event::NAME_IID, iid)),
        }
    }

    #[inline(always)]
    pub(super) fn side(self, side: Side) -> Self {
        self.with(Short::number(event::CATEGORY_IID, side as u64 + 1))
    }

    /// A counter's value. Small whole numbers take fewer bytes as such.
    pub(super) fn value(self, value: f64) -> Self {
        if f64::from(value as u32) == value {
            return self.with(Short::number(event::WHOLE_COUNTER, value as u64));
        }
        self.with(Short::fixed(event::COUNTER, value.to_bits()))
    }

    /// Continues the flow `id`, or if `ends`, ends it.
    #[inline(always)]
    pub(super) fn flow(self, id: Option<u64>, ends: bool) -> Self {
        match id {
            Some(id) if ends => self.with(Short::fixed(event::ENDED_FLOW, id)),
            Some(id) => self.with(Short::fixed(event::FLOW, id)),
            None => self,
        }
    }

    #[inline(always)]
    pub(super) fn stream(self) -> Self {
        self.interned(STREAM_IID, Short::number(annotation::TEXT_IID, STREAM_NAME_IID))
    }

    #[inline(always)]
    pub(super) fn frame(self, id: Option<u64>) -> Self {
        match id {
            Some(id) => self.interned(FRAME_IID, Short::number(annotation::INT, id)),
            None => self,
        }
    }

    pub(super) fn outcome(self, outcome: Outcome) -> Self {
        self.scalar("outcome", Short::number(annotation::TEXT_IID, outcome_iid(outcome)))
    }

    #[inline(always)]
    pub(super) fn number(self, name: &str, value: impl Into<Option<i64>>) -> Self {
        match value.into() {
            Some(value) => self.scalar(name, Short::number(annotation::INT, value as u64)),
            None => self,
        }
    }

    #[inline(always)]
    pub(super) fn text(self, name: &str, value: Option<&str>) -> Self {
        match value {
            Some(text) => self.spelt_out(name, |it| put_text(it, annotation::TEXT, text)),
            None => self,
        }
    }

    pub(super) fn annotations(self, annotations: &[Annotation]) -> Self {
        annotations.iter().fold(self, |event, (name, value)| match value {
            Value::Int(number) => event.number(name, *number),
            Value::Float(it) => event.scalar(name, Short::fixed(annotation::DOUBLE, it.to_bits())),
            Value::Text(text) => event.text(name, Some(text)),
        })
    }

    #[inline(always)]
    fn with(self, field: Short) -> Self {
        field.append_to(self.bytes);
        self
    }

    #[inline(always)]
    fn interned(self, name_iid: u64, value: Short) -> Self {
        self.with(
            Short::number(annotation::NAME_IID, name_iid).then(value).nested_in(event::ANNOTATION),
        )
    }

    fn scalar(self, name: &str, value: Short) -> Self {
        match ANNOTATION_IIDS.get(name) {
            Some(&iid) => self.interned(iid, value),
            None => self.spelt_out(name, |it| value.append_to(it)),
        }
    }

    fn spelt_out(self, name: &str, value: impl FnOnce(&mut Vec<u8>)) -> Self {
        append_nested(self.bytes, event::ANNOTATION, |it| {
            put_text(it, annotation::NAME, name);
            value(it);
        });
        self
    }
}

fn put_text(bytes: &mut Vec<u8>, field: u32, text: &str) {
    append_nested(bytes, field, |it| it.extend_from_slice(text.as_bytes()));
}
