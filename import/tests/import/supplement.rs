//! One end's trace, with a capture that has another clock and other ids.

use std::ops::Range;

use castflow_import::{Supplement, Survey, Unrelated};
use tracing_flow::{
    Fact, Host, Observer, OfflineRecording, Record, Side, Step, StreamInfo, StreamKey, Timeline,
    Timestamp,
};

/// What one recording has of a session at 50 fps.
struct View {
    /// Each with its side, and its time after capture in milliseconds.
    steps: &'static [(Step, Side, i64)],
    frames: Range<u64>,
    first_id: u64,
    clock_ms: i64,
    size: fn(u64) -> u64,
}

fn varied(frame: u64) -> u64 {
    1000 + frame * frame * 7919 % 5003
}

impl View {
    fn show(&self, observer: &mut dyn Observer) {
        let mut out = OfflineRecording::new(Host::local(), 0).observer(observer);
        let at = |frame: u64, ms| {
            Timestamp::from_nanos((self.clock_ms + frame as i64 * 20 + ms) * 1_000_000)
        };
        let mut ends = [None; 2];
        for frame in self.frames.clone() {
            out.advance(at(frame, 0));
            for &(step, side, ms) in self.steps {
                let open = || {
                    out.open(
                        StreamKey(self.first_id),
                        side,
                        Host::local(),
                        at(frame, 0),
                        StreamInfo::video("video"),
                    )
                };
                let flow = ends[side as usize]
                    .get_or_insert_with(open)
                    .frame(frame - self.frames.start + self.first_id);
                out.step(flow, step, at(frame, ms));
                out.fact(flow, Fact::Bytes, (self.size)(frame) as i64, at(frame, ms));
            }
        }
        out.finish().unwrap();
    }
}

/// Made beside the receiver, 10 ms from the sender. It began in mid-stream, so its ids have wrapped.
const CAPTURE: View = View {
    steps: &[
        (Step::Capture, Side::Sender, 10),
        (Step::Complete, Side::Receiver, 16),
        (Step::Acked, Side::Sender, 16),
        (Step::PlayedOut, Side::Receiver, 100),
    ],
    frames: 600..1500,
    first_id: 600 % 256,
    clock_ms: 7_200_000,
    size: varied,
};

fn join(
    steps: &'static [(Step, Side, i64)],
    size: fn(u64) -> u64,
) -> Result<Vec<Timeline>, Unrelated> {
    let trace = View { steps, frames: 0..1200, first_id: 0, clock_ms: 0, size };
    let (mut traced, mut captured, mut frames) = (Survey::default(), Survey::default(), Vec::new());
    trace.show(&mut traced);
    CAPTURE.show(&mut captured);
    let mut supplement = Supplement::new(traced, captured)?;
    let mut keep = |record: &Record| {
        if let Record::Frame(frame) = record {
            frames.push(frame.clone());
        }
    };
    let mut out = OfflineRecording::new(Host::local(), 0).observer(&mut keep);
    trace.show(&mut |record: &Record| supplement.pass(record, &mut out));
    out.finish().unwrap();
    Ok(frames)
}

fn stages(frame: &Timeline) -> Vec<(&str, u128)> {
    frame.stages().map(|stage| (stage.name, stage.duration.as_millis())).collect()
}

const SENDER: &[(Step, Side, i64)] = &[
    (Step::Capture, Side::Sender, 0),
    (Step::Encode, Side::Sender, 6),
    (Step::Acked, Side::Sender, 26),
];

#[test]
fn a_senders_trace_gains_the_receivers_steps() {
    let frames = join(SENDER, varied).unwrap();
    assert_eq!((frames.len(), stages(&frames[599])), (1200, vec![("encode", 6)]));
    for frame in &frames[600..] {
        assert_eq!(stages(frame), [("encode", 6), ("network", 10), ("present_wait", 84)]);
    }
}

#[test]
fn a_receivers_trace_gains_the_capture_time_and_keeps_its_own_playout() {
    let steps = &[
        (Step::Complete, Side::Receiver, 16),
        (Step::DecodeEnd, Side::Receiver, 20),
        (Step::PlayedOut, Side::Receiver, 103),
    ];
    for frame in &join(steps, varied).unwrap()[600..] {
        assert_eq!(stages(frame), [("network", 6), ("decode", 4), ("present_wait", 83)]);
    }
}

#[test]
fn another_sessions_trace_is_refused() {
    assert!(join(SENDER, |frame| varied(frame * 3)).is_err());
}
