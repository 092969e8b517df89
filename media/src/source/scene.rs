//! A test scene in which stutter is easy to see, and a tone to go with it.

use std::f64::consts::TAU;

use castflow::{FrameRate, Resolution};

use crate::Picture;
use crate::opus::{CHANNELS, FRAME_SAMPLES, SAMPLE_RATE, Sound};

/// The U and V of the colour bars.
const BARS: [[u8; 2]; 6] = [[72, 140], [146, 72], [90, 84], [166, 172], [110, 184], [184, 116]];

/// Colour bars over a grain that scrolls evenly, and a ball that circles once in two seconds.
pub(crate) fn pictures(size: Resolution, rate: FrameRate) -> impl Iterator<Item = Picture> {
    let backdrop = backdrop(size);
    (0..).map(move |index| {
        let (mut picture, seconds) = (backdrop.clone(), rate.time_of(index).as_secs_f64());
        let width = picture.width;
        let scrolled = (seconds * 120.0).round() as usize % width;
        picture.planes[0].chunks_mut(width).for_each(|row| row.rotate_left(scrolled));
        draw_ball(&mut picture, seconds * TAU / 2.0);
        picture
    })
}

fn backdrop(size: Resolution) -> Picture {
    let mut picture = Picture::grey(size);
    let Picture { width, planes: [y, u, v], .. } = &mut picture;
    for (index, sample) in y.iter_mut().enumerate() {
        let (column, row) = (index % *width, index / *width);
        let square = (column / 40 + row / 40) % 2;
        let grain = ((column / 2 * 7919 + row / 2 * 104_729) as u32).wrapping_pow(2) >> 11 & 15;
        *sample = 80 + 48 * square as u8 + grain as u8;
    }
    for (index, (u, v)) in u.iter_mut().zip(v).enumerate() {
        [*u, *v] = BARS[index * 2 % *width * BARS.len() / *width];
    }
    picture
}

fn draw_ball(picture: &mut Picture, angle: f64) {
    let (width, height) = (picture.width as f64, picture.height as f64);
    let (x, y) = (width * (0.5 + 0.35 * angle.sin()), height * (0.5 - 0.35 * angle.cos()));
    let radius = width.min(height) / 10.0;
    for (plane, (shrink, white)) in picture.planes.iter_mut().zip([(1, 235), (2, 128), (2, 128)]) {
        for (row, samples) in plane.chunks_mut(picture.width / shrink).enumerate() {
            let reach = (radius.powi(2) - ((row * shrink) as f64 - y).powi(2)).max(0.0).sqrt();
            samples[(x - reach) as usize / shrink..(x + reach) as usize / shrink].fill(white);
        }
    }
}

/// 440 Hz, a frame at a time.
pub(crate) fn tone() -> impl Iterator<Item = Sound> {
    let sample =
        |index: usize| (index as f64 * 440.0 * TAU / SAMPLE_RATE as f64).sin() as f32 / 4.0;
    (0..SAMPLE_RATE).step_by(FRAME_SAMPLES).cycle().map(move |first| {
        (first..first + FRAME_SAMPLES).flat_map(|index| [sample(index); CHANNELS]).collect()
    })
}
