//! Traces as other programs write them, in which only the events' names are ours.

mod open_screen;
mod slices;

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use tracing_flow::foreign::ForeignTrace;
use tracing_flow::{
    Host, Kind, OfflineRecording, Outcome, ReadError, Record, StreamInfo, TraceEnd, read_trace,
};

use crate::rig::{frames, lost};

/// A protobuf message, by the field numbers of Perfetto's own definitions.
#[derive(Clone, Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, value: u64) -> Self {
        prost::encode_length_delimiter(value as usize, &mut self.0).unwrap();
        self
    }

    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn fixed(self, field: u64, value: u64) -> Self {
        self.varint(field << 3 | 1).raw(&value.to_le_bytes())
    }

    fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64).raw(bytes.as_ref())
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn new() -> Message {
    Message::default()
}

fn trace(packets: impl IntoIterator<Item = Message>) -> Vec<u8> {
    packets.into_iter().fold(new(), |trace, packet| trace.bytes(1, packet)).0
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn compressed_packet(packets: &[u8]) -> Message {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(packets).unwrap();
    new().bytes(50, encoder.finish().unwrap())
}

const START_US: u64 = 5_000_000;
const COUNT: u64 = 300;

/// Each with its time after capture, in microseconds. Three frames are in flight at once.
const STEPS: [(&str, u64); 5] = [
    ("Frame.Capture", 0),
    ("Frame.Encode.End", 4000),
    ("Frame.Complete", 11_000),
    ("Frame.Render.End", 45_000),
    ("Frame.PlayedOut", 55_000),
];

#[derive(Clone, Copy)]
struct Event {
    micros: u64,
    step: usize,
    frame: u64,
}

impl Event {
    fn name(&self) -> &'static str {
        STEPS[self.step].0
    }

    /// An instant with its name inline.
    fn instant(&self, flow: u64) -> Message {
        let link = if self.name() == "Frame.PlayedOut" { 48 } else { 47 };
        new().number(9, 3).bytes(23, self.name()).fixed(link, flow)
    }

    fn packet(&self, event: Message) -> Message {
        new().number(8, self.micros * 1000).number(10, 1).bytes(11, event)
    }

    fn plain(&self) -> Message {
        self.packet(self.instant(self.frame))
    }
}

/// 50 frames a second, in order of time.
fn events() -> Vec<Event> {
    let steps = |frame| {
        let start = START_US + frame * 20_000;
        (0..STEPS.len()).map(move |step| Event { micros: start + STEPS[step].1, step, frame })
    };
    let mut events: Vec<_> = (0..COUNT).flat_map(steps).collect();
    events.sort_by_key(|event| event.micros);
    events
}

fn plain() -> Vec<u8> {
    trace(events().iter().map(Event::plain))
}

fn read(bytes: &[u8]) -> Result<(Vec<Record>, TraceEnd), ReadError> {
    let mut records = Vec::new();
    let end = read_trace(bytes, &mut |record: &Record| records.push(record.clone()))?;
    Ok((records, end))
}

/// The records of several files, and the notes on them.
fn read_files(
    files: &[&[u8]],
    argument: Option<&str>,
) -> Result<(Vec<Record>, Vec<String>), ReadError> {
    let (mut records, mut trace) =
        (Vec::new(), ForeignTrace::by_arguments(argument.map(String::from)));
    files.iter().try_for_each(|&file| trace.read_perfetto(file).map(drop))?;
    let mut observer = |record: &Record| records.push(record.clone());
    let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut observer);
    let notes = trace.record(&mut recording)?;
    recording.finish().unwrap();
    Ok((records, notes))
}

fn streams(records: &[Record]) -> Vec<&StreamInfo> {
    let infos = records.iter().filter_map(|record| match record {
        Record::Stream { info, .. } => Some(info),
        _ => None,
    });
    infos.collect()
}

fn stages(bytes: &[u8]) -> Vec<Vec<(String, u128)>> {
    let of = |frame: &tracing_flow::Timeline| {
        frame.stages().map(|stage| (stage.name.into(), stage.duration.as_millis())).collect()
    };
    frames(&read(bytes).unwrap().0).into_iter().map(of).collect()
}

#[track_caller]
fn assert_reads_as_plain(bytes: &[u8]) {
    assert!(read(bytes).unwrap() == read(&plain()).unwrap());
}

#[test]
fn inline_names_give_one_video_stream() {
    let (records, end) = read(&plain()).unwrap();
    let [info] = streams(&records)[..] else { panic!("not one stream") };
    assert_eq!((info.kind, info.frame_interval), (Some(Kind::Video), None));
    assert!(frames(&records).iter().map(|it| it.frame).eq((0..COUNT).map(Some)));
    let expected = [("encode", 4), ("network", 7), ("render", 34), ("present_wait", 10)];
    assert_eq!(
        stages(&plain()),
        vec![expected.map(|(name, ms)| (name.into(), ms)); COUNT as usize]
    );
    assert_eq!(end, TraceEnd::Complete);
}

#[test]
fn interned_names_and_incremental_clocks_on_sequences_that_start_afresh() {
    let mut packets = Vec::new();
    for (round, chunk) in (0..).zip(events().chunks(100)) {
        // The clock counts microseconds from an origin of its own, and the ids change each time.
        let (sequence, mut clock) = (1 + round % 2, chunk[0].micros);
        let iid = |step: usize| 250 + (step as u64 + round) % 10;
        let own = new().number(1, 64).number(2, 77).number(3, 1).number(4, 1000);
        let clocks = new().bytes(1, new().number(1, 6).number(2, clock * 1000)).bytes(1, own);
        let opening = new().number(10, sequence).number(13, 1).bytes(6, clocks);
        packets.push(opening.bytes(59, new().number(58, 64)));
        for (index, event) in chunk.iter().enumerate() {
            let delta = event.micros - std::mem::replace(&mut clock, event.micros);
            let mut packet = new().number(8, delta).number(10, sequence).number(13, 2);
            if chunk[..index].iter().all(|earlier| earlier.step != event.step) {
                let name = new().number(1, iid(event.step)).bytes(2, event.name());
                packet = packet.bytes(12, new().bytes(2, name));
            }
            let body = new().number(9, 3).number(10, iid(event.step)).fixed(47, event.frame);
            packets.push(packet.bytes(11, body));
        }
    }
    assert_reads_as_plain(&trace(packets));
}

#[test]
fn back_dated_events_on_another_clock() {
    let clock = |id, nanos| new().number(1, id).number(2, nanos);
    let snapshot =
        new().bytes(6, new().bytes(1, clock(6, 3_000_000_000)).bytes(1, clock(3, 1_000_000_000)));
    let packets = events().into_iter().map(|event| match event.step {
        0 => Event { micros: event.micros - 2_000_000, ..event }.plain().number(58, 3),
        _ => event.plain(),
    });
    assert_reads_as_plain(&trace([snapshot].into_iter().chain(packets)));
}

#[test]
fn packets_in_any_order() {
    let mut events = events();
    events.sort_by_key(|event| event.micros.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    assert_reads_as_plain(&trace(events.iter().map(Event::plain)));
}

#[test]
fn compressed_packets_and_gzip() {
    let batches = |batch: &[Event]| compressed_packet(&trace(batch.iter().map(Event::plain)));
    let compressed = trace(events().chunks(64).map(batches));
    let zstd = |batch: &[Event]| {
        let packets = trace(batch.iter().map(Event::plain));
        let frame = |bytes| compress_to_vec(bytes, CompressionLevel::Fastest);
        let half = trace(batch[..batch.len() / 2].iter().map(Event::plain)).len();
        new().bytes(133, [frame(&packets[..half]), frame(&packets[half..])].concat())
    };
    assert_reads_as_plain(&trace(events().chunks(64).map(zstd)));
    let plain = plain();
    let in_two_members = [gzip(&plain[..1001]), gzip(&plain[1001..])].concat();
    for bytes in [gzip(&plain), gzip(&compressed), compressed, in_two_members] {
        assert_reads_as_plain(&bytes);
    }
}

#[test]
fn slices_old_and_packed_flow_ids_and_unrelated_events() {
    let packets = events().into_iter().flat_map(|event| {
        let named = |kind| new().number(9, kind).bytes(23, event.name());
        let body = match event.frame % 3 {
            0 => named(1).fixed(47, event.frame),
            1 => named(3).number(36, event.frame),
            _ => named(3).bytes(47, event.frame.to_le_bytes()),
        };
        let unrelated = new().number(9, 1).bytes(23, b"RunTask\xff").fixed(47, event.frame);
        let ftrace = new().bytes(1, vec![7; if event.frame == 9 { 300_000 } else { 9 }]);
        [event.packet(body), event.packet(new().number(9, 2)), event.packet(unrelated), ftrace]
    });
    assert_reads_as_plain(&trace(packets));
}

#[test]
fn a_step_never_recorded_is_absorbed_by_the_next() {
    let without = |step| trace(events().iter().filter(|it| it.step != step).map(Event::plain));
    assert!(stages(&without(2)).iter().all(|stages| stages[1] == ("render".into(), 41)));
    assert_eq!(stages(&without(0)).iter().filter(|stages| stages.len() == 3).count(), 300);
    let (records, _) = read(&without(4)).unwrap();
    assert_eq!(frames(&records).iter().filter(|it| it.outcome == Outcome::Unfinished).count(), 300);
}

#[test]
fn a_capture_on_a_used_id_starts_a_new_frame() {
    for ids in [4, 256] {
        let kept = events().into_iter().filter(|event| event.frame != 7 || event.step < 2);
        let stages = stages(&trace(kept.map(|it| it.packet(it.instant(it.frame % ids)))));
        let short: Vec<_> =
            (0..).zip(&stages).filter(|(_, it)| it.len() != 4).map(|it| it.0).collect();
        assert_eq!((stages.len(), short), (300, vec![7]));
    }
}

/// Two streams that count their frames alike.
fn two_streams(label: impl Fn(Message, usize) -> Message) -> Vec<u8> {
    let both = |event: Event| [0, 1].map(|it| event.packet(label(event.instant(event.frame), it)));
    trace(events().into_iter().flat_map(both))
}

#[test]
fn annotations_tell_streams_apart() {
    let text = |name, value| new().bytes(10, name).bytes(6, value);
    let kind = |index: usize| text("kind", ["video", "audio"][index]);
    let by_kind = two_streams(|event, index| event.bytes(4, kind(index)));
    let by_name = two_streams(|event, index| {
        event.bytes(4, text("stream", ["screen", "mic"][index])).bytes(4, kind(index))
    });
    for (bytes, names) in [(by_kind, ["audio", "video"]), (by_name, ["mic", "screen"])] {
        let (records, _) = read(&bytes).unwrap();
        let found: Vec<_> =
            streams(&records).iter().map(|it| (it.name.as_deref(), it.kind)).collect();
        assert_eq!(
            found,
            [(Some(names[0]), Some(Kind::Audio)), (Some(names[1]), Some(Kind::Video))]
        );
        assert_eq!(frames(&records).iter().filter(|it| it.marks.len() == 5).count(), 600);
    }
}

#[test]
fn packets_that_the_writer_dropped_are_reported() {
    let packets =
        (0..).zip(events()).map(|(n, it)| it.plain().number(42, u64::from(n % 1000 == 0)));
    assert_eq!(lost(&read(&trace(packets)).unwrap().0), 1, "the first packet always says so");
}

#[test]
fn a_trace_cut_short_is_read_as_far_as_it_goes() {
    for bytes in [plain(), gzip(&plain())] {
        let (records, end) = read(&bytes[..bytes.len() / 2 + 1]).unwrap();
        assert_eq!(end, TraceEnd::CutShort);
        assert!((100..200).contains(&frames(&records).len()));
    }
}

#[track_caller]
fn assert_refused(bytes: &[u8], words: &str) {
    let message = read(bytes).map(drop).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_bad_file_gets_a_message_that_names_the_cause() {
    assert_refused(b"", "empty");
    assert_refused(&gzip(b""), "empty");
    assert_refused(b"{\"traceEvents\":[]}", "JSON");
    assert_refused("\u{feff}\r\n[{}]".as_bytes(), "JSON");
    assert_refused(&gzip(b"\n{\"traceEvents\":[]}"), "JSON");
    assert_refused(b"PK\x03\x04....", "ZIP");
    assert_refused(b"\xd4\xc3\xb2\xa1....", "packet capture");
    assert_refused(b"\x1f\x8bnot really", "damaged gzip");
    assert_refused(b"frame,time\n0,16\n", "not a Perfetto");

    let with = |body: fn(&Event) -> Message| trace(events().iter().map(|it| it.packet(body(it))));
    assert_refused(&with(|_| new().number(9, 3).bytes(23, "RunTask")), "no frame flows");
    assert_refused(&with(|it| new().number(9, 3).bytes(23, it.name())), "none of its 1500");
    let ambiguous = "cannot tell its frames apart";
    assert_refused(&with(|it| it.instant(1)), ambiguous);
    assert_refused(&with(|it| it.instant(it.frame % 2)), ambiguous);
    assert_refused(&with(|it| it.instant(it.frame << 8 | it.step as u64)), "no frame flows");
    assert_refused(&two_streams(|event, _| event), ambiguous);
}

#[test]
fn past_each_limit_comes_a_refusal() {
    let filler = compressed_packet(&trace([new().bytes(1, vec![0; 4 << 20])]));
    assert_refused(&gzip(&trace(vec![filler; 100])), "times its size");
    let event = events()[0];
    let stream =
        |n| event.packet(event.instant(n).bytes(4, new().bytes(10, "stream").number(3, n)));
    assert_refused(&trace((0..1025).map(stream)), "more than 1024 streams");
    let step = |n| event.packet(new().number(9, 3).bytes(23, format!("Frame.{n}")).fixed(47, 1));
    assert_refused(&trace((0..65_537).map(step)), "kinds of event");
    assert_refused(&trace((0..400_000).map(|id| new().number(10, id))), "tracks and names");
    // A huge packet is no flow event, and is passed over.
    assert_reads_as_plain(&[trace([new().bytes(1, vec![0; 17 << 20])]), plain()].concat());
}
