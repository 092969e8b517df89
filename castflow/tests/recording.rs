//! Alone in its process, since a recording hears all of that.
#![cfg(all(feature = "invite", feature = "record"))]

use std::thread;

use castflow::{
    Error, Frame, Listener, Offer, PlayoutDelay, Recording, Sender, StreamOffer, Timestamp, Wait,
};

#[test]
fn one_call_records_every_receiver_under_its_address_with_no_subscriber() {
    let parent = tempfile::tempdir().unwrap();
    let recording = castflow::record(parent.path()).unwrap();
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    let delay = PlayoutDelay::Fixed(std::time::Duration::from_secs(1));
    let sender = Sender::new(Offer::new([video]).with_playout_delay(delay));
    let listeners = [(); 2].map(|()| Listener::bind("127.0.0.1:0").unwrap());
    thread::scope(|scope| {
        for (listener, invite) in &listeners {
            scope.spawn(|| {
                let receiver = listener.accept().wait().unwrap();
                let video = receiver.video().unwrap();
                while let Some(frame) = video.next_frame().wait() {
                    video.played_out(frame.token, Timestamp::now()).unwrap();
                }
                receiver.close().wait().unwrap();
            });
            sender.connect(invite).wait().unwrap();
        }
        for _ in 0..10 {
            sender
                .video()
                .unwrap()
                .enqueue(Frame::key(vec![0; 500], Timestamp::now()))
                .wait()
                .unwrap();
        }
        sender.close().wait().unwrap();
    });

    let (folder, report) = (recording.folder().to_owned(), recording.finish().unwrap());
    assert_eq!(report.streams.len(), 2);
    assert_ne!(report.streams[0].name, report.streams[1].name);
    for stream in &report.streams {
        assert!(stream.name.starts_with("video 127.0.0.1:"), "{}", stream.name);
        assert_eq!((stream.frames.captured, stream.frames.played), (10, 10));
    }
    assert!(Recording::FILES.iter().all(|name| folder.join(name).is_file()));

    assert!(matches!(Recording::start(&folder), Err(Error::EarlierRun(_))));
    assert_eq!(castflow::record(parent.path()).unwrap().folder(), parent.path().join("run-002"));
    assert!(parent.path().join("run-002/report.json").is_file(), "dropping it finishes it");
}
