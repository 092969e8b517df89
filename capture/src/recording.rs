//! A capture's frames as flow events.

use std::hash::{BuildHasher, Hash};
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use castflow_wire::TimeBase;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tracing_flow::{
    Fact, Flow, Host, OfflineRecording, Playback, PlayoutTimes, Repair, Side, Step, StreamInfo,
    StreamKey, Timestamp,
};

use crate::stream::{Description, Finished, Outcome};
use crate::streams::{Found, Sink};
use crate::{CaptureError, FileError, Playout, Summary, points, reading};

/// Gives `recording` the events of every Cast stream in `capture`, a pcap or pcapng file.
///
/// Their times are the capture's own, in Unix nanoseconds, and their host is [`Host::local`].
/// Each stream is named by its SSRC.
pub fn record(
    capture: impl Read + Send,
    recording: &mut OfflineRecording<'_>,
) -> Result<Summary, CaptureError> {
    reading::read_one(capture, &mut Events::new(recording))
}

/// As [`record`], for captures that belong together, in any order: the files of a rotation, captures
/// of one session from several points of its path, or both. Each file is read twice.
///
/// A stream that several points saw is one stream, on the clock of the one nearest its receiver.
pub fn record_files(
    paths: &[impl AsRef<Path>],
    recording: &mut OfflineRecording<'_>,
) -> Result<Summary, FileError> {
    points::read(paths, &mut Events::new(recording))
}

struct Events<'r, 'o> {
    recording: &'r mut OfflineRecording<'o>,
    now: Timestamp,
    streams: FxHashMap<StreamKey, Progress>,
}

#[derive(Clone, Copy)]
struct Progress {
    /// The sending and the receiving end.
    ends: [Flow; 2],
    previous: Option<i64>,
    played: Option<Timestamp>,
    /// How many frames since that playout have no known outcome.
    unknown: u64,
    playout_delay: Option<Duration>,
}

fn hash(parts: impl Hash) -> u64 {
    FxBuildHasher.hash_one(parts)
}

fn key_of(stream: &Description) -> StreamKey {
    StreamKey(hash((stream.from, stream.ssrc, stream.began)))
}

impl Progress {
    fn open(recording: &mut OfflineRecording<'_>, stream: &Description, at: Timestamp) -> Self {
        let name = stream.ssrc.to_string();
        let is_video = stream.time_base == TimeBase::VIDEO;
        let info = StreamInfo {
            session: Some(hash((stream.from, stream.to))),
            // A Cast sender's rate is a ceiling: it sends fewer frames while the picture is still.
            variable_rate: is_video.then_some(true),
            playout_times: match stream.playout {
                Playout::Logged => Some(PlayoutTimes::Measured),
                Playout::Estimated => Some(PlayoutTimes::Estimated),
                Playout::Unknown => None,
            },
            ..if is_video { StreamInfo::video(&name) } else { StreamInfo::audio(&name) }
        };
        let ends = [Side::Sender, Side::Receiver]
            .map(|side| recording.open(key_of(stream), side, Host::local(), at, info.clone()));
        Self { ends, previous: None, played: None, unknown: 0, playout_delay: None }
    }
}

impl Sink for Events<'_, '_> {
    fn take(&mut self, found: Found) -> io::Result<()> {
        match found {
            Found::Frame(stream, frame) => self.frame(&stream, &frame),
            Found::End(stream, heard) => self.end(&stream, heard),
        }
        Ok(())
    }
}

impl<'r, 'o> Events<'r, 'o> {
    fn new(recording: &'r mut OfflineRecording<'o>) -> Self {
        Self { recording, now: Timestamp::MIN, streams: FxHashMap::default() }
    }

    fn frame(&mut self, stream: &Description, frame: &Finished) {
        let (seen, at) = (&frame.seen, frame.seen.first_seen);
        self.now = self.now.max(at);
        self.recording.advance(self.now);
        let open = || Progress::open(self.recording, stream, frame.captured.unwrap_or(at));
        let progress = self.streams.entry(key_of(stream)).or_insert_with(open);
        let [sender, receiver] = progress.ends;
        let out = &mut *self.recording;
        // A repair of a frame from before the first low byte seen can have a negative id.
        let id = seen.id.get() + stream.first_id.unwrap_or(256);
        let Ok(number) = u64::try_from(id) else { return };
        let (sent, received) = (sender.frame(number), receiver.frame(number));

        // With a log, a frame that the capture missed may well have played.
        let unseen = progress.previous.replace(id).map_or(0, |previous| id - previous - 1);
        progress.unknown += unseen as u64;
        match frame.outcome {
            Outcome::Played(played) => {
                let unknown = std::mem::take(&mut progress.unknown);
                if let Some(before) = progress.played.replace(played).filter(|_| unknown > 0) {
                    out.unknown(receiver, before..played.max(before), unknown);
                }
                out.step(received, Step::PlayedOut, played);
            }
            Outcome::Dropped(reason, dropped) => out.dropped(received, reason, dropped),
            Outcome::Unknown => progress.unknown += 1,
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
    }

    fn end(&mut self, stream: &Description, heard: Timestamp) {
        let Some(progress) = self.streams.remove(&key_of(stream)) else { return };
        let ends @ [_, receiver] = progress.ends;
        let end = progress.played.map_or(heard, |played| played.max(heard));
        // The last frames play after the capture stops, so the picture before them did not freeze.
        if let Some(played) = progress.played.filter(|_| progress.unknown > 0) {
            self.recording.unknown(receiver, played..end, 0);
        }
        ends.into_iter().for_each(|flow| self.recording.playback(flow, end, Playback::End));
    }
}
