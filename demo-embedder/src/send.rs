//! The sending half: capture, encode, enqueue.

use std::sync::mpsc::{self, TrySendError};
use std::thread;

use castflow::{
    Dependency, Frame, FrameRate, Negotiated, Peer, PlayoutDelay, Refusal, SendStream, Sender,
    Timestamp, Wait,
};
use castflow_media::{Frames, Raw, Running, Schedule, Stalls, h264, opus};

use crate::{Error, Source, Stage, Stall, join};

/// How many pictures may wait for the encoder. Any more are skipped, as a camera's would be.
const ENCODER_QUEUE: usize = 8;

/// More may wait if a fixed playout delay has time for them, up to this many.
const LONGEST_ENCODER_QUEUE: usize = 60;

/// Streams `source` in real time, until it ends or is stopped, or `sender` has no receiver left.
///
/// One thread captures pictures, one encodes them, and one does both for sound.
pub fn send(source: Source, sender: &Sender, stalls: &[Stall]) -> Result<(), Error> {
    let sessions: Vec<_> = sender.peers().iter().map(Peer::negotiated).collect();
    let stop = source.stop();
    let Running { video, audio, size, frame_rate, bitrate, schedule, .. } =
        source.start(&sessions)?;
    let encoder = h264::Encoder::new(size, frame_rate, bitrate)?;
    let (queue, waiting) = mpsc::sync_channel(encoder_queue(&sessions, frame_rate));
    let pictures = sender.video().expect("every source has video");
    let stop_on_error = |outcome: Result<(), Error>| match outcome {
        // The stream's receivers have gone, or declined it.
        Ok(()) | Err(Error::Refused(Refusal::Closed)) => Ok(()),
        failed => failed.inspect_err(|_| stop.raise()),
    };
    thread::scope(|scope| {
        scope.spawn(|| sender.ended().wait_or(&stop).map(|()| stop.raise()));
        let encoding = scope.spawn(|| stop_on_error(encode(waiting, encoder, &pictures, stalls)));
        let sound = sender.audio().zip(audio).map(|(stream, sounds)| {
            let schedule = &schedule;
            scope.spawn(move || stop_on_error(send_audio(sounds, schedule, &stream)))
        });
        let captured =
            stop_on_error(capture(video, frame_rate, &schedule, queue, &pictures, stalls));
        let outcome = captured.and(join(encoding)).and(sound.map_or(Ok(()), join));
        stop.raise();
        outcome
    })
}

fn encoder_queue(sessions: &[Negotiated], frame_rate: FrameRate) -> usize {
    let in_time = sessions.iter().map(|session| match session.playout_delay {
        PlayoutDelay::Fixed(delay) => delay.div_duration_f64(frame_rate.interval()) as usize,
        PlayoutDelay::Auto | PlayoutDelay::Lowest => 0,
    });
    in_time.min().unwrap_or(0).clamp(ENCODER_QUEUE, LONGEST_ENCODER_QUEUE)
}

/// A video frame on its way to the encoder.
struct Captured {
    raw: Raw,
    began: Timestamp,
    ended: Timestamp,
    /// Those before it that found no room, so that the trace hears of all frames in order.
    skipped: Vec<Timestamp>,
}

fn capture(
    mut frames: Frames<Raw>,
    frame_rate: FrameRate,
    schedule: &Schedule,
    encoder: mpsc::SyncSender<Captured>,
    stream: &SendStream,
    stalls: &[Stall],
) -> Result<(), Error> {
    let (mut stalls, mut skipped) = (Stalls::of(Stage::Capture, stalls), Vec::new());
    for began in (0..).map_while(|index| schedule.wait_for(frame_rate.time_of(index))) {
        let Some(raw) = frames.next().transpose()? else { break };
        stalls.sleep_if_due();
        let frame = Captured { raw, began, ended: Timestamp::now(), skipped };
        skipped = match encoder.try_send(frame) {
            Ok(()) => Vec::new(),
            Err(TrySendError::Full(frame)) => [frame.skipped, vec![began]].concat(),
            Err(TrySendError::Disconnected(_)) => return Ok(()),
        };
    }
    skipped.into_iter().for_each(|began| stream.skip(began));
    Ok(())
}

fn encode(
    waiting: mpsc::Receiver<Captured>,
    mut encoder: h264::Encoder,
    stream: &SendStream,
    stalls: &[Stall],
) -> Result<(), Error> {
    let mut stalls = Stalls::of(Stage::Encode, stalls);
    for Captured { raw, began, ended, skipped } in waiting {
        skipped.into_iter().for_each(|began| stream.skip(began));
        let key = stream.needs_key_frame();
        let wanted = if key { Dependency::Key } else { Dependency::Previous };
        // A frame that the encoder never sees leaves its chain of references whole.
        if !admitted(stream.admission(wanted))? {
            stream.skip(began);
            continue;
        }
        let encode_began = Timestamp::now();
        stalls.sleep_if_due();
        let encoded = match raw {
            Raw::Opaque(payload) => Some((payload, wanted)),
            Raw::Picture(picture) => {
                encoder.encode(&picture, began, key, stream.target_bitrate())?
            }
        };
        let Some((payload, dependency)) = encoded else {
            stream.skip(began);
            continue;
        };
        let frame = Frame::new(payload, dependency, began);
        admitted(stream.try_enqueue(frame.capture_ended(ended).encode_began(encode_began)))?;
    }
    Ok(())
}

fn send_audio(
    mut sounds: Frames<opus::Sound>,
    schedule: &Schedule,
    stream: &SendStream,
) -> Result<(), Error> {
    let mut encoder = opus::Encoder::new()?;
    for began in (0..).map_while(|index| schedule.wait_for(opus::FRAME * index)) {
        let Some(sound) = sounds.next().transpose()? else { break };
        let ended = Timestamp::now();
        let frame = Frame::key(encoder.encode(&sound, stream.target_bitrate())?, began);
        let frame = frame.media_time(schedule.position_of(began)).capture_ended(ended);
        admitted(stream.try_enqueue(frame))?;
    }
    Ok(())
}

/// Tells the refusals that a live source rides out from those that end it.
fn admitted<T>(outcome: Result<T, Refusal>) -> Result<bool, Refusal> {
    match outcome {
        Ok(_) => Ok(true),
        // After a lost reference, the stream asks for a key frame.
        Err(refusal) if refusal.is_temporary() || refusal == Refusal::ReferenceLost => Ok(false),
        Err(refusal) => Err(refusal),
    }
}
