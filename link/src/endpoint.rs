use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use quinn_udp::{BATCH_SIZE, RecvMeta, Transmit, UdpSocketState};
use rustc_hash::FxHashMap;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::task::AbortHandle;

use crate::{Datagrams, Inbox, Link, SAFE_DATAGRAM, Timestamp};

/// Room for a large key frame that arrives while the reading thread is busy. The system may
/// grant less: on Linux, `net.core.rmem_max` and `wmem_max` set the limit.
const SOCKET_BUFFER: usize = 4 << 20;

/// The most that GRO hands over at once.
const MAX_READ: usize = 1 << 16;

/// The UDP payloads that fill an Ethernet frame.
const ETHERNET_V4: usize = 1472;
const ETHERNET_V6: usize = 1452;

/// A UDP socket that any number of [`UdpLink`]s share, with GSO and GRO where the system has them.
///
/// Clones share the socket, which closes when they and all its links are gone.
#[derive(Debug, Clone)]
pub struct Endpoint(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    socket: Arc<Socket>,
    reader: AbortHandle,
}

#[derive(Debug)]
struct Socket {
    io: UdpSocket,
    state: UdpSocketState,
    local: SocketAddr,
    routes: Mutex<Routes>,
    strays: AtomicU64,
}

#[derive(Debug, Default)]
struct Routes {
    all: Vec<Arc<Route>>,
    /// The link that last took datagrams from each address.
    latest: FxHashMap<SocketAddr, Arc<Route>>,
}

#[derive(Debug, Default)]
struct Route {
    peer: OnceLock<Peer>,
    inbox: OnceLock<Weak<dyn Inbox>>,
}

#[derive(Debug, Clone, Copy)]
struct Peer {
    address: SocketAddr,
    /// The address of ours that it reached. libcast takes replies from no other.
    reached: Option<IpAddr>,
}

impl Endpoint {
    /// Binds a socket. This needs a tokio runtime.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Self::from_socket(std::net::UdpSocket::bind(address)?)
    }

    /// Takes over a socket of the embedder's own, and makes its buffers large enough for video.
    pub fn from_socket(socket: std::net::UdpSocket) -> io::Result<Self> {
        let runtime = crate::runtime()?;
        let state = UdpSocketState::new((&socket).into())?;
        // Some systems refuse a size that others trim, and the socket works without.
        let _ = state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER);
        let _ = state.set_send_buffer_size((&socket).into(), SOCKET_BUFFER);
        let (local, io) = (socket.local_addr()?, UdpSocket::from_std(socket)?);
        let socket =
            Arc::new(Socket { io, state, local, routes: Mutex::default(), strays: 0.into() });
        let reader = runtime.spawn(Arc::clone(&socket).read()).abort_handle();
        Ok(Self(Arc::new(Owner { socket, reader })))
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.socket.local
    }

    /// A link to `peer`. It also hears other ports of that host, from which some devices reply.
    pub fn connect(&self, peer: SocketAddr) -> UdpLink {
        let address = match (self.local_addr(), peer) {
            (SocketAddr::V6(_), SocketAddr::V4(v4)) => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            _ => peer,
        };
        let link = self.accept();
        link.route.peer.get_or_init(|| Peer { address, reached: None });
        link
    }

    /// A link to whoever first sends a datagram that the link's inbox takes for its own.
    pub fn accept(&self) -> UdpLink {
        let route = Arc::new(Route::default());
        self.0.socket.routes.lock().all.push(Arc::clone(&route));
        UdpLink { endpoint: self.clone(), route }
    }

    /// How many datagrams no link has wanted.
    pub fn strays(&self) -> u64 {
        self.0.socket.strays.load(Ordering::Relaxed)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

impl Socket {
    async fn read(self: Arc<Self>) {
        let mut storage = vec![0; MAX_READ * BATCH_SIZE];
        let mut metas = [RecvMeta::default(); BATCH_SIZE];
        let mut served: Vec<Arc<dyn Inbox>> = Vec::new();
        while self.io.readable().await.is_ok() {
            let mut chunks = storage.chunks_mut(MAX_READ);
            let mut buffers: [_; BATCH_SIZE] =
                std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
            let mut count = 0;
            // Other errors report ICMP messages about earlier datagrams, which prove nothing.
            let _ = self.io.try_io(Interest::READABLE, || {
                count = self.state.recv((&self.io).into(), &mut buffers, &mut metas)?;
                // A short batch has emptied the socket. Saying so saves a call that finds it out.
                if count < BATCH_SIZE { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            let now = Timestamp::now();
            for (meta, buffer) in metas.iter().zip(&buffers).take(count) {
                let datagrams = Datagrams { bytes: &buffer[..meta.len], stride: meta.stride };
                match self.deliver(now, meta, datagrams) {
                    Some(inbox) if served.iter().any(|known| Arc::ptr_eq(known, &inbox)) => {}
                    Some(inbox) => served.push(inbox),
                    None => {
                        _ = self.strays.fetch_add(datagrams.iter().len() as u64, Ordering::Relaxed)
                    }
                }
            }
            tokio::task::yield_now().await;
            served.drain(..).for_each(|inbox| inbox.reply());
        }
    }

    /// Offers `datagrams` to the link that had the last ones from there, and then to the others.
    fn deliver(
        &self,
        now: Timestamp,
        meta: &RecvMeta,
        datagrams: Datagrams<'_>,
    ) -> Option<Arc<dyn Inbox>> {
        let offer = |route: &Route| {
            let inbox = route.inbox.get()?.upgrade()?;
            inbox.receive(now, &mut datagrams.iter()).then_some(inbox)
        };
        let latest = self.routes.lock().latest.get(&meta.addr).cloned();
        if let Some(inbox) = latest.as_deref().and_then(offer) {
            return Some(inbox);
        }
        let mut others = self.routes.lock().all.clone();
        others.retain(|route| {
            let may_be_its =
                route.peer.get().is_none_or(|peer| peer.address.ip() == meta.addr.ip());
            may_be_its && latest.as_ref().is_none_or(|tried| !Arc::ptr_eq(tried, route))
        });
        let (inbox, route) = others.into_iter().find_map(|route| Some((offer(&route)?, route)))?;
        route.peer.get_or_init(|| Peer { address: meta.addr, reached: meta.dst_ip });
        let latest = &mut self.routes.lock().latest;
        latest.retain(|_, known| !Arc::ptr_eq(known, &route));
        latest.insert(meta.addr, route);
        Some(inbox)
    }
}

/// One peer's share of an [`Endpoint`].
#[derive(Debug)]
pub struct UdpLink {
    endpoint: Endpoint,
    route: Arc<Route>,
}

impl Link for UdpLink {
    fn datagram_sizes(&self) -> RangeInclusive<usize> {
        let address = self.route.peer.get().map_or(self.endpoint.local_addr(), |peer| peer.address);
        SAFE_DATAGRAM..=if address.ip().to_canonical().is_ipv4() {
            ETHERNET_V4
        } else {
            ETHERNET_V6
        }
    }

    fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
        let peer = self.route.peer.get().ok_or(io::ErrorKind::NotConnected)?;
        let Socket { io, state, .. } = &*self.endpoint.0.socket;
        let at_once = datagrams.stride.max(1) * state.max_gso_segments();
        datagrams.bytes.chunks(at_once).try_for_each(|contents| {
            let transmit = Transmit {
                destination: peer.address,
                ecn: None,
                contents,
                segment_size: Some(datagrams.stride),
                src_ip: peer.reached,
            };
            state.try_send(io.into(), &transmit)
        })
    }

    fn listen(&self, inbox: Weak<dyn Inbox>) {
        self.route.inbox.get_or_init(|| inbox);
    }
}

impl Drop for UdpLink {
    fn drop(&mut self) {
        let mut routes = self.endpoint.0.socket.routes.lock();
        routes.all.retain(|route| !Arc::ptr_eq(route, &self.route));
        routes.latest.retain(|_, route| !Arc::ptr_eq(route, &self.route));
    }
}
