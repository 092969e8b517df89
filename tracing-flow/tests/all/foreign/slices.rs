//! Stages as slices: `ml` runs beside `scale`, and overlaps that of the next frame.

use super::*;

const STAGES: [(&str, u64, u64); 3] =
    [("ml", 0, 30_000), ("scale", 0, 15_000), ("composite", 31_000, 33_000)];

fn packet(micros: u64, event: Message) -> Message {
    new().number(8, (START_US + micros) * 1000).number(10, 1).bytes(11, event)
}

/// `form` makes the packets of a slice from its frame, an event with its track, its name and times.
fn pipeline(form: impl Fn(u64, Message, &str, [u64; 2]) -> Vec<Message>) -> Vec<u8> {
    let slice = |frame: u64, place: u64| {
        let (name, begin, end) = STAGES[place as usize];
        form(
            frame,
            new().number(11, 1 + place * 2 + frame % 2),
            name,
            [begin, end].map(|it| frame * 20_000 + it),
        )
    };
    trace((0..COUNT).rev().flat_map(|frame| [0, 1, 2].map(|place| slice(frame, place))).flatten())
}

#[track_caller]
fn assert_pipeline(bytes: &[u8], argument: Option<&str>) {
    let (records, _) = read_files(&[bytes], argument).unwrap();
    assert_eq!(frames(&records).len(), COUNT as usize);
    for frame in frames(&records) {
        let took =
            |name| frame.stages().find(|it| it.name == name).unwrap().duration.as_micros() as u64;
        assert_eq!(STAGES.map(|it| took(it.0)), STAGES.map(|it| it.2 - it.1));
    }
}

#[test]
fn a_slice_is_a_stage_until_its_end() {
    let bytes = pipeline(|frame, track, name, [begin, end]| {
        let opening =
            track.clone().number(9, 1).bytes(23, format!("Frame.{name}")).fixed(47, frame);
        let inner = track.clone().number(9, 1).bytes(23, "malloc");
        let closing = track.number(9, 2);
        vec![
            packet(begin, opening),
            packet(begin, inner),
            packet(begin + 9, closing.clone()),
            packet(end, closing),
        ]
    });
    assert_pipeline(&bytes, None);
}

#[test]
fn legacy_events_bind_their_flows() {
    let legacy = |phase: u8| new().number(2, phase.into());
    let by_bind_id = pipeline(|frame, track, name, [begin, end]| {
        let whole = legacy(b'X').number(3, end - begin).number(8, frame);
        vec![packet(begin, track.bytes(23, format!("Frame.{name}")).bytes(6, whole))]
    });
    let by_flow_events = pipeline(|frame, track, name, [begin, end]| {
        let link = legacy(if name == "ml" { b's' } else { b't' }).number(6, frame);
        let opening = track.clone().number(9, 1).bytes(23, format!("Frame.{name}"));
        vec![
            packet(begin + 5, track.clone().bytes(6, link)),
            packet(begin, opening),
            packet(end, track.number(9, 2)),
        ]
    });
    [by_bind_id, by_flow_events].iter().for_each(|bytes| assert_pipeline(bytes, None));
}

#[test]
fn an_argument_at_either_end_stands_in_for_flows() {
    let bytes = pipeline(|frame, track, name, [begin, end]| {
        let seconds = new().bytes(10, "pts").fixed(5, (frame as f64 / 50.0).to_bits());
        let mut ends = [track.clone().number(9, 1).bytes(23, name), track.number(9, 2)];
        let carrier = usize::from(name == "scale");
        ends[carrier] = ends[carrier].clone().bytes(4, seconds);
        [begin, end].into_iter().zip(ends).map(|(at, event)| packet(at, event)).collect()
    });
    assert_pipeline(&bytes, Some("pts"));
    assert_pipeline(&bytes, Some("debug.pts"));
    assert_refused(&bytes, "--frame-arg. The commonest are: pts");
}
