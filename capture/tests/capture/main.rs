//! Captures in every form, of a simulated session and of Open Screen's own.

mod clock_steps;
mod extraction;
mod faults;
mod fixture;
mod formats;
mod reports;
mod session;
mod several;
mod writer;

use castflow_analysis::report::StreamReport;
use castflow_analysis::{Analysis, Report};
use castflow_capture::{CaptureError, Summary, record};
use tracing_flow::{Host, Observer, OfflineRecording};

fn observe(capture: &[u8], observer: &mut dyn Observer) -> Result<Summary, CaptureError> {
    let mut recording = OfflineRecording::new(Host::local(), 0).observer(observer);
    let summary = record(capture, &mut recording)?;
    recording.finish().unwrap();
    Ok(summary)
}

fn analyse(capture: &[u8]) -> (Summary, Report) {
    let mut analysis = Analysis::new();
    (observe(capture, &mut analysis).unwrap(), analysis.report())
}

fn video(report: &Report) -> &StreamReport {
    report.streams.iter().find(|stream| stream.kind == "video").expect("there is video")
}
