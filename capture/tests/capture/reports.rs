use castflow_capture::Playout;
use tracing_flow::{Record, Timestamp};

use crate::session::{FRAMES, MS, SMOOTH, Session};
use crate::writer::Form;
use crate::{analyse, observe, video};

#[test]
fn a_stall_is_blamed_on_the_network_with_a_log_and_without() {
    for (event_log, playout) in [(true, Playout::Logged), (false, Playout::Estimated)] {
        let session = Session::play(|stream, path| {
            stream.event_log = event_log;
            path.holds.push(Timestamp::default() + 5000 * MS..Timestamp::default() + 5600 * MS);
        });
        let (summary, report) = analyse(&Form::default().write(&session.datagrams));
        assert_eq!((summary.streams[0].playout, summary.is_estimate()), (playout, !event_log));
        let worst = &video(&report).delayed[0];
        assert_eq!(worst.cause, "network", "{report}");
        assert!((0.18..0.26).contains(&worst.frames_delay_s), "{report}");
    }
}

#[test]
fn loss_repairs_and_the_round_trip_are_measured() {
    let session = Session::play(|_, path| path.loss = 0.05);
    let (summary, report) = analyse(&Form::default().write(&session.datagrams));
    let stream = &summary.streams[0];
    assert!((0.03..0.07).contains(&stream.loss().unwrap()), "{stream}");
    assert!((60..130).contains(&stream.retransmitted), "{stream}");
    assert!(stream.round_trip.unwrap().abs_diff(20 * MS) < MS, "{stream}");
    assert_eq!((stream.at_receiver, video(&report).frames.played), (Some(true), FRAMES));
    assert_eq!(video(&report).counters["playout_delay_ms"].last, 400.0);
}

#[test]
fn feedback_for_several_streams_in_one_datagram_reaches_each() {
    let session = Session::play_extended(|_, path| path.loss = 0.02);
    for datagrams in [&session.datagrams, &session.at_sender] {
        let (summary, report) = analyse(&Form::default().write(datagrams));
        assert_eq!(summary.streams.len(), 2);
        for stream in &report.streams {
            let frames = [stream.frames.captured, stream.frames.played];
            if stream.kind == "video" {
                assert_eq!(frames, [FRAMES, session.played], "{report}");
            } else {
                // Sound that was lost for good shows at one end only, and has no log.
                let possible = session.sounds..=2 * FRAMES;
                assert!(frames.iter().all(|it| possible.contains(it)), "{report}");
            }
            let (acks, latency) =
                (&stream.counters["ack_delay_ms"], &stream.latency_ms["end_to_end"]);
            assert!((0.1..60.0).contains(&acks.mean), "{acks:?}");
            assert!((latency.p50 - session.latency.as_secs_f64() * 1e3).abs() < 12.0, "{report}");
        }
        assert!(summary.streams.iter().all(|it| (it.playout == Playout::Logged) == it.is_video));
    }
    // Parity completes the frames that lost a packet.
    let (_, report) = analyse(&Form::default().write(&session.datagrams));
    assert!(video(&report).stages_ms["network"].count >= FRAMES - 3, "{report}");
}

#[test]
fn a_gap_in_the_capture_is_unknown_and_not_a_freeze() {
    let missed = Timestamp::default() + 5000 * MS..Timestamp::default() + 6000 * MS;
    for both_ways in [false, true] {
        let kept = SMOOTH.datagrams.iter();
        let kept = kept.filter(|it| !missed.contains(&it.at) || it.from_sender && !both_ways);
        let (summary, report) = analyse(&Form::default().write(kept));
        assert!(
            video(&report).frames.played <= FRAMES - 45 && video(&report).delayed.is_empty(),
            "{report}"
        );
        assert!(summary.notes().iter().any(|note| note.contains("log has gaps")));
    }
}

#[test]
fn ids_stay_true_across_a_gap_of_more_than_their_eight_bits_can_tell() {
    let missed = Timestamp::default() + 3005 * MS..Timestamp::default() + 9005 * MS;
    let mut ids = Vec::new();
    let mut note = |record: &Record| {
        if let Record::Frame(frame) = record {
            ids.extend(frame.frame);
        }
    };
    let kept = SMOOTH.datagrams.iter().filter(|it| !missed.contains(&it.at));
    observe(&Form::default().write(kept), &mut note).unwrap();
    assert_eq!(ids, (0..150).chain(450..FRAMES).collect::<Vec<_>>());
}

#[test]
fn one_direction_gives_the_frames_and_says_what_is_missing() {
    let one_way = SMOOTH.datagrams.iter().filter(|datagram| datagram.from_sender);
    let (summary, report) = analyse(&Form::default().write(one_way));
    assert_eq!((video(&report).frames.captured, video(&report).frames.played), (FRAMES, 0));
    assert_eq!((summary.streams[0].loss(), summary.streams[0].round_trip), (None, None));
    assert!(summary.notes().iter().any(|note| note.contains("Capture both directions")));
}

#[test]
fn a_capture_that_begins_mid_stream_has_the_true_ids() {
    let mut ids = Vec::new();
    let mut note = |record: &Record| {
        if let Record::Frame(frame) = record {
            ids.extend(frame.frame);
        }
    };
    observe(&Form::default().write(SMOOTH.from(6005 * MS)), &mut note).unwrap();
    assert!(ids.into_iter().eq(300..FRAMES));
}
