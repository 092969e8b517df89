/// Datagrams that lie back to back. All but the last have the same size, as GSO and GRO demand.
#[derive(Debug, Clone, Copy)]
pub struct Datagrams<'a> {
    /// All of them.
    pub bytes: &'a [u8],
    /// The size of each but the last, which may be shorter.
    pub stride: usize,
}

impl<'a> Datagrams<'a> {
    /// Just `datagram`.
    pub fn one(datagram: &'a [u8]) -> Self {
        Self { bytes: datagram, stride: datagram.len() }
    }

    /// Each datagram in turn.
    pub fn iter(self) -> std::slice::Chunks<'a, u8> {
        self.bytes.chunks(self.stride.max(1))
    }
}

/// Collects [`Datagrams`] that one system call can send. Its buffer is reused.
#[derive(Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    stride: usize,
    count: usize,
}

impl Batch {
    /// Linux takes no more segments at once.
    const MAX_COUNT: usize = 64;

    /// Within UDP's 65,507 bytes, with room for a wrapping link to add a tag to each datagram.
    const MAX_BYTES: usize = 63_000;

    /// Whether a datagram of `len` bytes can follow those in the batch.
    pub fn fits(&self, len: usize) -> bool {
        let all_full = self.bytes.len() == self.count * self.stride;
        let has_room = self.count < Self::MAX_COUNT && self.bytes.len() + len <= Self::MAX_BYTES;
        self.is_empty() || (all_full && has_room && len <= self.stride)
    }

    /// Adds the datagram that `write` appends, which must [fit](Self::fits).
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        if self.count == 0 {
            self.stride = self.bytes.len();
        }
        self.count += 1;
    }

    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// What it holds.
    pub fn datagrams(&self) -> Datagrams<'_> {
        Datagrams { bytes: &self.bytes, stride: self.stride }
    }

    /// Empties it.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut batch = Batch::default();
        for size in sizes {
            if batch.fits(size) {
                batch.push(|out| out.resize(out.len() + size, 0));
            }
        }
        batch.datagrams().iter().map(<[u8]>::len).collect()
    }

    #[test]
    fn only_the_last_datagram_may_be_shorter() {
        assert_eq!(filled([100, 101, 100, 40, 40, 100]), [100, 100, 40]);
    }

    #[test]
    fn a_batch_fits_one_system_call() {
        assert_eq!(filled([100; 99]).len(), 64);
        assert_eq!(filled([1472; 99]).len(), 42);
    }
}
