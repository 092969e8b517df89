//! The buffers of frames that the player has dropped, kept for the frames to come.
//!
//! An allocator hands large blocks back to the system, and faulting their pages in again costs
//! more than decrypting them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator does well with smaller frames.
const MIN_BYTES: usize = 32 << 10;

/// The most that is set aside on a header's word alone. Larger frames grow as they arrive.
const MAX_RESERVED: usize = 256 << 10;

const MAX_KEPT: usize = 16;
const MAX_KEPT_BYTES: usize = 8 << 20;

/// Empty buffers, newest first.
type Kept = Mutex<VecDeque<Vec<u8>>>;

#[derive(Debug, Default)]
pub(super) struct Spares(Arc<Kept>);

impl Spares {
    /// An empty buffer for a frame that claims to have up to `len` bytes.
    pub(super) fn take(&self, len: usize) -> Vec<u8> {
        if len < MIN_BYTES {
            return Vec::with_capacity(len);
        }
        let mut kept = self.0.lock();
        let fit = kept.iter().position(|it| (len..=len + len / 16).contains(&it.capacity()));
        // With a little room to spare, a new one will fit more of the frames after it.
        let new = || Vec::with_capacity((len + len / 32).min(MAX_RESERVED));
        fit.and_then(|place| kept.remove(place)).unwrap_or_else(new)
    }

    /// Shares `frame`, and gets its buffer back when the last share is dropped.
    pub(super) fn lend(&self, mut frame: Vec<u8>) -> Bytes {
        // A frame is counted by its length from here on, so it may not hold much more.
        if frame.capacity() > frame.len() / 8 * 9 + 64 {
            frame.shrink_to(frame.len() + frame.len() / 32);
        }
        match frame.len() {
            ..MIN_BYTES => frame.into(),
            _ => Bytes::from_owner(Lent { frame, home: Arc::downgrade(&self.0) }),
        }
    }
}

struct Lent {
    frame: Vec<u8>,
    home: Weak<Kept>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.frame
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        let mut kept = home.lock();
        self.frame.clear();
        kept.push_front(std::mem::take(&mut self.frame));
        kept.truncate(MAX_KEPT);
        while kept.iter().map(Vec::capacity).sum::<usize>() > MAX_KEPT_BYTES {
            kept.pop_back();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_serves_again_only_once_dropped_and_for_a_frame_of_about_its_size() {
        let spares = Spares::default();
        let frame = spares.lend(vec![1; 100_000]);
        let (address, share) = (frame.as_ptr(), frame.slice(..10));
        let is_another = |buffer: Vec<u8>| buffer.as_ptr() != address;
        drop(frame);
        assert!(is_another(spares.take(100_000)));
        drop(share);
        assert!(is_another(spares.take(50_000)) && is_another(spares.take(100_001)));
        let again = spares.take(97_000);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
    }

    #[test]
    fn what_is_kept_or_reserved_is_bounded() {
        let spares = Spares::default();
        for (len, kept) in [(MIN_BYTES, 16), (3 << 20, 2), (9 << 20, 0)] {
            drop([(); 20].map(|()| spares.lend(vec![0; len])));
            assert_eq!(spares.0.lock().len(), kept);
        }
        assert_eq!(spares.take(90 << 20).capacity(), MAX_RESERVED);
    }
}
