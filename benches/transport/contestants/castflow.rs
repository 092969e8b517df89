use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use castflow_link::{Authenticated, Endpoint, Link, LinkSecret, Peer, Side, Timestamp, UdpLink};
use castflow_receiver::{ReceiveStream, ReceivedFrame, Receiver, ReceiverConfig, Release};
use castflow_sender::{Dependency, Frame, SendStream, Sender, SenderConfig};
use castflow_wire::{Answer, Bitrate, Negotiated, Offer, PlayoutDelay, StreamOffer};

use super::{Contestant, Course};
use crate::log::{Log, Source};

pub(super) fn start(course: Course<'_>) -> anyhow::Result<()> {
    let Course { trial, sending, receiving, socket, address, logs } = course;
    let authenticated = trial.contestant == Contestant::Authenticated;
    let fps = trial.workload.fps.unwrap_or(1000.0);
    let bitrate = Bitrate::of(trial.workload.frame_bytes, Duration::from_secs_f64(1.0 / fps));
    let shared = {
        let _entered = receiving.enter();
        Endpoint::from_socket(socket)?
    };
    for log in logs {
        let video = StreamOffer::video("h264", fps.to_string().parse()?, bitrate);
        let offer =
            Offer::new([video]).with_playout_delay(PlayoutDelay::Fixed(Duration::from_millis(200)));
        let offer = if authenticated { offer } else { offer.plain() };
        let session = Negotiated::new(&offer, &Answer::accept(&offer, address.port()))?;
        let secret = LinkSecret::random().0;
        let wrap = |link: UdpLink, side| -> Box<dyn Link> {
            match authenticated {
                true => Box::new(Authenticated::new(link, LinkSecret(secret), side)),
                false => Box::new(link),
            }
        };

        let entered = sending.enter();
        let own = Endpoint::from_socket(trial.network.bind(Side::Sender)?)?;
        // This receiver traces itself, as a device does not.
        let config = SenderConfig { device_log: false, ..SenderConfig::default() };
        let sender = Sender::new(&session, wrap(own.connect(address), Side::Sender), config)?;
        let mut source = Source::new(Arc::clone(&log))?;
        drop(entered);

        let _entered = receiving.enter();
        let link = match trial.workload.sessions {
            1 => shared.accept(),
            _ => shared.dedicate(Peer { address: own.local_addr(), reached: None }),
        };
        let config = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
        let receiver = Receiver::new(&session, wrap(link, Side::Receiver), config)?;
        let (to_send, to_play) = sender.video().zip(receiver.video()).expect("it was accepted");
        // The session stays open after the last frame, for that frame's sake.
        std::mem::forget(sender);

        if trial.contestant == Contestant::Blocking {
            std::thread::spawn(move || {
                while let Some(payload) = source.next_blocking() {
                    _ = to_send
                        .enqueue_blocking(frame(&to_send, payload))
                        .inspect_err(|_| source.refused());
                }
            });
            std::thread::spawn(move || {
                while let Some(frame) = to_play.next_frame_blocking() {
                    play(&to_play, &frame, &log);
                }
            });
            continue;
        }
        sending.spawn(async move {
            while let Some(payload) = source.next().await {
                _ = to_send
                    .enqueue(frame(&to_send, payload))
                    .await
                    .inspect_err(|_| source.refused());
            }
        });
        receiving.spawn(async move {
            while let Some(frame) = to_play.next_frame().await {
                play(&to_play, &frame, &log);
            }
        });
    }
    Ok(())
}

fn frame(stream: &SendStream, payload: Bytes) -> Frame {
    let dependency = if stream.needs_key_frame() { Dependency::Key } else { Dependency::Previous };
    Frame::new(payload, dependency, Timestamp::now())
}

fn play(stream: &ReceiveStream, frame: &ReceivedFrame, log: &Log) {
    log.delivered(frame.token.id().get() as u64, &frame.payload);
    stream.played_out(frame.token, Timestamp::now()).expect("it is held");
}
