use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Host, Label, Side, Step, StreamInfo, StreamKey, Timestamp, named_enum};

named_enum! {
    /// Why a frame will never be shown.
    pub enum DropReason {
        /// The encoder skipped it, or was too busy to take it.
        Encoder = "encoder",
        /// The sender did not admit it.
        Refused = "refused",
        /// It did not arrive whole in time, and the receiver moved on.
        Skipped = "skipped",
        /// It arrived, but a frame that it refers to did not.
        ReferenceLost = "reference_lost",
        /// Its time had long passed when the application came for it.
        Overdue = "overdue",
        /// The decoder gave no picture for it.
        Decoder = "decoder",
        /// A newer frame took its place on the display.
        Superseded = "superseded",
        /// The application chose not to show it.
        Discarded = "discarded",
        /// The application took it and never said what became of it.
        Expired = "expired",
        /// The stream ended first.
        Closed = "closed",
    }
}

named_enum! {
    /// Something known of a frame besides its steps.
    pub enum Fact {
        /// 1 if decoding can start at it.
        KeyFrame = "key_frame",
        /// Its encoded size.
        Bytes = "bytes",
        /// How many packets it was split into.
        Packets = "packets",
        /// How many parity packets were sent for it.
        Parity = "parity",
        /// How many packets were sent again.
        Retransmitted = "retransmitted",
        /// The round-trip time when its fate was known, in microseconds.
        Rtt = "rtt_us",
        /// When the jitter buffer meant it to play, as [`Timestamp::nanos`].
        Due = "due_ns",
        /// The refresh that the player aimed it at, as [`Timestamp::nanos`].
        Requested = "requested_ns",
    }
}

impl Fact {
    /// Whether its value is a moment on the receiver's clock.
    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::Due | Self::Requested)
    }
}

named_enum! {
    /// Something done about a frame's lost packets.
    pub enum Repair {
        /// The receiver asked for them.
        Nack = "Frame.Nack",
        /// The sender sent them again.
        Retransmit = "Frame.Retransmit",
        /// The receiver rebuilt them from parity.
        Recovered = "Frame.Recovered",
    }
}

/// A change in what a stream is doing.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Playback {
    /// The picture stands still on purpose.
    Pause,
    /// It moves again.
    Resume,
    /// A named part of the content begins, and any earlier one ends.
    Scene(String),
    /// Nothing more will be shown.
    End,
}

impl Playback {
    /// Its event's name in traces.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Pause => "Stream.Pause",
            Self::Resume => "Stream.Resume",
            Self::Scene(_) => "Stream.Scene",
            Self::End => "Stream.End",
        }
    }

    pub(crate) fn scene(&self) -> Option<&str> {
        match self {
            Self::Scene(scene) => Some(scene),
            _ => None,
        }
    }

    pub(crate) fn from_name(name: &str, scene: Option<&str>) -> Option<Self> {
        let scene = Self::Scene(scene.unwrap_or_default().into());
        [Self::Pause, Self::Resume, scene, Self::End].into_iter().find(|it| it.name() == name)
    }
}

/// One flow event, on the clock of the host that emitted it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Event {
    pub(crate) stream: StreamKey,
    pub(crate) side: Side,
    pub(crate) at: Timestamp,
    pub(crate) what: What,
}

/// The order of the variants, here and in the types within, is part of the format of
/// [`Exchange`](crate::Exchange)'s batches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum What {
    /// Frames that never got an id have negative numbers.
    Frame(i64, OfFrame),
    Stream(OfStream),
    /// A datagram arrived that the other side sent at this time on its own clock.
    Crossed(Timestamp),
}

impl What {
    pub(crate) fn info(info: StreamInfo, host: Host) -> Self {
        Self::Stream(OfStream::Info(Box::new((info, host))))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum OfFrame {
    Step(Step),
    Dropped(DropReason),
    Fact(Fact, i64),
    Repair(Repair, u32),
    /// What a foreign trace calls the frame, where that is not its place in the stream.
    Renumbered(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum OfStream {
    Info(Box<(StreamInfo, Host)>),
    Playback(Playback),
    Counter(Label, f64),
    /// So many events are missing from the stretch that begins here and lasts so long.
    Unknown(u64, Duration),
}
