use std::collections::VecDeque;
use std::time::Duration;

use super::clocks::{Clocks, Shift};
use super::frames::Frames;
use super::pending::Pending;
use crate::event::{OfFrame, OfStream};
use crate::{Crossing, Host, Playback, Record, Side, Step, StreamInfo, StreamKey, Timestamp};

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
const MAX_HELD: usize = 16_384;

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
    hosts: [Option<Host>; 2],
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
            is_merged: false,
        }
    }

    /// Takes an event of a frame. Returns `false` if that frame's timeline has gone out.
    #[inline(always)]
    pub(super) fn add(&mut self, side: Side, at: Timestamp, serial: i64, what: OfFrame) -> bool {
        if (0..=self.released_through).contains(&serial) {
            return false;
        }
        let frames = if serial < 0 { &mut self.unnumbered } else { &mut self.numbered };
        let frame = frames.entry(self.key, serial);
        frame.add(side, at, what);
        frame.touched = self.touched;
        self.has_receiver |= side == Side::Receiver;
        self.has_fates |= frame.has(Step::Enqueued);
        true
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

    fn timeout(&self) -> Duration {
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

    fn held(&self) -> usize {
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
            Some(_) if !view.clocks.is_warm() => self.timeout(),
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
            .filter_map(|frame| view.begin(frame))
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
                    let info = named.or(self.info.take().unwrap_or_default());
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

    /// Takes out the next frame in the order of capture, if it is ready to go at `now`.
    pub(super) fn take_ready(
        &mut self,
        now: Timestamp,
        view: &ClockView<'_>,
    ) -> Option<Box<Pending>> {
        let frame = match [&self.unnumbered, &self.numbered].map(|frames| frames.iter().next()) {
            [Some(unnumbered), Some(numbered)] => {
                std::cmp::min_by_key(numbered, unnumbered, |frame| view.begin(frame))
            }
            [unnumbered, numbered] => unnumbered.or(numbered)?,
        };
        let serial = frame.serial();
        let fate_known = frame.has_fate() || serial < 0 || !self.has_fates;
        let wait = match (frame.has_ended(), fate_known) {
            // An encoder may still hold a frame that was captured before this one was dropped.
            _ if self.numbered.len() == 0 && self.released_through >= 0 => self.timeout(),
            (true, true) => SETTLE,
            _ if frame.has_fate() && !self.has_receiver => AWAIT_RECEIVER,
            // Frames may sit in the player for as long as a pause lasts.
            _ if self.paused => Duration::MAX,
            _ => self.timeout(),
        };
        if now < frame.touched.max(self.resumed) + wait && !self.is_full() {
            return None;
        }
        self.released_through = self.released_through.max(serial);
        if serial < 0 { &mut self.unnumbered } else { &mut self.numbered }.take_first()
    }
}

/// How one stream's times are put on the recording's clock.
pub(super) struct ClockView<'a> {
    pub(super) recorder: Host,
    pub(super) remote: Option<Side>,
    pub(super) clocks: &'a Clocks,
}

impl ClockView<'_> {
    /// `None` if the two ends run on different clocks and no round trip has compared them.
    pub(super) fn shift(&self, side: Side, at: Timestamp) -> Option<Shift> {
        self.remote.map_or(Some(Shift::default()), |remote| self.clocks.shift(remote, side, at))
    }

    fn time(&self, side: Side, at: Timestamp) -> Option<Timestamp> {
        match self.remote == Some(side) {
            true => Some(self.shift(side, at)?.apply(side, at)),
            false => Some(at),
        }
    }

    fn begin(&self, frame: &Pending) -> Option<Timestamp> {
        let first = frame.marks().iter().min_by_key(|mark| mark.step)?;
        self.time(first.side, first.at)
    }
}
