//! A sender, a router and a receiver, each in a network namespace that vanishes with the test.

use std::process::Command;

use crate::running::{CASTFLOW, Running};

/// Set once the test has been started again in namespaces of its own.
const INSIDE: &str = "CASTFLOW_TEST_INSIDE_NAMESPACES";

/// Each host has a cable to the test's own namespace, where that has the host's name.
const CABLES: &str = "
    mount -t tmpfs tmpfs /run
    join() {
        ip netns add $1
        ip link add $1 type veth peer name eth0 netns $1
        ip address add $2.1/24 dev $1 && ip link set $1 up
        ip -n $1 address add $2.2/24 dev eth0 && ip -n $1 link set eth0 up
    }
    join sender 192.0.2
    join receiver 198.51.100";

const ROUTES: &str = "
    mount -t proc proc /proc
    echo 1 > /proc/sys/net/ipv4/ip_forward
    ip -n sender route add default via 192.0.2.1
    ip -n receiver route add default via 198.51.100.1";

pub(crate) fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Runs `test` where the two hosts have cables to it, and no way to each other.
pub(crate) fn with_cables(test: impl FnOnce()) {
    if is_inside() {
        sh(CABLES);
        return test();
    }
    let mut again = Command::new("unshare");
    again.args(["--net", "--mount"]).arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    again.args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()]);
    assert!(again.status().unwrap().success());
}

/// Runs `test` on the router between the two hosts.
pub(crate) fn with_router(test: impl FnOnce()) {
    with_cables(|| {
        sh(ROUTES);
        test();
    });
}

/// Runs a script, and returns its output.
#[track_caller]
pub(crate) fn sh(script: &str) -> String {
    let ran = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

/// Starts `castflow` on `host`, whose name may be followed by a command to start it through.
pub(crate) fn on(host: &str, arguments: &str) -> Running {
    let mut command = Command::new("ip");
    command.args(["netns", "exec"]).args(host.split(' ')).arg(CASTFLOW);
    Running::start(command.args(arguments.split_whitespace()))
}

/// A receiver and its sender, with these options.
pub(crate) fn session(receive: &str, send: &str) -> [Running; 2] {
    let mut receiver = on("receiver", &format!("receive --once --listen 0.0.0.0:7400 {receive}"));
    let sender = on("sender", &format!("send {} {send}", receiver.first_line()));
    [receiver, sender]
}
