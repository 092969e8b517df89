use std::net::UdpSocket;
use std::time::Duration;

use castflow::link::Endpoint;
use castflow::{
    Answer, Bitrate, Dependency, Frame, FrameId, Negotiated, Peer, Refusal, Sender, Timestamp, Wait,
};

use crate::{LIMIT, LOOPBACK, add_receiver, close, delta, key, offer, options, play, wait_until};

/// Adds a receiver that never answers, and takes no more than `most` bits a second.
fn add_mute_receiver(sender: &Sender, most: u32) -> (Peer, UdpSocket) {
    let (socket, offer) = (UdpSocket::bind(LOOPBACK).unwrap(), sender.offer());
    let mut answer = Answer::accept(&offer, 1);
    answer.constraints =
        serde_json::from_value(serde_json::json!({"video": {"maxBitRate": most}})).unwrap();
    let link =
        Endpoint::bind(LOOPBACK.parse().unwrap()).unwrap().connect(socket.local_addr().unwrap());
    (sender.attach(&Negotiated::new(&offer, &answer).unwrap(), link).unwrap(), socket)
}

#[test]
fn one_that_joins_late_gets_a_key_frame_at_once_and_references_of_its_own() {
    let sender = Sender::new(offer());
    let ((_, early), video) = (add_receiver(&sender), sender.video().unwrap());
    let first = video.enqueue(key(0)).wait().unwrap();
    assert!(!video.needs_key_frame());

    let (_, late) = add_receiver(&sender);
    video.enqueue(delta(1)).wait().unwrap();
    assert!(video.needs_key_frame());
    let anchor = video.enqueue(key(2)).wait().unwrap();
    video.enqueue(delta(3)).wait().unwrap();
    let on = |id| Frame::new(vec![4], Dependency::On(id), Timestamp::now());
    assert_eq!(video.enqueue(on(anchor)).wait(), Ok(FrameId::new(first.get() + 4)));

    assert_eq!([(); 5].map(|()| play(&early).payload[0]), [0, 1, 2, 3, 4]);
    let [anchor, _, last] = [(); 3].map(|()| play(&late));
    assert_eq!((anchor.payload[0], last.reference), (2, Some(anchor.token.id())));
    wait_until(|| video.newest_received() == Some(FrameId::new(first.get() + 4)));
    let unknown = FrameId::new(9);
    assert_eq!(video.try_enqueue(on(unknown)), Err(Refusal::BadReference(unknown)));
    close(&sender, &[&early, &late]);
}

#[test]
fn one_that_takes_nothing_holds_up_no_other_and_forces_no_run_of_key_frames() {
    let sender = Sender::new(offer());
    let (_mute, (_, receiver)) = (add_mute_receiver(&sender, 8_000_000), add_receiver(&sender));
    let (video, began, mut keys) = (sender.video().unwrap(), Timestamp::now(), 0);
    // Four times what fits in flight to the mute one.
    for number in (0..500).map(|it| it as u8) {
        let is_key = video.needs_key_frame();
        keys += u64::from(is_key);
        let frame = if is_key { key(number) } else { delta(number) };
        video.enqueue(frame).wait_timeout(LIMIT).unwrap().unwrap();
        assert_eq!(play(&receiver).payload[0], number);
    }
    assert!(keys <= 1 + (Timestamp::now() - began).as_secs(), "{keys}");
}

#[test]
fn requests_for_a_key_frame_are_served_by_one() {
    let sender = Sender::new(offer());
    let (receivers, video) = ([(); 2].map(|()| add_receiver(&sender).1), sender.video().unwrap());
    for askers in [&receivers[..], &receivers[..1]] {
        video.enqueue(key(0)).wait().unwrap();
        receivers.iter().for_each(|receiver| assert!(play(receiver).key));
        std::thread::sleep(Duration::from_millis(100));
        assert!(!video.needs_key_frame());
        askers.iter().for_each(|receiver| receiver.video().unwrap().request_key_frame());
        wait_until(|| video.needs_key_frame());
    }
}

#[test]
fn the_advised_bitrate_suits_the_slowest_down_to_a_floor() {
    let advice = |floor: Option<u64>| {
        let mut options = options();
        options.shared_bitrate_floor = floor.map(Bitrate::from_bps);
        let sender = Sender::with_options(offer(), options);
        let peers = [add_mute_receiver(&sender, 8_000_000), add_mute_receiver(&sender, 60_000)];
        let own = peers.map(|(peer, _)| peer.media().video().unwrap().target_bitrate().bps());
        assert!(own[0] > 70_000 && own[1] <= 60_000, "{own:?}");
        (sender.video().unwrap().target_bitrate().bps(), own)
    };
    let (combined, [_, slowest]) = advice(None);
    assert_eq!(combined, slowest);
    assert_eq!(advice(Some(70_000)).0, 70_000);
    let (combined, [fastest, _]) = advice(Some(u64::MAX));
    assert_eq!(combined, fastest);
}
