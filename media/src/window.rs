use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use castflow::Resolution;
use castflow::Timestamp;
use minifb::{Key, ScaleMode, WindowOptions};

use crate::Error;
use crate::picture::Image;

/// Often enough to be live, and seldom enough to be read.
const TITLE_INTERVAL: Duration = Duration::from_millis(500);

/// The most that a window opens at. The picture is scaled to fit.
const LARGEST: Resolution = Resolution { width: 1280, height: 720 };

/// Says what a window's title should be now.
pub type Title = Arc<dyn Fn() -> String + Send + Sync>;

pub(crate) struct Window {
    window: minifb::Window,
    title: Title,
    titled: Timestamp,
}

impl Window {
    pub(crate) fn open(title: Title, size: Option<Resolution>) -> Result<Self, Error> {
        let Resolution { width, height } = size.unwrap_or(LARGEST);
        let [width, height] = [width.clamp(160, LARGEST.width), height.clamp(90, LARGEST.height)];
        let scale_mode = ScaleMode::AspectRatioStretch;
        let options = WindowOptions { resize: true, scale_mode, ..WindowOptions::default() };
        let mut window = minifb::Window::new(&title(), width as usize, height as usize, options)
            .map_err(failed)?;
        // The display sets the pace.
        window.set_target_fps(0);
        Ok(Self { window, title, titled: Timestamp::now() })
    }

    /// Shows `image`, or the last one again. Breaks off once the user has had enough.
    pub(crate) fn show(&mut self, image: Option<Image>) -> Result<ControlFlow<()>, Error> {
        if Timestamp::now() - self.titled >= TITLE_INTERVAL {
            self.window.set_title(&(self.title)());
            self.titled = Timestamp::now();
        }
        match image {
            Some(it) => {
                self.window.update_with_buffer(&it.pixels, it.width, it.height).map_err(failed)?
            }
            None => self.window.update(),
        }
        let goes_on = self.window.is_open() && !self.window.is_key_down(Key::Escape);
        Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }
}

impl std::fmt::Debug for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Window").finish_non_exhaustive()
    }
}

/// Only the `Debug` of minifb's errors holds their cause.
fn failed(error: minifb::Error) -> Error {
    Error::Window(format!("{error:?}"))
}
