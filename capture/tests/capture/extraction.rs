use castflow_capture::{Extracted, extract, read_offer};
use castflow_wire::{Offer, RtpPacket, Ssrc};

use crate::session::{Datagram, FRAMES, MS, SMOOTH, Session, payload};
use crate::writer::Form;

/// Checks every frame against what was sent.
fn extracted(capture: &[u8], offer: &Offer) -> Extracted {
    let check = |_, id: castflow_wire::FrameId, frame: &[u8]| {
        assert!(frame == payload(id.get() as u64), "frame {id} differs");
        Ok(())
    };
    extract(capture, offer, check).unwrap().remove(0)
}

#[test]
fn frames_come_out_as_they_went_in_despite_loss_and_reordering() {
    let session =
        Session::play(|_, path| (path.loss, path.reorder, path.reorder_by) = (0.05, 0.1, 30 * MS));
    assert_eq!(
        extracted(&Form::default().write(&session.datagrams), &session.offer).frames,
        FRAMES
    );
}

#[test]
fn mid_stream_ids_come_from_the_timestamps_or_else_from_the_codec() {
    let mut late: Vec<Datagram> = SMOOTH.from(6005 * MS).into();
    assert_eq!(extracted(&Form::default().write(&late), &SMOOTH.offer).frames, 300);

    for datagram in late.iter_mut().filter(|it| RtpPacket::parse(&it.bytes).is_ok()) {
        datagram.bytes[4] ^= 0x40;
    }
    let (capture, mut offer) = (Form::default().write(&late), SMOOTH.offer.clone());
    assert_eq!(extracted(&capture, &offer).frames, 300);
    offer.streams[0].codec = "av1".into();
    let counts = extracted(&capture, &offer);
    assert_eq!((counts.frames, counts.unnumbered), (0, 300));
}

#[test]
fn a_frame_with_bytes_missing_is_counted_and_not_written() {
    let snapped = Form { snap: Some(256), ..Form::default() }.write(&SMOOTH.datagrams);
    let counts = extracted(&snapped, &SMOOTH.offer);
    assert_eq!((counts.frames, counts.truncated), (0, FRAMES));

    let is_missed = |it: &RtpPacket<'_>| (it.timestamp, it.packet) == (18_000, 1);
    let kept = SMOOTH
        .datagrams
        .iter()
        .filter(|it| !RtpPacket::parse(&it.bytes).is_ok_and(|it| is_missed(&it)));
    let counts = extracted(&Form::default().write(kept), &SMOOTH.offer);
    assert_eq!((counts.frames, counts.incomplete), (FRAMES - 1, 1));
}

#[test]
fn another_sessions_offer_is_named_as_such() {
    let mut offer = SMOOTH.offer.clone();
    offer.streams[0].ssrc = Ssrc(8);
    let error = extract(&Form::default().write(&SMOOTH.datagrams)[..], &offer, |_, _, _| Ok(()));
    let expected = "the OFFER is of another session: it has SSRCs 8, the capture 5000";
    assert_eq!(error.unwrap_err().to_string(), expected);
}

#[test]
fn an_offer_may_be_bare_or_wrapped_and_saved_on_windows() {
    let bare = serde_json::to_string_pretty(&SMOOTH.offer).unwrap();
    let wrapped =
        format!("\u{feff}{{\"type\": \"OFFER\",\n\"offer\": {bare}}}").replace('\n', "\r\n");
    for json in [bare, wrapped] {
        assert_eq!(read_offer(json.as_bytes()).unwrap(), SMOOTH.offer);
    }
    let answer = read_offer(br#"{"answer": {}}"#).unwrap_err();
    assert!(answer.to_string().contains("not a Cast OFFER: missing field `supportedStreams`"));
}
