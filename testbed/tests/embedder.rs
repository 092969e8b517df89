//! The API as a real media stack uses it, over real sockets.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Weak, mpsc};
use std::time::Duration;

use bytes::Bytes;
use castflow_link::{Datagrams, Endpoint, Inbox, Link, Timestamp};
use castflow_receiver::{DropReason, Receiver, ReceiverConfig, Release, ReportError, Step};
use castflow_sender::{Dependency, Event, Frame, Refusal, SendStream, Sender, SenderConfig};
use castflow_testbed::{MS, SECOND};
use castflow_wire::{
    Answer, FrameId, MAX_FRAME_BYTES, Negotiated, Offer, PlayoutDelay, StreamOffer,
};
use tracing_flow::{Outcome, Record, Recorder};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

/// The delay is so long that no frame times out, however busy the machine.
fn session() -> Negotiated {
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    let offer = Offer::new([video]).with_playout_delay(PlayoutDelay::Fixed(5 * SECOND));
    Negotiated::new(&offer, &Answer::accept(&offer, 1)).unwrap()
}

fn connect_through<L: Link>(
    address: &str,
    config: SenderConfig,
    wrap: impl Fn(Box<dyn Link>) -> L,
) -> io::Result<(Sender, Receiver)> {
    let (session, address): (_, SocketAddr) = (session(), address.parse().unwrap());
    let (here, there) = (Endpoint::bind(address)?, Endpoint::bind(address)?);
    let immediate = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
    let sender = Sender::new(&session, wrap(Box::new(here.connect(there.local_addr()))), config)?;
    Ok((sender, Receiver::new(&session, wrap(Box::new(there.accept())), immediate)?))
}

fn connect() -> (Sender, Receiver) {
    connect_through("127.0.0.1:0", SenderConfig::default(), |link| link).unwrap()
}

fn key(len: usize) -> Frame {
    Frame::key(vec![7; len], Timestamp::now())
}

fn delta() -> Frame {
    Frame::delta(vec![7; 3000], Timestamp::now())
}

/// The only test here that installs a subscriber. It picks its own stream out of the others'.
#[tokio::test]
async fn plain_threads_a_terse_decoder_and_a_log_layer() {
    const FRAMES: u64 = 90;
    let (frames, recorded) = mpsc::channel();
    let observer = move |record: &Record| {
        if let Record::Frame(frame) = record {
            frames.send(frame.clone()).unwrap();
        }
    };
    let (layer, recording) = Recorder::new().observer(observer).start();
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger =
        fmt::layer().with_writer(log.reopen().unwrap()).with_filter(EnvFilter::new("info"));
    tracing_subscriber::registry().with(logger).with(layer).init();

    let (sender, receiver) = connect();
    let (to_send, to_play) = (sender.video().unwrap(), receiver.video().unwrap());
    let stream = to_send.flow().key();
    let encoder = std::thread::spawn(move || {
        tracing::info!("the encoder has started");
        for _ in 0..FRAMES {
            let frame = if to_send.needs_key_frame() { key(40_000) } else { delta() };
            let pressed = Timestamp::now() - 20 * MS;
            to_send.enqueue_blocking(frame.caused_by_input(pressed)).unwrap();
        }
    });
    let player = std::thread::spawn(move || {
        let mut on_screen = VecDeque::new();
        while let Some(frame) = to_play.next_frame_blocking() {
            to_play.mark(frame.token, Step::DecodeBegin, Timestamp::now()).unwrap();
            // All that the decoder hands back is a timestamp, and for every tenth frame not that.
            if frame.token.id().get() % 10 != 5 {
                let token = to_play.token_for(frame.rtp_time.low_bits()).unwrap();
                to_play.mark(token, Step::DecodeEnd, Timestamp::now()).unwrap();
                on_screen.push_back((token, Timestamp::now()));
            }
            if let Some((token, shown)) =
                (on_screen.len() > 3).then(|| on_screen.pop_front()).flatten()
            {
                to_play.played_out(token, shown).unwrap();
            }
        }
        on_screen.into_iter().for_each(|(token, shown)| to_play.played_out(token, shown).unwrap());
    });
    tokio::task::spawn_blocking(|| encoder.join().unwrap()).await.unwrap();
    sender.flush().await;
    receiver.finish();
    tokio::task::spawn_blocking(|| player.join().unwrap()).await.unwrap();
    drop((sender, receiver));
    recording.finish().unwrap();

    let frames: Vec<_> = recorded.try_iter().filter(|frame| frame.stream == stream).collect();
    assert_eq!(frames.len() as u64, FRAMES);
    for (id, frame) in (0..).zip(&frames) {
        let outcome = if id % 10 == 5 { Outcome::Dropped } else { Outcome::Played };
        assert_eq!((frame.frame, frame.outcome, frame.clamped()), (Some(id), outcome, 0));
        assert_eq!(frame.fate.map(|fate| fate.step), Some(Step::Acked));
        assert!(frame.input.is_some_and(|input| input.at < frame.begin()));
    }
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("the encoder has started") && log.lines().count() == 1, "{log}");
}

#[tokio::test]
async fn frames_of_every_size_cross_ipv4_and_ipv6() {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let (sender, receiver) = match connect_through(address, SenderConfig::default(), |it| it) {
            Err(_) if address.starts_with('[') => return eprintln!("this machine has no IPv6"),
            connected => connected.unwrap(),
        };
        let (to_send, to_play) = (sender.video().unwrap(), receiver.video().unwrap());
        for len in [0, 1, 1199, 1200, 64_000, 100_000, 100_000, 4 << 20, MAX_FRAME_BYTES] {
            to_send.enqueue(key(len)).await.unwrap();
            assert!(to_play.next_frame().await.unwrap().payload == vec![7; len], "{len}");
        }
        let too_large = MAX_FRAME_BYTES + 1;
        assert_eq!(to_send.enqueue(key(too_large)).await, Err(Refusal::TooLarge(too_large)));
    }
}

#[tokio::test]
async fn a_refused_or_abandoned_frame_takes_its_dependents_with_it() {
    let config = SenderConfig { max_in_flight: 1, ..SenderConfig::default() };
    let (sender, _receiver) = connect_through("127.0.0.1:0", config, |link| link).unwrap();
    let video = sender.video().unwrap();
    assert_eq!(video.try_enqueue(delta()), Err(Refusal::ReferenceLost));
    let first = video.try_enqueue(key(10)).unwrap();
    assert_eq!(video.admission(Dependency::Previous), Err(Refusal::Full));
    // The future is dropped while it waits for room.
    tokio::select! { biased; _ = video.enqueue(delta()) => panic!("there is no room"), () = async {} => {} }
    sender.flush().await;
    assert_eq!(video.try_enqueue(delta()), Err(Refusal::ReferenceLost));
    let events: Vec<_> = std::iter::from_fn(|| video.try_next_event()).collect();
    assert!(events.contains(&Event::KeyFrameNeeded) && events.contains(&Event::Acked(first)));
    let on_first = Frame::new(vec![1], Dependency::On(first), Timestamp::now());
    assert_eq!(video.enqueue(on_first).await, Ok(FrameId::new(1)));
}

#[tokio::test]
async fn nonsense_from_the_player_is_a_typed_error_and_harms_nothing() {
    let mut frames = Vec::new();
    for (sender, receiver) in [connect(), connect()] {
        sender.video().unwrap().enqueue(key(10)).await.unwrap();
        let video = receiver.video().unwrap();
        frames.push((video.next_frame().await.unwrap().token, video));
    }
    let [(token, video), (foreign, _)] = &frames[..] else { unreachable!() };
    let (token, id, now) = (*token, token.id(), Timestamp::now());
    assert_eq!(video.played_out(*foreign, now), Err(ReportError::UnknownFrame(id)));
    assert_eq!(
        video.mark(token, Step::Complete, now),
        Err(ReportError::NotThePlayers(Step::Complete))
    );
    assert_eq!(video.mark(token, Step::DecodeEnd, now), Ok(()));
    assert_eq!(
        video.mark(token, Step::DecodeEnd, now),
        Err(ReportError::Repeated(Step::DecodeEnd))
    );
    assert_eq!(
        video.played_out(token, now + Duration::from_secs(1 << 30)),
        Err(ReportError::WrongClock)
    );
    assert_eq!(video.played_out(token, now + 20 * MS), Ok(()));
    assert_eq!(video.played_out(token, now), Err(ReportError::AlreadyEnded(id)));
    assert_eq!(video.discard(token, DropReason::Decoder, now), Err(ReportError::AlreadyEnded(id)));
}

#[tokio::test]
async fn the_players_request_and_a_new_delay_reach_the_other_end() {
    let (sender, receiver) = connect();
    let (to_send, to_play) = (sender.video().unwrap(), receiver.video().unwrap());
    sender.set_playout_delay(4 * SECOND).unwrap();
    to_send.enqueue(key(10)).await.unwrap();
    sender.flush().await;
    assert_eq!([sender.stats().playout_delay, receiver.stats().playout_delay], [4 * SECOND; 2]);
    to_play.request_key_frame();
    while to_send.next_event().await != Some(Event::KeyFrameNeeded) {}
    assert!(to_send.needs_key_frame());
}

/// A socket that fails as its function says, given the number of the call and the datagrams' size.
struct Faulty(Box<dyn Link>, AtomicU32, Fault);

type Fault = fn(u32, usize) -> Option<ErrorKind>;

impl Link for Faulty {
    fn datagram_sizes(&self) -> std::ops::RangeInclusive<usize> {
        self.0.datagram_sizes()
    }

    fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
        let fault = self.2(self.1.fetch_add(1, Ordering::Relaxed), datagrams.stride);
        fault.map_or_else(|| self.0.send(datagrams), |kind| Err(kind.into()))
    }

    fn listen(&self, inbox: Weak<dyn Inbox>) {
        self.0.listen(inbox);
    }
}

fn connect_with(fault: Fault) -> (Sender, Receiver) {
    let wrap = |link| Faulty(link, AtomicU32::new(0), fault);
    connect_through("127.0.0.1:0", SenderConfig::default(), wrap).unwrap()
}

#[tokio::test]
async fn socket_errors_at_either_end_are_only_loss() {
    let flaky: Fault = |call, _| match (call % 3, call % 5) {
        (0, _) => Some(ErrorKind::WouldBlock),
        (_, 0) => Some(ErrorKind::NetworkUnreachable),
        _ => None,
    };
    let tunnel: Fault = |_, size| (size > 1280 - 28).then_some(ErrorKind::InvalidInput);
    for (sender, receiver) in [flaky, tunnel].map(connect_with) {
        let (to_send, to_play) = (sender.video().unwrap(), receiver.video().unwrap());
        for id in 0..30 {
            to_send.enqueue(if id % 10 == 0 { key(20_000) } else { delta() }).await.unwrap();
            assert_eq!(to_play.next_frame().await.unwrap().token.id().get(), id);
        }
    }
}

#[tokio::test]
async fn frames_time_out_behind_a_socket_that_stays_full() {
    let (sender, _receiver) = connect_with(|_, _| Some(ErrorKind::WouldBlock));
    sender.set_playout_delay(50 * MS).unwrap();
    let video = sender.video().unwrap();
    let id = video.enqueue(key(10)).await.unwrap();
    sender.flush().await;
    assert!(std::iter::from_fn(|| video.try_next_event()).any(|it| it == Event::Cancelled(id)));
}

#[tokio::test]
async fn a_cancelled_wait_for_a_frame_loses_none() {
    let (sender, receiver) = connect();
    let (to_send, to_play) = (sender.video().unwrap(), receiver.video().unwrap());
    let mut waiting = Box::pin(to_play.next_frame());
    assert!(tokio::time::timeout(MS, &mut waiting).await.is_err());
    let id = to_send.enqueue(key(10)).await.unwrap();
    sender.flush().await;
    drop(waiting);
    assert_eq!(to_play.try_next_frame().unwrap().token.id(), id);
}

#[tokio::test]
async fn events_and_references_reach_back_only_so_far() {
    let (sender, _receiver) = connect();
    let video = sender.video().unwrap();
    for _ in 0..4200 {
        video.enqueue(key(1)).await.unwrap();
    }
    sender.flush().await;
    assert_eq!(std::iter::from_fn(|| video.try_next_event()).count(), 4096);
    let (near, far) = (FrameId::new(4200 - 120), FrameId::new(4200 - 121));
    assert_eq!(video.admission(Dependency::On(near)), Ok(()));
    assert_eq!(video.admission(Dependency::On(far)), Err(Refusal::BadReference(far)));
}

#[tokio::test]
async fn cancelling_everything_asks_for_a_key_frame() {
    let (sender, _receiver) = connect_with(|_, _| Some(ErrorKind::NetworkUnreachable));
    let video = sender.video().unwrap();
    [key(10), delta()].into_iter().for_each(|frame| _ = video.try_enqueue(frame).unwrap());
    video.cancel_all();
    assert_eq!((sender.stats().frames_in_flight, video.needs_key_frame()), (0, true));
}

#[test]
fn nobody_waits_for_ever_once_the_runtime_is_gone() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (sender, receiver) = runtime.block_on(async { connect() });
    let video = receiver.video().unwrap();
    let player = std::thread::spawn(move || video.next_frame_blocking().is_none());
    drop(runtime);
    assert!(player.join().unwrap());
    assert_eq!(sender.video().unwrap().enqueue_blocking(key(1)), Err(Refusal::Closed));
}

/// A buffer whose destructor calls its stream, as one that returns to an encoder's pool may.
struct Pooled(Vec<u8>, SendStream, mpsc::Sender<()>);

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        self.1.target_bitrate();
        self.2.send(()).unwrap();
    }
}

#[tokio::test]
async fn a_buffer_is_dropped_outside_the_lock_as_soon_as_its_frame_has_a_fate() {
    let (returned, returns) = mpsc::channel();
    let pooled = |video: &SendStream, dependency| {
        let buffer = Pooled(vec![7; 30_000], video.clone(), returned.clone());
        Frame::new(Bytes::from_owner(buffer), dependency, Timestamp::now())
    };
    let (sender, _receiver) = connect();
    let video = sender.video().unwrap();
    video.try_enqueue(pooled(&video, Dependency::Previous)).unwrap_err();
    video.enqueue(pooled(&video, Dependency::Previous)).await.unwrap_err();
    video.enqueue(pooled(&video, Dependency::Key)).await.unwrap();
    sender.flush().await;
    assert_eq!(returns.try_iter().count(), 3);

    // No checkpoint ever passes these.
    let (sender, _receiver) = connect_with(|_, _| Some(ErrorKind::NetworkUnreachable));
    let video = sender.video().unwrap();
    let [first, _] = [(); 2].map(|()| video.try_enqueue(pooled(&video, Dependency::Key)).unwrap());
    video.cancel(first);
    assert_eq!(returns.try_iter().count(), 1);
    sender.close();
    assert_eq!(returns.try_iter().count(), 1);
}

#[tokio::test]
async fn a_capture_time_from_another_clock_cannot_hang_a_flush() {
    let (sender, _receiver) = connect_with(|_, _| Some(ErrorKind::NetworkUnreachable));
    sender.set_playout_delay(50 * MS).unwrap();
    let video = sender.video().unwrap();
    let ahead = |seconds| Frame::key(vec![7], Timestamp::now() + Duration::from_secs(seconds));
    assert_eq!(video.try_enqueue(ahead(1_800_000_000)), Err(Refusal::WrongClock));
    video.try_enqueue(ahead(59)).unwrap();
    tokio::time::timeout(30 * SECOND, sender.flush()).await.unwrap();
}
