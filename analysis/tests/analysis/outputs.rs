//! The report as text, JSON, CSV and a page.

use std::fs::File;
use std::process::Command;
use std::sync::mpsc;

use castflow_analysis::report::ReportError;
use castflow_analysis::{Analysis, CsvWriter, Report};
use serde_json::Value;
use tracing_flow::{Playback, Step, StreamInfo};

use crate::script::*;

const STORED: &str = include_str!("../fixtures/report-1.json");

fn stalled() -> Report {
    pipeline_report(600, |id| [4.0, if id % 120 == 0 && id > 0 { 90.0 } else { 10.0 }, 3.0])
}

fn with_csv(
    info: StreamInfo,
    write: impl FnOnce(&mut Script<'_>),
) -> (Report, Vec<csv::StringRecord>) {
    let (mut analysis, (send, records)) = (Analysis::new(), mpsc::channel());
    let asks = analysis.clone();
    analysis.on_frame(move |record| {
        assert!(!asks.live().is_empty());
        send.send(record.clone()).unwrap();
    });
    play(&mut analysis, info, write);
    let mut bytes = Vec::new();
    let mut writer = CsvWriter::new(&mut bytes).unwrap();
    records.try_iter().for_each(|record| writer.write(&record).unwrap());
    drop(writer);
    let rows = csv::ReaderBuilder::new().has_headers(false).from_reader(&*bytes).into_records();
    (analysis.report(), rows.map(Result::unwrap).collect())
}

#[test]
fn the_text_has_tables_and_ends_in_sentences() {
    insta::assert_snapshot!(stalled());
}

#[test]
fn the_csv_has_a_row_for_each_frame() {
    let (_, rows) = with_csv(on_60_hz(60.0), |script| {
        pipeline(script, 100, |id| [4.0, 10.0, if id == 50 { 20.0 } else { 3.0 }]);
    });
    let cell = |frame: usize, column| {
        &rows[frame + 1][rows[0].iter().position(|it| it == column).unwrap()]
    };
    assert_eq!(rows.len(), 101);
    let columns = ["frame", "outcome", "decode_ms", "render_ms", "frames_delay_ms", "cause"];
    assert_eq!(columns.map(|it| cell(49, it)), ["49", "played", "3", "", "0", ""]);
    assert_eq!(columns.map(|it| cell(50, it)), ["50", "played", "20", "", "16.666667", "decode"]);
    assert_eq!(columns.map(|it| cell(51, it)), ["51", "dropped", "3", "", "", ""]);
}

#[test]
fn names_from_a_trace_stay_text() {
    let name = "=1+1\",<b id=x>\u{1b}[2J\u{202e}";
    let info = StreamInfo { name: Some(name.into()), ..video(50.0) };
    let (report, rows) = with_csv(info, |script| {
        script.announce(0.0, Playback::Scene(name.into()));
        script.recording.counter(script.flow, at(0.0), name, 1.0);
        for (captured, took) in [(0.0, 1.0), (20.0, 1.0), (40.0, 15.0)] {
            script.frame(&[
                (Step::Capture, captured),
                (Step::custom(name), captured + took),
                (Step::PlayedOut, captured + took),
            ]);
        }
    });
    assert_eq!(report.streams[0].causes[0].cause, name);
    assert!(!report.to_html().contains("<b id"));
    let comparison = castflow_analysis::Comparison::new(&report, &report, &Default::default());
    for text in [report.to_string(), comparison.to_string()] {
        assert!(!text.contains(['\u{1b}', '\u{202e}']) && text.contains("\\u{1b}[2J"), "{text}");
    }
    assert_eq!(rows[3][0], format!("'{name}"));
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')));
}

#[test]
fn a_stored_report_of_schema_1_is_read_whole() {
    fn assert_within(stored: &Value, read: &Value) {
        match stored {
            Value::Object(all) => all.iter().for_each(|(key, it)| assert_within(it, &read[key])),
            Value::Array(all) => {
                all.iter().enumerate().for_each(|(at, it)| assert_within(it, &read[at]))
            }
            _ => assert_eq!(stored, read),
        }
    }
    let as_windows_saves_it = format!("\u{feff}{}", STORED.replace('\n', "\r\n"));
    let report = Report::from_json(as_windows_saves_it.as_bytes()).unwrap();
    assert_within(&serde_json::from_str(STORED).unwrap(), &serde_json::to_value(&report).unwrap());
    assert!(report.to_html().contains("Worst frames"));
}

#[test]
fn a_later_schema_and_other_json_are_told_apart() {
    let later = Report::from_json(br#"{ "schema": 2, "streams": "changed" }"#);
    assert!(matches!(later, Err(ReportError::NewerSchema { found: 2 })));
    assert!(matches!(
        Report::from_json(br#"{ "traceEvents": [] }"#),
        Err(ReportError::Malformed(_))
    ));
}

#[test]
fn the_page_refers_to_nothing_outside_itself() {
    let page = stalled().to_html();
    for reference in ["http:", "https:", "src=", "url(", "@import", "<script"] {
        assert!(!page.contains(reference), "{reference}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_the_page_light_and_dark() {
    let folder = tempfile::tempdir().unwrap();
    stalled().save(&folder).unwrap();
    let brightness = |scheme: u8| {
        let output = Command::new("chromium")
            .args(["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1200,1600"])
            .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"])
            .args(["--user-data-dir=profile", "--screenshot=page.png", "--enable-logging=stderr"])
            .args([&format!("--blink-settings=preferredColorScheme={scheme}"), "report.html"])
            .current_dir(&folder)
            .output()
            .unwrap();
        // A request that the page's own policy refused would show on the console.
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !log.contains("CONSOLE"), "{log}");
        let file = std::io::BufReader::new(File::open(folder.path().join("page.png")).unwrap());
        let mut reader = png::Decoder::new(file).read_info().unwrap();
        let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
        let samples = reader.next_frame(&mut bytes).unwrap().color_type.samples();
        let network = bytes.chunks(samples).filter(|pixel| pixel[..3] == [0x2f, 0x7f, 0xe0]);
        assert!(network.count() > 5_000, "the chart's network stage is not drawn");
        bytes.chunks(samples).map(|pixel| usize::from(pixel[1])).sum::<usize>() * samples
            / bytes.len()
    };
    assert!(brightness(0) < 80 && brightness(1) > 200);
}
