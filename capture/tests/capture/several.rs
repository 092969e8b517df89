//! Rotated files, and captures from both ends.

use std::io::Write;

use castflow_analysis::{Analysis, Report};
use castflow_capture::{FileError, Summary, record_files};
use flate2::write::GzEncoder;
use tracing_flow::{Host, OfflineRecording, Timestamp};

use crate::clock_steps::stepped;
use crate::session::{Datagram, FRAMES, MS, SMOOTH, Session};
use crate::writer::Form;
use crate::{analyse, video};

fn analyse_files(files: &[Vec<u8>]) -> Result<(Summary, Report), FileError> {
    let (folder, mut analysis) = (tempfile::tempdir().unwrap(), Analysis::new());
    let paths: Vec<_> = (0..files.len()).map(|it| folder.path().join(it.to_string())).collect();
    paths.iter().zip(files).for_each(|(path, file)| std::fs::write(path, file).unwrap());
    let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut analysis);
    let summary = record_files(&paths, &mut recording)?;
    recording.finish().unwrap();
    Ok((summary, analysis.report()))
}

fn rotated(datagrams: &[Datagram], parts: usize) -> Vec<Vec<u8>> {
    datagrams.chunks(datagrams.len().div_ceil(parts)).map(|it| Form::default().write(it)).collect()
}

#[test]
fn rotated_files_in_any_order_give_what_one_file_does() {
    let whole = analyse(&Form::default().write(&SMOOTH.datagrams)).1.to_json();
    for parts in [2, 5, 90] {
        let mut files = rotated(&SMOOTH.datagrams, parts);
        let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&files[1]).unwrap();
        files[1] = packer.finish().unwrap();
        files.extend([Vec::new(), Form::default().write([])]);
        files.rotate_left(1);
        files.reverse();
        assert_eq!(analyse_files(&files).unwrap().1.to_json(), whole, "{parts} parts");
    }
}

#[test]
fn a_clock_that_is_set_back_does_not_reorder_rotated_files() {
    let files = rotated(&stepped(&SMOOTH.datagrams, &[(6500, -60_000)]), 4);
    let (summary, report) = analyse_files(&files).unwrap();
    assert_eq!((summary.streams.len(), summary.clock_steps.len()), (1, 1));
    assert!(
        video(&report).frames.played == FRAMES && video(&report).delayed.is_empty(),
        "{report}"
    );
}

#[test]
fn a_file_given_twice_counts_once() {
    let capture = Form::default().write(&SMOOTH.datagrams);
    let (summary, report) = analyse_files(&[capture.clone(), capture]).unwrap();
    assert_eq!((summary.streams.len(), report.streams.len()), (1, 1));
    assert_eq!(video(&report).frames.played, FRAMES);
}

#[test]
fn both_ends_give_one_stream_with_the_true_network_delay() {
    let session = Session::play(|_, path| path.loss = 0.03);
    let at_receiver = Form::default().write(&session.datagrams);
    let retransmitted = |capture| analyse(capture).0.streams[0].retransmitted;
    let sent_again = retransmitted(&Form::default().write(&session.at_sender));
    for (clock_error, parts) in [(0, 1), (3_600_000, 3), (-45_000, 4)] {
        let mut files = rotated(&stepped(&session.at_sender, &[(-1, clock_error)]), parts);
        files.extend(rotated(&session.datagrams, parts));
        let (summary, report) = analyse_files(&files).unwrap();
        files.reverse();
        assert_eq!(analyse_files(&files).unwrap().1.to_json(), report.to_json());

        let ([stream], video) = (&summary.streams[..], video(&report)) else { panic!("{report}") };
        assert_eq!((stream.points, stream.retransmitted), (2, sent_again));
        assert_eq!((report.streams.len(), video.frames.played), (1, FRAMES), "{report}");
        let truth = session.latency.as_secs_f64() * 1e3;
        assert!((video.latency_ms["end_to_end"].p50 - truth).abs() < 1.5, "{report}");
        assert!((10.0..13.0).contains(&video.stages_ms["network"].p50), "{report}");
        assert!(video.delayed.is_empty(), "{report}");
    }
    assert!(!video(&analyse(&at_receiver).1).stages_ms.contains_key("send_queue"));
}

#[test]
fn two_ends_that_began_and_stopped_apart_give_every_frame_once() {
    let stop = Timestamp::default() + 9000 * MS;
    let early = Form::default().write(SMOOTH.at_sender.iter().filter(|it| it.at < stop));
    let late = Form::default().write(&stepped(SMOOTH.from(6005 * MS), &[(0, 7000)]));
    let (_, report) = analyse_files(&[early, late]).unwrap();
    assert_eq!((report.streams.len(), video(&report).frames.played), (1, FRAMES), "{report}");
    assert!(video(&report).delayed.is_empty(), "{report}");
}

#[test]
fn the_file_at_fault_is_named() {
    let error = analyse_files(&[Form::default().write(&SMOOTH.datagrams), vec![b'x'; 99]]);
    assert!(error.unwrap_err().path.ends_with("1"));
}
