//! Our sender against a receiver with libcast's habits: it asks for missing packets only twice a
//! second, and cannot skip a frame of which it lacks packet 0.

use std::collections::{BTreeMap, BTreeSet};

use castflow_link::sim::{Conditions, Simulation};
use castflow_link::{Batch, Machine, SAFE_DATAGRAM, Timestamp};
use castflow_sender::{Dependency, Frame, SenderConfig, SenderMachine};
use castflow_testbed::{MS, SECOND, at, quantile};
use castflow_wire::rtcp::{
    self, Echo, Feedback, Missing, Nack, Packet, ReceiverReport, ReportBlock,
};
use castflow_wire::{Answer, FrameId, Negotiated, NtpTime, Offer, RtpPacket, Ssrc, StreamOffer};

#[derive(Default)]
struct Partial {
    packets: BTreeSet<u16>,
    last_packet: u16,
    key: bool,
}

impl Partial {
    fn is_complete(&self) -> bool {
        self.packets.len() > self.last_packet.into()
    }
}

struct Stock {
    ends: (Ssrc, Ssrc),
    checkpoint: FrameId,
    frames: BTreeMap<FrameId, Partial>,
    delivered: BTreeMap<FrameId, Timestamp>,
    report: Option<(NtpTime, Timestamp)>,
    owes_feedback: bool,
    next_nacks: Timestamp,
}

impl Stock {
    fn advance(&mut self, now: Timestamp) {
        let whole_key =
            self.frames.iter().find(|(_, it)| it.key && it.is_complete()).map(|it| *it.0);
        let has_start =
            |id| self.frames.get(&FrameId::new(id)).is_some_and(|it| it.packets.contains(&0));
        if let Some(key) =
            whole_key.filter(|key| (self.checkpoint.get() + 1..key.get()).all(has_start))
        {
            self.checkpoint = key + -1;
        }
        while self.frames.get(&(self.checkpoint + 1)).is_some_and(Partial::is_complete) {
            self.checkpoint = self.checkpoint + 1;
            self.delivered.insert(self.checkpoint, now);
        }
        self.frames.retain(|&id, _| id > self.checkpoint);
    }

    fn nacks(&self) -> Vec<Nack> {
        let newest = self.frames.keys().next_back().unwrap_or(&self.checkpoint).get();
        let missing = |frame| match self.frames.get(&frame) {
            Some(it) => (0..=it.last_packet)
                .filter(|at| !it.packets.contains(at))
                .map(Missing::Packet)
                .collect(),
            None => vec![Missing::WholeFrame],
        };
        let frames = (self.checkpoint.get() + 1..=newest).map(FrameId::new);
        frames
            .flat_map(|frame| {
                missing(frame).into_iter().map(move |missing| Nack { frame, missing })
            })
            .collect()
    }
}

impl Machine for Stock {
    fn receive(&mut self, now: Timestamp, datagram: &[u8]) -> bool {
        if let Ok(packet) = RtpPacket::parse(datagram) {
            assert!(packet.parity.is_none());
            let id = self.checkpoint.nearest(packet.frame);
            let frame = self.frames.entry(id).or_default();
            (frame.last_packet, frame.key) = (packet.last_packet, packet.key);
            self.owes_feedback |= frame.packets.insert(packet.packet) && frame.is_complete();
            self.advance(now);
        } else if let Some(Ok(Packet::SenderReport(report))) = rtcp::parse(datagram).next() {
            (self.report, self.owes_feedback) = (Some((report.time, now)), true);
        }
        true
    }

    fn transmit(&mut self, now: Timestamp, batch: &mut Batch) {
        let nacks = (now >= self.next_nacks).then(|| self.nacks());
        if nacks.is_some() {
            self.next_nacks = now + 500 * MS;
        } else if !std::mem::take(&mut self.owes_feedback) {
            return;
        }
        let (receiver, sender) = self.ends;
        let block = self.report.map(|(time, at)| {
            let echo = Echo { time: time.short(), held: (now - at).into() };
            ReportBlock { sender, fraction_lost: 0, lost: 0, highest_sequence: 0, jitter: 0, echo }
        });
        let acks = self.frames.iter().filter(|(_, frame)| frame.is_complete()).map(|it| *it.0);
        batch.push(|out| {
            ReceiverReport { receiver, block }.write(out);
            Feedback::write(
                out,
                self.ends,
                self.checkpoint,
                400 * MS,
                0,
                nacks.unwrap_or_default(),
                acks,
            );
        });
    }

    fn deadline(&self) -> Option<Timestamp> {
        Some(self.next_nacks)
    }

    fn take_news(&mut self) -> bool {
        false
    }

    fn close(&mut self, _: Timestamp) {}
}

/// Streams 60 fps at 8 Mbit/s. Returns when each frame was made, and when it was delivered.
fn stream(network: Conditions, seconds: u32) -> (Vec<(Timestamp, Option<Timestamp>)>, f64) {
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    let offer = Offer::new([video]).plain();
    let session = Negotiated::new(&offer, &Answer::accept(&offer, 1)).unwrap();
    let sender =
        SenderMachine::new(&session, &SenderConfig::default(), SAFE_DATAGRAM..=1472, at(MS));
    let stock = Stock {
        ends: (session.streams[0].receiver, session.streams[0].offer.ssrc),
        checkpoint: FrameId::BEFORE_FIRST,
        frames: BTreeMap::new(),
        delivered: BTreeMap::new(),
        report: None,
        owes_feedback: false,
        next_nacks: at(SECOND / 2),
    };
    let mut net = Simulation::new(sender, stock, Conditions { delay: 10 * MS, ..network }, 1);
    let mut made = Vec::new();
    for _ in 0..60 * seconds {
        net.run_for(SECOND / 60);
        let (now, sender) = (net.now(), &mut net.sender.machine);
        let dependency =
            if sender.needs_key_frame(0) { Dependency::Key } else { Dependency::Previous };
        made.push((now, sender.enqueue(now, 0, Frame::new(vec![0; 16_667], dependency, now)).ok()));
    }
    net.run_for(SECOND);
    let (delivered, stats) = (&net.receiver.machine.delivered, net.sender.machine.stats());
    let frames =
        made.into_iter().map(|(at, id)| (at, id.and_then(|id| delivered.get(&id).copied())));
    (frames.collect(), stats.retransmitted as f64 / (stats.packets - stats.retransmitted) as f64)
}

#[test]
fn losses_are_repaired_long_before_it_asks() {
    for (loss, slowest, most) in [(0.01, 100, 0.25), (0.05, 200, 1.0)] {
        let (frames, resent) = stream(Conditions { loss, ..Conditions::default() }, 60);
        let tail =
            quantile(frames.iter().map(|&(made, got)| got.unwrap_or(Timestamp::MAX) - made), 0.99);
        println!("{loss}: p99 {tail:?}, {resent:.2} resent");
        assert!(tail < slowest * MS && resent < most, "{loss}: {tail:?}, {resent}");
    }
}

#[test]
fn it_is_helped_past_the_frames_that_an_outage_cancelled() {
    let outages = vec![at(2 * SECOND)..at(12 * SECOND)];
    let (frames, _) = stream(Conditions { outages, ..Conditions::default() }, 16);
    let back = frames.iter().filter_map(|frame| frame.1).find(|&got| got > at(12 * SECOND));
    assert!(back.is_some_and(|back| back < at(12_500 * MS)), "{back:?}");
    assert!(frames.iter().rev().take(120).all(|frame| frame.1.is_some()));
}
