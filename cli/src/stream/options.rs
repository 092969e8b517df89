//! The groups of options that several commands take.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use castflow::{Bitrate, FrameRate, Options, PlayoutDelay, Resolution};
use castflow_demo_embedder::{Content, Player, Source, SourceOptions};
use castflow_media::Display;
use clap::error::ErrorKind;

use super::output::Run;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Codec {
    /// H.264 video and Opus audio
    H264,
    /// Opaque video frames that are neither encoded nor decoded, to measure the transport alone
    None,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Source")]
pub(super) struct SourceArgs {
    /// Y4M from a file or `-`, or any file that ffmpeg reads [default: a test scene and a tone]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// How long to stream [default: the whole input, or 10]
    #[arg(long, value_name = "N", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Frames a second, such as 30, 59.94 or 60000/1001 [default: the input's, or 60]
    #[arg(long, value_name = "F")]
    fps: Option<FrameRate>,
    /// The size of the picture [default: the input's, or 640x360]
    #[arg(long, value_name = "WxH", value_parser = size)]
    size: Option<Resolution>,
    /// The most that the video may take, in bits a second, such as 8M or 800k
    #[arg(long, value_name = "BPS", default_value = "4M")]
    bitrate: Bitrate,
    /// How to encode
    #[arg(long, value_enum, default_value_t = Codec::H264)]
    codec: Codec,
    /// Capture to playout: 1 to 5000 ms, `auto` for the least that is smooth, or `lowest`
    #[arg(long, value_name = "MS|auto|lowest", default_value = "auto", value_parser = playout_delay)]
    playout_delay: PlayoutDelay,
}

impl SourceArgs {
    pub(super) fn open(self) -> anyhow::Result<Source> {
        let content = match (self.input, self.codec) {
            (None, Codec::H264) => Content::Scene,
            (None, Codec::None) => Content::Opaque,
            (Some(path), Codec::H264) => Content::File(path),
            (Some(_), Codec::None) => {
                let why = "--codec none makes up its own frames, and so takes no --input\n";
                clap::Error::raw(ErrorKind::ArgumentConflict, why).exit()
            }
        };
        let Self { seconds: length, fps: frame_rate, size, bitrate, playout_delay, .. } = self;
        Ok(Source::open(SourceOptions {
            content,
            length,
            frame_rate,
            size,
            bitrate,
            playout_delay,
        })?)
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Display")]
pub(super) struct DisplayArgs {
    /// The rate of the display's clock, from 1 to 1000
    #[arg(long, value_name = "HZ", default_value = "60", value_parser = refresh_rate)]
    refresh_hz: FrameRate,
    /// Show the video in a window, with live figures in its title. Esc closes it
    #[arg(long)]
    window: bool,
}

impl DisplayArgs {
    /// Fails now, and not in mid-session, if a window is wanted and there is no display.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        if self.window {
            Display::open(self.refresh_hz, Some(Arc::new(String::new)), None)?;
        }
        Ok(())
    }

    pub(super) fn player(&self, run: &Run) -> Player {
        let window = self.window.then(|| run.title());
        Player { refresh_rate: self.refresh_hz, window, ..Player::default() }
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct TimeoutArgs {
    /// How long to wait for a peer that is silent or restarting, from 3 up
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().timeout.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(3..=u64::from(u32::MAX)))]
    timeout: u64,
}

impl TimeoutArgs {
    pub(super) fn options(&self) -> Options {
        let mut options = Options::default();
        options.timeout = Duration::from_secs(self.timeout);
        options
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let length = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    length.filter(|it| !it.is_zero()).ok_or("expected a number of seconds above 0")
}

fn size(text: &str) -> Result<Resolution, &'static str> {
    let sides = text.split_once(['x', 'X', '×']);
    let sides = sides.and_then(|(w, h)| w.trim().parse().ok().zip(h.trim().parse().ok()));
    sides
        .map(|(width, height)| Resolution { width, height })
        .ok_or("expected a size such as 1280x720")
}

fn refresh_rate(text: &str) -> Result<FrameRate, &'static str> {
    let rate = text.parse().ok().filter(|rate: &FrameRate| rate.hz() >= 1.0);
    rate.ok_or("expected a rate from 1 to 1000, such as 60, 59.94 or 60000/1001")
}

fn playout_delay(text: &str) -> Result<PlayoutDelay, &'static str> {
    match text.trim() {
        "auto" => Ok(PlayoutDelay::Auto),
        "lowest" => Ok(PlayoutDelay::Lowest),
        millis => {
            let delay = millis.trim_end_matches("ms").parse().ok().map(Duration::from_millis);
            let delay = delay.filter(|delay| PlayoutDelay::RANGE.contains(delay));
            delay.map(PlayoutDelay::Fixed).ok_or("expected 1 to 5000, `auto` or `lowest`")
        }
    }
}

/// Reads a number from 0 to `max`, which may be followed by its `unit`.
pub(super) fn up_to(max: f64, unit: &'static str) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.trim().trim_end_matches(unit).parse().ok();
        number
            .filter(|it| (0.0..=max).contains(it))
            .ok_or(format!("expected a number from 0 to {max}"))
    }
}
