use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_with::hex::Hex;
use serde_with::serde_as;

use crate::FrameId;

/// One stream's secrets. They never show in `Debug` output.
#[serde_as]
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrameKeys {
    /// The AES-128 key.
    #[serde_as(as = "Hex")]
    pub aes_key: [u8; 16],
    /// Mixed with each frame's id to give its first counter block.
    #[serde_as(as = "Hex")]
    pub aes_iv_mask: [u8; 16],
}

impl FrameKeys {
    /// Fresh secrets from a cryptographic generator.
    pub fn random() -> Self {
        Self { aes_key: rand::random(), aes_iv_mask: rand::random() }
    }

    /// Returns whether this process claims them for the first time. It keeps 8 bytes of their hash.
    pub(crate) fn claim(&self) -> bool {
        static CLAIMED: Mutex<BTreeSet<[u8; 8]>> = Mutex::new(BTreeSet::new());
        let hash = digest(&SHA256, &[self.aes_key, self.aes_iv_mask].concat());
        let hash = *hash.as_ref().first_chunk().expect("a digest is longer");
        CLAIMED.lock().unwrap_or_else(PoisonError::into_inner).insert(hash)
    }
}

impl fmt::Debug for FrameKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FrameKeys").finish_non_exhaustive()
    }
}

/// AES-128-CTR over whole frames. It hides their content and authenticates nothing.
pub struct FrameCipher {
    key: EncryptingKey,
    iv_mask: u128,
}

impl FrameCipher {
    /// The size of an AES block. Parts of a frame can be processed apart at multiples of it.
    pub const BLOCK: usize = 16;

    /// The cipher of the stream that has these secrets.
    pub fn new(keys: &FrameKeys) -> Self {
        let key = UnboundCipherKey::new(&AES_128, &keys.aes_key).and_then(EncryptingKey::ctr);
        let key = key.expect("any 16 bytes are an AES-128 key");
        Self { key, iv_mask: u128::from_be_bytes(keys.aes_iv_mask) }
    }

    /// Encrypts or decrypts, in place, the part of `frame` that starts `first_block` blocks in.
    pub fn apply(&self, frame: FrameId, first_block: usize, data: &mut [u8]) {
        // The id's low 32 bits sit in bytes 8 to 11, and the counter carries across all 16.
        let first_counter = self.iv_mask ^ (u128::from(frame.get() as u32) << 32);
        let counter = first_counter.wrapping_add(first_block as u128).to_be_bytes();
        self.key
            .less_safe_encrypt(data, EncryptionContext::Iv128(counter.into()))
            .expect("CTR mode takes any length");
    }
}

impl fmt::Debug for FrameCipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FrameCipher").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes<const N: usize>(text: &str) -> [u8; N] {
        hex::decode(text).unwrap().try_into().unwrap()
    }

    /// NIST SP 800-38A, F.5.1, with frame 5 folded into the mask.
    #[test]
    fn matches_the_nist_vector() {
        let cipher = FrameCipher::new(&FrameKeys {
            aes_key: bytes("2b7e151628aed2a6abf7158809cf4f3c"),
            aes_iv_mask: bytes("f0f1f2f3f4f5f6f7f8f9fafefcfdfeff"),
        });
        let mut block: [u8; 16] = bytes("ae2d8a571e03ac9c9eb76fac45af8e51");
        cipher.apply(FrameId::new(5), 1, &mut block);
        assert_eq!(block, bytes("9806f66b7970fdff8617187bb9fffdff"));
    }

    #[test]
    fn parts_match_the_whole_when_the_counter_carries_through_every_byte() {
        let cipher = FrameCipher::new(&FrameKeys { aes_key: [7; 16], aes_iv_mask: [0xff; 16] });
        let (mut whole, mut parts) = ([1; 100], [1; 100]);
        cipher.apply(FrameId::FIRST, 0, &mut whole);
        for (index, part) in parts.chunks_mut(32).enumerate() {
            cipher.apply(FrameId::FIRST, index * 2, part);
        }
        assert_eq!(whole, parts);
    }

    #[test]
    fn debug_output_holds_no_secret() {
        let keys = FrameKeys { aes_key: [171; 16], aes_iv_mask: [171; 16] };
        assert!(!format!("{keys:?} {:?}", FrameCipher::new(&keys)).contains("171"));
    }
}
