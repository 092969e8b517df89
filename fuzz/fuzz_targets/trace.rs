//! A Perfetto trace, as far as its report.

#![no_main]

use castflow_analysis::{Analysis, Report};

libfuzzer_sys::fuzz_target!(|trace: &[u8]| {
    let mut analysis = Analysis::new();
    if tracing_flow::read_trace(trace, &mut analysis).is_ok() {
        let report = analysis.report();
        Report::from_json(report.to_json().as_bytes()).unwrap();
        assert!(!report.to_string().contains('\x1b') && !report.to_html().contains("<script"));
    }
});
