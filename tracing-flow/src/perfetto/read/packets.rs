//! Splits a trace into packets, in bounded memory whatever it holds.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;

use super::view::Packet;
use super::{ReadError, TraceEnd};
use crate::perfetto::proto::PACKET_TAG;
use crate::perfetto::wire::take_varint;

/// The largest packet that is decoded. Flow events take tens of bytes, and Perfetto compresses
/// in batches of half a megabyte, so anything larger is something else and is skipped.
const MAX_PACKET: u64 = 16 << 20;

/// Real traces shrink three to ten times. A file that unpacks to more than this many times its
/// size, after the first [`FREE_BYTES`], was made to waste its reader's time.
pub(super) const MAX_EXPANSION: u64 = 100;
const FREE_BYTES: u64 = 32 << 20;

const BUFFER: usize = 256 << 10;

/// Adds up the bytes that pass through it.
struct Counted<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.set(self.1.get() + count as u64))
    }
}

/// A decoder of bytes in memory, whose every error is therefore damage.
struct Zstd<R>(R);

impl<R: Read> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

#[derive(Default)]
struct Sizes {
    stored: Cell<u64>,
    unpacked: Cell<u64>,
}

impl Sizes {
    fn unpack<'a>(&'a self, decoder: impl Read + 'a) -> Source<'a> {
        BufReader::with_capacity(BUFFER / 8, Box::new(Counted(decoder, &self.unpacked)))
    }

    fn check(&self) -> Result<(), ReadError> {
        match self.unpacked.get() > FREE_BYTES + MAX_EXPANSION * self.stored.get() {
            true => Err(ReadError::ExpandsTooFar),
            false => Ok(()),
        }
    }
}

type Source<'a> = BufReader<Box<dyn Read + 'a>>;

/// Shows `visit` each packet of a plain or gzipped trace, those in compressed packets too.
pub(super) fn for_each(
    source: &mut dyn Read,
    visit: impl FnMut(&Packet<'_>) -> Result<(), ReadError>,
) -> Result<TraceEnd, ReadError> {
    let sizes = Sizes::default();
    let mut source: Source<'_> =
        BufReader::with_capacity(BUFFER, Box::new(Counted(source, &sizes.stored)));
    if source.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        source = sizes.unpack(MultiGzDecoder::new(source));
    }
    let found = opening(&mut source)?;
    let mut walk = Walk { visit, sizes: &sizes, any: false };
    match walk.all(&mut source, true) {
        Ok(()) => Ok(TraceEnd::Complete),
        Err(ReadError::Io(error)) if is_damage(&error) && walk.any => Ok(TraceEnd::CutShort),
        Err(ReadError::Io(error)) if is_damage(&error) => Err(ReadError::NotATrace { found }),
        Err(error) => Err(error),
    }
}

struct Walk<'a, V> {
    visit: V,
    sizes: &'a Sizes,
    /// Whether any packet was sound.
    any: bool,
}

impl<V: FnMut(&Packet<'_>) -> Result<(), ReadError>> Walk<'_, V> {
    fn all(&mut self, source: &mut Source<'_>, outer: bool) -> Result<(), ReadError> {
        let mut spill = Vec::new();
        loop {
            self.sizes.check()?;
            let buffered = source.fill_buf()?;
            if buffered.is_empty() {
                return Ok(());
            }
            let mut rest = buffered;
            while let Some((packet, after)) = split_packet(rest) {
                self.one(packet, outer)?;
                rest = after;
            }
            let (used, straddles) = (buffered.len() - rest.len(), !rest.is_empty());
            source.consume(used);
            if straddles {
                self.read_packet(source, &mut spill)?;
                self.one(&spill, outer)?;
            }
        }
    }

    #[inline(always)]
    fn one(&mut self, bytes: &[u8], outer: bool) -> Result<(), ReadError> {
        let packet = Packet::parse(bytes).map_err(io::Error::from)?;
        self.any = true;
        match packet.compressed {
            [] => (self.visit)(&packet),
            mut frames if outer && packet.is_zstd => {
                while !frames.is_empty() {
                    let damaged = |error| io::Error::new(io::ErrorKind::InvalidData, error);
                    let decoder = StreamingDecoder::new(&mut frames).map_err(damaged)?;
                    self.all(&mut self.sizes.unpack(Zstd(decoder)), false)?;
                }
                Ok(())
            }
            inner if outer => self.all(&mut self.sizes.unpack(ZlibDecoder::new(inner)), false),
            _ => Ok(()),
        }
    }

    /// Reads a packet that is not all in the buffer. One that is too large is left empty.
    fn read_packet(&self, source: &mut Source<'_>, packet: &mut Vec<u8>) -> Result<(), ReadError> {
        let len = read_header(source)?;
        let mut left = len;
        while left > 0 {
            packet.clear();
            let read = source.take(left.min(MAX_PACKET)).read_to_end(packet)?;
            if read == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            left -= read as u64;
            self.sizes.check()?;
        }
        if packet.len() as u64 != len {
            packet.clear();
        }
        Ok(())
    }
}

/// The first packet's body and what follows it, if all of that packet is here.
#[inline(always)]
fn split_packet(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut rest = bytes.strip_prefix(&[PACKET_TAG])?;
    let len = take_varint(&mut rest).ok()?;
    rest.split_at_checked(len.try_into().ok()?)
}

/// What the file is, should it turn out not to be a trace.
fn opening(source: &mut impl BufRead) -> Result<&'static str, ReadError> {
    let bytes = match source.fill_buf() {
        Err(error) if is_damage(&error) => {
            return Err(ReadError::NotATrace { found: "a damaged gzip file" });
        }
        bytes => bytes?,
    };
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    Ok(match (bytes, text) {
        ([], _) => return Err(ReadError::Empty),
        ([b'P', b'K', 3, 4, ..], _) => "a ZIP archive; unpack it first",
        ([0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..], _) => {
            "compressed, and not with gzip; unpack it first"
        }
        ([0xd4 | 0x4d, _, 0xb2, 0xa1, ..] | [0xa1, 0xb2, ..] | [0x0a, 0x0d, 0x0d, 0x0a, ..], _) => {
            "a packet capture"
        }
        (_, [b'{' | b'[', b'"' | b'{' | b'}' | b']' | b'\n' | b'\r' | b' ', ..]) => "JSON",
        _ => "of another format",
    })
}

/// Whether the data is at fault, and not the disk.
fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
}

/// Reads a packet's tag, and returns its length.
fn read_header(source: &mut impl Read) -> io::Result<u64> {
    let mut header = [0; 11];
    for end in 0..header.len() {
        source.read_exact(&mut header[end..=end])?;
        if header[0] != PACKET_TAG {
            break;
        } else if end > 0 && header[end] < 0x80 {
            return Ok(take_varint(&mut &header[1..])?);
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}
