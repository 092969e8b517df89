use std::net::SocketAddr;
use std::time::Duration;

use castflow_session::{Error, Invite, Listener};
use tokio::net::UdpSocket;
use tokio::task::JoinHandle;

use crate::{LOOPBACK, Pair, listener};

/// A session through a relay, which sends on whatever `tamper` makes of each media datagram.
async fn relayed(
    listener: &mut Listener,
    tamper: fn(&[u8]) -> Vec<Vec<u8>>,
) -> (Pair, JoinHandle<()>) {
    let (socket, receiver) =
        (UdpSocket::bind(LOOPBACK).await.unwrap(), listener.invite().addresses[0]);
    let invite =
        Invite { addresses: vec![socket.local_addr().unwrap()], ..listener.invite().clone() };
    let relay = tokio::spawn(async move {
        let (mut buffer, mut sender) = ([0; 2048], None::<SocketAddr>);
        while let Ok((len, from)) = socket.recv_from(&mut buffer).await {
            let (datagram, sender) = (&buffer[..len], *sender.get_or_insert(from));
            let is_media = datagram[0] >> 6 == 2;
            for datagram in if is_media { tamper(datagram) } else { vec![datagram.into()] } {
                _ = socket.send_to(&datagram, if from == sender { receiver } else { sender }).await;
            }
        }
    });
    (Pair::by(invite, listener).await, relay)
}

#[tokio::test]
async fn altered_and_replayed_datagrams_are_counted_and_change_no_frame() {
    let (pair, _relay) = relayed(&mut listener(), |datagram| {
        let mut altered = datagram.to_vec();
        altered[datagram.len() / 2] ^= 1;
        vec![altered, datagram.into(), datagram.into()]
    })
    .await;
    for seed in 0..11 {
        pair.carry(seed).await;
    }
    pair.sending.sender().flush().await;
    let (media, feedback) = (pair.receiving.rejected(), pair.sending.rejected());
    assert!(media.altered >= 50 && media.replayed >= 50, "{media:?}");
    assert!(feedback.altered > 0 && feedback.replayed > 0, "{feedback:?}");
}

#[tokio::test]
async fn stray_datagrams_are_counted_and_change_no_frame() {
    let mut listener = listener();
    let (pair, stranger) =
        (Pair::at(&mut listener).await, UdpSocket::bind(LOOPBACK).await.unwrap());
    for first_byte in [0x00, 0x41, 0x80, 0xc0] {
        stranger.send_to(&[first_byte; 100], listener.invite().addresses[0]).await.unwrap();
    }
    pair.carry(0).await;
    assert_eq!((listener.strays(), pair.receiving.rejected()), (4, Default::default()));
}

#[tokio::test]
async fn both_ends_notice_when_the_path_is_cut() {
    let (pair, relay) = relayed(&mut listener(), |datagram| vec![datagram.into()]).await;
    pair.carry(0).await;
    relay.abort();
    pair.sending.set_timeout(Duration::from_secs(3));
    pair.receiving.set_timeout(Duration::from_secs(3));
    let ends = tokio::join!(pair.sending.ended(), pair.receiving.ended());
    assert!(matches!(ends, (Err(Error::Silent), Err(Error::Silent))), "{ends:?}");
    assert!(pair.receiving.receiver().video().unwrap().next_frame().await.is_none());
}
