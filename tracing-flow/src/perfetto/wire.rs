//! Protobuf's fields, written and read in place.
//!
//! An hour of frames is twenty million packets of a few small fields each. Going through `prost`'s
//! messages costs several times as much, so only the rare packets do.

use std::io;

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const BYTES: u32 = 2;
const FIXED32: u32 = 5;

/// Appends fields to a message.
pub(super) trait Put {
    fn varint(&mut self, value: u64);
    fn number(&mut self, field: u32, value: u64);
    fn fixed(&mut self, field: u32, value: u64);

    /// A text or message, which `fill` appends.
    fn nested(&mut self, field: u32, fill: impl FnOnce(&mut Self));

    /// Begins a text or message. Returns the place to give to [`close`](Self::close).
    fn open(&mut self, field: u32) -> usize;
    fn close(&mut self, start: usize);
}

impl Put for Vec<u8> {
    #[inline(always)]
    fn varint(&mut self, value: u64) {
        let (bytes, len) = encode(value);
        append(self, bytes, len);
    }

    #[inline(always)]
    fn number(&mut self, field: u32, value: u64) {
        let ((key, key_len), (value, len)) = (encode((field << 3 | VARINT).into()), encode(value));
        append(self, key | value << (8 * key_len), key_len + len);
    }

    #[inline(always)]
    fn fixed(&mut self, field: u32, value: u64) {
        let (key, len) = encode((field << 3 | FIXED64).into());
        append(self, key | u128::from(value) << (8 * len), len + 8);
    }

    #[inline(always)]
    fn nested(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        let start = self.open(field);
        fill(self);
        self.close(start);
    }

    #[inline(always)]
    fn open(&mut self, field: u32) -> usize {
        let (key, len) = encode((field << 3 | BYTES).into());
        append(self, key, len + 1);
        self.len()
    }

    #[inline(always)]
    fn close(&mut self, start: usize) {
        match self.len() - start {
            len @ ..0x80 => self[start - 1] = len as u8,
            len => widen(self, start - 1, len),
        }
    }
}

/// A varint's bytes, lowest first, and how many they are.
#[inline(always)]
fn encode(mut value: u64) -> (u128, usize) {
    let (mut bytes, mut len) = (0, 0);
    while value >= 0x80 {
        bytes |= u128::from(value as u8 | 0x80) << (8 * len);
        (value, len) = (value >> 7, len + 1);
    }
    (bytes | u128::from(value) << (8 * len), len + 1)
}

/// One wide store and one check of capacity cost less than one of each for every byte.
#[inline(always)]
fn append(out: &mut Vec<u8>, bytes: u128, len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(&bytes.to_le_bytes());
    out.truncate(end);
}

/// Replaces the one byte that was left for a length.
#[cold]
fn widen(bytes: &mut Vec<u8>, at: usize, len: usize) {
    let mut prefix = Vec::new();
    prefix.varint(len as u64);
    bytes.splice(at..=at, prefix);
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
        for (iid, len) in [(1, 1), (127, 127), (128, 128), (u64::MAX, 20_000)] {
            let (text, mut bytes) = (vec![b'x'; len], Vec::new());
            bytes.number(1, iid);
            bytes.nested(2, |it| it.extend(&text));
            assert_eq!(bytes, Interned { iid, text: text.clone() }.encode_to_vec());
            let read: Vec<_> = fields(&bytes).collect();
            assert!(
                matches!(read[..], [(1, Raw::Number(a)), (2, Raw::Bytes(b))] if a == iid && b == text)
            );
            assert_eq!(fields(&bytes[..bytes.len() - 1]).count(), 1);
        }
        let mut bytes = Vec::new();
        bytes.fixed(event::COUNTER, 1.5f64.to_bits());
        assert_eq!(TrackEvent::decode(&bytes[..]).unwrap().counter, Some(1.5));
    }
}
