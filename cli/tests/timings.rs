//! Other programs' timings, through `report`, `compare` and `merge`.

mod recorded;

use std::io::Write;
use std::process::{Command, Stdio};

use flate2::write::GzEncoder;
use recorded::{Folder, assert_fails};
use serde_json::{Value, json};

/// 25 fps: `ml` beside `scale`, then `composite`. `ml` stalls at frame 50, and `scale` at 120.
fn stages(frame: u64, ml: u64) -> [(&'static str, u64, u64); 3] {
    let at = frame * 40;
    let [ml, scale] = [(50, ml), (120, 15)]
        .map(|(stalled, usual)| at + if frame == stalled { 90 } else { usual });
    [("ml", at, ml), ("scale", at, scale), ("composite", ml.max(scale), ml.max(scale) + 2)]
}

fn csv(ml: u64) -> String {
    let mut shown = 0;
    let row = |frame| {
        let stages = stages(frame, ml);
        shown = (stages[2].2 + 6).max(shown + 1);
        format!(
            "{frame},{},{}{shown}\n",
            frame * 40,
            stages.map(|(_, begin, end)| format!("{begin},{end},")).concat()
        )
    };
    let header = "frame,capture,ml_begin,ml_end,scale_begin,scale_end,composite_begin,composite_end,played_out\n";
    [header.into()].into_iter().chain((0..200).map(row)).collect()
}

fn chrome(ml: u64) -> String {
    let slice = |frame, (name, begin, end)| json!({"name": name, "ph": "X", "ts": begin * 1000, "dur": (end - begin) * 1000, "tid": name, "args": {"picture": frame}});
    let events =
        (0..200).flat_map(|frame| stages(frame, ml).map(|it: (&str, u64, u64)| slice(frame, it)));
    json!({"traceEvents": events.collect::<Vec<_>>()}).to_string()
}

fn report(folder: &Folder, args: &[&str]) -> Value {
    let json = folder.succeeds(&[&["report", "--json"], args].concat());
    serde_json::from_str::<Value>(&json).unwrap()["streams"][0].take()
}

const OPTIONS: [&str; 4] = ["--unit", "ms", "--frame-arg", "picture"];

#[test]
fn parallel_stages_keep_their_times_and_each_its_stutter() {
    let folder = Folder::new();
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(chrome(20).as_bytes()).unwrap();
    for (name, file) in [
        ("a.csv", csv(20).into()),
        ("a.json", chrome(20).into()),
        ("a.gz", packer.finish().unwrap()),
    ] {
        folder.write(name, file);
        let direct = report(&folder, &[&[name][..], &OPTIONS].concat());
        let medians = ["ml", "scale"]
            .map(|stage| direct["stages_ms"][stage]["p50"].as_f64().unwrap().round());
        assert_eq!(medians, [20.0, 15.0], "{name}");
        let mut causes: Vec<_> =
            direct["delayed"].as_array().unwrap().iter().map(|it| it["cause"].as_str()).collect();
        causes.sort();
        assert_eq!(causes, [Some("ml"), Some("scale")], "{name}");

        folder.succeeds(
            &[&["merge", name, "--out", "out.pftrace", "--force"][..], &OPTIONS].concat(),
        );
        assert_eq!(report(&folder, &["out.pftrace"]), direct, "{name}");
    }
}

#[test]
fn times_before_zero_survive_in_a_trace() {
    let folder = Folder::new();
    let slice = |n: i64| json!({"name": "a", "ph": "X", "ts": n * 20_000, "dur": 9000, "args": {"picture": n}});
    let rows: String = (-50..50).map(|n| format!("{},{}\n", n * 20, n * 20 + 9)).collect();
    for file in
        [format!("a_begin,a_end\n{rows}"), Value::from_iter((-50..50).map(slice)).to_string()]
    {
        folder.write("in", file);
        folder.succeeds(&[&["merge", "in", "--out", "out", "--force"][..], &OPTIONS].concat());
        let merged = report(&folder, &["out"]);
        assert_eq!(
            (&merged["fps"], &merged["stages_ms"]["a"]["mean"]),
            (&json!(50.0), &json!(9.0))
        );
    }
}

#[test]
fn compare_reads_them_and_tells_a_trace_in_json_from_a_report() {
    let folder = Folder::new();
    for (extension, make) in [("csv", csv as fn(u64) -> String), ("json", chrome)] {
        let [fast, slow] = [20, 35].map(|ml| format!("{ml}.{extension}"));
        folder.write(&fast, make(20));
        folder.write(&slow, make(35));
        folder.write(
            "saved.json",
            folder.succeeds(&[&["report", "--json", &fast][..], &OPTIONS].concat()),
        );
        folder.succeeds(&[&["compare", "saved.json", &fast][..], &OPTIONS].concat());
        assert_fails(folder.run(&[&["compare", &fast, &slow][..], &OPTIONS].concat()), 3, "ml");
    }
}

#[test]
#[cfg(unix)]
fn a_table_may_come_through_a_pipe() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_castflow"));
    command
        .args(["report", "/dev/stdin", "--unit", "ms"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(csv(20).as_bytes()).unwrap();
    assert!(
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().contains("200 played")
    );
}

#[test]
fn a_refusal_names_the_file_and_the_fix_and_writes_nothing() {
    let folder = Folder::new();
    folder.write("a.csv", csv(20));
    folder.write("a.json", chrome(20));
    for (args, words) in [
        (&["a.csv"][..], "cannot read a.csv, line 2: `capture` has no unit"),
        (&["a.json"], "cannot read a.json: the trace has no frame flows. If an argument"),
        (&["a.csv", "a.json", "--unit", "ms", "--frame-arg", "picture"], "one at a time"),
    ] {
        assert_fails(folder.run(&[&["merge", "--out", "out"], args].concat()), 1, words);
    }
    assert_eq!(folder.path("").read_dir().unwrap().count(), 2);
    assert_fails(folder.run(&["report", "a.csv", "--unit", "hours"]), 2, "ns, us, ms or s");
    assert_fails(folder.run(&["report", "a.csv", "--target-latency", "0"]), 2, "above zero");
}

#[test]
#[ignore = "needs python3 and cc"]
fn the_ten_lines_of_the_docs_find_their_stall() {
    let folder = Folder::new();
    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/timings.md"))
        .unwrap();
    for (language, source, command, output) in [
        ("python", "ten.py", "python3 ten.py", "timings.jsonl"),
        ("c", "ten.c", "cc -Wall -Wextra -Werror ten.c && ./a.out > timings.csv", "timings.csv"),
    ] {
        let (_, rest) = docs.split_once(&format!("```{language}\n")).unwrap();
        let (code, _) = rest.split_once("```").unwrap();
        assert!(code.lines().count() <= 10);
        folder.write(source, code);
        assert!(
            Command::new("sh")
                .args(["-c", command])
                .current_dir(folder.path(""))
                .status()
                .unwrap()
                .success()
        );
        let video = report(&folder, &[output]);
        assert_eq!(
            (&video["frames"]["played"], &video["delayed"][0]["cause"]),
            (&json!(50), &json!("detect"))
        );
        folder.succeeds(&["merge", output, "--out", &format!("{language}.pftrace")]);
    }
}
