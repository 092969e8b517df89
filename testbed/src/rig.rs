use std::time::Duration;

use castflow_link::sim::Simulation;
use castflow_link::{Machine, SAFE_DATAGRAM};
use castflow_receiver::{Pacer, ReceiverMachine, Work};
use castflow_sender::SenderMachine;
use castflow_wire::{Answer, Bitrate, FrameRate, Negotiated, Offer, Ssrc, StreamOffer};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tracing_flow::{Host, Playback, Timestamp};

use crate::ledger::Ledger;
use crate::player::Player;
use crate::source::Source;
use crate::{MS, SECOND, Scenario, Stage, Trip, at};

/// A [`Scenario`] in progress.
#[derive(Debug)]
pub struct Rig {
    /// The two machines and the network, to look into or to change.
    pub net: Simulation<SenderMachine, ReceiverMachine>,
    /// What the two ends agreed.
    pub session: Negotiated,
    source: Source,
    player: Player,
    ledgers: Vec<Ledger>,
}

pub(crate) fn negotiate(scenario: &Scenario) -> Negotiated {
    let mut video = StreamOffer::video("h264", scenario.fps, scenario.bitrate);
    video.variable_rate = !scenario.still.is_empty();
    let audio = scenario.audio.then(|| StreamOffer::opus(2, Bitrate::from_bps(128_000)));
    let mut offer = Offer::new(audio.into_iter().chain([video])).with_playout_delay(scenario.delay);
    let mut random = Xoshiro256PlusPlus::seed_from_u64(scenario.seed);
    for stream in &mut offer.streams {
        stream.ssrc = Ssrc(2 * stream.index + 2);
        (stream.keys.aes_key, stream.keys.aes_iv_mask) = random.random();
    }
    let offer = if scenario.plain { offer.plain() } else { offer };
    Negotiated::new(&offer, &Answer::accept(&offer, 2344)).expect("the offer is sound")
}

impl Rig {
    /// Sets `scenario` up, at true time zero.
    pub fn new(mut scenario: Scenario) -> Self {
        let (session, zero) = (negotiate(&scenario), Timestamp::default());
        let (sender_clock, receiver_clock) = (scenario.sender_clock, scenario.receiver_clock);
        if sender_clock != receiver_clock && scenario.sender.host == scenario.receiver.host {
            scenario.sender.host = Host { id: !scenario.receiver.host.id, pid: 1 };
        }
        // The receiver traces its own events here.
        scenario.sender.device_log = false;
        let sizes = SAFE_DATAGRAM..=1472;
        let sender = SenderMachine::new(&session, &scenario.sender, sizes, sender_clock.read(zero));
        let receiver =
            ReceiverMachine::new(&session, &scenario.receiver, receiver_clock.read(zero));
        let mut net = Simulation::new(sender, receiver, scenario.network.clone(), scenario.seed);
        (net.sender.clock, net.receiver.clock) = (sender_clock, receiver_clock);
        let stalls = scenario.stalls.iter().filter(|stall| stall.stage == Stage::Network);
        net.sender.path.conditions.holds.extend(stalls.map(|it| at(it.at)..at(it.at + it.length)));
        let player = Player::new(&scenario, &mut net.receiver, session.streams.len() - 1);
        let ledgers = session.streams.iter().map(|_| Ledger::default()).collect();
        Self { net, session, source: Source::new(&scenario), player, ledgers }
    }

    /// Plays `scenario` for `length`, and [finishes](Self::finish).
    pub fn play(scenario: Scenario, length: Duration) -> Self {
        let mut rig = Self::new(scenario);
        rig.run_for(length);
        rig.finish();
        rig
    }

    /// The video's place among the session's streams.
    pub fn video_stream(&self) -> usize {
        self.ledgers.len() - 1
    }

    /// The true time at which anything next happens.
    pub fn next_event(&mut self) -> Timestamp {
        let others = [self.source.next_event(), self.net.next_event()];
        others.into_iter().flatten().fold(self.player.next_event(), Timestamp::min)
    }

    /// Runs up to the true time `limit`.
    pub fn run_until(&mut self, limit: Timestamp) {
        let mut at_one_time = 0;
        loop {
            let (before, next) = (self.net.now(), self.player.next_event().min(limit));
            self.net.step(self.source.next_event().map_or(next, |it| it.min(next)));
            let now = self.net.now();
            self.source.work(now, &mut self.net.sender, &mut self.ledgers);
            while self.source.has_work_now() {
                self.source.work(now, &mut self.net.sender, &mut self.ledgers);
            }
            self.player.work(now, &mut self.net.receiver.machine, &mut self.ledgers);
            at_one_time = if now == before { at_one_time + 1 } else { 0 };
            assert!(at_one_time < 10_000, "a machine spins at {now:?}");
            if now >= limit {
                return;
            }
        }
    }

    /// Lets `span` pass.
    pub fn run_for(&mut self, span: Duration) {
        self.run_until(self.net.now() + span);
    }

    /// Ends the session as a good embedder does, and checks that every frame has a fate.
    pub fn finish(&mut self) {
        self.source.stopped = true;
        let limit = self.net.now() + 60 * SECOND;
        while self.source.next_event().is_some()
            || self.net.sender.machine.stats().frames_in_flight > 0
        {
            assert!(self.net.now() < limit, "frames stay in flight for ever");
            self.run_for(10 * MS);
        }
        self.net.sender.machine.close(self.net.sender_now());
        self.net.receiver.machine.finish(self.net.receiver_now());
        while !self.player.paused
            && (0..self.ledgers.len()).any(|it| !self.net.receiver.machine.is_exhausted(it))
        {
            assert!(self.net.now() < limit, "frames stay buffered for ever");
            self.run_for(10 * MS);
        }
        self.run_for(SECOND / 2);
        self.net.receiver.machine.close(self.net.receiver_now());
        let fateless = self.ledgers.iter().flat_map(|it| &it.trips).find(|it| it.fate.is_none());
        assert_eq!(fateless.map(|trip| trip.id), None, "a frame has no fate");
    }

    /// The video frames that were enqueued, in order.
    pub fn video(&self) -> impl DoubleEndedIterator<Item = &Trip> + Clone {
        self.ledgers[self.video_stream()].trips.iter()
    }

    /// Those of them that were captured from `elapsed` on.
    pub fn video_from(&self, elapsed: Duration) -> impl DoubleEndedIterator<Item = &Trip> + Clone {
        self.video().filter(move |trip| trip.captured >= at(elapsed))
    }

    /// The audio frames that were enqueued, in order.
    pub fn audio(&self) -> impl DoubleEndedIterator<Item = &Trip> + Clone {
        self.ledgers[..self.video_stream()].iter().flat_map(|ledger| &ledger.trips)
    }

    /// How many pictures were captured and never enqueued.
    pub fn unsent(&self) -> u64 {
        self.source.unsent
    }

    /// Forgets all but the latest thousand trips of each stream, so that a long run stays small.
    pub fn forget(&mut self) {
        for Ledger { trips, .. } in &mut self.ledgers {
            trips.drain(..trips.len().saturating_sub(1000));
        }
    }

    /// The player's pacer.
    pub fn pacer(&self) -> &Pacer {
        self.player.presenter.pacer()
    }

    /// Changes the display's rate.
    pub fn set_refresh(&mut self, rate: FrameRate) {
        let video = self.video_stream();
        self.player.set_refresh(rate, &self.net.receiver, video);
    }

    /// Changes how long the player takes over a frame.
    pub fn set_player_costs(&mut self, work: Work) {
        self.player.set_costs(work);
    }

    /// Makes the player stop taking frames, or take them again, without a word to anyone.
    pub fn set_player_stuck(&mut self, stuck: bool) {
        self.player.paused = stuck;
    }

    /// Has the player announce a pause, a resumption or a scene on every stream.
    pub fn announce(&self, change: &Playback) {
        for stream in 0..self.ledgers.len() {
            self.net
                .receiver
                .machine
                .flow(stream)
                .playback(self.net.receiver_now(), change.clone());
        }
    }
}
