//! The program in the README of the first release, unchanged. It is alone in its process, since it
//! installs the global subscriber.
#![cfg(feature = "record")]

#[rustfmt::skip]
mod program {
use castflow_receiver::{Receiver, ReceiverConfig, Step};
use castflow_sender::link::{Endpoint, Timestamp};
use castflow_sender::wire::{Answer, Negotiated, Offer, StreamOffer};
use castflow_sender::{Frame, Sender, SenderConfig};
use tracing_subscriber::prelude::*;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let trace = std::env::temp_dir().join("castflow-example.pftrace");
    let (layer, recording) = tracing_flow::Recorder::new().file(trace)?.start();
    tracing_subscriber::registry().with(layer).init();

    // Between two hosts, your signalling or `castflow-session` carries the offer and the answer.
    let (near, far) = (Endpoint::bind("127.0.0.1:0".parse()?)?, Endpoint::bind("127.0.0.1:0".parse()?)?);
    let offer = Offer::new([StreamOffer::video("h264", "60".parse()?, "8M".parse()?)]);
    let session = Negotiated::new(&offer, &Answer::accept(&offer, far.local_addr().port()))?;
    let sender = Sender::new(&session, near.connect(far.local_addr()), SenderConfig::default())?;
    let receiver = Receiver::new(&session, far.accept(), ReceiverConfig::default())?;

    let video = sender.video().ok_or("no video")?;
    let captured = Timestamp::now();
    video.enqueue(Frame::key(vec![0; 50_000], captured)).await?; // What your encoder made.
    sender.flush().await;
    receiver.finish();

    let video = receiver.video().ok_or("no video")?;
    while let Some(frame) = video.next_frame().await {
        video.mark(frame.token, Step::DecodeBegin, Timestamp::now())?;
        assert_eq!(frame.payload.len(), 50_000); // Decode it here.
        video.mark(frame.token, Step::DecodeEnd, Timestamp::now())?;
        video.played_out(frame.token, Timestamp::now())?;
    }
    Ok(recording.finish()?)
}

#[test]
fn the_program_of_the_first_readme_still_runs() {
    main().unwrap();
}
}
