//! Outages, new addresses and restarts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use castflow_link::Timestamp;
use castflow_sender::Frame;
use castflow_session::{Error, Identity, Invite, Listener, ListenerConfig};
use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{LOOPBACK, Pair, accept, connect, listener};

/// Says whether a datagram passes, given the outer socket's number and whether it is outbound.
type Rule = fn(usize, bool, &[u8]) -> bool;

/// A NAT in front of the sender, with two outer sockets.
struct Nat {
    invite: Invite,
    rule: Arc<Mutex<Rule>>,
    /// What the receiver sent to the second outer socket.
    at_second: Arc<Mutex<Vec<Vec<u8>>>>,
    _tasks: JoinSet<()>,
}

impl Nat {
    async fn before(invite: &Invite) -> Self {
        let bind = async || Arc::new(UdpSocket::bind(LOOPBACK).await.unwrap());
        let (inner, outer) = (bind().await, [bind().await, bind().await]);
        let rule = Arc::new(Mutex::new((|socket, _, _| socket == 0) as Rule));
        let (receiver, sender) = (invite.addresses[0], Arc::new(Mutex::new(None::<SocketAddr>)));
        let (at_second, mut tasks) = (Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        for (number, socket) in outer.iter().cloned().enumerate() {
            let (inner, rule, sender, seen) =
                (inner.clone(), rule.clone(), sender.clone(), at_second.clone());
            tasks.spawn(async move {
                let mut buffer = [0; 2048];
                while let Ok(len) = socket.recv(&mut buffer).await {
                    seen.lock().extend((number == 1).then(|| buffer[..len].to_vec()));
                    let to = sender.lock().filter(|_| rule.lock()(number, false, &buffer[..len]));
                    if let Some(to) = to {
                        _ = inner.send_to(&buffer[..len], to).await;
                    }
                }
            });
        }
        let invite = Invite { addresses: vec![inner.local_addr().unwrap()], ..invite.clone() };
        let outbound = rule.clone();
        tasks.spawn(async move {
            let mut buffer = [0; 2048];
            while let Ok((len, from)) = inner.recv_from(&mut buffer).await {
                *sender.lock() = Some(from);
                // The second goes first, so that it wins where both have a copy.
                for (number, socket) in outer.iter().enumerate().rev() {
                    if outbound.lock()(number, true, &buffer[..len]) {
                        _ = socket.send_to(&buffer[..len], receiver).await;
                    }
                }
            }
        });
        Self { invite, rule, at_second, _tasks: tasks }
    }

    async fn with_session() -> (Self, Pair) {
        let mut listener = listener();
        let nat = Self::before(listener.invite()).await;
        let pair = Pair::by(nat.invite.clone(), &mut listener).await;
        pair.carry(0).await;
        (nat, pair)
    }

    fn set(&self, rule: Rule) {
        *self.rule.lock() = rule;
    }
}

fn is_quic(datagram: &[u8]) -> bool {
    datagram[0] & 0x40 != 0
}

#[tokio::test]
async fn a_session_follows_its_sender_to_a_new_address_and_back() {
    let (nat, pair) = Nat::with_session().await;
    for rule in [(|socket, _, _| socket == 1) as Rule, |socket, _, _| socket == 0] {
        nat.set(rule);
        pair.carry(1).await;
        // Acknowledgements come back too.
        pair.sending.sender().flush().await;
        assert!(pair.sending.silence() < Duration::from_secs(3));
    }
    nat.set(|socket, _, _| socket == 1);
    pair.close().await;
}

#[tokio::test]
async fn an_address_that_only_repeats_the_senders_datagrams_gets_nothing_but_challenges() {
    let (nat, pair) = Nat::with_session().await;
    nat.set(|socket, outbound, datagram| socket == 0 || (outbound && !is_quic(datagram)));
    for seed in 0..5 {
        pair.carry(seed).await;
        pair.sending.sender().flush().await;
    }
    let sent_there = nat.at_second.lock().clone();
    assert!(!sent_there.is_empty());
    assert!(sent_there.iter().all(|it| it[0] == 4 && it.len() == 33), "{sent_there:?}");
    pair.close().await;
}

#[tokio::test]
async fn the_media_alone_or_quic_alone_keeps_a_session_alive() {
    let outlives = async |rule: Rule| {
        let (nat, pair) = Nat::with_session().await;
        pair.sending.set_timeout(Duration::from_secs(3));
        pair.receiving.set_timeout(Duration::from_secs(3));
        nat.set(rule);
        for _ in 0..10 {
            _ = pair
                .sending
                .sender()
                .video()
                .unwrap()
                .try_enqueue(Frame::key("", Timestamp::now()));
            sleep(Duration::from_millis(500)).await;
        }
        assert!(pair.sending.try_ended().is_none() && pair.receiving.try_ended().is_none());
        nat.set(|socket, _, _| socket == 0);
        pair.close().await;
    };
    tokio::join!(
        outlives(|socket, _, datagram| socket == 0 && is_quic(datagram)),
        outlives(|socket, _, datagram| socket == 0 && !is_quic(datagram)),
    );
}

#[tokio::test]
async fn an_outage_shows_as_silence_and_the_session_goes_on_from_a_new_address() {
    let (nat, pair) = Nat::with_session().await;
    nat.set(|_, _, _| false);
    sleep(Duration::from_secs(5)).await;
    assert!(pair.sending.silence().min(pair.receiving.silence()) > Duration::from_secs(4));
    nat.set(|socket, _, _| socket == 1);
    pair.carry(1).await;
    pair.close().await;
}

#[tokio::test]
async fn a_sender_learns_that_its_receiver_has_restarted() {
    let identity = Identity::generate().unwrap();
    let start = |address| Listener::bind_as(&identity, address, ListenerConfig::default());
    let first = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut listener = {
        let _inside = first.enter();
        start(LOOPBACK).unwrap()
    };
    let (invite, (crash, crashed)) = (listener.invite().clone(), tokio::sync::oneshot::channel());
    let receiving = tokio::task::spawn_blocking(move || {
        let session = first.block_on(async { tokio::join!(accept(&mut listener), crashed).0 });
        // With its runtime gone first, it says no goodbye.
        drop((first, session, listener));
    });
    let sending = connect(&invite).await.unwrap();
    crash.send(()).unwrap();
    receiving.await.unwrap();

    let mut listener = start(invite.addresses[0]).unwrap();
    assert_eq!(*listener.invite(), invite);
    assert!(matches!(sending.ended().await, Err(Error::Restarted)));

    let Pair { sending, receiving } = Pair::by(invite, &mut listener).await;
    let told = async {
        assert!(matches!(sending.ended().await, Err(Error::Restarted)));
        sending.close().await
    };
    tokio::try_join!(receiving.close_for_restart(), told).unwrap();
}
