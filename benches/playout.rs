//! The automatic playout delay on four simulated paths, against presenting on arrival and against
//! the smallest fixed delay that is as smooth, chosen with hindsight.

use std::time::Duration;

use castflow_analysis::Analysis;
use castflow_link::sim::Conditions;
use castflow_testbed::{MS, Presenting, Rig, SECOND, Scenario, at, recorded};
use castflow_wire::PlayoutDelay;
use comfy_table::{Table, presets};
use tracing_flow::Recorder;

const SECONDS: u32 = 600;

/// The stages in which a frame that has arrived only waits.
const WAITS: [&str; 5] =
    ["jitter_buffer", "consume_wait", "decode_wait", "render_wait", "present_wait"];

struct Outcome {
    /// Frames delay as a share of the time.
    delayed: f64,
    buffering_ms: f64,
}

fn path(jitter: Duration, stalls_in: fn(&u32) -> bool) -> Conditions {
    let stall = |second| at(second * SECOND)..at(second * SECOND + 100 * MS);
    let holds = (1..SECONDS).filter(stalls_in).map(stall).collect();
    Conditions { delay: 5 * MS, jitter, holds, ..Conditions::default() }
}

fn play(network: &Conditions, delay: PlayoutDelay) -> Outcome {
    let mut scenario = Scenario { network: network.clone(), delay, ..Scenario::default() };
    scenario.costs.jitter = 0.2;
    // The clocks drift, so that frames, stalls and refreshes meet in every phase.
    (scenario.sender_clock.drift_ppm, scenario.receiver_clock.drift_ppm) = (100.0, -70.0);
    if delay == PlayoutDelay::Lowest {
        scenario.presenting = Presenting::OnArrival;
    }
    let analysis = Analysis::new();
    recorded(Recorder::new().observer(analysis.clone()), || Rig::play(scenario, SECONDS * SECOND));
    let video = analysis.report().streams.remove(0);
    Outcome {
        delayed: video.smoothness.expect("frames played").frames_delay_s / f64::from(SECONDS),
        buffering_ms: WAITS
            .iter()
            .filter_map(|&stage| Some(video.stages_ms.get(stage)?.mean))
            .sum(),
    }
}

fn main() {
    let paths = [
        ("steady", path(MS, |_| false)),
        ("jittery", path(30 * MS, |_| false)),
        ("stalling", path(MS, |_| true)),
        ("shifting", path(MS, |second| second / 60 % 5 == 2)),
    ];
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Path", "Playout", "Frames delay, % of time", "Mean buffering, ms"]);
    for (name, network) in paths {
        let auto = play(&network, PlayoutDelay::Auto);
        let fixed = |millis: u32| play(&network, PlayoutDelay::Fixed(millis * MS));
        let delays: Vec<u32> = (1..256).collect();
        // Half a refresh over the whole run is only rounding.
        let smallest =
            delays.partition_point(|&it| fixed(it).delayed > auto.delayed + 1.4e-5) as u32 + 1;
        let contestants = [
            ("auto".into(), auto),
            (format!("fixed at {smallest} ms"), fixed(smallest)),
            ("on arrival".into(), play(&network, PlayoutDelay::Lowest)),
        ];
        for (playout, Outcome { delayed, buffering_ms }) in contestants {
            table.add_row([
                name.into(),
                playout,
                format!("{:.3}", delayed * 100.0),
                format!("{buffering_ms:.1}"),
            ]);
        }
    }
    println!("{table}");
}
