use std::ops::ControlFlow;
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use castflow_link::Timestamp;
use castflow_receiver::{DropReason, Pacer, PacerConfig, Plan, PresentQueue, ReceiveStream, Token};
use castflow_wire::{FrameRate, StreamOffer};
use parking_lot::Mutex;
use tracing_flow::{PlayoutTimes, StreamInfo};

use super::window::Window;
use crate::picture::Image;
use crate::{Error, Player};

/// How long before a refresh its frame is taken: by a compositor, and to be copied to a window.
const LATCH: Duration = Duration::from_millis(1);
const WINDOW_LATCH: Duration = Duration::from_millis(5);

/// A frame that is ready to be shown.
pub(super) struct Rendered {
    pub(super) token: Token,
    pub(super) plan: Plan,
    pub(super) image: Option<Image>,
    pub(super) at: Timestamp,
}

/// A display whose refreshes are reckoned from its rate. A real one would report them.
pub(super) struct Display {
    rate: FrameRate,
    latch: Duration,
    first_refresh: Timestamp,
    window: Option<Window>,
}

impl Display {
    pub(super) fn open(player: &Player, offer: &StreamOffer) -> Result<Self, Error> {
        let size = offer.resolutions.first().copied();
        let window = player.window.clone().map(|title| Window::open(title, size)).transpose()?;
        let latch = if window.is_some() { WINDOW_LATCH } else { LATCH };
        Ok(Self { rate: player.refresh_rate, latch, first_refresh: Timestamp::now(), window })
    }

    pub(super) fn pacer_config(&self) -> PacerConfig {
        PacerConfig { latch: self.latch, ..PacerConfig::new(self.rate) }
    }

    /// What the trace should know of it.
    pub(super) fn info(&self) -> StreamInfo {
        StreamInfo {
            refresh_period: Some(self.rate.interval()),
            playout_times: Some(PlayoutTimes::Estimated),
            ..StreamInfo::default()
        }
    }

    /// Shows frames until there are no more, or breaks off because the window was closed.
    ///
    /// A frame makes a refresh if it was rendered before the latch, however late this thread
    /// wakes to see that. Hardware does not wait for a scheduler either.
    pub(super) fn run(
        mut self,
        rendered: mpsc::Receiver<Rendered>,
        pacer: &Mutex<Pacer>,
        stream: &ReceiveStream,
    ) -> Result<ControlFlow<()>, Error> {
        let (mut queue, mut next, mut number) = (PresentQueue::default(), rendered.try_recv(), 0);
        while !(queue.is_empty() && matches!(next, Err(TryRecvError::Disconnected))) {
            let refresh = self.refresh(number);
            let latch = refresh - self.latch;
            latch.sleep_until();
            pacer.lock().on_refresh(refresh)?;
            next = loop {
                match next.or_else(|_| rendered.try_recv()) {
                    Ok(frame) if frame.at <= latch => {
                        queue.push(&frame.plan, (frame.token, frame.image))
                    }
                    later => break later,
                }
                next = rendered.try_recv();
            };
            let superseded = |(token, _)| _ = stream.discard(token, DropReason::Superseded, latch);
            let (token, image) = queue.latch(refresh, superseded).unzip();
            if let Some(window) = &mut self.window {
                if window.show(image.flatten())?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                // A real picture cannot be seen before it has been copied.
                while self.refresh(number) < Timestamp::now() {
                    number += 1;
                }
            }
            if let Some(token) = token {
                _ = stream.played_out(token, self.refresh(number));
            }
            number += 1;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn refresh(&self, number: u64) -> Timestamp {
        self.first_refresh + self.rate.time_of(number)
    }
}
