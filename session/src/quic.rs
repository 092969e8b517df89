//! Runs quinn on the socket that carries the media.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use aws_lc_rs::hmac;
use castflow_link::{Authenticated, Datagrams, Endpoint, Peer, Side, UdpLink};
use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{
    AckFrequencyConfig, AsyncUdpSocket, ConnectionId, ConnectionIdGenerator, EndpointConfig,
    ServerConfig, TransportConfig, UdpPoller,
};
use quinn_proto::HashedConnectionIdGenerator;
use tokio::sync::mpsc;

use crate::congestion::OpenWindow;
use crate::{Identity, tls};

/// How long a peer has to answer while a session begins or ends.
pub(crate) const REPLY_TIME: Duration = Duration::from_secs(3);

/// QUIC learns of the sender's new address from its own packets alone, so it is never quieter than
/// this. Only the sender pings, which both ends hear of.
const KEEP_ALIVE: Duration = Duration::from_millis(1400);

/// The most bytes of a stream that may be under way: 2.6 Mbit/s at a round trip of 100 ms.
const STREAM_WINDOW: u32 = 32 << 10;

/// Datagrams that may wait for quinn, and the largest: it is never told to try larger ones.
const QUEUE: usize = 1024;
const MAX_DATAGRAM: usize = 1500;

/// A UDP port with media and QUIC on it.
#[derive(Debug, Clone)]
pub(crate) struct Port {
    pub(crate) media: Endpoint,
    pub(crate) quic: quinn::Endpoint,
}

impl Port {
    /// A sender's port. It takes every QUIC datagram, since a stateless reset looks like none of ours.
    pub(crate) fn of_sender(media: Endpoint) -> io::Result<Self> {
        Self::new(media, EndpointConfig::default(), None, |_| true)
    }

    /// A receiver's port. Its connection ids and reset tokens follow from `identity`, so that after a
    /// restart it knows the packets of its former sessions, and can reset those.
    pub(crate) fn of_receiver(media: Endpoint, identity: &Identity) -> io::Result<Self> {
        let mut server = ServerConfig::with_crypto(Arc::new(tls::server(identity)?));
        server.transport_config(transport(Side::Receiver));
        let reset_key = identity.reset_key();
        let seed = hmac::sign(&reset_key, b"connection ids");
        let key = u64::from_be_bytes(*seed.as_ref().first_chunk().expect("a tag is longer"));
        let mut config = EndpointConfig::new(Arc::new(reset_key));
        config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(key)));
        let ids = HashedConnectionIdGenerator::from_key(key);
        Self::new(media, config, Some(server), move |datagram| is_for_us(datagram, &ids))
    }

    fn new(
        media: Endpoint,
        mut config: EndpointConfig,
        server: Option<ServerConfig>,
        is_wanted: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
    ) -> io::Result<Self> {
        config.grease_quic_bit(false).supported_versions(vec![1]);
        let (queue, arrivals) = mpsc::channel(QUEUE);
        media.divert_quic(move |peer, datagram| {
            datagram.len() <= MAX_DATAGRAM
                && is_wanted(datagram)
                && queue.try_send((peer, datagram.to_vec())).is_ok()
        });
        let socket = Arc::new(Socket { endpoint: media.clone(), arrivals: arrivals.into() });
        let runtime = Arc::new(quinn::TokioRuntime);
        let quic = quinn::Endpoint::new_with_abstract_socket(config, server, socket, runtime)?;
        Ok(Self { media, quic })
    }

    /// The link for media that runs beside `connection`, on the same path.
    pub(crate) fn link(
        &self,
        connection: &quinn::Connection,
        side: Side,
    ) -> Authenticated<UdpLink> {
        let peer = Peer { address: connection.remote_address(), reached: connection.local_ip() };
        let link =
            Authenticated::new(self.media.dedicate(peer), tls::link_secret(connection), side);
        if side == Side::Receiver { link.following_peer() } else { link }
    }
}

/// Whether it has the long header of QUIC version 1, or a short one with a connection id of ours.
/// quinn would drop the rest too, but not count them.
fn is_for_us(datagram: &[u8], ids: &impl ConnectionIdGenerator) -> bool {
    let is_ours = |id| ids.validate(&ConnectionId::new(id)).is_ok();
    match datagram {
        [0x80..=0xff, 0, 0, 0, 1, ..] => true,
        [0..0x80, rest @ ..] => rest.get(..ids.cid_len()).is_some_and(is_ours),
        _ => false,
    }
}

/// Allows the control stream and each end's stream of events, and nothing else that could hold memory.
pub(crate) fn transport(side: Side) -> Arc<TransportConfig> {
    // One acknowledgement serves for a whole chunk of events, since the return path may be slow.
    let mut seldom = AckFrequencyConfig::default();
    seldom.ack_eliciting_threshold(8u8.into());
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(u8::from(side == Side::Receiver).into())
        .max_concurrent_uni_streams(1u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .send_window(256 << 10)
        .mtu_discovery_config(None)
        // A sender's default of 333 ms would leave time for only two tries at a handshake. A
        // receiver's part takes 400 ms at 64 kbit/s, and repeating that would only queue.
        .initial_rtt(Duration::from_millis(if side == Side::Sender { 100 } else { 333 }))
        // The watchdog hears the media too.
        .max_idle_timeout(None)
        .congestion_controller_factory(Arc::new(OpenWindow))
        .ack_frequency_config(Some(seldom))
        .keep_alive_interval((side == Side::Sender).then_some(KEEP_ALIVE));
    Arc::new(config)
}

#[derive(Debug)]
struct Socket {
    endpoint: Endpoint,
    arrivals: Mutex<mpsc::Receiver<(Peer, Vec<u8>)>>,
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    /// A datagram that the socket will not take is lost, which QUIC repairs or times out on.
    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let peer = Peer { address: transmit.destination, reached: transmit.src_ip };
        let _ = self.endpoint.send_to(peer, Datagrams::one(transmit.contents));
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let arrival = ready!(self.arrivals.lock().poll_recv(context));
        let (peer, datagram) = arrival.ok_or(io::ErrorKind::NotConnected)?;
        let len = datagram.len().min(buffers[0].len());
        buffers[0][..len].copy_from_slice(&datagram[..len]);
        metas[0] =
            RecvMeta { addr: peer.address, len, stride: len, ecn: None, dst_ip: peer.reached };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.endpoint.local_addr())
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
