//! castflow's sender, with its own receiver or with a stock one.

use std::time::Duration;

use castflow_link::{Batch, Machine};
use castflow_receiver::{ReceiverConfig, ReceiverMachine, Release};
use castflow_sender::{Dependency, Frame, SenderConfig, SenderMachine};
use castflow_testbed::{StockReceiver, at as stamp};
use castflow_wire::{
    Answer, Bitrate, FrameId, FrameRate, Negotiated, Offer, PlayoutDelay, Ssrc, StreamOffer,
};

use crate::link::Link;
use crate::player::{Decoder, Player};
use crate::race::{Delivery, Transport};
use crate::source::{Encoded, Encoder, FPS, SOUND_BYTES, SOUND_INTERVAL};

pub fn frame_rate() -> FrameRate {
    FrameRate::new(FPS, 1).expect("it is a frame rate")
}

/// The far end of a race.
pub trait Far {
    fn machine(&mut self) -> &mut impl Machine;

    /// Lets its application take what is due.
    fn play(&mut self, _now: Duration) {}

    /// When its application next has something to do.
    fn next_play(&self) -> Option<Duration> {
        None
    }

    /// The pictures that were delivered, and when.
    fn delivered(self) -> Vec<(FrameId, Duration)>;
}

impl Far for StockReceiver {
    fn machine(&mut self) -> &mut impl Machine {
        self
    }

    fn delivered(self) -> Vec<(FrameId, Duration)> {
        self.delivered.into_iter().map(|(id, at)| (id, at - stamp(Duration::ZERO))).collect()
    }
}

/// castflow's receiver, and what takes its frames.
pub struct Application {
    receiver: ReceiverMachine,
    video: usize,
    /// With one, a picture is delivered when it is shown. Without, as soon as it can be decoded.
    player: Option<Player>,
    delivered: Vec<(FrameId, Duration)>,
}

impl Application {
    fn new(session: &Negotiated, decoder: Option<Decoder>) -> Self {
        let release = if decoder.is_some() { Release::Timed } else { Release::Immediate };
        let config = ReceiverConfig { release, ..ReceiverConfig::default() };
        let mut receiver = ReceiverMachine::new(session, &config, stamp(Duration::ZERO));
        let video = session.streams.len() - 1;
        let player = decoder.map(|decoder| Player::new(decoder, &mut receiver, video));
        Self { receiver, video, player, delivered: Vec::new() }
    }
}

impl Far for Application {
    fn machine(&mut self) -> &mut impl Machine {
        &mut self.receiver
    }

    fn play(&mut self, now: Duration) {
        let shown = self.player.as_mut().and_then(|player| player.advance(now, &mut self.receiver));
        self.delivered.extend(shown.map(|(token, at)| (token.id(), at)));
        for stream in 0..self.video + usize::from(self.player.is_none()) {
            while let Some(frame) = self.receiver.poll_frame(stamp(now), stream) {
                let plays = frame.playout_time.max(stamp(now));
                _ = self.receiver.played_out(stamp(now), stream, frame.token, plays);
                self.delivered.extend((stream == self.video).then_some((frame.token.id(), now)));
            }
        }
    }

    fn next_play(&self) -> Option<Duration> {
        self.player.as_ref().map(Player::deadline)
    }

    fn delivered(self) -> Vec<(FrameId, Duration)> {
        self.delivered
    }
}

pub struct Cast<F> {
    sender: SenderMachine,
    far: F,
    video: usize,
    batch: Batch,
    /// By frame id.
    admitted: Vec<Encoded>,
}

/// A session of `encoder`'s streams. Nothing is left to chance, so that a race can be repeated.
fn session(encoder: Encoder, change: impl FnOnce(Offer) -> Offer) -> Negotiated {
    let video = StreamOffer::video("h264", frame_rate(), Bitrate::from_bps(encoder.max_bps as u64));
    let audio =
        encoder.audio.then(|| StreamOffer::opus(2, Bitrate::of(SOUND_BYTES, SOUND_INTERVAL)));
    let mut offer = change(Offer::new([video].into_iter().chain(audio)));
    for (number, stream) in (1..).zip(&mut offer.streams) {
        stream.ssrc = Ssrc(2 * u32::from(number));
        (stream.keys.aes_key, stream.keys.aes_iv_mask) = ([number; 16], [2; 16]);
    }
    Negotiated::new(&offer, &Answer::accept(&offer, 1)).expect("it was accepted")
}

impl Cast<Application> {
    /// Delivers frames as soon as the receiver will, with no jitter buffer.
    pub fn immediate(encoder: Encoder) -> Self {
        let session = session(encoder, |offer| offer);
        Self::new(&session, Application::new(&session, None))
    }

    /// The same without castflow's additions.
    pub fn plain(encoder: Encoder) -> Self {
        let session = session(encoder, Offer::plain);
        Self::new(&session, Application::new(&session, None))
    }

    /// Delivers frames to a screen, through the jitter buffer and `decoder`.
    pub fn to_screen(encoder: Encoder, delay: PlayoutDelay, decoder: Decoder) -> Self {
        let session = session(encoder, |offer| offer.with_playout_delay(delay));
        Self::new(&session, Application::new(&session, Some(decoder)))
    }
}

impl Cast<StockReceiver> {
    /// Delivers pictures to a receiver with libcast's habits. It takes no sound.
    pub fn stock(encoder: Encoder) -> Self {
        let session = session(Encoder { audio: false, ..encoder }, Offer::plain);
        Self::new(&session, StockReceiver::new(&session.streams[0]))
    }
}

impl<F> Cast<F> {
    fn new(session: &Negotiated, far: F) -> Self {
        let (config, start) = (SenderConfig::default(), stamp(Duration::ZERO));
        let sender = SenderMachine::new(session, &config, 1232..=1472, start);
        let video = session.streams.len() - 1;
        Self { sender, far, video, batch: Batch::default(), admitted: Vec::new() }
    }
}

impl<F: Far> Transport for Cast<F> {
    fn target_bps(&mut self, _: Duration) -> f64 {
        self.sender.target_bitrate(self.video).bps() as f64
    }

    fn needs_key_frame(&self) -> bool {
        self.sender.needs_key_frame(self.video)
    }

    fn has_room(&mut self, _: Duration, key: bool) -> bool {
        self.sender.admission(self.video, dependency(key)).is_ok()
    }

    fn skip(&mut self, now: Duration, captured: Duration) {
        self.sender.skip(stamp(now), self.video, stamp(captured));
    }

    fn send(&mut self, now: Duration, encoded: Encoded) {
        let captured = stamp(encoded.captured);
        let frame = Frame::new(vec![0; encoded.bytes], dependency(encoded.key), captured)
            .capture_ended(captured)
            .encode_began(stamp(encoded.began));
        if self.sender.enqueue(stamp(now), self.video, frame).is_ok() {
            self.admitted.push(encoded);
        }
    }

    fn send_sound(&mut self, now: Duration, captured: Duration) {
        if self.video > 0 {
            let frame = Frame::key(vec![0; SOUND_BYTES], stamp(captured)).media_time(captured);
            _ = self.sender.enqueue(stamp(now), 0, frame);
        }
    }

    fn receive(&mut self, now: Duration, out: &mut Link, back: &mut Link) {
        while let Some(datagram) = out.receive(now) {
            self.far.machine().receive(stamp(now), &datagram);
        }
        while let Some(datagram) = back.receive(now) {
            self.sender.receive(stamp(now), &datagram);
        }
    }

    fn transmit(&mut self, now: Duration, out: &mut Link, back: &mut Link) {
        (0..=self.video).for_each(|stream| while self.sender.poll_event(stream).is_some() {});
        self.far.play(now);
        drain(now, &mut self.sender, &mut self.batch, out);
        drain(now, self.far.machine(), &mut self.batch, back);
    }

    fn deadline(&mut self) -> Option<Duration> {
        let machines = [self.sender.deadline(), self.far.machine().deadline()];
        let machines = machines.into_iter().flatten().map(|at| at - stamp(Duration::ZERO));
        machines.chain(self.far.next_play()).min()
    }

    fn finish(mut self, now: Duration) -> Vec<Delivery> {
        self.sender.close(stamp(now));
        self.far.machine().close(stamp(now));
        let delivery =
            |(id, at): (FrameId, _)| Delivery { frame: self.admitted[id.get() as usize], at };
        self.far.delivered().into_iter().map(delivery).collect()
    }
}

fn dependency(key: bool) -> Dependency {
    if key { Dependency::Key } else { Dependency::Previous }
}

/// Puts all that `machine` has to send on `link`.
fn drain(now: Duration, machine: &mut impl Machine, batch: &mut Batch, link: &mut Link) {
    loop {
        batch.clear();
        machine.transmit(stamp(now), batch);
        if batch.is_empty() {
            return;
        }
        batch.datagrams().iter().for_each(|datagram| link.send(now, datagram));
    }
}
