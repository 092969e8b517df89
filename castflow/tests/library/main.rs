//! The library as an embedder uses it: on plain threads, over real sockets on loopback.

mod dependencies;
mod reuse;
mod sessions;
mod several_receivers;

use std::thread;
use std::time::Duration;

use castflow::{
    Frame, Listener, Offer, Options, Peer, PlayoutDelay, ReceivedFrame, Receiver, Release, Sender,
    StreamOffer, Timestamp, Wait,
};

const LOOPBACK: &str = "127.0.0.1:0";

/// Only keeps a broken build from hanging.
const LIMIT: Duration = Duration::from_mins(1);

/// With the longest delay there is, so that no frame times out on a busy machine.
fn offer() -> Offer {
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    Offer::new([video]).with_playout_delay(PlayoutDelay::Fixed(*PlayoutDelay::RANGE.end()))
}

fn options() -> Options {
    let mut options = Options::default();
    options.receiver.release = Release::Immediate;
    options
}

/// Has `listener` accept whoever `connecting` brings.
fn meet(
    listener: &Listener,
    connecting: impl Future<Output = Result<Peer, castflow::Error>>,
) -> (Peer, Receiver) {
    thread::scope(|scope| {
        let accepting = scope.spawn(|| listener.accept().wait_timeout(LIMIT).unwrap().unwrap());
        (connecting.wait().unwrap(), accepting.join().unwrap())
    })
}

fn add_receiver(sender: &Sender) -> (Peer, Receiver) {
    let (listener, invite) = Listener::bind_with(LOOPBACK, options()).unwrap();
    meet(&listener, sender.connect(&invite))
}

/// Takes the next video frame, and plays it.
fn play(receiver: &Receiver) -> ReceivedFrame {
    let video = receiver.video().unwrap();
    let frame = video.next_frame().wait_timeout(LIMIT).unwrap().unwrap();
    video.played_out(frame.token, Timestamp::now()).unwrap();
    frame
}

fn key(byte: u8) -> Frame {
    Frame::key(vec![byte; 3000], Timestamp::now())
}

fn delta(byte: u8) -> Frame {
    Frame::delta(vec![byte; 100], Timestamp::now())
}

/// Closes `sender`, and each of `receivers` once it has heard of that.
fn close(sender: &Sender, receivers: &[&Receiver]) {
    let closed = sender.close();
    for receiver in receivers {
        receiver.ended().wait().unwrap();
        receiver.close().wait().unwrap();
    }
    closed.wait().unwrap();
}

#[track_caller]
fn wait_until(mut is_so: impl FnMut() -> bool) {
    let began = Timestamp::now();
    while !is_so() {
        assert!(Timestamp::now() - began < LIMIT, "it did not happen");
        thread::sleep(Duration::from_millis(10));
    }
}
