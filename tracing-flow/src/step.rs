use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use arrayvec::ArrayString;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A short name that is copied, not allocated.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(ArrayString<{ Self::CAPACITY }>);

impl Label {
    /// The most bytes that a label holds.
    pub const CAPACITY: usize = 28;

    /// As many whole characters of `text` as fit.
    pub fn new(text: &str) -> Self {
        let mut label = ArrayString::new();
        label.push_str(&text[..text.floor_char_boundary(Self::CAPACITY)]);
        Self(label)
    }
}

impl Deref for Label {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Label {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::new(&text))
    }
}

macro_rules! steps {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $stage:expr;)*) => {
        /// A point in a frame's journey. Most end the stage that they are named after.
        ///
        /// Built-in steps compare in the order in which a frame passes them.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Step {
            $($(#[$doc])* $variant,)*
            /// The end of a stage of the pipeline's own.
            Custom(Label),
        }

        enum Rank { $($variant,)* }

        impl Step {
            /// The built-in steps, in order.
            pub const BUILT_IN: &[Self] = &[$(Self::$variant),*];

            /// The stage that runs from the frame's previous recorded step to this one.
            pub fn stage(&self) -> Option<&str> {
                match self {
                    $(Self::$variant => $stage,)*
                    Self::Custom(stage) => Some(stage),
                }
            }

            /// Its place in [`BUILT_IN`](Self::BUILT_IN).
            #[inline]
            pub const fn rank(&self) -> Option<usize> {
                match self {
                    $(Self::$variant => Some(Rank::$variant as usize),)*
                    Self::Custom(_) => None,
                }
            }

            /// Its event's name without the `Frame.` that begins it.
            #[inline]
            pub(crate) fn short_name(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Custom(stage) => stage,
                }
            }

            pub(crate) fn from_short_name(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    "Encode.End" => Self::Encode,
                    _ => Self::custom(name),
                }
            }

            /// Its event's name in traces, such as `Frame.Capture`.
            pub fn name(&self) -> Cow<'static, str> {
                match self {
                    $(Self::$variant => concat!("Frame.", $name).into(),)*
                    Self::Custom(stage) => format!("Frame.{}", &**stage).into(),
                }
            }
        }
    };
}

steps! {
    /// The input that caused the frame. It precedes the flow, and ends no stage.
    Input = "Input", None;
    /// Capture began. This begins the flow.
    Capture = "Capture", None;
    /// Capture ended.
    CaptureEnd = "Capture.End", Some("capture");
    /// The encoder took the frame.
    EncodeBegin = "Encode.Begin", Some("encode_wait");
    /// The encoded frame was offered to the sender.
    Encode = "Encode", Some("encode");
    /// The sender admitted it.
    Enqueued = "Enqueued", Some("sender_blocking");
    /// Its first packet went to the socket.
    Sent = "Sent", Some("send_queue");
    /// Every packet was sent once, where pacing spread them out.
    SentEnd = "Sent.End", Some("pacing");
    /// Its last packet arrived.
    Complete = "Complete", Some("network");
    /// The jitter buffer released it.
    Ready = "Ready", Some("jitter_buffer");
    /// The application took it.
    Consumed = "Consumed", Some("consume_wait");
    /// It reached the player.
    Received = "Received", Some("handoff");
    /// The decoder took it.
    DecodeBegin = "Decode.Begin", Some("decode_wait");
    /// The decoder finished.
    DecodeEnd = "Decode.End", Some("decode");
    /// The renderer took it.
    RenderBegin = "Render.Begin", Some("render_wait");
    /// The renderer finished.
    RenderEnd = "Render.End", Some("render");
    /// It was shown or heard. This ends the flow.
    PlayedOut = "PlayedOut", Some("present_wait");
    /// It will never be shown. This ends the flow.
    Dropped = "Dropped", None;
    /// The receiver no longer needs it. This ends the branch that forks at `Enqueued`.
    Acked = "Acked", None;
    /// The sender gave up on it, though it may still play. This ends the same branch.
    Cancelled = "Cancelled", None;
}

impl Step {
    /// The end of a stage called `stage`, of at most [`Label::CAPACITY`] bytes.
    pub fn custom(stage: &str) -> Self {
        Self::Custom(Label::new(stage))
    }

    /// The step whose event has this name in traces.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        name.strip_prefix("Frame.").map(Self::from_short_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lead_back_to_their_steps() {
        for step in Step::BUILT_IN.iter().copied().chain([Step::custom("denoise")]) {
            assert_eq!(Step::from_name(&step.name()), Some(step));
        }
        assert_eq!(Step::from_name("Frame.Encode.End"), Some(Step::Encode));
        assert_eq!(Step::from_name("RunTask"), None);
    }

    #[test]
    fn a_long_label_is_cut_between_characters() {
        assert_eq!(&*Label::new(&"€".repeat(20)), "€".repeat(9));
    }
}
