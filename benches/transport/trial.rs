//! One contestant on one workload, in this process.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use castflow_link::{Side, Timestamp};
use indexmap::IndexMap;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Handle};
use tracing_flow::{Record, Recorder, Step};
use tracing_subscriber::prelude::*;

use crate::contestants::{Contestant, Course};
use crate::log::{Log, histogram};
use crate::network::{Network, Relay};

/// Time for the contestant to connect, and then to find its pace.
const SET_UP: Duration = Duration::from_millis(400);
const WARM_UP: Duration = Duration::from_secs(1);

/// Time for the last frames to arrive.
const RUN_OUT: Duration = Duration::from_millis(600);

/// The queues inside castflow, as its own trace shows them.
const QUEUES: [(&str, Step, Step); 2] = [
    ("enqueue to sent", Step::Encode, Step::Sent),
    ("complete to consumed", Step::Complete, Step::Consumed),
];

/// What a trial measured, by name. What it could not measure is left out.
pub(crate) type Figures = IndexMap<String, f64>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) frame_bytes: usize,
    /// Without it, frames go as fast as they are delivered.
    pub(crate) fps: Option<f64>,
    pub(crate) sessions: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(crate) workload: Workload,
    pub(crate) contestant: Contestant,
    pub(crate) network: Network,
    pub(crate) seconds: u32,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {:?}", self.workload.name, self.contestant)
    }
}

/// A single-threaded runtime on a thread of its own, which ends with the process.
fn runtime(name: &str) -> anyhow::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// The process's CPU seconds, wake-ups and peak megabytes so far, and the bytes relayed.
fn usage(relay: Option<&Relay>) -> nix::Result<[f64; 4]> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let cpu = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
    let relayed = relay.map_or(0, |relay| relay.bytes.load(Ordering::Relaxed));
    Ok([
        cpu,
        usage.voluntary_context_switches() as f64,
        usage.max_rss() as f64 / 1e3,
        relayed as f64,
    ])
}

impl Trial {
    pub(crate) fn run(self) -> anyhow::Result<Figures> {
        let (start, seconds) = (Timestamp::now() + SET_UP, f64::from(self.seconds));
        let measured = start + WARM_UP..start + WARM_UP + Duration::from_secs(self.seconds.into());
        let queues = Arc::new(Mutex::new(QUEUES.map(|_| histogram())));
        let (seen, from) = (Arc::clone(&queues), measured.start);
        let observer = move |record: &Record| {
            let Record::Frame(frame) = record else { return };
            for ((_, begin, end), queue) in QUEUES.into_iter().zip(&mut *seen.lock()) {
                let wait = frame.between(begin, end).filter(|_| frame.begin() >= from);
                wait.into_iter().for_each(|wait| *queue += wait.as_nanos() as u64);
            }
        };
        let (folder, mut recording) = (tempfile::tempdir()?, None);
        let trace = folder.path().join("trace.pftrace");
        if self.contestant.is_traced() {
            let (layer, started) = Recorder::new().file(&trace)?.observer(observer).start();
            tracing_subscriber::registry().with(layer).init();
            recording = Some(started);
        }

        let socket = self.network.bind(Side::Receiver)?;
        let (mut address, mut relay) = (socket.local_addr()?, None);
        if let Network::Relay { loss, burst } = self.network {
            let runtime = runtime("relay")?;
            let _entered = runtime.enter();
            (address, relay) = Relay::start(address, loss, burst).map(|(at, it)| (at, Some(it)))?;
        }
        let (logs, tally) = Log::for_all(&self.workload, start, measured.clone());
        let (sending, receiving) = (runtime("sender")?, runtime("receiver")?);
        let restricted = socket.try_clone()?;
        self.contestant.start(Course {
            trial: &self,
            sending,
            receiving,
            socket,
            address,
            logs,
        })?;
        self.network.restrict(&restricted)?;

        let outbound = relay.as_ref().map(|[outbound, _]| &**outbound);
        measured.start.sleep_until();
        let before = usage(outbound)?;
        measured.end.sleep_until();
        let after = usage(outbound)?;
        (measured.end + RUN_OUT).sleep_until();
        recording.map(|recording| recording.finish()).transpose()?;

        let (tally, mut figures) = (tally.lock(), Figures::new());
        let mut note = |name: &str, value: f64| _ = figures.insert(name.into(), value);
        let [cpu, wake_ups, _, relayed] = std::array::from_fn(|at| after[at] - before[at]);
        let gigabytes = (tally.nanos.len() * self.workload.frame_bytes as u64) as f64 / 1e9;
        if tally.offered == 0 {
            note("wake-ups/s", wake_ups / seconds);
            return Ok(figures);
        }
        // Frames that never came rank last, and are as late as JSON can say.
        let delivered = tally.nanos.len() as f64 / tally.offered as f64;
        let latency = |share: f64| match share / delivered {
            share @ ..=1.0 => tally.nanos.value_at_quantile(share) as f64 / 1e6,
            _ => f64::MAX,
        };
        if self.workload.fps.is_some() {
            note("p50 ms", latency(0.5));
            note("p99 ms", latency(0.99));
        } else {
            note("Gbit/s", gigabytes * 8.0 / seconds);
        }
        if relay.is_some() {
            note("frames", tally.offered as f64);
            note("missing", (tally.offered - tally.nanos.len()) as f64);
            note("MB sent", relayed / 1e6);
            return Ok(figures);
        }
        note("CPU s/GB", cpu / gigabytes);
        if self.workload.sessions > 1 {
            note("MB/session", after[2] / f64::from(self.workload.sessions));
        }
        let queues = queues.lock();
        for ((name, ..), queue) in
            QUEUES.iter().zip(&*queues).filter(|_| self.workload.fps.is_some())
        {
            if !queue.is_empty() {
                note(&format!("{name}, p50 us"), queue.value_at_quantile(0.5) as f64 / 1e3);
                note(&format!("{name}, p99 us"), queue.value_at_quantile(0.99) as f64 / 1e3);
            }
        }
        Ok(figures)
    }
}
