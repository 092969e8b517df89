//! A trace event, whatever the format of its file.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use crate::Timestamp;

/// What kind of event it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// A moment.
    #[default]
    Instant,
    /// A whole slice, which ends at this time.
    Slice(Timestamp),
    /// The begin of a slice.
    Begin,
    /// The end of the innermost open slice of its track.
    End,
    /// Gives its flow id to the slice of its track that it lies in.
    Flow,
    /// Gives its flow id to the next slice of its track.
    FlowToNext,
}

/// The value of an event's argument.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Argument<'a> {
    /// A whole number, or a boolean.
    Int(i64),
    /// Any other number.
    Float(f64),
    /// Text.
    Text(&'a str),
}

impl Argument<'_> {
    /// A number that stands for it: the same for `26`, `26.0`, `"26"` and `"0x1a"`.
    pub fn id(self) -> u64 {
        self.count().unwrap_or_else(|| match self {
            Self::Int(number) => number as u64,
            Self::Float(number) => number.to_bits(),
            Self::Text(text) => FxBuildHasher.hash_one(text) | 1 << 63,
        })
    }

    /// Its value, if that is a whole number and not negative.
    pub(super) fn count(self) -> Option<u64> {
        match self {
            Self::Int(number) => number.try_into().ok(),
            Self::Float(number) => (number as u64 as f64 == number).then_some(number as u64),
            Self::Text(text) => match text.strip_prefix("0x") {
                Some(hex) => u64::from_str_radix(hex, 16).ok(),
                None => text.parse().ok(),
            },
        }
    }
}

/// One event of another program's trace.
#[derive(Debug, Clone, Copy, Default)]
pub struct Event<'a> {
    /// When it happened or began, on the clock of its file.
    pub at: Timestamp,
    /// What kind it is.
    pub phase: Phase,
    /// Its name.
    pub name: &'a str,
    /// Its category, which may name a [`Side`](crate::Side).
    pub category: &'a str,
    /// The thread or other track on which its slices nest.
    pub track: u64,
    /// The flow that it is part of.
    pub flow: Option<u64>,
    /// Its arguments, by name.
    pub arguments: &'a [(&'a str, Argument<'a>)],
}

/// The fields of Chrome's Trace Event Format that say what an event is. Perfetto keeps them as
/// `TrackEvent.legacy_event`.
#[derive(Debug, Clone, Copy, Default)]
pub struct LegacyEvent {
    /// `ph`, such as `b'X'`.
    pub phase: u8,
    /// `dur`
    pub duration: Option<Duration>,
    /// `id`, of an async event or a flow event.
    pub id: Option<u64>,
    /// `bind_id`, the flow of a slice.
    pub bind_id: Option<u64>,
    /// Whether `bp` is `"e"`.
    pub binds_to_enclosing: bool,
}

impl<'a> Event<'a> {
    /// This event of a thread's track, as `legacy` makes it. `None` if it can be no part of a frame.
    pub fn with_legacy(self, legacy: LegacyEvent) -> Option<Self> {
        let (thread, bound) = (self.track, legacy.bind_id.or(self.flow));
        // The async slices of one id need not nest, so each name has a track of its own.
        let own = FxBuildHasher.hash_one((self.category, self.name, legacy.id));
        let (phase, track, flow) = match legacy.phase {
            b'B' => (Phase::Begin, thread, bound),
            b'E' => (Phase::End, thread, bound),
            b'X' => (Phase::Slice(self.at + legacy.duration?), thread, bound),
            b'i' | b'I' | b'R' => (Phase::Instant, thread, bound),
            b'b' | b'S' => (Phase::Begin, own, bound.or(legacy.id)),
            b'e' | b'F' => (Phase::End, own, None),
            b'n' => (Phase::Instant, own, bound.or(legacy.id)),
            b'f' if !legacy.binds_to_enclosing => (Phase::FlowToNext, thread, legacy.id),
            b's' | b't' | b'f' => (Phase::Flow, thread, legacy.id),
            _ => return None,
        };
        Some(Self { phase, track, flow, ..self })
    }

    pub(super) fn argument(&self, name: &str) -> Option<Argument<'a>> {
        self.arguments.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub(super) fn text(&self, name: &str) -> Option<&'a str> {
        match self.argument(name)? {
            Argument::Text(text) => Some(text),
            _ => None,
        }
    }
}
