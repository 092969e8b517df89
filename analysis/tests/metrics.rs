//! The live figures that a fleet scrapes.

use std::time::Duration;

use castflow_analysis::Analysis;
use metrics_exporter_prometheus::PrometheusBuilder;
use tracing_flow::{Host, OfflineRecording, Side, Step, StreamInfo, StreamKey, Timestamp};

#[test]
fn sessions_add_to_the_same_series() {
    let (exporter, mut analysis) = (PrometheusBuilder::new().build_recorder(), Analysis::new());
    analysis.publish_metrics();
    analysis.publish_metrics();
    let (host, at) =
        (Host::local(), |millis: u64| Timestamp::from_nanos(millis as i64 * 1_000_000));
    let info =
        StreamInfo { frame_interval: Some(Duration::from_millis(20)), ..StreamInfo::video("tv") };
    metrics::with_local_recorder(&exporter, || {
        let mut recording = OfflineRecording::new(host, 0).observer(&mut analysis);
        for key in [1, 2].map(StreamKey) {
            let flow = recording.open(key, Side::Receiver, host, at(0), info.clone());
            recording.counter(flow, at(0), "rtt_ms", 21.0);
            recording.unknown(flow, at(900)..at(901), 3);
            for (id, decode) in (0..).zip([2, 2, 2, 12]) {
                recording.step(flow.frame(id), Step::Capture, at(20 * id));
                recording.step(flow.frame(id), Step::DecodeEnd, at(20 * id + decode));
                recording.step(flow.frame(id), Step::PlayedOut, at(20 * id + decode));
            }
        }
        recording.finish().unwrap();
    });
    let scraped = exporter.handle().render();
    for line in [
        r#"castflow_frames_total{stream="tv",outcome="played"} 8"#,
        r#"castflow_frames_delay_microseconds_total{stream="tv",cause="decode"} 20000"#,
        r#"castflow_stage_seconds_count{stream="tv",stage="decode"} 8"#,
        r#"castflow_rtt_ms{stream="tv"} 21"#,
        "castflow_lost_events_total 6",
    ] {
        assert!(scraped.lines().any(|it| it == line), "{line} is not in {scraped}");
    }
}
