use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use tracing_flow::{StreamKey, Timestamp};

use crate::Options;
use crate::units::{millis_between, rounded};

/// How many separate losses of events are remembered. Older ones merge into one.
const MAX_LOSSES: usize = 1024;

/// What all streams of a recording share: its clock, the part to report, and its holes.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) options: Options,
    pub(crate) origin: Timestamp,
    trace_origin_ns: i64,
    pub(crate) window: Range<Timestamp>,
    /// Each with the stream that it concerns, unless that may be any.
    losses: VecDeque<(Option<StreamKey>, Range<Timestamp>)>,
}

impl Scope {
    pub(crate) fn new(options: Options) -> Self {
        let (origin, window) = (Timestamp::default(), Timestamp::MIN..Timestamp::MAX);
        Self { options, origin, trace_origin_ns: 0, window, losses: VecDeque::new() }
    }

    pub(crate) fn begin(&mut self, origin: Timestamp, trace_ns: i64) {
        (self.origin, self.trace_origin_ns) = (origin, trace_ns);
        if let Some(span) = &self.options.span {
            self.window = origin + span.start..origin + span.end;
        }
    }

    /// Seconds from the first frame event.
    pub(crate) fn seconds(&self, at: Timestamp) -> f64 {
        rounded(millis_between(self.origin, at) / 1e3)
    }

    /// The time that Perfetto shows for `at`.
    pub(crate) fn trace_ns(&self, at: Timestamp) -> i64 {
        self.trace_origin_ns.saturating_add(at.nanos_since(self.origin))
    }

    /// The whole second from the first frame event that has this number.
    pub(crate) fn second(&self, number: u64) -> Range<Timestamp> {
        let start = self.origin + Duration::from_secs(number);
        start..start + Duration::from_secs(1)
    }

    /// The part of `range` that is to be reported.
    pub(crate) fn clip(&self, range: &Range<Timestamp>) -> Range<Timestamp> {
        range.start.max(self.window.start)..range.end.min(self.window.end)
    }

    pub(crate) fn lose(&mut self, stream: Option<StreamKey>, during: Range<Timestamp>) {
        self.losses.push_back((stream, during));
        if self.losses.len() > MAX_LOSSES
            && let Some((_, oldest)) = self.losses.pop_front()
        {
            let (stream, next) = &mut self.losses[0];
            (*stream, next.start) = (None, next.start.min(oldest.start));
        }
    }

    /// Whether the stream's events of that time may be missing.
    pub(crate) fn has_holes(&self, stream: StreamKey, range: &Range<Timestamp>) -> bool {
        let mut losses = self.losses.iter().filter(|(of, _)| of.is_none_or(|of| of == stream));
        losses.any(|(_, loss)| loss.start <= range.end && range.start <= loss.end)
    }
}
