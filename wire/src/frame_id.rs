use std::fmt;
use std::ops::{Add, Sub};

/// A frame's position in its stream. Ids start at 0 and are consecutive.
///
/// Only the low 8 bits travel, so each end expands them against an id that it already knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(i64);

impl FrameId {
    /// The id of a stream's first frame.
    pub const FIRST: Self = Self(0);

    /// The checkpoint of a receiver that has nothing yet.
    pub const BEFORE_FIRST: Self = Self(-1);

    /// How far a sender may run past the receiver's checkpoint. Beyond half of the 8-bit range
    /// the receiver would expand an id wrongly and decrypt garbage without noticing.
    pub const WINDOW: i64 = 120;

    /// The id with this number.
    pub const fn new(number: i64) -> Self {
        Self(number)
    }

    /// The id as a number.
    pub const fn get(self) -> i64 {
        self.0
    }

    /// The bits that travel.
    pub const fn low_byte(self) -> u8 {
        self.0 as u8
    }

    /// The id nearest to this one that ends in `low_byte`.
    pub fn nearest(self, low_byte: u8) -> Self {
        Self(crate::expand(low_byte.into(), 8, self.0))
    }

    /// The highest id up to and including this one that ends in `low_byte`.
    pub fn at_or_before(self, low_byte: u8) -> Self {
        (self + -127).nearest(low_byte)
    }

    /// The lowest id after this one that ends in `low_byte`.
    pub fn after(self, low_byte: u8) -> Self {
        (self + 129).nearest(low_byte)
    }
}

impl Add<i64> for FrameId {
    type Output = Self;

    fn add(self, frames: i64) -> Self {
        Self(self.0 + frames)
    }
}

impl Sub for FrameId {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for FrameId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_expansion_covers_its_whole_range() {
        for base in [-1, 0, 127, 255, 256, 70_000, 1 << 32].map(FrameId::new) {
            for step in 0..256 {
                let (near, before, after) = (base + (step - 128), base + -step, base + (step + 1));
                assert_eq!(base.nearest(near.low_byte()), near);
                assert_eq!(base.at_or_before(before.low_byte()), before);
                assert_eq!(base.after(after.low_byte()), after);
            }
        }
    }

    #[test]
    fn the_empty_checkpoint_travels_as_255() {
        assert_eq!(FrameId::BEFORE_FIRST.low_byte(), 255);
    }
}
