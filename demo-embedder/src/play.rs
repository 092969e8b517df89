//! The playing half: one thread decodes, one renders, and the caller's is the display. A fourth
//! decodes sound.
//!
//! Marks and reports return an error for a frame that has expired, as in a long stall. There is
//! then nothing left to say about that frame, so the errors are passed over.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use castflow::flow::{PlayoutTimes, StreamInfo};
use castflow::{
    DropReason, FrameId, FrameRate, MediaKind, PlannedFrame, Presenter, ReceiveStream, Receiver,
    Step, StreamOffer, Timestamp, Wait,
};
use castflow_media::{Display, Image, OPAQUE_CODEC, Stalls, Title, h264, opus, sixty_hertz};
use parking_lot::Mutex;

use crate::{Error, Picture, Stage, Stall, join};

/// How many pictures may wait for the renderer. Any more wait in the receiver, still encoded.
const RENDER_QUEUE: usize = 8;

/// How much sound a device would want in hand.
const AUDIO_BUFFER: Duration = Duration::from_millis(10);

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
    /// Whether an ANSWER should accept `stream`.
    pub fn can_play(&self, stream: &StreamOffer) -> bool {
        !self.decode || self.decodes(stream) || stream.codec == OPAQUE_CODEC
    }

    /// Plays the first video and the first audio stream of `receiver` until they run out. It closes
    /// the receiver if the window is closed, or if it cannot go on.
    pub fn play(&self, receiver: &Receiver) -> Result<(), Error> {
        let offers = || receiver.negotiated().streams.iter().map(|stream| &stream.offer);
        let audio = receiver.audio().zip(offers().find(|it| it.kind == MediaKind::Audio));
        let video = receiver.video().zip(offers().find(|it| it.kind == MediaKind::Video));
        thread::scope(|scope| {
            let audio =
                audio.map(|(stream, offer)| scope.spawn(move || self.play_audio(&stream, offer)));
            let video =
                video.map_or(Ok(()), |(stream, offer)| self.play_video(receiver, &stream, offer));
            video.inspect_err(|_| drop(receiver.close())).and(audio.map_or(Ok(()), join))
        })
    }

    fn decodes(&self, stream: &StreamOffer) -> bool {
        let known = if stream.kind == MediaKind::Video { "h264" } else { "opus" };
        self.decode && stream.codec == known
    }

    /// Decodes each frame, and reports when a loudspeaker would have played it.
    fn play_audio(&self, stream: &ReceiveStream, offer: &StreamOffer) -> Result<(), Error> {
        let mut decoder = self.decodes(offer).then(opus::Decoder::new).transpose()?;
        let playout_times = Some(PlayoutTimes::Estimated);
        stream
            .flow()
            .describe(Timestamp::now(), StreamInfo { playout_times, ..Default::default() });
        stream.set_lead(AUDIO_BUFFER);
        while let Some(frame) = stream.next_frame().wait() {
            if let Some(decoder) = &mut decoder {
                _ = stream.mark(frame.token, Step::DecodeBegin, Timestamp::now());
                if decoder.decode(&frame.payload).is_none() {
                    _ = stream.discard(frame.token, DropReason::Decoder, Timestamp::now());
                    continue;
                }
                _ = stream.mark(frame.token, Step::DecodeEnd, Timestamp::now());
            }
            _ = stream.played_out(frame.token, frame.playout_time.max(Timestamp::now()));
        }
        Ok(())
    }

    fn play_video(
        &self,
        receiver: &Receiver,
        stream: &ReceiveStream,
        offer: &StreamOffer,
    ) -> Result<(), Error> {
        let decoder = self.decodes(offer).then(h264::Decoder::new).transpose()?;
        let size = offer.resolutions.first().copied();
        let display = Display::open(self.refresh_rate, self.window.clone(), size)?;
        stream.flow().describe(Timestamp::now(), display.info());
        let mut config = display.pacer_config();
        config.frame_interval =
            offer.frame_rate.filter(|_| !offer.variable_rate).map(FrameRate::interval);
        let presenter = Presenter::new(config, receiver.negotiated().playout_delay, stream)?.into();

        let video = &Video { player: self, stream, presenter };
        let (to_renderer, decoded) = mpsc::sync_channel(RENDER_QUEUE);
        thread::scope(|scope| {
            scope.spawn(move || video.decode(decoder, &to_renderer));
            let rendering = scope.spawn(move || video.render(&decoded));
            let shown = video.show(display, || rendering.is_finished());
            if !rendering.is_finished() {
                drop(receiver.close());
            }
            shown
        })
    }
}

impl fmt::Debug for Player {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Player").field("refresh_rate", &self.refresh_rate).finish_non_exhaustive()
    }
}

/// A frame on its way to the renderer. It has no picture where the stream is not decoded.
type Decoded = (PlannedFrame, Option<Picture>);

/// What the three threads of a video stream share.
struct Video<'a> {
    player: &'a Player,
    stream: &'a ReceiveStream,
    presenter: Mutex<Presenter<Option<Image>>>,
}

impl Video<'_> {
    fn decode(&self, mut decoder: Option<h264::Decoder>, renderer: &mpsc::SyncSender<Decoded>) {
        let (stream, mut stalls) = (self.stream, Stalls::of(Stage::Decode, &self.player.stalls));
        while let Some(frame) = stream.next_frame().wait() {
            let planned = self.presenter.lock().on_received(Timestamp::now(), &frame, stream);
            let (decoded, during) = timed(|| {
                stalls.sleep_if_due();
                decoder.as_mut().map(|decoder| decoder.decode(&frame.payload))
            });
            let picture = match decoded {
                None => None,
                Some(Ok(Some(picture))) => Some(picture),
                Some(no_picture) => {
                    if no_picture.is_err() {
                        stream.request_key_frame();
                    }
                    _ = stream.discard(frame.token, DropReason::Decoder, during.end);
                    continue;
                }
            };
            if let (Some(inspect), Some(picture)) = (&self.player.inspect, &picture) {
                inspect(frame.token.id(), picture);
            }
            let to_show = self.presenter.lock().on_decoded(planned, during, stream);
            if to_show.is_some_and(|frame| renderer.send((frame, picture)).is_err()) {
                break;
            }
        }
    }

    fn render(&self, decoded: &mpsc::Receiver<Decoded>) {
        let (mut stalls, mut next) = (Stalls::of(Stage::Render, &self.player.stalls), None);
        while let Some((frame, picture)) = next.or_else(|| decoded.recv().ok()) {
            next = decoded.try_recv().ok();
            let following = next.as_ref().map(|(frame, _)| frame);
            if self.presenter.lock().should_render(Timestamp::now(), &frame, following, self.stream)
            {
                let (image, during) = timed(|| {
                    stalls.sleep_if_due();
                    picture.as_ref().map(Picture::render)
                });
                self.presenter.lock().on_rendered(frame, image, during, self.stream);
            }
        }
    }

    /// Shows frames until there are no more, or the window is closed.
    fn show(&self, mut display: Display, all_rendered: impl Fn() -> bool) -> Result<(), Error> {
        while !(all_rendered() && self.presenter.lock().is_idle()) {
            let refresh = display.wait_for_latch();
            let (token, image) = self.presenter.lock().latch(refresh, self.stream)?.unzip();
            let Some(seen) = display.show(image.flatten())? else { break };
            if let Some(token) = token {
                _ = self.stream.played_out(token, seen);
            }
        }
        Ok(())
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Range<Timestamp>) {
    let (began, result) = (Timestamp::now(), work());
    (result, began..Timestamp::now())
}
