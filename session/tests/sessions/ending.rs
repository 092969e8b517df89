use castflow_link::Timestamp;
use castflow_sender::{Frame, Refusal};
use castflow_session::Error;

use crate::{Pair, listener};

#[tokio::test]
async fn when_the_sender_closes_the_receiver_still_gets_its_last_frame() {
    let Pair { sending, receiving } = Pair::at(&mut listener()).await;
    let frame = Frame::key(vec![1; 100_000], Timestamp::now());
    sending.sender().video().unwrap().try_enqueue(frame).unwrap();
    let receive = async {
        receiving.ended().await?;
        let video = receiving.receiver().video().unwrap();
        assert_eq!(video.next_frame().await.unwrap().payload.len(), 100_000);
        assert!(video.next_frame().await.is_none());
        receiving.close().await
    };
    tokio::try_join!(sending.close(), receive).unwrap();
}

#[tokio::test]
async fn when_the_receiver_closes_the_sender_refuses_frames() {
    let Pair { sending, receiving } = Pair::at(&mut listener()).await;
    let send = async {
        sending.ended().await?;
        let frame = Frame::key(vec![1], Timestamp::now());
        assert_eq!(sending.sender().video().unwrap().try_enqueue(frame), Err(Refusal::Closed));
        sending.close().await
    };
    tokio::try_join!(receiving.close(), send).unwrap();
}

#[tokio::test]
async fn a_dropped_session_ends_both_ends_and_frees_whoever_waits() {
    let Pair { sending, receiving } = Pair::at(&mut listener()).await;
    let video = receiving.receiver().video().unwrap();
    drop(receiving);
    assert!(video.next_frame().await.is_none());
    assert!(matches!(sending.ended().await, Err(Error::Abandoned)));
    assert!(matches!(sending.close().await, Err(Error::Abandoned)));
}

#[tokio::test]
async fn a_close_that_is_cancelled_still_ends_both_ends() {
    let Pair { sending, receiving } = Pair::at(&mut listener()).await;
    tokio::select! {
        _ = sending.close() => unreachable!("the receiver has not closed"),
        ended = receiving.ended() => ended.unwrap(),
    }
    assert!(receiving.receiver().video().unwrap().next_frame().await.is_none());
    assert!(matches!(receiving.close().await, Ok(()) | Err(Error::Abandoned)));
}

#[tokio::test]
async fn a_peer_that_never_closes_is_given_up() {
    let Pair { sending, receiving: _open } = Pair::at(&mut listener()).await;
    assert!(sending.close().await.unwrap_err().to_string().contains("does not close"));
}
