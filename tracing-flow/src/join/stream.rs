use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::clocks::ClockView;
use super::frames::Frames;
use super::pending::Pending;
use crate::event::{OfFrame, OfStream};
use crate::{
    Crossing, Host, Label, Playback, Record, Side, Step, StreamInfo, StreamKey, Timestamp,
};

/// A frame that has ended waits this long for events that other threads still hold.
const SETTLE: Duration = Duration::from_millis(100);

/// A sent frame waits this long for a receiver that has not shown itself so far.
const AWAIT_RECEIVER: Duration = Duration::from_secs(1);

/// A stream whose other end is to send its events waits this long for the first of them.
const AWAIT_PEER: Duration = Duration::from_secs(2);

/// A frame that never ends is let go after this: twice Cast's longest playout delay.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

/// A trace may hold a frame a whole [`TIMEOUT`] late, so merging must wait longer than that.
const MERGE_TIMEOUT: Duration = Duration::from_secs(30);

/// The most frames, and the most other events, that a stream holds back: about 16 MB.
pub(crate) const MAX_HELD: usize = 16_384;

/// Something to record that is not a frame.
#[derive(Debug, Clone)]
pub(super) enum Notice {
    Said(OfStream),
    Clock(Crossing),
}

/// One stream's events on their way to becoming records.
#[derive(Debug, Clone)]
pub(super) struct Stream {
    key: StreamKey,
    /// Unique in the recording. It is settled when the stream's first record goes out.
    pub(super) name: Option<String>,
    pub(super) wanted_name: Option<String>,
    pub(super) session: u64,
    pub(super) hosts: [Option<Host>; 2],
    processes: [Option<String>; 2],
    /// The side whose events come from another recording.
    peer: Option<Side>,
    info: Option<StreamInfo>,
    notices: VecDeque<(Side, Timestamp, Notice)>,
    numbered: Frames,
    unnumbered: Frames,
    released_through: i64,
    pub(super) opened: Timestamp,
    pub(super) touched: Timestamp,
    paused: bool,
    resumed: Timestamp,
    ended: [bool; 2],
    has_receiver: bool,
    has_fates: bool,
    has_display: bool,
    /// Where frames end while there is no display, once that has been found.
    last_stage: Option<Label>,
    /// When to look for that again.
    look_again: Timestamp,
    /// Whether its events come from finished traces, several of which may hold the same ones.
    pub(super) is_merged: bool,
}

impl Stream {
    #[cold]
    pub(super) fn new(key: StreamKey, now: Timestamp) -> Self {
        Self {
            key,
            name: None,
            wanted_name: None,
            session: key.0,
            hosts: [None; 2],
            processes: [None, None],
            peer: None,
            info: None,
            notices: VecDeque::new(),
            numbered: Frames::default(),
            unnumbered: Frames::default(),
            released_through: -1,
            opened: now,
            touched: now,
            paused: false,
            resumed: Timestamp::MIN,
            ended: [false; 2],
            has_receiver: false,
            has_fates: false,
            has_display: false,
            last_stage: None,
            look_again: Timestamp::MIN,
            is_merged: false,
        }
    }

    /// Takes an event of a frame. Returns `false` if it counts as lost.
    #[inline(always)]
    pub(super) fn add(&mut self, side: Side, at: Timestamp, serial: i64, what: OfFrame) -> bool {
        if (0..=self.released_through).contains(&serial) {
            // Any other late event leaves the outcome of a frame that timed out as it stands.
            return self.is_merged || what != OfFrame::Step(Step::PlayedOut);
        }
        let frames = if serial < 0 { &mut self.unnumbered } else { &mut self.numbered };
        let frame = frames.entry(self.key, serial);
        let has_room = frame.add(side, at, what);
        frame.touched = self.touched;
        self.has_receiver |= side == Side::Receiver;
        self.has_fates |= frame.has(Step::Enqueued);
        self.has_display |= frame.has(Step::PlayedOut);
        has_room
    }

    pub(super) fn notify(&mut self, side: Side, at: Timestamp, notice: Notice) {
        match &notice {
            Notice::Said(OfStream::Info(described)) => {
                let (info, host) = &**described;
                self.hosts[side as usize] = Some(*host);
                self.session = info.session.unwrap_or(self.session);
                self.wanted_name = self.wanted_name.take().or_else(|| info.name.clone());
                self.has_receiver |= side == Side::Receiver;
                // A sender's events may come later than the receiver's, so frames must wait.
                self.has_fates |= side == Side::Sender && self.peer == Some(side);
            }
            Notice::Said(OfStream::Playback(Playback::Pause)) => self.paused = true,
            Notice::Said(OfStream::Playback(Playback::Resume)) => {
                (self.paused, self.resumed) = (false, self.touched);
            }
            Notice::Said(OfStream::Playback(Playback::End)) => self.ended[side as usize] = true,
            _ => {}
        }
        self.notices.push_back((side, at, notice));
    }

    /// Learns in advance what the traces being merged say of the stream.
    pub(super) fn introduce(&mut self, hosts: [Option<Host>; 2], info: &StreamInfo) {
        [self.has_fates, self.has_receiver] = hosts.map(|host| host.is_some());
        (self.hosts, self.is_merged) = (hosts, true);
        (self.session, self.wanted_name) =
            (info.session.unwrap_or(self.session), info.name.clone());
    }

    pub(super) fn timeout(&self) -> Duration {
        if self.is_merged { MERGE_TIMEOUT } else { TIMEOUT }
    }

    /// Learns that the events of `side` come from another recording.
    pub(super) fn expect_peer(&mut self, side: Side) {
        self.peer = Some(side);
    }

    /// Learns that no more will, whether or not that end said goodbye.
    pub(super) fn lose_peer(&mut self, side: Side) {
        self.ended[side as usize] = true;
    }

    /// The side whose clock is not the recording's. Where neither end runs on the recording's
    /// host, the sender's clock is taken for the recording's.
    pub(super) fn remote_side(&self, recorder: Host) -> Option<Side> {
        match self.hosts {
            [Some(sender), Some(receiver)] if sender.id == receiver.id => None,
            [Some(_), Some(receiver)] if receiver.id == recorder.id => Some(Side::Sender),
            [Some(_), Some(_)] => self.peer.or(Some(Side::Receiver)),
            _ => self.peer.filter(|&peer| self.hosts[peer as usize].is_some()),
        }
    }

    pub(super) fn held(&self) -> usize {
        self.numbered.len() + self.unnumbered.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.held().max(self.notices.len()) > MAX_HELD
    }

    /// Whether both ends have said goodbye, and nothing is left or has come for a long while.
    pub(super) fn is_over(&self, now: Timestamp) -> bool {
        let ended = (0..2).all(|side| self.ended[side] || self.hosts[side].is_none());
        ended
            && self.ended.contains(&true)
            && self.is_empty()
            && now - self.touched > self.timeout()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held() == 0 && self.notices.is_empty()
    }

    /// Whether it is too soon to put this stream on the recording's clock.
    pub(super) fn awaits_clocks(&self, now: Timestamp, view: &ClockView<'_>) -> bool {
        let wait = match view.remote {
            _ if !view.is_warm() => self.timeout(),
            None if self.peer.is_some() && self.hosts.contains(&None) => AWAIT_PEER,
            _ => return false,
        };
        now - self.opened < wait && !self.is_full()
    }

    /// When the earliest frame that it holds began.
    pub(super) fn earliest(&self, view: &ClockView<'_>) -> Option<Timestamp> {
        self.numbered
            .iter()
            .chain(self.unnumbered.iter())
            .filter_map(|frame| begin(frame, view))
            .min()
    }

    /// The earliest time at which a frame that it holds may have been shown.
    pub(super) fn horizon(&self, view: &ClockView<'_>) -> Option<Timestamp> {
        let in_player = |frame: &&Pending| {
            let reached = frame.marks().iter().any(|mark| mark.step >= Step::Ready);
            reached && !frame.has(Step::Dropped)
        };
        let frame = self.numbered.iter().find(in_player)?;
        frame.marks().iter().filter_map(|mark| view.time(mark.side, mark.at)).max()
    }

    /// Gives `out` everything but frames. Returns how many events could not be placed in time.
    pub(super) fn release_notices(
        &mut self,
        view: &ClockView<'_>,
        out: &mut impl FnMut(Record),
    ) -> u64 {
        let (stream, mut lost) = (self.key, 0);
        if self.info.is_none() && self.hosts == [None; 2] {
            let unknown = Box::new((StreamInfo::default(), view.recorder));
            let at = self.earliest(view).unwrap_or(self.opened);
            self.notices.push_front((Side::Sender, at, Notice::Said(OfStream::Info(unknown))));
        }
        for (side, at, notice) in self.notices.drain(..) {
            // A description holds whenever it was given.
            let describes = matches!(notice, Notice::Said(OfStream::Info(_)));
            let Some(at) = view.time(side, at).or(describes.then_some(self.opened)) else {
                lost += 1;
                continue;
            };
            out(match notice {
                Notice::Said(OfStream::Info(described)) => {
                    let (said, host) = *described;
                    let named = StreamInfo { name: self.name.clone(), ..said };
                    let process = &mut self.processes[side as usize];
                    *process = named.process.clone().or(process.take());
                    let both = named.or(self.info.take().unwrap_or_default());
                    let info = StreamInfo { process: process.clone(), ..both };
                    Record::Stream { stream, side, host, at, info: self.info.insert(info).clone() }
                }
                Notice::Said(OfStream::Playback(change)) => {
                    Record::Playback { stream, side, at, change }
                }
                Notice::Said(OfStream::Counter(name, value)) => {
                    Record::Counter { stream, side, at, name, value }
                }
                Notice::Said(OfStream::Unknown(events, span)) => {
                    Record::Lost { stream: Some(stream), events, during: at..at + span }
                }
                Notice::Clock(crossing) => Record::Clock { stream, at, crossing },
            });
        }
        lost
    }

    /// The next frame in the order of capture.
    pub(super) fn next_frame(&self, view: &ClockView<'_>) -> Option<&Pending> {
        match [&self.unnumbered, &self.numbered].map(|frames| frames.iter().next()) {
            [Some(unnumbered), Some(numbered)] => {
                Some(std::cmp::min_by_key(numbered, unnumbered, |frame| begin(frame, view)))
            }
            [unnumbered, numbered] => unnumbered.or(numbered),
        }
    }

    /// Whether the frame `serial` is yet to go out. With `only_held`, it must also have come.
    pub(super) fn awaits(&self, serial: i64, only_held: bool) -> bool {
        self.released_through < serial && !(only_held && self.numbered.len() == 0)
    }

    /// Finds where a pipeline ends that has shown no frame for as long as one may take: at the
    /// stage that most of its frames have passed last.
    pub(super) fn find_last_stage(&mut self, now: Timestamp) {
        let overdue = |frame: &Pending| now >= frame.touched + self.timeout() || self.is_full();
        if self.has_display
            || self.last_stage.is_some()
            || now < self.look_again
            || !self.numbered.iter().next().is_some_and(overdue)
        {
            return;
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for frame in self.numbered.iter().filter(|frame| !frame.has_ended()) {
            *counts.entry(frame.last_own_stage()).or_default() += 1;
        }
        self.last_stage = counts.into_iter().max_by_key(|(_, count)| *count).and_then(|it| it.0);
        self.look_again = now + SETTLE * 10;
    }

    /// Whether `frame` has passed the end of a pipeline with no display. `taken` has the frames
    /// that others are made from, if any ever were.
    pub(super) fn is_through(&self, frame: &Pending, taken: Option<&BTreeSet<i64>>) -> bool {
        !self.has_display
            && match taken {
                Some(taken) => taken.contains(&frame.serial()),
                None => self.last_stage.is_some_and(|stage| frame.has_passed(stage)),
            }
    }

    /// Whether `frame`, which is the next, is ready to go at `now`.
    pub(super) fn is_ready(
        &self,
        frame: &Pending,
        taken: Option<&BTreeSet<i64>>,
        now: Timestamp,
    ) -> bool {
        let serial = frame.serial();
        let is_passed_over = !self.has_display && taken.and_then(BTreeSet::last) > Some(&serial);
        let has_ended = frame.has_ended() || is_passed_over || self.is_through(frame, taken);
        let fate_known = frame.has_fate() || serial < 0 || !self.has_fates;
        let wait = match (has_ended, fate_known) {
            // An encoder may still hold a frame that was captured before this one was dropped.
            _ if self.numbered.len() == 0 && self.released_through >= 0 => self.timeout(),
            (true, true) => SETTLE,
            _ if frame.has_fate() && !self.has_receiver => AWAIT_RECEIVER,
            // Frames may sit in the player for as long as a pause lasts.
            _ if self.paused => Duration::MAX,
            _ => self.timeout(),
        };
        now >= frame.touched.max(self.resumed) + wait || self.is_full()
    }

    /// Takes out the next frame, which has this `serial`.
    pub(super) fn take(&mut self, serial: i64) -> Option<Box<Pending>> {
        self.released_through = self.released_through.max(serial);
        if serial < 0 { &mut self.unnumbered } else { &mut self.numbered }.take_first()
    }
}

fn begin(frame: &Pending, view: &ClockView<'_>) -> Option<Timestamp> {
    let (side, at) = frame.first_event()?;
    view.time(side, at)
}
