use castflow_wire::FrameId;
use tracing_flow::{Fact, Flow, Step, Timestamp};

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

impl Deferred {
    pub(super) fn emit(self, flow: Flow) {
        let frame = |id: FrameId| flow.frame(id.get() as u64);
        match self {
            Self::Complete(id, at) => frame(id).step(Step::Complete, at),
            Self::Consumed { id, ready, at, due } => {
                frame(id).step(Step::Ready, ready);
                frame(id).step(Step::Consumed, at);
                due.into_iter().for_each(|due| frame(id).fact(Fact::Due, due.nanos(), at));
            }
            Self::Crossed { sent, arrived } => flow.crossed(sent, arrived),
        }
    }
}
