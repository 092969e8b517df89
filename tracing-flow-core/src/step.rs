//! Steps and roles, and Cast's steps as a schema over them.

use std::borrow::Cow;

use crate::{Label, named_enum};

named_enum! {
    /// What a frame does in a stage.
    #[non_exhaustive]
    pub enum Role {
        /// It is worked on.
        Work = 0, "work";
        /// It waits: for its time, for a refresh, or behind another frame.
        Wait = 1, "wait";
        /// It travels, beside any number of others.
        Travel = 2, "travel";
    }
}

impl Role {
    /// The role to assume of a stage that declares none: that of the built-in stage of this name,
    /// or else a wait if the name ends in `_wait` or `_queue`, or else work.
    pub fn of_name(stage: &str) -> Self {
        match Step::from_stage(stage).and_then(|step| step.role()) {
            Some(role) => role,
            None if stage.ends_with("_wait") || stage.ends_with("_queue") => Self::Wait,
            None => Self::Work,
        }
    }
}

macro_rules! steps {
    ($($(#[$doc:meta])* $variant:ident = $code:literal, $name:literal $(, $stage:literal, $role:ident)?;)*) => {
        /// A point in a frame's journey. Most end the stage that they are named after.
        ///
        /// Built-in steps compare in the order in which a frame passes them.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Step {
            $($(#[$doc])* $variant,)*
            /// The end of a stage of the pipeline's own, whose role [its name](Role::of_name) gives.
            Custom(Label),
            /// The end of a stage of the pipeline's own, with its role.
            Declared(Label, Role),
        }

        enum Rank { $($variant,)* }

        impl Step {
            /// The built-in steps, in order.
            pub const BUILT_IN: &[Self] = &[$(Self::$variant),*];

            /// The stage that runs from where the frame's last one ended to this step.
            #[inline]
            pub fn stage(&self) -> Option<&str> {
                match self {
                    $(Self::$variant => None $(.or(Some($stage)))?,)*
                    Self::Custom(stage) | Self::Declared(stage, _) => Some(stage),
                }
            }

            /// What the frame does in that stage.
            #[inline]
            pub fn role(&self) -> Option<Role> {
                match self {
                    $(Self::$variant => None $(.or(Some(Role::$role)))?,)*
                    Self::Custom(stage) => Some(Role::of_name(stage)),
                    Self::Declared(_, role) => Some(*role),
                }
            }

            /// The built-in step that ends the stage of this name.
            pub fn from_stage(stage: &str) -> Option<Self> {
                match stage {
                    $($($stage => Some(Self::$variant),)?)*
                    _ => None,
                }
            }

            /// A built-in step's code in event batches, which never changes.
            #[doc(hidden)]
            pub const fn code(&self) -> Option<u8> {
                match self {
                    $(Self::$variant => Some($code),)*
                    Self::Custom(_) | Self::Declared(..) => None,
                }
            }

            #[doc(hidden)]
            pub const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Its place in [`BUILT_IN`](Self::BUILT_IN).
            #[inline]
            pub const fn rank(&self) -> Option<usize> {
                match self {
                    $(Self::$variant => Some(Rank::$variant as usize),)*
                    Self::Custom(_) | Self::Declared(..) => None,
                }
            }

            /// Its event's name without the `Frame.` that begins it.
            #[inline]
            #[doc(hidden)]
            pub fn short_name(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Custom(stage) | Self::Declared(stage, _) => stage,
                }
            }

            fn from_short_name(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    "Encode.End" => Self::Encode,
                    _ => Self::Custom(Label::new(name)),
                }
            }

            /// Its event's name in traces, such as `Frame.Capture`.
            pub fn name(&self) -> Cow<'static, str> {
                match self {
                    $(Self::$variant => concat!("Frame.", $name).into(),)*
                    Self::Custom(stage) | Self::Declared(stage, _) => format!("Frame.{stage}").into(),
                }
            }
        }
    };
}

steps! {
    /// The input that caused the frame. It precedes the flow, and ends no stage.
    Input = 0, "Input";
    /// Capture began. This begins the flow.
    Capture = 1, "Capture";
    /// Capture ended.
    CaptureEnd = 2, "Capture.End", "capture", Work;
    /// The encoder took the frame.
    EncodeBegin = 3, "Encode.Begin", "encode_wait", Wait;
    /// The encoded frame was offered to the sender.
    Encode = 4, "Encode", "encode", Work;
    /// The sender admitted it.
    Enqueued = 5, "Enqueued", "sender_blocking", Wait;
    /// Its first packet went to the socket.
    Sent = 6, "Sent", "send_queue", Wait;
    /// Every packet was sent once, where pacing spread them out.
    SentEnd = 7, "Sent.End", "pacing", Travel;
    /// Its last packet arrived.
    Complete = 8, "Complete", "network", Travel;
    /// The jitter buffer released it.
    Ready = 9, "Ready", "jitter_buffer", Wait;
    /// The application took it.
    Consumed = 10, "Consumed", "consume_wait", Wait;
    /// It reached the player.
    Received = 11, "Received", "handoff", Wait;
    /// The decoder took it.
    DecodeBegin = 12, "Decode.Begin", "decode_wait", Wait;
    /// The decoder finished.
    DecodeEnd = 13, "Decode.End", "decode", Work;
    /// The renderer took it.
    RenderBegin = 14, "Render.Begin", "render_wait", Wait;
    /// The renderer finished.
    RenderEnd = 15, "Render.End", "render", Work;
    /// It was shown or heard. This ends the flow.
    PlayedOut = 16, "PlayedOut", "present_wait", Wait;
    /// It will never be shown. This ends the flow.
    Dropped = 17, "Dropped";
    /// The receiver no longer needs it. This ends the branch that forks at `Enqueued`.
    Acked = 18, "Acked";
    /// The sender gave up on it, though it may still play. This ends the same branch.
    Cancelled = 19, "Cancelled";
}

impl Step {
    /// The end of a stage called `stage`. It is work, unless [its name](Role::of_name) says not.
    pub fn custom(stage: &str) -> Self {
        Self::from_short_name(stage)
    }

    /// The end of a stage called `stage`, in which the frame does as `role` says.
    pub fn custom_as(stage: &str, role: Role) -> Self {
        Self::Declared(Label::new(stage), role)
    }

    /// Whether a frame can pass it more than once. The others count the first time only.
    #[inline]
    pub fn may_repeat(&self) -> bool {
        use Step::{DecodeBegin, DecodeEnd, Encode, EncodeBegin, RenderBegin, RenderEnd};
        self.rank().is_none()
            || matches!(
                self,
                EncodeBegin | Encode | DecodeBegin | DecodeEnd | RenderBegin | RenderEnd
            )
    }

    /// The step whose event has this name in traces.
    pub fn from_name(name: &str) -> Option<Self> {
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
    fn codes_and_stages_lead_back_to_their_steps() {
        for step in Step::BUILT_IN {
            assert_eq!(step.code().and_then(Step::from_code), Some(*step));
            assert_eq!(step.stage().and_then(Step::from_stage), step.role().and(Some(*step)));
        }
    }

    #[test]
    fn a_declared_role_overrules_the_name() {
        let steps = [Step::custom("gpu_wait"), Step::custom_as("gpu_wait", Role::Work)];
        assert_eq!(steps.map(|step| step.role()), [Some(Role::Wait), Some(Role::Work)]);
    }
}
