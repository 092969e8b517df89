//! Runs quinn on the socket that carries the media.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use castflow_link::{Authenticated, Datagrams, Endpoint, Peer, Side, UdpLink};
use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{
    AckFrequencyConfig, AsyncUdpSocket, ConnectionId, ConnectionIdGenerator, TransportConfig,
    UdpPoller,
};
use quinn_proto::HashedConnectionIdGenerator;
use tokio::sync::mpsc;

use crate::tls;

/// How long a peer may say nothing before it counts as dead.
pub(crate) const SILENCE: Duration = Duration::from_secs(3);

/// QUIC counts silence from the first unanswered ping, so a death shows within the sum of both.
/// A ping costs an idle sender four wake-ups, so it is as seldom as lets one be lost and repaired.
const KEEP_ALIVE: Duration = Duration::from_millis(1400);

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
    pub(crate) fn new(media: Endpoint, server: Option<quinn::ServerConfig>) -> io::Result<Self> {
        let key = rand::random();
        let mut config = quinn::EndpointConfig::default();
        config.grease_quic_bit(false).supported_versions(vec![1]);
        config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(key)));

        let (ids, (queue, arrivals)) =
            (HashedConnectionIdGenerator::from_key(key), mpsc::channel(QUEUE));
        media.divert_quic(move |peer, datagram| {
            is_for_us(datagram, &ids) && queue.try_send((peer, datagram.to_vec())).is_ok()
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
        Authenticated::new(self.media.dedicate(peer), tls::link_secret(connection), side)
    }
}

/// Whether it has the long header of QUIC version 1, or a short one with a connection id of ours.
/// quinn would drop the rest too, but not count them.
fn is_for_us(datagram: &[u8], ids: &impl ConnectionIdGenerator) -> bool {
    let is_ours = |id| ids.validate(&ConnectionId::new(id)).is_ok();
    match datagram {
        _ if datagram.len() > MAX_DATAGRAM => false,
        [0x80..=0xff, 0, 0, 0, 1, ..] => true,
        [0..0x80, rest @ ..] => rest.get(..ids.cid_len()).is_some_and(is_ours),
        _ => false,
    }
}

/// Allows the one stream that a sender opens, and nothing else that could hold memory.
pub(crate) fn transport(side: Side) -> Arc<TransportConfig> {
    // Every timer that is spared keeps an idle session asleep: none for a delayed
    // acknowledgement, and pings from one end only, which both ends hear of.
    let mut at_once = AckFrequencyConfig::default();
    at_once.ack_eliciting_threshold(0u8.into());
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(u8::from(side == Side::Receiver).into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window((256u32 << 10).into())
        .send_window(256 << 10)
        .mtu_discovery_config(None)
        // The default of 333 ms would leave time for only two tries at a handshake.
        .initial_rtt(Duration::from_millis(100))
        .max_idle_timeout(SILENCE.try_into().ok())
        .ack_frequency_config(Some(at_once))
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
