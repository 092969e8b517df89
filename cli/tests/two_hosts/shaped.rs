//! The default command behind the kernel's token bucket filter.

use serde_json::Value;

use crate::network::{session, sh, with_router};
use crate::running::Running;

/// How long `castflow send` streams by default.
const SECONDS: f64 = 10.0;

/// Real runs differ by a few points, so each shaper is judged on the mean of this many.
const RUNS: usize = 3;

fn played_share(end: &Running) -> f64 {
    let played = end.report("video")["frames"]["played"].as_f64().unwrap();
    played / (60.0 * SECONDS)
}

/// The bytes that have left the sender, as `tc` counts them.
fn bytes_sent() -> f64 {
    let queues: Value =
        serde_json::from_str(&sh("tc -n sender -s -j qdisc show dev eth0")).unwrap();
    queues[0]["bytes"].as_f64().unwrap()
}

#[test]
#[ignore = "needs root and iproute2"]
fn it_plays_nine_frames_in_ten_through_a_shaper_and_does_not_flood_it() {
    with_router(|| {
        sh("tc -n sender qdisc add dev eth0 root pfifo");
        let outcomes = [(1, 1600), (1, 32_000), (2, 1600), (2, 32_000)].map(|(mbits, burst)| {
            let shaper = format!("tbf rate {mbits}mbit burst {burst} latency 100ms");
            sh(&format!("tc qdisc replace dev receiver root {shaper}"));
            let runs = [(); RUNS].map(|()| {
                let (before, mut ends) = (bytes_sent(), session("", ""));
                ends.iter_mut().for_each(|end| end.exits(0, ""));
                let load = (bytes_sent() - before) * 8.0 / SECONDS / (f64::from(mbits) * 1e6);
                let [played, known] = ends.each_ref().map(played_share);
                println!("{shaper}: played {played:.3} ({known:.3} by the sender), load {load:.2}");
                (played.min(known), load)
            });
            let played = runs.iter().map(|run| run.0).sum::<f64>() / RUNS as f64;
            played >= 0.9 && runs.iter().all(|run| run.1 <= 1.2)
        });
        assert_eq!(outcomes, [true; 4]);
    });
}

#[test]
#[ignore = "needs root and iproute2"]
fn flow_events_give_way_to_feedback_on_a_slow_return_path_and_the_session_ends_in_order() {
    with_router(|| {
        sh("tc qdisc add dev sender root tbf rate 64kbit burst 1600 latency 1s");
        let mut ends = session("", "");
        ends.iter_mut().for_each(|end| end.exits(0, ""));
        let [played, known] = ends.each_ref().map(played_share);
        println!("played {played:.3}, and the sender heard of {known:.3}");
        // The handshake leaves a second of queue on such a path, during which pictures are skipped.
        assert!(played >= 0.8 && known > 0.0);
        assert_eq!(ends[0].report("audio")["frames"]["played"].as_f64(), Some(100.0 * SECONDS));
    });
}
