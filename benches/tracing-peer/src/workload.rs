//! A million events, offered at a million a second: frames of ten steps, each with its own clock
//! reading, a flow, and the numbers of its stream and frame.

use std::fs::File;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tracing_flow::{Record, Timestamp, read_trace};

const STEPS: u64 = 10;
const EVENTS: u64 = 1_000_000;

/// A thread emits this many frames at once, and then sleeps until the next are due.
const BURST: u64 = 500;

/// A tracing library under test.
pub trait Tracer: Sized {
    type Stream: Send;

    /// Opens a stream. This works before [`start`](Self::start) too.
    fn stream(index: u64) -> Self::Stream;

    /// Starts to record, for `path`.
    fn start(path: &Path) -> Result<Self>;

    /// Emits a frame's ten steps, asking `now` for the time of each.
    fn frame(stream: &Self::Stream, id: u64, now: impl Fn() -> Timestamp);

    /// Completes the file.
    fn finish(self) -> Result<()>;
}

/// One run's figures. All but `lost` are per event, and times are CPU time.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub emitting_ns: f64,
    pub process_ns: f64,
    pub unheard_ns: f64,
    pub bytes: f64,
    pub lost: u64,
}

/// The CPU time that `work` takes on `clock`, in nanoseconds, and what it returns.
fn timed<T>(clock: ClockId, work: impl FnOnce() -> T) -> (f64, T) {
    let (before, result) = (clock_gettime(clock), work());
    let spent = clock_gettime(clock) - before;
    (spent.tv_sec as f64 * 1e9 + spent.tv_nsec as f64, result)
}

pub fn run<T: Tracer>(threads: u64) -> Result<Run> {
    let unheard = T::stream(0);
    let (unheard_ns, ()) = timed(ClockId::ThreadCPUTime, || {
        (0..EVENTS / STEPS).for_each(|id| T::frame(&unheard, black_box(id), Timestamp::default));
    });

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("trace.pftrace");
    let tracer = T::start(&path)?;
    let (process_ns, emitting_ns) = timed(ClockId::ProcessCPUTime, || {
        let emitting_ns: f64 = std::thread::scope(|scope| {
            let spawn = |index| scope.spawn(move || emit::<T>(index, threads));
            let emitters: Vec<_> = (0..threads).map(spawn).collect();
            emitters.into_iter().map(|it| it.join().expect("an emitter panicked")).sum()
        });
        tracer.finish().map(|()| emitting_ns)
    });

    let mut kept = 0;
    read_trace(File::open(&path)?, &mut |record: &Record| {
        if let Record::Frame(frame) = record {
            kept += frame.marks.len() as u64;
        }
    })?;
    let each = |total: f64| total / EVENTS as f64;
    Ok(Run {
        emitting_ns: each(emitting_ns?),
        process_ns: each(process_ns),
        unheard_ns: each(unheard_ns),
        bytes: each(path.metadata()?.len() as f64),
        lost: EVENTS - kept,
    })
}

/// Emits one thread's share, and returns the CPU time that took.
fn emit<T: Tracer>(index: u64, threads: u64) -> f64 {
    let (stream, start) = (T::stream(index), Instant::now());
    let bursts = (0..EVENTS / STEPS / threads).step_by(BURST as usize).map(|first| {
        let due = start + Duration::from_micros(first * STEPS * threads);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let burst = || (first..first + BURST).for_each(|id| T::frame(&stream, id, Timestamp::now));
        timed(ClockId::ThreadCPUTime, burst).0
    });
    bursts.sum()
}
