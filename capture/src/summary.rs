//! What the wire shows of each stream, and what it does not.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use castflow_wire::Ssrc;
use castflow_wire::rtcp::ReportBlock;
use tracing_flow::{Repair, Timestamp};

use crate::stream::{Finished, Outcome};
use crate::{ClockStep, MAX_STREAMS};

/// The Cast streams of a capture.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Summary {
    /// In the order in which they ended, and then began.
    pub streams: Vec<StreamSummary>,
    /// Whether the file ends early or in damage. Everything before that was read.
    pub cut_short: bool,
    /// Whether it has more than [`MAX_STREAMS`], so that some are missing here.
    pub crowded: bool,
    /// The steps of the capturing host's clock, which were taken out.
    pub clock_steps: Vec<ClockStep>,
    /// Whether it has first IP fragments and no others, as a filter on ports leaves it.
    pub lacks_later_fragments: bool,
}

/// Where a stream's playout times come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Playout {
    /// The receiver's event log.
    Logged,
    /// Each frame's acknowledgement, held against its deadline.
    Estimated,
    /// Nowhere: the capture lacks the receiver's feedback or the sender's reports.
    Unknown,
}

/// One stream of a capture. It displays as a sentence of its figures.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StreamSummary {
    /// Its sender's SSRC, which also names it in reports and traces.
    pub ssrc: Ssrc,
    /// The sender.
    pub from: SocketAddr,
    /// The receiver.
    pub to: SocketAddr,
    /// Whether its media clock is that of video. Payload types do not tell.
    pub is_video: bool,
    /// How many frames were seen, in whole or in part.
    pub frames: u64,
    /// Their size in all.
    pub bytes: u64,
    /// The size of the largest.
    pub largest_frame: usize,
    /// How many packets were seen.
    pub packets: u64,
    /// How many of those had been sent before.
    pub retransmitted: u64,
    /// How many times the receiver said that it had lost the picture.
    pub picture_losses: u64,
    /// The round-trip time, as last measured.
    pub round_trip: Option<Duration>,
    /// Where its playout times come from.
    pub playout: Playout,
    /// Whether the capture was made within a millisecond of the receiver, if it shows that.
    pub at_receiver: Option<bool>,
    /// At how many points of its path it was captured.
    pub points: usize,
    /// Whether the snap length cut any of its datagrams.
    pub truncated: bool,
    /// Whether its frames have their true ids, and not just the true low 8 bits.
    pub ids_known: bool,
    /// How many frames have no known outcome, though a later one has.
    pub unknown_fates: u64,
    unknown_run: u64,
    during: Option<Range<Timestamp>>,
    /// The receiver's counts of packets expected and lost: its first, and its latest.
    counts: Option<[(u32, i32); 2]>,
}

impl StreamSummary {
    pub(crate) fn new(ssrc: Ssrc, from: SocketAddr, to: SocketAddr) -> Self {
        Self {
            ssrc,
            from,
            to,
            is_video: false,
            frames: 0,
            bytes: 0,
            largest_frame: 0,
            packets: 0,
            retransmitted: 0,
            picture_losses: 0,
            round_trip: None,
            playout: Playout::Unknown,
            at_receiver: None,
            points: 1,
            truncated: false,
            ids_known: false,
            unknown_fates: 0,
            unknown_run: 0,
            during: None,
            counts: None,
        }
    }

    /// The share of packets that the receiver reported lost.
    pub fn loss(&self) -> Option<f64> {
        let [first, last] = self.counts?;
        let (expected, lost) = (last.0.checked_sub(first.0)?, (last.1 - first.1).max(0));
        (expected > 0).then(|| (f64::from(lost) / f64::from(expected)).min(1.0))
    }

    pub(crate) fn count_loss(&mut self, block: &ReportBlock) {
        let counts = (block.highest_sequence, block.lost);
        // libcast reports zeros until its first packet, whose number is random.
        if counts.0 != 0 {
            self.counts.get_or_insert([counts; 2])[1] = counts;
        }
    }

    pub(crate) fn count(&mut self, frame: &Finished) {
        self.frames += 1;
        self.bytes += frame.seen.bytes as u64;
        self.largest_frame = self.largest_frame.max(frame.seen.bytes);
        self.retransmitted += frame.seen.repaired(Repair::Retransmit);
        match frame.outcome {
            Outcome::Unknown => self.unknown_run += 1,
            _ => self.unknown_fates += std::mem::take(&mut self.unknown_run),
        }
        self.round_trip = frame.round_trip;
        let at = frame.captured.unwrap_or(frame.seen.first_seen);
        self.during.get_or_insert(at..at).end = at;
    }

    /// Takes in what another point of its path saw of it, one further from the receiver.
    pub(crate) fn add_upstream(&mut self, upstream: &Self) {
        self.points += upstream.points;
        self.packets = self.packets.max(upstream.packets);
        self.retransmitted = self.retransmitted.max(upstream.retransmitted);
        self.round_trip = upstream.round_trip.or(self.round_trip);
        self.unknown_fates = self.unknown_fates.min(upstream.unknown_fates);
        self.truncated |= upstream.truncated;
        if upstream.frames > self.frames {
            (self.frames, self.bytes) = (upstream.frames, upstream.bytes);
            (self.largest_frame, self.during) = (upstream.largest_frame, upstream.during.clone());
        }
    }

    fn unknowns(&self) -> impl Iterator<Item = &'static str> {
        let playout = match self.playout {
            Playout::Logged => (self.unknown_fates > 0).then_some(
                "the receiver's event log has gaps. Frames there are unfinished, and what was on \
                 screen is unknown",
            ),
            Playout::Estimated => Some(
                "there is no event log, so playout is an estimate: at each frame's deadline, or \
                 when it was whole if that was later. Decoding and display are unknown",
            ),
            Playout::Unknown => Some(
                "playout is unknown, as the capture lacks the receiver's feedback or the sender's \
                 reports. Capture both directions",
            ),
        };
        let point = self.at_receiver.map(|at_receiver| match at_receiver {
            true if self.points > 1 => {
                "captured at both ends, whose clocks are aligned to within half the round trip"
            }
            true => {
                "captured at the receiver, so `network` includes the sender's own stages, and \
                 latency may be short by the path's one-way delay"
            }
            false => {
                "captured away from the receiver, so where its log has no arrival time, that is \
                 estimated from half the round trip"
            }
        });
        let others = [
            (self.round_trip.is_none(), "the round-trip time is unknown"),
            (
                self.truncated,
                "the snap length cut some datagrams, which may hide feedback and logs",
            ),
            (
                !self.ids_known,
                "the capture began mid-stream, so ids may be off by a multiple of 256",
            ),
        ];
        let others = others.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        playout.into_iter().chain(point).chain(others)
    }
}

impl fmt::Display for StreamSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ssrc, from, to, frames, bytes, largest_frame, packets, retransmitted, .. } =
            self;
        let (kind, mean) = (if self.is_video { "video" } else { "audio" }, bytes / frames.max(&1));
        write!(f, "{ssrc} is {kind} from {from} to {to}: {frames} frames of {mean} bytes")?;
        write!(f, " (largest {largest_frame})")?;
        let span = self.during.as_ref().map(|it| (it.end - it.start).as_secs_f64());
        if let Some(rate) = span.filter(|&span| span > 0.0).map(|span| (frames - 1) as f64 / span) {
            write!(f, ", {rate:.1} a second, {:.0} kbit/s", rate * mean as f64 / 125.0)?;
        }
        write!(f, "; {packets} packets, {retransmitted} sent again")?;
        if let Some(loss) = self.loss() {
            write!(f, ", {:.1}% reported lost", loss * 100.0)?;
        }
        if let Some(round_trip) = self.round_trip {
            write!(f, "; RTT {:.1} ms", round_trip.as_secs_f64() * 1e3)?;
        }
        match self.is_video && self.playout != Playout::Unknown {
            true => write!(f, "; picture losses: {}.", self.picture_losses),
            false => f.write_str("."),
        }
    }
}

impl Summary {
    /// Whether any stream's playout times are estimates.
    pub fn is_estimate(&self) -> bool {
        self.streams.iter().any(|stream| stream.playout == Playout::Estimated)
    }

    /// Each stream's figures, as sentences for a report.
    pub fn figures(&self) -> impl Iterator<Item = String> {
        self.streams.iter().map(StreamSummary::to_string)
    }

    /// Each stream's figures, and then what could not be known, as sentences for a report.
    pub fn notes(&self) -> Vec<String> {
        let mut unknowns: Vec<(&str, Vec<Ssrc>)> = Vec::new();
        for (stream, note) in
            self.streams.iter().flat_map(|it| it.unknowns().map(move |note| (it, note)))
        {
            match unknowns.iter_mut().find(|(earlier, _)| *earlier == note) {
                Some((_, streams)) => streams.push(stream.ssrc),
                None => unknowns.push((note, vec![stream.ssrc])),
            }
        }
        let figures = self.figures();
        let unknowns = unknowns.iter().map(|(note, of)| format!("{}: {note}.", crate::list(of)));
        let general = [
            self.lacks_later_fragments.then(|| {
                "The capture has only the first IP fragment of each datagram, as a filter on ports \
                 leaves it, so the loss of any other does not show. Filter by `host`."
                    .into()
            }),
            self.crowded.then(|| format!("Streams past the limit of {MAX_STREAMS} are left out.")),
        ];
        let steps = self.clock_steps.iter().map(|ClockStep { after, nanos }| {
            let (after, seconds) = (after.as_secs_f64(), *nanos as f64 / 1e9);
            format!("The capture's clock was stepped by {seconds:+.3} s at {after:.2} s. Later times are corrected.")
        });
        figures.chain(unknowns).chain(steps).chain(general.into_iter().flatten()).collect()
    }
}
