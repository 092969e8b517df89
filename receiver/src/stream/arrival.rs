//! From packets to whole frames in order: completing, skipping, and keeping memory within bounds.

use std::time::Duration;

use castflow_wire::rtcp::{Echo, Logged, SenderReport};
use castflow_wire::{Assembly, FrameId, PlayoutDelay, RtpPacket, RtpTime};
use tracing_flow::{DropReason, Repair, Timestamp};

use super::deferred::Deferred;
use super::jitter_buffer::needed_at;
use super::window::{Complete, Slot};
use super::{State, Stream};
use crate::playout::{Playout, Timing};

/// With this many ids past the checkpoint the sender is about to run out of them, so frames are
/// skipped as soon as there is one to skip to.
const CROWDED: usize = 100;

/// The most frames that wait for the player: ten seconds of the shortest audio frames.
const MAX_BUFFERED_FRAMES: usize = 4096;

const COUNTER_INTERVAL: Duration = Duration::from_millis(250);

impl Stream {
    pub(crate) fn on_sender_report(
        &mut self,
        now: Timestamp,
        report: SenderReport,
        echo: Option<Echo>,
        playout: &mut Playout,
    ) {
        if self.state != State::Open {
            return;
        }
        let sent = Timestamp::from_nanos(report.time.nanos());
        playout.clock.on_report(now, sent, echo);
        self.deferred.push(Deferred::Crossed { sent, arrived: now });
        self.reporting.on_sender_report(now, report.time);
        let time = self.expand(report.timestamp);
        self.latest_time = Some(time);
        if self.anchor.replace((time, sent)).is_none() {
            let time_base = self.config.offer.time_base;
            for frame in self.window.complete_mut().chain(&mut self.buffer.frames) {
                frame.timing.captured =
                    Some(sent.shifted(time_base.nanos_between(time, frame.rtp_time)));
            }
        }
    }

    pub(crate) fn on_packet(
        &mut self,
        now: Timestamp,
        packet: &RtpPacket<'_>,
        playout: &mut Playout,
    ) {
        if self.state != State::Open || (packet.parity.is_some() && !self.extended) {
            return;
        }
        self.reception.on_packet(now, packet.sequence);
        let (id, time) =
            (self.window.checkpoint().nearest(packet.frame), self.expand(packet.timestamp));
        // A packet so late that its id has come round again gives itself away by its timestamp.
        let ahead = id - self.window.checkpoint();
        if ahead > FrameId::WINDOW || (ahead > 0 && Some(time) < self.checkpoint_time) {
            return;
        }
        let position = (id, Assembly::place(packet));
        let furthest = self.gaps.on_packet(now, position, packet, self.reception.reordering(now));
        if furthest && ahead > self.window.len() as i64 {
            self.reception.on_frame(now, time, self.config.offer.time_base);
        }
        let useful = ahead > 0 && self.assemble(now, position.0, time, packet, furthest, playout);
        if !useful && packet.parity.is_none() {
            // The sender has not heard that it is no longer needed.
            self.reporting.owed = true;
            if ahead <= 0 && id >= FrameId::FIRST && self.window.lost.contains(id) {
                playout.observe(self.timing(now, time), self.player.lead());
            }
        }
        self.settle(now, playout);
    }

    /// Returns whether the packet was of use.
    fn assemble(
        &mut self,
        now: Timestamp,
        id: FrameId,
        rtp_time: RtpTime,
        packet: &RtpPacket<'_>,
        furthest: bool,
        playout: &mut Playout,
    ) -> bool {
        let (useful, whole) = self.window.update(id, |slot| {
            if matches!(slot, Slot::Unseen) {
                *slot = Slot::Partial(Assembly::in_buffer(packet, |len| self.spares.take(len)));
            }
            let Slot::Partial(assembly) = slot else { return (false, None) };
            (assembly.add(packet), assembly.is_complete().then(|| std::mem::take(slot)))
        });
        if useful && furthest && self.measures_path {
            self.reporting.owed |= self.trains.on_packet(now, (id, Assembly::place(packet)));
        }
        if let Some(Slot::Partial(assembly)) = whole {
            self.log(rtp_time, now, Logged::PacketReceived(packet.packet));
            self.log(rtp_time, now, Logged::AckSent);
            self.complete(now, id, rtp_time, assembly, playout);
        }
        useful
    }

    fn complete(
        &mut self,
        now: Timestamp,
        id: FrameId,
        rtp_time: RtpTime,
        assembly: Assembly,
        playout: &mut Playout,
    ) {
        let (recovered, header) = (assembly.recovered(), assembly.header());
        let Some((header, payload)) = header.zip(assembly.decrypt(id, &self.cipher)) else {
            return;
        };
        let payload = self.spares.lend(payload);
        if recovered > 0 {
            self.trace(id).repair(Repair::Recovered, recovered as u32, now);
            self.recovered += recovered as u64;
        }
        self.deferred.push(Deferred::Complete(id, now));
        self.trains.end();
        self.reporting.owed = true;
        self.reporting.wants_key_frame &= !header.key;
        self.latest_time = Some(rtp_time);

        let new_delay = header.playout_delay.map(|it| it.min(*PlayoutDelay::RANGE.end()));
        let timing =
            Timing { fixed_delay: new_delay.or(self.fixed_delay), ..self.timing(now, rtp_time) };
        playout.observe(timing, self.player.lead());
        let reference =
            Some(id.at_or_before(header.reference)).filter(|&it| it != id && !header.key);
        let frame =
            Complete { id, payload, key: header.key, reference, rtp_time, new_delay, timing };
        self.window.update(id, |slot| *slot = Slot::Complete(frame));
        if now - self.counted_at >= COUNTER_INTERVAL {
            self.counted_at = now;
            self.flow.counter(now, "buffer_depth_frames", self.buffer.frames.len() as f64);
            let delay = playout.delay(self.fixed_delay);
            self.flow.counter(now, "playout_delay_ms", delay.as_secs_f64() * 1e3);
        }
    }

    fn expand(&self, timestamp: u32) -> RtpTime {
        self.latest_time.map_or(RtpTime::new(timestamp.into()), |it| it.nearest(timestamp))
    }

    fn timing(&self, completed: Timestamp, time: RtpTime) -> Timing {
        let time_base = self.config.offer.time_base;
        let captured =
            self.anchor.map(|(then, at)| at.shifted(time_base.nanos_between(then, time)));
        Timing { captured, completed, fixed_delay: self.fixed_delay }
    }

    /// The frame to skip to, and when waiting for those before it would make it late.
    pub(super) fn next_skip(&self, playout: &Playout) -> Option<(FrameId, Timestamp)> {
        let frame = self.window.way_on()?;
        Some(match self.window.len() >= CROWDED {
            true => (frame.id, frame.timing.completed),
            false => (frame.id, needed_at(frame, playout, self.player.lead())),
        })
    }

    /// Moves the checkpoint as far as it can go at `now`.
    pub(super) fn settle(&mut self, now: Timestamp, playout: &Playout) {
        loop {
            if self.window.starts_complete() || self.window.bytes > self.max_bytes {
                self.pass_oldest(now, DropReason::Skipped);
            } else if let Some((id, _)) = self.next_skip(playout).filter(|skip| skip.1 <= now) {
                (0..id - self.window.checkpoint())
                    .for_each(|_| self.pass_oldest(now, DropReason::Skipped));
            } else {
                break;
            }
        }
        while self.buffer.frames.len() > MAX_BUFFERED_FRAMES || self.bytes() > self.max_bytes {
            self.buffer.drop_oldest(now, DropReason::Overdue);
        }
        match self.window.len() {
            0 => self.gaps.all_well(),
            1 => {}
            _ => _ = self.reporting.stuck_since.get_or_insert(now),
        }
        self.announce(now, playout);
    }

    /// Moves the checkpoint by one frame, which is dropped for `reason` if it is not whole.
    pub(super) fn pass_oldest(&mut self, now: Timestamp, reason: DropReason) {
        let Some((slot, decodable)) = self.window.pop() else { return };
        (self.reporting.owed, self.reporting.stuck_since) = (true, None);
        let Slot::Complete(mut frame) = slot else {
            self.skipped += 1;
            return self.trace(self.window.checkpoint()).dropped(reason, now);
        };
        self.checkpoint_time = Some(frame.rtp_time);
        self.fixed_delay = frame.new_delay.or(self.fixed_delay);
        frame.timing.fixed_delay = self.fixed_delay;
        if decodable {
            self.reporting.wants_key_frame &= !frame.key;
            self.buffer.push(frame);
        } else {
            self.skipped += 1;
            self.reporting.wants_key_frame |= self.window.way_on().is_none();
            self.trace(frame.id).dropped(DropReason::ReferenceLost, now);
        }
    }
}
