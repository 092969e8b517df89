//! One stream, as seen from wherever the capture was made.

mod clocks;
mod finish;
mod frame;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use castflow_wire::rtcp::{self, Feedback, LogReader, Packet};
use castflow_wire::{FrameId, RtpPacket, RtpTime, Ssrc};
use tracing_flow::Timestamp;

use self::clocks::Clocks;
pub(crate) use self::clocks::SlewedOffset;
pub(crate) use self::finish::{Description, Finished, Outcome};
use self::frame::Frame;
use crate::StreamSummary;

/// Other protocols' RTP has payload where Cast has frame ids. A stream scores a point each time
/// that its id counts up with its timestamp, and loses one otherwise. At this score, or with Cast
/// feedback, it is Cast.
const CAST_SCORE: i32 = 4;

/// At this score it is another protocol.
const FOREIGN_SCORE: i32 = -16;

/// One end reports more often than this, so a longer silence is a hole in the capture.
const HOLE: Duration = Duration::from_secs(1);

/// A capture of several interfaces shows a packet once on each, well within this many packets.
const RECENT_PACKETS: usize = 64;

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) summary: StreamSummary,
    /// When it was first seen, and last.
    began: Timestamp,
    pub(crate) heard: Timestamp,
    /// Settled when the first frame is finished.
    pub(crate) description: Option<Description>,
    keeps_payload: bool,
    score: i32,
    /// By id, with gaps where nothing of a frame was seen. Ids count from the first low byte.
    frames: VecDeque<Frame>,
    /// The memory that those hold.
    footprint: usize,
    newest: Option<(FrameId, RtpTime)>,
    /// The first packet's id and time, for the stream's mean rates.
    first: Option<(FrameId, RtpTime)>,
    /// Whether the capture has had a hole since the latest packet.
    after_hole: bool,
    finished: Option<FrameId>,
    /// The furthest packet seen, and its sequence number.
    furthest: Option<((FrameId, u16), u16)>,
    checkpoint: Option<FrameId>,
    sequences: [Option<u16>; RECENT_PACKETS],
    clocks: Clocks,
    log: LogReader,
    playout_delay: Option<Duration>,
    picture_lost: bool,
    /// By low byte, the frames that the receiver is taken to have gone without.
    lost: [bool; 256],
    estimated_playout: Timestamp,
}

impl Stream {
    pub(crate) fn new(
        ssrc: Ssrc,
        (from, to): (SocketAddr, SocketAddr),
        now: Timestamp,
        keeps_payload: bool,
    ) -> Self {
        Self {
            summary: StreamSummary::new(ssrc, from, to),
            began: now,
            heard: now,
            description: None,
            keeps_payload,
            score: 0,
            frames: VecDeque::new(),
            footprint: 0,
            newest: None,
            first: None,
            after_hole: false,
            finished: None,
            furthest: None,
            checkpoint: None,
            sequences: [None; RECENT_PACKETS],
            clocks: Clocks::default(),
            log: LogReader::default(),
            playout_delay: None,
            picture_lost: false,
            lost: [false; 256],
            estimated_playout: Timestamp::MIN,
        }
    }

    pub(crate) fn is_cast(&self) -> bool {
        self.score >= CAST_SCORE
    }

    pub(crate) fn is_foreign(&self) -> bool {
        self.score <= FOREIGN_SCORE
    }

    /// Takes a packet, of whose payload the snap length took `cut` bytes.
    pub(crate) fn on_packet(&mut self, now: Timestamp, packet: &RtpPacket<'_>, cut: usize) {
        let recent = &mut self.sequences[usize::from(packet.sequence) % RECENT_PACKETS];
        if recent.replace(packet.sequence) == Some(packet.sequence) {
            return;
        }
        self.hear(now);
        self.summary.packets += 1;
        self.summary.truncated |= cut > 0;
        let first = (FrameId::new(packet.frame.into()), RtpTime::new(packet.timestamp.into()));
        let (newest, newest_time) = *self.newest.get_or_insert(first);
        self.first.get_or_insert(first);
        let time = newest_time.nearest(packet.timestamp);
        let missed =
            std::mem::take(&mut self.after_hole).then(|| self.missed(time, packet.sequence));
        let id = (newest + missed.flatten().unwrap_or(0)).nearest(packet.frame);
        if !self.is_cast() && (id, time) != (newest, newest_time) {
            self.score += if id == newest + 1 && time > newest_time { 1 } else { -1 };
        }
        self.newest = self.newest.max(Some((id, time)));
        if Some(id) <= self.finished {
            return;
        }
        let place = self.place(id).unwrap_or_else(|place| {
            let frame = Frame::new(id, time, packet, now, id < newest);
            self.footprint += frame.footprint();
            self.log.expect(id, packet.timestamp, frame.packets);
            self.frames.insert(place, frame);
            place
        });
        // First sendings go in order, so one that is sent later but lies earlier is a repair.
        let this = ((id, packet.packet), packet.sequence);
        let furthest = self.furthest.insert(self.furthest.map_or(this, |it| it.max(this)));
        let resent = this.0 < furthest.0 && this.1.wrapping_sub(furthest.1) as i16 > 0;
        let frame = &mut self.frames[place];
        if let Some(nacked) = frame.nacked.take_if(|_| resent) {
            self.clocks.on_repair(now - nacked);
        }
        self.footprint -= frame.footprint();
        frame.add(now, packet, cut, resent, self.keeps_payload);
        self.footprint += frame.footprint();
        self.picture_lost &= !(packet.key && id > newest);
    }

    fn hear(&mut self, now: Timestamp) {
        self.after_hole |= now - self.heard > HOLE;
        self.heard = now;
    }

    /// About how many frames a hole in the capture hides, which 8-bit ids cannot tell. The packet
    /// after it has this `time` and `sequence`. A source that rested uses up no sequence numbers.
    fn missed(&self, time: RtpTime, sequence: u16) -> Option<i64> {
        let ((first, first_time), (newest, newest_time)) = (self.first?, self.newest?);
        let frames = (newest - first) as f64;
        let ticks = Some(newest_time.ticks() - first_time.ticks()).filter(|&ticks| ticks > 0)?;
        let by_time = frames * (time.ticks() - newest_time.ticks()) as f64 / ticks as f64;
        let packets = f64::from(sequence.wrapping_sub(self.furthest?.1));
        Some(by_time.min(packets).max(0.0) as i64)
    }

    pub(crate) fn on_sender_rtcp(&mut self, now: Timestamp, datagram: &[u8]) {
        self.hear(now);
        for packet in rtcp::parse(datagram).map_while(Result::ok) {
            match packet {
                Packet::SenderReport(report) => self.clocks.on_sender_report(now, &report),
                Packet::ExtendedReport(report) => {
                    report.echo.inspect(|(_, echo)| self.clocks.on_sender_echo(now, *echo));
                }
                _ => {}
            }
        }
    }

    /// Takes this stream's feedback from `datagram`, and the reports and log if it `has_reports`:
    /// those are of the first stream that the datagram names.
    pub(crate) fn on_receiver_rtcp(&mut self, now: Timestamp, datagram: &[u8], has_reports: bool) {
        self.hear(now);
        let ssrc = self.summary.ssrc;
        let mut echo = None;
        for packet in rtcp::parse(datagram).map_while(Result::ok) {
            match packet {
                Packet::ReceiverReport(report) if has_reports => {
                    echo = report.block.map(|block| block.echo);
                    report.block.inspect(|block| self.summary.count_loss(block));
                }
                Packet::ExtendedReport(report) if has_reports => {
                    report.time.inspect(|&time| self.clocks.on_receiver_report(now, time, echo));
                }
                // It is repeated until a key frame comes.
                Packet::PictureLoss(loss)
                    if loss.sender == ssrc && !std::mem::replace(&mut self.picture_lost, true) =>
                {
                    self.summary.picture_losses += 1;
                }
                Packet::Feedback(feedback) if feedback.sender == ssrc => {
                    self.on_feedback(now, &feedback)
                }
                _ => {}
            }
        }
        if has_reports {
            self.log.read(datagram);
        }
        while let Some(account) = self.log.next_account() {
            self.store_account(account);
        }
    }

    fn on_feedback(&mut self, now: Timestamp, feedback: &Feedback<'_>) {
        self.score = CAST_SCORE;
        let Some((newest, _)) = self.newest else { return };
        let checkpoint = newest.nearest(feedback.checkpoint);
        self.playout_delay = Some(feedback.playout_delay).filter(|delay| !delay.is_zero());
        let first = self.frames.partition_point(|frame| Some(frame.id) <= self.checkpoint);
        for frame in self.frames.range_mut(first..).take_while(|frame| frame.id <= checkpoint) {
            frame.acknowledge(now, self.playout_delay);
        }
        self.checkpoint = self.checkpoint.max(Some(checkpoint));
        for id in feedback.acks(checkpoint) {
            if let Ok(place) = self.place(id) {
                self.frames[place].acknowledge(now, self.playout_delay);
            }
        }
        let round_trip = self.clocks.to_receiver.unwrap_or_default();
        for nack in feedback.nacks(checkpoint) {
            if let Ok(place) = self.place(nack.frame) {
                self.frames[place].on_nack(now, round_trip);
            }
        }
    }

    fn store_account(&mut self, account: rtcp::Account) {
        if let Ok(place) = self.place(account.frame) {
            self.frames[place].account = Some(account);
        }
    }

    /// Where a frame is, or would be. With no frame missing that needs no search.
    fn place(&self, id: FrameId) -> Result<usize, usize> {
        let guess = self.frames.front().map_or(0, |first| id - first.id) as usize;
        match self.frames.get(guess) {
            Some(frame) if frame.id == id => Ok(guess),
            _ => self.frames.binary_search_by_key(&id, |frame| frame.id),
        }
    }
}
