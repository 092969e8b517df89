//! Two hosts' clocks, aligned from nothing but the session's own datagrams.

use std::sync::mpsc;
use std::time::Duration;

use castflow_link::sim::Clock;
use castflow_testbed::{MS, Rig, SECOND, Scenario, at, quantile, recorded};
use castflow_wire::Bitrate;
use tracing::field::{Field, Visit};
use tracing_flow::{Host, Record, Recorder, Side, Step, Timeline, Timestamp, read_traces};
use tracing_subscriber::layer::{Context, Filter};
use tracing_subscriber::prelude::*;

const HOUR_NS: i64 = 3_600_000_000_000;
const LIMIT: Duration = Duration::from_micros(250);

/// The clocks are hours and 200 ppm apart, and the path takes 10 ms each way.
fn scenario(seed: u64, jitter: Duration) -> Scenario {
    let sign = if seed.is_multiple_of(2) { 1 } else { -1 };
    let mut scenario =
        Scenario { seed, bitrate: Bitrate::from_bps(500_000), ..Scenario::default() };
    scenario.sender_clock = Clock { offset: 5 * HOUR_NS, drift_ppm: 0.0 };
    scenario.receiver_clock =
        Clock { offset: (5 + 3 * sign) * HOUR_NS, drift_ppm: 200.0 * sign as f64 };
    scenario.sender.host = Host { id: 1, pid: 1 };
    (scenario.network.delay, scenario.network.jitter) = (10 * MS, jitter);
    scenario
}

fn keeper() -> (impl FnMut(&Record) + Send, mpsc::Receiver<Timeline>) {
    let (keep, frames) = mpsc::channel();
    let observer = move |record: &Record| match record {
        Record::Frame(frame) if frame.frame.is_some() => keep.send(frame.clone()).unwrap(),
        Record::Lost { events, .. } => panic!("{events} events were lost"),
        _ => {}
    };
    (observer, frames)
}

/// A frame on the receiver's clock, and the truth about it.
struct Aligned {
    frame: Timeline,
    captured: Timestamp,
    error: Duration,
}

fn compare(rig: &Rig, frames: mpsc::Receiver<Timeline>) -> Vec<Aligned> {
    let frames: Vec<_> = frames.try_iter().collect();
    assert_eq!(frames.len(), rig.video().count());
    let aligned = frames.into_iter().zip(rig.video()).map(|(frame, trip)| {
        assert!(frame.marks.is_sorted_by_key(|mark| mark.at), "time runs backwards");
        let error = frame.begin().nanos_since(rig.net.receiver.clock.read(trip.captured));
        Aligned {
            frame,
            captured: trip.captured,
            error: Duration::from_nanos(error.unsigned_abs()),
        }
    });
    aligned.collect()
}

fn live(scenario: Scenario, play: impl FnOnce(&mut Rig)) -> Vec<Aligned> {
    let (observer, frames) = keeper();
    let rig = recorded(Recorder::new().observer(observer), || {
        let mut rig = Rig::new(scenario);
        play(&mut rig);
        rig.finish();
        rig
    });
    compare(&rig, frames)
}

fn p99_error(frames: &[Aligned], during: std::ops::Range<u32>) -> Duration {
    let during = at(during.start * SECOND)..at(during.end * SECOND);
    quantile(frames.iter().filter(|it| during.contains(&it.captured)).map(|it| it.error), 0.99)
}

#[test]
fn drift_and_jitter_leave_under_a_quarter_of_a_millisecond() {
    for seed in 0..10 {
        let frames = live(scenario(seed, 2 * MS), |rig| rig.run_for(40 * SECOND));
        let (early, later) = (p99_error(&frames, 0..5), p99_error(&frames, 5..40));
        println!("seed {seed}: p99 error {early:?} in the first 5 s, {later:?} after");
        assert!(later < LIMIT);
        assert!(early < 2 * LIMIT, "early frames benefit from later samples");
    }
}

#[test]
fn the_stated_uncertainty_covers_a_lopsided_path() {
    for (seed, (out, back)) in (0..).zip([(20, 0), (0, 20), (2, 9), (30, 25)]) {
        let frames = live(scenario(seed, 2 * MS), |rig| {
            rig.net.sender.path.conditions.delay = out * MS;
            rig.net.receiver.path.conditions.delay = back * MS;
            rig.run_for(30 * SECOND);
        });
        for Aligned { frame, error, .. } in &frames {
            let stated = frame.uncertainty.unwrap();
            assert!(*error <= stated && stated < (out + back + 6) * MS / 2, "{error:?} {stated:?}");
        }
        assert!(p99_error(&frames, 5..30) > 2 * MS, "asymmetry cannot be seen");
    }
}

#[test]
fn a_longer_path_shows_as_network_latency_and_not_as_drift() {
    for (seed, step_at) in (0..).zip([10_000, 10_003, 10_250, 10_497].map(Duration::from_millis)) {
        let mut scenario = scenario(seed, Duration::ZERO);
        (scenario.receiver_clock.drift_ppm, scenario.network.delay) = (0.0, 5 * MS);
        let frames = live(scenario, |rig| {
            rig.run_for(step_at);
            rig.net.change(|path| path.delay = 40 * MS);
            rig.run_for(30 * SECOND);
        });
        for Aligned { frame, captured, error } in &frames {
            assert!(*error < LIMIT, "{error:?} at {captured:?}");
            let network = frame.between(Step::Sent, Step::Complete);
            if let Some(network) = network.filter(|_| *captured > at(step_at)) {
                assert!(network > 40 * MS - LIMIT, "{network:?} at {captured:?}");
            }
        }
    }
}

/// Lets through the flow events of one side, as if the other ran in another process.
struct Only(Side);

impl<S> Filter<S> for Only {
    fn enabled(&self, _: &tracing::Metadata<'_>, _: &Context<'_, S>) -> bool {
        true
    }

    fn event_enabled(&self, event: &tracing::Event<'_>, _: &Context<'_, S>) -> bool {
        struct Found(Option<Side>);
        impl Visit for Found {
            fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
            fn record_str(&mut self, field: &Field, text: &str) {
                self.0 = self.0.or(Side::from_name(text).filter(|_| field.name() == "side"));
            }
        }
        let mut found = Found(None);
        event.record(&mut found);
        found.0 == Some(self.0)
    }
}

#[test]
fn traces_recorded_alone_are_aligned_as_well_when_merged() {
    let mut scenario = scenario(0, 2 * MS);
    scenario.network.loss = 0.02;
    let folder = tempfile::tempdir().unwrap();
    let paths = [Side::Sender, Side::Receiver].map(|side| folder.path().join(side.name()));
    let recorder = |host, path| Recorder::new().host(host).file(path).unwrap();
    let (tx, sending) = recorder(scenario.sender.host, &paths[0]).start_synchronous();
    let (rx, receiving) = recorder(scenario.receiver.host, &paths[1]).start_synchronous();
    let apart = tracing_subscriber::registry()
        .with(tx.with_filter(Only(Side::Sender)))
        .with(rx.with_filter(Only(Side::Receiver)));
    let rig = tracing::subscriber::with_default(apart, || Rig::play(scenario, 90 * SECOND));
    [sending, receiving].into_iter().for_each(|recording| recording.finish().unwrap());

    let (mut observer, frames) = keeper();
    read_traces(&paths, &mut observer).unwrap();
    let frames = compare(&rig, frames);
    println!("p99 error {:?}", p99_error(&frames, 5..90));
    assert!(p99_error(&frames, 5..90) < LIMIT);
    let played =
        frames.iter().filter(|it| it.frame.between(Step::Capture, Step::PlayedOut).is_some());
    assert_eq!(played.count(), rig.video().filter(|trip| trip.played.is_some()).count());
}
