//! Each datagram is followed by a trailer, so that its first byte is still Cast's:
//!
//! ```text
//! +----------------+---------------------------+-------------------+
//! | the Cast packet| counter: 8 bytes,         | AES-128-GMAC tag: |
//! |                | big-endian                | 16 bytes          |
//! +----------------+---------------------------+-------------------+
//! ```
//!
//! The packet is GCM's associated data, and its nonce is four zero bytes and the counter.

use std::{fmt, io};

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{Datagrams, Side};

const COUNTER_LEN: usize = 8;
const TAG_LEN: usize = 16;
pub(super) const TRAILER_LEN: usize = COUNTER_LEN + TAG_LEN;

/// What the two ends of an [`Authenticated`](crate::Authenticated) link share: half of it keys
/// each direction.
///
/// It may serve any number of links. Each counts its datagrams from a random 63-bit number, so no
/// two use the same nonce, and one link's datagrams are not taken by another.
#[derive(Clone)]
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

/// Adds trailers to what one side sends.
#[derive(Debug)]
pub(super) struct Signer {
    key: LessSafeKey,
    counter: u64,
    /// The batch with its trailers. The buffer is reused.
    tagged: Vec<u8>,
}

impl Signer {
    pub(super) fn new(secret: &LinkSecret, side: Side) -> Self {
        // The top bit is clear, so that it never wraps.
        Self { key: secret.key_of(side), counter: rand::random::<u64>() >> 1, tagged: Vec::new() }
    }

    pub(super) fn sign(&mut self, datagrams: Datagrams<'_>) -> io::Result<Datagrams<'_>> {
        let Self { key, counter, tagged } = self;
        tagged.clear();
        for packet in datagrams.iter() {
            let tag = key.seal_in_place_separate_tag(nonce(*counter), Aad::from(packet), &mut []);
            tagged.extend_from_slice(packet);
            tagged.extend_from_slice(&counter.to_be_bytes());
            tagged.extend_from_slice(tag.map_err(io::Error::other)?.as_ref());
            *counter += 1;
        }
        Ok(Datagrams { bytes: tagged, stride: datagrams.stride + TRAILER_LEN })
    }
}

/// A datagram taken apart, and not yet verified.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tagged<'a> {
    pub(super) packet: &'a [u8],
    pub(super) counter: u64,
    tag: &'a [u8; TAG_LEN],
}

impl<'a> Tagged<'a> {
    pub(super) fn parse(datagram: &'a [u8]) -> Option<Self> {
        let (rest, tag) = datagram.split_last_chunk()?;
        let (packet, &counter) = rest.split_last_chunk::<COUNTER_LEN>()?;
        Some(Self { packet, counter: u64::from_be_bytes(counter), tag })
    }
}

/// Checks the trailers of what one side sends.
#[derive(Debug)]
pub(super) struct Verifier(LessSafeKey);

impl Verifier {
    pub(super) fn new(secret: &LinkSecret, side: Side) -> Self {
        Self(secret.key_of(side))
    }

    pub(super) fn verify(&self, &Tagged { packet, counter, tag }: &Tagged<'_>) -> bool {
        self.0.open_in_place_separate_tag(nonce(counter), Aad::from(packet), tag, &mut []).is_ok()
    }
}

fn nonce(counter: u64) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[NONCE_LEN - COUNTER_LEN..].copy_from_slice(&counter.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tag is that of `openssl mac -cipher AES-128-GCM ... GMAC`.
    #[test]
    fn the_trailer_is_a_counter_and_a_standard_gmac() {
        let secret = LinkSecret(std::array::from_fn(|index| index as u8));
        let mut signer = Signer { counter: 1, ..Signer::new(&secret, Side::Sender) };
        let signed = signer.sign(Datagrams::one(b"third")).unwrap().bytes;
        assert_eq!(signed[..13], *b"third\0\0\0\0\0\0\0\x01");
        assert_eq!(signed[13..], 0x9040963e6f93ae50e67b8ac57a7dc4a6_u128.to_be_bytes());
    }

    #[test]
    fn links_that_share_a_secret_share_no_nonce() {
        let secret = LinkSecret::random();
        let mut firsts = [(); 100].map(|()| Signer::new(&secret, Side::Sender).counter);
        firsts.sort_unstable();
        assert!(firsts.windows(2).all(|pair| pair[1] - pair[0] > 1 << 24));
    }
}
