//! Tests with a sender that is made by hand, and sends what ours never would.

use std::sync::Arc;

use castflow_link::{Endpoint, Timestamp};
use castflow_receiver::{Receiver, ReceiverConfig, Release};
use castflow_sender::{Frame, Sender};
use castflow_wire::{Answer, Negotiated, Offer, PlayoutDelay, StreamOffer};
use tracing_flow::Recorder;
use tracing_subscriber::prelude::*;

use crate::connect::reach_any;
use crate::error::lost;
use crate::quic::Port;
use crate::{ControlMessage, Error, Listener, Session, tls};

async fn accept(listener: &mut Listener) -> Session<Receiver> {
    let request = listener.next_request().await.unwrap();
    let answer = Answer::accept(request.offer(), request.udp_port());
    let config = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
    request.accept(answer, config).await.unwrap()
}

#[tokio::test]
async fn malformed_flow_events_and_unknown_messages_do_not_end_the_media_or_hold_up_its_end() {
    let (layer, _recording) = Recorder::new().start();
    let _installed = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let mut listener = Listener::bind("127.0.0.1:0".parse().unwrap(), Default::default()).unwrap();
    let invite = listener.invite().clone();
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    let offer =
        Offer::new([video]).with_playout_delay(PlayoutDelay::Fixed(*PlayoutDelay::RANGE.end()));

    let (port, connection) = reach_any(&invite).await.unwrap();
    let (mut outgoing, mut incoming) = connection.open_bi().await.unwrap();
    outgoing.write_all(&invite.secret).await.unwrap();
    ControlMessage::Offer(offer.clone()).write(&mut outgoing).await.unwrap();
    let session = accept(&mut listener).await;
    let Ok(Some(ControlMessage::Answer(answer))) = ControlMessage::read(&mut incoming).await else {
        panic!("no ANSWER")
    };
    let link = port.link(&connection, castflow_link::Side::Sender);
    let sender =
        Sender::new(&Negotiated::new(&offer, &answer).unwrap(), link, Default::default()).unwrap();

    ControlMessage::Unknown.write(&mut outgoing).await.unwrap();
    let mut events = connection.open_uni().await.unwrap();
    for version in 0..4 {
        let damaged_batch = [0x80, 4, 0, 0, 0, 0, 0, 0, 0, 0, version, 0xff, 0xff, 0xff];
        events.write_all(&damaged_batch).await.unwrap();
    }
    // A batch that never ends, until the receiver stops the stream.
    while events.write_all(&[0x7f; 4096]).await.is_ok() {}

    sender.video().unwrap().enqueue(Frame::key("a frame", Timestamp::now())).await.unwrap();
    assert_eq!(session.receiver().video().unwrap().next_frame().await.unwrap().payload, "a frame");
    assert!(session.try_ended().is_none());
    ControlMessage::End.write(&mut outgoing).await.unwrap();
    session.ended().await.unwrap();
}

#[tokio::test]
async fn a_sender_of_the_first_release_is_told_to_upgrade() {
    let listener = Listener::bind("127.0.0.1:0".parse().unwrap(), Default::default()).unwrap();
    let (invite, mut refusals) = (listener.invite(), listener.refusals());
    let port = Port::of_sender(Endpoint::bind("127.0.0.1:0".parse().unwrap()).unwrap()).unwrap();
    let tls = tls::client_speaking(&[b"castflow/1"], tls::Pin::new(invite.fingerprint)).unwrap();
    let config = quinn::ClientConfig::new(Arc::new(tls));
    let connecting = port.quic.connect_with(config, invite.addresses[0], tls::SERVER_NAME);
    let told = lost(connecting.unwrap().await.unwrap().closed().await);
    assert!(matches!(&told, Error::Declined(why) if why.ends_with("upgrade the sender")), "{told}");
    assert!(matches!(refusals.next().await.unwrap().reason, Error::OldSender));
}
