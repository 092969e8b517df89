//! A table of timings as CSV, PresentMon's CSV or JSON Lines, as far as its report.

#![no_main]

use castflow_analysis::Analysis;
use castflow_import::{Format, Table, Unit};
use tracing_flow::{Host, OfflineRecording};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut table = Table::new(file.len().is_multiple_of(2).then_some(Unit::Milliseconds));
    let read = match Format::of(file) {
        Some(Format::Csv) => table.read_csv("table", file),
        _ => table.read_json("table", file),
    };
    let mut analysis = Analysis::new();
    let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut analysis);
    let _ = read.and_then(|()| table.record(&mut recording)).map_err(|error| error.to_string());
    recording.finish().unwrap();
    analysis.report().to_json();
});
