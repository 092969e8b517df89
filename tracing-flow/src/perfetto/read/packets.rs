//! Splits a trace into packets, in bounded memory whatever it holds.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use prost::Message;

use super::{ReadError, TraceEnd};
use crate::perfetto::proto::{PACKET_TAG, TracePacket};

/// The largest packet that is decoded. Flow events take tens of bytes, and Perfetto compresses
/// in batches of half a megabyte, so anything larger is something else and is skipped.
const MAX_PACKET: u64 = 16 << 20;

const BUFFER: usize = 256 << 10;

type Visitor<'a> = &'a mut dyn FnMut(&TracePacket) -> Result<(), ReadError>;

/// Shows `visit` each packet of a plain or gzipped trace, those in compressed packets too.
pub(super) fn for_each(source: impl Read, visit: Visitor<'_>) -> Result<TraceEnd, ReadError> {
    let mut source = BufReader::with_capacity(BUFFER, source);
    if source.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        walk(&mut BufReader::with_capacity(BUFFER, MultiGzDecoder::new(source)), true, visit)
    } else {
        walk(&mut source, true, visit)
    }
}

fn walk(source: &mut impl BufRead, outer: bool, visit: Visitor<'_>) -> Result<TraceEnd, ReadError> {
    let opening = if outer { Some(opening(source)?) } else { None };
    let (mut packet, mut spill, mut any) = (TracePacket::default(), Vec::new(), false);
    loop {
        match next(source, &mut packet, &mut spill) {
            Ok(true) => any = true,
            Ok(false) => return Ok(TraceEnd::Complete),
            Err(error) if !is_damage(&error) => return Err(error.into()),
            Err(_) => {
                return opening
                    .filter(|_| !any)
                    .map_or(Ok(TraceEnd::CutShort), |found| Err(ReadError::NotATrace { found }));
            }
        }
        if packet.compressed_packets.is_empty() {
            visit(&packet)?;
        } else if outer {
            let inner = ZlibDecoder::new(&packet.compressed_packets[..]);
            if walk(&mut BufReader::new(Box::new(inner) as Box<dyn Read>), false, visit)?
                == TraceEnd::CutShort
            {
                return Ok(TraceEnd::CutShort);
            }
        }
    }
}

/// What the file is, should it turn out not to be a trace.
fn opening(source: &mut impl BufRead) -> Result<&'static str, ReadError> {
    Ok(match source.fill_buf()? {
        [] => return Err(ReadError::Empty),
        [b'P', b'K', 3, 4, ..] => "a ZIP archive; unpack it first",
        [0xd4 | 0x4d, _, 0xb2, 0xa1, ..] | [0xa1, 0xb2, ..] | [0x0a, 0x0d, 0x0d, 0x0a, ..] => {
            "a packet capture"
        }
        text if matches!(
            text.trim_ascii_start(),
            [b'{' | b'[', b'"' | b'{' | b'\n' | b'\r' | b' ', ..]
        ) =>
        {
            "JSON"
        }
        _ => "of another format",
    })
}

/// Whether the data is at fault, and not the disk.
fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
}

/// Decodes the next packet into `packet`. Returns `false` at a clean end.
fn next(
    source: &mut impl BufRead,
    packet: &mut TracePacket,
    spill: &mut Vec<u8>,
) -> io::Result<bool> {
    if source.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let len = read_header(source)?;
    // The event keeps its vectors, so that most packets decode without allocating.
    let mut event = packet.event.take().unwrap_or_default();
    event.clear();
    packet.clear();
    packet.event = Some(event);
    if let Some(whole) = source.fill_buf()?.get(..len as usize) {
        packet.merge(whole)?;
        source.consume(len as usize);
        return Ok(true);
    }
    spill.clear();
    let mut body = source.take(len);
    let read = match len {
        ..=MAX_PACKET => body.read_to_end(spill)? as u64,
        _ => io::copy(&mut body, &mut io::sink())?,
    };
    if read < len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    packet.merge(&spill[..])?;
    Ok(true)
}

/// Reads a packet's tag, and returns its length.
fn read_header(source: &mut impl BufRead) -> io::Result<u64> {
    if let [PACKET_TAG, len @ ..0x80, ..] = *source.fill_buf()? {
        source.consume(2);
        return Ok(len.into());
    }
    let mut header = [0; 11];
    for end in 0..header.len() {
        source.read_exact(&mut header[end..=end])?;
        if header[0] != PACKET_TAG {
            break;
        } else if end > 0 && header[end] < 0x80 {
            return Ok(prost::decode_length_delimiter(&header[1..])? as u64);
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}
