//! `castflow send` and `castflow receive` as two processes.
#![cfg(all(unix, feature = "demo"))]

#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod outages;
#[path = "../running/mod.rs"]
mod running;
#[cfg(target_os = "linux")]
mod shaped;
#[cfg(target_os = "linux")]
mod soak;

use std::io::{BufRead, BufReader, Write};
use std::net::UdpSocket;
use std::process::{Command, Stdio};
use std::time::Duration;

use castflow::Invite;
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
    let mut receiver = start("receive --once --timeout 5");
    let invite = receiver.first_line();
    let sender = start(&format!("send {invite} --seconds 600 --size 160x90 --timeout 5"));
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
        assert!(survivor.stderr().contains("Waiting for up to 5 s"));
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
        stopped.exits(1, "the session with");
        assert!(stopped.report("video")["frames"]["played"].as_u64() > Some(0));
    }
}

#[test]
fn invites_come_from_files_or_the_environment_and_each_receiver_gets_every_frame() {
    let (folder, [(first, one), (second, other), (third, last)]) =
        (tempfile::tempdir().unwrap(), [(); 3].map(|()| receiver("--once")));
    let mut send = Command::new(CASTFLOW);
    send.arg("send").args(BRIEFLY.split(' '));
    let mut from_environment = Running::start(send.env("CASTFLOW_INVITE", last.to_string()));
    for (name, text) in [("a b", format!("\u{feff}{one}\r\n")), ("c", other.to_string())] {
        std::fs::write(folder.path().join(name), text).unwrap();
        send.arg("--invite-file").arg(folder.path().join(name));
    }
    let mut from_files = Running::start(&mut send);
    for mut receiver in [first, second, third] {
        receiver.exits(0, "");
        assert_eq!(receiver.report("video")["frames"]["played"], 5);
    }
    from_environment.exits(0, "");
    from_files.exits(0, "");
    for invite in [&one, &other] {
        let video = from_files.report(&format!("video {}", invite.addresses[0]));
        assert_eq!(video["frames"]["played"], 5);
    }

    Running::start(Command::new(CASTFLOW).arg("send").env_remove("CASTFLOW_INVITE"))
        .exits(2, "--invite-file");
    Running::castflow("send --invite-file nowhere").exits(1, "cannot read an invite from nowhere");
}

#[test]
fn a_sender_reconnects_to_a_receiver_that_is_restarted_with_its_identity() {
    let folder = tempfile::tempdir().unwrap();
    let options = format!("--identity {}", folder.path().display());
    let (mut running, invite) = receiver(&options);
    let file = folder.path().join("invite");
    let mut sender = Running::castflow(&format!(
        "send --invite-file {} --seconds 600 --size 160x90",
        file.display()
    ));
    for signal in ["KILL", "TERM"] {
        running.wait_for_frames();
        running.signal(signal);
        running.child.wait().unwrap();
        let restarted = receiver(&options);
        assert_eq!(restarted.1, invite);
        running = restarted.0;
    }
    running.wait_for_frames();
    sender.signal("INT");
    sender.exits(0, "Trace: ");
    for entry in std::fs::read_dir(folder.path()).unwrap() {
        let mode = std::os::unix::fs::MetadataExt::mode(&entry.unwrap().metadata().unwrap());
        assert_eq!(mode & 0o077, 0);
    }
}

#[test]
fn a_terminal_that_blocks_holds_up_no_frame_and_no_file() {
    let (folder, (unread, mut full)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    let stderr = full.try_clone().unwrap();
    let filling = std::thread::spawn(move || while full.write_all(&[b'.'; 4096]).is_ok() {});
    let mut receive = Command::new(CASTFLOW);
    receive.args(["receive", "--once", "--out"]).arg(folder.path());
    let (mut receiver, mut invite) =
        (receive.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap(), String::new());
    BufReader::new(receiver.stdout.as_mut().unwrap()).read_line(&mut invite).unwrap();

    let mut sender = Running::castflow(&format!("send {invite} {BRIEFLY}"));
    sender.exits(0, "");
    assert_eq!(sender.report("video")["frames"]["played"], 5);
    wait_until(|| folder.path().join("report.html").exists());
    drop(unread);
    assert!(receiver.wait().unwrap().success());
    filling.join().unwrap();
}
