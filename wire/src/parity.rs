use reed_solomon_simd::{ReedSolomonDecoder, ReedSolomonEncoder};

/// Marks a packet as Reed-Solomon parity over a frame's encrypted payloads, which are of equal,
/// even size, with the last one padded with zeros. It is an addition of castflow's.
///
/// As many packets as the frame has, of either kind, restore it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Parity {
    /// This packet's place among the frame's parity packets.
    pub index: u16,
    /// How many of those there are.
    pub count: u16,
    /// The frame's size without the padding.
    pub frame_len: u32,
}

impl Parity {
    /// `count` parity payloads of `size` bytes, back to back, for `encrypted`, which is padded to
    /// a whole number of payloads. `None` if the code does not reach to such numbers.
    pub fn encode(encrypted: &[u8], size: usize, count: usize) -> Option<Vec<u8>> {
        let payloads = encrypted.chunks_exact(size.max(1));
        let mut encoder = ReedSolomonEncoder::new(payloads.len(), count, size).ok()?;
        payloads.into_iter().try_for_each(|payload| encoder.add_original_shard(payload)).ok()?;
        Some(encoder.encode().ok()?.recovery_iter().collect::<Vec<_>>().concat())
    }

    /// The whole encrypted frame of `packets` packets, from those of its `payloads` and `parity`
    /// that arrived, each with its place. `None` if they are too few or do not fit together.
    pub fn restore<'a>(
        self,
        packets: usize,
        payloads: impl Iterator<Item = (usize, &'a [u8])>,
        parity: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Option<Vec<u8>> {
        let mut parity = parity.peekable();
        let (size, len) = (parity.peek()?.1.len(), self.frame_len as usize);
        if len.div_ceil(size.max(1)).max(1) != packets || usize::from(self.count) > packets + 8 {
            return None;
        }
        let mut decoder = ReedSolomonDecoder::new(packets, self.count.into(), size).ok()?;
        let mut frame = vec![0; packets * size];
        for (place, payload) in payloads {
            let padded = frame.get_mut(place * size..(place + 1) * size)?;
            padded.get_mut(..payload.len())?.copy_from_slice(payload);
            decoder.add_original_shard(place, padded).ok()?;
        }
        parity.try_for_each(|(place, payload)| decoder.add_recovery_shard(place, payload)).ok()?;
        for (place, payload) in decoder.decode().ok()?.restored_original_iter() {
            frame[place * size..][..size].copy_from_slice(payload);
        }
        frame.truncate(len);
        Some(frame)
    }

    /// Builds the code's tables, which takes milliseconds, so that the first loss need not.
    pub fn prepare() {
        let parity = Self::encode(&[0; 4], 2, 1).unwrap_or_default();
        let info = Self { index: 0, count: 1, frame_len: 4 };
        info.restore(2, [(0, &[0; 2][..])].into_iter(), [(0, &parity[..])].into_iter());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_five_of_seven_packets_restore_a_frame_of_five() {
        let frame: Vec<u8> = (1..=70).collect();
        let padded = [&frame[..], &[0; 10]].concat();
        let parity = Parity::encode(&padded, 16, 2).unwrap();
        let info = Parity { index: 0, count: 2, frame_len: 70 };
        let restore = |lost: &[usize]| {
            let payloads = frame.chunks(16).enumerate().filter(|(at, _)| !lost.contains(at));
            let parity = parity.chunks(16).enumerate().filter(|(at, _)| !lost.contains(&(at + 5)));
            info.restore(5, payloads, parity)
        };
        for (first, second) in (0..5).flat_map(|first| (0..7).map(move |second| (first, second))) {
            assert_eq!(restore(&[first, second]).as_ref(), Some(&frame), "{first} {second}");
        }
        assert_eq!(restore(&[0, 1, 2]), None);
    }
}
