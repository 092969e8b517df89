//! A packet capture, as far as its report.

#![no_main]

use castflow_analysis::Analysis;
use tracing_flow::{Host, OfflineRecording};

libfuzzer_sys::fuzz_target!(|capture: &[u8]| {
    let mut analysis = Analysis::new();
    let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut analysis);
    let _ = castflow_capture::record(capture, &mut recording).map(|summary| summary.notes());
    recording.finish().unwrap();
    analysis.report().to_json();
});
