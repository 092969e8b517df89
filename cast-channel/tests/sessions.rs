//! castflow's sender and receiver, on either end of the channel.

use std::time::Duration;

use castflow_cast_channel::{
    AuthError, End, Error, Identity, Listener, MirrorConfig, Offered, Session, mirror,
};
use castflow_wire::{Answer, Offer, PlayoutDelay, StreamOffer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

fn offer() -> Offer {
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    Offer::new([video, StreamOffer::opus(2, "128k".parse().unwrap())])
}

async fn device() -> (Listener, MirrorConfig) {
    let identity = Identity::generate().unwrap();
    let config = MirrorConfig { roots: identity.roots(), ..MirrorConfig::default() };
    (Listener::bind("127.0.0.1:0".parse().unwrap(), identity).await.unwrap(), config)
}

async fn meet<T>(reply: impl FnOnce(Offered) -> T) -> (Result<Session, Error>, T) {
    let ((mut listener, config), offer) = (device().await, offer());
    let sending = mirror(listener.local_addr(), &offer, &config);
    tokio::join!(sending, async { reply(listener.accept().await) })
}

async fn session() -> (Session, Session) {
    let (sending, receiving) = meet(|offered| offered.accept(2344, |_| true)).await;
    (sending.unwrap(), receiving.unwrap())
}

#[tokio::test]
async fn both_ends_agree_on_plain_cast_and_the_sender_stops_the_app() {
    let (sending, receiving) = session().await;
    assert_eq!(sending.negotiated.trace_key(), receiving.negotiated.trace_key());
    assert_eq!((sending.negotiated.streams.len(), sending.negotiated.extended), (2, false));
    assert_eq!((sending.peer.port(), sending.local), (2344, receiving.peer));
    assert_eq!(sending.channel.close().await, End::Closed);
    assert_eq!(receiving.channel.ended().await, End::Stopped);
}

#[tokio::test]
async fn dropping_either_end_stops_the_other() {
    let (sending, receiving) = session().await;
    drop(receiving);
    assert_eq!(sending.channel.ended().await, End::Stopped);
    let (sending, receiving) = session().await;
    drop(sending);
    assert_eq!(receiving.channel.ended().await, End::Stopped);
}

#[tokio::test]
async fn the_session_keeps_within_the_answers_constraints() {
    let (sending, _receiving) = meet(|offered| {
        let mut answer = Answer::accept(&offered.offer, 2344);
        let limits = r#"{"video": {"maxBitRate": 3000000, "maxDelay": 250}}"#;
        answer.constraints = serde_json::from_str(limits).unwrap();
        offered.answer(answer)
    })
    .await;
    let session = sending.unwrap().negotiated;
    assert_eq!(session.streams[1].offer.bitrate(), "3M".parse().ok());
    assert_eq!(session.playout_delay, PlayoutDelay::Fixed(Duration::from_millis(250)));
}

#[tokio::test]
async fn a_refusal_names_its_cause_at_both_ends() {
    let (sending, receiving) = meet(|offered| offered.accept(2344, |_| false)).await;
    let cause = "none of the offered codecs (h264, opus) can be played";
    assert_eq!(receiving.unwrap_err().to_string(), cause);
    assert_eq!(sending.unwrap_err().to_string(), format!("the device refused the OFFER: {cause}"));
    let (sending, ()) = meet(|offered| offered.decline("not \u{1b}now")).await;
    assert!(sending.unwrap_err().to_string().ends_with("not \u{fffd}now"));
}

#[tokio::test]
async fn a_device_whose_chain_leads_elsewhere_is_refused() {
    let ((listener, _), (_, namesake)) = (device().await, device().await);
    for config in [MirrorConfig::default(), namesake] {
        let result = mirror(listener.local_addr(), &offer(), &config).await;
        assert!(matches!(result, Err(Error::Authentication(AuthError::UnknownRoot(_)))));
    }
}

#[tokio::test]
async fn a_device_that_is_silent_absent_or_something_else_is_named_as_such() {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, offer, config) = (socket.local_addr().unwrap(), offer(), MirrorConfig::default());
    let (result, _open) = tokio::join!(mirror(address, &offer, &config), async {
        let (mut tcp, _) = socket.accept().await.unwrap();
        tcp.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        tcp
    });
    assert!(matches!(result, Err(Error::Tls(_))));

    let hasty = MirrorConfig { patience: Duration::from_millis(50), ..MirrorConfig::default() };
    assert!(matches!(mirror(address, &offer, &hasty).await, Err(Error::Unanswered { .. })));

    // Bound, so that the port stays ours, but not listening.
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let result = mirror(deaf.local_addr().unwrap(), &offer, &config).await;
    assert!(matches!(result, Err(Error::Connect(..))));
}

#[tokio::test]
async fn connections_past_the_limit_are_closed() {
    let (listener, config) = device().await;
    let mut open = Vec::new();
    for _ in 0..Listener::MAX_CONNECTIONS {
        open.push(TcpStream::connect(listener.local_addr()).await.unwrap());
    }
    assert!(matches!(mirror(listener.local_addr(), &offer(), &config).await, Err(Error::Tls(_))));
    assert!(open[0].try_read(&mut [0]).is_err(), "the first is still open");
    open[0].shutdown().await.unwrap();
    open[0].read_to_end(&mut Vec::new()).await.unwrap();
}
