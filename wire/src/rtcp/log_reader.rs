//! What a receiver's event logs add up to, frame by frame.

use std::collections::VecDeque;

use super::{ExtendedReport, LogEvent, Logged, Packet, parse};
use crate::{FrameId, NtpTime, expand};

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1000 * MILLISECOND;

/// Logs that name a frame come within Cast's longest playout delay, or not at all.
const PATIENCE: i64 = 7 * SECOND;

/// When the playout delay shrinks, a frame may play before earlier ones, but not by more than this.
const OVERTAKING: i64 = SECOND;

/// The log's origin is judged by its freshest event in this long.
const ORIGIN_WINDOW: i64 = 10 * SECOND;

/// An event that came before its entry's base time seems this much later than it was.
const OFFSET_WRAP: i64 = 4096 * MILLISECOND;

/// Seven seconds of the shortest audio frames, and room to spare.
const MAX_FRAMES: usize = 4096;

/// Whether a frame played.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    /// It did, at this time.
    At(i64),
    /// The log is whole up to a later frame's playout at this time, and has none for this one.
    PassedOver(i64),
    /// The log has a gap, or no playout events.
    Unknown,
}

/// All that a receiver logged of one frame. Times are [`NtpTime::nanos`] of its own clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Account {
    /// The frame.
    pub frame: FrameId,
    /// When its last packet arrived, if the log has them all.
    pub received: Option<i64>,
    /// The first acknowledgement that the log has: it was whole by then.
    pub acknowledged: Option<i64>,
    /// When it was decoded.
    pub decoded: Option<i64>,
    /// Whether it played.
    pub shown: Shown,
}

#[derive(Debug)]
struct Entry {
    account: Account,
    timestamp: u32,
    /// A bit for each packet logged, as far as they fit, and how many packets are still to come.
    logged: (u128, usize),
    /// When to stop waiting for more of it. Set by the first report after it was sent.
    until: Option<i64>,
}

/// Reads one stream's event logs, which know frames only by their RTP timestamps, count from an
/// origin of their own, wrap, and are never resent.
#[derive(Debug, Default)]
pub struct LogReader {
    frames: VecDeque<Entry>,
    /// The receiver's clock in its newest report: as sent, and unwrapped.
    now: Option<(NtpTime, i64)>,
    origin: Option<Origin>,
    counter: Option<u8>,
    /// Whether every datagram since the latest playout event has been read, and read whole.
    unbroken: bool,
}

/// The receiver's clock when the log's read zero.
#[derive(Debug)]
struct Origin {
    at: i64,
    /// The best candidate since the time beside it.
    recent: (i64, i64),
}

impl LogReader {
    /// Makes a frame known. Frames come in the order of their ids.
    pub fn expect(&mut self, frame: FrameId, timestamp: u32, packets: usize) {
        let shown = Shown::Unknown;
        let account = Account { frame, received: None, acknowledged: None, decoded: None, shown };
        let entry = Entry { account, timestamp, logged: (0, packets), until: None };
        // In a capture, a frame that was lost whole turns up after later ones.
        let place = self.frames.partition_point(|it| it.account.frame < frame);
        self.frames.insert(place, entry);
    }

    /// Whether any event has been read.
    pub fn has_events(&self) -> bool {
        self.origin.is_some()
    }

    /// Takes a compound datagram from the stream's receiver, whether or not it has a log.
    pub fn read(&mut self, datagram: &[u8]) {
        // Between castflow ends, only feedback that opens with a report is counted and has a log.
        if matches!(parse(datagram).next(), Some(Ok(Packet::Feedback(_) | Packet::Arrivals(_)))) {
            return;
        }
        let (mut counter, mut whole) = (None, true);
        for packet in parse(datagram) {
            match packet {
                Ok(Packet::ExtendedReport(ExtendedReport { time: Some(time), .. })) => {
                    let since =
                        |(then, nanos): (_, i64)| nanos.saturating_add(time.nanos_since(then));
                    // Held within bounds that leave room for sums.
                    let now = self.now.map_or(time.nanos(), since).clamp(-(1 << 62), 1 << 62);
                    self.now = Some((time, now));
                    let unstarted =
                        self.frames.iter_mut().rev().take_while(|it| it.until.is_none());
                    unstarted.for_each(|entry| entry.until = Some(now + PATIENCE));
                }
                // Other streams' feedback may follow.
                Ok(Packet::Feedback(feedback)) if counter.is_none() => {
                    counter = feedback.counter;
                    self.unbroken &= counter == self.counter.map(|it| it.wrapping_add(1));
                }
                Ok(Packet::EventLog(log)) => {
                    let Some((_, now)) = self.now else { continue };
                    // A player may report a playout ahead of time, so other events are better.
                    let past =
                        log.events().filter(|it| !matches!(it.what, Logged::PlayedOut { .. }));
                    past.for_each(|event| self.find_origin(event, now));
                    log.events().for_each(|event| self.enter(event, now));
                }
                Ok(_) => {}
                Err(_) => whole = false,
            }
        }
        self.unbroken &= whole && counter.is_some();
        self.counter = counter;
    }

    /// The oldest frame's account, once the log will say no more of it.
    pub fn next_account(&mut self) -> Option<Account> {
        let oldest = self.frames.front()?;
        let expired = oldest.until.zip(self.now).is_some_and(|(until, (_, now))| now >= until);
        let played = matches!(oldest.account.shown, Shown::At(_));
        (played || expired || self.frames.len() > MAX_FRAMES).then(|| self.take_account())?
    }

    /// The oldest frame's account as it stands, for when no more logs will come.
    pub fn take_account(&mut self) -> Option<Account> {
        self.frames.pop_front().map(|entry| entry.account)
    }

    /// An event is logged before it is reported, so the freshest one comes nearest to the origin.
    /// The origin moves by whole milliseconds, so that logged intervals stay whole.
    fn find_origin(&mut self, event: LogEvent, now: i64) {
        let Some(origin) = &mut self.origin else {
            let at = now - i64::from(event.millis) * MILLISECOND;
            return self.origin = Some(Origin { at, recent: (at, now) });
        };
        let candidate = origin.at + (now - origin.time_of(event, now));
        let (best, since) = origin.recent;
        origin.recent.0 = best.min(candidate);
        let over = now.abs_diff(since) > ORIGIN_WINDOW as u64;
        if over || candidate < origin.at {
            origin.at += (origin.recent.0 - origin.at) / MILLISECOND * MILLISECOND;
        }
        if over {
            origin.recent = (candidate, now);
        }
    }

    fn enter(&mut self, event: LogEvent, now: i64) {
        if self.origin.is_none() {
            self.find_origin(event, now);
        }
        let Some(at) = self.origin.as_ref().map(|origin| origin.time_of(event, now)) else {
            return;
        };
        let before = |entry: &Entry| (entry.timestamp.wrapping_sub(event.timestamp) as i32) < 0;
        let place = self.frames.partition_point(before);
        let Some(entry) = self.frames.get_mut(place).filter(|it| it.timestamp == event.timestamp)
        else {
            return;
        };
        match event.what {
            Logged::PacketReceived(packet) => {
                let (seen, missing) = &mut entry.logged;
                let bit = 1u128.checked_shl(packet.into()).unwrap_or(0);
                if *seen & bit == 0 && *missing > 0 {
                    (*seen, *missing) = (*seen | bit, *missing - 1);
                    entry.account.received = (*missing == 0).then_some(at);
                }
            }
            Logged::AckSent => _ = entry.account.acknowledged.get_or_insert(at),
            Logged::Decoded => _ = entry.account.decoded.get_or_insert(at),
            Logged::PlayedOut { .. } => {
                entry.account.shown = Shown::At(at);
                let until = Some(now + OVERTAKING);
                let earlier = self.frames.range_mut(..place).rev();
                let awaited =
                    |it: &&mut Entry| it.account.shown == Shown::Unknown && it.until > until;
                for passed in earlier.take_while(awaited) {
                    passed.until = until;
                    if self.unbroken {
                        passed.account.shown = Shown::PassedOver(at);
                    }
                }
                self.unbroken = true;
            }
        }
    }
}

impl Origin {
    /// When `event` happened, given that it was reported at `now`.
    fn time_of(&self, event: LogEvent, now: i64) -> i64 {
        let millis = expand(event.millis, 24, now.saturating_sub(self.at) / MILLISECOND);
        let at = self.at.saturating_add(millis.saturating_mul(MILLISECOND));
        if at > now + OFFSET_WRAP / 2 { at - OFFSET_WRAP } else { at }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Ssrc;
    use crate::rtcp::{EventLog, Feedback};

    const PLAYED: Logged = Logged::PlayedOut { delay_ms: 400 };

    /// A receiver whose log wraps 100 ms after its clock reads zero, with timestamps that wrap too.
    struct Device(LogReader, u8);

    fn timestamp(frame: i64) -> u32 {
        (frame as u32 * 1500).wrapping_sub(2000)
    }

    impl Device {
        fn new(frames: i64) -> Self {
            let mut reader = LogReader::default();
            (0..frames).for_each(|frame| reader.expect(FrameId::new(frame), timestamp(frame), 2));
            Self(reader, 254)
        }

        fn report(&mut self, now: i64, events: &[(i64, Logged, u32)]) {
            let (mut out, ends) = (Vec::new(), (Ssrc(2), Ssrc(1)));
            let time = Some(NtpTime::from_nanos(now * MILLISECOND));
            ExtendedReport { author: ends.0, time, echo: None }.write(&mut out);
            self.1 = self.1.wrapping_add(1);
            Feedback::write(&mut out, ends, FrameId::FIRST, Duration::ZERO, self.1, [], []);
            let events = events.iter().map(|&(frame, what, at)| LogEvent {
                timestamp: timestamp(frame),
                millis: at + (1 << 24) - 100,
                what,
            });
            EventLog::write(&mut out, ends.0, events);
            self.0.read(&out);
        }

        fn shown(&mut self) -> Vec<Shown> {
            std::iter::from_fn(|| self.0.next_account()).map(|it| it.shown).collect()
        }
    }

    const fn ms(millis: i64) -> i64 {
        millis * MILLISECOND
    }

    #[test]
    fn events_land_on_the_receivers_clock_across_wraps() {
        let mut device = Device::new(3);
        let packet = Logged::PacketReceived;
        device.report(50, &[(2, packet(1), 40), (2, packet(1), 45), (0, Logged::AckSent, 50)]);
        device.report(500, &[(2, packet(0), 120), (2, Logged::AckSent, 500), (0, PLAYED, 450)]);
        device.report(510, &[(1, PLAYED, 466 + 4096), (2, Logged::AckSent, 510), (2, PLAYED, 520)]);
        assert_eq!(device.0.next_account().unwrap().shown, Shown::At(ms(450)));
        assert_eq!(device.0.next_account().unwrap().shown, Shown::At(ms(466)));
        let last = device.0.next_account().unwrap();
        assert_eq!((last.received, last.acknowledged), (Some(ms(120)), Some(ms(500))));
        assert_eq!(last.shown, Shown::At(ms(520)));
    }

    #[test]
    fn a_missing_playout_is_a_skip_only_where_the_log_is_whole() {
        let mut device = Device::new(5);
        device.report(0, &[(0, PLAYED, 0)]);
        device.report(33, &[(2, PLAYED, 33)]);
        device.1 += 1;
        device.report(66, &[(4, PLAYED, 66)]);
        assert_eq!(device.shown(), [Shown::At(0)]);
        device.report(1100, &[]);
        let rest =
            [Shown::PassedOver(ms(33)), Shown::At(ms(33)), Shown::Unknown, Shown::At(ms(66))];
        assert_eq!(device.shown(), rest);
    }

    #[test]
    fn a_frame_that_was_overtaken_may_still_play() {
        let mut device = Device::new(3);
        device.report(0, &[(0, PLAYED, 0)]);
        device.report(10, &[(2, PLAYED, 10)]);
        device.report(200, &[(1, PLAYED, 200)]);
        assert_eq!(device.shown(), [0, 200, 10].map(|at| Shown::At(ms(at))));
    }

    #[test]
    fn frames_that_no_log_mentions_do_not_pile_up() {
        let mut device = Device::new(MAX_FRAMES as i64 + 10);
        assert_eq!(device.shown().len(), 10);
        device.report(0, &[]);
        device.report(7000, &[]);
        assert_eq!(device.shown(), [Shown::Unknown; MAX_FRAMES]);
    }
}
