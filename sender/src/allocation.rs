//! Divides the session's budget among its streams' encoders.

use castflow_wire::{Bitrate, RtpPacket};

use crate::path::Path;
use crate::stream::Stream;

/// The least that any encoder is asked for. Below it, pictures are skipped.
const LEAST_VIDEO: Bitrate = Bitrate::from_bps(50_000);
const LEAST_AUDIO: Bitrate = Bitrate::from_bps(16_000);

/// The most of the budget that sound takes from pictures.
const AUDIO_SHARE: f64 = 0.5;

/// Assumed where the OFFER gives no frame rate.
const USUAL_FRAME_RATE: f64 = 60.0;

/// What the encoder of `stream` should aim for. Sound is served first, and the streams of a kind
/// that are sending share in proportion to their offers. Headers, repairs and parity come out of each share.
pub(crate) fn target_bitrate(stream: &Stream, all: &[Stream], path: &Path) -> Bitrate {
    let of_kind = |video: bool| all.iter().filter(move |it| it.is_video() == video);
    let bps = |rate: Bitrate| rate.bps() as f64;
    let (available, least) = match stream.is_video() {
        true => {
            let sound = of_kind(false).map(|it| bps(it.load().0.unwrap_or(it.offered())));
            (bps(path.forecast.budget) - sound.sum::<f64>(), LEAST_VIDEO)
        }
        // A passing queue is the pictures' to drain.
        false if of_kind(true).next().is_some() => {
            (bps(path.forecast.steady) * AUDIO_SHARE, LEAST_AUDIO)
        }
        false => (bps(path.forecast.budget), LEAST_AUDIO),
    };
    let offered = bps(stream.offered());
    let is_sending =
        |it: &&Stream| std::ptr::eq(*it, stream) || it.load().0.is_none_or(|it| it.bps() > 0);
    let all_offered: f64 =
        of_kind(stream.is_video()).filter(is_sending).map(|it| bps(it.offered())).sum();
    let share = available * offered / all_offered;

    // Each frame has a header for every full packet, and on average half of one more.
    let header = (RtpPacket::MIN_HEADER + path.overhead) as f64;
    let frames = stream.config.offer.frame_rate.map_or(USUAL_FRAME_RATE, |rate| rate.hz());
    let repairs = 1.0 + stream.load().1;
    let media = share / repairs;
    let full = header / (path.datagram_size.get() + path.overhead) as f64;
    let headers = (8.0 * header * frames).max(full * media + 4.0 * header * frames);
    // Repairs of pictures count against the offer too, which may be the receiver's limit.
    let most = if stream.is_video() { offered / repairs } else { offered };
    Bitrate::from_bps((media - headers).min(most) as u64).max(least.min(stream.offered()))
}
