//! `castflow report`, run as people run it.

mod recorded;

use std::process::Command;

use recorded::{Folder, assert_fails};
use serde_json::Value;

#[test]
fn a_trace_gives_tables_json_a_page_and_rows() {
    let (folder, trace) = (Folder::new(), "mon essai é.pftrace");
    folder.trace(trace, 3, Some(100));
    let text = folder.succeeds(&["report", trace, "--html", "a b.html", "--csv", "é.csv"]);
    assert!(text.contains("What hurt most was decode"), "{text}");
    assert!(folder.read("a b.html").contains("frame 100 spent 143 ms in decode"));
    assert_eq!(folder.read("é.csv").lines().count(), 1 + 300);

    let json: Value = serde_json::from_str(&folder.succeeds(&["report", trace, "--json"])).unwrap();
    let video = &json["streams"][0];
    assert_eq!(json["schema"], 1);
    assert_eq!(json["lost_events"], 0);
    assert_eq!(video["frames"]["played"], 293);
    assert_eq!(video["stages_ms"]["decode"]["max"], 143.0);
    assert_eq!(video["delayed"][0]["frame"], 100);
    assert_eq!(video["causes"][0]["cause"], "decode");
    assert_eq!(video["smoothness"]["frames_delay_s"], 0.14);
}

#[test]
fn options_choose_the_span_and_the_rates() {
    let folder = Folder::new();
    folder.trace("trace", 3, Some(100));
    let video = |options: &[&str]| {
        let json = folder.succeeds(&[&["report", "trace", "--json"], options].concat());
        serde_json::from_str::<Value>(&json).unwrap()["streams"][0].take()
    };
    for (span, delay) in [("..2", 0.0), ("0.5..2.1", 0.06), ("3..", 0.0)] {
        assert_eq!(video(&["--span", span])["smoothness"]["frames_delay_s"], delay);
    }
    assert_eq!(video(&["--span", "1..2"])["frames"]["captured"], 50);
    let told = video(&["--fps", "30000/1001", "--refresh-hz", "59.94", "--variable-rate"]);
    assert_eq!(told["fps"], 29.97);
    assert_eq!(told["refresh_hz"], 59.94);
    assert_eq!(told["variable_rate"], true);

    for [option, value] in
        [["--span", "2"], ["--span", "3..1"], ["--span", "nan.."], ["--fps", "0"]]
    {
        assert_fails(folder.run(&["report", "trace", option, value]), 2, option);
    }
    assert_fails(folder.run(&["report", "trace", "--span", "60.."]), 1, "nothing was recorded");
}

#[test]
fn a_trace_cut_short_is_reported_as_far_as_it_goes() {
    let folder = Folder::new();
    let whole = std::fs::read(folder.trace("trace", 3, None)).unwrap();
    folder.write("half", &whole[..whole.len() / 2]);
    assert!(folder.succeeds(&["report", "half"]).contains("was cut short"));
    let json: Value =
        serde_json::from_str(&folder.succeeds(&["report", "half", "--json"])).unwrap();
    assert_eq!(json["cut_short"], true);
    assert!((100..200).contains(&json["streams"][0]["frames"]["played"].as_u64().unwrap()));
}

#[test]
fn a_file_that_gives_no_frames_is_named_with_the_cause_and_spoils_nothing() {
    let folder = Folder::new();
    folder.write("rows.csv", "earlier");
    folder.write("nothing", "");
    folder.write("chrome", r#"{ "traceEvents": [] }"#);
    for (file, cause) in [("nothing", "empty"), ("chrome", "no frame flows"), ("absent", "absent")]
    {
        assert_fails(folder.run(&["report", file, "--csv", "rows.csv"]), 1, cause);
    }
    assert_eq!(folder.read("rows.csv"), "earlier");
}

#[test]
fn an_output_that_cannot_or_must_not_be_written_is_refused() {
    let folder = Folder::new();
    folder.trace("trace", 3, None);
    for option in ["--csv", "--html"] {
        assert_fails(folder.run(&["report", "trace", option, "./trace"]), 1, "is an input");
        assert_fails(
            folder.run(&["report", "trace", option, "no/such"]),
            1,
            "cannot write no/such",
        );
    }
    folder.succeeds(&["report", "trace"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_named() {
    let folder = Folder::new();
    folder.trace("trace", 3, None);
    for option in ["--csv", "--html"] {
        let output = folder.run(&["report", "trace", option, "/dev/full"]);
        assert_fails(output, 1, "cannot write /dev/full: No space left");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut report = Command::new(env!("CARGO_BIN_EXE_castflow"));
    report.arg("report").arg(folder.trace("trace", 3, None)).stdout(writer);
    let output = report.output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn a_failure_stays_one_when_nobody_reads_of_it() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut report = Command::new(env!("CARGO_BIN_EXE_castflow"));
    assert_eq!(report.args(["report", "no/such"]).stderr(writer).status().unwrap().code(), Some(1));
}
