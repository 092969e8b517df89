//! When feedback goes to a castflow sender: for all streams at once, and within a budget.
//!
//! A stock sender gets Cast's usual feedback, a whole compound packet for each frame.

mod arrivals;

use std::time::Duration;

use castflow_link::Batch;
use castflow_wire::rtcp::Arrivals;
use castflow_wire::{Bitrate, RtpPacket};
use tracing_flow_core::Timestamp;

use self::arrivals::{ArrivalLog, micros};
use crate::playout::Playout;
use crate::stream::{Stream, Urgency};

/// Two thirds of a 64 kbit/s return path. Link headers and the control channel need the rest.
const BUDGET: Bitrate = Bitrate::from_bps(42_000);

/// What IP, UDP and authentication add to a datagram.
const OVERHEAD: usize = 52;

/// How much of the budget may be used ahead of time, and how much by a first request for repairs.
const BURST: Duration = Duration::from_millis(50);
const URGENT_BURST: Duration = Duration::from_millis(100);

/// The budget cannot hold a fast sender back: a frame is acknowledged once this much has come,
const FAST_FRAMES: usize = 64_000;

/// and a part of one once this much has. Either costs under 0.2% of the stream.
const FAST_PACKETS: usize = 256_000;

/// Another stream's feedback joins a datagram of up to this size, and the two still fit any path.
const MAX_SHARED: usize = 480;

#[derive(Debug)]
pub(crate) struct FeedbackScheduler {
    arrivals: ArrivalLog,
    /// Since when there has been something to report.
    pending_since: Option<Timestamp>,
    /// When all that has been sent will have passed at the budget's rate.
    busy_until: Timestamp,
}

impl FeedbackScheduler {
    pub(crate) fn new() -> Self {
        Self { arrivals: ArrivalLog::default(), pending_since: None, busy_until: Timestamp::MIN }
    }

    pub(crate) fn on_packet(&mut self, now: Timestamp, stream: usize, packet: &RtpPacket<'_>) {
        self.arrivals.add(now, stream, packet);
        self.pending_since.get_or_insert(now);
    }

    /// When the next feedback goes, unless a packet comes first.
    pub(crate) fn deadline(&self, streams: &[Stream]) -> Option<Timestamp> {
        let since = self.pending_since?;
        Some(match urgency(streams) {
            Urgency::Repair => self.busy_until - URGENT_BURST,
            _ => (since + Arrivals::MAX_DELAY).max(self.busy_until - BURST),
        })
    }

    fn is_due(&self, now: Timestamp, streams: &[Stream]) -> bool {
        let is_prompt = urgency(streams) >= Urgency::Prompt;
        let is_fast = self.arrivals.bytes >= if is_prompt { FAST_FRAMES } else { FAST_PACKETS };
        is_fast
            || streams.iter().any(Stream::is_far_ahead_of_feedback)
            || (is_prompt && now >= self.busy_until - BURST)
            || self.deadline(streams).is_some_and(|at| at <= now)
    }

    /// Puts feedback into the empty `batch`, if any is due.
    pub(crate) fn transmit(
        &mut self,
        now: Timestamp,
        streams: &mut [Stream],
        playout: &Playout,
        batch: &mut Batch,
    ) {
        if urgency(streams) > Urgency::None {
            self.pending_since.get_or_insert(now);
        }
        if !self.is_due(now, streams) {
            return;
        }
        batch.push(|out| {
            // A compound packet has one receiver report, and that comes first.
            if let Some(stream) = streams.iter_mut().rfind(|stream| stream.owes_report()) {
                stream.write_feedback(now, true, playout, out);
            }
            for stream in streams.iter_mut().rev().filter(|it| it.urgency() > Urgency::None) {
                if out.len() <= MAX_SHARED && !stream.owes_report() {
                    stream.write_feedback(now, false, playout, out);
                }
            }
            let add = |sum: (u16, u16), more: (u16, u16)| {
                (sum.0.wrapping_add(more.0), sum.1.wrapping_add(more.1))
            };
            let losses = streams.iter().map(Stream::losses).fold((0, 0), add);
            Arrivals::write(
                out,
                (streams[0].config.receiver, micros(now)),
                losses,
                self.arrivals.take(),
            );
        });
        let cost = BUDGET.time_for(batch.datagrams().bytes.len() + OVERHEAD);
        // What a fast sender gets beyond the budget is no debt.
        self.busy_until = self.busy_until.clamp(now, now + URGENT_BURST) + cost;
        self.pending_since = (urgency(streams) > Urgency::None).then_some(now);
    }
}

fn urgency(streams: &[Stream]) -> Urgency {
    streams.iter().map(Stream::urgency).max().unwrap_or_default()
}
