use std::collections::HashSet;
use std::net::UdpSocket;
use std::time::Duration;

use castflow_session::{Error, Invite, Listener, ListenerConfig};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::{LOOPBACK, Pair, accept, connect, listener, offer};

#[tokio::test]
async fn several_senders_share_one_port_up_to_the_limit() {
    let mut listener = Listener::bind(LOOPBACK, ListenerConfig { max_senders: 2 }).unwrap();
    let (first, second) = (Pair::at(&mut listener).await, Pair::at(&mut listener).await);
    let mut refusals = listener.refusals();
    assert!(matches!(connect(listener.invite()).await, Err(Error::Full)));
    assert!(matches!(refusals.next().await.unwrap().reason, Error::Full));
    tokio::join!(first.carry(1), second.carry(2));

    first.close().await;
    let third = Pair::at(&mut listener).await;
    drop(listener);
    tokio::join!(second.carry(3), third.carry(4));
}

#[tokio::test]
async fn a_wrong_secret_or_certificate_is_refused_and_the_listener_goes_on() {
    let mut listener = listener();
    let (invite, mut refusals) = (listener.invite().clone(), listener.refusals());
    let outcome = connect(&Invite { secret: [0; 16], ..invite.clone() }).await;
    assert!(matches!(outcome, Err(Error::WrongSecret)), "{outcome:?}");
    assert!(matches!(refusals.next().await.unwrap().reason, Error::WrongSecret));

    let outcome = connect(&Invite { fingerprint: [0; 32], ..invite }).await;
    assert!(matches!(outcome, Err(Error::WrongCertificate(_))), "{outcome:?}");
    let refused = refusals.next().await.unwrap().to_string();
    assert!(refused.contains("certificate"), "{refused}");
    // This takes the next request with `unwrap`, as a program would with `?`.
    Pair::at(&mut listener).await.carry(0).await;
}

#[tokio::test]
async fn copies_of_one_offer_make_sessions_with_keys_of_their_own() {
    let (mut listener, offer) = (listener(), offer());
    let (invite, mut keys) = (listener.invite().clone(), vec![offer.streams[0].keys.clone()]);
    for _ in 0..2 {
        let connecting = castflow_session::connect(&invite, offer.clone(), Default::default());
        let (sending, receiving) = tokio::join!(connecting, accept(&mut listener));
        let used = receiving.negotiated().streams[0].offer.keys.clone();
        assert!(!keys.contains(&used));
        keys.push(used);
        Pair { sending: sending.unwrap(), receiving }.carry(0).await;
    }
}

#[tokio::test]
async fn a_silent_address_is_named_or_passed_over() {
    let (mut listener, silent) = (listener(), UdpSocket::bind(LOOPBACK).unwrap());
    let (mut invite, silent) = (listener.invite().clone(), silent.local_addr().unwrap());
    let error = connect(&Invite { addresses: vec![silent], ..invite.clone() }).await.unwrap_err();
    assert!(error.to_string().starts_with(&format!("no receiver answers at {silent}:")));

    invite.addresses.insert(0, silent);
    Pair::by(invite, &mut listener).await.carry(0).await;
}

#[tokio::test]
async fn a_declined_sender_is_told_why_in_plain_text() {
    let mut listener = listener();
    let invite = listener.invite().clone();
    let decline = async { listener.next_request().await.unwrap().decline("no \x1b[2Jdecoder") };
    let (outcome, ()) = tokio::join!(connect(&invite), decline);
    assert_eq!(outcome.unwrap_err().to_string(), "the receiver declined: no \u{fffd}[2Jdecoder");
}

#[tokio::test]
async fn a_message_past_the_limit_is_refused() {
    let (listener, mut offer) = (listener(), offer());
    offer.streams[0].codec = "x".repeat(castflow_session::ControlMessage::MAX_LEN);
    let outcome = castflow_session::connect(listener.invite(), offer, Default::default()).await;
    assert!(outcome.unwrap_err().to_string().contains("over the limit of 65536"));
}

#[tokio::test]
async fn callers_that_never_hear_a_reply_do_not_keep_a_sender_out() {
    let (mut listener, one_way) =
        (listener(), tokio::net::UdpSocket::bind(LOOPBACK).await.unwrap());
    let (addresses, port) = (vec![one_way.local_addr().unwrap()], listener.invite().addresses[0]);
    let deaf = Invite { addresses, ..listener.invite().clone() };
    let (mut buffer, mut heard, mut callers) = ([0; 2048], HashSet::from([port]), JoinSet::new());
    // Only each caller's first datagram gets through, for more callers than there are places.
    for _ in 0..300 {
        let deaf = deaf.clone();
        callers.spawn(async move { connect(&deaf).await.is_ok() });
        while let Ok(arrival) =
            timeout(Duration::from_secs(1), one_way.recv_from(&mut buffer)).await
        {
            let (len, from) = arrival.unwrap();
            if heard.insert(from) {
                one_way.send_to(&buffer[..len], port).await.unwrap();
                break;
            }
        }
    }
    let invite = listener.invite().clone();
    let (sending, _receiving) =
        tokio::try_join!(connect(&invite), async { Ok(accept(&mut listener).await) }).unwrap();
    assert_eq!(sending.negotiated().streams.len(), 1);
}

#[tokio::test]
async fn an_offer_that_is_never_answered_is_given_up() {
    let mut listener = listener();
    let invite = listener.invite().clone();
    let (outcome, _unanswered) = tokio::join!(connect(&invite), listener.next_request());
    assert!(outcome.unwrap_err().to_string().contains("the OFFER got no ANSWER"));
}

#[tokio::test]
async fn addresses_past_the_eighth_are_left_out() {
    let (listener, silent) = (listener(), UdpSocket::bind(LOOPBACK).unwrap());
    let mut invite = listener.invite().clone();
    invite.addresses.splice(..0, [silent.local_addr().unwrap(); 8]);
    assert!(matches!(connect(&invite).await, Err(Error::Unreachable(tried)) if tried.len() == 8));
}

#[tokio::test]
async fn a_call_that_either_end_gives_up_makes_room_for_another() {
    let mut listener = Listener::bind(LOOPBACK, ListenerConfig { max_senders: 1 }).unwrap();
    let invite = listener.invite().clone();
    let request = tokio::select! {
        _ = connect(&invite) => unreachable!("nobody has answered"),
        request = listener.next_request() => request.unwrap(),
    };
    drop(request);
    let (outcome, ()) = tokio::join!(connect(&invite), async {
        drop(listener.next_request().await.unwrap());
    });
    assert!(matches!(outcome, Err(Error::Abandoned)), "{outcome:?}");
    Pair::at(&mut listener).await.carry(0).await;
}
