use std::collections::VecDeque;
use std::time::Duration;

use castflow_link::sim::{Clock, Node};
use castflow_receiver::{
    DropReason, PacerConfig, PlannedFrame, PlayerReports, Presenter, ReceiverMachine, Step, Token,
    Work,
};
use castflow_wire::FrameRate;
use tracing_flow::{PlayoutTimes, StreamInfo, Timestamp};

use crate::ledger::Ledger;
use crate::worker::{Job, Worker};
use crate::{MS, Presenting, Scenario, Stage};

/// How long before a refresh the compositor takes its frame.
const LATCH: Duration = MS;

/// How long before it is heard a sound must reach the device.
const AUDIO_LEAD: Duration = Duration::from_millis(2);

/// The video stream of a machine, at one moment of its clock.
struct Video<'a> {
    machine: &'a mut ReceiverMachine,
    index: usize,
    now: Timestamp,
    /// Whether the presenter's choice of refreshes holds. The unpaced players make their own.
    is_paced: bool,
}

impl PlayerReports for &mut Video<'_> {
    fn mark(&mut self, token: Token, step: Step, at: Timestamp) {
        _ = self.machine.mark(self.now, self.index, token, step, at);
    }

    fn aim(&mut self, token: Token, refresh: Timestamp) {
        if self.is_paced {
            _ = self.machine.aim(self.now, self.index, token, refresh);
        }
    }

    fn discard(&mut self, token: Token, reason: DropReason, at: Timestamp) {
        if self.is_paced || reason != DropReason::Superseded {
            _ = self.machine.discard(self.now, self.index, token, reason, at);
        }
    }

    fn set_lead(&mut self, lead: Duration) {
        self.machine.set_lead(self.index, lead);
    }
}

/// The receiving embedder: a decoder, a renderer, a display and a loudspeaker. Its decisions are
/// those of the real player, since both leave them to a [`Presenter`].
#[derive(Debug)]
pub(crate) struct Player {
    presenting: Presenting,
    clock: Clock,
    pub(crate) presenter: Presenter<()>,
    decode: Worker<PlannedFrame>,
    render: Worker<PlannedFrame>,
    unpaced: VecDeque<Token>,
    rate: FrameRate,
    /// On the receiver's clock, the refresh from which `refreshes` counts.
    origin: Timestamp,
    refreshes: u64,
    pub(crate) paused: bool,
}

impl Player {
    pub(crate) fn new(scenario: &Scenario, node: &mut Node<ReceiverMachine>, video: usize) -> Self {
        let mut config = PacerConfig { latch: LATCH, ..PacerConfig::new(scenario.refresh) };
        config.frame_interval = scenario.still.is_empty().then(|| scenario.fps.interval());
        if let Presenting::Paced(mode) = scenario.presenting {
            config.mode = mode;
        }
        let phase = (scenario.seed.wrapping_mul(618) % 1000) as f64 / 1000.0 + 0.37;
        let start = node.clock.read(Timestamp::default());
        let stream =
            &mut Video { machine: &mut node.machine, index: video, now: start, is_paced: true };
        let mut player = Self {
            presenting: scenario.presenting,
            clock: node.clock,
            presenter: Presenter::new(config, scenario.delay, stream)
                .expect("the rate is in range"),
            decode: Worker::new(scenario, Stage::Decode, scenario.costs.decode),
            render: Worker::new(scenario, Stage::Render, scenario.costs.render),
            unpaced: VecDeque::new(),
            rate: scenario.refresh,
            origin: start + LATCH + scenario.refresh.interval().mul_f64(phase),
            refreshes: 0,
            paused: false,
        };
        player.set_refresh(scenario.refresh, node, video);
        node.machine.set_lead(0, AUDIO_LEAD);
        player
    }

    /// Changes the display's rate after the next refresh. The pacer has to find that out.
    pub(crate) fn set_refresh(
        &mut self,
        rate: FrameRate,
        node: &Node<ReceiverMachine>,
        video: usize,
    ) {
        (self.origin, self.refreshes, self.rate) = (self.next_refresh(), 0, rate);
        let (refresh_period, playout_times) = (Some(rate.interval()), Some(PlayoutTimes::Measured));
        let info = StreamInfo { refresh_period, playout_times, ..StreamInfo::default() };
        node.machine.flow(video).describe(self.origin, info);
    }

    pub(crate) fn set_costs(&mut self, work: Work) {
        (self.decode.cost, self.render.cost) = (work.decode, work.render);
    }

    fn next_refresh(&self) -> Timestamp {
        self.origin + self.rate.time_of(self.refreshes)
    }

    fn next_latch(&self) -> Timestamp {
        self.clock.truth(self.next_refresh() - LATCH)
    }

    pub(crate) fn next_event(&self) -> Timestamp {
        let stages = [self.decode.busy_until(), self.render.busy_until()];
        stages.into_iter().flatten().fold(self.next_latch(), Timestamp::min)
    }

    pub(crate) fn work(
        &mut self,
        now: Timestamp,
        machine: &mut ReceiverMachine,
        ledgers: &mut [Ledger],
    ) {
        let (local, video) = (self.clock.read(now), ledgers.len() - 1);
        while video > 0
            && !self.paused
            && let Some(sound) = machine.poll_frame(local, 0)
        {
            let heard = sound.playout_time.max(local + AUDIO_LEAD);
            ledgers[0].deliver(now, &sound);
            ledgers[0].play(self.clock.truth(heard), sound.token.id());
            machine.played_out(local, 0, sound.token, heard).expect("it is held");
        }
        let is_paced = matches!(self.presenting, Presenting::Paced(_));
        let stream = &mut Video { machine, index: video, now: local, is_paced };
        while self.move_pictures_on(now, stream, &mut ledgers[video]) {}
        if self.next_latch() <= now {
            self.latch(stream, &mut ledgers[video]);
        }
    }

    /// Returns whether anything happened.
    fn move_pictures_on(
        &mut self,
        now: Timestamp,
        stream: &mut Video<'_>,
        ledger: &mut Ledger,
    ) -> bool {
        let (clock, local) = (self.clock, stream.now);
        let during = |job: &Job<PlannedFrame>| clock.read(job.began)..clock.read(job.ends);
        if let Some(job) = self.render.finished(now) {
            self.unpaced.extend((!stream.is_paced).then_some(job.frame.token));
            self.presenter.on_rendered(job.frame, (), during(&job), stream);
        } else if let Some(job) = self.decode.finished(now) {
            self.render.waiting.extend(self.presenter.on_decoded(job.frame, during(&job), stream));
        } else if let Some(frame) = self.render.next_waiting() {
            let next = self.render.waiting.front().filter(|_| stream.is_paced);
            if self.presenter.should_render(local, &frame, next, stream) {
                self.render.begin(now, frame);
            }
        } else if self.decode.is_idle()
            && !self.paused
            && let Some(frame) = stream.machine.poll_frame(local, stream.index)
        {
            ledger.deliver(now, &frame);
            self.decode.begin(now, self.presenter.on_received(local, &frame, stream));
        } else {
            return false;
        }
        true
    }

    fn latch(&mut self, stream: &mut Video<'_>, ledger: &mut Ledger) {
        let refresh = self.next_refresh();
        self.refreshes += 1;
        let paced = self.presenter.latch(refresh, &mut *stream).expect("refreshes come in order");
        let Video { machine, index, now, .. } = stream;
        let shown = match self.presenting {
            Presenting::Paced(_) => paced.map(|(token, ())| token),
            Presenting::Queued => self.unpaced.pop_front(),
            Presenting::OnArrival => {
                let newest = self.unpaced.pop_back();
                for token in self.unpaced.drain(..) {
                    _ = machine.discard(*now, *index, token, DropReason::Superseded, *now);
                }
                newest
            }
        };
        // A frame may expire in a long stall, and then the receiver rightly refuses to hear of it.
        if let Some(token) = shown
            && machine.played_out(*now, *index, token, refresh).is_ok()
        {
            ledger.play(self.clock.truth(refresh), token.id());
        }
    }
}
