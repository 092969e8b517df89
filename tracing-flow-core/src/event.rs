use std::time::Duration;

use crate::{Host, Label, Role, Side, Step, StreamInfo, StreamKey, Timestamp, named_enum};

named_enum! {
    /// Why a frame will never be shown.
    #[non_exhaustive]
    pub enum DropReason {
        /// The encoder skipped it, or was too busy to take it.
        Encoder = 0, "encoder";
        /// The sender did not admit it, and did not say why.
        Refused = 1, "refused";
        /// It did not arrive whole in time, and the receiver moved on.
        Skipped = 2, "skipped";
        /// It arrived, but a frame that it refers to did not.
        ReferenceLost = 3, "reference_lost";
        /// Its time had long passed when the application came for it.
        Overdue = 4, "overdue";
        /// The decoder gave no picture for it.
        Decoder = 5, "decoder";
        /// A newer frame took its place on the display.
        Superseded = 6, "superseded";
        /// The application chose not to show it.
        Discarded = 7, "discarded";
        /// The application took it and never said what became of it.
        Expired = 8, "expired";
        /// The stream ended first.
        Closed = 9, "closed";
        /// The sender had no room for it, because the path was full.
        Congested = 10, "congested";
        /// The sender had no room for it, because feedback from the receiver was overdue.
        NoFeedback = 11, "no_feedback";
        /// It refers to an earlier frame, and the stream could go on only with a key frame.
        KeyFrameNeeded = 12, "key_frame_needed";
        /// The application offered it wrongly, as with too many bytes or a bad reference.
        Invalid = 13, "invalid";
    }
}

named_enum! {
    /// Something known of a frame besides its steps.
    #[non_exhaustive]
    pub enum Fact {
        /// 1 if decoding can start at it.
        KeyFrame = 0, "key_frame";
        /// Its encoded size.
        Bytes = 1, "bytes";
        /// How many packets it was split into.
        Packets = 2, "packets";
        /// How many parity packets were sent for it.
        Parity = 3, "parity";
        /// How many packets were sent again.
        Retransmitted = 4, "retransmitted";
        /// The round-trip time when its fate was known, in microseconds.
        Rtt = 5, "rtt_us";
        /// When the jitter buffer meant it to play, as [`Timestamp::nanos`].
        Due = 6, "due_ns";
        /// The refresh that the player aimed it at, as [`Timestamp::nanos`].
        Requested = 7, "requested_ns";
    }
}

impl Fact {
    /// Whether its value is a moment on the receiver's clock.
    #[doc(hidden)]
    pub fn is_time(self) -> bool {
        matches!(self, Self::Due | Self::Requested)
    }
}

named_enum! {
    /// Something done about a frame's lost packets.
    #[non_exhaustive]
    pub enum Repair {
        /// The receiver asked for them.
        Nack = 0, "Frame.Nack";
        /// The sender sent them again.
        Retransmit = 1, "Frame.Retransmit";
        /// The receiver rebuilt them from parity.
        Recovered = 2, "Frame.Recovered";
    }
}

/// A change in what a stream is doing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Playback {
    /// The picture stands still on purpose.
    Pause,
    /// It moves again.
    Resume,
    /// A named part of the content begins, and any earlier one ends.
    Scene(String),
    /// Nothing more will be shown.
    End,
    /// Someone began to connect, and waits for the first frame from now on.
    Connecting,
    /// The receiver turned the stream down.
    Declined,
}

impl Playback {
    /// Its event's name in traces.
    #[doc(hidden)]
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pause => "Stream.Pause",
            Self::Resume => "Stream.Resume",
            Self::Scene(_) => "Stream.Scene",
            Self::End => "Stream.End",
            Self::Connecting => "Stream.Connecting",
            Self::Declined => "Stream.Declined",
        }
    }

    #[doc(hidden)]
    pub fn scene(&self) -> Option<&str> {
        match self {
            Self::Scene(scene) => Some(scene),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn from_name(name: &str, scene: Option<&str>) -> Option<Self> {
        let scene = Self::Scene(scene.unwrap_or_default().into());
        let all = [Self::Pause, Self::Resume, scene, Self::End, Self::Connecting, Self::Declined];
        all.into_iter().find(|it| it.name() == name)
    }
}

/// One flow event, on the clock of the host that emitted it.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// Its stream.
    pub stream: StreamKey,
    /// The end that emitted it.
    pub side: Side,
    /// When it happened.
    pub at: Timestamp,
    /// What happened.
    pub what: What,
}

/// What an event says.
#[derive(Debug, Clone, PartialEq)]
pub enum What {
    /// Something of this frame. Frames that never got an id have negative numbers.
    Frame(i64, OfFrame),
    /// Something of the whole stream.
    Stream(OfStream),
    /// A datagram arrived that the other side sent at this time on its own clock.
    Crossed(Timestamp),
}

impl What {
    /// One end describes the stream.
    pub fn info(info: StreamInfo, host: Host) -> Self {
        Self::Stream(OfStream::Info(Box::new((info, host))))
    }
}

/// What an event says of a frame.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OfFrame {
    /// It passed a step.
    Step(Step),
    /// It left a stage that it entered at this time.
    Stage(Label, Role, Timestamp),
    /// It is made from this frame of another stream.
    MadeFrom(StreamKey, i64),
    /// It will never be shown.
    Dropped(DropReason),
    /// A fact and its value.
    Fact(Fact, i64),
    /// Something was done about so many of its packets.
    Repair(Repair, u32),
    /// What a foreign trace calls the frame, where that is not its place in the stream.
    Renumbered(u64),
}

/// What an event says of a stream.
#[derive(Debug, Clone, PartialEq)]
pub enum OfStream {
    /// What it is, and where this end runs.
    Info(Box<(StreamInfo, Host)>),
    /// What it is doing.
    Playback(Playback),
    /// A counter's new value.
    Counter(Label, f64),
    /// So many events are missing from the stretch that begins here and lasts so long.
    Unknown(u64, Duration),
}
