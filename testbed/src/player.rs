use std::collections::VecDeque;
use std::time::Duration;

use castflow_link::sim::{Clock, Node};
use castflow_receiver::{
    DropReason, Pacer, PacerConfig, Plan, PresentQueue, ReceiverMachine, Step, Token, Work,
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

#[derive(Debug, Clone, Copy)]
struct Picture {
    token: Token,
    plan: Plan,
    decode: Duration,
}

/// The receiving embedder: a decoder, a renderer, a display and a loudspeaker.
#[derive(Debug)]
pub(crate) struct Player {
    presenting: Presenting,
    clock: Clock,
    pub(crate) pacer: Pacer,
    decode: Worker<Picture>,
    render: Worker<Picture>,
    paced: PresentQueue<Token>,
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
        let mut player = Self {
            presenting: scenario.presenting,
            clock: node.clock,
            pacer: Pacer::new(config).expect("the rate is in range"),
            decode: Worker::new(scenario, Stage::Decode, scenario.costs.decode),
            render: Worker::new(scenario, Stage::Render, scenario.costs.render),
            paced: PresentQueue::default(),
            unpaced: VecDeque::new(),
            rate: scenario.refresh,
            origin: start + LATCH + scenario.refresh.interval().mul_f64(phase),
            refreshes: 0,
            paused: false,
        };
        player.set_refresh(scenario.refresh, node, video);
        node.machine.set_lead(0, AUDIO_LEAD);
        node.machine.set_lead(video, player.pacer.lead());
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
        while self.move_pictures_on(now, machine, (video, &mut ledgers[video])) {}
        if self.next_latch() <= now {
            self.latch(local, machine, (video, &mut ledgers[video]));
        }
    }

    /// Returns whether anything happened. A frame may expire during a long stall, and then the
    /// receiver rightly refuses to hear of it.
    fn move_pictures_on(
        &mut self,
        now: Timestamp,
        machine: &mut ReceiverMachine,
        (video, ledger): (usize, &mut Ledger),
    ) -> bool {
        let (clock, local) = (self.clock, self.clock.read(now));
        let mark = |machine: &mut ReceiverMachine, job: &Job<Picture>, steps: [Step; 2]| {
            for (step, at) in steps.into_iter().zip([job.began, job.ends]) {
                let _ = machine.mark(local, video, job.frame.token, step, clock.read(at));
            }
            job.ends - job.began
        };
        if let Some(job) = self.render.finished(now) {
            let render = mark(machine, &job, [Step::RenderBegin, Step::RenderEnd]);
            let Picture { token, plan, decode } = job.frame;
            self.pacer.on_work(local, Work { decode, render });
            machine.set_lead(video, self.pacer.lead());
            match self.presenting {
                Presenting::Paced(_) => self.paced.push(&plan, token),
                Presenting::OnArrival | Presenting::Queued => self.unpaced.push_back(token),
            }
        } else if let Some(job) = self.decode.finished(now) {
            let decode = mark(machine, &job, [Step::DecodeBegin, Step::DecodeEnd]);
            match job.frame.plan.show {
                true => self.render.waiting.push_back(Picture { decode, ..job.frame }),
                false => {
                    _ = machine.discard(local, video, job.frame.token, DropReason::Discarded, local)
                }
            }
        } else if let Some(picture) = self.render.next_waiting() {
            // There is no point in drawing a picture whose successor is due at the next refresh.
            let overtaken = |next: &Picture| next.plan.not_before <= self.next_refresh();
            match self.presenting != Presenting::Queued
                && self.render.waiting.front().is_some_and(overtaken)
            {
                true => {
                    _ = machine.discard(local, video, picture.token, DropReason::Superseded, local)
                }
                false => self.render.begin(now, picture),
            }
        } else if self.decode.is_idle()
            && !self.paused
            && let Some(frame) = machine.poll_frame(local, video)
        {
            ledger.deliver(now, &frame);
            let plan = self.pacer.plan(local, frame.playout_time);
            if matches!(self.presenting, Presenting::Paced(_)) {
                machine.aim(local, video, frame.token, plan.refresh).expect("it is held");
            }
            self.decode.begin(now, Picture { token: frame.token, plan, decode: Duration::ZERO });
        } else {
            return false;
        }
        true
    }

    fn latch(
        &mut self,
        local: Timestamp,
        machine: &mut ReceiverMachine,
        (video, ledger): (usize, &mut Ledger),
    ) {
        let refresh = self.next_refresh();
        self.refreshes += 1;
        self.pacer.on_refresh(refresh).expect("refreshes come in order");
        let superseded =
            |token| _ = machine.discard(local, video, token, DropReason::Superseded, local);
        let shown = match self.presenting {
            Presenting::Paced(_) => self.paced.latch(refresh, superseded),
            Presenting::Queued => self.unpaced.pop_front(),
            Presenting::OnArrival => {
                let newest = self.unpaced.pop_back();
                self.unpaced.drain(..).for_each(superseded);
                newest
            }
        };
        if let Some(token) = shown
            && machine.played_out(local, video, token, refresh).is_ok()
        {
            ledger.play(self.clock.truth(refresh), token.id());
        }
    }
}
