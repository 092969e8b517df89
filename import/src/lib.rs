//! Reads frame timings that other programs wrote, so that any pipeline gets a report and a trace.
//!
//! A [`Table`] has a row for each frame: CSV, JSON Lines, or PresentMon's CSV. [`read_chrome_trace`]
//! reads Chrome's JSON traces. [`Format::of`] tells them apart. Either way the frames end up in a
//! [`tracing_flow::OfflineRecording`], and so in any observer or a Perfetto trace.
//!
//! [`Supplement`] adds to a trace what a packet capture of the same session shows.
//!
//! ```
//! use castflow_import::Table;
//! use tracing_flow::{Host, OfflineRecording, Record};
//!
//! let csv = "frame,capture_ms,blur_begin_ms,blur_end_ms,played_out_ms\n0,0,1,9,30\n1,20,21,28,50\n";
//! let mut table = Table::new(None);
//! table.read_csv("timings.csv", csv.as_bytes())?;
//!
//! let mut latencies = Vec::new();
//! let mut observer = |record: &Record| {
//!     if let Record::Frame(frame) = record {
//!         latencies.push((frame.end() - frame.begin()).as_millis());
//!     }
//! };
//! let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut observer);
//! table.record(&mut recording)?;
//! recording.finish()?;
//! assert_eq!(latencies, [30, 30]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chrome;
mod format;
mod supplement;
mod table;

pub use chrome::{ChromeError, read_chrome_trace};
pub use format::Format;
pub use supplement::{Supplement, Survey, Unrelated};
pub use table::{Fault, Table, TableError, TableSummary, Unit};
