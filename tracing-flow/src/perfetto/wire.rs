//! Protobuf's fields, written and read in place.
//!
//! An hour of frames is twenty million packets of a few small fields each. Going through `prost`'s
//! messages costs several times as much, so only the rare packets do.

use std::io;

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const BYTES: u32 = 2;
const FIXED32: u32 = 5;

/// Fields of at most 16 bytes in all, put together in registers: one wide store and one check of
/// capacity cost far less than one of each for every byte. A number with its key takes up to 12.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Short {
    /// Lowest first.
    bytes: u128,
    len: usize,
}

impl Short {
    #[inline(always)]
    fn varint(value: u64) -> Self {
        if value < 0x80 {
            return Self { bytes: value.into(), len: 1 };
        }
        let len = (u64::BITS - value.leading_zeros()).div_ceil(7) as usize;
        // Spreads the low 56 bits out, seven to a byte.
        let mut low = value & 0x0fff_ffff | (value >> 28 & 0x0fff_ffff) << 32;
        low = low & 0x0000_3fff_0000_3fff | (low & 0x0fff_c000_0fff_c000) << 2;
        low = low & 0x007f_007f_007f_007f | (low & 0x3f80_3f80_3f80_3f80) << 1;
        let high = value >> 56 & 0x7f | value >> 63 << 8;
        let continued = 0x80_8080_8080_8080_8080 >> (8 * (10 - len));
        Self { bytes: u128::from(low) | u128::from(high) << 64 | continued, len }
    }

    #[inline(always)]
    fn key(field: u32, wire_type: u32) -> Self {
        Self::varint((field << 3 | wire_type).into())
    }

    #[inline(always)]
    pub(super) fn number(field: u32, value: u64) -> Self {
        Self::key(field, VARINT).then(Self::varint(value))
    }

    #[inline(always)]
    pub(super) fn fixed(field: u32, value: u64) -> Self {
        Self::key(field, FIXED64).then(Self { bytes: value.into(), len: 8 })
    }

    /// What begins a text or message of `len` bytes, which must be below 128.
    #[inline(always)]
    pub(super) fn opening(field: u32, len: usize) -> Self {
        Self::key(field, BYTES).then(Self { bytes: len as u128, len: 1 })
    }

    /// These fields as a message.
    #[inline(always)]
    pub(super) fn nested_in(self, field: u32) -> Self {
        Self::opening(field, self.len).then(self)
    }

    #[inline(always)]
    pub(super) fn then(self, next: Self) -> Self {
        debug_assert!(self.len + next.len <= 16);
        Self { bytes: self.bytes | next.bytes << (8 * self.len), len: self.len + next.len }
    }

    #[inline(always)]
    pub(super) fn append_to(self, out: &mut Vec<u8>) {
        let end = out.len() + self.len;
        out.extend_from_slice(&self.bytes.to_le_bytes());
        out.truncate(end);
    }
}

/// Appends a text or message of any length, which `fill` writes.
pub(super) fn append_nested(out: &mut Vec<u8>, field: u32, fill: impl FnOnce(&mut Vec<u8>)) {
    Short::opening(field, 0).append_to(out);
    let start = out.len();
    fill(out);
    close(out, start);
}

/// Sets the length of the message that was opened just before `start`, and runs to the end.
#[inline(always)]
pub(super) fn close(out: &mut Vec<u8>, start: usize) {
    match out.len() - start {
        len @ ..0x80 => out[start - 1] = len as u8,
        len => widen(out, start - 1, len),
    }
}

/// Replaces the one byte that was left for a length.
#[cold]
fn widen(out: &mut Vec<u8>, at: usize, len: usize) {
    let prefix = Short::varint(len as u64);
    out.splice(at..=at, prefix.bytes.to_le_bytes().into_iter().take(prefix.len));
}

/// A message that breaks the wire format.
#[derive(Debug)]
pub(super) struct Damaged;

impl From<Damaged> for io::Error {
    fn from(_: Damaged) -> Self {
        io::ErrorKind::InvalidData.into()
    }
}

/// A field's value, as far as the wire format tells.
#[derive(Debug, Clone, Copy)]
pub(super) enum Raw<'a> {
    Number(u64),
    Fixed(u64),
    Bytes(&'a [u8]),
}

#[inline(always)]
pub(super) fn take_varint(bytes: &mut &[u8]) -> Result<u64, Damaged> {
    if let [byte @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Ok((*byte).into());
    }
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(Damaged)
}

/// Takes the next field's number and value off the front of a message.
#[inline(always)]
pub(super) fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Raw<'a>), Damaged> {
    let key = take_varint(bytes)? as u32;
    let value = match key & 7 {
        VARINT => Raw::Number(take_varint(bytes)?),
        BYTES => {
            let len = take_varint(bytes)?.try_into().map_err(|_| Damaged)?;
            Raw::Bytes(bytes.split_off(..len).ok_or(Damaged)?)
        }
        FIXED64 => Raw::Fixed(u64::from_le_bytes(take_array(bytes)?)),
        FIXED32 => Raw::Fixed(u32::from_le_bytes(take_array(bytes)?).into()),
        _ => return Err(Damaged),
    };
    if key >> 3 == 0 { Err(Damaged) } else { Ok((key >> 3, value)) }
}

#[inline(always)]
pub(super) fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Damaged> {
    let (array, rest) = bytes.split_first_chunk().ok_or(Damaged)?;
    *bytes = rest;
    Ok(*array)
}

/// A message's fields, up to any damage.
pub(super) fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (u32, Raw<'_>)> {
    std::iter::from_fn(move || take_field(&mut bytes).ok())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::perfetto::proto::{Interned, TrackEvent, event};

    #[test]
    fn agrees_with_prost_at_every_length() {
        let iids = (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits]);
        for (iid, len) in iids.zip([1, 127, 128, 20_000].into_iter().cycle()) {
            let (text, mut bytes) = (vec![b'x'; len], Vec::new());
            Short::number(1, iid).append_to(&mut bytes);
            append_nested(&mut bytes, 2, |it| it.extend(&text));
            assert_eq!(bytes, Interned { iid, text: text.clone() }.encode_to_vec());
            let read: Vec<_> = fields(&bytes).collect();
            assert!(
                matches!(read[..], [(1, Raw::Number(a)), (2, Raw::Bytes(b))] if a == iid && b == text)
            );
            assert_eq!(fields(&bytes[..bytes.len() - 1]).count(), 1);
        }
        let mut bytes = Vec::new();
        Short::fixed(event::COUNTER, 1.5f64.to_bits()).append_to(&mut bytes);
        assert_eq!(TrackEvent::decode(&bytes[..]).unwrap().counter, Some(1.5));
    }
}
