//! Our traces, as Perfetto's own trace processor reads them.

use std::path::Path;
use std::process::Command;

use castflow_analysis::Analysis;
use castflow_link::sim::Clock;
use castflow_testbed::{MS, Rig, SECOND, Scenario, Stage, Stall, recorded};
use tracing_flow::{FlightLimits, Flow, Recorder, Rotation, Side, Step, StreamInfo, Timestamp};
use tracing_subscriber::prelude::*;

/// Perfetto's own complaints, and slices that never end, which it does not count.
const FAULTS: &str = "
    select name from stats where value > 0 and (severity != 'info' or name in (
        'track_event_tokenizer_errors', 'track_event_parser_errors',
        'tokenizer_skipped_packets', 'interned_data_tokenizer_errors'))
    union all select name from slice where dur = -1";

/// Each flow that begins at a capture, followed to its end.
const CHAINS: &str = "
    create perfetto table step as
    with recursive walk(start, id) as (
        select id, id from slice where name = 'Frame.Capture'
        union all select start, slice_in from walk join flow on slice_out = walk.id)
    select start, name, ts, category, track_id,
        extract_arg(arg_set_id, 'debug.stream') as stream,
        extract_arg(arg_set_id, 'debug.frame') as frame
    from walk join slice using (id) where name glob 'Frame.*';";

/// The rows of each query's answer, without headings.
fn query<const N: usize>(trace: &Path, sql: [&str; N]) -> [Vec<String>; N] {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/perfetto-check");
    let output = Command::new(script).arg("query").arg(trace).args(sql).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let rows = |table: &str| table.lines().skip(1).map(|row| row.replace('\t', " ")).collect();
    text.split("\n\n").map(rows).collect::<Vec<_>>().try_into().unwrap()
}

/// Audio and video between two hosts, with loss, and a stall that drops frames.
fn eventful() -> Scenario {
    let mut scenario = Scenario { audio: true, ..Scenario::default() };
    (scenario.network.delay, scenario.network.loss) = (10 * MS, 0.02);
    scenario.costs.jitter = 0.2;
    scenario.receiver_clock = Clock { offset: 7_200_000_000_000, drift_ppm: 200.0 };
    scenario.stalls.push(Stall { stage: Stage::Decode, at: 3 * SECOND, length: 150 * MS });
    scenario
}

#[test]
#[ignore = "needs Perfetto"]
fn every_played_frame_is_one_chain_and_its_latencies_are_the_reports() {
    let (trace, analysis) = (tempfile::NamedTempFile::new().unwrap(), Analysis::new());
    let recorder = Recorder::new().file(trace.path()).unwrap().observer(analysis.clone());
    let rig = recorded(recorder, || Rig::play(eventful(), 6 * SECOND));
    let [faults, played, strays, mixed, capture, hosts, counters, delayed, latencies, stages] = query(
        trace.path(),
        [
            FAULTS,
            &format!("{CHAINS} select stream, count(*) from step where name = 'Frame.PlayedOut' group by 1"),
            // Off the chains lie only repairs. No step lies on two, or twice on one.
            "select name from slice where name glob 'Frame.*' and name not in
                ('Frame.Nack', 'Frame.Retransmit', 'Frame.Recovered') group by 1
             having count(*) != (select count(distinct start) from step where name = slice.name)",
            "select start from step group by 1 having count(distinct stream) > 1 or count(distinct frame) > 1",
            "select min(b.ts - a.ts) > 3e6 from step a join step b using (start)
             where a.stream = 'video' and a.name = 'Frame.Capture' and b.name = 'Frame.Encode'",
            "select distinct step.category, process.name from step join track lane on lane.id = track_id
             join track stream on stream.id = lane.parent_id
             join process on upid = extract_arg(stream.dimension_arg_set_id, 'upid') order by 1",
            "select distinct name from counter_track",
            "select distinct name from slice where name glob 'delayed by *'",
            "select a.stream, a.name, b.name, avg(b.ts - a.ts) / 1e6, max(b.ts - a.ts) / 1e6
             from step a join step b using (start) group by 1, 2, 3",
            "select stream.name, slice.name, '-', avg(dur) / 1e6, max(dur) / 1e6 from slice
             join track lane on lane.id = track_id join track stream on stream.id = lane.parent_id
             where depth = 1 and slice.name not glob 'Frame.*' group by 1, 2",
        ],
    );
    assert_eq!([faults, strays, mixed].concat(), [""; 0]);
    let audio = rig.audio().filter(|trip| trip.played.is_some()).count();
    let video = rig.video().filter(|trip| trip.played.is_some()).count();
    assert_eq!(played, [format!("audio {audio}"), format!("video {video}")]);
    assert_eq!(capture, ["1"], "capture is back-dated");
    assert_eq!(hosts, ["receiver this host", "sender peer"]);
    for name in ["rtt_ms", "unacked_frames", "bitrate_kbps", "buffer_depth_frames"] {
        assert!(counters.contains(&name.into()), "{counters:?}");
    }
    assert!(delayed.contains(&"delayed by decode".into()), "{delayed:?}");

    let summaries = [
        ("end_to_end", "Frame.Capture Frame.PlayedOut"),
        ("sender_blocking", "Frame.Encode Frame.Enqueued"),
        ("network_latency", "Frame.Enqueued Frame.Complete"),
        ("receiver_queueing", "Frame.Complete Frame.Ready"),
        ("application_latency", "Frame.Ready Frame.PlayedOut"),
    ];
    for stream in &analysis.report().streams {
        let summaries = summaries.map(|(name, steps)| (steps.to_owned(), &stream.latency_ms[name]));
        let each_stage = stream.stages_ms.iter().map(|(name, it)| (format!("{name} -"), it));
        for (key, reported) in summaries.into_iter().chain(each_stage) {
            let key = format!("{} {key} ", stream.name);
            let row = latencies.iter().chain(&stages).find_map(|row| row.strip_prefix(&key));
            let in_sql = row.expect(&key).split(' ').map(|it| it.parse::<f64>().unwrap());
            for (sql, report) in in_sql.zip([reported.mean, reported.max]) {
                assert!((sql - report).abs() <= 0.001 + report / 1000.0, "{key}{sql} {report}");
            }
        }
    }
}

#[test]
#[ignore = "needs Perfetto"]
fn a_rotated_file_loads_alone_with_its_track_names_even_if_it_is_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    let rotation = Rotation { file_bytes: 200_000, files: 100 };
    recorded(Recorder::new().rotating(folder.path(), rotation).unwrap(), || {
        Rig::play(eventful(), 6 * SECOND)
    });
    let third = folder.path().join("trace-000003.pftrace");
    let tracks = "select distinct stream.name, lane.name from slice join track lane on lane.id = track_id
        join track stream on stream.id = lane.parent_id where slice.name glob 'frame *' order by 1, 2";
    let [faults, names] = query(&third, [FAULTS, tracks]);
    assert_eq!(faults, [""; 0]);
    assert_eq!(names, ["audio receiver", "audio sender", "video receiver", "video sender"]);
    std::fs::File::options().write(true).open(&third).unwrap().set_len(150_001).unwrap();
    assert_eq!(query(&third, [tracks]), [names]);
}

#[test]
#[ignore = "needs Perfetto"]
fn the_flight_recorder_saves_a_stutter_with_its_cause() {
    let (folder, mut scenario) = (tempfile::tempdir().unwrap(), Scenario::default());
    scenario.stalls.push(Stall { stage: Stage::Render, at: 20 * SECOND, length: 300 * MS });
    let recorder = Recorder::new().flight(folder.path(), FlightLimits::default()).unwrap();
    recorded(recorder.observer(Analysis::new()), || Rig::play(scenario, 30 * SECOND));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    let worst = "select name from slice where name glob 'delayed by *' order by dur desc limit 1";
    let seconds = "select (end_ts - start_ts) / 1000000000 from trace_bounds";
    let answers = query(&folder.path().join("flight-000001.pftrace"), [FAULTS, worst, seconds]);
    assert_eq!(answers.concat(), ["delayed by render", "10"]);
}

#[test]
#[ignore = "needs Perfetto"]
fn the_manuals_queries_find_rows() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let recorder = Recorder::new().file(trace.path()).unwrap().observer(Analysis::new());
    recorded(recorder, || Rig::play(eventful(), 4 * SECOND));
    let blocks = include_str!("../../docs/reading-a-trace.md").split("```sql").skip(1);
    let queries: Vec<_> = blocks.filter_map(|block| block.split("```").next()).collect();
    for rows in query::<5>(trace.path(), queries.try_into().unwrap()) {
        assert!(!rows.is_empty() && !rows.concat().contains("NULL"), "{rows:?}");
    }
}

#[test]
#[ignore = "needs Perfetto"]
fn the_embedders_spans_lie_on_the_same_timeline_in_the_same_process() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let (layer, recording) = Recorder::new().file(trace.path()).unwrap().start();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        let frame = Flow::open(Side::Receiver, StreamInfo::video("video")).frame(0);
        let mark = |step| {
            std::thread::sleep(5 * MS);
            frame.step(step, Timestamp::now());
            std::thread::sleep(5 * MS);
        };
        mark(Step::Capture);
        let first = tracing::info_span!("upload", bytes = 7);
        mark(Step::DecodeEnd);
        // Spans of async tasks overlap without nesting.
        let second = tracing::info_span!("compose");
        drop(first);
        mark(Step::RenderEnd);
        drop(second);
        mark(Step::PlayedOut);
        tracing::debug_span!("chatter").in_scope(|| tracing::info!("done"));
    });
    recording.finish().unwrap();
    let [faults, within, processes] = query(
        trace.path(),
        [
            FAULTS,
            "select span.name, step.name, extract_arg(span.arg_set_id, 'debug.bytes')
             from slice span join slice step on step.ts between span.ts and span.ts + span.dur
             where span.name in ('upload', 'compose', 'chatter') and step.name glob 'Frame.*' order by span.ts",
            "select count(*) from process where pid > 0",
        ],
    );
    assert_eq!(faults, [""; 0]);
    assert_eq!(within, ["upload Frame.Decode.End 7", "compose Frame.Render.End NULL"]);
    assert_eq!(processes, ["1"]);
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn every_branch_is_in_the_flow_table() {
    use tracing_flow::{Host, OfflineRecording, Role, StreamKey};

    let (trace, at) = (tempfile::NamedTempFile::new().unwrap(), |millis| {
        castflow_testbed::at(SECOND + millis * MS)
    });
    let mut out = OfflineRecording::new(Host::local(), 0).file(&trace).unwrap();
    let [camera, left, right] = [(1, "camera"), (2, "left"), (3, "right")].map(|(key, name)| {
        out.open(StreamKey(key), Side::Receiver, Host::local(), at(0), StreamInfo::video(name))
    });
    for id in 0..10u32 {
        let (frame, at) = (camera.frame(id.into()), |millis| at(id * 10 + millis));
        out.step(frame, Step::Capture, at(0));
        for (name, from, to) in [("ml", 0, 20), ("scale", 0, 15), ("composite", 20, 22)] {
            out.stage(frame, name, Role::Work, at(from)..at(to));
        }
        for output in [left, right].map(|it| it.frame(id.into())) {
            out.made_from(output, frame, at(22));
            out.step(output, Step::PlayedOut, at(30));
        }
    }
    out.finish().unwrap();
    let edges = "select a.name, b.name, count(*) from flow
        join slice a on a.id = slice_out join slice b on b.id = slice_in
        where a.name in ('Frame.Capture', 'ml', 'scale', 'composite') group by 1, 2 order by 1, 2";
    let ends = format!(
        "{CHAINS} select stream, count(distinct start) from step where name = 'Frame.PlayedOut' group by 1"
    );
    let [faults, edges, ends] = query(trace.path(), [FAULTS, edges, &ends]);
    assert_eq!(faults, [""; 0]);
    let forks = ["Frame.Capture ml 10", "Frame.Capture scale 10", "composite Flow.Branch 10"];
    assert_eq!(edges, [&forks[..], &["ml composite 10", "scale composite 10"]].concat());
    assert_eq!(ends, ["left 10", "right 10"]);
}
