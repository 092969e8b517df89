//! Alone in its process, since it counts the process's file descriptors.
#![cfg(target_os = "linux")]

use std::time::Duration;

use castflow_link::Timestamp;
use castflow_receiver::{ReceiverConfig, Release};
use castflow_sender::Frame;
use castflow_session::{Invite, Listener, ListenerConfig, Request, connect};
use castflow_wire::{Answer, Offer, StreamOffer};
use tokio::task::JoinSet;
use tracing_flow::Recorder;
use tracing_subscriber::prelude::*;

const AT_ONCE: u16 = 20;

async fn send(invite: Invite, closes: bool) {
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    let session = connect(&invite, Offer::new([video]), Default::default()).await.unwrap();
    let frame = Frame::key(vec![0; 3000], Timestamp::now());
    session.sender().video().unwrap().enqueue(frame).await.unwrap();
    if closes {
        session.close().await.unwrap();
    }
}

async fn receive(request: Request) {
    let answer = Answer::accept(request.offer(), request.udp_port());
    let config = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
    let session = request.accept(answer, config).await.unwrap();
    while session.receiver().video().unwrap().next_frame().await.is_some() {}
    _ = session.close().await;
}

/// How many descriptors are open, and how many tasks alive.
fn in_use() -> (usize, usize) {
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    (std::fs::read_dir("/proc/self/fd").unwrap().count(), tasks)
}

#[tokio::test]
async fn a_thousand_sessions_leave_no_descriptor_and_no_task_behind() {
    let (layer, _recording) = Recorder::new().start();
    tracing_subscriber::registry().with(layer).init();
    let config = ListenerConfig { max_senders: AT_ONCE };
    let mut listener = Listener::bind("127.0.0.1:0".parse().unwrap(), config).unwrap();
    let before = in_use();
    for _ in 0..1000 / AT_ONCE {
        let mut ends = JoinSet::new();
        for number in 0..AT_ONCE {
            ends.spawn(send(listener.invite().clone(), number % 4 != 0));
            ends.spawn(receive(listener.next_request().await.unwrap()));
        }
        ends.join_all().await;
    }
    // QUIC keeps a closed connection for three round trips, to answer what is still under way.
    for _ in 0..300 {
        if in_use() != before {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    assert_eq!(in_use(), before);
}
