//! The sending half: capture, encode, enqueue.

use std::sync::mpsc::{self, TrySendError};
use std::thread;

use castflow_link::Timestamp;
use castflow_sender::{Dependency, Frame, Refusal, SendStream, Sender};
use castflow_wire::{FrameRate, Negotiated, PlayoutDelay};

use crate::schedule::Schedule;
use crate::source::{Frames, Raw, Running};
use crate::stall::Stalls;
use crate::threads::{join, on_a_thread};
use crate::{Error, Source, Stage, Stall, h264, opus};

/// How many pictures may wait for the encoder. Any more are skipped, as a camera's would be.
const ENCODER_QUEUE: usize = 8;

/// More may wait if a fixed playout delay has time for them, up to this many.
const LONGEST_ENCODER_QUEUE: usize = 60;

/// Streams `source` in real time until it ends, or until `end` comes, and then flushes the sender.
pub(crate) async fn until(
    end: impl Future,
    source: Source,
    sender: &Sender,
    session: &Negotiated,
    stalls: &[Stall],
) -> Result<(), Error> {
    let stop = source.stop();
    let work = {
        let (sender, session, stalls) = (sender.clone(), session.clone(), stalls.to_vec());
        move || send(source, &sender, &session, &stalls)
    };
    let sent = on_a_thread(work, end, || stop.request()).await;
    sender.flush().await;
    match sent {
        Err(Error::Refused(Refusal::Closed)) => Ok(()),
        other => other,
    }
}

/// One thread captures pictures, one encodes them, and one does both for sound.
fn send(
    source: Source,
    sender: &Sender,
    session: &Negotiated,
    stalls: &[Stall],
) -> Result<(), Error> {
    let (length, stop) = (source.length(), source.stop());
    let Running { video, audio, frame_rate } = source.start(session)?;
    let schedule = &Schedule::start(length, stop.clone());
    thread::scope(|scope| {
        let mut threads = Vec::new();
        if let Some((stream, sounds)) = sender.audio().zip(audio) {
            threads.push(scope.spawn(move || send_audio(sounds, schedule, &stream)));
        }
        if let Some(stream) = sender.video() {
            let (queue, waiting) = mpsc::sync_channel(encoder_queue(session, frame_rate));
            let its = stream.clone();
            threads.push(scope.spawn(move || encode(waiting, frame_rate, &its, stalls)));
            let captured = capture(video, frame_rate, schedule, queue, &stream, stalls);
            captured.inspect_err(|_| stop.request())?;
        }
        // The encoder comes first, so that its failure stops the sound.
        threads.into_iter().rev().try_for_each(join).inspect_err(|_| stop.request())
    })
}

fn encoder_queue(session: &Negotiated, frame_rate: FrameRate) -> usize {
    let PlayoutDelay::Fixed(delay) = session.playout_delay else { return ENCODER_QUEUE };
    let in_time = delay.div_duration_f64(frame_rate.interval()) as usize;
    in_time.clamp(ENCODER_QUEUE, LONGEST_ENCODER_QUEUE)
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
        stalls.suffer();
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
    frame_rate: FrameRate,
    stream: &SendStream,
    stalls: &[Stall],
) -> Result<(), Error> {
    let (mut encoder, mut stalls) =
        (h264::Encoder::new(frame_rate), Stalls::of(Stage::Encode, stalls));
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
        stalls.suffer();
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
        let frame = Frame::key(encoder.encode(&sound)?, began).media_time(began - schedule.start);
        admitted(stream.try_enqueue(frame.capture_ended(ended)))?;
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
