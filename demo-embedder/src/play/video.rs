//! Three threads in a row: one decodes, one renders, and the caller's is the display.

use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use castflow_link::Timestamp;
use castflow_receiver::{DropReason, Pacer, Plan, ReceiveStream, Receiver, Step, Token, Work};
use castflow_wire::{PlayoutDelay, StreamOffer};
use openh264::decoder::Decoder;
use parking_lot::Mutex;

use super::display::{Display, Rendered};
use crate::stall::Stalls;
use crate::{Error, Picture, Player, Stage};

/// How many pictures may wait for the renderer. Any more wait in the receiver, still encoded.
const RENDER_QUEUE: usize = 8;

/// Every frame that is taken early is held as a whole picture, so the head start is short.
const MAX_HEAD_START: Duration = Duration::from_millis(100);

/// A frame on its way to the renderer.
struct Decoded {
    token: Token,
    plan: Plan,
    /// Absent where the stream is not decoded.
    picture: Option<Picture>,
    took: Duration,
}

/// What the stages have in common.
struct Pipeline<'a> {
    player: &'a Player,
    stream: &'a ReceiveStream,
    pacer: Mutex<Pacer>,
    /// How much sooner than the pacer asks to take frames.
    head_start: Duration,
}

pub(super) fn play(
    player: &Player,
    receiver: &Receiver,
    stream: &ReceiveStream,
    offer: &StreamOffer,
    delay: PlayoutDelay,
) -> Result<(), Error> {
    let decoder = player.decodes(offer).then(Decoder::new).transpose()?;
    let display = Display::open(player, offer)?;
    let mut pacer = Pacer::new(display.pacer_config())?;
    pacer.set_frame_interval(
        offer.frame_rate.filter(|_| !offer.variable_rate).map(|it| it.interval()),
    );
    // A fixed delay is spent anyway, and some of it is better spent on guarding against a slow frame.
    let head_start = match delay {
        PlayoutDelay::Fixed(delay) => MAX_HEAD_START.min(delay / 3),
        PlayoutDelay::Auto | PlayoutDelay::Lowest => Duration::ZERO,
    };
    stream.set_lead(pacer.lead() + head_start);
    stream.flow().describe(Timestamp::now(), display.info());

    let pipeline = &Pipeline { player, stream, pacer: Mutex::new(pacer), head_start };
    let (to_renderer, decoded) = mpsc::sync_channel(RENDER_QUEUE);
    let (to_display, rendered) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || pipeline.decode(decoder, &to_renderer));
        scope.spawn(move || pipeline.render(decoded, &to_display));
        let outcome = display.run(rendered, &pipeline.pacer, stream);
        if !matches!(outcome, Ok(ControlFlow::Continue(()))) {
            receiver.close();
        }
        outcome.map(drop)
    })
}

impl Pipeline<'_> {
    fn decode(&self, mut decoder: Option<Decoder>, renderer: &mpsc::SyncSender<Decoded>) {
        let mut stalls = Stalls::of(Stage::Decode, &self.player.stalls);
        while let Some(frame) = self.stream.next_frame_blocking() {
            let (token, received) = (frame.token, Timestamp::now());
            _ = self.stream.mark(token, Step::Received, received);
            let plan = self.pacer.lock().plan(received, frame.playout_time);
            _ = self.stream.aim(token, plan.refresh);

            let (decoded, took) = self.timed(token, [Step::DecodeBegin, Step::DecodeEnd], || {
                stalls.suffer();
                let decoded = decoder.as_mut().map(|decoder| decoder.decode(&frame.payload));
                decoded.map(|result| result.map(|picture| picture.as_ref().map(Picture::copy_of)))
            });
            let picture = match decoded {
                None => None,
                Some(Ok(Some(picture))) => Some(picture),
                Some(no_picture) => {
                    if no_picture.is_err() {
                        self.stream.request_key_frame();
                    }
                    self.discard(token, DropReason::Decoder);
                    continue;
                }
            };
            if let (Some(inspect), Some(picture)) = (&self.player.inspect, &picture) {
                inspect(token.id(), picture);
            }
            // Even a frame that is not to be shown had to be decoded, for those that refer to it.
            if !plan.show {
                self.discard(token, DropReason::Discarded);
            } else if renderer.send(Decoded { token, plan, picture, took }).is_err() {
                break;
            }
        }
    }

    fn render(&self, decoded: mpsc::Receiver<Decoded>, display: &mpsc::Sender<Rendered>) {
        let mut stalls = Stalls::of(Stage::Render, &self.player.stalls);
        for Decoded { token, plan, picture, took: decode } in decoded {
            let (image, render) = self.timed(token, [Step::RenderBegin, Step::RenderEnd], || {
                stalls.suffer();
                picture.as_ref().map(Picture::render)
            });
            let at = Timestamp::now();
            if display.send(Rendered { token, plan, image, at }).is_err() {
                break;
            }
            let mut pacer = self.pacer.lock();
            pacer.on_work(at, Work { decode, render });
            self.stream.set_lead(pacer.lead() + self.head_start);
        }
    }

    /// Does `work` between two marks, and says how long it took.
    fn timed<T>(
        &self,
        token: Token,
        [begin, end]: [Step; 2],
        work: impl FnOnce() -> T,
    ) -> (T, Duration) {
        let (began, result, ended) = (Timestamp::now(), work(), Timestamp::now());
        _ = self.stream.mark(token, begin, began);
        _ = self.stream.mark(token, end, ended);
        (result, ended - began)
    }

    fn discard(&self, token: Token, reason: DropReason) {
        _ = self.stream.discard(token, reason, Timestamp::now());
    }
}
