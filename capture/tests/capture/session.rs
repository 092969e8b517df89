//! A plain Cast session on the simulated network, as seen beside the receiver.

use std::sync::LazyLock;
use std::time::Duration;

use castflow_link::sim::{Conditions, Simulation};
use castflow_link::{Batch, Machine, SAFE_DATAGRAM, Timestamp};
use castflow_receiver::{ReceiverConfig, ReceiverMachine};
use castflow_sender::{Frame, SenderConfig, SenderMachine};
use castflow_wire::{Answer, FrameKeys, Negotiated, Offer, Ssrc, StreamOffer, TimeBase};

pub(crate) const MS: Duration = Duration::from_millis(1);
pub(crate) const SSRC: Ssrc = Ssrc(5000);
pub(crate) const FRAMES: u64 = 600;
const DELAY: Duration = Duration::from_millis(10);

/// Twelve seconds at 50 fps, with an event log and nothing amiss.
pub(crate) static SMOOTH: LazyLock<Session> = LazyLock::new(|| Session::play(|_, _| {}));

#[derive(Clone)]
pub(crate) struct Datagram {
    pub(crate) at: Timestamp,
    pub(crate) from_sender: bool,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) struct Session {
    pub(crate) offer: Offer,
    pub(crate) datagrams: Vec<Datagram>,
    /// The same session, as seen beside the sender.
    pub(crate) at_sender: Vec<Datagram>,
    /// The median time from capture to playout.
    pub(crate) latency: Duration,
    /// How many frames of video played.
    pub(crate) played: u64,
    /// How many frames of sound played.
    pub(crate) sounds: u64,
}

/// Each begins as H.264 does.
pub(crate) fn payload(frame: u64) -> Vec<u8> {
    let body = (0..3000 + frame).map(|index| (index * 7 + frame) as u8);
    [0, 0, 0, 1].into_iter().chain(body).collect()
}

/// Notes what a machine receives and sends.
struct Tap<M> {
    machine: M,
    is_sender: bool,
    seen: Vec<Datagram>,
}

impl<M> Tap<M> {
    fn new(machine: M, is_sender: bool) -> Self {
        Self { machine, is_sender, seen: Vec::new() }
    }
}

impl<M: Machine> Machine for Tap<M> {
    fn receive(&mut self, now: Timestamp, datagram: &[u8]) -> bool {
        self.seen.push(Datagram { at: now, from_sender: !self.is_sender, bytes: datagram.into() });
        self.machine.receive(now, datagram)
    }

    fn transmit(&mut self, now: Timestamp, batch: &mut Batch) {
        let before = batch.datagrams().iter().count();
        self.machine.transmit(now, batch);
        let sent =
            |bytes: &[u8]| Datagram { at: now, from_sender: self.is_sender, bytes: bytes.into() };
        self.seen.extend(batch.datagrams().iter().skip(before).map(sent));
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.machine.deadline()
    }

    fn take_news(&mut self) -> bool {
        self.machine.take_news()
    }

    fn close(&mut self, now: Timestamp) {
        self.machine.close(now);
    }
}

impl Session {
    /// `change` may alter the stream on offer, and the path towards the receiver.
    pub(crate) fn play(change: impl FnOnce(&mut StreamOffer, &mut Conditions)) -> Self {
        Self::run(|video| Offer::new([video]).plain(), change)
    }

    /// A session with castflow's additions, and with sound at 100 frames a second.
    pub(crate) fn play_extended(change: impl FnOnce(&mut StreamOffer, &mut Conditions)) -> Self {
        let mut audio = StreamOffer::audio("opus", TimeBase::OPUS, 2, "96k".parse().unwrap());
        audio.ssrc = Ssrc(7000);
        Self::run(|video| Offer::new([video, audio]), change)
    }

    fn run(
        offer: impl FnOnce(StreamOffer) -> Offer,
        change: impl FnOnce(&mut StreamOffer, &mut Conditions),
    ) -> Self {
        let mut video = StreamOffer::video("h264", "50".parse().unwrap(), "2M".parse().unwrap());
        (video.ssrc, video.keys) = (SSRC, FrameKeys { aes_key: [1; 16], aes_iv_mask: [2; 16] });
        let back = Conditions { delay: DELAY, ..Conditions::default() };
        let mut out = back.clone();
        change(&mut video, &mut out);
        let (offer, zero) = (offer(video), Timestamp::default());
        let session = Negotiated::new(&offer, &Answer::accept(&offer, 2344)).unwrap();
        let sender =
            SenderMachine::new(&session, &SenderConfig::default(), SAFE_DATAGRAM..=1472, zero);
        let receiver = ReceiverMachine::new(&session, &ReceiverConfig::default(), zero);
        let mut net = Simulation::new(Tap::new(sender, true), Tap::new(receiver, false), back, 1);
        net.sender.path.conditions = out;
        // Audio comes first in a session.
        let (video, mut played, mut sounds) = (offer.streams.len() - 1, Vec::new(), 0);
        for tick in 0..FRAMES * 20 + 1000 {
            let (now, index) = (net.now(), tick / 20);
            if tick % 20 == 0 && index < FRAMES {
                net.sender
                    .machine
                    .machine
                    .enqueue(now, video, Frame::key(payload(index), now))
                    .unwrap();
            }
            let receiver = &mut net.receiver.machine.machine;
            if video > 0 {
                if tick % 10 == 0 && index < FRAMES {
                    let sound = Frame::key(vec![1; 120], now);
                    net.sender.machine.machine.enqueue(now, 0, sound).unwrap();
                }
                while let Some(frame) = receiver.poll_frame(now, 0) {
                    sounds += 1;
                    receiver.played_out(now, 0, frame.token, frame.playout_time.max(now)).unwrap();
                }
            }
            while let Some(frame) = receiver.poll_frame(now, video) {
                let index = (frame.payload.len() - payload(0).len()) as u32;
                played.push(frame.playout_time.max(now) - (zero + 20 * MS * index));
                receiver.played_out(now, video, frame.token, frame.playout_time.max(now)).unwrap();
            }
            net.run_for(MS);
        }
        played.sort();
        let latency = played[played.len() / 2];
        Self {
            offer,
            latency,
            played: played.len() as u64,
            sounds,
            datagrams: net.receiver.machine.seen,
            at_sender: net.sender.machine.seen,
        }
    }

    /// What a capture that began `elapsed` into the session would have.
    pub(crate) fn from(&self, elapsed: Duration) -> &[Datagram] {
        &self.datagrams
            [self.datagrams.partition_point(|it| it.at < Timestamp::default() + elapsed)..]
    }
}
