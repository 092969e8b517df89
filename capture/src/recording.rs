//! A capture's frames as flow events.

use std::hash::{BuildHasher, Hash};
use std::io::{self, Read};
use std::time::Duration;

use castflow_wire::Ssrc;
use rustc_hash::FxBuildHasher;
use tracing_flow::{
    Fact, Flow, Host, OfflineRecording, Playback, PlayoutTimes, Repair, Side, Step, StreamInfo,
    StreamKey, Timestamp,
};

use crate::stream::{Fate, Finished, Stream};
use crate::streams::{self, Sink};
use crate::{CaptureError, Playout, Summary};

/// Gives `recording` the events of every Cast stream in `capture`, a pcap or pcapng file.
///
/// Their times are the capture's own, in Unix nanoseconds, and their host is [`Host::local`].
/// Each stream is named by its SSRC.
pub fn record(
    capture: impl Read + Send,
    recording: &mut OfflineRecording<'_>,
) -> Result<Summary, CaptureError> {
    streams::find(capture, &mut Events { recording, now: Timestamp::MIN })
}

struct Events<'r, 'o> {
    recording: &'r mut OfflineRecording<'o>,
    now: Timestamp,
}

#[derive(Default)]
struct Progress {
    /// The sending and the receiving end.
    ends: Option<[Flow; 2]>,
    previous: Option<i64>,
    played: Option<Timestamp>,
    /// How many frames since that playout have no known fate.
    unknown: u64,
    playout_delay: Option<Duration>,
}

fn hash(parts: impl Hash) -> u64 {
    FxBuildHasher.hash_one(parts)
}

impl Events<'_, '_> {
    fn open(&mut self, stream: &Stream, at: Timestamp) -> [Flow; 2] {
        let (summary, name) = (&stream.summary, stream.summary.ssrc.to_string());
        let info = StreamInfo {
            session: Some(hash((summary.from, summary.to))),
            frame_interval: stream.nature.and_then(|nature| nature.interval),
            playout_times: match summary.playout {
                Playout::Logged => Some(PlayoutTimes::Measured),
                Playout::Estimated => Some(PlayoutTimes::Estimated),
                Playout::Unknown => None,
            },
            ..if summary.is_video { StreamInfo::video(&name) } else { StreamInfo::audio(&name) }
        };
        // Two captures of one stream are two views of it, whose events must not be mixed.
        let key = StreamKey(hash((summary.from, summary.ssrc, stream.began)));
        [Side::Sender, Side::Receiver]
            .map(|side| self.recording.open(key, side, Host::local(), at, info.clone()))
    }
}

impl Sink for Events<'_, '_> {
    type State = Progress;

    fn wants_payload(&self, _: Ssrc) -> bool {
        false
    }

    fn frame(
        &mut self,
        progress: &mut Progress,
        stream: &Stream,
        frame: Finished,
    ) -> io::Result<()> {
        let (seen, at) = (&frame.seen, frame.seen.first_seen);
        self.now = self.now.max(at);
        self.recording.advance(self.now);
        let began = frame.captured.unwrap_or(at);
        let [sender, receiver] = *progress.ends.get_or_insert_with(|| self.open(stream, began));
        let out = &mut *self.recording;
        // A repair of a frame from before the first low byte seen can have a negative id.
        let id = seen.id.get() + stream.nature.and_then(|nature| nature.first_id).unwrap_or(256);
        let Ok(number) = u64::try_from(id) else { return Ok(()) };
        let (sent, received) = (sender.frame(number), receiver.frame(number));

        // With a log, a frame that the capture missed may well have played.
        let unseen = progress.previous.replace(id).map_or(0, |previous| id - previous - 1);
        progress.unknown += unseen as u64;
        match frame.fate {
            Fate::Played(played) => {
                let unknown = std::mem::take(&mut progress.unknown);
                if let Some(before) = progress.played.replace(played).filter(|_| unknown > 0) {
                    out.unknown(receiver, before..played.max(before), unknown);
                }
                out.step(received, Step::PlayedOut, played);
            }
            Fate::Dropped(reason, dropped) => out.dropped(received, reason, dropped),
            Fate::Unknown => progress.unknown += 1,
        }
        let steps = [
            (sent, Step::Capture, frame.captured),
            (sent, Step::Sent, frame.sent),
            (received, Step::Complete, frame.complete),
            (received, Step::DecodeEnd, frame.decoded),
            (sent, Step::Acked, seen.acked),
        ];
        for (flow, step, at) in steps {
            at.inspect(|&at| out.step(flow, step, at));
        }
        let facts = [
            (Fact::KeyFrame, seen.header.map(|header| header.key.into())),
            (Fact::Bytes, seen.whole.map(|_| seen.bytes as i64)),
            (Fact::Packets, Some(seen.packets as i64)),
            (Fact::Parity, (seen.parity > 0).then_some(seen.parity.into())),
            (Fact::Retransmitted, Some(seen.repaired(Repair::Retransmit) as i64)),
            (Fact::Rtt, frame.round_trip.map(|round_trip| round_trip.as_micros() as i64)),
            (Fact::Due, frame.due.map(Timestamp::nanos)),
        ];
        for (fact, value) in facts {
            value.inspect(|&value| out.fact(sent, fact, value, at));
        }
        for &(repair, at, packets) in &seen.repairs {
            out.repair(if repair == Repair::Nack { received } else { sent }, repair, packets, at);
        }
        let delay = seen.playout_delay.filter(|&it| progress.playout_delay.replace(it) != Some(it));
        let counters = [
            ("time_to_complete_ms", seen.whole.map(|_| seen.needed - at)),
            ("ack_delay_ms", seen.acked.map(|acked| acked - at)),
            ("playout_delay_ms", delay),
        ];
        for (name, span) in counters {
            span.inspect(|span| out.counter(receiver, at, name, span.as_secs_f64() * 1e3));
        }
        Ok(())
    }

    fn end(&mut self, progress: Progress, stream: &Stream) {
        let Some(ends @ [_, receiver]) = progress.ends else { return };
        let end = progress.played.map_or(stream.heard, |played| played.max(stream.heard));
        // The last frames play after the capture stops, so the picture before them did not freeze.
        if let Some(played) = progress.played.filter(|_| progress.unknown > 0) {
            self.recording.unknown(receiver, played..end, 0);
        }
        ends.into_iter().for_each(|flow| self.recording.playback(flow, end, Playback::End));
    }
}
