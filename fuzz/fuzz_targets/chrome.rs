//! Chrome JSON traces, with a NUL between files, as far as their report.

#![no_main]

use castflow_analysis::Analysis;
use tracing_flow::foreign::ForeignTrace;
use tracing_flow::{Host, OfflineRecording};

libfuzzer_sys::fuzz_target!(|files: &[u8]| {
    let mut trace = ForeignTrace::by_arguments(files.len().is_multiple_of(2).then(|| "n".into()));
    for file in files.split(|&byte| byte == 0) {
        let _ = castflow_import::read_chrome_trace(file, &mut trace);
    }
    let mut analysis = Analysis::new();
    let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut analysis);
    let _ = trace.record(&mut recording).map_err(|error| error.to_string());
    recording.finish().unwrap();
    analysis.report().to_json();
});
