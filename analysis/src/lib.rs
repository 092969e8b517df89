//! Latency breakdown, smoothness metrics and stutter causes from frame timelines.
//!
//! An [`Analysis`] observes a recording of [`tracing_flow`], live or from a file, and gives a
//! [`Report`] at any time: where each stream's latency went, how badly it stuttered, and why. It
//! knows no transport, so it serves any pipeline that marks its frames' steps.
//!
//! ```
//! use std::time::Duration;
//!
//! use castflow_analysis::Analysis;
//! use tracing_flow::{Flow, Recorder, Side, Step, StreamInfo, Timestamp};
//! use tracing_subscriber::prelude::*;
//!
//! let analysis = Analysis::new();
//! let (layer, recording) = Recorder::new().observer(analysis.clone()).start_synchronous();
//! tracing_subscriber::registry().with(layer).init();
//!
//! let (ms, start) = (Duration::from_millis, Timestamp::now());
//! let info = StreamInfo { frame_interval: Some(ms(40)), ..StreamInfo::video("camera") };
//! let camera = Flow::open(Side::Receiver, info);
//! for id in 0..50 {
//!     let (frame, captured) = (camera.frame(id), start + ms(40 * id));
//!     let denoised = captured + ms(if id == 30 { 35 } else { 5 });
//!     frame.step(Step::Capture, captured);
//!     frame.step(Step::custom("denoise"), denoised);
//!     frame.step(Step::PlayedOut, denoised + ms(2));
//! }
//! recording.finish()?;
//!
//! let report = analysis.report();
//! let worst = &report.streams[0].delayed[0];
//! assert_eq!((worst.frame, worst.frames_delay_s, &*worst.cause), (Some(30), 0.03, "denoise"));
//! println!("{report}");
//! # Ok::<(), tracing_flow::RecordError>(())
//! ```

mod advice;
mod analysis;
mod cause;
mod compare;
mod csv;
mod distribution;
mod frame_record;
#[cfg(feature = "metrics")]
mod metrics;
mod norm;
mod options;
pub mod report;
mod scope;
mod stages;
mod stream;
mod streams;
mod terminal;
mod units;

pub use self::analysis::{Analysis, Live};
pub use self::compare::{Budget, BudgetError, Change, Comparison, Verdict};
pub use self::csv::CsvWriter;
pub use self::distribution::{Distribution, Spread};
pub use self::frame_record::FrameRecord;
pub use self::options::Options;
#[doc(inline)]
pub use self::report::Report;
