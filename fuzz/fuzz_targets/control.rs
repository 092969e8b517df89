//! The messages of both control channels, and a peer's batch of flow events.

#![no_main]

use bytes::BytesMut;
use castflow_analysis::Analysis;
use castflow_cast_channel::CastMessage;
use castflow_session::ControlMessage;
use tracing_flow::{Exchange, Recorder, Side, StreamKey, Timestamp};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = ControlMessage::parse(data);

    let mut buffer = BytesMut::from(data);
    while let Ok(Some(message)) = CastMessage::take_from(&mut buffer) {
        message.json();
    }

    castflow_testbed::recorded(Recorder::new().observer(Analysis::new()), || {
        let exchange = Exchange::open(Side::Sender, [StreamKey(0), StreamKey(1)]).unwrap();
        let _ = exchange.import(data, Timestamp::default());
    });
});
