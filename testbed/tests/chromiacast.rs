//! An independent Cast sender streams to our receiver over loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use bytes::Bytes;
use castflow_link::Endpoint;
use castflow_receiver::{Receiver, ReceiverConfig};
use castflow_wire::{Answer, Negotiated, Offer};
use chromiacast::{
    AudioStreamConfig, EncodedFrame, FrameDependency, SenderSession, UdpTransport,
    VideoStreamConfig,
};

fn through_json<T: serde::de::DeserializeOwned>(value: &impl serde::Serialize) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

fn payload(index: u32, len: u32) -> Bytes {
    (0..len).map(|at| (at * 7 + index) as u8).collect()
}

#[tokio::test]
async fn its_frames_arrive_intact_past_the_wrap_of_their_ids() {
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let theirs = chromiacast::Offer::builder()
        .audio(AudioStreamConfig::default())
        .video(VideoStreamConfig::default())
        .build()
        .unwrap();
    let (offer, endpoint): (Offer, _) = (through_json(&theirs), Endpoint::bind(loopback).unwrap());
    let answer = Answer::accept(&offer, endpoint.local_addr().port());
    let session = Negotiated::new(&offer, &answer).unwrap();
    let config =
        ReceiverConfig { release: castflow_receiver::Release::Immediate, ..Default::default() };
    let receiver = Receiver::new(&session, endpoint.accept(), config).unwrap();

    let transport = UdpTransport::bind(loopback).await.unwrap();
    let (sender, _events) =
        SenderSession::start(&theirs, &through_json(&answer), loopback.ip(), transport)
            .await
            .unwrap();
    let streams =
        [(sender.audio(), receiver.audio(), 200), (sender.video(), receiver.video(), 5000)];
    for index in 0..300 {
        for (from, to, len) in &streams {
            let key = index == 0 || *len == 200;
            let dependency = if key { FrameDependency::KeyFrame } else { FrameDependency::Delta };
            let (bytes, time) = (payload(index, len + index), Duration::from_millis(5) * index);
            let frame = EncodedFrame::new(dependency, bytes.clone(), time, Instant::now());
            from.as_ref().unwrap().send(frame).await.unwrap();
            let frame = to.as_ref().unwrap().next_frame().await.unwrap();
            assert_eq!(
                (frame.token.id().get(), frame.key, frame.payload),
                (index.into(), key, bytes)
            );
        }
    }
}
