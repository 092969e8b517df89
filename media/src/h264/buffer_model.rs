//! The safe API of `openh264` fixes the bitrate at the start. But in its timestamp mode, OpenH264
//! drains a buffer by the time between two frames, and aims each frame at a share of the room that
//! is left (`RcDecideTargetBitsTimestamp` in its `ratectl.cpp`). So the timestamps that it is given
//! can set the size of every frame. They are in no bitstream.

/// The frame rate that the encoder is told. Its buffer holds half a second, and so two of the
/// largest frames: a lower target takes hold at once.
pub(super) const NOMINAL_RATE: f64 = 4.0;

/// The encoder takes a longer step between two timestamps for a mistake.
const MAX_STEP_MS: f64 = 1000.0;

/// A copy of the state of the encoder's buffer.
#[derive(Debug)]
pub(super) struct BufferModel {
    /// The bits a second at which it drains.
    bitrate: f64,
    fullness: f64,
    millis: u64,
}

impl BufferModel {
    pub(super) fn new(largest_frame_bits: f64) -> Self {
        // The highest level of H.264 that the encoder knows allows no more.
        let bitrate = (largest_frame_bits * NOMINAL_RATE).clamp(1e3, 240e6).round();
        Self { bitrate, fullness: 0.0, millis: 0 }
    }

    /// The bitrate that the encoder is told.
    pub(super) fn bitrate(&self) -> u32 {
        self.bitrate as u32
    }

    /// The timestamp, in milliseconds, at which the encoder aims the next frame at `bits`.
    pub(super) fn time_for(&mut self, bits: f64, key: bool) -> u64 {
        let room = bits / if key { 0.75 } else { 0.5 };
        let excess = self.fullness - (self.bitrate / 2.0 - room);
        let step = (excess / self.bitrate * 1e3).round().clamp(1.0, MAX_STEP_MS);
        if self.millis > 0 {
            let drained = (self.bitrate * step / 1e3).round();
            self.fullness = (self.fullness - drained).max(-(self.bitrate / 4.0).floor());
        }
        self.millis += step as u64;
        self.millis
    }

    /// Takes the bits of a frame's slices.
    pub(super) fn add(&mut self, bits: f64) {
        self.fullness += bits;
    }
}
