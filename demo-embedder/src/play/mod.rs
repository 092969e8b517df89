//! The playing half: decode, render, present.
//!
//! Marks and reports return an error for a frame that has expired, as in a long stall. There is
//! then nothing left to say about that frame, so the errors are passed over.

mod audio;
mod display;
mod video;
mod window;

use std::sync::Arc;
use std::{fmt, thread};

use castflow_receiver::Receiver;
use castflow_wire::{FrameId, FrameRate, MediaKind, Negotiated, StreamOffer};

use crate::threads::{join, on_a_thread};
use crate::{Error, OPAQUE_CODEC, Picture, Stall, sixty_hertz};

/// Says what a window's title should be now.
pub type Title = Arc<dyn Fn() -> String + Send + Sync>;

/// Is shown each picture that comes out of the decoder.
pub type Inspect = Arc<dyn Fn(FrameId, &Picture) + Send + Sync>;

/// Plays sessions on a simulated display clock, and in a window if it is given a title.
#[derive(Clone)]
pub struct Player {
    /// The display's rate. The default is 60 Hz.
    pub refresh_rate: FrameRate,
    /// Whether to decode. A player that does not takes any codec, and only times its frames.
    pub decode: bool,
    /// Opens a window, with this in its title bar.
    pub window: Option<Title>,
    /// A look at the decoded pictures.
    pub inspect: Option<Inspect>,
    /// Faults to cause on purpose.
    pub stalls: Vec<Stall>,
}

impl Default for Player {
    fn default() -> Self {
        let refresh_rate = sixty_hertz();
        Self { refresh_rate, decode: true, window: None, inspect: None, stalls: Vec::new() }
    }
}

impl Player {
    /// Opens a window for a moment, to learn before any session begins whether that can be done.
    pub fn try_window() -> Result<(), Error> {
        window::Window::open(Arc::new(String::new), None).map(drop)
    }

    /// Whether an ANSWER should accept `stream`.
    pub fn can_play(&self, stream: &StreamOffer) -> bool {
        !self.decode || self.decodes(stream) || stream.codec == OPAQUE_CODEC
    }

    /// Plays the first video and the first audio stream of `session`, and closes the receiver.
    ///
    /// That is when the window is closed, or when every frame has been shown after the receiver
    /// has finished, as it does when `end` comes.
    pub(crate) async fn play_until(
        self,
        end: impl Future,
        receiver: &Receiver,
        session: &Negotiated,
    ) -> Result<(), Error> {
        let work = {
            let (receiver, session) = (receiver.clone(), session.clone());
            move || self.play(&receiver, &session)
        };
        let played = on_a_thread(work, end, || receiver.finish()).await;
        receiver.close();
        played
    }

    fn play(&self, receiver: &Receiver, session: &Negotiated) -> Result<(), Error> {
        let offered = |kind| session.streams.iter().map(|it| &it.offer).find(|it| it.kind == kind);
        thread::scope(|scope| {
            let audio = receiver.audio().zip(offered(MediaKind::Audio)).map(|(stream, offer)| {
                scope.spawn(move || audio::play(&stream, self.decodes(offer)))
            });
            let video = receiver.video().zip(offered(MediaKind::Video));
            let video = video.map(|(stream, offer)| {
                video::play(self, receiver, &stream, offer, session.playout_delay)
            });
            video
                .unwrap_or(Ok(()))
                .inspect_err(|_| receiver.close())
                .and(audio.map_or(Ok(()), join))
        })
    }

    fn decodes(&self, stream: &StreamOffer) -> bool {
        let known = if stream.kind == MediaKind::Video { "h264" } else { "opus" };
        self.decode && stream.codec == known
    }
}

impl fmt::Debug for Player {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Player").field("refresh_rate", &self.refresh_rate).finish_non_exhaustive()
    }
}
