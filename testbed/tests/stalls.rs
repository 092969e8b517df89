//! When the path stalls or loses frames, the sender wastes nothing and the viewer gets back soon.

use castflow_link::sim::{Bottleneck, Conditions, Simulation};
use castflow_link::{SAFE_DATAGRAM, Timestamp};
use castflow_receiver::{ReceiverConfig, ReceiverMachine, Release};
use castflow_sender::{Dependency, Frame, Refusal, SenderConfig, SenderMachine};
use castflow_testbed::{MS, Rig, SECOND, Scenario, Stage, Stall, Trip, at, quantile};
use castflow_wire::{Answer, FrameId, Negotiated, Offer, PlayoutDelay, RtpPacket, StreamOffer};

type Net = Simulation<SenderMachine, ReceiverMachine>;

/// So many video streams of 8 Mbit/s, 10 ms away, whose frames are released as they come.
fn connect(streams: usize, bottleneck: Option<Bottleneck>) -> Net {
    let video = || StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
    let offer = Offer::new(std::iter::repeat_with(video).take(streams));
    let offer = offer.with_playout_delay(PlayoutDelay::Fixed(200 * MS));
    let session = Negotiated::new(&offer, &Answer::accept_where(&offer, 1, |_| true)).unwrap();
    let zero = Timestamp::default();
    let immediate = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
    Simulation::new(
        SenderMachine::new(&session, &SenderConfig::default(), SAFE_DATAGRAM..=1472, zero),
        ReceiverMachine::new(&session, &immediate, zero),
        Conditions { delay: 10 * MS, bottleneck, ..Conditions::default() },
        1,
    )
}

/// Sends a frame on the first stream, and lets a frame's time pass.
fn send(net: &mut Net, dependency: Dependency) -> Result<FrameId, Refusal> {
    let now = net.now();
    let id = net.sender.machine.enqueue(now, 0, Frame::new(vec![0; 5000], dependency, now));
    net.run_for(SECOND / 60);
    id
}

fn delivered(net: &mut Net, stream: usize) -> Vec<(FrameId, usize)> {
    let now = net.now();
    let frames = std::iter::from_fn(|| net.receiver.machine.poll_frame(now, stream));
    frames.map(|frame| (frame.token.id(), frame.payload.len())).collect()
}

/// Loses every packet of the frame `id`, however often it is sent.
fn lose_frame(net: &mut Net, id: u8) {
    net.sender
        .path
        .lose_where(move |it| RtpPacket::parse(it).is_ok_and(|packet| packet.frame == id));
}

#[test]
fn an_encoder_that_asks_skips_a_stall_and_keeps_its_references() {
    for (plain, stall) in [(false, 400), (false, 1500), (true, 1500)] {
        let hop = Bottleneck::with_time_queue(10_000_000, 5 * SECOND);
        let mut scenario = Scenario {
            plain,
            follows_advice: true,
            bitrate: "20M".parse().unwrap(),
            ..Default::default()
        };
        (scenario.network.delay, scenario.network.bottleneck) = (10 * MS, Some(hop));
        scenario.stalls.push(Stall { stage: Stage::Network, at: 3 * SECOND, length: stall * MS });
        let rig = Rig::play(scenario, 6 * SECOND);
        let during =
            rig.video_from(3 * SECOND).take_while(|it| it.captured < at(3 * SECOND + stall * MS));
        let (sent, keys) = (during.count(), rig.video().filter(|trip| trip.key).count());
        assert!(
            sent <= if plain { 12 } else { 8 } && keys == 1,
            "plain {plain}: {sent} sent, {keys} keys"
        );
        assert!(rig.video().all(|trip| trip.delivered.is_some()));
    }
}

#[test]
fn a_frame_that_was_encoded_before_the_stall_showed_is_still_taken() {
    let mut net = connect(1, None);
    send(&mut net, Dependency::Key).unwrap();
    net.run_for(SECOND);
    net.change(|network| network.loss = 1.0);
    send(&mut net, Dependency::Previous).unwrap();
    net.run_for(400 * MS);
    assert_eq!(net.sender.machine.admission(0, Dependency::Previous), Err(Refusal::Congested));
    assert_eq!(send(&mut net, Dependency::Previous), Ok(FrameId::new(2)));
}

#[test]
fn sound_that_can_make_its_deadline_plays() {
    for plain in [false, true] {
        let delay = PlayoutDelay::Fixed(50 * MS);
        let mut rig = Rig::new(Scenario { plain, delay, audio: true, ..Scenario::default() });
        let holds: Vec<_> = (1..10).map(|it| at(it * SECOND)..at(it * SECOND + 100 * MS)).collect();
        rig.net.change(|network| (network.delay, network.holds) = (2 * MS, holds.clone()));
        rig.run_for(10 * SECOND);
        rig.finish();
        let late = |it: &&Trip| it.delivered.is_none_or(|at| at > it.captured + 52 * MS);
        // Of each 100 ms, the first 60 are too old when the hold ends.
        let (sent, late) = (rig.audio().count(), rig.audio().filter(late).count());
        assert!(sent == 995 && late <= 9 * 6, "plain {plain}: {late} of {sent} were late");
    }
}

#[test]
fn a_whole_key_frame_does_not_wait_for_repairs() {
    let mut net = connect(1, None);
    lose_frame(&mut net, 1);
    for dependency in [Dependency::Key, Dependency::Previous, Dependency::Previous, Dependency::Key]
    {
        send(&mut net, dependency).unwrap();
    }
    assert_eq!(delivered(&mut net, 0), [0, 3].map(|id| (FrameId::new(id), 5000)));
}

#[test]
fn a_frame_on_one_that_the_receiver_has_does_for_a_key_frame() {
    let mut net = connect(1, None);
    assert_eq!(net.sender.machine.newest_received(0), None);
    lose_frame(&mut net, 5);
    send(&mut net, Dependency::Key).unwrap();
    while !net.sender.machine.needs_key_frame(0) {
        send(&mut net, Dependency::Previous).unwrap();
    }
    // Later frames have arrived whole, and are of no use without frame 5.
    let reference = net.sender.machine.newest_received(0).unwrap();
    assert_eq!((reference.get(), delivered(&mut net, 0).len()), (4, 5));
    let recovery = send(&mut net, Dependency::On(reference)).unwrap();
    let later: Vec<_> = (0..30).map(|_| send(&mut net, Dependency::Previous).unwrap()).collect();
    net.run_for(100 * MS);
    let ids: Vec<_> = delivered(&mut net, 0).into_iter().map(|(id, _)| id).collect();
    assert_eq!(ids, [&[recovery], &later[..]].concat());
    assert!(!net.sender.machine.needs_key_frame(0));
    assert_eq!(net.sender.machine.newest_received(0), later.last().copied());
}

#[test]
fn two_video_streams_of_one_session_share_the_path() {
    for active in [&[0, 1][..], &[0], &[1]] {
        let hop = Bottleneck::with_time_queue(6_000_000, 500 * MS);
        let (mut net, mut bytes) = (connect(2, Some(hop.clone())), [0; 2]);
        for _ in 0..600 {
            for &stream in active {
                let (now, sender) = (net.now(), &mut net.sender.machine);
                let dependency = if sender.needs_key_frame(stream) {
                    Dependency::Key
                } else {
                    Dependency::Previous
                };
                let payload = vec![0; sender.target_bitrate(stream).bytes_in(SECOND / 60)];
                sender.enqueue(now, stream, Frame::new(payload, dependency, now)).unwrap();
                bytes[stream] += delivered(&mut net, stream).iter().map(|it| it.1).sum::<usize>();
            }
            net.run_for(SECOND / 60);
        }
        let capacity = net.sender.machine.stats().capacity.unwrap().bps();
        assert!(
            (5_700_000..6_300_000).contains(&capacity) && hop.stats().wait < 20 * MS,
            "{capacity}"
        );
        // The link carries 7.5 MB in this time, of which the ramp, the share and headers take a fifth.
        assert!(active.iter().all(|&stream| bytes[stream] > 2_700_000), "{active:?}: {bytes:?}");
    }
}

#[test]
fn a_rare_outage_is_not_worth_lasting_latency() {
    let mut scenario = Scenario::default();
    scenario.network.delay = 10 * MS;
    scenario.network.holds =
        (1..8).map(|it| at(8 * it * SECOND)..at(8 * it * SECOND + 900 * MS)).collect();
    let rig = Rig::play(scenario, 60 * SECOND);
    let median = quantile(rig.video_from(20 * SECOND).filter_map(|trip| trip.latency()), 0.5);
    assert!(median < 250 * MS, "{median:?}");
}
