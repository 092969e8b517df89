use castflow_wire::{RtpPacket, rtcp};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::session::{Datagram, FRAMES, SMOOTH, payload};
use crate::writer::{Form, Fragments, Link};
use crate::{analyse, video};

/// Checks that `capture` holds the smooth session, and no other stream.
pub(crate) fn assert_smooth(capture: &[u8], what: impl std::fmt::Debug) {
    let (summary, report) = analyse(capture);
    let [stream] = &summary.streams[..] else { panic!("{what:?}: {summary:?}") };
    let bytes = (0..FRAMES).map(|frame| payload(frame).len() as u64).sum();
    assert_eq!((stream.frames, stream.bytes, stream.retransmitted), (FRAMES, bytes, 0), "{what:?}");
    let video = video(&report);
    assert_eq!((&*video.name, video.frames.played, summary.cut_short), ("5000", FRAMES, false));
    assert!((video.latency_ms["end_to_end"].p50 - 400.0).abs() < 2.0, "{what:?}: {report}");
    assert!(video.delayed.is_empty(), "{what:?}: {report}");
}

#[test]
fn every_file_format_gives_the_same() {
    for bits in 0..8 {
        let [pcapng, nanos, big_endian] = [1, 2, 4].map(|bit| bits & bit != 0);
        let form = Form { pcapng, nanos, big_endian, ..Form::default() };
        assert_smooth(&form.write(&SMOOTH.datagrams), form);
    }
}

#[test]
fn every_link_layer_gives_the_same_over_either_ip() {
    for link in [Link::Ethernet, Link::Vlan, Link::Cooked, Link::Cooked2, Link::Raw, Link::Loopback]
    {
        for ipv6 in [false, true] {
            let form = Form { link, ipv6, ..Form::default() };
            assert_smooth(&form.write(&SMOOTH.datagrams), form);
        }
    }
}

#[test]
fn fragments_are_reassembled_however_they_were_captured() {
    for fragments in
        [Fragments::InOrder, Fragments::LastFirst, Fragments::Doubled, Fragments::FirstOnly]
    {
        for (ipv6, snap) in [(false, None), (true, None), (false, Some(400)), (true, Some(400))] {
            let form = Form { fragments: Some(fragments), ipv6, snap, ..Form::default() };
            let capture = form.write(&SMOOTH.datagrams);
            assert_smooth(&capture, form);
            assert_eq!(
                analyse(&capture).0.lacks_later_fragments,
                fragments == Fragments::FirstOnly
            );
        }
    }
}

#[test]
fn a_snap_length_costs_no_frame_its_size() {
    // The longer ones cut some of the logs. The shortest cuts them all, and the feedback too.
    for (snap, is_estimate) in [(255, false), (160, false), (116, true)] {
        let form = Form { snap: Some(snap), pcapng: snap == 255, ..Form::default() };
        let capture = form.write(&SMOOTH.datagrams);
        let (summary, report) = analyse(&capture);
        assert_eq!(summary.streams[0].largest_frame, payload(FRAMES - 1).len());
        assert_eq!(summary.is_estimate(), is_estimate);
        assert!(
            video(&report).frames.played > 550 && video(&report).delayed.is_empty(),
            "{report}"
        );
    }
}

#[test]
fn sections_of_a_pcapng_may_differ() {
    let (early, late) = SMOOTH.datagrams.split_at(1000);
    let first = Form { pcapng: true, ..Form::default() };
    let second = Form { nanos: true, link: Link::Cooked, ..first };
    assert_smooth(&[first.write(early), second.write(late)].concat(), "two sections");
}

#[test]
fn a_packet_seen_on_two_interfaces_counts_once() {
    let twice = SMOOTH.datagrams.iter().flat_map(|datagram| [datagram, datagram]);
    assert_smooth(&Form::default().write(twice), "doubled");
}

#[test]
fn packets_that_offload_has_joined_are_told_apart() {
    let mut joined: Vec<Datagram> = Vec::new();
    for datagram in &SMOOTH.datagrams {
        let follows = RtpPacket::parse(&datagram.bytes).is_ok_and(|packet| packet.packet > 0);
        match joined.iter_mut().rfind(|it| follows && !rtcp::is_rtcp(&it.bytes)) {
            Some(run) => run.bytes.extend(&datagram.bytes),
            None => joined.push(datagram.clone()),
        }
    }
    assert!(joined.iter().any(|run| run.bytes.len() > 3000));
    assert_smooth(&Form::default().write(&joined), "joined");
}

#[test]
fn other_traffic_is_passed_over_even_where_it_is_rtp() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mixed = (0u32..).zip(&SMOOTH.datagrams).flat_map(|(index, datagram)| {
        let mut bytes: Vec<u8> = (0..200).map(|_| random.random()).collect();
        // A video call, a crowd of flows too short to judge, and noise.
        if let Some(ssrc) = [Some(7), Some(index + 10_000), None][index as usize % 3] {
            let header = [0x8060_0000 | index, index * 3000, ssrc].map(u32::to_be_bytes).concat();
            bytes[..12].copy_from_slice(&header);
            bytes[12] &= 0xc0;
        }
        [datagram.clone(), Datagram { bytes, ..datagram.clone() }]
    });
    assert_smooth(&Form::default().write(&mixed.collect::<Vec<_>>()), "mixed");
}
