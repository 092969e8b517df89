use std::ops::Range;
use std::path::Path;

use super::RecordError;
use super::pipeline::Pipeline;
use crate::event::{Event, OfFrame, OfStream, What};
use crate::output::Output;
use crate::{
    Annotation, DropReason, Fact, Flow, FrameFlow, Host, Label, Observer, Overlay, Playback,
    Record, Repair, Role, Side, Step, StreamInfo, StreamKey, Timeline, Timestamp, TraceEnd,
};

/// A recording made from events that are already known, such as those in a packet capture.
///
/// It needs no subscriber and no thread, and loses nothing. Its methods are those of [`Flow`] and
/// [`FrameFlow`].
///
/// ```
/// use tracing_flow::{Host, OfflineRecording, Record, Side, Step, StreamInfo, StreamKey, Timestamp};
///
/// let at = |millis: i64| Timestamp::from_nanos(millis * 1_000_000);
/// let mut latencies = Vec::new();
/// let mut observer = |record: &Record| {
///     if let Record::Frame(frame) = record {
///         latencies.push((frame.end() - frame.begin()).as_millis());
///     }
/// };
/// let host = Host::local();
/// let mut recording = OfflineRecording::new(host, 0).observer(&mut observer);
/// let video = recording.open(StreamKey(1), Side::Receiver, host, at(0), StreamInfo::video("tv"));
/// recording.advance(at(50));
/// recording.step(video.frame(0), Step::PlayedOut, at(48));
/// recording.step(video.frame(0), Step::Capture, at(3));
/// recording.finish()?;
/// assert_eq!(latencies, [45]);
/// # Ok::<(), tracing_flow::RecordError>(())
/// ```
pub struct OfflineRecording<'a> {
    pub(crate) pipeline: Pipeline<'a>,
}

impl<'a> OfflineRecording<'a> {
    /// A recording on the clock of `host`. Perfetto shows its times plus `unix_offset_ns`.
    pub fn new(host: Host, unix_offset_ns: i64) -> Self {
        Self { pipeline: Pipeline::new(host, unix_offset_ns) }
    }

    /// Writes a Perfetto trace to `path`, which is created now.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self, RecordError> {
        self.pipeline.set_output(Output::create(path.as_ref())?);
        Ok(self)
    }

    /// Shows every record to `observer`.
    pub fn observer(mut self, observer: &'a mut dyn Observer) -> Self {
        self.pipeline.add_observer(Box::new(Borrowed(observer)));
        self
    }

    /// Says that the events from here on became known at `now`, by the recording's clock.
    ///
    /// A frame waits for its events for up to ten seconds of this time, however far back they are
    /// dated. Call it as often as is convenient.
    pub fn advance(&mut self, now: Timestamp) {
        self.pipeline.set_time(now);
        self.pipeline.release_if_due();
    }

    /// As [`Flow::open_end`].
    pub fn open(
        &mut self,
        key: StreamKey,
        side: Side,
        host: Host,
        at: Timestamp,
        info: StreamInfo,
    ) -> Flow {
        let flow = Flow::unopened(key, side, host);
        self.describe(flow, at, info);
        flow
    }

    /// As [`Flow::describe`].
    pub fn describe(&mut self, flow: Flow, at: Timestamp, info: StreamInfo) {
        self.of_end(flow, at, What::info(info, flow.host()));
    }

    /// As [`Flow::playback`].
    pub fn playback(&mut self, flow: Flow, at: Timestamp, change: Playback) {
        self.of_end(flow, at, What::Stream(OfStream::Playback(change)));
    }

    /// As [`Flow::counter`].
    pub fn counter(&mut self, flow: Flow, at: Timestamp, name: &str, value: f64) {
        self.of_end(flow, at, What::Stream(OfStream::Counter(Label::new(name), value)));
    }

    /// As [`Flow::crossed`].
    pub fn crossed(&mut self, flow: Flow, sent: Timestamp, arrived: Timestamp) {
        self.of_end(flow, arrived, What::Crossed(sent));
    }

    /// As [`Flow::unknown`].
    pub fn unknown(&mut self, flow: Flow, during: Range<Timestamp>, events: u64) {
        let unknown = OfStream::Unknown(events, during.end - during.start);
        self.of_end(flow, during.start, What::Stream(unknown));
    }

    /// As [`FrameFlow::step`].
    pub fn step(&mut self, frame: FrameFlow, step: Step, at: Timestamp) {
        self.of_frame(frame, at, OfFrame::Step(step));
    }

    /// As [`FrameFlow::stage`].
    pub fn stage(&mut self, frame: FrameFlow, name: &str, role: Role, during: Range<Timestamp>) {
        self.of_frame(frame, during.end, OfFrame::Stage(Label::new(name), role, during.start));
    }

    /// As [`FrameFlow::made_from`].
    pub fn made_from(&mut self, frame: FrameFlow, source: FrameFlow, at: Timestamp) {
        self.of_frame(frame, at, source.as_source());
    }

    /// Gives `frame` the id that reports show, where the pipeline's own ids do not rise.
    pub fn renumber(&mut self, frame: FrameFlow, id: u64) {
        self.of_frame(frame, Timestamp::default(), OfFrame::Renumbered(id));
    }

    /// Takes all the events of a frame from another recording, at the times that they have there.
    /// Both ends of its stream must be open on one clock.
    pub fn timeline(&mut self, frame: &Timeline) {
        let renumbered =
            frame.frame.map(|id| (frame.last_side(), frame.end(), OfFrame::Renumbered(id)));
        for (side, at, what) in frame.events().chain(renumbered) {
            let what = What::Frame(frame.serial, what);
            self.pipeline.push(Event { stream: frame.stream, side, at, what });
        }
        self.pipeline.release_if_due();
    }

    /// Says that so many events of no known stream are missing from about the present time.
    pub fn lose(&mut self, events: u64) {
        self.pipeline.lose(events);
    }

    /// As [`FrameFlow::dropped`].
    pub fn dropped(&mut self, frame: FrameFlow, reason: DropReason, at: Timestamp) {
        self.of_frame(frame, at, OfFrame::Dropped(reason));
    }

    /// As [`FrameFlow::fact`].
    pub fn fact(&mut self, frame: FrameFlow, fact: Fact, value: i64, at: Timestamp) {
        self.of_frame(frame, at, OfFrame::Fact(fact, value));
    }

    /// As [`FrameFlow::repair`].
    pub fn repair(&mut self, frame: FrameFlow, repair: Repair, packets: u32, at: Timestamp) {
        self.of_frame(frame, at, OfFrame::Repair(repair, packets));
    }

    /// Releases the frames still held back, and completes the trace.
    pub fn finish(mut self) -> Result<(), RecordError> {
        self.pipeline.finish(TraceEnd::Complete)
    }

    fn of_end(&mut self, flow: Flow, at: Timestamp, what: What) {
        self.push(flow.event(at, what));
    }

    fn of_frame(&mut self, frame: FrameFlow, at: Timestamp, what: OfFrame) {
        self.push(frame.event(at, what));
    }

    pub(crate) fn push(&mut self, event: Event) {
        self.pipeline.push(event);
        self.pipeline.release_if_due();
    }
}

impl std::fmt::Debug for OfflineRecording<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OfflineRecording").finish_non_exhaustive()
    }
}

struct Borrowed<'a>(&'a mut dyn Observer);

impl Observer for Borrowed<'_> {
    fn observe(&mut self, record: &Record, overlays: &mut Vec<Overlay>) {
        self.0.observe(record, overlays);
    }

    fn advance(&mut self, horizon: Timestamp) {
        self.0.advance(horizon);
    }

    fn annotate_span(&mut self, span: Range<Timestamp>) -> Option<Vec<Annotation>> {
        self.0.annotate_span(span)
    }

    fn finish(&mut self, overlays: &mut Vec<Overlay>) {
        self.0.finish(overlays);
    }
}
