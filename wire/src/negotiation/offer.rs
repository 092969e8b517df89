use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_with::{As, DefaultOnError, DurationMilliSeconds, serde_as, skip_serializing_none};

use super::NegotiationError;
use crate::{Bitrate, FrameKeys, FrameRate, Ssrc, TimeBase};

/// The RTP extension by which a sender changes a fixed playout delay.
pub(super) const ADAPTIVE_PLAYOUT_DELAY: &str = "adaptive_playout_delay";

/// The time from a frame's capture to its playout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlayoutDelay {
    /// Set by the sender. This is all that a stock Cast peer knows.
    Fixed(Duration),
    /// The lowest at which the receiver finds playout smooth.
    Auto,
    /// None: each frame is shown as soon as it can be.
    Lowest,
}

impl PlayoutDelay {
    /// Cast's default, and what a stock receiver uses in place of `Auto` or `Lowest`.
    pub const STOCK: Duration = Duration::from_millis(400);

    /// The fixed delays that receivers honour.
    pub const RANGE: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(5);

    /// Checks that receivers would honour `delay`.
    pub fn check(delay: Duration) -> Result<(), NegotiationError> {
        Self::RANGE.contains(&delay).then_some(()).ok_or(NegotiationError::PlayoutDelay(delay))
    }
}

/// The streams that a sender can send.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Offer {
    /// `mirroring`, the only mode that castflow speaks.
    #[serde(default = "mirroring")]
    pub cast_mode: String,
    /// Each stream on offer. A receiver picks among them.
    #[serde(rename = "supportedStreams")]
    pub streams: Vec<StreamOffer>,
    #[serde(rename = "castflow2")]
    pub(super) additions: Option<Additions>,
}

fn mirroring() -> String {
    "mirroring".into()
}

/// What castflow adds to Cast. A stock peer ignores the key, and so never echoes it. Nor does
/// a release whose additions differ, since the key ends in their version: it gets plain Cast.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Additions {
    pub(super) playout_delay: Option<ReceiverDelay>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ReceiverDelay {
    Auto,
    Lowest,
}

impl From<ReceiverDelay> for PlayoutDelay {
    fn from(delay: ReceiverDelay) -> Self {
        match delay {
            ReceiverDelay::Auto => Self::Auto,
            ReceiverDelay::Lowest => Self::Lowest,
        }
    }
}

impl Offer {
    /// Offers `streams`, numbered in order, with [`PlayoutDelay::Auto`].
    pub fn new(streams: impl IntoIterator<Item = StreamOffer>) -> Self {
        let numbered = (0..).zip(streams).map(|(index, stream)| StreamOffer { index, ..stream });
        let additions = Some(Additions { playout_delay: Some(ReceiverDelay::Auto) });
        Self { cast_mode: mirroring(), streams: numbered.collect(), additions }
    }

    /// Sets the playout delay of every stream.
    pub fn with_playout_delay(mut self, delay: PlayoutDelay) -> Self {
        let (fixed, by_receiver) = match delay {
            PlayoutDelay::Fixed(delay) => (delay, None),
            PlayoutDelay::Auto => (PlayoutDelay::STOCK, Some(ReceiverDelay::Auto)),
            PlayoutDelay::Lowest => (PlayoutDelay::STOCK, Some(ReceiverDelay::Lowest)),
        };
        self.streams.iter_mut().for_each(|stream| stream.target_delay = fixed);
        if let Some(additions) = &mut self.additions {
            additions.playout_delay = by_receiver;
        }
        self
    }

    /// The same streams with fresh secrets and SSRCs, for another session.
    pub fn renewed(&self) -> Self {
        let mut renewed = self.clone();
        for stream in &mut renewed.streams {
            (stream.keys, stream.ssrc) = (FrameKeys::random(), random_ssrc(stream.kind));
        }
        renewed
    }

    /// Withholds castflow's additions, so that the session is plain Cast with any receiver.
    pub fn plain(self) -> Self {
        Self { additions: None, ..self }
    }
}

/// What a stream carries. Audio orders first, as it is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MediaKind {
    /// Sound.
    #[serde(rename = "audio_source")]
    Audio,
    /// Pictures.
    #[serde(rename = "video_source")]
    Video,
}

/// A picture's size in pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Resolution {
    pub width: u32,
    pub height: u32,
}

impl fmt::Display for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// One stream of an [`Offer`]. Optional fields that a peer leaves as empty strings read as absent.
#[serde_as]
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StreamOffer {
    /// The number by which the ANSWER accepts it.
    pub index: u32,
    /// Audio or video.
    #[serde(rename = "type")]
    pub kind: MediaKind,
    /// Such as `opus`, `h264` or `vp8`.
    #[serde(rename = "codecName")]
    pub codec: String,
    #[serde(default)]
    rtp_profile: String,
    /// The type in its RTP packets.
    #[serde(rename = "rtpPayloadType")]
    pub payload_type: u8,
    /// The sending end.
    pub ssrc: Ssrc,
    /// The playout delay, where it is fixed.
    #[serde(default = "stock_delay", deserialize_with = "delay_or_stock")]
    #[serde(serialize_with = "As::<DurationMilliSeconds>::serialize")]
    pub target_delay: Duration,
    /// The secrets that encrypt its frames.
    #[serde(flatten)]
    pub keys: FrameKeys,
    /// The rate of its media clock.
    pub time_base: TimeBase,
    /// Whether the sender would like the receiver's event log.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default, rename = "receiverRtcpEventLog")]
    pub event_log: bool,
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub(super) rtp_extensions: Vec<String>,
    /// Audio channels.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub channels: Option<u8>,
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    bit_rate: Option<Bitrate>,
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub(super) max_bit_rate: Option<Bitrate>,
    /// The video's frame rate, or its highest if that varies.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default, rename = "maxFrameRate")]
    pub frame_rate: Option<FrameRate>,
    /// Whether the source sends nothing while its picture is still. An addition of castflow's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub variable_rate: bool,
    /// The picture sizes that the sender may use.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resolutions: Vec<Resolution>,
}

fn stock_delay() -> Duration {
    PlayoutDelay::STOCK
}

/// As libcast does, this takes a delay that is unreadable or out of range for none.
fn delay_or_stock<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let delay = As::<DefaultOnError<DurationMilliSeconds>>::deserialize(from)?;
    Ok(if PlayoutDelay::RANGE.contains(&delay) { delay } else { stock_delay() })
}

impl StreamOffer {
    /// A video stream of up to `bitrate`, with fresh secrets.
    pub fn video(codec: &str, frame_rate: FrameRate, bitrate: Bitrate) -> Self {
        let payload_type = match codec {
            "vp8" => 100,
            "h264" => 101,
            "vp9" => 103,
            "av1" => 104,
            _ => 102,
        };
        Self {
            frame_rate: Some(frame_rate),
            max_bit_rate: Some(bitrate),
            ..Self::new(MediaKind::Video, codec, payload_type, TimeBase::VIDEO)
        }
    }

    /// An audio stream with fresh secrets. Its media clock counts samples.
    pub fn audio(codec: &str, sample_rate: TimeBase, channels: u8, bitrate: Bitrate) -> Self {
        let payload_type = match codec {
            "opus" => 96,
            "aac" => 97,
            "pcm16" => 98,
            _ => 99,
        };
        Self {
            channels: Some(channels),
            bit_rate: Some(bitrate),
            ..Self::new(MediaKind::Audio, codec, payload_type, sample_rate)
        }
    }

    /// An Opus stream with fresh secrets.
    pub fn opus(channels: u8, bitrate: Bitrate) -> Self {
        Self::audio("opus", TimeBase::OPUS, channels, bitrate)
    }

    /// The most that the sender means to send.
    pub fn bitrate(&self) -> Option<Bitrate> {
        self.max_bit_rate.or(self.bit_rate)
    }

    fn new(kind: MediaKind, codec: &str, payload_type: u8, time_base: TimeBase) -> Self {
        Self {
            index: 0,
            kind,
            codec: codec.into(),
            rtp_profile: "cast".into(),
            payload_type,
            ssrc: random_ssrc(kind),
            target_delay: PlayoutDelay::STOCK,
            keys: FrameKeys::random(),
            time_base,
            event_log: true,
            rtp_extensions: vec![ADAPTIVE_PLAYOUT_DELAY.into()],
            channels: None,
            bit_rate: None,
            max_bit_rate: None,
            frame_rate: None,
            variable_rate: false,
            resolutions: Vec::new(),
        }
    }
}

/// libcast sends feedback for lower SSRCs first, so audio takes the lower range. Even numbers leave
/// the odd ones to receivers, and all fit the signed integers of its JSON.
fn random_ssrc(kind: MediaKind) -> Ssrc {
    let range = match kind {
        MediaKind::Audio => 1..1 << 29,
        MediaKind::Video => 1 << 29..1 << 30,
    };
    Ssrc(rand::random_range(range) * 2)
}
