//! Open Screen's traces: a file for each process, and ids that count from 0 in each stream.

use super::*;

const SENDER: [(&str, u64); 4] =
    [("Capture", 0), ("Encode.End", 6000), ("Enqueued", 6100), ("Acked", 12_100)];
const RECEIVER: [(&str, u64); 5] = [
    ("Complete", 9100),
    ("Ready", 9200),
    ("Ready", 9300),
    ("Decode.End", 12_000),
    ("PlayedOut", 400_000),
];

/// Ten seconds of each stream: its rate, its first id, and when it starts in microseconds.
fn process(
    steps: &[(&str, u64)],
    streams: &[(u64, u64, u64)],
    clock: u64,
    flow: fn(u64) -> u64,
) -> Vec<u8> {
    let mut events = Vec::new();
    for &(rate, first, start) in streams {
        for (frame, (name, after)) in
            (0..10 * rate).flat_map(|it| steps.iter().map(move |step| (it, step)))
        {
            events.push((
                clock + start + frame * 1_000_000 / rate + after,
                format!("Frame.{name}"),
                first + frame,
            ));
        }
    }
    events.sort();
    let packet = |(micros, name, id)| {
        let event = new().number(9, 3).bytes(23, name).fixed(47, flow(id));
        new().number(8, 1000 * (START_US + micros)).number(10, 1).bytes(11, event)
    };
    trace(events.into_iter().map(packet))
}

/// Each stream's name, and how many of its frames took 400 ms, 3 of them in the network.
fn flawless(records: &[Record]) -> Vec<(String, usize)> {
    let mut names = std::collections::BTreeMap::new();
    for record in records {
        if let Record::Stream { stream, info, .. } = record {
            names.insert(info.name.clone().unwrap(), *stream);
        }
    }
    let is_near = |span: Option<std::time::Duration>, ms: f64| {
        span.is_some_and(|it| (it.as_secs_f64() * 1e3 - ms).abs() < 0.1)
    };
    let is_right = |frame: &&&tracing_flow::Timeline| {
        is_near(frame.latency(), 400.0)
            && is_near(frame.stages().find(|it| it.name == "network").map(|it| it.duration), 3.0)
    };
    let count =
        |stream| frames(records).iter().filter(is_right).filter(|it| it.stream == stream).count();
    names.into_iter().map(|(name, stream)| (name, count(stream))).collect()
}

#[test]
fn two_processes_are_one_session_on_one_host_or_two() {
    for clocks in [[0, 0], [0, 86_400_000_000], [700_000, 0]] {
        let [sender, receiver] = [(&SENDER[..], clocks[0]), (&RECEIVER, clocks[1])]
            .map(|(steps, clock)| process(steps, &[(30, 0, 0)], clock, |id| id));
        let (records, notes) = read_files(&[&sender, &receiver], None).unwrap();
        assert_eq!(flawless(&records), [("video".into(), 300)], "{clocks:?}");
        assert_eq!(notes.len(), usize::from(clocks != [0, 0]));
        assert!(records == read_files(&[&receiver, &sender], None).unwrap().0);
    }
}

#[test]
fn audio_and_video_are_told_apart_by_their_rates() {
    // Starting together, with either ahead, with video the faster, and in mid-stream.
    for streams @ [(video, ..), (audio, ..)] in [
        [(30, 0, 0), (100, 0, 0)],
        [(30, 0, 0), (100, 0, 350_000)],
        [(25, 0, 123_000), (100, 0, 0)],
        [(60, 0, 0), (50, 0, 7000)],
        [(30, 1500, 0), (100, 5000, 0)],
    ] {
        let [sender, receiver] =
            [&SENDER[..], &RECEIVER].map(|steps| process(steps, &streams, 0, |id| id));
        let (records, notes) = read_files(&[&sender, &receiver], None).unwrap();
        let expected =
            [("audio".into(), 10 * audio as usize), ("video".into(), 10 * video as usize)];
        assert_eq!(flawless(&records), expected, "{streams:?}");
        assert!(notes[0].contains("told apart by their rates"));
    }
}

#[test]
fn what_cannot_be_told_apart_is_refused_with_its_cause() {
    for steps in [&SENDER[..], &RECEIVER] {
        assert_refused(
            &process(steps, &[(30, 0, 0)], 0, |_| u64::MAX),
            "Open Screen's Perfetto back end",
        );
        assert_refused(
            &process(steps, &[(50, 0, 0), (50, 0, 5000)], 0, |id| id),
            "cannot tell its frames apart",
        );
    }
    let [sender, other] = [(&SENDER[..], 0), (&RECEIVER, 9000)]
        .map(|(steps, first)| process(steps, &[(30, first, 0)], 0, |id| id));
    assert!(matches!(read_files(&[&sender, &other], None), Err(ReadError::UnrelatedFiles)));
}
