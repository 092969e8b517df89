use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::sync::{PoisonError, RwLock};

/// The most bytes that a label holds in itself.
const INLINE: usize = 22;

/// The most long names that a process keeps: 4 MB at the very most.
const MAX_INTERNED: usize = 16_384;

/// A tilde and sixteen hexadecimal digits.
const HASH_LEN: usize = 17;

static INTERNED: RwLock<BTreeSet<&'static str>> = RwLock::new(BTreeSet::new());

/// The name of a stage or counter, which is copied and not allocated.
///
/// Names that differ give labels that differ. A name of more than 22 bytes is kept once for the
/// life of the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label(Text);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Text {
    Inline(u8, [u8; INLINE]),
    Interned(&'static str),
}

impl Label {
    /// The most bytes of a name that are kept as they are.
    pub const CAPACITY: usize = 240;

    /// `text`, or if it is too long, its beginning and a hash of the whole.
    #[inline]
    pub fn new(text: &str) -> Self {
        if text.len() > INLINE {
            return Self::long(text);
        }
        let mut bytes = [0; INLINE];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        Self(Text::Inline(text.len() as u8, bytes))
    }

    fn long(text: &str) -> Self {
        if text.len() > Self::CAPACITY {
            return Self::long(&abridged(text, Self::CAPACITY));
        }
        let known = INTERNED.read().unwrap_or_else(PoisonError::into_inner).get(text).copied();
        match known.or_else(|| intern(text)) {
            Some(text) => Self(Text::Interned(text)),
            None => Self::new(&abridged(text, INLINE)),
        }
    }
}

fn intern(text: &str) -> Option<&'static str> {
    let mut all = INTERNED.write().unwrap_or_else(PoisonError::into_inner);
    if all.len() < MAX_INTERNED && !all.contains(text) {
        all.insert(String::leak(text.into()));
    }
    all.get(text).copied()
}

/// At most `len` bytes, the same in every process and release. The hash is FNV-1a.
fn abridged(text: &str, len: usize) -> String {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, mix);
    format!("{}~{hash:016x}", &text[..text.floor_char_boundary(len - HASH_LEN)])
}

impl Deref for Label {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match &self.0 {
            Text::Inline(len, bytes) => str::from_utf8(&bytes[..usize::from(*len)]).unwrap_or(""),
            Text::Interned(text) => text,
        }
    }
}

impl Ord for Label {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        str::cmp(self, other)
    }
}

impl PartialOrd for Label {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_at_their_end_stay_apart() {
        for len in [0, 7, 8, 79, 80, 1000] {
            let [a, b] = ["a", "b"].map(|last| "€".repeat(len) + last);
            assert_ne!(Label::new(&a), Label::new(&b));
            assert_eq!(Label::new(&a), Label::new(&Label::new(&a)));
            assert_eq!(*Label::new(&a) == *a, a.len() <= Label::CAPACITY);
        }
    }
}
