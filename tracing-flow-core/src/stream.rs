use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

use crate::named_enum;
use crate::recorder::NonExhaustive;

/// Names a stream among all others, in any session. Both of its ends use the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamKey(pub u64);

impl StreamKey {
    /// A key that no other stream has.
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(std::process::id()))
    }
}

named_enum! {
    /// One end of a stream. It is the category of its events.
    pub enum Side {
        /// Where frames are made.
        Sender = 0, "sender";
        /// Where frames are shown.
        Receiver = 1, "receiver";
    }
}

impl Side {
    /// The opposite end.
    pub const fn other(self) -> Self {
        match self {
            Self::Sender => Self::Receiver,
            Self::Receiver => Self::Sender,
        }
    }
}

named_enum! {
    /// What a stream carries.
    pub enum Kind {
        /// Pictures.
        Video = 0, "video";
        /// Sound.
        Audio = 1, "audio";
    }
}

named_enum! {
    /// Where a stream's playout times come from.
    pub enum PlayoutTimes {
        /// A display or sound device reported them.
        Measured = 0, "measured";
        /// The player worked them out, from a model of its display.
        Estimated = 1, "estimated";
    }
}

/// A process, and the monotonic clock that it runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Host {
    /// Tells its clock from every other. Processes that are known to share one may share this.
    pub id: u64,
    /// Its process id.
    pub pid: u32,
}

impl Host {
    /// This process.
    pub fn local() -> Self {
        static ID: LazyLock<u64> = LazyLock::new(|| StreamKey::random().0);
        Self { id: *ID, pid: std::process::id() }
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::local()
    }
}

/// What is known of a stream. Each end fills in what it knows, and again when that changes.
///
/// It may gain fields, so end a literal with `..StreamInfo::video(name)` or the like.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct StreamInfo {
    /// What people call it. A recording numbers streams that share a name.
    pub name: Option<String>,
    /// Audio or video.
    pub kind: Option<Kind>,
    /// Shared by streams that play together, and so share a pair of clocks.
    pub session: Option<u64>,
    /// The time from one frame to the next, or the shortest if that varies.
    pub frame_interval: Option<Duration>,
    /// Whether the source sends nothing while its picture is still.
    pub variable_rate: Option<bool>,
    /// The time from one refresh of the display to the next.
    pub refresh_period: Option<Duration>,
    /// Where playout times come from.
    pub playout_times: Option<PlayoutTimes>,
    /// What people call the process in which this end runs.
    pub process: Option<String>,
    /// Who is at the other end. Reports add it to a name that several streams share. It is not
    /// sent to that end.
    pub peer: Option<String>,
    #[doc(hidden)]
    pub non_exhaustive: NonExhaustive,
}

impl StreamInfo {
    /// A video stream called `name`.
    pub fn video(name: &str) -> Self {
        Self { name: Some(name.into()), kind: Some(Kind::Video), ..Self::default() }
    }

    /// An audio stream called `name`.
    pub fn audio(name: &str) -> Self {
        Self { kind: Some(Kind::Audio), ..Self::video(name) }
    }

    /// What this says, and what `older` says where this is silent.
    pub fn or(self, older: Self) -> Self {
        let positive = |span: &Duration| !span.is_zero();
        Self {
            name: self.name.or(older.name),
            kind: self.kind.or(older.kind),
            session: self.session.or(older.session),
            frame_interval: self.frame_interval.filter(positive).or(older.frame_interval),
            variable_rate: self.variable_rate.or(older.variable_rate),
            refresh_period: self.refresh_period.filter(positive).or(older.refresh_period),
            playout_times: self.playout_times.or(older.playout_times),
            process: self.process.or(older.process),
            peer: self.peer.or(older.peer),
            non_exhaustive: NonExhaustive::NEW,
        }
    }

    /// Takes in one field of a `Stream.Info` event, as a trace gives it.
    #[doc(hidden)]
    pub fn set_text(&mut self, field: &str, text: &str) {
        match field {
            "name" => self.name = Some(text.into()),
            "process" => self.process = Some(text.into()),
            "peer" => self.peer = Some(text.into()),
            "kind" => self.kind = Kind::from_name(text),
            "playout_times" => self.playout_times = PlayoutTimes::from_name(text),
            _ => {}
        }
    }

    /// As [`set_text`](Self::set_text), for numbers and booleans.
    #[doc(hidden)]
    pub fn set_number(&mut self, field: &str, number: i64) {
        let span = (number > 0).then(|| Duration::from_nanos(number as u64));
        match field {
            "session" => self.session = Some(number as u64),
            "frame_interval_ns" => self.frame_interval = span,
            "variable_rate" => self.variable_rate = Some(number != 0),
            "refresh_period_ns" => self.refresh_period = span,
            _ => {}
        }
    }
}
