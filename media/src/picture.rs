use castflow::Resolution;
use openh264::formats::YUVSource;

/// A picture in I420: a plane of brightness, and two of colour at half its width and height.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Picture {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) planes: [Vec<u8>; 3],
}

impl Picture {
    /// A mid-grey picture. The `size` must be even.
    pub(crate) fn grey(size: Resolution) -> Self {
        let (width, height) = (size.width as usize, size.height as usize);
        Self { width, height, planes: [1, 4, 4].map(|share| vec![128; width * height / share]) }
    }

    /// Takes a picture out of a decoder's own memory, which the next frame overwrites.
    pub(crate) fn copy_of(source: &impl YUVSource) -> Self {
        let ((width, height), strides) = (source.dimensions(), source.strides());
        let planes =
            [(source.y(), strides.0, 1), (source.u(), strides.1, 2), (source.v(), strides.2, 2)];
        let planes = planes.map(|(plane, stride, shrink)| {
            let rows = plane.chunks(stride).take(height / shrink);
            rows.map(|row| &row[..width / shrink]).collect::<Vec<_>>().concat()
        });
        Self { width, height, planes }
    }

    /// Its size.
    pub fn size(&self) -> Resolution {
        Resolution { width: self.width as u32, height: self.height as u32 }
    }

    /// Its Y, U and V planes, each without gaps between rows.
    pub fn planes(&self) -> [&[u8]; 3] {
        self.planes.each_ref().map(Vec::as_slice)
    }

    /// Converts it for the screen, taking its colours for BT.601 with studio range.
    pub fn render(&self) -> Image {
        let mut pixels = vec![0; self.width * self.height];
        let [y, u, v] = self.planes();
        let rows = pixels.chunks_mut(self.width).zip(y.chunks(self.width));
        for (row, (pixels, y)) in rows.enumerate() {
            let first = row / 2 * (self.width / 2);
            let colours = u[first..].iter().zip(&v[first..]);
            let pairs = pixels.as_chunks_mut::<2>().0.iter_mut().zip(y.as_chunks::<2>().0);
            for ((pixels, &[left, right]), (&u, &v)) in pairs.zip(colours) {
                *pixels = [rgb(left, u, v), rgb(right, u, v)];
            }
        }
        Image { width: self.width, height: self.height, pixels }
    }
}

/// A picture as `0x00RRGGBB` pixels.
#[derive(Debug)]
pub struct Image {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) pixels: Vec<u32>,
}

#[inline(always)]
fn rgb(y: u8, u: u8, v: u8) -> u32 {
    let (y, u, v) = (298 * (i32::from(y) - 16) + 128, i32::from(u) - 128, i32::from(v) - 128);
    let channel = |value: i32| (value >> 8).clamp(0, 255) as u32;
    channel(y + 409 * v) << 16 | channel(y - 100 * u - 208 * v) << 8 | channel(y + 516 * u)
}

impl YUVSource for Picture {
    fn dimensions(&self) -> (usize, usize) {
        (self.width, self.height)
    }

    fn strides(&self) -> (usize, usize, usize) {
        (self.width, self.width / 2, self.width / 2)
    }

    fn y(&self) -> &[u8] {
        &self.planes[0]
    }

    fn u(&self) -> &[u8] {
        &self.planes[1]
    }

    fn v(&self) -> &[u8] {
        &self.planes[2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_colour_sample_covers_four_pixels() {
        let planes = [vec![81, 81, 81, 81, 16, 235, 235, 16], vec![90, 128], vec![240, 128]];
        let pixels = Picture { width: 2, height: 4, planes }.render().pixels;
        let (red, white) = (0xff0000, 0xffffff);
        assert_eq!(pixels, [red, red, red, red, 0, white, white, 0]);
    }
}
