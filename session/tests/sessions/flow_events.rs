use std::sync::mpsc;
use std::thread;

use castflow_link::Timestamp;
use castflow_sender::Frame;
use tracing_flow::{Record, Recorder, Step, Timeline};
use tracing_subscriber::prelude::*;

use crate::{accept, connect, listener};

/// Runs `end` as a host would, with a runtime and a recorder of its own, and gives its frames.
fn recorded(end: impl Future) -> Vec<Timeline> {
    let (seen, frames) = mpsc::channel();
    let observer = move |record: &Record| {
        if let Record::Frame(timeline) = record {
            seen.send(timeline.clone()).unwrap();
        }
    };
    let (layer, recording) = Recorder::new().observer(observer).start();
    let _installed = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(end);
    recording.finish().unwrap();
    frames.try_iter().collect()
}

#[test]
fn both_ends_record_every_frame_from_capture_to_playout() {
    let (tell, invite) = mpsc::channel();
    let receiving = thread::spawn(move || {
        recorded(async {
            let mut listener = listener();
            tell.send(listener.invite().clone()).unwrap();
            let session = accept(&mut listener).await;
            let video = session.receiver().video().unwrap();
            while let Some(frame) = video.next_frame().await {
                video.played_out(frame.token, Timestamp::now()).unwrap();
            }
            session.close().await.unwrap();
        })
    });
    let sent = recorded(async {
        let session = connect(&invite.recv().unwrap()).await.unwrap();
        for _ in 0..20 {
            let frame = Frame::key(vec![0; 3000], Timestamp::now());
            session.sender().video().unwrap().enqueue(frame).await.unwrap();
        }
        session.close().await.unwrap();
    });
    for frames in [sent, receiving.join().unwrap()] {
        assert_eq!(frames.len(), 20);
        for step in [Step::Capture, Step::Sent, Step::Complete, Step::PlayedOut] {
            assert!(frames.iter().all(|frame| frame.at(step).is_some()), "{step:?}: {frames:?}");
        }
    }
}
