//! `castflow send` and `castflow receive` as two processes.
#![cfg(all(unix, feature = "demo"))]

#[cfg(target_os = "linux")]
mod namespaces;
#[path = "../running/mod.rs"]
mod running;
#[cfg(target_os = "linux")]
mod soak;

use std::net::UdpSocket;
use std::process::Command;
use std::time::Duration;

use castflow_session::Invite;
use running::{CASTFLOW, Running, wait_until};
use tracing_flow::{Outcome, Timestamp};

/// Slow and long-delayed enough that a busy machine plays every frame.
const BRIEFLY: &str = "--codec none --fps 5 --seconds 1 --playout-delay 1000";

fn receiver(options: &str) -> (Running, Invite) {
    let mut receiver = Running::castflow(&format!("receive {options}"));
    let invite = receiver.first_line().parse().unwrap();
    (receiver, invite)
}

/// A receiver and a sender in mid-stream. They ignore the hang-up that a stopped process can get
/// when the tests run in the background.
fn streaming() -> [Running; 2] {
    let start = |arguments: &str| {
        Running::start(Command::new("nohup").arg(CASTFLOW).args(arguments.split(' ')))
    };
    let mut receiver = start("receive --once");
    let sender = start(&format!("send {} --seconds 600 --size 160x90", receiver.first_line()));
    receiver.wait_for_frames();
    sender.wait_for_frames();
    [receiver, sender]
}

#[test]
fn both_ends_report_every_frame_from_capture_to_playout() {
    let (receiver, invite) = receiver("--once");
    for mut end in [Running::castflow(&format!("send {invite} {BRIEFLY}")), receiver] {
        end.exits(0, "Trace: ");
        let video = end.report("video");
        assert_eq!(
            [&video["frames"]["captured"], &video["latency_ms"]["end_to_end"]["count"]],
            [5, 5]
        );
    }
}

#[test]
fn strangers_are_told_what_is_wrong_and_the_receiver_goes_on_to_serve_two_senders() {
    let (mut receiver, invite) = receiver("");
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let addresses = vec![silent.local_addr().unwrap()];
    for (word, complaint) in [
        (Invite { secret: [0; 16], ..invite.clone() }.to_string(), "the secret is not"),
        (Invite { fingerprint: [0; 32], ..invite.clone() }.to_string(), "the certificate at"),
        (Invite { addresses, ..invite.clone() }.to_string(), "no receiver answers at 127.0.0.1:"),
        (invite.to_string()[..60].into(), "the invite is mistyped"),
    ] {
        let mut sender = Running::castflow(&format!("send {word} {BRIEFLY}"));
        sender.exits(1, complaint);
        assert!(!sender.output("").exists());
    }
    for mut sender in [(); 2].map(|()| Running::castflow(&format!("send {invite} {BRIEFLY}"))) {
        sender.exits(0, "");
        assert_eq!(sender.report("video")["frames"]["played"], 5);
    }
    receiver.signal("INT");
    receiver.exits(0, "away: the secret is not");
    assert_eq!(receiver.frames().unwrap().0.len(), 10);
}

#[test]
fn ctrl_c_at_either_end_ends_both_in_good_order() {
    for interrupted in 0..2 {
        let ends = streaming();
        ends[interrupted].signal("INT");
        for mut end in ends {
            end.exits(0, "Trace: ");
            assert_eq!(end.report("video")["frames"]["unfinished"], 0);
        }
    }
}

#[test]
fn when_either_end_is_killed_the_other_says_so_and_completes_its_files() {
    let ([receiver, sender], [other_receiver, other_sender]) = (streaming(), streaming());
    let killed = Timestamp::now();
    drop((sender, other_receiver));
    for mut survivor in [receiver, other_sender] {
        survivor.exits(1, "nothing was heard from the other end");
        println!("ended {:?} after the kill", Timestamp::now() - killed);
        assert!(survivor.report("video")["frames"]["played"].as_u64() > Some(0));
    }
}

#[test]
fn a_session_outlives_a_short_stop_of_either_end() {
    let ends = streaming();
    for end in &ends {
        end.signal("STOP");
        std::thread::sleep(Duration::from_secs(1));
        end.signal("CONT");
        let resumed = Timestamp::now();
        wait_until(|| {
            let frames = end.frames().unwrap().0;
            let pictures =
                frames.iter().filter(|it| it.at(tracing_flow::Step::RenderEnd).is_some());
            pictures.filter(|it| it.outcome == Outcome::Played).any(|it| it.marks[0].at > resumed)
        });
    }
    ends[1].signal("INT");
    for mut end in ends {
        end.exits(0, "Trace: ");
        assert!(end.report("video")["smoothness"]["frozen_frames"].as_u64() >= Some(2));
    }
}

#[test]
fn an_end_that_was_stopped_for_too_long_says_so_and_completes_its_files() {
    let ([receiver, sender], [other_receiver, other_sender]) = (streaming(), streaming());
    let pairs = [(sender, receiver), (other_receiver, other_sender)];
    pairs.iter().for_each(|(stopped, _)| stopped.signal("STOP"));
    for (mut stopped, mut running) in pairs {
        running.exits(1, "nothing was heard");
        stopped.signal("CONT");
        stopped.exits(1, "the other end");
        assert!(stopped.report("video")["frames"]["played"].as_u64() > Some(0));
    }
}
