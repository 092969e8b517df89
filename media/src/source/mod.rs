//! Where pictures and sound come from.

mod ffmpeg;
mod file;
pub(crate) mod scene;
mod y4m;

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, iter};

use bytes::Bytes;
use castflow::wire::MAX_FRAME_BYTES;
use castflow::{
    Bitrate, FrameRate, Interrupt, MediaKind, Negotiated, Offer, PlayoutDelay, Refusal, Resolution,
    StreamOffer,
};

use crate::opus::{self, Sound};
use crate::{Error, OPAQUE_CODEC, Picture, Schedule, sixty_hertz};

/// What the test scene has unless told otherwise. Two cores encode and decode it with ease.
const SCENE_SIZE: Resolution = Resolution { width: 640, height: 360 };
const SCENE_LENGTH: Duration = Duration::from_secs(10);

/// What to stream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Content {
    /// A moving test scene, and a tone.
    #[default]
    Scene,
    /// Y4M from a file or from `-`, or any file that `ffmpeg` reads.
    File(PathBuf),
    /// Video frames that mean nothing and all have the same size, to measure the transport alone.
    Opaque,
}

/// How to open a [`Source`]. What is `None` is as the file has it.
#[derive(Debug, Clone)]
pub struct SourceOptions {
    /// What to stream.
    pub content: Content,
    /// How much of it. Without a file, the default is 10 s.
    pub length: Option<Duration>,
    /// Pictures a second. Without a file, the default is 60.
    pub frame_rate: Option<FrameRate>,
    /// The size of the pictures, less a pixel where it is odd. Without a file, 640x360.
    pub size: Option<Resolution>,
    /// The most that the video may take.
    pub bitrate: Bitrate,
    /// The time from capture to playout.
    pub playout_delay: PlayoutDelay,
}

impl Default for SourceOptions {
    fn default() -> Self {
        Self {
            content: Content::Scene,
            length: None,
            frame_rate: None,
            size: None,
            bitrate: Bitrate::from_bps(4_000_000),
            playout_delay: PlayoutDelay::Auto,
        }
    }
}

/// Pictures or sounds, in order.
pub type Frames<T> = Box<dyn Iterator<Item = Result<T, Error>> + Send>;

/// A video frame before it is encoded.
#[derive(Debug)]
pub enum Raw {
    /// For the encoder.
    Picture(Picture),
    /// To be sent as it is.
    Opaque(Bytes),
}

/// Pictures and perhaps sound, ready to be sent.
pub struct Source {
    options: SourceOptions,
    file: Option<y4m::Reader>,
    audio: Option<Frames<Sound>>,
    size: Resolution,
    frame_rate: FrameRate,
    stop: Interrupt,
}

/// A source that has begun to yield frames.
#[non_exhaustive]
pub struct Running {
    /// Its pictures.
    pub video: Frames<Raw>,
    /// Its sound, if it has any.
    pub audio: Option<Frames<Sound>>,
    /// The size of the pictures.
    pub size: Resolution,
    /// Their rate.
    pub frame_rate: FrameRate,
    /// The most that they may take.
    pub bitrate: Bitrate,
    /// When each is due. It has begun to run.
    pub schedule: Schedule,
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("schedule", &self.schedule).finish_non_exhaustive()
    }
}

impl Source {
    /// Opens the content and reads its header, so that bad input fails here.
    pub fn open(options: SourceOptions) -> Result<Self, Error> {
        let (stop, size) = (Interrupt::new(), options.size.map(encodable).transpose()?);
        let (file, audio) = match &options.content {
            Content::Scene => (None, Some(Box::new(scene::tone().map(Ok)) as Frames<Sound>)),
            Content::Opaque => (None, None),
            Content::File(path) => {
                let opened = file::open(path, size, &stop);
                let (pictures, audio) = opened.map_err(|error| file::unreadable(path, &error))?;
                (Some(pictures), audio)
            }
        };
        let own = file.as_ref().map_or((SCENE_SIZE, sixty_hertz()), |file| (file.size, file.rate));
        let (size, frame_rate) =
            (encodable(size.unwrap_or(own.0))?, options.frame_rate.unwrap_or(own.1));
        if options.content == Content::Opaque {
            opaque_len(options.bitrate, frame_rate)?;
        }
        Ok(Self { options, file, audio, size, frame_rate, stop })
    }

    /// The streams that it has, with fresh secrets.
    pub fn offer(&self) -> Offer {
        let codec = if self.options.content == Content::Opaque { OPAQUE_CODEC } else { "h264" };
        let mut video = StreamOffer::video(codec, self.frame_rate, self.options.bitrate);
        video.resolutions = vec![self.size];
        let audio = self.audio.as_ref().map(|_| opus::offer());
        Offer::new(audio.into_iter().chain([video])).with_playout_delay(self.options.playout_delay)
    }

    /// Starts at a size and rates that suit all `sessions`, in which devices may have lowered them.
    pub fn start<'a>(
        self,
        sessions: impl IntoIterator<Item = &'a Negotiated>,
    ) -> Result<Running, Error> {
        let offers = sessions.into_iter().flat_map(|session| &session.streams).map(|it| &it.offer);
        let agreed: Vec<_> = offers.filter(|it| it.kind == MediaKind::Video).collect();
        let sizes = agreed.iter().filter_map(|it| it.resolutions.first().copied());
        let size = encodable(sizes.min_by_key(|it| it.width).unwrap_or(self.size))?;
        let rates = agreed.iter().filter_map(|it| it.frame_rate);
        let frame_rate = rates.max_by_key(|it| it.interval()).unwrap_or(self.frame_rate);
        let bitrate =
            agreed.iter().filter_map(|it| it.bitrate()).fold(self.options.bitrate, Ord::min);
        let length = self.length();
        let video: Frames<Raw> = match (self.options.content, self.file) {
            (Content::File(path), Some(mut pictures)) => {
                (pictures.size, pictures.rate) = (size, frame_rate);
                file::read_ahead(&path, pictures.map(|it| it.map(Raw::Picture)), &self.stop)
            }
            (Content::Opaque, _) => {
                let payload = Bytes::from(vec![0; opaque_len(bitrate, frame_rate)?]);
                Box::new(iter::repeat_with(move || Ok(Raw::Opaque(payload.clone()))))
            }
            _ => Box::new(scene::pictures(size, frame_rate).map(|it| Ok(Raw::Picture(it)))),
        };
        // The first frame may be slow to come, and the clock should not be running by then.
        let mut video = video.peekable();
        video.peek();
        let (video, schedule) = (Box::new(video), Schedule::start(length, self.stop));
        Ok(Running { video, audio: self.audio, size, frame_rate, bitrate, schedule })
    }

    /// How long it will run, where that is known.
    pub fn length(&self) -> Option<Duration> {
        self.options.length.or(self.file.is_none().then_some(SCENE_LENGTH))
    }

    /// A way to end it early, from any thread. What was captured by then is still sent.
    pub fn stop(&self) -> Interrupt {
        self.stop.clone()
    }
}

/// Such as `640x360 H.264 at 60 fps with Opus audio`.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.options.content {
            Content::Opaque => write!(f, "opaque frames")?,
            _ => write!(f, "{} H.264", self.size)?,
        }
        let audio = if self.audio.is_some() { " with Opus audio" } else { "" };
        write!(f, " at {} fps{audio}", self.frame_rate)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("options", &self.options).finish_non_exhaustive()
    }
}

/// The size of the frames that make up `bitrate`, if a sender takes them.
fn opaque_len(bitrate: Bitrate, rate: FrameRate) -> Result<usize, Refusal> {
    match (bitrate.bps() as f64 / 8.0 / rate.hz()).round() as usize {
        len @ ..=MAX_FRAME_BYTES => Ok(len),
        len => Err(Refusal::TooLarge(len)),
    }
}

/// `size` made even, as 4:2:0 demands, if the encoder takes it.
fn encodable(size: Resolution) -> Result<Resolution, Error> {
    let (width, height) = (size.width & !1, size.height & !1);
    let fits = (16..=2160).contains(&width.min(height)) && width.max(height) <= 3840;
    fits.then_some(Resolution { width, height }).ok_or(Error::Size(size))
}
