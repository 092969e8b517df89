//! Runs one contestant over one path, in virtual time.

use std::time::Duration;

use crate::link::Link;
use crate::paths::Path;
use crate::source::{Encoded, Encoder, Source};

/// A race goes on this long past the path's length, so that its last frames can arrive.
pub const RUN_OUT: Duration = Duration::from_secs(5);

/// A frame that reached the far end.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub frame: Encoded,
    pub at: Duration,
}

/// Both ends of a video stream. Times count from the start of the race.
pub trait Transport {
    /// What the encoder should aim for. Asked at each capture.
    fn target_bps(&mut self, now: Duration) -> f64;

    fn needs_key_frame(&self) -> bool;

    /// Whether to encode a picture, which will be, or follow, a `key` frame. If not, it is skipped.
    fn has_room(&mut self, now: Duration, key: bool) -> bool;

    /// Notes a picture that was never encoded.
    fn skip(&mut self, _now: Duration, _captured: Duration) {}

    fn send(&mut self, now: Duration, frame: Encoded);

    /// Sends a frame of sound, which takes its share of the path and is not scored.
    fn send_sound(&mut self, _now: Duration, _captured: Duration) {}

    /// Gives each end the datagrams that have arrived.
    fn receive(&mut self, now: Duration, out: &mut Link, back: &mut Link);

    /// Lets each end do what is due.
    fn transmit(&mut self, now: Duration, out: &mut Link, back: &mut Link);

    fn deadline(&mut self) -> Option<Duration>;

    /// Ends the stream. Returns the frames that were delivered, in order.
    fn finish(self, now: Duration) -> Vec<Delivery>;
}

/// Streams over a fresh copy of `path` until `end`.
pub fn run(
    mut transport: impl Transport,
    path: &Path,
    encoder: Encoder,
    end: Duration,
) -> Vec<Delivery> {
    let (mut out, mut back) = (path.out.clone(), path.back.clone());
    let (mut source, mut now) = (Source::new(encoder), Duration::ZERO);
    while now < end {
        transport.receive(now, &mut out, &mut back);
        source.advance(now, &mut transport);
        transport.transmit(now, &mut out, &mut back);
        let timers = [out.next_arrival(), back.next_arrival(), transport.deadline()];
        let next = timers.into_iter().flatten().fold(source.deadline(now), Duration::min);
        now = next.max(now + Duration::from_micros(1));
    }
    transport.finish(now)
}
