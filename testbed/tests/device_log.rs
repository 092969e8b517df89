//! A plain receiver's event log, as the only source of receiver events in the sender's trace.

use std::time::Duration;

use castflow_analysis::{Analysis, Report};
use castflow_link::sim::{Clock, Conditions, Simulation};
use castflow_link::{Machine, SAFE_DATAGRAM};
use castflow_receiver::{DropReason, ReceiverConfig, ReceiverMachine};
use castflow_sender::{Frame, SenderConfig, SenderMachine};
use castflow_testbed::{MS, at, recorded};
use castflow_wire::{Answer, FrameKeys, Negotiated, Offer, StreamOffer};
use tracing::subscriber::{NoSubscriber, with_default};
use tracing_flow::{Recorder, Step, Timestamp};

/// A machine on another host, whose flow events never reach the recording.
struct Device(ReceiverMachine);

fn untraced<R>(run: impl FnOnce() -> R) -> R {
    with_default(NoSubscriber::new(), run)
}

impl Machine for Device {
    fn receive(&mut self, now: Timestamp, datagram: &[u8]) -> bool {
        untraced(|| self.0.receive(now, datagram))
    }

    fn transmit(&mut self, now: Timestamp, batch: &mut castflow_link::Batch) {
        untraced(|| self.0.transmit(now, batch));
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.0.deadline()
    }

    fn take_news(&mut self) -> bool {
        self.0.take_news()
    }

    fn close(&mut self, now: Timestamp) {
        untraced(|| self.0.close(now));
    }
}

/// Sends 500 frames at 50 fps. `lateness` says how late the device shows each, if it does.
fn stream(plain: bool, feedback_loss: f64, lateness: fn(i64) -> Option<Duration>) -> Report {
    let mut video = StreamOffer::video("h264", "50".parse().unwrap(), "2M".parse().unwrap());
    video.keys = FrameKeys { aes_key: [1; 16], aes_iv_mask: [2; 16] };
    let offer = if plain { Offer::new([video]).plain() } else { Offer::new([video]) };
    let session = Negotiated::new(&offer, &Answer::accept(&offer, 2344)).unwrap();
    let analysis = Analysis::new();
    recorded(Recorder::new().observer(analysis.clone()), || {
        let (zero, sizes) = (Timestamp::default(), SAFE_DATAGRAM..=1472);
        // Its log wraps five seconds in.
        let clock = Clock { offset: ((3 << 24) - 5000) * 1_000_000, drift_ppm: 50.0 };
        let sender = SenderMachine::new(&session, &SenderConfig::default(), sizes, zero);
        let config = ReceiverConfig::default();
        let device = Device(untraced(|| ReceiverMachine::new(&session, &config, clock.read(zero))));
        let network = Conditions { delay: 10 * MS, ..Conditions::default() };
        let mut net = Simulation::new(sender, device, network, 1);
        net.receiver.clock = clock;
        net.receiver.path.conditions.loss = feedback_loss;
        for tick in 0..11_000 {
            if tick % 20 == 0 && tick < 10_000 {
                let frame = Frame::key(vec![0; 3000], at(MS * tick));
                net.sender.machine.enqueue(net.sender_now(), 0, frame).unwrap();
            }
            net.run_for(MS);
            let (now, device) = (net.receiver_now(), &mut net.receiver.machine.0);
            untraced(|| {
                let Some(frame) = device.poll_frame(now, 0) else { return };
                device.mark(now, 0, frame.token, Step::DecodeEnd, now).unwrap();
                match lateness(frame.token.id().get()) {
                    Some(late) => device.played_out(now, 0, frame.token, frame.playout_time + late),
                    None => device.discard(now, 0, frame.token, DropReason::Discarded, now),
                }
                .unwrap();
            });
        }
        net.sender.machine.close(net.sender_now());
    });
    analysis.report()
}

#[test]
fn the_log_gives_playout_on_the_senders_clock() {
    let report = stream(true, 0.0, |frame| Some(MS * if frame == 300 { 15 } else { 0 }));
    let video = &report.streams[0];
    assert_eq!((video.frames.captured, video.frames.played, report.lost_events), (500, 500, 0));
    assert!((video.latency_ms["end_to_end"].p50 - 400.0).abs() < 2.0, "{report}");
    assert!((video.stages_ms["network"].p50 - 10.0).abs() < 2.0, "{report}");
    let delayed: Vec<_> = video.delayed.iter().map(|it| it.frames_delay_s).collect();
    assert!(matches!(delayed[..], [late] if (late - 0.015).abs() < 0.002), "{report}");
}

#[test]
fn the_wait_before_decoding_is_not_taken_for_work_or_for_staleness() {
    let report = stream(true, 0.0, |_| Some(Duration::ZERO));
    let budget = report.streams[0].frame_budget.as_ref().unwrap();
    assert!(budget.stale_frames.is_none() && budget.depth == Some(1), "{report}");
    assert!(report.streams[0].findings.concat().contains("decode and the jitter buffer"));
}

#[test]
fn frames_that_a_whole_log_passes_over_are_a_freeze() {
    let report =
        stream(true, 0.0, |frame| (!(200..240).contains(&frame)).then_some(Duration::ZERO));
    let video = &report.streams[0];
    assert_eq!((video.frames.played, video.frames.dropped), (460, 40));
    assert_eq!(video.smoothness.as_ref().unwrap().frozen_frames, 1);
}

#[test]
fn gaps_in_the_log_are_unknown_and_not_stutter() {
    let report = stream(true, 0.1, |_| Some(Duration::ZERO));
    let video = &report.streams[0];
    assert!(video.frames.unfinished > 20 && video.frames.dropped == 0, "{report}");
    assert!(video.delayed.is_empty(), "{report}");
}

#[test]
fn a_peer_that_sends_its_own_events_is_not_counted_from_its_log_too() {
    let report = stream(false, 0.0, |_| Some(Duration::ZERO));
    assert_eq!((report.streams[0].frames.captured, report.streams[0].frames.played), (500, 0));
}
