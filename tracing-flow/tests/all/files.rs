//! Rotation and the flight recorder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tracing_flow::{
    FlightLimits, Observer, Outcome, Overlay, Playback, Record, RecordError, Recorder, Rotation,
    Side, Step, TraceEnd,
};

use crate::rig::{End, Rig, VIDEO, at, frames, read};

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Plays 50 frames a second in the scene "credits".
fn play(rig: &Rig, count: u64) -> End {
    rig.run(|| {
        let end = End::open(VIDEO, Side::Sender);
        end.flow.playback(at(0), Playback::Scene("credits".into()));
        for id in 0..count {
            end.flow.frame(id).step(Step::Capture, at(id * 20));
            end.flow.frame(id).step(Step::PlayedOut, at(id * 20 + 5));
        }
        end
    })
}

/// The ids of the frames in a file, which must say all that is needed to read it alone.
fn ids(path: &Path) -> Vec<u64> {
    let (records, end) = read(path);
    assert_eq!(end, TraceEnd::Complete);
    let begin = frames(&records)[0].begin();
    let has =
        |wanted: &dyn Fn(&Record) -> bool| records.iter().filter(|it| wanted(it)).count() == 1;
    assert!(has(
        &|it| matches!(it, Record::Stream { info, .. } if info.name.as_deref() == Some("video"))
    ));
    assert!(has(
        &|it| matches!(it, Record::Playback { change: Playback::Scene(it), .. } if it == "credits")
    ));
    assert!(has(&|it| matches!(it, Record::Origin { at, .. } if *at == begin)));
    frames(&records).iter().filter_map(|frame| frame.frame).collect()
}

#[test]
fn rotation_keeps_the_newest_files_and_each_reads_alone() {
    let folder = tempfile::tempdir().unwrap();
    let bystander = folder.path().join("trace-1.pftrace");
    std::fs::write(&bystander, "").unwrap();
    let rotation = Rotation { file_bytes: 20_000, files: 3 };
    let rig = Rig::synchronous(Recorder::new().rotating(folder.path(), rotation).unwrap());
    play(&rig, 1000);
    rig.finish();
    std::fs::remove_file(bystander).unwrap();
    let paths = files(folder.path());
    assert_eq!(paths.len(), 3);
    assert!(paths.iter().all(|path| path.metadata().unwrap().len() < 20_400));
    let kept: Vec<_> = paths.iter().flat_map(|path| ids(path)).collect();
    assert!(kept[0] > 0 && kept.iter().copied().eq(kept[0]..1000));
}

/// Marks so many milliseconds of trouble at some frames.
struct Trouble(fn(u64) -> u64);

impl Observer for Trouble {
    fn observe(&mut self, record: &Record, overlays: &mut Vec<Overlay>) {
        let Record::Frame(frame) = record else { return };
        overlays.push(Overlay {
            stream: frame.stream,
            track: "presentations",
            name: "shown".into(),
            during: frame.begin()..frame.end(),
            annotations: Vec::new(),
            trouble: frame.frame.map(self.0).map(Duration::from_millis),
        });
    }
}

/// The frames in each file after a minute's flight.
fn fly(limits: FlightLimits, trouble: fn(u64) -> u64) -> (Vec<Vec<u64>>, u64) {
    let folder = tempfile::tempdir().unwrap();
    let recorder = Recorder::new().flight(folder.path(), limits).unwrap();
    let rig = Rig::synchronous(recorder.observer(Trouble(trouble)));
    play(&rig, 3000);
    rig.finish();
    let paths = files(folder.path());
    let bytes = paths.iter().map(|path| path.metadata().unwrap().len()).sum();
    (paths.iter().map(|path| ids(path)).collect(), bytes)
}

#[test]
fn trouble_past_the_threshold_is_saved_with_what_led_to_it() {
    let trouble = |id| match id {
        500 => 99,
        1500 | 1510 | 2999 => 100,
        _ => 0,
    };
    let (saved, _) = fly(FlightLimits::default(), trouble);
    let [first, last] = &saved[..] else { panic!("{} files", saved.len()) };
    assert!((1040..1070).contains(&first[0]) && (500..520).contains(&first.len()), "{first:?}");
    assert_eq!(last.last(), Some(&2999));
    assert!(fly(FlightLimits { threshold: None, ..FlightLimits::default() }, trouble).0.is_empty());
}

#[test]
fn lasting_trouble_stays_within_every_limit() {
    let (defaults, always) = (FlightLimits::default(), |_| 500);
    assert!((12..=13).contains(&fly(defaults, always).0.len()));
    let (saved, _) = fly(FlightLimits { files: 2, ..defaults }, always);
    assert_eq!((saved.len(), saved[1].last()), (2, Some(&2999)));
    for total_bytes in [30_000, 300_000] {
        let (saved, bytes) = fly(FlightLimits { total_bytes, ..defaults }, always);
        assert!(bytes <= total_bytes && saved.last().unwrap().contains(&2999));
    }
    let (saved, _) = fly(FlightLimits { memory_bytes: 100_000, ..defaults }, always);
    assert!(saved.iter().all(|ids| ids.len() < 70));
}

#[test]
fn a_file_on_request_has_the_frames_that_are_stuck() {
    let folder = tempfile::tempdir().unwrap();
    let rig =
        Rig::threaded(Recorder::new().flight(folder.path(), FlightLimits::default()).unwrap());
    let end = play(&rig, 10);
    rig.run(|| end.flow.frame(10).step(Step::Capture, at(200)));
    let path = rig.recording.save_flight().unwrap();
    assert!(ids(&path).into_iter().eq(0..=10));
    assert_eq!(frames(&read(&path).0)[10].outcome, Outcome::Unfinished);
    // Saving took nothing from the recording itself.
    rig.run(|| end.flow.frame(10).step(Step::PlayedOut, at(900)));
    assert_eq!(frames(&rig.finish())[10].outcome, Outcome::Played);

    let without = Rig::synchronous(Recorder::new()).recording.save_flight();
    assert!(matches!(without, Err(RecordError::NoFlightRecorder)));
}
