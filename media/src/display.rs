use std::time::Duration;

use castflow::flow::{PlayoutTimes, StreamInfo};
use castflow::{FrameRate, PacerConfig, Resolution, Timestamp};

use crate::window::Window;
use crate::{Error, Image, Title};

/// How long before a refresh its frame is taken: by a compositor, and to be copied to a window.
const LATCH: Duration = Duration::from_millis(1);
const WINDOW_LATCH: Duration = Duration::from_millis(5);

/// A display whose refreshes are reckoned from its rate. A real one would report them.
#[derive(Debug)]
pub struct Display {
    rate: FrameRate,
    first_refresh: Timestamp,
    /// How many refreshes have gone before the next.
    refreshes: u64,
    window: Option<Window>,
}

impl Display {
    /// A display that refreshes at `rate`. With a `title` it has a window, for pictures of `size`.
    pub fn open(
        rate: FrameRate,
        title: Option<Title>,
        size: Option<Resolution>,
    ) -> Result<Self, Error> {
        let window = title.map(|title| Window::open(title, size)).transpose()?;
        Ok(Self { rate, first_refresh: Timestamp::now(), refreshes: 0, window })
    }

    /// What a pacer should know of it.
    pub fn pacer_config(&self) -> PacerConfig {
        PacerConfig { latch: self.latch(), ..PacerConfig::new(self.rate) }
    }

    /// What the trace should know of it.
    pub fn info(&self) -> StreamInfo {
        StreamInfo {
            refresh_period: Some(self.rate.interval()),
            playout_times: Some(PlayoutTimes::Estimated),
            ..StreamInfo::default()
        }
    }

    /// Sleeps until the frame for the next refresh is taken, and returns that refresh. No refresh is
    /// passed over however late the thread wakes: hardware does not wait for a scheduler either.
    pub fn wait_for_latch(&self) -> Timestamp {
        (self.next_refresh() - self.latch()).sleep_until();
        self.next_refresh()
    }

    /// Shows `image`, or the last one again, and returns the refresh at which it is seen. Returns
    /// `None` once the user has closed the window.
    pub fn show(&mut self, image: Option<Image>) -> Result<Option<Timestamp>, Error> {
        if let Some(window) = &mut self.window {
            if window.show(image)?.is_break() {
                return Ok(None);
            }
            // A real picture cannot be seen before it has been copied.
            while self.next_refresh() < Timestamp::now() {
                self.refreshes += 1;
            }
        }
        let seen = self.next_refresh();
        self.refreshes += 1;
        Ok(Some(seen))
    }

    fn next_refresh(&self) -> Timestamp {
        self.first_refresh + self.rate.time_of(self.refreshes)
    }

    fn latch(&self) -> Duration {
        if self.window.is_some() { WINDOW_LATCH } else { LATCH }
    }
}
