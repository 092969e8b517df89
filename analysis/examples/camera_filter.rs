//! Follows frames through a pipeline that has no Cast in it: a camera, a filter and a preview.
//!
//!     cargo run -p castflow-analysis --example camera_filter -- FOLDER
//!
//! The filter stalls once. The report says so, and FOLDER gets the trace and the page.

use std::error::Error;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use castflow_analysis::{Analysis, Options};
use tracing_flow::{
    DropReason, Flow, Playback, PlayoutTimes, Recorder, Side, Step, StreamInfo, Timestamp,
};
use tracing_subscriber::prelude::*;

const INTERVAL: Duration = Duration::from_millis(20);
const MS: Duration = Duration::from_millis(1);

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name a folder to write into")?);
    std::fs::create_dir_all(&folder)?;

    let analysis = Analysis::with_options(Options { annotate_spans: true, ..Options::default() });
    let recorder = Recorder::new().file(folder.join("trace.pftrace"))?.observer(analysis.clone());
    let (layer, recording) = recorder.start();
    tracing_subscriber::registry().with(layer).init();

    let info = StreamInfo {
        frame_interval: Some(INTERVAL),
        refresh_period: Some(INTERVAL),
        playout_times: Some(PlayoutTimes::Estimated),
        ..StreamInfo::video("preview")
    };
    let (preview, start) = (Flow::open(Side::Receiver, info), Timestamp::now());
    let (to_filter, captured) = mpsc::channel();
    let camera = thread::spawn(move || {
        for id in 0..150 {
            (start + INTERVAL * id).sleep_until();
            preview.frame(id.into()).step(Step::Capture, Timestamp::now());
            thread::sleep(MS);
            preview.frame(id.into()).step(Step::CaptureEnd, Timestamp::now());
            to_filter.send(id).expect("the filter outlives the camera");
        }
    });

    let mut refresh = start;
    for id in captured {
        // A step ends the stage that it names. A name that ends in `_wait` is a queue, not work.
        let frame = preview.frame(id.into());
        frame.step(Step::custom("denoise_wait"), Timestamp::now());
        // In the trace, this span gets the frames delay that fell within it.
        let reload = (id == 75).then(|| tracing::info_span!("reload_model").entered());
        thread::sleep(if reload.is_some() { 120 * MS } else { 4 * MS });
        drop(reload);
        frame.step(Step::custom("denoise"), Timestamp::now());

        // The preview shows one frame at each refresh, and has no use for more.
        let last = refresh;
        while refresh < Timestamp::now() {
            refresh += INTERVAL;
        }
        match refresh > last {
            true => frame.step(Step::PlayedOut, refresh),
            false => frame.dropped(DropReason::Discarded, Timestamp::now()),
        }
    }
    camera.join().expect("the camera does not panic");
    preview.playback(refresh + INTERVAL, Playback::End);
    recording.finish()?;

    let report = analysis.report();
    report.save(&folder)?;
    print!("{report}");
    Ok(())
}
