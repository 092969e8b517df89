use castflow_capture::{CaptureError, MAX_RECORD_BYTES, MAX_STREAMS, extract};
use castflow_wire::RtpPacket;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tracing_flow::Record;

use crate::session::{Datagram, FRAMES, SMOOTH};
use crate::writer::{Form, Link};
use crate::{analyse, observe};

fn refusal(capture: &[u8]) -> CaptureError {
    observe(capture, &mut |_: &Record| {}).unwrap_err()
}

#[test]
fn a_capture_that_gives_nothing_says_why() {
    assert!(matches!(refusal(b""), CaptureError::NotACapture));
    assert!(matches!(refusal(&[b'x'; 100]), CaptureError::NotACapture));
    let dns = Datagram { bytes: vec![0x12; 40], ..SMOOTH.datagrams[0].clone() };
    let other = refusal(&Form::default().write([&dns, &dns]));
    assert!(matches!(other, CaptureError::NoCast { packets: 2, datagrams: 2 }));
    let radio = Form { link: Link::Radio, ..Form::default() }.write(&SMOOTH.datagrams);
    assert!(matches!(refusal(&radio), CaptureError::LinkType(127)));
    let headless = Form { snap: Some(54), ..Form::default() }.write(&SMOOTH.datagrams);
    assert!(matches!(refusal(&headless), CaptureError::SnapLength(54)));
}

#[test]
fn a_file_that_was_cut_off_is_read_as_far_as_it_goes() {
    for pcapng in [false, true] {
        let whole = Form { pcapng, ..Form::default() }.write(&SMOOTH.datagrams);
        let (summary, report) = analyse(&whole[..whole.len() / 2 + 1]);
        assert!(summary.cut_short && summary.streams[0].frames > FRAMES / 3);
        assert!(crate::video(&report).delayed.is_empty(), "{report}");
    }
}

#[test]
fn a_record_past_the_limit_ends_the_capture() {
    let mut capture = Form::default().write(&SMOOTH.datagrams);
    capture.extend(
        [0, 0, MAX_RECORD_BYTES as u32, MAX_RECORD_BYTES as u32].map(u32::to_le_bytes).concat(),
    );
    capture.resize(capture.len() + MAX_RECORD_BYTES, 0);
    let (summary, _) = analyse(&capture);
    assert_eq!((summary.cut_short, summary.streams[0].frames), (true, FRAMES));
}

#[test]
fn streams_past_the_limit_are_left_out_and_that_is_said() {
    let media = SMOOTH.datagrams.iter().filter(|it| RtpPacket::parse(&it.bytes).is_ok()).take(30);
    let crowd = (0..=MAX_STREAMS as u8).flat_map(|ssrc| {
        media.clone().cloned().map(move |mut datagram| {
            datagram.bytes[11] = ssrc;
            datagram
        })
    });
    let (summary, _) = analyse(&Form::default().write(&crowd.collect::<Vec<_>>()));
    assert_eq!((summary.streams.len(), summary.crowded), (MAX_STREAMS, true));
}

#[test]
fn damage_anywhere_causes_no_panic() {
    let mut readable = 0;
    for seed in 0..200 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut datagrams = SMOOTH.datagrams[..600].to_vec();
        for datagram in &mut datagrams {
            let place = random.random_range(0..datagram.bytes.len().min(100));
            datagram.bytes[place] ^= if random.random_bool(0.3) { random.random() } else { 0 };
        }
        let form = Form { pcapng: seed % 2 == 0, snap: Some(140), ..Form::default() };
        let mut capture = form.write(&datagrams);
        for _ in 0..seed / 4 {
            let place = random.random_range(0..capture.len());
            capture[place] = random.random();
        }
        readable += u32::from(observe(&capture, &mut castflow_analysis::Analysis::new()).is_ok());
        _ = extract(&capture[..], &SMOOTH.offer, |_, _, _| Ok(()));
    }
    assert!(readable > 150, "only {readable} got past the first checks");
}
