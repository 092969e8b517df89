//! How soon the picture is back. All processes share the monotonic clock.

use std::net::UdpSocket;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, sleep};
use std::time::Duration;

use tracing_flow::{Step, Timestamp};

use crate::network::{session, sh, with_cables, with_router};
use crate::running::Running;

const SOURCE: &str = "--seconds 600 --size 320x180 --bitrate 1M";

const CUT: &str = "ip route add blackhole 192.0.2.2; ip route add blackhole 198.51.100.2";
const MEND: &str = "ip route del blackhole 192.0.2.2; ip route del blackhole 198.51.100.2";

fn move_sender(to: &str) {
    let batch = format!(
        "address flush dev eth0\naddress add {to}/24 dev eth0\nroute add default via 192.0.2.1"
    );
    sh(&format!("echo '{batch}' | ip -n sender -batch -"));
}

/// Lets the picture settle, and returns the time just before `change`.
fn at(change: impl FnOnce()) -> Timestamp {
    let before = Timestamp::now();
    change();
    sleep(Duration::from_secs(3));
    before
}

/// Ends the session, and checks that after each of the `changes` the screen never waits 500 ms for
/// a picture, until well after those that arrived since have begun to play. Both times are the
/// receiver's own, so they do not depend on the exchange of flow events.
fn assert_back_soon(mut ends: [Running; 2], changes: &[(&str, Timestamp)]) {
    ends[1].signal("INT");
    ends.iter_mut().for_each(|end| end.exits(0, ""));
    let frames = ends[0].frames().unwrap().0;
    let pictures = frames.iter().filter(|frame| frame.at(Step::RenderEnd).is_some());
    let shown: Vec<_> =
        pictures.filter_map(|it| it.at(Step::Complete).zip(it.at(Step::PlayedOut))).collect();
    let waits = changes.iter().map(|&(what, changed)| {
        let until = changed + Duration::from_millis(2500);
        let after = || shown.iter().filter(|(_, played)| (changed..until).contains(played));
        let times: Vec<_> =
            [changed].into_iter().chain(after().map(|it| it.1)).chain([until]).collect();
        let longest = times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        let fresh = after().find(|(arrived, _)| *arrived > changed).unwrap().1 - changed;
        println!(
            "{what}: longest wait {longest:?}, and a picture that arrived since after {fresh:?}"
        );
        longest
    });
    assert!(waits.max().unwrap() < Duration::from_millis(500));
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_picture_is_back_soon_after_an_outage_and_after_a_new_address() {
    with_router(|| {
        let ends = session("", SOURCE);
        ends[0].wait_for_frames();
        let moved = at(|| move_sender("192.0.2.3"));
        let moved_back = at(|| move_sender("192.0.2.2"));
        sh(CUT);
        sleep(Duration::from_secs(30));
        let mended = at(|| drop(sh(MEND)));
        for end in &ends {
            let said = end.stderr();
            assert!(
                said.contains("Waiting for up to 40 s") && said.contains("again, after"),
                "{said}"
            );
        }
        sh("ip -n sender link set eth0 down");
        sleep(Duration::from_secs(5));
        let both = at(|| {
            sh("ip -n sender link set eth0 up");
            move_sender("192.0.2.4");
        });
        let changes = [
            ("a new address", moved),
            ("the old address", moved_back),
            ("30 s of outage", mended),
            ("5 s unplugged, and a new address", both),
        ];
        assert_back_soon(ends, &changes);
    });
}

/// Passes datagrams between the hosts, from an outer socket that can be replaced.
struct Nat {
    inner: Arc<UdpSocket>,
    outer: Arc<Mutex<Option<Arc<UdpSocket>>>>,
    sender: Arc<OnceLock<std::net::SocketAddr>>,
}

impl Nat {
    fn start() -> Self {
        let inner = Arc::new(UdpSocket::bind("192.0.2.1:7400").unwrap());
        let nat = Self { inner, outer: Arc::default(), sender: Arc::default() };
        nat.rebind();
        let (inner, outer, sender) = (nat.inner.clone(), nat.outer.clone(), nat.sender.clone());
        thread::spawn(move || {
            let mut buffer = [0; 2048];
            while let Ok((len, from)) = inner.recv_from(&mut buffer) {
                sender.get_or_init(|| from);
                let outer = outer.lock().unwrap().clone().unwrap();
                _ = outer.send_to(&buffer[..len], "198.51.100.2:7400");
            }
        });
        nat
    }

    /// What comes to the old port is dropped from now on.
    fn rebind(&self) {
        let socket = Arc::new(UdpSocket::bind("198.51.100.1:0").unwrap());
        *self.outer.lock().unwrap() = Some(socket.clone());
        let (inner, outer, sender) = (self.inner.clone(), self.outer.clone(), self.sender.clone());
        thread::spawn(move || {
            let mut buffer = [0; 2048];
            while let Ok(len) = socket.recv(&mut buffer)
                && outer.lock().unwrap().as_ref().is_some_and(|it| Arc::ptr_eq(it, &socket))
            {
                _ = inner.send_to(&buffer[..len], sender.wait());
            }
        });
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_picture_goes_on_when_a_nat_rebinds() {
    with_cables(|| {
        let nat = Nat::start();
        let ends = session("--advertise 192.0.2.1:7400", SOURCE);
        ends[0].wait_for_frames();
        let changes = [(); 2].map(|()| ("a new port", at(|| nat.rebind())));
        assert_back_soon(ends, &changes);
    });
}
