//! Traffic between Open Screen's own sender and receiver, replayed into ours.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use castflow_link::{Batch, Machine, SAFE_DATAGRAM, Timestamp};
use castflow_receiver::{ReceiverConfig, ReceiverMachine, Release};
use castflow_sender::{Dependency, Event, Frame, SenderConfig, SenderMachine};
use castflow_wire::rtcp::{self, Logged, Packet};
use castflow_wire::{Answer, FrameId, Message, Negotiated, Offer, RtpPacket};
use etherparse::{SlicedPacket, TransportSlice};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
struct Row {
    ssrc: u32,
    id: i64,
    referenced_id: i64,
    key: u8,
    rtp_timestamp: u32,
    sha256: String,
    scheduled_playout_us: i64,
}

fn fixture(name: &str) -> PathBuf {
    let folder = std::env::var_os("CASTFLOW_FIXTURES").expect("CASTFLOW_FIXTURES is set");
    PathBuf::from(folder).join("captures").join(name)
}

fn message(name: &str) -> Message {
    serde_json::from_reader(File::open(fixture(name)).unwrap()).unwrap()
}

fn offer(name: &str) -> Offer {
    let Message::Offer { offer, .. } = message(name) else { panic!("{name} is no OFFER") };
    offer
}

fn session(capture: &str) -> Negotiated {
    let offer = offer(&format!("{capture}.offer.json"));
    Negotiated::new(&offer, &Answer::accept(&offer, 1)).unwrap()
}

fn rows(capture: &str) -> Vec<Row> {
    let mut reader = csv::Reader::from_path(fixture(&format!("{capture}.frames.csv"))).unwrap();
    reader.deserialize().map(Result::unwrap).collect()
}

fn datagrams(name: &str) -> Vec<(Timestamp, Vec<u8>)> {
    let file = std::fs::read(fixture(name)).unwrap();
    let (_, capture) = pcap_parser::parse_pcap(&file).unwrap();
    let datagrams = capture.blocks.iter().map(|block| {
        let Some(TransportSlice::Udp(udp)) =
            SlicedPacket::from_ethernet(block.data).unwrap().transport
        else {
            panic!("not UDP")
        };
        let micros = i64::from(block.ts_sec) * 1_000_000 + i64::from(block.ts_usec);
        (Timestamp::from_nanos(micros * 1000), udp.payload().to_vec())
    });
    datagrams.collect()
}

fn run_timers(machine: &mut impl Machine, now: Timestamp) {
    let mut batch = Batch::default();
    while {
        batch.clear();
        machine.transmit(now, &mut batch);
        !batch.is_empty()
    } {}
}

#[test]
#[ignore = "it needs CASTFLOW_FIXTURES"]
fn the_receiver_reproduces_every_frame_of_the_fixtures() {
    for capture in ["clean", "lossy"] {
        let (mut session, datagrams) = (session(capture), datagrams(&format!("{capture}.pcap")));
        if capture == "lossy" {
            // libcast waited for every repair, however late. With time enough, so does ours.
            session
                .streams
                .iter_mut()
                .for_each(|it| it.offer.target_delay = Duration::from_secs(5));
        }
        let config = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
        let mut receiver = ReceiverMachine::new(&session, &config, datagrams[0].0);
        let mut frames = BTreeMap::new();
        for &(now, ref datagram) in &datagrams {
            receiver.receive(now, datagram);
            run_timers(&mut receiver, now);
            for (index, stream) in session.streams.iter().enumerate() {
                while let Some(frame) = receiver.poll_frame(now, index) {
                    frames.insert((stream.offer.ssrc.0, frame.token.id().get()), frame);
                }
            }
        }
        let rows = rows(capture);
        assert_eq!(frames.len(), rows.len(), "{capture}");
        for row in rows {
            let frame = &frames[&(row.ssrc, row.id)];
            assert_eq!(hex::encode(digest(&SHA256, &frame.payload)), row.sha256, "{row:?}");
            assert_eq!((frame.key, frame.rtp_time.low_bits()), (row.key == 1, row.rtp_timestamp));
            assert_eq!(frame.reference.unwrap_or(frame.token.id()).get(), row.referenced_id);
            let error = frame.playout_time.nanos() / 1000 - row.scheduled_playout_us;
            assert!(capture == "lossy" || error.abs() < 2000, "{error} µs off: {row:?}");
        }
    }
}

#[test]
#[ignore = "it needs CASTFLOW_FIXTURES"]
fn every_kind_of_feedback_parses_of_the_fixtures() {
    let mut seen = BTreeMap::<&str, usize>::new();
    for name in ["clean.pcap", "lossy.pcap", "lossy.sender-side.pcap"] {
        for (_, datagram) in datagrams(name).iter().filter(|it| rtcp::is_rtcp(&it.1)) {
            let mut count = |kind, how_many| *seen.entry(kind).or_default() += how_many;
            for packet in rtcp::parse(datagram) {
                match packet.unwrap_or_else(|error| panic!("{name}: {error}")) {
                    Packet::Feedback(feedback) => {
                        count("nacks", feedback.nacks(FrameId::FIRST).count());
                        count("acks", feedback.acks(FrameId::FIRST).count());
                    }
                    Packet::EventLog(log) => {
                        let played =
                            log.events().filter(|it| matches!(it.what, Logged::PlayedOut { .. }));
                        count("playouts", played.count());
                    }
                    Packet::PictureLoss(_) => count("picture losses", 1),
                    Packet::SenderReport(_) => count("sender reports", 1),
                    Packet::ReceiverReport(report) => count("blocks", report.block.iter().count()),
                    Packet::ExtendedReport(report) => count("times", report.time.iter().count()),
                    other => panic!("libcast sends no {other:?}"),
                }
            }
        }
    }
    assert!(seen.len() == 7 && seen.values().all(|&count| count > 0), "{seen:?}");
}

/// Our sender enqueues each frame when libcast first sent it, and hears libcast's receiver.
#[test]
#[ignore = "it needs CASTFLOW_FIXTURES"]
fn the_sender_learns_every_fate_from_the_fixtures_feedback() {
    for (capture, view) in [("clean", "clean.pcap"), ("lossy", "lossy.sender-side.pcap")] {
        let (session, datagrams) = (session(capture), datagrams(view));
        let sizes = SAFE_DATAGRAM..=1472;
        let mut sender =
            SenderMachine::new(&session, &SenderConfig::default(), sizes, datagrams[0].0);
        let (mut enqueued, mut acked) = ([0u32; 2], 0);
        for (now, datagram) in &datagrams {
            if let Ok(packet) = RtpPacket::parse(datagram) {
                let stream =
                    session.streams.iter().position(|it| it.offer.ssrc == packet.ssrc).unwrap();
                if packet.frame == enqueued[stream] as u8 {
                    let frame = Frame::new(vec![0; 100], Dependency::Key, *now);
                    sender
                        .enqueue(
                            *now,
                            stream,
                            frame.media_time(Duration::from_millis(10) * enqueued[stream]),
                        )
                        .unwrap();
                    enqueued[stream] += 1;
                }
            } else {
                sender.receive(*now, datagram);
            }
            let events =
                (0..2).flat_map(|it| Vec::from_iter(std::iter::from_fn(|| sender.poll_event(it))));
            acked += events.filter(|event| matches!(event, Event::Acked(_))).count();
        }
        assert_eq!(acked, rows(capture).len(), "{capture}");
    }
}

#[test]
#[ignore = "it needs CASTFLOW_FIXTURES"]
fn the_fixtures_negotiation_makes_a_session() {
    let Message::Answer { answer: Some(answer), .. } = message("libcast-answer.json") else {
        panic!("no ANSWER")
    };
    let session = Negotiated::new(&offer("libcast-offer.json"), &answer).unwrap();
    assert_eq!((session.streams.len(), session.extended), (answer.ssrcs.len(), false));
}
