//! Publishes a pipeline's live figures, and prints them as Prometheus would scrape them.
//!
//!     cargo run -p castflow-analysis --features metrics --example prometheus
//!
//! A service would have the exporter listen for scrapes, or install one for OpenTelemetry.

use std::error::Error;
use std::thread;
use std::time::Duration;

use castflow_analysis::Analysis;
use metrics_exporter_prometheus::PrometheusBuilder;
use tracing_flow::{Flow, Recorder, Side, Step, StreamInfo, Timestamp};
use tracing_subscriber::prelude::*;

const INTERVAL: Duration = Duration::from_millis(40);

fn main() -> Result<(), Box<dyn Error>> {
    let exporter = PrometheusBuilder::new().install_recorder()?;
    let analysis = Analysis::new();
    analysis.publish_metrics();
    let (layer, recording) = Recorder::new().observer(analysis).start();
    tracing_subscriber::registry().with(layer).init();

    let info = StreamInfo { frame_interval: Some(INTERVAL), ..StreamInfo::video("camera") };
    let (camera, start) = (Flow::open(Side::Receiver, info), Timestamp::now());
    for id in 0..50 {
        (start + INTERVAL * id).sleep_until();
        let frame = camera.frame(id.into());
        frame.step(Step::Capture, Timestamp::now());
        thread::sleep(Duration::from_millis(if id == 25 { 35 } else { 3 }));
        frame.step(Step::RenderEnd, Timestamp::now());
        frame.step(Step::PlayedOut, Timestamp::now());
    }
    recording.finish()?;
    print!("{}", exporter.render());
    Ok(())
}
