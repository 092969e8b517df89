//! A decoder, a renderer and a 60 Hz screen behind castflow's receiver, timed by its `Pacer`.

use std::collections::VecDeque;
use std::time::Duration;

use castflow_receiver::{
    DropReason, Pacer, PacerConfig, Plan, PresentQueue, ReceiverMachine, Step, Token, Work,
};
use castflow_testbed::at as stamp;
use tracing_flow::{PlayoutTimes, StreamInfo};

use crate::cast::frame_rate;
use crate::source::capture_time;

const RENDER: Duration = Duration::from_millis(1);

/// The screen takes a picture this long before the refresh that shows it.
const LATCH: Duration = Duration::from_millis(1);

/// The screen's refreshes come this long after the camera's pictures.
const PHASE: Duration = Duration::from_millis(7);

#[derive(Clone, Copy)]
pub struct Decoder {
    /// How long each frame keeps it busy.
    pub busy: Duration,
    /// The latency that it adds without being busy.
    pub pipeline: Duration,
    /// The frames that it holds back until later ones come.
    pub depth: usize,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { busy: Duration::from_millis(3), pipeline: Duration::ZERO, depth: 0 }
    }
}

/// A frame in the player's hands.
struct Job {
    token: Token,
    plan: Plan,
    /// When its present stage began.
    began: Duration,
    /// How long it was in the decoder.
    decode: Duration,
}

pub struct Player {
    /// The video's place among the session's streams.
    video: usize,
    decoder: Decoder,
    pacer: Pacer,
    /// Until when the decoder is busy.
    busy_until: Option<Duration>,
    decoding: VecDeque<Job>,
    decoded: VecDeque<Job>,
    rendering: Option<Job>,
    screen: PresentQueue<Token>,
    refreshes: u32,
}

impl Player {
    pub fn new(decoder: Decoder, receiver: &mut ReceiverMachine, video: usize) -> Self {
        let interval = Some(frame_rate().interval());
        let mut config = PacerConfig::new(frame_rate());
        (config.latch, config.frame_interval) = (LATCH, interval);
        let pacer = Pacer::new(config).expect("it is an ordinary screen");
        let mut info = StreamInfo::default();
        (info.refresh_period, info.playout_times) = (interval, Some(PlayoutTimes::Measured));
        receiver.flow(video).describe(stamp(Duration::ZERO), info);
        receiver.set_lead(video, pacer.lead());
        Self {
            video,
            decoder,
            pacer,
            busy_until: None,
            decoding: VecDeque::new(),
            decoded: VecDeque::new(),
            rendering: None,
            screen: PresentQueue::default(),
            refreshes: 0,
        }
    }

    /// Does what is due. Returns the frame that the screen took, and when that is shown.
    pub fn advance(
        &mut self,
        now: Duration,
        receiver: &mut ReceiverMachine,
    ) -> Option<(Token, Duration)> {
        self.end_rendering(now, receiver);
        self.decode(now, receiver);
        self.begin_rendering(now, receiver);
        self.latch(now, receiver)
    }

    pub fn deadline(&self) -> Duration {
        let rendered = self.rendering.as_ref().map(|it| it.began + RENDER);
        let timers = [self.busy_until, self.next_decoded(), rendered];
        timers.into_iter().flatten().fold(self.next_refresh() - LATCH, Duration::min)
    }

    fn next_refresh(&self) -> Duration {
        capture_time(self.refreshes) + PHASE
    }

    fn next_decoded(&self) -> Option<Duration> {
        let Decoder { busy, pipeline, depth } = self.decoder;
        self.decoding.get(depth).map(|it| it.began + busy + pipeline)
    }

    fn decode(&mut self, now: Duration, receiver: &mut ReceiverMachine) {
        self.busy_until.take_if(|it| *it <= now);
        if self.busy_until.is_none()
            && let Some(frame) = receiver.poll_frame(stamp(now), self.video)
        {
            let (token, plan) = (frame.token, self.pacer.plan(stamp(now), frame.playout_time));
            _ = receiver.aim(stamp(now), self.video, token, plan.refresh);
            self.busy_until = Some(now + self.decoder.busy);
            self.decoding.push_back(Job { token, plan, began: now, decode: Duration::ZERO });
        }
        while self.next_decoded().is_some_and(|at| at <= now)
            && let Some(job) = self.decoding.pop_front()
        {
            mark(now, (receiver, self.video), &job, Step::DecodeBegin, Step::DecodeEnd);
            match job.plan.show {
                true => self.decoded.push_back(Job { decode: now - job.began, ..job }),
                false => discard(now, (receiver, self.video), job.token, DropReason::Discarded),
            }
        }
    }

    fn begin_rendering(&mut self, now: Duration, receiver: &mut ReceiverMachine) {
        let refresh = stamp(self.next_refresh());
        while self.rendering.is_none()
            && let Some(job) = self.decoded.pop_front()
        {
            match self.decoded.front().is_some_and(|next| next.plan.not_before <= refresh) {
                true => discard(now, (receiver, self.video), job.token, DropReason::Superseded),
                false => self.rendering = Some(Job { began: now, ..job }),
            }
        }
    }

    fn end_rendering(&mut self, now: Duration, receiver: &mut ReceiverMachine) {
        let Some(job) = self.rendering.take_if(|it| it.began + RENDER <= now) else { return };
        mark(now, (receiver, self.video), &job, Step::RenderBegin, Step::RenderEnd);
        self.pacer.on_work(stamp(now), Work { decode: job.decode, render: now - job.began });
        receiver.set_lead(self.video, self.pacer.lead());
        self.screen.push(&job.plan, job.token);
    }

    fn latch(
        &mut self,
        now: Duration,
        receiver: &mut ReceiverMachine,
    ) -> Option<(Token, Duration)> {
        let refresh = self.next_refresh();
        if now < refresh - LATCH {
            return None;
        }
        self.refreshes += 1;
        self.pacer.on_refresh(stamp(refresh)).expect("refreshes are in order");
        let video = self.video;
        let superseded = |token| discard(now, (receiver, video), token, DropReason::Superseded);
        let token = self.screen.latch(stamp(refresh), superseded)?;
        receiver.played_out(stamp(now), self.video, token, stamp(refresh)).ok()?;
        Some((token, refresh))
    }
}

/// Says that `job` has been in a stage until `now`.
fn mark(
    now: Duration,
    (receiver, video): (&mut ReceiverMachine, usize),
    job: &Job,
    begin: Step,
    end: Step,
) {
    _ = receiver.mark(stamp(now), video, job.token, begin, stamp(job.began));
    _ = receiver.mark(stamp(now), video, job.token, end, stamp(now));
}

fn discard(
    now: Duration,
    (receiver, video): (&mut ReceiverMachine, usize),
    token: Token,
    reason: DropReason,
) {
    _ = receiver.discard(stamp(now), video, token, reason, stamp(now));
}
