use std::path::Path;

use anyhow::Result;
use tracing_flow::{Flow, Recorder, Recording, Side, Step, StreamInfo, Timestamp};
use tracing_subscriber::prelude::*;

use crate::workload::Tracer;

/// Joins the events into frames, and writes each with its stages as slices.
pub struct TracingFlow(Recording);

impl Tracer for TracingFlow {
    type Stream = Flow;

    fn stream(_: u64) -> Flow {
        Flow::open(Side::Receiver, StreamInfo::video("video"))
    }

    fn start(path: &Path) -> Result<Self> {
        let (layer, recording) = Recorder::new().file(path)?.start();
        tracing_subscriber::registry().with(layer).try_init()?;
        Ok(Self(recording))
    }

    fn frame(stream: &Flow, id: u64, now: impl Fn() -> Timestamp) {
        let frame = stream.frame(id);
        frame.step(Step::Capture, now());
        frame.step(Step::Encode, now());
        frame.step(Step::Sent, now());
        frame.step(Step::Complete, now());
        frame.step(Step::Ready, now());
        frame.step(Step::Consumed, now());
        frame.step(Step::DecodeBegin, now());
        frame.step(Step::DecodeEnd, now());
        frame.step(Step::RenderEnd, now());
        frame.step(Step::PlayedOut, now());
    }

    fn finish(self) -> Result<()> {
        Ok(self.0.finish()?)
    }
}
