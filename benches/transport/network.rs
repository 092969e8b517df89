//! The sockets that a trial runs on, and what lies between them.

use std::fs::File;
use std::net::{SocketAddr, UdpSocket};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use castflow_link::sim::Conditions;
use castflow_link::{Datagrams, Endpoint, Impaired, Inbox, Link, Side, Timestamp, UdpLink};
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{setsockopt, sockopt};
use serde::{Deserialize, Serialize};

const SOCKET_BUFFER: usize = 4 << 20;

/// By [`Side`], the network namespace and the address of each end of the veth pair.
const VETH_ENDS: [(&str, &str); 2] =
    [("castflow-bench-a", "10.77.0.1"), ("castflow-bench-b", "10.77.0.2")];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Network {
    Loopback,
    NoGro,
    Veth,
    Relay { loss: f64, burst: f64 },
}

impl Network {
    /// A socket for one `side`, with buffers of the same size for every contestant.
    pub(crate) fn bind(self, side: Side) -> anyhow::Result<UdpSocket> {
        let (namespace, address) = VETH_ENDS[side as usize];
        // A socket stays in the namespace of the thread that made it.
        let made = std::thread::spawn(move || match self {
            Self::Veth => {
                setns(File::open(format!("/run/netns/{namespace}"))?, CloneFlags::CLONE_NEWNET)?;
                UdpSocket::bind((address, 0))
            }
            _ => UdpSocket::bind("127.0.0.1:0"),
        });
        let socket = made.join().expect("it does not panic")?;
        setsockopt(&socket, sockopt::RcvBuf, &SOCKET_BUFFER)?;
        setsockopt(&socket, sockopt::SndBuf, &SOCKET_BUFFER)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    /// Undoes what the contestant has switched on, where this network lacks it.
    pub(crate) fn restrict(self, socket: &UdpSocket) -> nix::Result<()> {
        if self == Self::NoGro {
            setsockopt(socket, sockopt::UdpGroSegment, &false)
        } else {
            Ok(())
        }
    }
}

/// Two network namespaces joined by a veth pair, until it is dropped.
#[derive(Debug)]
pub(crate) struct Veth;

fn ip(arguments: &str) -> anyhow::Result<()> {
    let status = Command::new("ip").args(arguments.split(' ')).status()?;
    anyhow::ensure!(status.success(), "`ip {arguments}` failed");
    Ok(())
}

impl Veth {
    pub(crate) fn create() -> anyhow::Result<Self> {
        let [(here, _), (there, _)] = VETH_ENDS;
        ip(&format!("netns add {here}"))?;
        let veth = Self;
        ip(&format!("netns add {there}"))?;
        ip(&format!("-n {here} link add veth0 type veth peer name veth0 netns {there}"))?;
        for (namespace, address) in VETH_ENDS {
            ip(&format!("-n {namespace} address add {address}/24 dev veth0"))?;
            ip(&format!("-n {namespace} link set veth0 up"))?;
        }
        Ok(veth)
    }
}

impl Drop for Veth {
    fn drop(&mut self) {
        VETH_ENDS.iter().for_each(|(namespace, _)| _ = ip(&format!("netns delete {namespace}")));
    }
}

/// One direction of a relay that delays and loses datagrams.
#[derive(Debug)]
pub(crate) struct Relay {
    onward: Impaired<UdpLink>,
    pub(crate) bytes: AtomicU64,
}

impl Relay {
    /// Relays between `receiver` and whoever sends to the address returned. With that come the
    /// two directions, the sender's first, which work for as long as they are kept.
    pub(crate) fn start(
        receiver: SocketAddr,
        loss: f64,
        burst: f64,
    ) -> anyhow::Result<(SocketAddr, [Arc<Self>; 2])> {
        let conditions =
            Conditions { delay: Duration::from_millis(10), loss, burst, ..Conditions::default() };
        let (front, back) =
            (Endpoint::bind("127.0.0.1:0".parse()?)?, Endpoint::bind("127.0.0.1:0".parse()?)?);
        let direction = |link, seed| {
            Impaired::new(link, conditions.clone(), seed)
                .map(|onward| Arc::new(Self { onward, bytes: 0.into() }))
        };
        let seed = Timestamp::now().nanos() as u64;
        let (out, home) =
            (direction(back.connect(receiver), seed)?, direction(front.accept(), !seed)?);
        out.onward.listen(Arc::downgrade(&home) as Weak<dyn Inbox>);
        home.onward.listen(Arc::downgrade(&out) as Weak<dyn Inbox>);
        Ok((front.local_addr(), [out, home]))
    }
}

impl Inbox for Relay {
    fn receive(&self, _: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> bool {
        for datagram in datagrams {
            self.bytes.fetch_add(datagram.len() as u64, Ordering::Relaxed);
            let _ = self.onward.send(Datagrams::one(datagram));
        }
        true
    }

    fn reply(&self) {}
}
