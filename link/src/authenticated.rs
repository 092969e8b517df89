//! Each datagram is followed by a trailer, so that its first byte is still Cast's:
//!
//! ```text
//! +----------------+---------------------------+-------------------+
//! | the Cast packet| counter: 8 bytes, from 0, | AES-128-GMAC tag: |
//! |                | big-endian                | 16 bytes          |
//! +----------------+---------------------------+-------------------+
//! ```
//!
//! The packet is GCM's associated data, and its nonce is four zero bytes and the counter.

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, io};

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use parking_lot::Mutex;

use crate::{Datagrams, Inbox, Link, Side, Timestamp};

const COUNTER_LEN: usize = 8;
const TAG_LEN: usize = 16;
const TRAILER_LEN: usize = COUNTER_LEN + TAG_LEN;

/// What the two ends of one [`Authenticated`] link share: half of it keys each direction.
///
/// It must be new for every link. Counters start at zero, so whoever sees the traffic of two
/// links with the same secret can forge tags for both.
pub struct LinkSecret(pub [u8; 32]);

impl LinkSecret {
    /// A new secret, for signalling of the embedder's own to carry to the other end.
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// The key for the datagrams that `side` sends.
    fn key_of(&self, side: Side) -> LessSafeKey {
        let (of_sender, of_receiver) = self.0.split_at(AES_128_GCM.key_len());
        let half = if side == Side::Sender { of_sender } else { of_receiver };
        LessSafeKey::new(UnboundKey::new(&AES_128_GCM, half).expect("it has the key's length"))
    }
}

impl fmt::Debug for LinkSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LinkSecret").finish_non_exhaustive()
    }
}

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
pub struct Authenticated<L> {
    link: L,
    key: LessSafeKey,
    outgoing: Mutex<Outgoing>,
    gate: Arc<Gate>,
}

#[derive(Debug, Default)]
struct Outgoing {
    counter: u64,
    /// The batch with its trailers. The buffer is reused.
    tagged: Vec<u8>,
}

/// Stands between the wrapped link and the inbox.
#[derive(Debug)]
struct Gate {
    key: LessSafeKey,
    seen: Mutex<(ReplayWindow, Rejected)>,
    inbox: OnceLock<Weak<dyn Inbox>>,
}

/// The datagrams that an [`Authenticated`] link has dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejected {
    /// Those with a wrong tag: changed on the way, or never the peer's.
    pub altered: u64,
    /// Genuine ones that had arrived before, or were overtaken by more than 8,128 others.
    pub replayed: u64,
}

/// Reads a link's [`Rejected`] counts, also after a sender or receiver has taken the link.
#[derive(Debug, Clone)]
pub struct Rejections(Arc<Gate>);

impl Rejections {
    /// The counts so far.
    pub fn get(&self) -> Rejected {
        self.0.seen.lock().1
    }
}

impl<L: Link> Authenticated<L> {
    /// Wraps `link`, whose near end is `side`.
    pub fn new(link: L, secret: LinkSecret, side: Side) -> Self {
        let key = secret.key_of(side.other());
        let gate = Arc::new(Gate { key, seen: Mutex::default(), inbox: OnceLock::new() });
        Self { link, key: secret.key_of(side), outgoing: Mutex::default(), gate }
    }

    /// Where to read how many datagrams it has dropped.
    pub fn rejections(&self) -> Rejections {
        Rejections(Arc::clone(&self.gate))
    }
}

impl<L: Link> Link for Authenticated<L> {
    fn datagram_sizes(&self) -> RangeInclusive<usize> {
        let (safe, largest) = self.link.datagram_sizes().into_inner();
        safe.saturating_sub(TRAILER_LEN)..=largest.saturating_sub(TRAILER_LEN)
    }

    fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
        let Outgoing { counter, tagged } = &mut *self.outgoing.lock();
        tagged.clear();
        for packet in datagrams.iter() {
            let number = counter.to_be_bytes();
            *counter += 1;
            let tag =
                self.key.seal_in_place_separate_tag(nonce(number), Aad::from(packet), &mut []);
            tagged.extend_from_slice(packet);
            tagged.extend_from_slice(&number);
            tagged.extend_from_slice(tag.map_err(io::Error::other)?.as_ref());
        }
        self.link.send(Datagrams { bytes: tagged, stride: datagrams.stride + TRAILER_LEN })
    }

    fn listen(&self, inbox: Weak<dyn Inbox>) {
        self.gate.inbox.get_or_init(|| inbox);
        self.link.listen(Arc::downgrade(&self.gate) as Weak<dyn Inbox>);
    }
}

impl Gate {
    /// The counter and the packet of a datagram that has the right tag.
    fn verify<'a>(&self, datagram: &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (rest, tag) = datagram.split_last_chunk::<TAG_LEN>()?;
        let (packet, &number) = rest.split_last_chunk::<COUNTER_LEN>()?;
        self.key.open_in_place_separate_tag(nonce(number), Aad::from(packet), tag, &mut []).ok()?;
        Some((u64::from_be_bytes(number), packet))
    }

    fn inbox(&self) -> Option<Arc<dyn Inbox>> {
        self.inbox.get()?.upgrade()
    }
}

impl Inbox for Gate {
    fn receive(&self, now: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> bool {
        let Some(inbox) = self.inbox() else { return false };
        let (window, rejected) = &mut *self.seen.lock();
        let mut genuine = datagrams.filter_map(|datagram| {
            match self.verify(datagram) {
                Some((counter, packet)) if window.admit(counter) => return Some(packet),
                Some(_) => rejected.replayed += 1,
                None => rejected.altered += 1,
            }
            None
        });
        inbox.receive(now, &mut genuine)
    }

    fn reply(&self) {
        self.inbox().inspect(|inbox| inbox.reply());
    }
}

fn nonce(counter: [u8; COUNTER_LEN]) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[NONCE_LEN - COUNTER_LEN..].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(nonce)
}

/// Which of the latest counters have arrived: a ring of words, as in RFC 6479.
#[derive(Debug)]
struct ReplayWindow {
    words: [u64; Self::WORDS as usize],
    /// The highest counter so far, divided by 64.
    newest: u64,
}

impl ReplayWindow {
    /// At a gigabit a second, this lets a datagram be overtaken for about 90 ms.
    const WORDS: u64 = 128;

    /// Notes `counter`, and returns whether it is new.
    fn admit(&mut self, counter: u64) -> bool {
        let (word, bit) = (counter / 64, 1 << (counter % 64));
        if word + Self::WORDS <= self.newest {
            return false;
        }
        for entering in (self.newest + 1..word + 1).take(Self::WORDS as usize) {
            self.words[(entering % Self::WORDS) as usize] = 0;
        }
        self.newest = self.newest.max(word);
        let slot = &mut self.words[(word % Self::WORDS) as usize];
        std::mem::replace(slot, *slot | bit) & bit == 0
    }
}

impl Default for ReplayWindow {
    fn default() -> Self {
        Self { words: [0; _], newest: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays the wrapped link and the inbox, and keeps what either is given.
    #[derive(Default)]
    struct Tray(Mutex<Vec<Vec<u8>>>);

    impl Link for Arc<Tray> {
        fn datagram_sizes(&self) -> RangeInclusive<usize> {
            1232..=1472
        }

        fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
            Inbox::receive(&**self, Timestamp::MIN, &mut datagrams.iter());
            Ok(())
        }

        fn listen(&self, _: Weak<dyn Inbox>) {}
    }

    impl Inbox for Tray {
        fn receive(&self, _: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> bool {
            self.0.lock().extend(datagrams.map(Vec::from));
            true
        }

        fn reply(&self) {}
    }

    fn secret() -> LinkSecret {
        LinkSecret(std::array::from_fn(|index| index as u8))
    }

    fn sent_by(side: Side, secret: LinkSecret) -> Vec<Vec<u8>> {
        let link = Authenticated::new(Arc::<Tray>::default(), secret, side);
        link.send(Datagrams { bytes: b"firstthirdend", stride: 5 }).unwrap();
        link.link.0.lock().clone()
    }

    /// What a receiver makes of `arriving`: the packets, and the altered and replayed counts.
    fn received(arriving: &[Vec<u8>]) -> (Vec<u8>, u64, u64) {
        let link = Authenticated::new(Arc::<Tray>::default(), secret(), Side::Receiver);
        link.listen(Arc::downgrade(&link.link) as Weak<dyn Inbox>);
        link.gate.receive(Timestamp::MIN, &mut arriving.iter().map(Vec::as_slice));
        let Rejected { altered, replayed } = link.rejections().get();
        (link.link.0.lock().concat(), altered, replayed)
    }

    #[test]
    fn a_batch_stays_one_batch_and_arrives_as_it_was() {
        let sent = sent_by(Side::Sender, secret());
        assert_eq!(sent.iter().map(Vec::len).collect::<Vec<_>>(), [29, 29, 27]);
        assert_eq!(received(&sent), (b"firstthirdend".into(), 0, 0));
    }

    /// The tag is that of `openssl mac -cipher AES-128-GCM ... GMAC`.
    #[test]
    fn the_trailer_is_a_counter_and_a_standard_gmac() {
        let second = &sent_by(Side::Sender, secret())[1];
        assert_eq!(second[..13], *b"third\0\0\0\0\0\0\0\x01");
        assert_eq!(second[13..], 0x9040963e6f93ae50e67b8ac57a7dc4a6_u128.to_be_bytes());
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
    fn the_window_slides_and_jumps() {
        let mut window = ReplayWindow::default();
        assert!((0..20_000).filter(|counter| counter % 7 != 0).all(|it| window.admit(it)));
        assert!((11_872..20_000).all(|it| window.admit(it) == (it % 7 == 0)));
        assert!(!window.admit(11_802), "too old to tell");
        assert!((u64::MAX - 8128..=u64::MAX).rev().all(|it| window.admit(it)));
        assert!(!window.admit(u64::MAX) && !window.admit(20_000));
    }
}
