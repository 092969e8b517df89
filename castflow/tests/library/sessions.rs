use std::thread;
use std::time::Duration;

use castflow::cast::Identity;
use castflow::{
    Answer, Error, Interrupt, Interrupted, Invite, Listener, Offer, Refusal, Sender, SessionError,
    Status, StreamOffer, Wait,
};

use crate::{LIMIT, LOOPBACK, add_receiver, close, key, meet, offer, options, play, wait_until};

#[test]
fn a_device_and_an_invited_receiver_have_the_same_handles() {
    let (identity, mut trusting) = (Identity::generate().unwrap(), options());
    trusting.cast_roots = identity.roots();
    let device = Listener::bind_cast(LOOPBACK, identity, options()).unwrap();
    let sender = Sender::with_options(offer(), trusting);
    let (tv, mirrored) = meet(&device, sender.mirror(&device.local_addr().to_string()));
    let (_, invited) = add_receiver(&sender);
    assert!(!tv.negotiated().extended && invited.negotiated().extended);

    sender.video().unwrap().enqueue(key(7)).wait().unwrap();
    for receiver in [&mirrored, &invited] {
        assert_eq!(play(receiver).payload, vec![7; 3000]);
    }
    mirrored.close().wait().unwrap();
    tv.ended().wait().unwrap();
    assert_eq!((tv.status(), sender.peers().len()), (Status::Ended, 1));
    close(&sender, &[&invited]);
}

#[tokio::test]
async fn it_works_under_a_runtime_of_the_callers() {
    let (listener, invite) = Listener::bind_with(LOOPBACK, options()).unwrap();
    let sender = Sender::new(offer());
    let (_, receiver) = tokio::try_join!(sender.connect(&invite), listener.accept()).unwrap();
    let video = sender.video().unwrap();
    tokio::spawn(async move { video.enqueue(key(1)).await }).await.unwrap().unwrap();
    // The frame arrives although this blocks the runtime's only thread.
    assert_eq!(play(&receiver).payload[0], 1);
    tokio::try_join!(sender.close(), receiver.close()).unwrap();
}

#[test]
fn strangers_and_offers_that_make_no_session_do_not_end_a_listener() {
    let (listener, invite) = Listener::bind(LOOPBACK).unwrap();
    let sender = Sender::new(offer());
    let connecting = async {
        let wrong = sender.connect(&Invite { secret: [0; 16], ..invite.clone() }).await;
        assert!(matches!(wrong, Err(Error::Session(SessionError::WrongSecret))));
        assert!(Sender::new(Offer::new([])).connect(&invite).await.is_err());
        sender.connect(&invite).await
    };
    let (_, receiver) = meet(&listener, connecting);
    assert!(matches!(listener.next_refusal().wait().reason, SessionError::WrongSecret));
    close(&sender, &[&receiver]);
}

#[test]
fn an_interrupted_wait_loses_no_frame() {
    let (sender, interrupt) = (Sender::new(offer()), Interrupt::new());
    let (_, receiver) = add_receiver(&sender);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| receiver.video().unwrap().next_frame().wait_or(&interrupt));
        thread::sleep(Duration::from_millis(20));
        interrupt.raise();
        assert_eq!(waiting.join().unwrap().unwrap_err(), Interrupted);
    });
    sender.video().unwrap().try_enqueue(key(1)).unwrap();
    assert_eq!(play(&receiver).payload[0], 1);
}

#[test]
fn a_stream_that_was_declined_takes_no_frames_and_the_other_goes_on() {
    let sound = StreamOffer::opus(2, "128k".parse().unwrap());
    let sender = Sender::new(Offer::new([offer().streams.remove(0), sound]));
    let (listener, invite) = Listener::bind_with(LOOPBACK, options()).unwrap();
    let receiver = thread::scope(|scope| {
        scope.spawn(|| sender.connect(&invite).wait().unwrap());
        let request = listener.next_request().wait().unwrap();
        let answer = Answer::accept_where(request.offer(), 0, |stream| stream.codec == "opus");
        request.answer(answer).wait().unwrap()
    });
    assert_eq!(sender.video().unwrap().try_enqueue(key(1)), Err(Refusal::Closed));
    sender.audio().unwrap().try_enqueue(key(2)).unwrap();
    assert_eq!(receiver.audio().unwrap().next_frame().wait().unwrap().payload[0], 2);
}

#[test]
fn dropping_either_end_ends_the_other_in_good_order() {
    let sender = Sender::new(offer());
    let ((peer, first), (_, second)) = (add_receiver(&sender), add_receiver(&sender));
    drop(first);
    peer.ended().wait().unwrap();
    sender.video().unwrap().try_enqueue(key(1)).unwrap();
    drop(sender);
    assert_eq!(play(&second).payload[0], 1);
    assert!(second.video().unwrap().next_frame().wait().is_none());
    second.close().wait().unwrap();
}

#[test]
fn a_close_that_was_interrupted_can_be_waited_for_again() {
    let sender = Sender::new(offer());
    let (_, receiver) = add_receiver(&sender);
    for _ in 0..2 {
        assert!(sender.close().wait_timeout(Duration::from_millis(10)).is_none());
        assert_eq!(sender.video().unwrap().try_enqueue(key(1)), Err(Refusal::Closed));
    }
    close(&sender, &[&receiver]);
}

#[test]
fn a_sender_reconnects_with_new_keys_to_a_receiver_that_keeps_its_identity() {
    let (folder, mut keeping) = (tempfile::tempdir().unwrap(), options());
    keeping.identity = Some(folder.path().into());
    let (listener, invite) = Listener::bind_with(LOOPBACK, keeping.clone()).unwrap();
    let sender = Sender::new(offer());
    let ((peer, first), video) =
        (meet(&listener, sender.connect(&invite)), sender.video().unwrap());
    let first_keys = first.negotiated().streams[0].offer.keys.clone();
    first.close_for_restart().wait().unwrap();
    drop((first, listener));
    wait_until(|| matches!(peer.status(), Status::Reconnecting(_)));
    assert_eq!(video.try_enqueue(key(1)), Err(Refusal::ReceiverSilent));

    // Within one process, the old socket stays until QUIC has forgotten its connection.
    let mut bound = None;
    wait_until(|| {
        bound = Listener::bind_with(LOOPBACK, keeping.clone()).ok();
        bound.is_some()
    });
    let (listener, same) = bound.unwrap();
    assert_eq!(same, invite);
    assert_eq!(std::fs::read_to_string(folder.path().join("invite")).unwrap().parse(), Ok(invite));
    let second = thread::scope(|scope| {
        scope.spawn(|| video.enqueue(key(2)).wait_timeout(LIMIT).unwrap().unwrap());
        listener.accept().wait().unwrap()
    });
    assert_eq!(play(&second).payload[0], 2);
    assert_ne!(second.negotiated().streams[0].offer.keys, first_keys);
    close(&sender, &[&second]);
}

#[test]
fn a_receiver_that_does_not_come_back_is_reported() {
    let mut brief = options();
    brief.timeout = Duration::from_secs(3);
    let sender = Sender::with_options(offer(), brief);
    let (peer, receiver) = add_receiver(&sender);
    receiver.close_for_restart().wait().unwrap();
    assert!(matches!(peer.ended().wait(), Err(Error::NotBack(_))));
    assert_eq!(sender.video().unwrap().enqueue(key(1)).wait(), Err(Refusal::Closed));
    assert!(matches!(sender.close().wait(), Err(Error::NotBack(_))));
}
