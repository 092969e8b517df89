//! The fragments of Rust in the manual, each with what it takes for granted. Those of the first
//! release stay here unchanged, whatever the manual comes to say.
#![cfg(feature = "record")]

use std::path::Path;
use std::{fs, io};

use castflow_analysis::Analysis;
use castflow_wire::{Answer, Negotiated, Offer, StreamOffer};
use tracing_flow::{
    Exchange, FlightLimits, Flow, ImportError, Recorder, Side, Step, StreamInfo, StreamKey,
    Timestamp,
};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// The pages whose snippets are whole, and are compiled as the crate's doctests.
const DOCTESTED: [&str; 2] = ["README.md", "embedding.md"];

#[rustfmt::skip]
fn record_with_a_subscriber() -> Outcome {
    let analysis = Analysis::new();
    let (layer, recording) = Recorder::new().file("trace.pftrace")?.observer(analysis.clone()).start();
    tracing_subscriber::registry()
        .with(layer)
        .with(fmt::layer().with_filter(EnvFilter::from_default_env()))
        .init();
    // Stream, and then:
    recording.finish()?;
    println!("{}", analysis.report());
    Ok(())
}

#[rustfmt::skip]
fn record_a_scope() -> Outcome {
    let recording = Recorder::new().file("trace.pftrace")?.attach_scoped();
    let camera = recording.scope().enter(|| Flow::open(Side::Receiver, StreamInfo::video("camera")));
    camera.frame(0).step(Step::Capture, Timestamp::now());
    Ok(recording.finish()?)
}

/// A channel whose peer says nothing.
struct Channel;

impl Channel {
    async fn send(&self, _: Vec<u8>) -> io::Result<()> {
        Ok(())
    }

    async fn recv(&self) -> io::Result<Vec<u8>> {
        std::future::pending().await
    }
}

#[rustfmt::skip]
async fn exchange_events(negotiated: &Negotiated, channel: Channel) -> Outcome {
    let mut session_over = std::future::ready(());
    let keys = negotiated.streams.iter().map(|stream| StreamKey(stream.trace_key()));
    let Some(exchange) = Exchange::open(Side::Sender, keys) else { return Ok(()) }; // Nobody records.
    loop {
        tokio::select! {
            batch = exchange.next_batch() => channel.send(batch).await?,
            batch = channel.recv() => match exchange.import(&batch?, Timestamp::now()) {
                Ok(()) | Err(ImportError::TooFast | ImportError::Version(_)) => {} // Only the trace suffers.
                Err(error) => return Err(error.into()),
            },
            () = &mut session_over => break,
        }
    }
    for batch in exchange.flush() {
        channel.send(batch).await?;
    }
    Ok(())
}

#[rustfmt::skip]
fn keep_a_flight_recording() -> Outcome {
    let recorder = Recorder::new().flight("stutters", FlightLimits::default())?;
    let (layer, recording) = recorder.observer(Analysis::new()).start();
    // When a user reports a problem:
    let path = recording.save_flight()?;
    drop(tracing_subscriber::registry().with(layer));
    assert!(path.is_file());
    Ok(())
}

#[rustfmt::skip]
fn trace_another_pipeline(id: u64, exposure_began: Timestamp, presented: Timestamp) {
    let camera = Flow::open(Side::Receiver, StreamInfo::video("camera"));
    let frame = camera.frame(id);
    frame.step(Step::Capture, exposure_began);
    frame.step(Step::custom("denoise"), Timestamp::now());
    frame.step(Step::PlayedOut, presented);
}

#[tokio::test]
async fn they_run() -> Outcome {
    let folder = tempfile::tempdir()?;
    std::env::set_current_dir(&folder)?;
    record_with_a_subscriber()?;
    record_a_scope()?;
    keep_a_flight_recording()?;

    let analysis = Analysis::new();
    let recording = Recorder::new().observer(analysis.clone()).attach();
    trace_another_pipeline(
        0,
        Timestamp::now(),
        Timestamp::now() + std::time::Duration::from_millis(5),
    );
    let offer = Offer::new([StreamOffer::video("h264", "60".parse()?, "8M".parse()?)]);
    exchange_events(&Negotiated::new(&offer, &Answer::accept(&offer, 1))?, Channel).await?;
    recording.finish()?;
    assert_eq!(analysis.report().streams[0].frames.played, 1);
    Ok(())
}

#[test]
fn every_snippet_of_the_manual_is_compiled() -> Outcome {
    let words = |code: &str| code.split_whitespace().collect::<Vec<_>>().join(" ");
    let snippets = |page: &str| -> Vec<String> {
        let blocks = page.split("```rust").skip(1);
        blocks.filter_map(|it| Some(words(it.split_once('\n')?.1.split_once("```")?.0))).collect()
    };
    let (root, here) = (Path::new(env!("CARGO_MANIFEST_DIR")), words(include_str!("snippets.rs")));
    for entry in fs::read_dir(root.join("../docs"))? {
        let path = entry?.path();
        if path.is_file() && !DOCTESTED.iter().any(|name| path.ends_with(name)) {
            for snippet in snippets(&fs::read_to_string(&path)?) {
                assert!(here.contains(&snippet), "add this, of {}: {snippet}", path.display());
            }
        }
    }
    let readme = snippets(&fs::read_to_string(root.join("../README.md"))?);
    assert!(words(include_str!("../examples/two_hosts.rs")).ends_with(&readme[0]));
    Ok(())
}
