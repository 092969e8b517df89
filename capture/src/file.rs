//! The packets of a pcap or pcapng file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use pcap_parser::pcapng::{Block, InterfaceDescriptionBlock};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Linktype, PcapBlockOwned, PcapError, create_reader};
use tracing_flow::Timestamp;

use crate::CaptureError;

/// The largest record that is read: four times the 256 KiB at which tcpdump cuts packets. A larger
/// one is taken for damage, and ends the capture there.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// A section may describe this many interfaces. Packets of later ones are passed over.
const MAX_INTERFACES: usize = 4096;

const NANOS: u64 = 1_000_000_000;

/// Whether a file that begins with `start` is a capture. Four bytes are enough.
pub fn is_capture(start: &[u8]) -> bool {
    const MAGIC: [u32; 4] = [0x0a0d_0d0a, 0xa1b2_c3d4, 0xa1b2_3c4d, 0xa1b2_cd34];
    start.first_chunk().is_some_and(|&bytes| {
        MAGIC.contains(&u32::from_le_bytes(bytes)) || MAGIC.contains(&u32::from_be_bytes(bytes))
    })
}

/// Opens a capture, which Wireshark or `tcpdump -z` may have gzipped.
pub(crate) fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(match file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        true => Box::new(MultiGzDecoder::new(file)),
        false => Box::new(file),
    })
}

/// A packet as it was captured, on the capturing host's wall clock.
pub(crate) struct Packet<'a> {
    pub(crate) at: Timestamp,
    pub(crate) link: Linktype,
    pub(crate) data: &'a [u8],
}

struct Interface {
    link: Linktype,
    ticks_per_second: u64,
    offset_seconds: i64,
}

impl Interface {
    fn described_by(block: &InterfaceDescriptionBlock<'_>) -> Self {
        let ticks_per_second = block.ts_resolution().unwrap_or(1_000_000);
        Self { link: block.linktype, ticks_per_second, offset_seconds: block.ts_offset() }
    }

    fn packet<'a>(&self, seconds: u64, ticks: u64, data: &'a [u8]) -> Packet<'a> {
        let fraction = u128::from(ticks) * u128::from(NANOS) / u128::from(self.ticks_per_second);
        let whole = (i128::from(seconds) + i128::from(self.offset_seconds)) * i128::from(NANOS);
        // Up to the year 2116, which leaves room for sums.
        let nanos = (whole + fraction as i128).clamp(0, 1 << 62);
        Packet { at: Timestamp::from_nanos(nanos as i64), link: self.link, data }
    }
}

/// Gives `each` the packets of `source`. Returns whether the file is whole.
pub(crate) fn for_each_packet(
    source: impl Read + Send,
    mut each: impl FnMut(Packet<'_>) -> io::Result<()>,
) -> Result<bool, CaptureError> {
    let mut source = FullReads { source, failure: None };
    let whole = read(&mut source, &mut each);
    source.failure.map_or(whole, |error| Err(error.into()))
}

fn read(
    source: impl Read + Send,
    each: &mut impl FnMut(Packet<'_>) -> io::Result<()>,
) -> Result<bool, CaptureError> {
    let mut reader = create_reader(MAX_RECORD_BYTES, source).or(Err(CaptureError::NotACapture))?;
    let mut interfaces = Vec::new();
    loop {
        let (len, block) = match reader.next() {
            Ok(next) => next,
            Err(PcapError::Incomplete(_)) => {
                let before = reader.data().len();
                if reader.refill().is_err() || reader.data().len() == before {
                    return Ok(before == 0);
                }
                continue;
            }
            Err(error) => return Ok(matches!(error, PcapError::Eof)),
        };
        match block {
            PcapBlockOwned::LegacyHeader(header) => {
                let ticks_per_second =
                    if header.is_nanosecond_precision() { NANOS } else { 1_000_000 };
                // The upper half may say how long the frames' checksums are.
                let link = Linktype(header.network.0 & 0xffff);
                interfaces = vec![Interface { link, ticks_per_second, offset_seconds: 0 }];
            }
            PcapBlockOwned::Legacy(it) => {
                each(interfaces[0].packet(it.ts_sec.into(), it.ts_usec.into(), it.data))?;
            }
            PcapBlockOwned::NG(Block::SectionHeader(_)) => interfaces.clear(),
            PcapBlockOwned::NG(Block::InterfaceDescription(it))
                if interfaces.len() < MAX_INTERFACES =>
            {
                interfaces.push(Interface::described_by(&it));
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(it)) => {
                if let Some(interface) = interfaces.get(it.if_id as usize) {
                    let ticks = u64::from(it.ts_high) << 32 | u64::from(it.ts_low);
                    each(interface.packet(0, ticks, it.packet_data()))?;
                }
            }
            PcapBlockOwned::NG(_) => {}
        }
        reader.consume_noshift(len);
    }
}

/// Fills each read, and keeps the error of one that fails. The pcap reader expects a whole header
/// from its first read, which a pipe need not give, and it discards errors.
struct FullReads<R> {
    source: R,
    failure: Option<io::Error>,
}

impl<R: Read> Read for FullReads<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() && self.failure.is_none() {
            match self.source.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(len) => filled += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // A gzipped file that was cut short.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Err(error) => self.failure = Some(error),
            }
        }
        Ok(filled)
    }
}
