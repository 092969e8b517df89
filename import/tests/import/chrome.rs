//! One pipeline, in each of the ways that a Chrome JSON trace can tie slices into frames.

use serde_json::{Value, json};

use crate::{Read, assert_refused, read, stage};

/// Each with its thread, and its begin and end in microseconds. A frame comes every 20 ms.
const STAGES: [(&str, u64, u64, u64); 3] =
    [("decode", 1, 0, 5000), ("ml", 2, 6000, 24_000), ("show", 3, 25_000, 27_000)];

/// The events that `form` makes of each stage of each frame, from a whole slice and its frame.
fn events(form: impl Fn(Value, u64) -> Vec<Value>) -> Vec<Value> {
    let slice = |frame: u64, (name, thread, begin, end): (&str, u64, u64, u64)| json!({"name": name, "cat": "app", "ph": "X", "ts": frame * 20_000 + begin, "dur": end - begin, "pid": 1, "tid": thread});
    let all = (0..50).flat_map(|frame| STAGES.map(|it| form(slice(frame, it), frame))).flatten();
    [json!({"ph": "M", "name": "thread_name", "args": {"name": "main"}})]
        .into_iter()
        .chain(all)
        .collect()
}

fn with(event: &Value, more: Value) -> Value {
    let mut event = event.clone();
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

fn end_of(slice: &Value) -> u64 {
    slice["ts"].as_u64().unwrap() + slice["dur"].as_u64().unwrap()
}

fn object(events: Vec<Value>) -> String {
    json!({"otherData": {"version": 1}, "traceEvents": events}).to_string()
}

fn by_argument() -> Vec<Value> {
    events(|slice, frame| vec![with(&slice, json!({"args": {"picture": frame}}))])
}

pub(crate) fn plain() -> String {
    object(by_argument())
}

#[track_caller]
fn assert_pipeline(found: Result<Read, String>) -> Read {
    let found = found.unwrap();
    assert_eq!(found.frames.len(), 50);
    for frame in &found.frames {
        assert_eq!(
            (frame.3, STAGES.map(|it| stage(frame, it.0))),
            (27_000, [5000, 18_000, 2000].map(Some))
        );
    }
    found
}

#[test]
fn an_argument_of_any_type_ties_slices_into_frames() {
    let found = assert_pipeline(read(plain(), Some("picture")));
    assert!(found.frames.iter().map(|it| it.1).eq((0..50).map(Some)));
    let values: [fn(u64) -> Value; 4] = [
        |n| json!(n as f64 / 50.0),
        |n| json!(format!("f{n}")),
        |n| json!(format!("{n:#x}")),
        |n| json!(n % 4),
    ];
    for value in values {
        let nested = events(|slice, frame| {
            vec![with(&slice, json!({"args": {"data": {"pts": value(frame)}}}))]
        });
        assert_pipeline(read(object(nested), Some("data.pts")));
    }
}

#[test]
fn pipelines_that_share_only_the_arguments_name_are_streams_of_their_own() {
    let sound = |n: u64| json!({"name": "Audio Encode", "ph": "X", "ts": n * 10_000, "dur": 300, "args": {"rtp": n * 480}});
    let mut all = events(|slice, frame| vec![with(&slice, json!({"args": {"rtp": frame * 1800}}))]);
    all.extend((0..100).map(sound));
    let mut found = read(object(all), Some("rtp")).unwrap();
    assert_eq!(
        found.frames.extract_if(.., |it| (&*it.0, it.3) == ("Audio Encode", 300)).count(),
        100
    );
    assert!(assert_pipeline(Ok(found)).notes[0].contains("each is taken for a stream"));

    let either = |n: u64| {
        with(&sound(n), json!({"name": if n.is_multiple_of(4) { "key" } else { "delta" }}))
    };
    assert!(read(object((0..100).map(either).collect()), Some("rtp")).unwrap().notes.is_empty());
}

#[test]
fn begins_and_ends_pair_up_around_other_slices_and_in_any_order() {
    let mut events = events(|slice, frame| {
        let inner = with(&slice, json!({"name": "malloc", "ts": end_of(&slice) - 900}));
        let end = |ts: u64, args| json!({"ph": "E", "ts": ts, "pid": 1, "tid": slice["tid"], "args": args});
        let ends =
            [end(end_of(&slice) - 100, json!({})), end(end_of(&slice), json!({"picture": frame}))];
        [[&slice, &inner].map(|it| with(it, json!({"ph": "B"}))), ends].concat()
    });
    events.reverse();
    assert_pipeline(read(object(events), Some("picture")));
}

#[test]
fn async_slices_and_every_kind_of_flow_need_no_argument() {
    let forms: [fn(Value, u64) -> Vec<Value>; 5] = [
        |slice, frame| {
            vec![with(&slice, json!({"bind_id": format!("{frame:#x}"), "flow_out": true}))]
        },
        |slice, frame| {
            [("b", slice["ts"].clone()), ("e", end_of(&slice).into())]
                .map(|(ph, ts)| {
                    with(&slice, json!({"ph": ph, "ts": ts, "tid": ph, "id2": {"local": frame}}))
                })
                .into()
        },
        |slice, frame| {
            [("S", slice["ts"].clone()), ("F", end_of(&slice).into())]
                .map(|(ph, ts)| with(&slice, json!({"ph": ph, "ts": ts, "id": frame})))
                .into()
        },
        |slice, frame| {
            let phase = ["s", "t", "f"][slice["tid"].as_u64().unwrap() as usize - 1];
            vec![with(&slice, json!({"name": "link", "ph": phase, "id": frame, "bp": "e"})), slice]
        },
        // An id for each arrow, which leaves at a slice's end and arrives before the next.
        |slice, frame| {
            let arrow = frame * 10 + slice["tid"].as_u64().unwrap();
            let arrives = with(
                &slice,
                json!({"ph": "f", "id": arrow - 1, "ts": slice["ts"].as_i64().unwrap() - 10}),
            );
            vec![
                with(&slice, json!({"ph": "s", "id": arrow, "ts": end_of(&slice)})),
                arrives,
                slice,
            ]
        },
    ];
    for form in forms {
        assert!(
            assert_pipeline(read(object(events(form)), None)).notes[0]
                .contains("each flow is taken for a frame")
        );
    }
}

#[test]
fn an_array_need_not_be_closed_and_a_cut_event_is_left_out() {
    let lines: String = by_argument().iter().map(|event| format!("{event},\n")).collect();
    for file in [
        Value::from(by_argument()).to_string(),
        format!("[{lines}"),
        format!("\u{feff}[\r\n{lines}]"),
    ] {
        assert!(!assert_pipeline(read(file, Some("picture"))).cut_short);
    }
    for file in [format!("[{lines}{{\"name\": \"dec"), format!("{{\"traceEvents\": [{lines}")] {
        assert!(assert_pipeline(read(file, Some("picture"))).cut_short);
    }
}

#[test]
fn a_refusal_says_what_to_give() {
    assert_refused(read(plain(), None), &["--frame-arg", "picture"]);
    assert_refused(read(plain(), Some("frame")), &["\"frame\"", "picture"]);
    assert_refused(
        read("[\n{\"ph\": \"X\", \"ts\": \"noon\"}]", None),
        &["`ts`", "\"noon\"", "line 2"],
    );
    assert_refused(
        read("[{\"ph\": \"X\", \"ts\": 1},\n\n{ph}]", None),
        &["not a valid Chrome JSON trace", "line 3"],
    );
}
