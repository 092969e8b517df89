//! When frames were offered and delivered, kept in the same way for every contestant.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use castflow_link::{Timer, Timestamp};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::trial::Workload;

/// How many frames a workload that runs flat out keeps under way.
const IN_FLIGHT: usize = 16;

/// What all sessions add up to, over the frames that were offered in the measured time.
#[derive(Debug)]
pub(crate) struct Tally {
    pub(crate) offered: u64,
    pub(crate) nanos: Histogram<u64>,
}

/// One session's frames.
#[derive(Debug)]
pub(crate) struct Log {
    payload: Bytes,
    interval: Option<Duration>,
    first: Timestamp,
    measured: Range<Timestamp>,
    room: Semaphore,
    /// The number of the oldest frame under way, and when each was offered.
    under_way: Mutex<(u64, VecDeque<Timestamp>)>,
    tally: Arc<Mutex<Tally>>,
}

pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are few enough")
}

impl Log {
    /// A log for each session, starting at `start` and spread evenly over one frame interval.
    pub(crate) fn for_all(
        workload: &Workload,
        start: Timestamp,
        measured: Range<Timestamp>,
    ) -> (Vec<Arc<Self>>, Arc<Mutex<Tally>>) {
        let tally = Arc::new(Mutex::new(Tally { offered: 0, nanos: histogram() }));
        let payload: Bytes = (0..workload.frame_bytes).map(|at| (at * 31 % 251) as u8).collect();
        let interval = workload.fps.map(|fps| Duration::from_secs_f64(1.0 / fps));
        let log = |session| Self {
            payload: payload.clone(),
            interval,
            first: start + interval.unwrap_or_default() * session / workload.sessions,
            measured: measured.clone(),
            room: Semaphore::new(IN_FLIGHT),
            under_way: Mutex::default(),
            tally: Arc::clone(&tally),
        };
        ((0..workload.sessions).map(log).map(Arc::new).collect(), tally)
    }

    /// Takes the frame with this `number` among those that were accepted.
    pub(crate) fn delivered(&self, number: u64, frame: &[u8]) {
        let now = Timestamp::now();
        let (oldest, offered) = &mut *self.under_way.lock();
        let passed = (number + 1 - std::mem::replace(oldest, number + 1)) as usize;
        let offered = offered.drain(..passed).next_back().expect("it was offered");
        if self.measured.contains(&offered) {
            self.tally.lock().nanos.record((now - offered).as_nanos() as u64).expect("it resizes");
            assert_eq!(frame.len(), self.payload.len());
        } else {
            assert!(frame == self.payload, "frame {number} is corrupt");
        }
        if self.interval.is_none() {
            self.room.add_permits(passed);
        }
    }
}

/// Offers a session's frames at the workload's rate.
#[derive(Debug)]
pub(crate) struct Source {
    log: Arc<Log>,
    timer: Timer,
    due: Timestamp,
}

impl Source {
    pub(crate) fn new(log: Arc<Log>) -> io::Result<Self> {
        Ok(Self { due: log.first, log, timer: Timer::new()? })
    }

    pub(crate) async fn next(&mut self) -> Option<Bytes> {
        let behind = self.is_behind()?;
        self.timer.sleep_until(self.due).await;
        if self.log.interval.is_none() {
            self.log.room.acquire().await.ok()?.forget();
        }
        self.offer(behind)
    }

    pub(crate) fn next_blocking(&mut self) -> Option<Bytes> {
        let behind = self.is_behind()?;
        self.due.sleep_until();
        self.offer(behind)
    }

    /// Whether the previous frame has held this one up, unless the time is over.
    fn is_behind(&self) -> Option<bool> {
        (self.due < self.log.measured.end)
            .then(|| self.log.interval.is_some() && Timestamp::now() > self.due)
    }

    /// A frame that was held up counts from when it was due, so that no stall is hidden.
    fn offer(&mut self, behind: bool) -> Option<Bytes> {
        let (payload, now) = (self.log.payload.clone(), Timestamp::now());
        let offered = if behind { self.due } else { now };
        self.due = self.log.interval.map_or(now, |interval| self.due + interval);
        self.log.tally.lock().offered += u64::from(self.log.measured.contains(&offered));
        self.log.under_way.lock().1.push_back(offered);
        Some(payload)
    }

    /// Says that the latest frame was not accepted. It stays offered, and so infinitely late.
    pub(crate) fn refused(&self) {
        self.log.under_way.lock().1.pop_back();
        self.log.room.add_permits(1);
    }
}
