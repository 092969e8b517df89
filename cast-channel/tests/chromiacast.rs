//! An independent Cast sender connects, launches, negotiates, streams and stops, over loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use bytes::Bytes;
use castflow_cast_channel::{End, Identity, Listener};
use castflow_link::Endpoint;
use castflow_receiver::{Receiver, ReceiverConfig, Release};
use chromiacast::{
    APP_MIRRORING, AppAvailability, CastConnection, EncodedFrame, FrameDependency, Offer,
    SenderSession, UdpTransport, VideoStreamConfig,
};

#[tokio::test]
async fn it_mirrors_to_our_receiver() {
    // Its TLS asks for the process's provider, and this build has two.
    rustls::crypto::aws_lc_rs::default_provider().install_default().unwrap();
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let mut listener = Listener::bind(loopback, Identity::generate().unwrap()).await.unwrap();
    let address = listener.local_addr();

    // It can trust only Google's roots, so it reads our proof and then turns it down.
    let refusal = CastConnection::connect_address(address).await.unwrap_err().to_string();
    assert!(refusal.contains("untrusted device credential certificate chain"), "{refusal}");
    let channel = CastConnection::connect_address_unverified_for_testing(address).await.unwrap();

    let availability = |app| channel.get_app_availability(app);
    assert_eq!(availability(APP_MIRRORING).await.unwrap(), AppAvailability::Available);
    assert_eq!(availability("CC1AD845").await.unwrap(), AppAvailability::Unavailable);
    assert!(channel.launch("CC1AD845").await.is_err());
    let app = channel.launch(APP_MIRRORING).await.unwrap();

    let offer = Offer::builder().video(VideoStreamConfig::default()).build().unwrap();
    let endpoint = Endpoint::bind(loopback).unwrap();
    let (answer, session) = tokio::join!(channel.exchange_offer(&offer, &app), async {
        listener.accept().await.accept(endpoint.local_addr().port(), |_| true).unwrap()
    });
    let config = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
    let receiver = Receiver::new(&session.negotiated, endpoint.accept(), config).unwrap();
    let (answer, transport) = (answer.unwrap(), UdpTransport::bind(loopback).await.unwrap());
    let (sender, _events) =
        SenderSession::start(&offer, &answer, loopback.ip(), transport).await.unwrap();
    for index in 0..30 {
        let (bytes, time) = (Bytes::from(vec![index; 5000]), Duration::from_millis(index.into()));
        let frame =
            EncodedFrame::new(FrameDependency::KeyFrame, bytes.clone(), time, Instant::now());
        sender.video().unwrap().send(frame).await.unwrap();
        assert_eq!(receiver.video().unwrap().next_frame().await.unwrap().payload, bytes);
    }

    channel.stop(&app).await.unwrap();
    assert_eq!(session.channel.ended().await, End::Stopped);
    assert!(channel.status().await.unwrap().applications().is_empty());
}
