//! Links that take only their peer's datagrams, and can follow it to a new address.

mod path_validation;
mod replay;
mod tag;

use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use self::path_validation::{PathMessage, PathValidator};
use self::replay::ReplayWindow;
pub use self::tag::LinkSecret;
use self::tag::{Signer, TRAILER_LEN, Tagged, Verifier};
use crate::routes::Migrating;
use crate::{Datagrams, Inbox, Link, Peer, Side, Timestamp, UdpLink};

/// A link that tags every datagram, and delivers only those that its peer tagged, once each.
///
/// Both ends must be wrapped. It hides nothing, and makes datagrams 24 bytes longer.
///
/// ```
/// use castflow_link::{Authenticated, Endpoint, Link, LinkSecret, Side};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// # let receiver_address = "127.0.0.1:7400".parse().unwrap();
/// let secret = LinkSecret::random();
/// // Your signalling carries `secret.0` to the receiver, which wraps its link as `Side::Receiver`.
/// let udp = Endpoint::bind("127.0.0.1:0".parse().unwrap())?.connect(receiver_address);
/// let link = Authenticated::new(udp, secret, Side::Sender);
/// assert_eq!(link.datagram_sizes(), 1208..=1448);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Authenticated<L>(Arc<Shared<L>>);

/// The inbox of the wrapped link.
#[derive(Debug)]
struct Shared<L> {
    link: L,
    signer: Mutex<Signer>,
    /// Held while the inbox runs, which may call the embedder's code. So only the reader takes it.
    incoming: Mutex<Incoming>,
    heard: Arc<Mutex<Heard>>,
    validator: Mutex<PathValidator>,
    inbox: OnceLock<Weak<dyn Inbox>>,
}

/// What has come from the peer.
#[derive(Debug)]
struct Incoming {
    verifier: Verifier,
    /// Absent until the inbox has taken a datagram. A replay from another link with the same
    /// secret is of another session, so it is not taken, and cannot place the window.
    window: Option<ReplayWindow>,
    rejected: Rejected,
}

/// What others may read of that.
#[derive(Debug, Default)]
struct Heard {
    rejected: Rejected,
    last: Option<Timestamp>,
}

/// What some datagrams from one address came to.
#[derive(Debug, Default)]
struct Delivery {
    /// Whether any was genuine and new.
    is_peer: bool,
    message: Option<PathMessage>,
}

/// The datagrams that an [`Authenticated`] link has dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejected {
    /// Those with a wrong tag: changed on the way, or never the peer's.
    pub altered: u64,
    /// Genuine ones that had arrived before, were overtaken by more than 8,128 others, or are of
    /// another link with the same secret.
    pub replayed: u64,
}

/// Reads a link's [`Rejected`] counts, also after a sender or receiver has taken the link.
#[derive(Debug, Clone)]
pub struct Rejections(Arc<Mutex<Heard>>);

impl Rejections {
    /// The counts so far.
    pub fn get(&self) -> Rejected {
        self.0.lock().rejected
    }
}

/// Reads when a link last heard its peer, also after a sender or receiver has taken the link.
#[derive(Debug, Clone)]
pub struct Liveness(Arc<Mutex<Heard>>);

impl Liveness {
    /// When the latest datagram arrived that was genuine and no replay.
    pub fn last_heard(&self) -> Option<Timestamp> {
        self.0.lock().last
    }
}

impl<L: Link> Authenticated<L> {
    /// Wraps `link`, whose near end is `side`.
    pub fn new(link: L, secret: LinkSecret, side: Side) -> Self {
        let verifier = Verifier::new(&secret, side.other());
        let incoming = Incoming { verifier, window: None, rejected: Rejected::default() };
        Self(Arc::new(Shared {
            link,
            signer: Mutex::new(Signer::new(&secret, side)),
            incoming: Mutex::new(incoming),
            heard: Arc::default(),
            validator: Mutex::default(),
            inbox: OnceLock::new(),
        }))
    }

    /// Where to read how many datagrams it has dropped.
    pub fn rejections(&self) -> Rejections {
        Rejections(Arc::clone(&self.0.heard))
    }

    /// Where to read when it last heard its peer.
    pub fn liveness(&self) -> Liveness {
        Liveness(Arc::clone(&self.0.heard))
    }
}

impl Authenticated<UdpLink> {
    /// Lets the peer change its address, as after a NAT's rebinding or a move to another network.
    ///
    /// Genuine datagrams are then taken from anywhere. A new address gets nothing but challenges,
    /// at most one for each datagram from it, until the peer has answered one from there.
    pub fn following_peer(self) -> Self {
        self.0.link.allow_migration(Arc::downgrade(&self.0) as Weak<dyn Migrating>);
        self
    }
}

impl<L: Link> Link for Authenticated<L> {
    fn datagram_sizes(&self) -> RangeInclusive<usize> {
        let (safe, largest) = self.0.link.datagram_sizes().into_inner();
        safe.saturating_sub(TRAILER_LEN)..=largest.saturating_sub(TRAILER_LEN)
    }

    fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
        self.0.link.send(self.0.signer.lock().sign(datagrams)?)
    }

    fn listen(&self, inbox: Weak<dyn Inbox>) {
        self.0.inbox.get_or_init(|| inbox);
        self.0.link.listen(Arc::downgrade(&self.0) as Weak<dyn Inbox>);
    }
}

impl Incoming {
    /// The packet and counter of `datagram`, if it is genuine and not known to be a replay.
    fn open<'a>(&mut self, datagram: &'a [u8]) -> Option<Tagged<'a>> {
        let Some(tagged) = Tagged::parse(datagram).filter(|it| self.verifier.verify(it)) else {
            self.rejected.altered += 1;
            return None;
        };
        let is_new = self.window.as_mut().is_none_or(|window| window.admit(tagged.counter));
        self.rejected.replayed += u64::from(!is_new);
        is_new.then_some(tagged)
    }

    /// Whether `datagram`, from an unknown address, is the peer's. Most others cost no cipher.
    fn recognises(&self, datagram: &[u8]) -> bool {
        Tagged::parse(datagram).is_some_and(|tagged| {
            self.window.as_ref().is_none_or(|window| window.is_near(tagged.counter))
                && self.verifier.verify(&tagged)
        })
    }
}

impl<L: Link> Shared<L> {
    fn inbox(&self) -> Option<Arc<dyn Inbox>> {
        self.inbox.get()?.upgrade()
    }

    /// Gives the inbox the genuine packets among `datagrams`, and answers any challenge.
    fn deliver(&self, now: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> Delivery {
        let Some(inbox) = self.inbox() else { return Delivery::default() };
        let (mut incoming, mut delivery) = (self.incoming.lock(), Delivery::default());
        while incoming.window.is_none()
            && let Some(datagram) = datagrams.next()
        {
            let Some(Tagged { packet, counter, .. }) = incoming.open(datagram) else { continue };
            if let Some(message) = PathMessage::parse(packet) {
                delivery.message = Some(message);
            } else if inbox.receive(now, &mut std::iter::once(packet)) {
                (incoming.window, delivery.is_peer) = (Some(ReplayWindow::new(counter)), true);
            }
        }
        let mut packets = datagrams.filter_map(|datagram| {
            let packet = incoming.open(datagram)?.packet;
            let message = PathMessage::parse(packet);
            delivery = Delivery { is_peer: true, message: message.or(delivery.message) };
            message.is_none().then_some(packet)
        });
        inbox.receive(now, &mut packets);
        let mut heard = self.heard.lock();
        *heard = Heard {
            rejected: incoming.rejected,
            last: delivery.is_peer.then_some(now).or(heard.last),
        };
        drop((heard, incoming));
        if let Some(PathMessage::Challenge(token)) = delivery.message {
            self.send_message(PathMessage::Response(token), |it| self.link.send(it));
        }
        delivery
    }

    /// One that is lost is asked for again.
    fn send_message(&self, message: PathMessage, send: impl Fn(Datagrams<'_>) -> io::Result<()>) {
        _ = self.signer.lock().sign(Datagrams::one(&message.to_bytes())).and_then(send);
    }
}

impl<L: Link> Inbox for Shared<L> {
    fn receive(&self, now: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> bool {
        self.deliver(now, datagrams).is_peer
    }

    fn reply(&self) {
        self.inbox().inspect(|inbox| inbox.reply());
    }
}

impl Migrating for Shared<UdpLink> {
    fn receive_from(
        &self,
        now: Timestamp,
        from: Peer,
        datagrams: &mut dyn Iterator<Item = &[u8]>,
    ) -> bool {
        let mut datagrams = datagrams.peekable();
        if !datagrams.peek().is_some_and(|first| self.incoming.lock().recognises(first)) {
            return false;
        }
        let Delivery { is_peer, message } = self.deliver(now, &mut datagrams);
        let mut validator = self.validator.lock();
        if message.is_some_and(|message| validator.validates(from, message)) {
            self.link.migrate(from);
        } else if is_peer && let Some(challenge) = validator.challenge(now, from) {
            self.send_message(challenge, |it| self.link.endpoint().send_to(from, it));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays the wrapped link and the inbox, and keeps what either is given. As an inbox it takes
    /// no packet that begins with `!`, as a machine takes none of another session.
    #[derive(Default)]
    struct Sink(Mutex<Vec<Vec<u8>>>);

    impl Link for Arc<Sink> {
        fn datagram_sizes(&self) -> RangeInclusive<usize> {
            1232..=1472
        }

        fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
            self.0.lock().extend(datagrams.iter().map(Vec::from));
            Ok(())
        }

        fn listen(&self, _: Weak<dyn Inbox>) {}
    }

    impl Inbox for Sink {
        fn receive(&self, _: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> bool {
            let taken = datagrams.filter(|packet| !packet.starts_with(b"!"));
            taken.map(|packet| self.0.lock().push(packet.into())).count() > 0
        }

        fn reply(&self) {}
    }

    fn secret() -> LinkSecret {
        LinkSecret(std::array::from_fn(|index| index as u8))
    }

    fn sent(side: Side, secret: LinkSecret, bytes: &[u8]) -> Vec<Vec<u8>> {
        let link = Authenticated::new(Arc::<Sink>::default(), secret, side);
        link.send(Datagrams { bytes, stride: 5 }).unwrap();
        link.0.link.0.lock().clone()
    }

    fn sent_by(side: Side, secret: LinkSecret) -> Vec<Vec<u8>> {
        sent(side, secret, b"firstthirdend")
    }

    /// What a receiver makes of `arriving`: the packets, and the altered and replayed counts.
    fn received(arriving: &[Vec<u8>]) -> (Vec<u8>, u64, u64) {
        let link = Authenticated::new(Arc::<Sink>::default(), secret(), Side::Receiver);
        link.listen(Arc::downgrade(&link.0.link) as Weak<dyn Inbox>);
        link.0.receive(Timestamp::MIN, &mut arriving.iter().map(Vec::as_slice));
        let (Rejected { altered, replayed }, taken) =
            (link.rejections().get(), link.0.link.0.lock().concat());
        assert_eq!(link.liveness().last_heard().is_some(), !taken.is_empty());
        (taken, altered, replayed)
    }

    #[test]
    fn a_batch_stays_one_batch_and_arrives_as_it_was() {
        let sent = sent_by(Side::Sender, secret());
        assert_eq!(sent.iter().map(Vec::len).collect::<Vec<_>>(), [29, 29, 27]);
        assert_eq!(received(&sent), (b"firstthirdend".into(), 0, 0));
    }

    #[test]
    fn no_changed_bit_or_cut_gets_through_or_shuts_the_original_out() {
        let original = sent_by(Side::Sender, secret()).remove(0);
        let flipped = (0..original.len() * 8).map(|bit| {
            let mut copy = original.clone();
            copy[bit / 8] ^= 1 << (bit % 8);
            copy
        });
        let cut = (0..original.len()).map(|len| original[..len].to_vec());
        let arriving: Vec<_> = flipped.chain(cut).chain([original.clone()]).collect();
        assert_eq!(received(&arriving), (b"first".into(), 29 * 9, 0));
    }

    #[test]
    fn datagrams_of_the_other_direction_or_another_link_are_dropped() {
        assert_eq!(received(&sent_by(Side::Receiver, secret())), (vec![], 3, 0));
        assert_eq!(received(&sent_by(Side::Sender, LinkSecret::random())), (vec![], 3, 0));
    }

    #[test]
    fn reordered_datagrams_pass_once_each() {
        let sent = sent_by(Side::Sender, secret());
        let arriving = [2, 0, 2, 1, 0].map(|index| sent[index].clone());
        assert_eq!(received(&arriving), (b"endfirstthird".into(), 0, 2));
    }

    #[test]
    fn replays_from_an_earlier_link_with_the_same_secret_shut_nothing_out() {
        for _ in 0..20 {
            let (old, new) =
                (sent(Side::Sender, secret(), b"!old !old"), sent_by(Side::Sender, secret()));
            let arriving = [&old[0], &new[0], &old[1], &new[1], &new[2]].map(Vec::clone);
            assert_eq!(received(&arriving), (b"firstthirdend".into(), 0, 1));
        }
    }
}
