//! Sessions between two ends in one process, over real sockets on the loopback interface.

mod admission;
mod ending;
mod flow_events;
mod survival;
mod tampering;

use std::net::SocketAddr;

use castflow_link::Timestamp;
use castflow_receiver::{Receiver, ReceiverConfig, Release};
use castflow_sender::{Frame, Sender};
use castflow_session::{Error, Invite, Listener, ListenerConfig, Session};
use castflow_wire::{Answer, Offer, PlayoutDelay, StreamOffer};

const LOOPBACK: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

fn listener() -> Listener {
    Listener::bind(LOOPBACK, ListenerConfig::default()).unwrap()
}

/// With the longest delay there is, so that no frame times out on a busy machine.
fn offer() -> Offer {
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    Offer::new([video]).with_playout_delay(PlayoutDelay::Fixed(*PlayoutDelay::RANGE.end()))
}

async fn connect(invite: &Invite) -> Result<Session<Sender>, Error> {
    castflow_session::connect(invite, offer(), Default::default()).await
}

async fn accept(listener: &mut Listener) -> Session<Receiver> {
    let request = listener.next_request().await.unwrap();
    let answer = Answer::accept(request.offer(), request.udp_port());
    let config = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
    request.accept(answer, config).await.unwrap()
}

struct Pair {
    sending: Session<Sender>,
    receiving: Session<Receiver>,
}

impl Pair {
    async fn at(listener: &mut Listener) -> Self {
        Self::by(listener.invite().clone(), listener).await
    }

    async fn by(invite: Invite, listener: &mut Listener) -> Self {
        let (sending, receiving) = tokio::join!(connect(&invite), accept(listener));
        Self { sending: sending.unwrap(), receiving }
    }

    /// Checks that a frame of several packets arrives intact, and plays it.
    async fn carry(&self, seed: u8) {
        let payload: Vec<u8> = (0..=250).cycle().skip(seed.into()).take(6000).collect();
        let frame = Frame::key(payload.clone(), Timestamp::now());
        self.sending.sender().video().unwrap().enqueue(frame).await.unwrap();
        let video = self.receiving.receiver().video().unwrap();
        let received = video.next_frame().await.unwrap();
        assert_eq!(received.payload, payload);
        video.played_out(received.token, Timestamp::now()).unwrap();
    }

    async fn close(self) {
        let Self { sending, receiving } = self;
        let after_the_sender = async {
            receiving.ended().await?;
            receiving.close().await
        };
        tokio::try_join!(sending.close(), after_the_sender).unwrap();
    }
}
