//! The sending half: capture, encode, enqueue.

use std::ops::RangeInclusive;
use std::sync::mpsc::{self, TrySendError};
use std::thread;
use std::time::Duration;

use castflow_link::Timestamp;
use castflow_sender::{Dependency, Frame, Refusal, SendStream, Sender};
use castflow_wire::{Negotiated, PlayoutDelay};
use parking_lot::Mutex;

use crate::source::{Frames, Raw, Running};
use crate::stall::Stalls;
use crate::threads::{join, on_a_thread};
use crate::{Error, Source, Stage, Stall, Stop, h264, opus};

/// How many pictures may wait for the encoder: the least, or as many as a fixed playout delay has
/// time for. Any more are skipped, as a camera's would be.
const ENCODER_QUEUE: RangeInclusive<usize> = 8..=60;

/// A source that falls further behind than this goes on from where it is, and does not catch up.
const MAX_LAG: Duration = Duration::from_millis(250);

/// Streams `source` in real time until it ends, or until `end` comes, and then flushes the sender.
pub(crate) async fn until(
    end: impl Future,
    source: Source,
    sender: &Sender,
    session: &Negotiated,
    stalls: &[Stall],
) -> Result<(), Error> {
    let (stop, its) = (source.stop(), (sender.clone(), session.clone(), stalls.to_vec()));
    let work = move || send(source, &its.0, &its.1, &its.2);
    let sent = on_a_thread(work, async {
        end.await;
        stop.request();
    })
    .await;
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
    let in_time = match session.playout_delay {
        PlayoutDelay::Fixed(delay) => delay.div_duration_f64(frame_rate.interval()) as usize,
        PlayoutDelay::Auto | PlayoutDelay::Lowest => 0,
    };
    let schedule = &Schedule::start(length, stop);
    thread::scope(|scope| {
        let audio = sender
            .audio()
            .zip(audio)
            .map(|(stream, sounds)| scope.spawn(move || send_audio(sounds, schedule, &stream)));
        let video = sender.video().map(|stream| {
            let (queue, waiting) =
                mpsc::sync_channel(in_time.clamp(*ENCODER_QUEUE.start(), *ENCODER_QUEUE.end()));
            let (encoder, for_encoder) = (h264::Encoder::new(frame_rate), stream.clone());
            let encoding = scope.spawn(move || encode(waiting, encoder, &for_encoder, stalls));
            let positions = (0..).map(|index| frame_rate.time_of(index));
            capture(video, positions, schedule, queue, &stream, stalls).and(join(encoding))
        });
        let video = video.unwrap_or(Ok(())).inspect_err(|_| schedule.stop.request());
        video.and(audio.map_or(Ok(()), join))
    })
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
    positions: impl Iterator<Item = Duration>,
    schedule: &Schedule,
    encoder: mpsc::SyncSender<Captured>,
    stream: &SendStream,
    stalls: &[Stall],
) -> Result<(), Error> {
    let (mut stalls, mut skipped) = (Stalls::of(Stage::Capture, stalls), Vec::new());
    for began in positions.map_while(|position| schedule.wait_for(position)) {
        let Some(raw) = frames.next().transpose()? else { break };
        stalls.suffer();
        skipped = match encoder.try_send(Captured { raw, began, ended: Timestamp::now(), skipped })
        {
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

/// Stands in for the clock of a camera and a microphone, and so keeps the two in step.
struct Schedule {
    start: Timestamp,
    /// How far it has been put back, for a source that fell behind.
    slip: Mutex<Duration>,
    length: Duration,
    stop: Stop,
}

impl Schedule {
    fn start(length: Option<Duration>, stop: Stop) -> Self {
        let length = length.unwrap_or(Duration::MAX);
        Self { start: Timestamp::now(), slip: Mutex::default(), length, stop }
    }

    /// Waits until the frame at `position` is due, and returns that time, unless all is over.
    fn wait_for(&self, position: Duration) -> Option<Timestamp> {
        if position >= self.length || self.stop.is_requested() {
            return None;
        }
        let due = {
            let mut slip = self.slip.lock();
            let lag = Timestamp::now() - (self.start + *slip + position);
            if lag > MAX_LAG {
                *slip += lag;
            }
            self.start + *slip + position
        };
        due.sleep_until();
        Some(due)
    }
}
