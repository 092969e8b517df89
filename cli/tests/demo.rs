//! `castflow demo` in real time. Long playout delays keep a busy machine from losing frames.
#![cfg(all(unix, feature = "demo"))]

mod running;

use std::io::Write;
use std::path::Path;
use std::process::Command;

use running::{CASTFLOW, Running, wait_until};

#[test]
fn it_plays_the_scene_prints_the_breakdown_and_says_how_to_open_the_trace() {
    let mut demo =
        Running::castflow("demo --seconds 1 --fps 10 --size 160x90 --playout-delay 1000");
    demo.exits(0, "castflow-out/run-001/trace.pftrace (open it at https://ui.perfetto.dev)");
    assert!(demo.first_line().starts_with("video: 10 fps, 60 Hz display, playout times estimated"));
    let (video, audio) = (demo.report("video"), demo.report("audio"));
    assert_eq!([&video["frames"]["captured"], &audio["frames"]["captured"]], [10, 100]);
    for stage in
        ["capture", "encode", "network", "jitter_buffer", "decode", "render", "present_wait"]
    {
        assert!(video["stages_ms"][stage]["count"].as_u64() > Some(0), "{stage}");
    }
}

#[test]
fn opaque_frames_have_the_size_that_the_rates_imply_and_cross_an_impaired_path() {
    let options = "--codec none --bitrate 8M --fps 50 --seconds 1 --playout-delay 1000";
    let mut demo = Running::castflow(&format!("demo {options} --rtt 40 --loss 5"));
    demo.exits(0, "opaque frames at 50 fps");
    let frames = demo.frames().unwrap().0;
    assert!(frames.iter().all(|frame| frame.facts.get(tracing_flow::Fact::Bytes) == Some(20_000)));
    assert!(frames.iter().any(|frame| !frame.repairs.is_empty()));
    assert!(demo.report("video")["latency_ms"]["network_latency"]["p50"].as_f64() > Some(19.9));
}

#[test]
fn a_stall_is_blamed_on_its_stage() {
    let stages = ["capture", "encode", "network", "decode", "render"];
    let options = "--codec none --fps 20 --seconds 3 --playout-delay 100";
    let demos =
        stages.map(|stage| Running::castflow(&format!("demo {options} --stall {stage}:900@1")));
    for (mut demo, stage) in demos.into_iter().zip(stages) {
        demo.exits(0, "");
        assert_eq!(demo.report("video")["causes"][0]["cause"], stage);
    }
}

#[test]
fn ctrl_c_leaves_complete_files() {
    let mut demo = Running::castflow("demo --seconds 600 --size 160x90");
    demo.wait_for_frames();
    demo.signal("INT");
    demo.exits(0, "Trace: ");
    assert_eq!(demo.report("video")["frames"]["unfinished"], 0);
}

#[test]
fn y4m_comes_from_a_pipe_and_ctrl_c_works_while_the_pipe_is_silent() {
    let mut demo = Running::castflow("demo --input - --playout-delay 500");
    let frames = [&b"FRAME\n"[..], &[100; 32 * 32]].concat().repeat(30);
    let pipe = demo.child.stdin.as_mut().unwrap();
    pipe.write_all(&[b"YUV4MPEG2 W32 H32 F30000:1001 Cmono\n", &frames[..]].concat()).unwrap();
    demo.wait_for_frames();
    demo.signal("INT");
    demo.exits(0, "32x32 H.264 at 30000/1001 fps over");
    assert!(demo.report("video")["frames"]["played"].as_u64() > Some(0));
}

#[test]
fn an_earlier_run_is_overwritten_only_by_force() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("première prise");
    let demo = |force: &[&str]| {
        let options = ["demo", "--codec", "none", "--seconds", "0.1", "--out"];
        Running::start(Command::new(CASTFLOW).args(options).arg(&out).args(force))
    };
    demo(&[]).exits(0, "");
    let trace = || std::fs::read(out.join("trace.pftrace")).unwrap();
    let first = trace();
    demo(&[]).exits(1, "holds an earlier run: overwrite it with --force");
    assert_eq!(trace(), first);
    demo(&["--force"]).exits(0, "");
    assert_ne!(trace(), first);
}

#[test]
fn a_closed_output_pipe_loses_no_file() {
    let mut demo = Running::castflow("demo --codec none --seconds 0.5");
    drop(demo.child.stdout.take());
    demo.exits(0, "Trace: ");
    assert_eq!(demo.report("video")["frames"]["captured"], 30);
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    for (options, code, words) in [
        ("--seconds 0", 2, "above 0"),
        ("--size 720p", 2, "such as 1280x720"),
        ("--playout-delay 9000", 2, "1 to 5000"),
        ("--refresh-hz 0.5", 2, "from 1 to 1000"),
        ("--loss 101", 2, "from 0 to 100"),
        ("--stall gpu:5@1", 2, "STAGE:MS@SECOND"),
        ("--codec none --input film.y4m", 2, "takes no --input"),
        ("--input film.y4m", 1, "cannot read film.y4m"),
        ("--size 8000x8000", 1, "between 16x16 and 3840x2160"),
        ("--codec none --bitrate 10G --fps 1", 1, "over the limit"),
        ("--out /dev/null/run", 1, "cannot make the folder /dev/null/run"),
    ] {
        let mut demo = Running::castflow(&format!("demo {options}"));
        demo.exits(code, words);
        assert!(!demo.output("").exists(), "{options}");
    }
    let not_y4m = ["demo", "--input", CASTFLOW];
    Running::start(Command::new(CASTFLOW).args(not_y4m).env("PATH", "")).exits(1, "install ffmpeg");
}

#[test]
#[ignore = "needs ffmpeg and CASTFLOW_FIXTURES"]
fn the_fixture_film_plays_every_video_and_audio_frame() {
    let fixtures = std::env::var_os("CASTFLOW_FIXTURES").expect("CASTFLOW_FIXTURES");
    let film = Path::new(&fixtures).join("media/big-buck-bunny-720p25.mp4").canonicalize().unwrap();
    // Small, so that a busy machine still encodes it in real time.
    let options = ["demo", "--size", "320x180", "--playout-delay", "2000", "--input"];
    let mut demo = Running::start(Command::new(CASTFLOW).args(options).arg(film));
    demo.exits(0, "320x180 H.264 at 25 fps with Opus audio");
    for (stream, count) in [("video", 132), ("audio", 532)] {
        let frames = &demo.report(stream)["frames"];
        assert_eq!([&frames["captured"], &frames["played"]], [count, count]);
    }
}

#[test]
#[ignore = "needs Xvfb, xdotool and ImageMagick"]
fn the_window_shows_the_picture_and_live_figures() {
    let mut server = Running::start(Command::new("Xvfb").args(["-displayfd", "1", "-noreset"]));
    let display = format!(":{}", server.first_line().trim());
    let run = |line: &str| {
        let output = Command::new("sh").args(["-c", line]).env("DISPLAY", &display).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let options = ["demo", "--window", "--seconds", "600", "--fps", "20"];
    let mut demo = Running::start(Command::new(CASTFLOW).args(options).env("DISPLAY", &display));
    let find = "xdotool search --name 'castflow: latency [0-9.]+ ms, frames delay [0-9.]+ ms'";
    wait_until(|| !run(find).is_empty());

    // The scene's leftmost bar is yellow, and its rightmost is blue.
    let bluer = |x: u32| format!("%[fx:p{{{x},5}}.b>p{{{x},5}}.r]");
    let screenshot = format!("import -window {} png:-", run(find).trim());
    let format = format!("%wx%h {} {}", bluer(5), bluer(635));
    assert_eq!(run(&format!("{screenshot} | convert - -format '{format}' info:")), "640x360 0 1");
    demo.signal("INT");
    demo.exits(0, "Trace: ");
    server.signal("TERM");
    server.exits(0, "");

    let mut unseen = Running::start(Command::new(CASTFLOW).args(options).env_remove("DISPLAY"));
    unseen.exits(1, "cannot show a window");
    assert!(!unseen.output("").exists());
}
