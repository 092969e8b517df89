//! Writes a trace of 60 fps video with audio, as long as you like, to time its readers with.
//!
//!     cargo run --release -p tracing-flow --example long_trace -- 3600 hour.pftrace

use std::error::Error;
use std::time::Duration;

use tracing_flow::{
    Fact, Flow, Host, OfflineRecording, Side, Step, StreamInfo, StreamKey, Timestamp,
};

/// Microseconds after capture. All but the first come up to a millisecond later.
const STEPS: [(Step, u64); 15] = [
    (Step::Capture, 0),
    (Step::CaptureEnd, 1000),
    (Step::EncodeBegin, 2000),
    (Step::Encode, 6000),
    (Step::Enqueued, 7000),
    (Step::Sent, 8000),
    (Step::Complete, 18_000),
    (Step::Acked, 28_000),
    (Step::Ready, 50_000),
    (Step::Consumed, 51_000),
    (Step::Received, 52_000),
    (Step::DecodeBegin, 53_000),
    (Step::DecodeEnd, 56_000),
    (Step::RenderBegin, 57_000),
    (Step::RenderEnd, 59_000),
];

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, seconds, path] = &arguments[..] else { return Err("give SECONDS and FILE".into()) };
    let (host, start) = (Host::local(), Timestamp::default());
    let mut out = OfflineRecording::new(host, 0).file(path)?;
    let streams = [(StreamInfo::video("video"), 60), (StreamInfo::audio("audio"), 100)];
    let streams = streams.map(|(info, rate)| {
        let (key, interval) = (StreamKey::random(), Duration::from_secs(1) / rate);
        let info = StreamInfo { frame_interval: Some(interval), session: Some(0), ..info };
        let open = |side| out.open(key, side, host, start, info.clone());
        ([Side::Sender, Side::Receiver].map(open), u64::from(rate), interval)
    });
    for second in 0..seconds.parse()? {
        let now = start + Duration::from_secs(second);
        out.advance(now);
        for (ends, rate, interval) in streams {
            for index in 0..rate {
                frame(&mut out, ends, second * rate + index, now + interval * index as u32);
            }
        }
    }
    Ok(out.finish()?)
}

fn frame(out: &mut OfflineRecording<'_>, ends: [Flow; 2], id: u64, captured: Timestamp) {
    let [sender, receiver] = ends.map(|end| end.frame(id));
    for (step, micros) in STEPS {
        let jitter = Duration::from_nanos(id * micros * 7919 % 1_000_003);
        let end = if step < Step::Complete || step == Step::Acked { sender } else { receiver };
        out.step(end, step, captured + Duration::from_micros(micros) + jitter);
    }
    let played = captured + Duration::from_millis(70);
    out.step(receiver, Step::PlayedOut, played);
    out.fact(receiver, Fact::Due, played.nanos(), played);
    for (fact, value) in [(Fact::KeyFrame, 0), (Fact::Bytes, 16_000), (Fact::Packets, 12)] {
        out.fact(sender, fact, value, captured);
    }
}
