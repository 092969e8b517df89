use tracing_flow::Outcome;

use crate::{Read, assert_refused, read, read_all, stage};

const HEADER: &str =
    "frame,capture_ms,ml_begin_ms,ml_end_ms,scale_begin_ms,scale_end_ms,upload_ms,played_out_ms";

/// 25 fps, with `ml` beside `scale`.
fn times(frame: u32) -> [f64; 7] {
    [0.0, 0.5, 20.5, 0.5, 15.75, 22.0, 28.0].map(|ms| f64::from(frame) * 40.0 + ms)
}

fn table(header: &str, delimiter: &str, cell: impl Fn(f64) -> String) -> Vec<String> {
    let row =
        |frame: u32| [frame.to_string(), times(frame).map(&cell).join(delimiter)].join(delimiter);
    [header.replace(',', delimiter)].into_iter().chain((0..60).map(row)).collect()
}

fn lines() -> Vec<String> {
    table(HEADER, ",", |ms| format!("{ms:.3}"))
}

fn text(lines: &[String]) -> String {
    lines.join("\n") + "\n"
}

pub(crate) fn plain() -> String {
    text(&lines())
}

fn objects() -> Vec<String> {
    let member = |(key, value): (&str, &str)| format!("\"{key}\": {value}");
    let object = |row: &String| {
        HEADER.split(',').zip(row.split(',')).map(member).collect::<Vec<_>>().join(", ")
    };
    lines()[1..].iter().map(|row| format!("{{{}}}", object(row))).collect()
}

pub(crate) fn json_lines() -> String {
    text(&objects())
}

#[track_caller]
fn assert_as_plain(found: Result<Read, String>) -> Vec<String> {
    let found = found.unwrap();
    assert_eq!(found.frames, read(plain(), None).unwrap().frames);
    assert!(!found.cut_short);
    found.notes
}

/// The plain table with one line changed. The header is line 1.
fn with_line(line: usize, change: impl FnOnce(&str) -> String) -> String {
    let mut lines = lines();
    lines[line - 1] = change(&lines[line - 1]);
    text(&lines)
}

#[test]
fn pairs_are_stages_and_other_times_are_steps() {
    let Read { frames, notes, .. } = read(plain(), None).unwrap();
    assert_eq!((frames.len(), notes.len()), (60, 0));
    for (frame, id) in frames.iter().zip(0..) {
        assert_eq!(
            (&*frame.0, frame.1, frame.2, frame.3),
            ("video", Some(id), Outcome::Played, 28_000)
        );
        let stages = ["ml", "scale", "upload", "present_wait"].map(|name| stage(frame, name));
        assert_eq!(stages, [20_000, 15_250, 1500, 6000].map(Some));
    }
}

#[test]
fn a_unit_ends_the_name_or_is_given() {
    let bare = HEADER.replace("_ms", "");
    let unix = |ms: f64| 1_800_000_000_000_000_001 + (ms * 1e6) as u64;
    let seconds = |ms| format!("{}.{:09}", unix(ms) / 1_000_000_000, unix(ms) % 1_000_000_000);
    assert_as_plain(read(text(&table(&bare, ",", |ms| unix(ms).to_string())), Some("ns")));
    assert_as_plain(read(text(&table(&bare, ",", seconds)), Some("s")));
    assert_as_plain(read(
        text(&table(&HEADER.replace("_ms", " (µs)"), ",", |ms| format!("{:e}", ms * 1e3))),
        Some("s"),
    ));
    assert_as_plain(read(
        text(&table(&bare, ",", |ms| format!("2030-01-31T23:59:{:09.6}Z", ms / 1e3))),
        None,
    ));
    assert_refused(
        read(text(&table(&bare, ",", |ms| ms.to_string())), None),
        &["a, line 2", "`capture`", "--unit"],
    );
}

#[test]
fn a_table_as_spreadsheets_save_it_gives_the_same() {
    let comma = |ms: f64| ms.to_string().replace('.', ",");
    let grouped = |ms: f64| match ms >= 1000.0 {
        true => format!("\"{},{:06.2}\"", (ms / 1000.0).floor(), ms % 1000.0),
        false => format!("{ms:.2}"),
    };
    for file in [
        format!("\u{feff}{}", plain().replace('\n', "\r\n")),
        plain().replace('\n', "\r"),
        plain().trim_end().into(),
        plain().replace('\n', ",,\n,,,\n\n"),
        plain().replace(',', " , "),
        format!("sep=;\n{}", text(&table(HEADER, ";", comma))),
        text(&table(HEADER, "\t", comma)),
        text(&table(HEADER, ",", |ms| format!("\"{}\"", comma(ms)))),
        text(&table(HEADER, ",", grouped)),
        text(&table(
            "Frame,Capture [ms],ML begin [ms],ML end [ms],scaleBeginMs,scaleEndMs,Upload ms,Played out (ms)",
            ",",
            |ms| ms.to_string(),
        )),
        text(&table(HEADER, ",", |ms| format!("{} s", ms / 1e3))),
        with_line(1, |header| format!("{}\n{}", header.replace("_ms", ""), ",[ms]".repeat(7))),
        format!("Frame timings, in ms\n# run 7\n\n{}", plain()),
        with_line(30, |line| format!("{HEADER}\n# restarted\n{line}")),
        format!("{}Mean,1,2,3,4,5,6,7\nExported on Monday\n", plain()),
    ] {
        assert_as_plain(read(&file, None).map_err(|error| format!("{error} in {}", &file[..300])));
    }
    let wide = format!("\u{feff}{}", text(&table(HEADER, "\t", comma)));
    assert_as_plain(read(wide.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), None));
}

#[test]
fn json_lines_and_an_array_of_objects_give_the_same() {
    assert_as_plain(read(json_lines(), None));
    assert_as_plain(read(format!("[\n{}\n]", objects().join(",\n").replace(", ", ",\n  ")), None));
    let with_others = json_lines()
        .replace('}', r#", "note": "a } b", "gpu": {"load": 1}, "drop_ms": NaN, "x_ms": null}"#);
    assert!(assert_as_plain(read(with_others, None))[0].contains("`note`, `gpu`"));
}

#[test]
fn rows_may_come_in_any_order_or_twice() {
    let mut lines = lines();
    lines[1..].reverse();
    lines.extend_from_within(5..9);
    lines[1..]
        .sort_by_key(|line| line.bytes().fold(7u8, |hash, byte| hash.wrapping_mul(31) ^ byte));
    assert_as_plain(read(text(&lines), None));
}

#[test]
fn a_frame_may_be_spread_over_rows_and_files() {
    let part = |columns: &[usize]| {
        let cut = |line: &String| {
            columns.iter().map(|&it| line.split(',').nth(it).unwrap()).collect::<Vec<_>>().join(",")
        };
        text(&lines().iter().map(cut).collect::<Vec<_>>())
    };
    assert_as_plain(read_all(
        &[part(&[0, 6, 7]).as_bytes(), part(&[0, 1, 2, 3, 4, 5]).as_bytes()],
        None,
    ));
}

#[test]
fn a_row_for_each_stage_gives_the_same_if_it_names_that_stage() {
    let rows = |frame: u32| {
        let [capture, ml, ml_end, scale, scale_end, upload, shown] = times(frame);
        let steps = [("capture", capture), ("upload", upload), ("PlayedOut", shown)]
            .map(|(name, at)| format!("{frame},{name},{at},,\n"));
        format!("{}{frame},ml,,{ml},{ml_end}\n{frame},scale,,{scale},{scale_end}\n", steps.concat())
    };
    let file =
        format!("frame,stage,time_ms,start_ms,end_ms\n{}", (0..60).map(rows).collect::<String>());
    assert_as_plain(read(file, None));
    let unnamed =
        (0..200).map(|n| format!("{},{}\n", n / 2, n / 2 * 20 + n % 2 * 50)).collect::<String>();
    assert_refused(
        read(format!("frame,time_ms\n{unnamed}"), None),
        &["line 3", "line 2", "`stage` column"],
    );
}

#[test]
fn streams_count_their_frames_apart_and_ids_may_wrap() {
    let row = |n: u32| {
        format!("{0},audio,{1},{2}\n{0},Left eye,{1},{3}\n", n % 16, n * 20, n * 20 + 5, n * 20 + 9)
    };
    let file =
        format!("frame,stream,capture_ms,played_out_ms\n{}", (0..50).map(row).collect::<String>());
    let found: Vec<_> =
        read(&file, None).unwrap().frames.into_iter().map(|it| (it.0, it.1, it.3)).collect();
    let stream = |name: &'static str, latency| {
        (0..50).map(move |n| (name.to_owned(), Some(n % 16), latency))
    };
    assert_eq!(found, stream("Left eye", 9000).chain(stream("audio", 5000)).collect::<Vec<_>>());
    assert_refused(
        read(file.replace("stream", "source"), None),
        &["a, line 3", "line 2 of a", "`stream` or `stage` column"],
    );
}

#[test]
fn a_frame_with_no_playout_was_dropped_unless_the_table_ends_first() {
    let mut lines = lines();
    for (line, missing) in [(11, ""), (12, "NA"), (60, "")] {
        lines[line] = format!("{},{missing}", lines[line].rsplit_once(',').unwrap().0);
    }
    let frames = read(text(&lines), None).unwrap().frames;
    let unplayed: Vec<_> = frames
        .iter()
        .filter(|it| it.2 != Outcome::Played)
        .map(|it| (it.1.unwrap(), it.2))
        .collect();
    assert_eq!(
        unplayed,
        [(10, Outcome::Dropped), (11, Outcome::Dropped), (59, Outcome::Unfinished)]
    );
}

#[test]
fn columns_that_are_not_moments_are_left_out_and_named() {
    let mut lines = lines();
    lines[0] += ",latency_ms,width,codec,wall_ms";
    (1..).zip(&mut lines[1..]).for_each(|(n, line)| {
        *line += &format!(",{},1920,vp8,{}", 28 + n % 3, 1_800_000_000_000u64 + n * 40)
    });
    for unit in [None, Some("ms")] {
        let notes = assert_as_plain(read(text(&lines), unit));
        assert!(notes[0].ends_with("`latency_ms`, `width`, `codec`, `wall_ms`."), "{notes:?}");
    }
}

#[test]
fn a_file_that_ends_within_a_row_is_cut_short() {
    for (file, lost) in [(plain(), 7), (json_lines(), 9)] {
        let found = read(&file[..file.len() - lost], None).unwrap();
        assert_eq!((found.frames.len(), found.cut_short), (59, true));
    }
}

#[test]
fn a_fault_is_named_with_its_line_its_value_and_the_fix() {
    let cell = |line, column: usize, value: &str| {
        with_line(line, |line| {
            let mut cells: Vec<_> = line.split(',').collect();
            cells[column] = value;
            cells.join(",")
        })
    };
    for (file, words) in [
        (cell(9, 3, "soon"), &["a, line 9", "`ml_end_ms` is \"soon\"", "Leave the cell empty"][..]),
        (cell(9, 3, "soon").replace('\n', "\r\n\r\n"), &["a, line 17"]),
        (cell(61, 3, "soon"), &["a, line 61"]),
        (cell(9, 3, "100"), &["line 9", "`ml_end_ms` is 180.5ms before `ml_begin_ms`"]),
        (cell(40, 7, "0"), &["line 40", "`played_out_ms` is 1.52s before `capture_ms`"]),
        (cell(9, 0, "seven"), &["line 9", "\"seven\""]),
        (cell(9, 1, "280,5"), &["line 9", "9 cells, and the header 8"]),
        (cell(9, 1, "1.7989E+12"), &["line 9", "a spreadsheet has rounded"]),
        (cell(1, 7, "played_out_s"), &["`played_out_s` does not keep time with `capture_ms`"]),
        (cell(1, 6, "Capture (us)"), &["line 1", "`capture_ms` and `Capture (us)` are the same"]),
        ("frame;capture_ms\n0;1,000\n".into(), &["line 2", "\"1,000\"", "decimals or thousands"]),
        (
            format!(
                "frame,capture_ms,encode_ms\n{}",
                (0..99).map(|n| format!("{n},{},4\n", n * n % 7)).collect::<String>()
            ),
            &["`capture_ms` does not advance", "a duration"],
        ),
        (format!("{HEADER}\n"), &["a: no row has a time"]),
        ("Dear reader,\nhello.\n".into(), &["not a table of timings"]),
        (json_lines().replacen("80.000", "80,000", 1), &["line 3", "JSON"]),
        (format!("{}\"{}", plain(), "x".repeat(2 << 20)), &["longer than 1 MiB"]),
        (
            format!("frame{}\n", (0..512).map(|n| format!(",t{n}_ms")).collect::<String>()),
            &["512 columns"],
        ),
    ] {
        assert_refused(read(file, None), words);
    }
}
