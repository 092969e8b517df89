//! Mark the steps and stages of a pipeline's frames, as `tracing` events.
//!
//! A pipeline opens a [`Flow`] for each stream, and tells it what happens to each frame. The events
//! travel at TRACE level under the target [`TARGET`], and cost next to nothing when nobody listens.
//!
//! Libraries depend on this crate. A program that wants a trace or a report adds `tracing-flow`,
//! which has the recorder and re-exports everything here.
//!
//! ```
//! use tracing_flow_core::{Flow, Role, Side, Step, StreamInfo, Timestamp};
//!
//! let preview = Flow::open(Side::Receiver, StreamInfo::video("preview"));
//! let frame = preview.frame(0);
//! frame.step(Step::Capture, Timestamp::now());
//! let began = Timestamp::now();
//! // Stages may run side by side, each on a thread of its own.
//! frame.stage("denoise", Role::Work, began..Timestamp::now());
//! frame.step(Step::PlayedOut, Timestamp::now());
//! ```

mod clock;
mod deferred;
mod emit;
mod event;
mod flow;
mod label;
mod sink;
mod step;
mod stream;
mod timestamp;

pub use clock::{Alignment, ClockEstimator, Crossing};
pub use deferred::Deferred;
pub use event::{DropReason, Fact, Playback, Repair};
pub use flow::{Flow, FrameFlow};
pub use label::Label;
pub use step::{Role, Step};
pub use stream::{Host, Kind, PlayoutTimes, Side, StreamInfo, StreamKey};
pub use timestamp::Timestamp;

/// The `tracing` target of every flow event. A filter must let its TRACE level through.
pub const TARGET: &str = "tracing_flow";

/// What `tracing-flow` builds on. It is not for other crates, and may change in any release.
#[doc(hidden)]
pub mod recorder {
    pub use crate::clock::Thinning;
    pub use crate::deferred::{OTHERS_TARGET, is_forwarding};
    pub use crate::emit::Brief;
    pub use crate::event::{Event, OfFrame, OfStream, What};
    pub use crate::sink::{Sink, attach, attached, detach, find_layers_with, in_scope, scope};
    pub use crate::timestamp::{duration, nanos};

    /// A field that makes a struct's users write `..Default::default()`, so that it can grow.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct NonExhaustive(());

    impl NonExhaustive {
        /// Its only value.
        pub const NEW: Self = Self(());
    }
}

/// Declares an enum whose variants each have a name in traces and a code in event batches.
/// Neither may change once it is released.
#[doc(hidden)]
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident = $code:literal, $text:literal;)*
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in traces.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            /// The variant that has this name in traces.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($text => Some(Self::$variant),)* _ => None }
            }

            #[doc(hidden)]
            pub const fn code(self) -> u8 {
                match self { $(Self::$variant => $code,)* }
            }

            #[doc(hidden)]
            pub const fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }
        }
    };
}
