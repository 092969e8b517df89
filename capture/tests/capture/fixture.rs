//! Traffic between Open Screen's sender and receiver, against their own record of it.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use aws_lc_rs::digest::{SHA256, digest};
use castflow_capture::{extract, read_offer};
use tracing_flow::{Record, Step};

use crate::{analyse, observe, video};

const CAPTURES: [(&str, &str); 3] =
    [("clean", "clean"), ("lossy", "lossy"), ("lossy.sender-side", "lossy")];

fn read(name: &str, extension: &str) -> Vec<u8> {
    let folder = PathBuf::from(std::env::var_os("CASTFLOW_FIXTURES").expect("CASTFLOW_FIXTURES"));
    std::fs::read(folder.join(format!("captures/{name}.{extension}"))).unwrap()
}

/// One column of the session's CSV, by SSRC and frame id.
fn column(session: &str, name: &str) -> BTreeMap<(String, u64), String> {
    let text = read(session, "frames.csv");
    let rows = csv::Reader::from_reader(&text[..]).into_deserialize::<HashMap<String, String>>();
    let rows = rows.map(Result::unwrap);
    rows.map(|row| ((row["ssrc"].clone(), row["id"].parse().unwrap()), row[name].clone())).collect()
}

#[test]
#[ignore = "needs CASTFLOW_FIXTURES"]
fn every_frame_is_extracted_with_its_hash() {
    for (capture, session) in CAPTURES {
        let (offer, mut hashes) =
            (read_offer(&read(session, "offer.json")).unwrap(), BTreeMap::new());
        extract(&read(capture, "pcap")[..], &offer, |ssrc, id, frame| {
            hashes.insert((ssrc.to_string(), id.get() as u64), hex::encode(digest(&SHA256, frame)));
            Ok(())
        })
        .unwrap();
        assert!(hashes == column(session, "sha256"), "{capture}");
    }
}

#[test]
#[ignore = "needs CASTFLOW_FIXTURES"]
fn every_frame_is_found_and_plays_as_logged() {
    for ((capture, session), logged_playouts) in CAPTURES.into_iter().zip([880, 880, 753]) {
        let (mut names, mut played) = (HashMap::new(), BTreeMap::new());
        let mut note = |record: &Record| match record {
            Record::Stream { stream, info, .. } => {
                _ = names.insert(*stream, info.name.clone().unwrap())
            }
            Record::Frame(it) => {
                played
                    .insert((names[&it.stream].clone(), it.frame.unwrap()), it.at(Step::PlayedOut));
            }
            _ => {}
        };
        observe(&read(capture, "pcap"), &mut note).unwrap();
        let logged = column(session, "logged_playout_ms");
        assert!(played.keys().eq(logged.keys()), "{capture}");
        let offsets = played.iter().filter_map(|(key, at)| {
            Some((&key.0, at.as_ref()?.nanos() - logged[key].parse::<i64>().unwrap() * 1_000_000))
        });
        let offsets: Vec<_> = offsets.collect();
        let errors =
            offsets.windows(2).filter(|it| it[0].0 == it[1].0).map(|it| it[0].1.abs_diff(it[1].1));
        let worst = errors.max().unwrap();
        println!("{capture}: the worst interval is off by {worst} ns");
        assert_eq!(offsets.len(), logged_playouts, "{capture}");
        assert!(worst < 2_000_000, "{capture}");
    }
}

#[test]
#[ignore = "needs CASTFLOW_FIXTURES"]
fn the_freeze_is_the_networks_and_gaps_in_the_log_add_none() {
    let (summary, report) = analyse(&read("lossy", "pcap"));
    let stream = summary.streams.iter().find(|stream| stream.is_video).unwrap();
    assert!((0.04..0.08).contains(&stream.loss().unwrap()), "{stream}");
    let (frozen, worst) =
        (video(&report).smoothness.as_ref().unwrap().frozen_frames, &video(&report).delayed[0]);
    assert_eq!((frozen, &*worst.cause), (1, "network"), "{report}");
    assert!((worst.frames_delay_s - (0.916 - 1.0 / 60.0)).abs() < 0.002, "{report}");
    for stall in video(&report).delayed.iter().filter(|it| it.frames_delay_s > 0.02) {
        let own_fault = format!("frame {} spent", stall.frame.unwrap());
        assert!(&*stall.cause == "network" && stall.evidence.starts_with(&own_fault), "{stall:?}");
    }

    // The frame before that freeze is in one of this view's gaps, so the freeze is unknown too.
    let (_, sender_side) = analyse(&read("lossy.sender-side", "pcap"));
    assert_eq!(video(&sender_side).smoothness.as_ref().unwrap().frozen_frames, 0, "{sender_side}");
    for seen in &video(&sender_side).delayed {
        let logged = column("lossy", "logged_playout_ms");
        let at = |frame| logged[&("60001".into(), frame)].parse::<f64>().unwrap() / 1e3;
        let frame = seen.frame.unwrap();
        let longest = (at(frame) - at(frame - 1)).max(at(frame + 1) - at(frame));
        assert!(seen.frames_delay_s < longest, "{sender_side}");
    }
}
