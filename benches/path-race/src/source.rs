//! The camera and the encoder, which are the same for every contestant.

use std::collections::VecDeque;
use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::race::Transport;

pub const FPS: u32 = 60;

/// The time constant with which the encoder's rate approaches its target, in seconds.
const LAG: f64 = 0.1;

/// A frame's size is off by up to this share, either way.
const NOISE: f64 = 0.3;

/// A key frame is this many times the size of another.
const KEY_FACTOR: f64 = 8.0;

/// The pictures that may wait for a busy encoder.
const CAMERA_BUFFERS: usize = 2;

/// Sound is 128 kbit/s in frames of 10 ms, whatever the path.
pub const SOUND_INTERVAL: Duration = Duration::from_millis(10);
pub const SOUND_BYTES: usize = 160;

/// When the camera takes its picture of this number.
pub fn capture_time(number: u32) -> Duration {
    Duration::from_secs(number.into()) / FPS
}

#[derive(Clone, Copy)]
pub struct Encoder {
    pub max_bps: f64,
    /// How long each frame keeps it busy.
    pub busy: Duration,
    /// The latency that it adds without being busy.
    pub pipeline: Duration,
    pub seed: u64,
    /// Whether there is sound too.
    pub audio: bool,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            max_bps: 20e6,
            busy: Duration::from_millis(4),
            pipeline: Duration::ZERO,
            seed: 0,
            audio: false,
        }
    }
}

/// An encoded frame. Unless it is a key frame, it needs the one that was encoded before it.
#[derive(Clone, Copy)]
pub struct Encoded {
    pub captured: Duration,
    pub began: Duration,
    pub key: bool,
    pub bytes: usize,
}

pub struct Source {
    encoder: Encoder,
    random: Xoshiro256PlusPlus,
    bps: Option<f64>,
    pictures: u32,
    next_sound: Option<Duration>,
    /// Capture times, each with its noise: drawn at capture, so that all contestants get the same.
    waiting: VecDeque<(Duration, f64)>,
    /// Frames, and when they come out.
    encoding: VecDeque<(Duration, Encoded)>,
    free_at: Duration,
}

impl Source {
    pub fn new(encoder: Encoder) -> Self {
        Self {
            encoder,
            random: Xoshiro256PlusPlus::seed_from_u64(encoder.seed),
            bps: None,
            pictures: 0,
            next_sound: encoder.audio.then_some(SOUND_INTERVAL),
            waiting: VecDeque::new(),
            encoding: VecDeque::new(),
            free_at: Duration::ZERO,
        }
    }

    /// Does what is due, and hands finished frames to `transport`.
    pub fn advance(&mut self, now: Duration, transport: &mut impl Transport) {
        if let Some(due) = self.next_sound.as_mut().filter(|due| **due <= now) {
            transport.send_sound(now, *due - SOUND_INTERVAL);
            *due += SOUND_INTERVAL;
        }
        if capture_time(self.pictures) <= now {
            self.pictures += 1;
            self.waiting.push_back((now, 1.0 + NOISE * self.random.random_range(-1.0..1.0)));
            let target = transport.target_bps(now).min(self.encoder.max_bps);
            let bps = self.bps.get_or_insert(target);
            *bps += (target - *bps) * (1.0 - (-1.0 / f64::from(FPS) / LAG).exp());
        }
        while let Some((_, frame)) = self.encoding.pop_front_if(|it| it.0 <= now) {
            transport.send(now, frame);
        }
        if self.waiting.len() > CAMERA_BUFFERS
            && let Some((captured, _)) = self.waiting.pop_front()
        {
            transport.skip(now, captured);
        }
        while self.free_at <= now
            && let Some((captured, noise)) = self.waiting.pop_front()
        {
            let key_is_coming = self.encoding.iter().any(|it| it.1.key);
            let key = transport.needs_key_frame() && !key_is_coming;
            if !transport.has_room(now, key || key_is_coming) {
                transport.skip(now, captured);
                continue;
            }
            let usual = self.bps.unwrap_or_default() / 8.0 / f64::from(FPS);
            let bytes = (usual * noise * if key { KEY_FACTOR } else { 1.0 }).max(1.0) as usize;
            self.free_at = now + self.encoder.busy;
            let frame = Encoded { captured, began: now, key, bytes };
            self.encoding.push_back((self.free_at + self.encoder.pipeline, frame));
        }
    }

    pub fn deadline(&self, now: Duration) -> Duration {
        let timers = [
            self.next_sound,
            self.encoding.front().map(|it| it.0),
            Some(self.free_at).filter(|&it| it > now),
        ];
        timers.into_iter().flatten().fold(capture_time(self.pictures), Duration::min)
    }
}
