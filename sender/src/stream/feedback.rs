//! What a stream makes of the receiver's RTCP.

use std::collections::VecDeque;
use std::time::Duration;

use castflow_wire::rtcp::{
    self, ExtendedReport, Feedback, Missing, Nack, Packet, ReportBlock, Train,
};
use castflow_wire::{Bitrate, FrameId, NtpTime};
use tracing_flow::Timestamp;

use super::outgoing::{Fate, Outgoing, Sent};
use super::{Stream, moment};
use crate::path::{LossCounts, Path, TrainSample};

/// A receiver whose clock seems to go back further than this has had it set, or was restarted.
const MAX_REORDERING_NANOS: i64 = 10_000_000_000;

/// A report that was sent within this of a frame's first packet met the same queue.
const LEADS_NANOS: u64 = 1_000_000;

/// About how fast two hosts copy and decrypt a frame, which delays its ACK as a link would.
const HOST_RATE: Bitrate = Bitrate::from_bps(4_000_000_000);

/// What the packets of one datagram say that bears on its feedback.
#[derive(Default)]
struct Context {
    block: Option<ReportBlock>,
    loss_runs: Option<u32>,
    picture_lost: bool,
}

impl Stream {
    /// Takes a compound RTCP datagram from this stream's receiver.
    pub(crate) fn on_rtcp(&mut self, now: Timestamp, datagram: &[u8], path: &mut Path) {
        if let Some(log) = &mut self.device_log {
            log.on_rtcp(now, datagram);
        }
        let (mut context, mut feedback) = (Context::default(), None);
        let ssrc = self.packetiser.ssrc;
        for packet in rtcp::parse(datagram).map_while(Result::ok) {
            match packet {
                Packet::ReceiverReport(report) => {
                    context.block = report.block.filter(|block| block.sender == ssrc);
                }
                Packet::ExtendedReport(ExtendedReport { time: Some(time), .. })
                    if !self.accept_time(now, time) =>
                {
                    return;
                }
                Packet::PictureLoss(loss) => context.picture_lost |= loss.sender == ssrc,
                Packet::Feedback(found) if found.sender == ssrc => feedback = Some(found),
                Packet::Arrivals(arrivals) if self.extended => {
                    context.loss_runs = Some(arrivals.loss_runs);
                    arrivals.trains().for_each(|train| self.on_train(now, train, path));
                }
                _ => {}
            }
        }
        if let Some(block) = context.block {
            self.on_report_block(now, block, context.loss_runs, path);
        }
        if let Some(feedback) = feedback {
            self.on_feedback(now, feedback, &context, path);
        }
        // A key frame that is still on its way answers the request.
        let answered =
            self.window.frames.iter().any(|it| it.key && it.fate != Some(Fate::Cancelled));
        if context.picture_lost && !answered {
            self.window.request_key_frame();
        }
        self.window.has_news |= self.timeouts.heard(now);
    }

    /// Notes the receiver's clock. Returns `false` if a newer datagram has overtaken this one.
    fn accept_time(&mut self, now: Timestamp, time: NtpTime) -> bool {
        let age = self.reports.heard.map_or(0, |(newest, _)| newest.nanos_since(time));
        if (1..MAX_REORDERING_NANOS).contains(&age) {
            return false;
        }
        self.reports.heard = Some((time, now));
        self.window.flow.crossed(Timestamp::from_nanos(time.nanos()), now);
        true
    }

    fn on_report_block(
        &mut self,
        now: Timestamp,
        block: ReportBlock,
        loss_runs: Option<u32>,
        path: &mut Path,
    ) {
        let runs = loss_runs.unwrap_or(block.lost as u32);
        let counts = LossCounts { expected: block.highest_sequence, lost: block.lost, runs };
        if let Some(before) = self.loss_counts.replace(counts) {
            // An outage is no guide to the parity that a working path needs.
            let exceptional = path.rate.is_congested() || self.timeouts.was_cut_off(now);
            let (expected, lost) = path.loss.add(now, (before, counts), exceptional);
            path.rate.on_loss(expected, lost);
        }
        let is_fresh =
            std::mem::replace(&mut self.reports.echoed, block.echo.time) != block.echo.time;
        let round_trip = block.echo.round_trip(NtpTime::from_nanos(now.nanos()));
        let Some(round_trip) = round_trip.filter(|_| is_fresh) else { return };
        self.reports.answered =
            Some((now - round_trip - Duration::from(block.echo.held), round_trip));
        path.round_trip.add(round_trip);
        if self.measures_path {
            path.datagram_size.on_echo(block.echo.time);
            if !self.extended {
                path.rate.on_delay(now, round_trip.as_nanos() as i64, round_trip);
            }
        }
    }

    fn on_train(&mut self, now: Timestamp, train: Train, path: &mut Path) {
        let id = (self.window.next_id() + -1).at_or_before(train.frame);
        let Some(frame) = self.window.get_mut(id).filter(|_| self.measures_path) else { return };
        let (first, last) = (usize::from(train.first), usize::from(train.last));
        // A retransmitted packet's arrival says nothing of when it was first sent.
        let sent = frame.sent.get(first..=last).unwrap_or_default();
        let (Some(head), Some(tail)) = (sent.first(), sent.last()) else { return };
        if head.at != head.first_at || tail.at != tail.first_at {
            return;
        }
        let delay = train.first_micros.wrapping_sub((head.at.nanos() / 1000) as u32);
        let origin = *self.reports.delay_origin.get_or_insert(delay);
        let nanos = i64::from(delay.wrapping_sub(origin) as i32) * 1000;
        // A long frame is reported in parts, and the later ones wait behind the earlier.
        let earlier_part = self.reports.head_delay.filter(|&(of, _)| of == id);
        if earlier_part.is_none() {
            self.reports.head_delay = Some((id, nanos));
            path.rate.on_delay(now, nanos, path.round_trip.expected());
        }
        let behind = earlier_part.map_or(0, |(_, head)| (nanos - head).max(0) as u64);
        let arrived = f64::from(train.received.saturating_sub(1)) / (last - first).max(1) as f64;
        let micros = train.last_micros.wrapping_sub(train.first_micros);
        let train =
            sample(frame, first, last, arrived.min(1.0), Duration::from_micros(micros.into()));
        path.rate.on_train(TrainSample { behind: Duration::from_nanos(behind), ..train });
    }

    fn on_feedback(
        &mut self,
        now: Timestamp,
        feedback: Feedback<'_>,
        context: &Context,
        path: &mut Path,
    ) {
        let checkpoint = (self.window.next_id() + -1).at_or_before(feedback.checkpoint);
        if checkpoint < self.window.checkpoint() {
            return;
        }
        if !feedback.playout_delay.is_zero() {
            self.playout_delay = feedback.playout_delay;
            let whole_millis =
                |delay: &mut Duration| delay.as_millis() == feedback.playout_delay.as_millis();
            self.new_playout_delay.take_if(whole_millis);
        }
        let newest = feedback.acks(checkpoint).last().unwrap_or(checkpoint);
        if !self.extended && self.measures_path {
            self.on_ack_timing(now, newest, path);
        }
        let moment = moment(now, path);
        self.window.advance(checkpoint, moment);
        feedback.acks(checkpoint).for_each(|id| self.window.settle(id, Fate::Acked, moment));
        let highest = context.block.map(|block| block.highest_sequence as u16);
        feedback.nacks(checkpoint).for_each(|nack| self.on_nack(now, nack, highest, path));
        if !self.resends.is_empty() && self.is_video() {
            self.skip_if_quicker(now, path);
        }
    }

    /// Gives up on frames that a full queue has shredded, since their repairs would fill it again.
    fn skip_if_quicker(&mut self, now: Timestamp, path: &Path) {
        let since_key = self.window.frames.iter().rev().take_while(|frame| !frame.key);
        let (mut oldest, mut bytes) = (None, 0);
        for frame in since_key.filter(|frame| frame.fate.is_none() && frame.was_nacked) {
            let queued = frame.sent.iter().filter(|sent| sent.queued).count();
            bytes += frame.layout.wire_bytes(queued + frame.retransmitted as usize);
            oldest = Some(frame.id);
        }
        if let Some(id) = oldest.filter(|_| path.rate.is_past_repair(bytes)) {
            self.cancel(now, id, path);
            let window = &mut self.window;
            self.resends.retain(|&(of, place)| {
                let sent = window
                    .get_mut(of)
                    .filter(|_| of >= id)
                    .and_then(|it| it.sent.get_mut(usize::from(place)));
                sent.map(|sent| sent.queued = false).is_none()
            });
        }
    }

    /// Measures a train for a stock receiver. It acknowledges a frame as the last packet arrives,
    /// and the report that went ahead of the frame says how long an empty one would have taken.
    /// Frames that went between the two are part of the train.
    fn on_ack_timing(&mut self, now: Timestamp, id: FrameId, path: &mut Path) {
        let answered = self.reports.answered.zip(self.window.get_mut(id));
        let Some(((reported, round_trip), frame)) = answered else { return };
        let is_led = |it: &Sent| it.first_at.nanos_since(reported).unsigned_abs() < LEADS_NANOS;
        // Behind a queue, packets are resent for being slow, and the first ones arrive first.
        let untouched = frame.retransmitted == 0 || path.rate.has_standing_queue();
        if frame.fate != Some(Fate::Acked)
            && untouched
            && frame.unsent().is_empty()
            && frame.sent.first().is_some_and(is_led)
        {
            let began = if frame.bytes_ahead == 0 { frame.sent[0].first_at } else { reported };
            let handling = HOST_RATE.time_for(frame.bytes_ahead + frame.payload.len());
            let spread = (now - began).saturating_sub(round_trip + handling);
            let mut train = sample(frame, 0, frame.sent.len() - 1, 1.0, spread);
            train.bytes += frame.bytes_ahead;
            train.sent_over += frame.sent[0].first_at - began;
            if train.bytes > 0 {
                train.bytes += frame.layout.wire_bytes(1);
            }
            path.rate.on_train(train);
        }
    }

    fn on_nack(&mut self, now: Timestamp, nack: Nack, highest: Option<u16>, path: &Path) {
        // With no id left for a new frame, only an old one can move the checkpoint.
        let last_hope = self.window.frames.iter().rfind(|frame| frame.is_independent());
        let is_last_hope =
            self.window.is_exhausted() && last_hope.is_some_and(|it| it.id == nack.frame);
        let Some(frame) = self.window.get_mut(nack.frame) else { return };
        let useful = match frame.fate {
            None => frame.sent.len().min(frame.layout.packets),
            Some(Fate::Cancelled) if is_last_hope => frame.layout.packets,
            // libcast cannot skip a frame without its packet 0.
            Some(Fate::Cancelled) if !self.extended => 1,
            Some(_) => 0,
        };
        (frame.was_nacked, frame.touched) = (true, now);
        let places = match nack.missing {
            Missing::Packet(place) => usize::from(place)..useful.min(usize::from(place) + 1),
            Missing::WholeFrame => 0..useful,
        };
        for place in places {
            let is_lost = frame.sent.get(place).is_none_or(|sent| {
                let overtaken = highest.is_some_and(|it| it.wrapping_sub(sent.sequence) as i16 > 0);
                overtaken || now - sent.at >= path.round_trip.overdue()
            });
            if is_lost {
                queue(frame, place, &mut self.resends);
            }
        }
    }
}

/// Has the packet at `place` sent again, unless it already waits for that. Packets first go in
/// order, so one that never went takes those before it along.
pub(super) fn queue(frame: &mut Outgoing, place: usize, resends: &mut VecDeque<(FrameId, u16)>) {
    let from = match frame.sent.get_mut(place) {
        Some(sent) => place + usize::from(std::mem::replace(&mut sent.queued, true)),
        None => frame.requested.max(frame.sent.len()),
    };
    frame.requested = frame.requested.max(place + 1);
    resends.extend((from..=place).map(|place| (frame.id, place as u16)));
}

fn sample(
    frame: &Outgoing,
    first: usize,
    last: usize,
    arrived: f64,
    over: Duration,
) -> TrainSample {
    let own = frame.layout.packets;
    let short_by = (own * frame.layout.stride).saturating_sub(frame.payload.len());
    let short_by =
        if first + 1 < own && last + 1 >= own && !frame.payload.is_empty() { short_by } else { 0 };
    TrainSample {
        bytes: frame.layout.wire_bytes(last - first) - short_by,
        arrived,
        sent_over: frame.sent[last].first_at - frame.sent[first].first_at,
        arrived_over: over,
        behind: Duration::ZERO,
        waited: frame.sent[0].first_at - frame.enqueued,
    }
}
