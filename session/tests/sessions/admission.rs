use std::net::UdpSocket;

use castflow_session::{Error, Invite, Listener, ListenerConfig};

use crate::{LOOPBACK, Pair, connect, listener, offer};

#[tokio::test]
async fn several_senders_share_one_port_up_to_the_limit() {
    let mut listener = Listener::bind(LOOPBACK, ListenerConfig { max_senders: 2 }).unwrap();
    let (first, second) = (Pair::at(&mut listener).await, Pair::at(&mut listener).await);
    assert!(matches!(connect(listener.invite()).await, Err(Error::Full)));
    assert!(matches!(listener.next_request().await.unwrap_err().reason, Error::Full));
    tokio::join!(first.carry(1), second.carry(2));

    first.close().await;
    let third = Pair::at(&mut listener).await;
    drop(listener);
    tokio::join!(second.carry(3), third.carry(4));
}

#[tokio::test]
async fn a_wrong_secret_or_certificate_is_refused_and_the_listener_goes_on() {
    let mut listener = listener();
    let invite = listener.invite().clone();
    let outcome = connect(&Invite { secret: [0; 16], ..invite.clone() }).await;
    assert!(matches!(outcome, Err(Error::WrongSecret)), "{outcome:?}");
    assert!(matches!(listener.next_request().await.unwrap_err().reason, Error::WrongSecret));

    let outcome = connect(&Invite { fingerprint: [0; 32], ..invite }).await;
    assert!(matches!(outcome, Err(Error::WrongCertificate(_))), "{outcome:?}");
    let refused = listener.next_request().await.unwrap_err().to_string();
    assert!(refused.contains("certificate"), "{refused}");
    Pair::at(&mut listener).await.carry(0).await;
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
    assert_eq!(outcome.unwrap_err().to_string(), "the receiver declined: no [2Jdecoder");
}

#[tokio::test]
async fn a_message_past_the_limit_is_refused() {
    let (listener, mut offer) = (listener(), offer());
    offer.streams[0].codec = "x".repeat(castflow_session::ControlMessage::MAX_LEN);
    let outcome = castflow_session::connect(listener.invite(), offer, Default::default()).await;
    assert!(outcome.unwrap_err().to_string().contains("over the limit of 65536"));
}
