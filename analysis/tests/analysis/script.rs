//! Writes recordings in milliseconds.

use std::ops::Range;
use std::time::Duration;

use castflow_analysis::report::StreamReport;
use castflow_analysis::{Analysis, Options, Report};
use tracing_flow::{
    DropReason, Fact, Flow, Host, Observer, OfflineRecording, Playback, Side, Step, StreamInfo,
    StreamKey, Timestamp,
};

pub(crate) const PERIOD: f64 = 1000.0 / 60.0;

pub(crate) fn at(millis: f64) -> Timestamp {
    Timestamp::from_nanos((millis * 1e6).round() as i64)
}

pub(crate) fn span(millis: Range<f64>) -> Range<Timestamp> {
    at(millis.start)..at(millis.end)
}

pub(crate) fn ms(millis: f64) -> Duration {
    at(millis) - at(0.0)
}

/// Video at `fps`, on a display whose refresh rate is not known.
pub(crate) fn video(fps: f64) -> StreamInfo {
    StreamInfo { frame_interval: Some(ms(1000.0 / fps)), ..StreamInfo::video("video") }
}

pub(crate) fn on_60_hz(fps: f64) -> StreamInfo {
    StreamInfo { refresh_period: Some(ms(PERIOD)), ..video(fps) }
}

/// The first refresh at 60 Hz from that time on.
pub(crate) fn refresh_from(millis: f64) -> f64 {
    (millis / PERIOD - 1e-9).ceil() * PERIOD
}

#[track_caller]
pub(crate) fn assert_near(actual: f64, expected: f64, within: f64) {
    assert!((actual - expected).abs() <= within, "{actual} is not within {within} of {expected}");
}

pub(crate) struct Script<'a> {
    pub(crate) recording: OfflineRecording<'a>,
    pub(crate) flow: Flow,
    streams: u64,
    next_id: u64,
}

impl<'a> Script<'a> {
    pub(crate) fn new(observer: &'a mut dyn Observer, info: StreamInfo) -> Self {
        let mut recording = OfflineRecording::new(Host::local(), 0).observer(observer);
        let flow = recording.open(StreamKey(0), Side::Receiver, Host::local(), at(0.0), info);
        Self { recording, flow, streams: 1, next_id: 0 }
    }

    /// Goes on with another stream.
    pub(crate) fn open(&mut self, millis: f64, info: StreamInfo) {
        let key = StreamKey(self.streams);
        self.flow = self.recording.open(key, Side::Receiver, Host::local(), at(millis), info);
        self.streams += 1;
    }

    /// The next frame, with these steps.
    pub(crate) fn frame(&mut self, steps: &[(Step, f64)]) -> &mut Self {
        let frame = self.flow.frame(self.next_id);
        self.next_id += 1;
        steps.iter().for_each(|&(step, millis)| self.recording.step(frame, step, at(millis)));
        self
    }

    /// States a fact of the latest frame.
    pub(crate) fn fact(&mut self, fact: Fact, value: i64) -> &mut Self {
        self.recording.fact(self.flow.frame(self.next_id - 1), fact, value, at(0.0));
        self
    }

    /// Drops the latest frame.
    pub(crate) fn dropped(&mut self, reason: DropReason, millis: f64) {
        self.recording.dropped(self.flow.frame(self.next_id - 1), reason, at(millis));
    }

    pub(crate) fn shown(&mut self, captured: f64, played: f64) {
        self.frame(&[(Step::Capture, captured), (Step::PlayedOut, played)]);
    }

    /// Frames that stay on screen this long, from `start`, and one more that ends the last.
    /// Returns when that one went up.
    pub(crate) fn lasting(&mut self, start: f64, durations: &[f64]) -> f64 {
        self.shown(start, start);
        durations.iter().fold(start, |now, duration| {
            self.shown(now + duration, now + duration);
            now + duration
        })
    }

    pub(crate) fn announce(&mut self, millis: f64, change: Playback) {
        self.recording.playback(self.flow, at(millis), change);
    }
}

pub(crate) fn analyse_with(
    options: Options,
    info: StreamInfo,
    write: impl FnOnce(&mut Script<'_>),
) -> Analysis {
    let mut analysis = Analysis::with_options(options);
    play(&mut analysis, info, write);
    analysis
}

pub(crate) fn play(
    observer: &mut dyn Observer,
    info: StreamInfo,
    write: impl FnOnce(&mut Script<'_>),
) {
    let mut script = Script::new(observer, info);
    write(&mut script);
    script.recording.finish().unwrap();
}

pub(crate) fn analyse(info: StreamInfo, write: impl FnOnce(&mut Script<'_>)) -> Analysis {
    analyse_with(Options::default(), info, write)
}

pub(crate) fn stream(info: StreamInfo, write: impl FnOnce(&mut Script<'_>)) -> StreamReport {
    analyse(info, write).report().streams.swap_remove(0)
}

/// Frames delay in milliseconds.
pub(crate) fn delay(stream: &StreamReport) -> f64 {
    stream.smoothness.as_ref().unwrap().frames_delay_s * 1e3
}

/// A streaming pipeline at 60 fps on 60 Hz with a playout delay of 50 ms. `costs` gives each
/// frame's milliseconds in the encoder, the network and the decoder.
pub(crate) fn pipeline(
    script: &mut Script<'_>,
    frames: u32,
    mut costs: impl FnMut(u32) -> [f64; 3],
) {
    let (mut encoded, mut arrived, mut decoded, mut played) = (0.0f64, 0.0f64, 0.0f64, 0.0f64);
    for id in 0..frames {
        let ([encode, network, decode], captured) = (costs(id), f64::from(id) * PERIOD);
        let (encoding, due) = (captured.max(encoded), captured + 50.0);
        encoded = encoding + encode;
        arrived = arrived.max(encoded + network);
        let ready = arrived.max(due - 10.0);
        let decoding = ready.max(decoded);
        decoded = decoding + decode;
        let steps = [
            (Step::Capture, captured),
            (Step::EncodeBegin, encoding),
            (Step::Encode, encoded),
            (Step::Enqueued, encoded),
            (Step::Complete, arrived),
            (Step::Ready, ready),
            (Step::DecodeBegin, decoding),
            (Step::DecodeEnd, decoded),
            (Step::PlayedOut, refresh_from(decoded.max(due))),
        ];
        let is_shown = steps[8].1 > played + 1.0;
        script.frame(&steps[..8 + usize::from(is_shown)]).fact(Fact::Due, at(due).nanos());
        script.fact(Fact::Packets, 4).fact(Fact::KeyFrame, (id % 120 == 0).into());
        match is_shown {
            true => played = steps[8].1,
            false => script.dropped(DropReason::Discarded, decoded),
        }
    }
}

pub(crate) fn pipeline_report(frames: u32, costs: impl FnMut(u32) -> [f64; 3]) -> Report {
    analyse(on_60_hz(60.0), |script| pipeline(script, frames, costs)).report()
}
