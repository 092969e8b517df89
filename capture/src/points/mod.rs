//! Several captures as one. A point of capture is a host, or a place between the two ends.

mod join;
mod survey;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};

use castflow_wire::Ssrc;

use self::join::Join;
use self::survey::{Point, Survey};
use crate::reading::Reading;
use crate::streams::{Found, Sink};
use crate::{CaptureError, FileError, Summary, file};

/// Each has a thread and its buffers.
const MAX_POINTS: usize = 64;

/// How many frames a point's thread may be ahead.
const READ_AHEAD: usize = 256;

impl Sink for SyncSender<Found> {
    fn take(&mut self, found: Found) -> io::Result<()> {
        self.send(found).or(Err(io::ErrorKind::BrokenPipe.into()))
    }
}

fn in_file(path: &Path) -> impl Fn(CaptureError) -> FileError {
    move |source| FileError { path: path.into(), source }
}

/// Gives `sink` the frames of all the captures, each once.
pub(crate) fn read(paths: &[impl AsRef<Path>], sink: &mut impl Sink) -> Result<Summary, FileError> {
    let surveys = paths.iter().map(|it| Survey::of(it.as_ref()).map_err(in_file(it.as_ref())));
    let points = Point::group(surveys.collect::<Result<_, _>>()?);
    if let Some(point) = points.get(MAX_POINTS) {
        return Err(in_file(&point.0[0].path)(CaptureError::TooManyPoints(MAX_POINTS)));
    }
    if let [point] = &points[..] {
        return read_point(point, sink);
    }
    std::thread::scope(|scope| {
        let mut all: Box<dyn Iterator<Item = Found>> = Box::new(std::iter::empty());
        let mut threads = Vec::new();
        for (place, point) in points.iter().enumerate() {
            let (mut sender, found) = mpsc::sync_channel(READ_AHEAD);
            let shared: BTreeSet<_> =
                points[..place].iter().flat_map(|it| it.shared(point)).collect();
            all = Box::new(Join::new([all, Box::new(found.into_iter())], &shared));
            threads.push((scope.spawn(move || read_point(point, &mut sender)), shared));
        }
        let taken = all.try_for_each(|found| sink.take(found));
        drop(all);
        taken.map_err(|error| in_file(paths[0].as_ref())(error.into()))?;
        let mut summary = Summary::default();
        for (thread, shared) in threads {
            let more = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            add(&mut summary, more?, &shared);
        }
        Ok(summary)
    })
}

fn read_point(Point(files): &Point, sink: &mut impl Sink) -> Result<Summary, FileError> {
    let mut reading = Reading::new(sink);
    for Survey { path, .. } in files.iter().filter(|it| !it.is_empty) {
        let file = file::open(path).map_err(CaptureError::from);
        file.and_then(|file| reading.read(file)).map_err(in_file(path))?;
    }
    reading.finish().map_err(in_file(&files[0].path))
}

/// Adds the summary of a point upstream of those so far, which saw the streams `shared` too.
fn add(summary: &mut Summary, more: Summary, shared: &BTreeSet<Ssrc>) {
    for stream in more.streams {
        match summary
            .streams
            .iter_mut()
            .find(|it| it.ssrc == stream.ssrc && shared.contains(&it.ssrc))
        {
            Some(known) => known.add_upstream(&stream),
            None => summary.streams.push(stream),
        }
    }
    summary.cut_short |= more.cut_short;
    summary.crowded |= more.crowded;
    summary.lacks_later_fragments |= more.lacks_later_fragments;
    summary.clock_steps.extend(more.clock_steps);
}
