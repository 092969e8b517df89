//! A long session, watched through `/proc`.

use std::fs;
use std::time::Duration;

use crate::receiver;
use crate::running::Running;

/// The process's resident pages and open files.
fn footprint(end: &Running) -> (usize, usize) {
    let process = format!("/proc/{}", end.child.id());
    let statm = fs::read_to_string(format!("{process}/statm")).unwrap();
    let files = fs::read_dir(format!("{process}/fd")).unwrap().count();
    (statm.split(' ').nth(1).unwrap().parse().unwrap(), files)
}

/// `CASTFLOW_MINUTES` runs it for longer.
#[test]
#[ignore = "it is long"]
fn memory_and_open_files_stay_flat() {
    let minutes: u64 = std::env::var("CASTFLOW_MINUTES").map_or(1, |it| it.parse().unwrap());
    let (receiver, invite) = receiver("--once");
    let send = format!("send {invite} --seconds {} --size 160x90", 60 * minutes + 60);
    let ends = [receiver, Running::castflow(&send)];
    let [early, late] = [30, 60 * minutes - 30].map(|seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        ends.each_ref().map(footprint)
    });
    println!("(pages, files) of receiver and sender: {early:?} after 30 s, {late:?} at the end");
    ends[1].signal("INT");
    for ((mut end, early), late) in ends.into_iter().zip(early).zip(late) {
        assert!(late.0 < early.0 + 2000 && late.1 == early.1);
        end.exits(0, "Trace: ");
        assert!(end.report("video")["frames"]["played"].as_u64() > Some(minutes * 1000));
    }
}
