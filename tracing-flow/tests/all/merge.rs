use std::path::{Path, PathBuf};

use tracing_flow::{
    Host, MergeError, Outcome, Record, Recorder, Rotation, Side, StreamKey, TraceEnd, merge_traces,
    read_traces,
};

use crate::rig::{End, HOSTS, LEAD, Rig, VIDEO, assert_whole, at, frames, lost, read};

/// A minute: longer than the join waits for anything.
const FRAMES: usize = 3000;

fn record_alone(recorder: Recorder, key: StreamKey, side: Side) {
    let rig = Rig::synchronous(recorder.host(HOSTS[side as usize]));
    rig.run(|| {
        let end = End::open(key, side);
        (0..FRAMES as u64).for_each(|id| end.emit(id));
    });
    rig.finish();
}

/// The sender's trace and the receiver's.
fn pair(folder: &Path) -> [PathBuf; 2] {
    [Side::Sender, Side::Receiver].map(|side| {
        let path = folder.join(format!("{} é.pftrace", side.name()));
        record_alone(Recorder::new().file(&path).unwrap(), VIDEO, side);
        path
    })
}

fn merged(paths: &[impl AsRef<Path>]) -> Result<(Vec<Record>, TraceEnd), MergeError> {
    let mut records = Vec::new();
    let end = read_traces(paths, &mut |record: &Record| records.push(record.clone()))?;
    Ok((records, end))
}

fn cut(path: &Path, share: f64) {
    let file = std::fs::File::options().write(true).open(path).unwrap();
    file.set_len((file.metadata().unwrap().len() as f64 * share) as u64).unwrap();
}

#[test]
fn two_ends_give_the_whole_breakdown_in_either_order() {
    let folder = tempfile::tempdir().unwrap();
    let [a, b] = pair(folder.path());
    let (records, end) = merged(&[&a, &b]).unwrap();
    assert_whole(&records, FRAMES);
    assert_eq!((frames(&records)[0].begin(), end), (at(0) + LEAD, TraceEnd::Complete));
    assert!(merged(&[&b, &a]).unwrap().0 == records);

    let out = folder.path().join("merged");
    merge_traces(&[&a, &b], &out, &mut |_: &Record| {}).unwrap();
    assert!(read(&out) == (records, TraceEnd::Complete));
}

#[test]
fn nothing_counts_twice() {
    let folder = tempfile::tempdir().unwrap();
    let ([a, b], both) = (pair(folder.path()), folder.path().join("both"));
    merge_traces(&[&a, &b], &both, &mut |_: &Record| {}).unwrap();
    for paths in [&[&a, &b, &a, &b][..], &[&both, &both], &[&a, &both], &[&both, &b, &a]] {
        assert_whole(&merged(paths).unwrap().0, FRAMES);
    }
    merge_traces(&[&a, &b], &a, &mut |_: &Record| {}).unwrap();
    assert_whole(&read(&a).0, FRAMES);
}

#[test]
fn where_one_was_cut_short_the_other_still_counts_to_its_end() {
    for (short, rest) in [(0, Outcome::Played), (1, Outcome::Unfinished)] {
        let folder = tempfile::tempdir().unwrap();
        let paths = pair(folder.path());
        cut(&paths[short], 0.2);
        let kept = frames(&read(&paths[short]).0).iter().filter(|it| it.frame.is_some()).count();
        let (records, end) = merged(&paths).unwrap();
        let numbered: Vec<_> =
            frames(&records).into_iter().filter(|it| it.frame.is_some()).collect();
        assert_eq!((numbered.len(), lost(&records), end), (FRAMES, 0, TraceEnd::CutShort));
        assert!(numbered[..kept].iter().all(|it| (it.end() - it.begin()).as_micros() == 60_000));
        assert!(numbered[kept..].iter().all(|it| it.outcome == rest && it.marks.len() == 3));

        cut(&paths[short], 0.015);
        assert_eq!(merged(&paths).unwrap().1, TraceEnd::CutShort);
    }
}

#[test]
fn the_files_of_a_rotation_join_up_with_the_other_end() {
    let folder = tempfile::tempdir().unwrap();
    let ([sender, _], parts) = (pair(folder.path()), folder.path().join("parts"));
    let rotation = Rotation { file_bytes: 200_000, files: 100 };
    record_alone(Recorder::new().rotating(&parts, rotation).unwrap(), VIDEO, Side::Receiver);
    let mut paths: Vec<_> = parts.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    assert!(paths.len() > 3);
    paths.push(sender);
    assert_whole(&merged(&paths).unwrap().0, FRAMES);
}

#[test]
fn traces_that_do_not_belong_together_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let ([a, _], other) = (pair(folder.path()), folder.path().join("other"));
    record_alone(Recorder::new().file(&other).unwrap(), StreamKey(5), Side::Receiver);
    let out = folder.path().join("out");
    let error = merge_traces(&[&a, &other], &out, &mut |_: &Record| {}).unwrap_err().to_string();
    assert!(error.contains("unrelated sessions") && error.contains("sender é.pftrace"), "{error}");
    assert!(!out.exists());
    let missing = merged(&[&a, &out]).unwrap_err();
    assert!(matches!(missing, MergeError::Read { path, .. } if path == out));
    assert!(matches!(merged(&[&a; 257]), Err(MergeError::Count(257))));
}

#[test]
fn ends_without_clock_samples_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [Side::Sender, Side::Receiver].map(|side| {
        let (path, host): (_, Host) = (folder.path().join(side.name()), HOSTS[side as usize]);
        let rig = Rig::synchronous(Recorder::new().host(host).file(&path).unwrap());
        rig.run(|| End::open(VIDEO, side).flow.frame(0).step(tracing_flow::Step::Sent, at(0)));
        rig.finish();
        path
    });
    assert!(matches!(merged(&paths), Err(MergeError::NoClockSamples(..))));
}

#[test]
fn too_many_traces_are_refused_unopened() {
    assert!(matches!(merged(&["no such file"; 257]), Err(MergeError::Count(257))));
}
