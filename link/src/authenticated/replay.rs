/// Which of the peer's latest counters have arrived: a ring of words, as in RFC 6479.
#[derive(Debug)]
pub(super) struct ReplayWindow {
    words: [u64; Self::WORDS as usize],
    /// The highest counter so far, divided by 64.
    newest: u64,
}

impl ReplayWindow {
    /// At a gigabit a second, this lets a datagram be overtaken for about 90 ms.
    const WORDS: u64 = 128;

    /// No outage loses this many datagrams, so a counter further off is another link's.
    const MAX_JUMP: u64 = 1 << 32;

    /// A window in which only `first` has arrived.
    pub(super) fn new(first: u64) -> Self {
        let mut window = Self { words: [0; _], newest: first / 64 };
        window.admit(first);
        window
    }

    /// Whether `counter` can be of the same link as those before.
    pub(super) fn is_near(&self, counter: u64) -> bool {
        counter.abs_diff(self.newest * 64) < Self::MAX_JUMP
    }

    /// Notes `counter`, and returns whether it is new.
    pub(super) fn admit(&mut self, counter: u64) -> bool {
        let (word, bit) = (counter / 64, 1 << (counter % 64));
        if word + Self::WORDS <= self.newest || !self.is_near(counter) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_slides_and_jumps() {
        let mut window = ReplayWindow::new(1);
        assert!((2..20_000).filter(|counter| counter % 7 != 0).all(|it| window.admit(it)));
        assert!((11_872..20_000).all(|it| window.admit(it) == (it % 7 == 0)));
        assert!(!window.admit(11_802), "too old to tell");
        assert!(!window.admit(u64::MAX), "another link's");
        let far = 64_000_063;
        assert!((far - 8128..=far).rev().all(|it| window.admit(it)));
        assert!(!window.admit(far) && !window.admit(20_000));
    }
}
