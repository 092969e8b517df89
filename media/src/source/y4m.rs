//! Y4M in any of its colour formats and sizes, as pictures that the encoder takes.

use std::io::{self, BufRead, Cursor, Read};

use castflow::{FrameRate, Resolution};
use y4m::Colorspace::{C422, C422p10, C422p12, C444, C444p10, C444p12};

use crate::Picture;

/// How every Y4M stream begins.
pub(super) const MAGIC: &[u8] = b"YUV4MPEG2 ";

/// The longest side of a picture that is read, which leaves room for 8K.
const MAX_SIDE: u64 = 8192;

/// Yields a stream's pictures at `size` and `rate`, which start out as its own.
pub(super) struct Reader {
    decoder: y4m::Decoder<Box<dyn Read + Send>>,
    pub(super) size: Resolution,
    pub(super) rate: FrameRate,
    own_rate: FrameRate,
    read: u64,
    yielded: u64,
    latest: Option<Picture>,
}

impl Reader {
    pub(super) fn new(mut input: impl BufRead + Send + 'static) -> io::Result<Self> {
        let mut header = Vec::new();
        input.by_ref().take(1024).read_until(b'\n', &mut header)?;
        // The decoder multiplies the sides and allocates before it lets anyone see them.
        let text = String::from_utf8_lossy(&header);
        let mut sides = text.split_whitespace().filter_map(|field| field.strip_prefix(['W', 'H']));
        if !sides.all(|side| side.parse().is_ok_and(|side: u64| side <= MAX_SIDE)) {
            return Err(io::Error::other(format!(
                "its width and height must be at most {MAX_SIDE}"
            )));
        }
        let whole: Box<dyn Read + Send> = Box::new(Cursor::new(header).chain(input));
        let decoder = y4m::decode(whole).map_err(explain)?;
        let y4m::Ratio { num, den } = decoder.get_framerate();
        let terms = u32::try_from(num).ok().zip(u32::try_from(den).ok());
        let rate = terms.and_then(|(frames, seconds)| FrameRate::new(frames, seconds).ok());
        let rate =
            rate.ok_or_else(|| io::Error::other(format!("its frame rate is {num}:{den}")))?;
        let size =
            Resolution { width: decoder.get_width() as u32, height: decoder.get_height() as u32 };
        Ok(Self { decoder, size, rate, own_rate: rate, read: 0, yielded: 0, latest: None })
    }

    fn read_picture(&mut self) -> Result<Picture, y4m::Error> {
        let (width, height) = (self.decoder.get_width(), self.decoder.get_height());
        let colour_width = match self.decoder.get_colorspace() {
            C444 | C444p10 | C444p12 => width,
            _ => width.div_ceil(2),
        };
        let colour_height = match self.decoder.get_colorspace() {
            C422 | C422p10 | C422p12 | C444 | C444p10 | C444p12 => height,
            _ => height.div_ceil(2),
        };
        let depth = self.decoder.get_bit_depth();
        let frame = self.decoder.read_frame()?;
        let mut picture = Picture::grey(self.size);
        let [y, u, v] = &mut picture.planes;
        Plane { bytes: frame.get_y_plane(), width, height, depth }.resample(y, picture.width);
        // A monochrome stream has no colour planes, and so stays grey.
        for (bytes, to) in [(frame.get_u_plane(), u), (frame.get_v_plane(), v)] {
            if !bytes.is_empty() {
                let plane = Plane { bytes, width: colour_width, height: colour_height, depth };
                plane.resample(to, picture.width / 2);
            }
        }
        Ok(picture)
    }
}

impl Iterator for Reader {
    type Item = io::Result<Picture>;

    /// Drops or repeats pictures where the rates differ, so that the video keeps its speed.
    fn next(&mut self) -> Option<Self::Item> {
        while self.own_rate.time_of(self.read) <= self.rate.time_of(self.yielded) {
            match self.read_picture() {
                Ok(picture) => self.latest = Some(picture),
                Err(y4m::Error::EOF) if self.read > 0 => return None,
                Err(error) => return Some(Err(explain(error))),
            }
            self.read += 1;
        }
        self.yielded += 1;
        self.latest.clone().map(Ok)
    }
}

fn explain(error: y4m::Error) -> io::Error {
    io::Error::other(match error {
        y4m::Error::IoError(error) => return error,
        y4m::Error::EOF => "it ends before its first picture",
        y4m::Error::UnknownColorspace => {
            "its colour format is none of mono, 4:2:0, 4:2:2 and 4:4:4 with 8, 10 or 12 bits"
        }
        _ => "it is not well-formed Y4M",
    })
}

/// One plane as it is stored: samples of more than 8 bits take two bytes, the low one first.
struct Plane<'a> {
    bytes: &'a [u8],
    width: usize,
    height: usize,
    depth: usize,
}

impl Plane<'_> {
    /// Fills `to` with the nearest samples. A side that is one too long loses just its last.
    fn resample(&self, to: &mut [u8], width: usize) {
        let (height, sample_len) = (to.len() / width, self.depth.div_ceil(8));
        for (index, to) in to.chunks_mut(width).enumerate() {
            let row = &self.bytes[index * self.height / height * self.width * sample_len..];
            if sample_len == 1 && self.width & !1 == width {
                to.copy_from_slice(&row[..width]);
                continue;
            }
            for (index, to) in to.iter_mut().enumerate() {
                let at = index * self.width / width * sample_len;
                *to = match sample_len {
                    1 => row[at],
                    _ => (u16::from_le_bytes([row[at], row[at + 1]]) >> (self.depth - 8)) as u8,
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(header: &str, frames: &[Vec<u8>]) -> io::Result<Reader> {
        let mut bytes = format!("YUV4MPEG2 {header}\n").into_bytes();
        frames.iter().for_each(|frame| bytes.extend([b"FRAME\n", &frame[..]].concat()));
        Reader::new(Cursor::new(bytes))
    }

    #[test]
    fn every_colour_format_gives_the_same_picture_at_an_odd_size() {
        let formats = [("420jpeg", 6, 8), ("420p10", 6, 10), ("422", 9, 8), ("444p12", 15, 12)];
        for (format, colour_samples, depth) in formats {
            let samples = (0..15).chain(vec![60; colour_samples]).chain(vec![200; colour_samples]);
            let bytes = samples.flat_map(|sample: u16| {
                (sample << (depth - 8)).to_le_bytes().into_iter().take(usize::div_ceil(depth, 8))
            });
            let mut reader = reader(&format!("W5 H3 C{format}"), &[bytes.collect()]).unwrap();
            reader.size = Resolution { width: 4, height: 2 };
            let expected = [vec![0, 1, 2, 3, 5, 6, 7, 8], vec![60; 2], vec![200; 2]];
            assert_eq!(reader.next().unwrap().unwrap().planes, expected, "{format}");
            assert!(reader.next().is_none());
        }
    }

    #[test]
    fn another_rate_drops_or_repeats_pictures() {
        let at = |rate: &str| {
            let frames: Vec<_> = (0..4).map(|shade| vec![shade; 4]).collect();
            let mut reader = reader("W2 H2 F30:1 Cmono", &frames).unwrap();
            reader.rate = rate.parse().unwrap();
            reader.map(|picture| picture.unwrap().planes[0][0]).collect::<Vec<_>>()
        };
        assert_eq!(at("30"), [0, 1, 2, 3]);
        assert_eq!(at("15"), [0, 2]);
        assert_eq!(at("60"), [0, 0, 1, 1, 2, 2, 3, 3]);
    }

    #[test]
    fn a_bad_header_is_named() {
        let fault = |header| reader(header, &[]).err().unwrap().to_string();
        assert!(fault("W99999999999 H99999999999").contains("at most 8192"));
        assert!(fault("W2 H2 F0:0").contains("frame rate is 0:0"));
        assert!(fault("W2 H2 C411").contains("colour format"));
        assert!(fault("W2").contains("not well-formed"));
    }
}
