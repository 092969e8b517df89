use std::ops::Range;
use std::time::Duration;

use castflow_link::sim::{Clock, Conditions};
use castflow_receiver::{PacingMode, ReceiverConfig};
use castflow_sender::SenderConfig;
use castflow_wire::{Bitrate, FrameRate, PlayoutDelay};

use crate::MS;

/// A part of the pipeline that can be held up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Stage {
    Capture,
    Encode,
    Network,
    Decode,
    Render,
}

impl Stage {
    /// Every stage, with its name in reports.
    pub const ALL: [(Self, &str); 5] = [
        (Self::Capture, "capture"),
        (Self::Encode, "encode"),
        (Self::Network, "network"),
        (Self::Decode, "decode"),
        (Self::Render, "render"),
    ];
}

/// Holds up the first video frame that enters a stage from some time on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stall {
    /// Where.
    pub stage: Stage,
    /// From when, in true time.
    pub at: Duration,
    /// For how long.
    pub length: Duration,
}

/// How long each stage works on a video frame.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Costs {
    pub capture: Duration,
    pub encode: Duration,
    pub decode: Duration,
    pub render: Duration,
    /// The share by which each time, and each frame's size, varies either way at random.
    pub jitter: f64,
}

/// How rendered frames reach the display.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presenting {
    /// Through a pacer in this mode.
    Paced(PacingMode),
    /// The newest at each refresh, whatever its playout time.
    OnArrival,
    /// One at each refresh, the oldest first, as a swap chain does. It can be stuffed.
    Queued,
}

/// Everything that decides a run. The default is 60 fps at 2 Mbit/s on a perfect network.
#[derive(Debug, Clone)]
pub struct Scenario {
    /// Decides every chance.
    pub seed: u64,
    /// The video's rate.
    pub fps: FrameRate,
    /// The video's bitrate, as offered.
    pub bitrate: Bitrate,
    /// Whether the encoder lowers that as the sender advises.
    pub follows_advice: bool,
    /// The time between key frames that nobody asked for.
    pub key_interval: Option<Duration>,
    /// The size of a key frame, where it differs from that of the others.
    pub key_bytes: Option<usize>,
    /// When the picture is still, so that nothing is captured. Any makes the stream variable-rate.
    pub still: Vec<Range<Duration>>,
    /// Makes the encoder hand over frames only at multiples of this.
    pub batches: Option<Duration>,
    /// The most by which a capture comes after its tick, at random.
    pub capture_jitter: Duration,
    /// Where the media clocks start. Without it, video is timed by its capture.
    pub media_origin: Option<Duration>,
    /// Whether there is sound too, in frames of 10 ms.
    pub audio: bool,
    /// The playout delay on offer.
    pub delay: PlayoutDelay,
    /// Whether to speak Cast without castflow's additions.
    pub plain: bool,
    /// The network, both ways.
    pub network: Conditions,
    /// The sender's clock. One that differs from the receiver's makes it another host.
    pub sender_clock: Clock,
    /// The receiver's clock.
    pub receiver_clock: Clock,
    /// The sender's choices.
    pub sender: SenderConfig,
    /// The receiver's choices.
    pub receiver: ReceiverConfig,
    /// How long the stages take.
    pub costs: Costs,
    /// What holds them up.
    pub stalls: Vec<Stall>,
    /// The display's rate. Its phase follows from the seed.
    pub refresh: FrameRate,
    /// How frames reach it.
    pub presenting: Presenting,
}

impl Default for Scenario {
    fn default() -> Self {
        let sixty = FrameRate::new(60, 1).expect("it is in range");
        Self {
            seed: 0,
            fps: sixty,
            bitrate: Bitrate::from_bps(2_000_000),
            follows_advice: false,
            key_interval: None,
            key_bytes: None,
            still: Vec::new(),
            batches: None,
            capture_jitter: Duration::ZERO,
            media_origin: None,
            audio: false,
            delay: PlayoutDelay::Auto,
            plain: false,
            network: Conditions::default(),
            sender_clock: Clock::default(),
            receiver_clock: Clock::default(),
            sender: SenderConfig::default(),
            receiver: ReceiverConfig::default(),
            costs: Costs { capture: MS, encode: 4 * MS, decode: 3 * MS, render: MS, jitter: 0.0 },
            stalls: Vec::new(),
            refresh: sixty,
            presenting: Presenting::Paced(PacingMode::default()),
        }
    }
}
