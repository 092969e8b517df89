//! The commands that speak to Cast devices, or stand in for one.

#![cfg(feature = "demo")]

mod running;

use std::io::Read;
use std::process::Command;

use castflow_cast_channel::Identity;
use tempfile::TempDir;

use crate::running::{CASTFLOW, Running};

const SOURCE: &str = "--size 320x180 --fps 30 --bitrate 500k";

/// Set once the test has been started again in a network namespace, which vanishes with it.
const INSIDE: &str = "CASTFLOW_TEST_INSIDE_NAMESPACES";

/// The test's own namespace has one cable, to a TV.
const NETWORK: &str = "
    mount -t tmpfs tmpfs /run
    ip netns add tv
    ip link add cable type veth peer name eth0 netns tv
    ip address add 192.0.2.1/24 dev cable && ip link set cable up
    ip -n tv address add 192.0.2.2/24 dev eth0 && ip -n tv link set eth0 up";

/// `castflow receive --cast`, with an identity of its own.
struct Device {
    running: Running,
    address: String,
    identity: TempDir,
}

impl Device {
    fn on_loopback() -> Self {
        Self::start(Command::new(CASTFLOW), &["--listen", "127.0.0.1:0"])
    }

    fn start(mut castflow: Command, options: &[&str]) -> Self {
        let identity = tempfile::tempdir().unwrap();
        castflow.args(["receive", "--cast", "--once", "--cast-identity"]).arg(identity.path());
        let mut running = Running::start(castflow.args(options));
        Self { address: running.first_line().trim().into(), running, identity }
    }

    /// Starts a sender that trusts this device, and knows it as `name`.
    fn send(&self, name: &str, seconds: u32) -> Running {
        let mut send = Command::new(CASTFLOW);
        send.args(["send", "--device", name, "--seconds", &seconds.to_string(), "--cast-root"]);
        Running::start(send.arg(Identity::root_path(self.identity.path())).args(SOURCE.split(' ')))
    }
}

#[test]
fn our_sender_mirrors_to_our_receiver_and_learns_of_playout_from_its_log() {
    let mut device = Device::on_loopback();
    let mut stranger = Running::castflow(&format!("send --device {} {SOURCE}", device.address));
    stranger.exits(1, "does not lead to a trusted root");

    let mut sender = device.send(&device.address, 3);
    sender.exits(0, "");
    device.running.exits(0, "has ended");
    let played = |end: &Running| end.report("video")["frames"]["played"].as_u64().unwrap();
    assert!((1..=played(&device.running)).contains(&played(&sender)));
    assert_eq!(sender.report("audio")["frames"]["unfinished"], 0);

    let traces = [&sender, &device.running].map(|end| end.output("trace.pftrace"));
    Running::start(Command::new(CASTFLOW).arg("report").args(traces)).exits(1, "two accounts");
}

#[test]
fn an_interrupted_sender_stops_the_app() {
    let mut device = Device::on_loopback();
    let mut sender = device.send(&device.address, 600);
    device.running.wait_for_frames();
    sender.signal("INT");
    sender.exits(0, "");
    device.running.exits(0, "has ended");
}

#[test]
fn a_device_that_dies_is_named_as_the_cause() {
    let mut device = Device::on_loopback();
    let mut sender = device.send(&device.address, 600);
    device.running.wait_for_frames();
    device.running.child.kill().unwrap();
    sender.exits(1, "the peer closed the connection");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_device_is_found_by_its_name() {
    if std::env::var_os(INSIDE).is_none() {
        let mut again = Command::new("unshare");
        again.args(["--net", "--mount"]).arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
        again.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
        return assert!(again.status().unwrap().success());
    }
    assert!(Command::new("sh").args(["-ec", NETWORK]).status().unwrap().success());
    Running::castflow("devices --seconds 1").exits(1, "no Cast device answered");

    let mut on_tv = Command::new("ip");
    on_tv.args(["netns", "exec", "tv", CASTFLOW]);
    let mut tv =
        Device::start(on_tv, &["--listen", "192.0.2.2:8009", "--announce", "Télé du salon"]);
    let (mut devices, mut listed) = (Running::castflow("devices --seconds 5"), String::new());
    devices.child.stdout.as_mut().unwrap().read_to_string(&mut listed).unwrap();
    devices.exits(0, "");
    let words: Vec<_> = listed.split_whitespace().collect();
    assert_eq!(words, ["Télé", "du", "salon", "192.0.2.2:8009", "castflow"]);

    tv.send("Kitchen", 1).exits(1, "called \"Kitchen\"; these answered: Télé du salon");
    tv.send("TÉLÉ du salon", 1).exits(0, "192.0.2.2:8009");
    tv.running.exits(0, "has ended");
}
