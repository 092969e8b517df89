//! Takes a receiver's RTCP apart, for the streams and for the path that they share.

use std::time::Duration;

use castflow_wire::rtcp::{self, Arrival, Arrivals, Packet, ReportBlock};
use castflow_wire::{Negotiated, NtpTime, Ssrc};
use tracing_flow_core::Timestamp;

use crate::path::{Mark, Path, Tally};
use crate::stream::Stream;

/// A stock receiver counts lost packets but not their runs, so this many count as one.
const STOCK_RUN: f64 = 3.0;

#[derive(Debug)]
pub(crate) struct FeedbackReader {
    extended: bool,
    /// The receiver's latest totals of lost packets and their runs: a castflow receiver's for the
    /// session, and a stock receiver's for each stream.
    lost: (u16, u16),
    blocks: [Option<ReportBlock>; Negotiated::MAX_STREAMS],
    /// The receiver's clock in its latest report.
    clock: Option<NtpTime>,
}

/// The packets of a datagram that bear on the others.
#[derive(Default)]
struct Summary<'a> {
    /// The receiving end of the stream that it opens with.
    author: Option<Ssrc>,
    block: Option<ReportBlock>,
    time: Option<NtpTime>,
    arrivals: Option<Arrivals<'a>>,
}

impl<'a> Summary<'a> {
    fn of(datagram: &'a [u8]) -> Self {
        let mut summary = Self::default();
        for packet in rtcp::parse(datagram).map_while(Result::ok) {
            let author = match packet {
                Packet::ReceiverReport(report) => {
                    summary.block = report.block;
                    report.receiver
                }
                Packet::ExtendedReport(report) => {
                    summary.time = report.time;
                    continue;
                }
                Packet::Arrivals(arrivals) => summary.arrivals.insert(arrivals).receiver,
                Packet::Feedback(feedback) => feedback.receiver,
                Packet::PictureLoss(loss) => loss.receiver,
                _ => continue,
            };
            summary.author.get_or_insert(author);
        }
        summary
    }
}

impl FeedbackReader {
    pub(crate) fn new(extended: bool) -> Self {
        Self { extended, lost: (0, 0), blocks: [None; _], clock: None }
    }

    /// Returns whether `datagram` is from this session's receiver.
    pub(crate) fn read(
        &mut self,
        now: Timestamp,
        datagram: &[u8],
        streams: &mut [Stream],
        path: &mut Path,
    ) -> bool {
        let Summary { author, block, time, arrivals } = Summary::of(datagram);
        let Some(index) = streams.iter().position(|it| Some(it.config.receiver) == author) else {
            return false;
        };
        if streams[index].is_closed() {
            return true;
        }
        streams[index].on_log(now, datagram);
        let arrivals = arrivals.filter(|_| self.extended);
        self.clock = time.or(self.clock);
        let time = time.or_else(|| self.expand(arrivals?.micros));
        // Clock samples go with the last stream's, which is video if any is.
        let timed = if block.is_some() { index } else { streams.len() - 1 };
        if time.is_some_and(|time| !streams[timed].on_receiver_time(now, time)) {
            return true;
        }
        arrivals.inspect(|&arrivals| self.on_arrivals(now, arrivals, streams, path));
        if let Some(block) = block.filter(|it| it.sender == streams[index].config.offer.ssrc) {
            self.on_report_block(now, (block, time), (index, &mut streams[index]), path);
        }
        for packet in rtcp::parse(datagram).map_while(Result::ok) {
            let of = |ends: (Ssrc, Ssrc)| {
                streams.iter().position(|it| (it.config.receiver, it.config.offer.ssrc) == ends)
            };
            match packet {
                Packet::Feedback(feedback) => {
                    let Some(index) = of((feedback.receiver, feedback.sender)) else { continue };
                    streams[index].on_feedback(now, feedback, path);
                }
                Packet::PictureLoss(loss) => {
                    let Some(index) = of((loss.receiver, loss.sender)) else { continue };
                    streams[index].on_picture_loss();
                }
                _ => {}
            }
        }
        streams.iter_mut().for_each(|stream| stream.on_heard(now));
        path.on_feedback_end(now);
        true
    }

    /// The receiver's clock, of which these `micros` are the low bits.
    fn expand(&self, micros: u32) -> Option<NtpTime> {
        let known = self.clock?.nanos().div_euclid(1000);
        let ahead = micros.wrapping_sub(known as u32) as i32;
        Some(NtpTime::from_nanos((known + i64::from(ahead)).saturating_mul(1000)))
    }

    fn on_arrivals(
        &mut self,
        now: Timestamp,
        arrivals: Arrivals<'_>,
        streams: &mut [Stream],
        path: &mut Path,
    ) {
        let (lost, runs) = std::mem::replace(&mut self.lost, (arrivals.lost, arrivals.loss_runs));
        let rise = |to: u16, from: u16| f64::from(to.wrapping_sub(from) as i16);
        let (lost, runs) = (rise(arrivals.lost, lost), rise(arrivals.loss_runs, runs));
        path.rate.on_loss(Tally { packets: 0.0, lost, runs });
        for arrival @ Arrival { stream, sequence, .. } in arrivals.iter() {
            let (stream, arrived) = (usize::from(stream), arrival_time(now, arrival, path));
            if path.rate.on_delivery(now, Mark::Packet { stream, sequence }, arrived) {
                streams[stream].on_highest(sequence);
            }
        }
    }

    fn on_report_block(
        &mut self,
        now: Timestamp,
        (block, time): (ReportBlock, Option<NtpTime>),
        (index, stream): (usize, &mut Stream),
        path: &mut Path,
    ) {
        if !self.extended {
            stream.on_highest(block.highest_sequence as u16);
            let before = self.blocks[index].replace(block).unwrap_or(block);
            let packets = block.highest_sequence.wrapping_sub(before.highest_sequence) as i32;
            let (packets, lost) = (f64::from(packets.max(0)), f64::from(block.lost - before.lost));
            path.counts_packets |= packets > 0.0;
            // Runs are parted by packets that arrived.
            let lost = lost.min(packets);
            let runs = (lost / STOCK_RUN).min(((packets - lost) / STOCK_RUN).max(1.0));
            path.rate.on_loss(Tally { packets, lost, runs });
        }
        if !stream.on_echo(now, block.echo, path) {
            return;
        }
        // With a stock receiver, arrivals are timed by when they are heard of.
        let sent = match time.filter(|_| self.extended) {
            Some(time) => {
                let micros = time.nanos().div_euclid(1000) as u32;
                arrival_time(now, Arrival { stream: 0, sequence: 0, micros }, path)
            }
            None => now,
        };
        let report = Mark::Report { stream: index, time: block.echo.time };
        path.rate.on_delivery(now, report, sent - Duration::from(block.echo.held));
    }
}

/// The arrival's time on the receiver's clock, counted from an origin that stays the same.
fn arrival_time(now: Timestamp, arrival: Arrival, path: &Path) -> Timestamp {
    let near = path.rate.expected_arrival(now).nanos() / 1000;
    Timestamp::from_nanos(arrival.micros_near(near).saturating_mul(1000))
}
