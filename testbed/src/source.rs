use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use castflow_link::sim::Node;
use castflow_sender::{Dependency, Event, Frame, SenderMachine};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tracing_flow::Timestamp;

use crate::ledger::Ledger;
use crate::worker::Worker;
use crate::{Fate, MS, Scenario, Stage, Trip, at};

/// Capture begins this long after the session, as it does once a real source has opened.
const START: Duration = Duration::from_millis(50);

const AUDIO_FRAME: Duration = Duration::from_millis(10);
const AUDIO_BYTES: usize = 160;

/// A camera has few buffers: with this many frames waiting for the encoder, it drops the oldest.
const CAPTURE_BUFFERS: usize = 2;

/// Every payload is a slice of this, from a place of its own.
static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
    Xoshiro256PlusPlus::seed_from_u64(0)
        .random_iter::<u64>()
        .take(1 << 20)
        .flat_map(u64::to_le_bytes)
        .collect()
});

/// A picture on its way to the sender. Its times are true.
#[derive(Debug, Clone, Copy)]
struct Picture {
    tick: u64,
    captured: Timestamp,
    capture_ended: Timestamp,
    key: bool,
}

/// The sending embedder: a camera, a microphone and their encoders.
#[derive(Debug)]
pub(crate) struct Source {
    scenario: Scenario,
    random: Xoshiro256PlusPlus,
    /// On the sender's clock.
    origin: Timestamp,
    tick: u64,
    tick_delay: Duration,
    sounds: u32,
    capture: Worker<Picture>,
    encode: Worker<Picture>,
    /// Encoded frames with the true times at which each was begun and will be handed over.
    encoded: VecDeque<(Picture, Timestamp, Timestamp)>,
    last_key: Timestamp,
    pub(crate) stopped: bool,
    /// Pictures that were captured and never enqueued.
    pub(crate) unsent: u64,
}

impl Source {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self {
            random: Xoshiro256PlusPlus::seed_from_u64(scenario.seed ^ 1 << 48),
            origin: scenario.sender_clock.read(at(START)),
            tick: 0,
            tick_delay: Duration::ZERO,
            sounds: 0,
            capture: Worker::new(scenario, Stage::Capture, scenario.costs.capture),
            encode: Worker::new(scenario, Stage::Encode, scenario.costs.encode),
            encoded: VecDeque::new(),
            last_key: Timestamp::MIN,
            stopped: false,
            unsent: 0,
            scenario: scenario.clone(),
        }
    }

    fn next_picture(&self) -> Option<Timestamp> {
        let due = self.origin + self.scenario.fps.time_of(self.tick) + self.tick_delay;
        (!self.stopped).then(|| self.scenario.sender_clock.truth(due))
    }

    /// When the microphone has filled its next frame.
    fn next_sound(&self) -> Option<Timestamp> {
        let due = self.origin + AUDIO_FRAME * (self.sounds + 1);
        (self.scenario.audio && !self.stopped).then(|| self.scenario.sender_clock.truth(due))
    }

    pub(crate) fn next_event(&self) -> Option<Timestamp> {
        let stages = [self.capture.busy_until(), self.encode.busy_until()];
        let others = [self.next_picture(), self.next_sound(), self.encoded.front().map(|it| it.2)];
        stages.into_iter().chain(others).flatten().min()
    }

    pub(crate) fn work(
        &mut self,
        now: Timestamp,
        node: &mut Node<SenderMachine>,
        ledgers: &mut [Ledger],
    ) {
        let video = ledgers.len() - 1;
        if self.next_sound().is_some_and(|at| at <= now) {
            self.send_sound(now, node, &mut ledgers[0]);
        }
        self.capture(now);
        self.encode(now, node, video);
        while let Some((picture, began, _)) = self.encoded.pop_front_if(|it| it.2 <= now) {
            self.send_picture(now, picture, began, node, (video, &mut ledgers[video]));
        }
        for (stream, ledger) in ledgers.iter_mut().enumerate() {
            while let Some(event) = node.machine.poll_event(stream) {
                match event {
                    Event::Acked(id) => ledger.settle(id, Fate::Acked),
                    Event::Cancelled(id) => ledger.settle(id, Fate::Cancelled),
                    _ => {}
                }
            }
        }
    }

    fn capture(&mut self, now: Timestamp) {
        if self.next_picture().is_some_and(|at| at <= now) {
            let is_still =
                self.scenario.still.iter().any(|it| (at(it.start)..at(it.end)).contains(&now));
            if self.capture.is_idle() && !is_still {
                let picture =
                    Picture { tick: self.tick, captured: now, capture_ended: now, key: false };
                self.capture.begin(now, picture);
            }
            self.tick += 1;
            self.tick_delay = self.scenario.capture_jitter.mul_f64(self.random.random());
        }
        if let Some(job) = self.capture.finished(now) {
            self.encode.waiting.push_back(Picture { capture_ended: now, ..job.frame });
        }
    }

    fn encode(&mut self, now: Timestamp, node: &mut Node<SenderMachine>, video: usize) {
        if let Some(job) = self.encode.finished(now) {
            let batch = self.scenario.batches.map_or(1, |it| it.as_nanos() as u64);
            let handed_over =
                Timestamp::from_nanos((now.nanos() as u64).next_multiple_of(batch) as i64);
            self.encoded.push_back((job.frame, job.began, handed_over));
            return;
        }
        let Node { machine, clock, .. } = node;
        let mut skip = |machine: &SenderMachine, picture: Picture| {
            machine.skip(clock.read(now), video, clock.read(picture.captured));
            self.unsent += 1;
        };
        let excess = self.encode.waiting.len().saturating_sub(CAPTURE_BUFFERS);
        self.encode.waiting.drain(..excess).for_each(|picture| skip(machine, picture));
        while let Some(picture) = self.encode.next_waiting() {
            let key_is_coming = self.encoded.iter().any(|it| it.0.key);
            let key = (machine.needs_key_frame(video) && !key_is_coming)
                || self
                    .scenario
                    .key_interval
                    .is_some_and(|it| picture.captured - self.last_key + MS >= it);
            let dependency =
                if key || key_is_coming { Dependency::Key } else { Dependency::Previous };
            if machine.admission(video, dependency).is_err() {
                skip(machine, picture);
                continue;
            } else if key {
                self.last_key = picture.captured;
            }
            self.encode.begin(now, Picture { key, ..picture });
        }
    }

    /// Whether the encoder is free with a picture waiting for it.
    pub(crate) fn has_work_now(&self) -> bool {
        self.encode.is_idle() && !self.encode.waiting.is_empty()
    }

    fn payload(&mut self, len: usize) -> Bytes {
        let start = self.random.random_range(0..=NOISE.len() - len);
        NOISE.slice(start..start + len)
    }

    fn send_picture(
        &mut self,
        now: Timestamp,
        Picture { tick, captured, capture_ended, key }: Picture,
        began: Timestamp,
        Node { machine, clock, .. }: &mut Node<SenderMachine>,
        (video, ledger): (usize, &mut Ledger),
    ) {
        let Scenario { fps, bitrate, follows_advice, key_bytes, media_origin, costs, .. } =
            self.scenario;
        let bitrate = if follows_advice { machine.target_bitrate(video) } else { bitrate };
        let usual = bitrate.scaled(1.0 + costs.jitter * self.random.random_range(-1.0..1.0));
        let payload =
            self.payload(key_bytes.filter(|_| key).unwrap_or(usual.bytes_in(fps.interval())));
        let dependency = if key { Dependency::Key } else { Dependency::Previous };
        let mut frame = Frame::new(payload.clone(), dependency, clock.read(captured))
            .capture_ended(clock.read(capture_ended))
            .encode_began(clock.read(began));
        if let Some(origin) = media_origin {
            frame = frame.media_time(origin + fps.time_of(tick));
        }
        match machine.enqueue(clock.read(now), video, frame) {
            Ok(id) => ledger.trips.push_back(Trip::new(id, key, payload, captured, now)),
            Err(_) => self.unsent += 1,
        }
    }

    fn send_sound(&mut self, now: Timestamp, node: &mut Node<SenderMachine>, ledger: &mut Ledger) {
        let (position, payload) = (AUDIO_FRAME * self.sounds, self.payload(AUDIO_BYTES));
        let (captured, local) = (self.origin + position, node.clock.read(now));
        let frame = Frame::key(payload.clone(), captured)
            .capture_ended(local)
            .media_time(self.scenario.media_origin.unwrap_or_default() + position);
        if let Ok(id) = node.machine.enqueue(local, 0, frame) {
            ledger.trips.push_back(Trip::new(id, true, payload, node.clock.truth(captured), now));
        }
        self.sounds += 1;
    }
}
