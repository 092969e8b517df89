//! Two hosts with networks and clocks of their own, and a relay between them that adds delay.

use std::net::{SocketAddr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use tracing_flow::{Step, Timestamp};

use crate::network::{is_inside, on, with_cables};
use crate::running::Running;

const PERFETTO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/perfetto-check");
const ANY_TRACE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tracing-flow/tests/stored/v1.pftrace");

const ONE_WAY: Duration = Duration::from_millis(10);

/// How far ahead the sender's monotonic clock is.
const AHEAD: Duration = Duration::from_hours(5);

#[test]
#[ignore = "needs root, iproute2, faketime and Perfetto"]
fn flows_cross_between_hosts_whose_clocks_are_hours_apart() {
    if !is_inside() {
        // Its first run installs it, for which it needs this namespace's network.
        let installed =
            Command::new(PERFETTO).args(["query", ANY_TRACE, "select 1"]).output().unwrap();
        assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    }
    with_cables(stream_between_clocks);
}

fn stream_between_clocks() {
    relay("192.0.2.1:7400", "198.51.100.1:0", "198.51.100.2:7400".parse().unwrap());
    let mut receiver =
        on("receiver", "receive --once --listen 0.0.0.0:7400 --advertise 192.0.2.1:7400");
    let clocks = format!(
        "unshare --time --monotonic {} faketime --exclude-monotonic -f -3d",
        AHEAD.as_secs()
    );
    let options = "--seconds 4 --size 320x180 --bitrate 1M --playout-delay 500";
    let mut sender =
        on(&format!("sender {clocks}"), &format!("send {} {options}", receiver.first_line()));
    sender.exits(0, "");
    receiver.exits(0, "");

    let truth = median_network_latency(&sender, &receiver);
    assert!(truth >= 10.0);
    for end in [&sender, &receiver] {
        let video = end.report("video");
        let reported = video["latency_ms"]["network_latency"]["p50"].as_f64().unwrap();
        println!("network latency: {reported:.3} ms reported, {truth:.3} ms in truth");
        assert!((reported - truth).abs() < 0.2);

        let played =
            [video, end.report("audio")].map(|it| it["frames"]["played"].as_u64().unwrap());
        assert_eq!(in_perfetto(end), format!("errors,crossings\n0,{}", played[0] + played[1]));
    }
}

/// Of the video, in milliseconds. Each trace has its own host's events on that host's own clock,
/// and the distance between the clocks is known, so this owes nothing to alignment.
fn median_network_latency(sender: &Running, receiver: &Running) -> f64 {
    let times = |end: &Running, step| {
        let frames = end.frames().unwrap().0.into_iter();
        let video = frames.filter(|frame| frame.at(Step::EncodeBegin).is_some());
        video.map(move |frame| frame.at(step).unwrap())
    };
    let both = times(sender, Step::Enqueued).zip(times(receiver, Step::Complete));
    let mut latencies: Vec<_> =
        both.map(|(enqueued, complete)| complete + AHEAD - enqueued).collect();
    latencies.sort();
    latencies[latencies.len() / 2].as_secs_f64() * 1e3
}

/// Counts the trace's errors, and the played frames whose flow goes from one process to another.
fn in_perfetto(end: &Running) -> String {
    let query = "
        with placed as (
            select slice.id, slice.name, upid from slice join process_track on track_id = process_track.id
        )
        select (select ifnull(sum(value), 0) from stats where severity != 'info') as errors,
               count(*) as crossings
        from placed played
        where played.name = 'Frame.PlayedOut' and exists (
            select 1 from preceding_flow(played.id) join placed on placed.id = slice_out
            where placed.name = 'Frame.Capture' and placed.upid != played.upid
        )";
    let mut check = Command::new(PERFETTO);
    let ran = check
        .arg("query")
        .arg(end.output("trace.pftrace"))
        .args([query, "--csv"])
        .output()
        .unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap().trim().replace('\r', "")
}

/// Passes what comes to `front` on to `receiver` from `back`, and the replies the other way.
fn relay(front: &str, back: &str, receiver: SocketAddr) {
    let [front, back] = [front, back].map(|address| Arc::new(UdpSocket::bind(address).unwrap()));
    let (sender, receiver) = (Arc::new(OnceLock::new()), Arc::new(OnceLock::from(receiver)));
    for (from, to) in
        [((&front, &sender), (&back, &receiver)), ((&back, &receiver), (&front, &sender))]
    {
        let (queue, under_way) = mpsc::channel();
        let (socket, source) = (Arc::clone(from.0), Arc::clone(from.1));
        thread::spawn(move || {
            let mut buffer = [0; 2048];
            while let Ok((len, address)) = socket.recv_from(&mut buffer) {
                source.get_or_init(|| address);
                queue.send((Timestamp::now() + ONE_WAY, buffer[..len].to_vec())).unwrap();
            }
        });
        let (socket, destination) = (Arc::clone(to.0), Arc::clone(to.1));
        thread::spawn(move || {
            for (due, datagram) in under_way {
                due.sleep_until();
                _ = socket.send_to(&datagram, destination.wait());
            }
        });
    }
}
