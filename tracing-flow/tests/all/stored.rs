//! Traces of our own: what was observed live is what is read back, in this release and later ones.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use tracing_flow::{
    DropReason, Fact, OfflineRecording, Playback, PlayoutTimes, ReadError, Record, Repair, Side,
    Step, StreamInfo, StreamKey, TraceEnd, read_trace,
};

use crate::rig::{HOSTS, LEAD, VIDEO, at, frames, read};

/// Written by the first release of this layout, from [`record_everything`]. It never changes.
const VERSION_1: &[u8] = include_bytes!("../stored/v1.pftrace");

/// Records some of everything that a trace can hold.
fn record_everything(path: &Path) -> Vec<Record> {
    let mut records = Vec::new();
    let mut keep = |record: &Record| records.push(record.clone());
    let recording = OfflineRecording::new(HOSTS[0], 1_700_000_000_000_000_000);
    let mut out = recording.file(path).unwrap().observer(&mut keep);
    let there = |millis| at(millis) + LEAD;
    let source = StreamInfo {
        session: Some(9),
        frame_interval: Some(Duration::from_millis(20)),
        variable_rate: Some(false),
        ..StreamInfo::video("vidéo")
    };
    let display = StreamInfo {
        refresh_period: Some(Duration::from_millis(10)),
        playout_times: Some(PlayoutTimes::Measured),
        ..StreamInfo::default()
    };
    let sender = out.open(VIDEO, Side::Sender, HOSTS[0], at(0), source);
    let receiver = out.open(VIDEO, Side::Receiver, HOSTS[1], there(0), display);
    let audio = out.open(StreamKey(12), Side::Sender, HOSTS[0], at(0), StreamInfo::audio("audio"));
    out.crossed(receiver, at(0), there(1));
    out.crossed(sender, there(1), at(2));
    out.playback(sender, at(0), Playback::Scene("titles".into()));
    out.counter(sender, at(3), "rtt_ms", 2.5);
    out.counter(receiver, there(3), "buffer_depth_frames", 2.0);

    let ends = [sender.frame(0), receiver.frame(0)];
    for (&step, millis) in Step::BUILT_IN.iter().take_while(|it| **it != Step::Dropped).zip(0..) {
        match step < Step::Complete {
            true => out.step(ends[0], step, at(2 * millis)),
            false => out.step(ends[1], step, there(2 * millis)),
        }
    }
    out.step(ends[1], Step::custom("upscale"), there(27));
    out.step(ends[0], Step::Acked, at(17));
    for (&fact, value) in Fact::ALL.iter().zip(1..) {
        let is_time = matches!(fact, Fact::Due | Fact::Requested);
        out.fact(ends[0], fact, if is_time { there(32).nanos() } else { value }, at(10));
    }
    out.repair(ends[1], Repair::Nack, 3, there(13));
    out.repair(ends[0], Repair::Retransmit, 2, at(14));
    out.repair(ends[1], Repair::Recovered, 1, there(15));

    let refused = sender.unnumbered_frame();
    out.step(refused, Step::Capture, at(20));
    out.dropped(refused, DropReason::Refused, at(19));
    for (step, millis) in [(Step::Capture, 40), (Step::Enqueued, 41), (Step::Cancelled, 60)] {
        out.step(sender.frame(1), step, at(millis));
    }
    out.step(audio.frame(0), Step::Capture, at(5));
    out.unknown(receiver, there(70)..there(80), 4);
    for (change, millis) in [(Playback::Pause, 90), (Playback::Resume, 95), (Playback::End, 99)] {
        out.playback(receiver, there(millis), change);
    }
    out.finish().unwrap();
    records
}

/// All that `records` say through the API, but for how sure the alignment was.
fn describe(records: &[Record]) -> String {
    records.iter().fold(String::new(), |mut text, record| {
        match record {
            Record::Frame(it) => {
                let aligned = it.uncertainty.is_some();
                let all = (it.stream, it.frame, it.outcome, it.drop_reason, &it.marks, it.input);
                writeln!(text, "{all:?} {:?}", (it.fate, it.facts, &it.repairs, aligned))
            }
            other => writeln!(text, "{other:?}"),
        }
        .map(|()| text)
        .unwrap()
    })
}

fn read_bytes(bytes: &[u8]) -> (Vec<Record>, Result<TraceEnd, ReadError>) {
    let mut records = Vec::new();
    let end = read_trace(bytes, &mut |record: &Record| records.push(record.clone()));
    (records, end)
}

#[test]
fn a_trace_gives_back_what_was_observed_and_so_does_one_of_version_1() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let live = record_everything(trace.path());
    assert_eq!((live.len(), frames(&live).len()), (17, 4));
    assert_eq!(read(trace.path()), (live.clone(), TraceEnd::Complete));
    let (stored, end) = read_bytes(VERSION_1);
    assert_eq!((describe(&stored), end.unwrap()), (describe(&live), TraceEnd::Complete));
}

#[test]
fn a_trace_cut_anywhere_gives_the_records_before_the_cut() {
    let (whole, _) = read_bytes(VERSION_1);
    for len in 0..VERSION_1.len() {
        let (records, end) = read_bytes(&VERSION_1[..len]);
        assert!(whole.starts_with(&records), "at {len}");
        assert_eq!(end.ok(), (!frames(&records).is_empty()).then_some(TraceEnd::CutShort));
    }
}

#[test]
fn damage_anywhere_gives_sound_frames_or_an_error() {
    for index in 0..VERSION_1.len() {
        let mut bytes = VERSION_1.to_vec();
        bytes[index] ^= 1 << (index % 8);
        let (records, _) = read_bytes(&bytes);
        assert!(frames(&records).iter().all(|frame| frame.begin() <= frame.end()));
    }
}

#[test]
fn a_later_layout_asks_for_an_upgrade() {
    let mut bytes = VERSION_1.to_vec();
    let place = bytes.windows(8).position(|it| it == b"format\x20\x01").unwrap();
    bytes[place + 7] = 3;
    assert!(matches!(read_bytes(&bytes).1, Err(ReadError::NewerFormat { found: 3, supported: 2 })));
}
