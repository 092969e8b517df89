use std::time::Duration;

use castflow_wire::FrameId;
use tracing_flow_core::{Fact, Flow, FrameFlow, Step, Timestamp};

const COUNTER_INTERVAL: Duration = Duration::from_millis(250);

/// Flow events that wait until the player has its frame, so that tracing adds nothing to latency.
/// They carry their own times, so the trace is the same.
#[derive(Debug)]
pub(super) enum Deferred {
    Complete(FrameId, Timestamp),
    Consumed {
        id: FrameId,
        ready: Timestamp,
        at: Timestamp,
        due: Option<Timestamp>,
    },
    /// A sender report's passage: a clock sample.
    Crossed {
        sent: Timestamp,
        arrived: Timestamp,
    },
}

/// A stream's end of the trace.
#[derive(Debug)]
pub(super) struct Trace {
    pub(super) flow: Flow,
    deferred: Vec<Deferred>,
    counted_at: Timestamp,
}

impl Trace {
    pub(super) fn new(flow: Flow) -> Self {
        Self { flow, deferred: Vec::new(), counted_at: Timestamp::MIN }
    }

    pub(super) fn frame(&self, id: FrameId) -> FrameFlow {
        self.flow.frame(id.get() as u64)
    }

    pub(super) fn defer(&mut self, event: Deferred) {
        self.deferred.push(event);
    }

    pub(super) fn emit_deferred(&mut self) {
        let flow = self.flow;
        let frame = |id: FrameId| flow.frame(id.get() as u64);
        for event in self.deferred.drain(..) {
            match event {
                Deferred::Complete(id, at) => frame(id).step(Step::Complete, at),
                Deferred::Consumed { id, ready, at, due } => {
                    frame(id).step(Step::Ready, ready);
                    frame(id).step(Step::Consumed, at);
                    due.into_iter().for_each(|due| frame(id).fact(Fact::Due, due.nanos(), at));
                }
                Deferred::Crossed { sent, arrived } => flow.crossed(sent, arrived),
            }
        }
    }

    /// Samples the jitter buffer's counters, if it is time.
    pub(super) fn count(&mut self, now: Timestamp, buffered_frames: usize, delay: Duration) {
        if now - self.counted_at >= COUNTER_INTERVAL {
            self.counted_at = now;
            self.flow.counter(now, "buffer_depth_frames", buffered_frames as f64);
            self.flow.counter(now, "playout_delay_ms", delay.as_secs_f64() * 1e3);
        }
    }
}
