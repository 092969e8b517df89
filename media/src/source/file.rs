//! A file or a pipe as a source.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use castflow::{Interrupt, Resolution};

use super::{Frames, ffmpeg, y4m};
use crate::Error;
use crate::opus::Sound;

/// Enough to ride out a slow disk, or a decoder's work on a key frame.
const READ_AHEAD: usize = 16;

/// How often a wait for a silent pipe looks whether to stop.
const STOP_POLL: Duration = Duration::from_millis(500);

/// The pictures of `path`, and its sound if it has any. `-` is standard input.
pub(super) fn open(
    path: &Path,
    size: Option<Resolution>,
    stop: &Interrupt,
) -> io::Result<(y4m::Reader, Option<Frames<Sound>>)> {
    let is_stdin = path == Path::new("-");
    let mut input: Box<dyn BufRead + Send> = match is_stdin {
        true => Box::new(BufReader::new(io::stdin())),
        false => Box::new(BufReader::new(File::open(path)?)),
    };
    let mut start = Vec::new();
    input.by_ref().take(y4m::MAGIC.len() as u64).read_to_end(&mut start)?;
    if start == y4m::MAGIC {
        return Ok((y4m::Reader::new(Cursor::new(start).chain(input))?, None));
    } else if start.is_empty() {
        return Err(io::Error::other("it is empty"));
    } else if is_stdin || !path.is_file() {
        return Err(io::Error::other(
            "a pipe must carry Y4M, as `ffmpeg -f yuv4mpegpipe -` writes",
        ));
    }
    let (video, mut audio) = (ffmpeg::video(path, size)?, ffmpeg::audio(path)?.peekable());
    let pictures = y4m::Reader::new(BufReader::new(video))?;
    let has_sound = matches!(audio.peek(), Some(Ok(_)));
    Ok((pictures, has_sound.then(|| read_ahead(path, audio, stop))))
}

/// Reads `frames` on a thread of their own, so that capture seldom waits, and can always stop.
pub(super) fn read_ahead<T: Send + 'static>(
    path: &Path,
    mut frames: impl Iterator<Item = io::Result<T>> + Send + 'static,
    stop: &Interrupt,
) -> Frames<T> {
    let (queue, ready) = mpsc::sync_channel(READ_AHEAD);
    std::thread::spawn(move || frames.try_for_each(|frame| queue.send(frame)));
    let (path, stop) = (path.to_owned(), stop.clone());
    Box::new(std::iter::from_fn(move || {
        loop {
            match ready.recv_timeout(STOP_POLL) {
                Ok(frame) => return Some(frame.map_err(|error| unreadable(&path, &error))),
                Err(RecvTimeoutError::Timeout) if !stop.is_raised() => {}
                Err(_) => return None,
            }
        }
    }))
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::Input { path: path.into(), reason: error.to_string() }
}
