//! One game's frames, in the columns of each version of PresentMon.

use tracing_flow::Outcome;

use crate::{assert_refused, read, stage};

const VERSION_1: &str = "Dropped,TimeInSeconds,msInPresentAPI,msBetweenPresents,msUntilRenderComplete,msUntilDisplayed,msUntilRenderStart";
const VERSION_2: &str =
    "CPUStartTime,FrameTime,CPUBusy,CPUWait,GPULatency,GPUTime,GPUBusy,GPUWait,DisplayLatency";
const VERSION_2_3_1: &str = "TimeInMs,MsBetweenPresents,MsInPresentAPI,MsRenderPresentLatency,MsUntilDisplayed,CPUStartTimeInMs,MsCPUBusy,MsCPUWait,MsGPULatency,MsGPUBusy,MsGPUWait";

/// A frame every 10 ms: 8 on the CPU, 2 in `Present()`, the GPU from 3 to 12, and on screen at 20.
/// Frame 7 is never shown. `clock` writes a moment.
pub(crate) fn csv(columns: &str, clock: impl Fn(f64) -> String) -> String {
    let cell = |frame: u32, column: &str| {
        let (start, shown) = (500.0 + f64::from(frame) * 10.0, frame != 7);
        let none = if columns.starts_with("Dropped") { "0.000" } else { "NA" };
        match &*column.to_lowercase().replace("ms", "") {
            name if name.starts_with("timein") => clock(start + 8.0),
            name if name.starts_with("cpustart") => clock(start),
            "dropped" => u8::from(!shown).to_string(),
            "untildisplayed" | "displaylatency" if !shown => none.into(),
            "untildisplayed" => "12.0000".into(),
            "displaylatency" => "20.0000".into(),
            "frametime" | "betweenpresents" => "10.0000".into(),
            "cpubusy" => "8.0000".into(),
            "cpuwait" | "inpresentapi" | "gpuwait" => "2.0000".into(),
            "untilrendercomplete" | "renderpresentlatency" => "4.0000".into(),
            "untilrenderstart" => "-5.0000".into(),
            "gpulatency" => "3.0000".into(),
            "gputime" => "9.0000".into(),
            "gpubusy" => "7.0000".into(),
            other => panic!("{other}"),
        }
    };
    let row = |frame| {
        let cells: Vec<_> = columns.split(',').map(|column| cell(frame, column)).collect();
        format!("dwm.exe,4,0xB0,DXGI,{0}\ngame.exe,12,0x1A0,DXGI,{0}\n", cells.join(","))
    };
    format!(
        "\u{feff}Application,ProcessID,SwapChainAddress,Runtime,{columns}\n{}",
        (0..40).map(row).collect::<String>()
    )
}

pub(crate) fn version_2() -> String {
    csv(VERSION_2, |ms| format!("{ms:.4}"))
}

#[test]
fn every_version_and_every_clock_gives_the_same_frames() {
    let clocks: [fn(f64) -> String; 5] = [
        |ms| format!("{ms:.4}"),
        |ms| format!("{:.14}", ms / 1e3),
        |ms| format!("{}", 2_466_961_432_001 + (ms * 1e4) as u64),
        |ms| format!("{}", 2_466_961_432_001 + (ms * 3_579.545) as u64),
        |ms| format!("2031-1-5 9:03:{:012.9}", ms / 1e3),
    ];
    for (columns, clock) in [VERSION_1, VERSION_2, VERSION_2_3_1]
        .into_iter()
        .flat_map(|it| clocks.map(|clock| (it, clock)))
    {
        let frames = read(csv(columns, clock), None).unwrap().frames;
        let game: Vec<_> = frames.iter().filter(|it| it.0 == "game.exe").collect();
        assert_eq!((frames.len(), game.len(), game[7].2), (80, 40, Outcome::Dropped), "{columns}");
        // Version 1 does not say when the CPU began its first frame.
        for frame in game[1..].iter().filter(|it| it.2 == Outcome::Played) {
            let stages = ["cpu", "cpu_wait", "gpu"].map(|name| stage(frame, name));
            assert_eq!((frame.3, stages), (20_000, [8000, 2000, 9000].map(Some)), "{columns}");
        }
    }
}

#[test]
fn a_fault_is_named() {
    assert_refused(
        read(version_2().replacen("8.0000", "fast", 3), None),
        &["line 2", "`CPUBusy` is \"fast\""],
    );
    assert_refused(
        read(csv("FrameTime", |_| String::new()), None),
        &["PresentMon's, but lacks a time"],
    );
}
