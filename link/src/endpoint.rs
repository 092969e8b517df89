use std::fmt;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use quinn_udp::{BATCH_SIZE, RecvMeta, Transmit, UdpSocketState};
use tokio::task::AbortHandle;

use crate::arrival::{ArrivalClock, Reading};
use crate::readable::Readable;
use crate::routes::{Migrating, Route, Routes};
use crate::{Datagrams, Inbox, Link, SAFE_DATAGRAM, Timestamp};

/// Room for a large key frame that arrives while the reading thread is busy. The system may
/// grant less: on Linux, `net.core.rmem_max` and `wmem_max` set the limit.
const SOCKET_BUFFER: usize = 4 << 20;

/// The most that GRO hands over at once.
const MAX_READ: usize = 1 << 16;

/// While more is waiting to be read, replies wait up to this long, so that one serves for all.
const MAX_REPLY_DELAY: Duration = Duration::from_micros(150);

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
    io: Readable,
    state: UdpSocketState,
    local: SocketAddr,
    routes: Routes,
    strays: AtomicU64,
    quic: OnceLock<Quic>,
}

/// Takes a QUIC datagram, and returns whether it was wanted.
type TakeQuic = dyn Fn(Peer, &[u8]) -> bool + Send + Sync;

struct Quic(Box<TakeQuic>);

impl Quic {
    /// QUIC sets the second bit of its first byte, and RTP and RTCP clear it (RFC 9443).
    fn owns(datagram: &[u8]) -> bool {
        datagram.first().is_some_and(|first| first & 0x40 != 0)
    }
}

impl fmt::Debug for Quic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quic").finish_non_exhaustive()
    }
}

/// The far end of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Peer {
    /// Its address.
    pub address: SocketAddr,
    /// The address of ours that it reached, if known. Peers take replies from no other.
    pub reached: Option<IpAddr>,
}

impl Endpoint {
    /// Binds a socket.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Self::from_socket(std::net::UdpSocket::bind(address)?)
    }

    /// Takes over a socket of the embedder's own, and makes its buffers large enough for video.
    pub fn from_socket(socket: std::net::UdpSocket) -> io::Result<Self> {
        let runtime = crate::runtime()?;
        let _inside = runtime.enter();
        let state = UdpSocketState::new((&socket).into())?;
        // Some systems refuse a size that others trim, and the socket works without.
        let _ = state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER);
        let _ = state.set_send_buffer_size((&socket).into(), SOCKET_BUFFER);
        let (local, io) = (socket.local_addr()?, Readable::new(socket)?);
        let (routes, strays, quic) = Default::default();
        let socket = Arc::new(Socket { io, state, local, routes, strays, quic });
        let clock = ArrivalClock::new(Reading::now());
        let reader = runtime.spawn(Arc::clone(&socket).read(clock)).abort_handle();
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
        *link.route.peer.lock() = Some(Peer { address, reached: None });
        link
    }

    /// A link to whoever first sends a datagram that the link's inbox takes for its own.
    pub fn accept(&self) -> UdpLink {
        let route = Arc::new(Route::default());
        self.0.socket.routes.open(&route);
        UdpLink { endpoint: self.clone(), route }
    }

    /// A link that hears all that comes from the address of `peer`, and nothing else. It takes
    /// over from any earlier such link. However many there are, a datagram costs one look-up.
    pub fn dedicate(&self, peer: Peer) -> UdpLink {
        let route = Arc::default();
        self.0.socket.routes.dedicate(&route, peer);
        UdpLink { endpoint: self.clone(), route }
    }

    /// Shares the port with a QUIC stack, which must not grease the QUIC bit. Its datagrams go to
    /// `take`, which says whether each was wanted, and it replies through
    /// [`send_to`](Self::send_to). Only the first call has any effect.
    pub fn divert_quic(&self, take: impl Fn(Peer, &[u8]) -> bool + Send + Sync + 'static) {
        self.0.socket.quic.get_or_init(|| Quic(Box::new(take)));
    }

    /// Sends to `peer` as [`Link::send`] does.
    pub fn send_to(&self, peer: Peer, datagrams: Datagrams<'_>) -> io::Result<()> {
        let Socket { io, state, .. } = &*self.0.socket;
        let at_once = datagrams.stride.max(1) * state.max_gso_segments();
        datagrams.bytes.chunks(at_once).enumerate().try_for_each(|(earlier, contents)| {
            let transmit = Transmit {
                destination: peer.address,
                ecn: None,
                contents,
                segment_size: Some(datagrams.stride),
                src_ip: peer.reached,
            };
            // Once some have gone the rest are lost, since another try would repeat those.
            let sent = state.try_send(io.socket().into(), &transmit);
            if earlier == 0 { sent } else { sent.map_err(io::Error::other) }
        })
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
    async fn read(self: Arc<Self>, mut clock: ArrivalClock) {
        let mut storage = vec![0; MAX_READ * BATCH_SIZE];
        let mut metas = [RecvMeta::default(); BATCH_SIZE];
        let mut served: Vec<Arc<dyn Inbox>> = Vec::new();
        let mut unanswered_since = None;
        while self.io.wait().await.is_ok() {
            let mut chunks = storage.chunks_mut(MAX_READ);
            let mut buffers: [_; BATCH_SIZE] =
                std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
            let mut count = 0;
            // Other errors report ICMP messages about earlier datagrams, which prove nothing.
            let _ = self.io.try_read(|| {
                count = self.state.recv(self.io.socket().into(), &mut buffers, &mut metas)?;
                // On Linux a short batch has emptied the socket, and saying so saves a call.
                let emptied = cfg!(target_os = "linux") && count < BATCH_SIZE;
                if emptied { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            let read = Reading::now();
            for (meta, buffer) in metas.iter().zip(&buffers).take(count) {
                let datagrams = Datagrams { bytes: &buffer[..meta.len], stride: meta.stride };
                let peer = Peer { address: meta.addr, reached: meta.dst_ip };
                let arrived = clock.arrival(meta.timestamp, read);
                if let Some(inbox) = self.sort(arrived, peer, datagrams)
                    && !served.iter().any(|known| Arc::ptr_eq(known, &inbox))
                {
                    served.push(inbox);
                }
            }
            if count < BATCH_SIZE {
                clock.on_emptied(read);
            }
            tokio::task::yield_now().await;
            let since = *unanswered_since.get_or_insert(read.monotonic);
            if Timestamp::now() - since > MAX_REPLY_DELAY || !self.io.has_more() {
                unanswered_since = None;
                served.drain(..).for_each(|inbox| inbox.reply());
            }
        }
    }

    /// Parts QUIC from media, which GRO may have joined. Returns the inbox that took the media.
    fn sort(&self, now: Timestamp, peer: Peer, datagrams: Datagrams<'_>) -> Option<Arc<dyn Inbox>> {
        let quic = self.quic.get();
        if let Some(Quic(take)) = quic {
            self.stray(datagrams.iter().filter(|it| Quic::owns(it) && !take(peer, it)).count());
        }
        let media = || datagrams.iter().filter(|it| quic.is_none() || !Quic::owns(it));
        media().next()?;
        let (inbox, is_stray) = self.routes.deliver(now, peer, media);
        if is_stray {
            self.stray(media().count());
        }
        inbox
    }

    fn stray(&self, count: usize) {
        self.strays.fetch_add(count as u64, Ordering::Relaxed);
    }
}

/// One peer's share of an [`Endpoint`].
#[derive(Debug)]
pub struct UdpLink {
    endpoint: Endpoint,
    route: Arc<Route>,
}

impl UdpLink {
    /// Where it sends, once that is known.
    pub fn peer(&self) -> Option<Peer> {
        *self.route.peer.lock()
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Offers `inbox` the datagrams that no link wants.
    pub(crate) fn allow_migration(&self, inbox: Weak<dyn Migrating>) {
        self.endpoint.0.socket.routes.allow_migration(&self.route, inbox);
    }

    /// From now on it sends to `peer`, and is dedicated to that address.
    pub(crate) fn migrate(&self, peer: Peer) {
        self.endpoint.0.socket.routes.dedicate(&self.route, peer);
    }
}

impl Link for UdpLink {
    fn datagram_sizes(&self) -> RangeInclusive<usize> {
        let address = self.peer().map_or(self.endpoint.local_addr(), |peer| peer.address);
        SAFE_DATAGRAM..=if address.ip().to_canonical().is_ipv4() {
            ETHERNET_V4
        } else {
            ETHERNET_V6
        }
    }

    fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
        self.endpoint.send_to(self.peer().ok_or(io::ErrorKind::NotConnected)?, datagrams)
    }

    fn listen(&self, inbox: Weak<dyn Inbox>) {
        self.route.inbox.get_or_init(|| inbox);
    }
}

impl Drop for UdpLink {
    fn drop(&mut self) {
        self.endpoint.0.socket.routes.remove(&self.route);
    }
}
