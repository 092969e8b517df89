//! How an endpoint shares one real socket among links and QUIC.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use castflow_link::{Datagrams, Endpoint, Inbox, Link, Peer, Timestamp};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Takes the datagrams that end in its letter.
struct Filter(u8, UnboundedSender<Vec<u8>>);

impl Inbox for Filter {
    fn receive(&self, _: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> bool {
        let its_own = datagrams.filter(|datagram| datagram.ends_with(&[self.0]));
        its_own.fold(false, |_, datagram| self.1.send(datagram.into()).is_ok())
    }

    fn reply(&self) {}
}

fn listen(link: &impl Link, letter: u8) -> (Arc<Filter>, UnboundedReceiver<Vec<u8>>) {
    let (taken, arrivals) = unbounded_channel();
    let inbox = Arc::new(Filter(letter, taken));
    link.listen(Arc::downgrade(&inbox) as Weak<dyn Inbox>);
    (inbox, arrivals)
}

fn endpoint() -> Endpoint {
    Endpoint::bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap()
}

#[tokio::test]
async fn an_accepting_link_replies_to_whoever_its_inbox_took() {
    let (here, stranger, peer) = (endpoint(), endpoint(), endpoint());
    let (link, back) = (here.accept(), peer.connect(here.local_addr()));
    let ((_near, mut arrivals), (_far, mut replies)) = (listen(&link, b'a'), listen(&back, b'r'));
    stranger.connect(here.local_addr()).send(Datagrams::one(b"x")).unwrap();
    back.send(Datagrams::one(b"a")).unwrap();
    assert_eq!(arrivals.recv().await.unwrap(), b"a");
    link.send(Datagrams::one(b"r")).unwrap();
    assert_eq!(replies.recv().await.unwrap(), b"r");
    assert_eq!(here.strays(), 1);
}

#[tokio::test]
async fn a_dedicated_link_hears_no_other_port_of_its_host() {
    let (here, stranger, peer) = (endpoint(), endpoint(), endpoint());
    let link = here.dedicate(Peer { address: peer.local_addr(), reached: None });
    let (_inbox, mut arrivals) = listen(&link, b'a');
    stranger.connect(here.local_addr()).send(Datagrams::one(b"1a")).unwrap();
    peer.connect(here.local_addr()).send(Datagrams::one(b"2a")).unwrap();
    assert_eq!(arrivals.recv().await.unwrap(), b"2a");
    assert_eq!(here.strays(), 1);
}

#[tokio::test]
async fn quic_and_media_are_parted_within_one_batch() {
    let (here, peer) = (endpoint(), endpoint());
    let link = here.accept();
    let (_inbox, mut media) = listen(&link, b'a');
    let (diverted, mut quic) = unbounded_channel();
    here.divert_quic(move |_, datagram| diverted.send(datagram.to_vec()).is_ok());
    let batch = Datagrams { bytes: b"\x80a\x41a\x81a\xc0a", stride: 2 };
    peer.connect(here.local_addr()).send(batch).unwrap();
    for (media_packet, quic_packet) in [(b"\x80a", b"\x41a"), (b"\x81a", b"\xc0a")] {
        assert_eq!(media.recv().await.unwrap(), media_packet);
        assert_eq!(quic.recv().await.unwrap(), quic_packet);
    }
}

/// Keeps the times that it is given.
struct Times(UnboundedSender<Timestamp>);

impl Inbox for Times {
    fn receive(&self, now: Timestamp, _: &mut dyn Iterator<Item = &[u8]>) -> bool {
        self.0.send(now).is_ok()
    }

    fn reply(&self) {}
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_datagram_that_waits_for_a_busy_thread_keeps_its_arrival_time() {
    let (here, peer, (noted, mut times)) = (endpoint(), endpoint(), unbounded_channel());
    let (link, inbox) = (here.accept(), Arc::new(Times(noted)));
    link.listen(Arc::downgrade(&inbox) as Weak<dyn Inbox>);
    // The kernel begins to stamp a little after it is first asked to.
    for _ in 0..20 {
        let before = Timestamp::now();
        peer.connect(here.local_addr()).send(Datagrams::one(b"a")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
        let (woke, arrived) = (Timestamp::now(), times.recv().await.unwrap());
        assert!(arrived >= before);
        if arrived < woke {
            return;
        }
    }
    panic!("every datagram was timed when it was read");
}
