use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use anyhow::Result;
use perfetto_sdk::heap_buffer::HeapBuffer;
use perfetto_sdk::pb_msg::{PbMsg, PbMsgWriter};
use perfetto_sdk::producer::{Backends, Producer, ProducerInitArgsBuilder};
use perfetto_sdk::protos::config::data_source_config::DataSourceConfig;
use perfetto_sdk::protos::config::trace_config::{
    TraceConfig, TraceConfigBufferConfig, TraceConfigDataSource,
};
use perfetto_sdk::protos::config::track_event::track_event_config::TrackEventConfig;
use perfetto_sdk::tracing_session::TracingSession;
use perfetto_sdk::track_event::{
    EventContext, TrackEvent, TrackEventDebugArg, TrackEventFlow, TrackEventTimestamp,
};
use perfetto_sdk::{track_event_categories, track_event_instant};
use tracing_flow::Timestamp;

use crate::workload::Tracer;

/// With less of either, the SDK loses events in this run.
const SHARED_MEMORY_KB: u32 = 32 << 10;
const BUFFER_KB: u32 = 200 << 10;

track_event_categories! {
    pub mod perfetto_te_ns {
        ("receiver", "Where frames are shown", []),
    }
}

/// Records in-process, and writes the events as they are when the session stops.
pub struct PerfettoSdk {
    session: TracingSession,
    file: File,
}

impl Tracer for PerfettoSdk {
    type Stream = u64;

    fn stream(index: u64) -> u64 {
        static INIT: Once = Once::new();
        INIT.call_once(|| {
            let args = ProducerInitArgsBuilder::new().backends(Backends::IN_PROCESS);
            Producer::init(args.shmem_size_hint_kb(SHARED_MEMORY_KB).build());
            TrackEvent::init();
            perfetto_te_ns::register().expect("this runs once");
        });
        index
    }

    fn start(path: &Path) -> Result<Self> {
        let mut session = TracingSession::in_process()?;
        session.setup(&config()?);
        session.start_blocking();
        Ok(Self { session, file: File::create(path)? })
    }

    fn frame(&stream: &u64, id: u64, now: impl Fn() -> Timestamp) {
        let flow = TrackEventFlow::global_flow(stream << 32 | id);
        macro_rules! steps {
            ($link:ident: $($name:literal)*) => {$(
                track_event_instant!("receiver", $name, |event: &mut EventContext| {
                    let at = Duration::from_nanos(now().nanos() as u64);
                    event
                        .set_timestamp(TrackEventTimestamp::Boot(at))
                        .add_debug_arg("stream", TrackEventDebugArg::Uint64(stream))
                        .add_debug_arg("frame", TrackEventDebugArg::Uint64(id))
                        .$link(&flow);
                });
            )*};
        }
        steps!(set_flow: "Frame.Capture" "Frame.Encode" "Frame.Sent" "Frame.Complete" "Frame.Ready");
        steps!(set_flow: "Frame.Consumed" "Frame.Decode.Begin" "Frame.Decode.End" "Frame.Render.End");
        steps!(set_terminating_flow: "Frame.PlayedOut");
    }

    fn finish(mut self) -> Result<()> {
        self.session.stop_blocking();
        let file = self.file;
        self.session.read_trace_blocking(move |bytes, _| {
            (&file).write_all(bytes).expect("cannot write the trace");
        });
        Ok(())
    }
}

fn config() -> Result<Vec<u8>> {
    let writer = PbMsgWriter::new();
    let buffer = HeapBuffer::new(writer.stream_writer());
    let mut message = PbMsg::new(&writer)?;
    TraceConfig { msg: &mut message }
        .set_buffers(|it: &mut TraceConfigBufferConfig| _ = it.set_size_kb(BUFFER_KB))
        .set_data_sources(|source: &mut TraceConfigDataSource| {
            source.set_config(|config: &mut DataSourceConfig| {
                config.set_name("track_event").set_track_event_config(
                    |events: &mut TrackEventConfig| _ = events.set_enabled_categories("receiver"),
                );
            });
        });
    message.finalize();
    let mut bytes = vec![0; writer.stream_writer().get_written_size()];
    buffer.copy_into(&mut bytes);
    Ok(bytes)
}
