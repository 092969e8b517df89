//! Gives castflow's player and cause finder faults whose truth is known.

use std::time::Duration;

use castflow_analysis::Analysis;
use castflow_wire::PlayoutDelay;
use serde_json::{Map, Value, json};
use tracing_flow::Recorder;

use crate::cast::Cast;
use crate::link::Link;
use crate::paths::Path;
use crate::player::Decoder;
use crate::source::Encoder;
use crate::{race, score};

pub struct Case {
    pub path: Path,
    encoder: Encoder,
    decoder: Decoder,
    delay: PlayoutDelay,
}

/// The delay of a link that holds everything back for `ms`, `every` so many seconds.
fn stalls(t: f64, every: f64, ms: f64) -> f64 {
    20.0 + if t > 1.0 { (ms - (t % every) * 1e3).max(0.0) } else { 0.0 }
}

/// Each is 8 Mbit/s over 100, with nothing wrong but what its name says.
pub fn cases() -> Vec<Case> {
    let ms = Duration::from_millis;
    let (encoder, decoder) = (Encoder { max_bps: 8e6, ..Encoder::default() }, Decoder::default());
    let auto = |path, decoder| Case { path, encoder, decoder, delay: PlayoutDelay::Auto };
    let fixed =
        |path, encoder| Case { path, encoder, decoder, delay: PlayoutDelay::Fixed(ms(100)) };
    let clear = |name| Path::new(name, 30, Link::roomy());
    let long_stalls = |name| Path::new(name, 30, Link::roomy().delay(|t| stalls(t, 7.0, 500.0)));
    let short_stalls = |name| Path::new(name, 30, Link::roomy().delay(|t| stalls(t, 3.0, 300.0)));
    let slow = Encoder { busy: ms(18), ..encoder };
    vec![
        auto(clear("pipelined-decoder-50ms"), Decoder { pipeline: ms(50), ..decoder }),
        auto(clear("decoder-holds-2-frames"), Decoder { depth: 2, ..decoder }),
        auto(Path::new("decoder-18ms", 120, Link::roomy()), Decoder { busy: ms(18), ..decoder }),
        fixed(
            long_stalls("pipelined-encoder-40ms-and-stalls"),
            Encoder { pipeline: ms(40), ..encoder },
        ),
        fixed(short_stalls("encoder-18ms-and-stalls"), slow),
        fixed(clear("encoder-18ms-alone"), slow),
        fixed(short_stalls("stalls-alone"), encoder),
        auto(Path { back: Link::roomy().outage(10.0..12.0), ..clear("return-outage-2s") }, decoder),
    ]
}

impl Case {
    /// What truly happened, and the seconds of frames delay that castflow lays to each cause.
    pub fn run(&self) -> Value {
        let Self { path, encoder, decoder, delay } = self;
        let analysis = Analysis::new();
        let shown = castflow_testbed::recorded(Recorder::new().observer(analysis.clone()), || {
            race::run(Cast::to_screen(*encoder, *delay, *decoder), path, *encoder, path.length)
        });
        let report = analysis.report();
        let causes: Map<_, _> = (report.streams.iter().flat_map(|stream| &stream.causes))
            .map(|it| (it.cause.to_string(), score::rounded(it.frames_delay_s).into()))
            .collect();
        json!({
            "name": path.name,
            "fps": score::fps(&shown, path),
            "max_latency_ms": score::screen_latency_ms(&shown, path, 1.0),
            "frames_delay_s": score::frames_delay_s(&shown, path),
            "causes": causes,
        })
    }
}
