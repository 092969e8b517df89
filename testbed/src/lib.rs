//! A whole streaming pipeline on the simulated clock: capture, encoder, sender, network, receiver,
//! decoder, renderer and display. The tests that span castflow's crates run on it.
//!
//! A [`Rig`] plays a [`Scenario`], and keeps a [`Trip`] for every frame that was enqueued. It
//! panics as soon as a frame is delivered corrupt, out of order or without its reference, or is
//! given two fates.
//!
//! ```
//! use castflow_testbed::{MS, Rig, SECOND, Scenario};
//!
//! let mut scenario = Scenario::default();
//! scenario.network.delay = 10 * MS;
//! let rig = Rig::play(scenario, 2 * SECOND);
//! assert!(rig.video().all(|trip| trip.delivered.is_some()));
//! ```

pub mod hostile;
mod ledger;
mod player;
mod rig;
mod scenario;
mod source;
mod stock_receiver;
mod worker;

use std::time::Duration;

pub use ledger::{Fate, Trip};
pub use rig::Rig;
pub use scenario::{Costs, Presenting, Scenario, Stage, Stall};
pub use stock_receiver::StockReceiver;
use tracing_flow::{Recorder, Timestamp};
use tracing_subscriber::layer::SubscriberExt;

/// One millisecond.
pub const MS: Duration = Duration::from_millis(1);

/// One second.
pub const SECOND: Duration = Duration::from_secs(1);

/// The true time `elapsed` after a simulation began.
pub fn at(elapsed: Duration) -> Timestamp {
    Timestamp::default() + elapsed
}

/// Gives `recorder` the flow events that `run` emits on this thread, and finishes the recording.
pub fn recorded<R>(recorder: Recorder, run: impl FnOnce() -> R) -> R {
    let (layer, recording) = recorder.start_synchronous();
    let result = tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), run);
    recording.finish().expect("the recording is complete");
    result
}

/// The value that `share` of `values` do not exceed.
pub fn quantile<T: Ord>(values: impl IntoIterator<Item = T>, share: f64) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_unstable();
    let rank = (values.len() as f64 * share).ceil() as usize;
    values.swap_remove(rank.max(1) - 1)
}
