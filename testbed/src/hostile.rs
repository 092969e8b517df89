//! Scripts of arbitrary datagrams and calls, for the fuzzer and for seeded tests. Whatever a script
//! does, a machine must not panic, spin, outgrow its cap or break its promises to the embedder.

use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use castflow_link::sim::{Conditions, Simulation};
use castflow_link::{Batch, Machine, SAFE_DATAGRAM, Timestamp};
use castflow_receiver::{DropReason, ReceiverConfig, ReceiverMachine, Release, Step};
use castflow_sender::{Dependency, Event, Frame, SenderConfig, SenderMachine};
use castflow_wire::rtcp::{
    Arrival, Arrivals, Echo, EventLog, ExtendedReport, Feedback, LogEvent, Logged, Missing, Nack,
    PictureLoss, ReceiverReport, ReportBlock, SenderReport,
};
use castflow_wire::{
    FrameId, Negotiated, NtpTime, Parity, PlayoutDelay, RtpPacket, ShortTime, Ssrc,
};

use crate::rig::negotiate;
use crate::{MS, SECOND, Scenario, at};

const MAX_BUFFERED: usize = 1 << 20;

/// A number that is usually small, so that fields often agree, and may be anything.
#[derive(Debug, Clone, Copy, Arbitrary)]
enum Number {
    Zero,
    Tiny(bool, bool),
    Small(u8),
    Any(u64),
}

impl Number {
    fn get(self) -> u64 {
        match self {
            Self::Zero => 0,
            Self::Tiny(high, low) => u64::from(high) * 2 + u64::from(low),
            Self::Small(number) => number.into(),
            Self::Any(number) => number,
        }
    }

    fn wait(self) -> Duration {
        Duration::from_micros(self.get() % 20_000 * 997)
    }

    /// A reading that is near `now`, or anywhere.
    fn time(self, now: Timestamp) -> NtpTime {
        NtpTime(NtpTime::from_nanos(now.nanos()).0.wrapping_sub(self.get().rotate_left(22)))
    }
}

#[derive(Debug, Arbitrary)]
enum ToReceiver {
    Wait(Number),
    Raw(Vec<u8>),
    Packet { fields: [Number; 7], key: bool, parity: Option<[Number; 3]> },
    Report([Number; 4]),
    Take { played: Option<Number>, lead: Number },
}

#[derive(Debug, Arbitrary)]
enum ToSender {
    Wait(Number),
    Raw(Vec<u8>),
    Enqueue {
        len: u16,
        reference: Option<Number>,
        key: bool,
        age: Number,
        media_time: Option<Number>,
    },
    Cancel(Number),
    Feedback {
        fields: [Number; 7],
        nacks: Vec<(Number, Option<Number>)>,
        acks: Vec<Number>,
        arrivals: Vec<[Number; 3]>,
        log: Vec<[Number; 2]>,
        picture_lost: bool,
    },
}

/// The session that a script's first byte picks, and the rest as actions on either stream.
fn read<'a, T: Arbitrary<'a>>(
    script: &'a [u8],
) -> (Negotiated, u8, impl Iterator<Item = (usize, T)>) {
    let mut rest = Unstructured::new(script);
    let choice: u8 = rest.arbitrary().unwrap_or_default();
    let delays = [PlayoutDelay::Auto, PlayoutDelay::Lowest, PlayoutDelay::Fixed(50 * MS)];
    let (plain, delay) = (choice & 1 != 0, delays[usize::from(choice / 4 % 3)]);
    let session = negotiate(&Scenario { audio: true, plain, delay, ..Scenario::default() });
    let next = move || (!rest.is_empty()).then(|| rest.arbitrary().ok()).flatten();
    (
        session,
        choice,
        std::iter::from_fn(next).map(|(video, action): (bool, T)| (video.into(), action)),
    )
}

/// Lets `span` pass, with the machine called at each of its deadlines.
fn pass(machine: &mut impl Machine, now: &mut Timestamp, span: Duration) {
    let (limit, mut batch) = (*now + span, Batch::default());
    let mut in_vain = 0;
    loop {
        while {
            batch.clear();
            machine.transmit(*now, &mut batch);
            !batch.is_empty()
        } {
            assert!(batch.datagrams().stride <= 1472, "a datagram is too large");
        }
        let deadline = machine.deadline().unwrap_or(Timestamp::MAX);
        in_vain = if deadline > *now { 0 } else { in_vain + 1 };
        assert!(in_vain < 3, "the machine spins");
        *now = deadline.clamp(*now, limit);
        if deadline > limit {
            return;
        }
    }
}

/// Sends a few frames on each stream of `session`, whatever its parameters, and sees them arrive.
pub fn stream_briefly(session: &Negotiated) {
    let (zero, immediate) = (
        Timestamp::default(),
        ReceiverConfig { release: Release::Immediate, ..Default::default() },
    );
    let sender = SenderMachine::new(session, &SenderConfig::default(), SAFE_DATAGRAM..=1472, zero);
    let mut net = Simulation::new(
        sender,
        ReceiverMachine::new(session, &immediate, zero),
        Conditions::default(),
        0,
    );
    for stream in (0..session.streams.len()).cycle().take(8) {
        let now = net.now();
        net.sender
            .machine
            .enqueue(now, stream, Frame::key(vec![7; 2000], now))
            .expect("there is room");
        net.run_for(50 * MS);
        let now = net.now();
        assert!(net.receiver.machine.poll_frame(now, stream).is_some(), "a frame is missing");
    }
}

/// Runs `script` against a receiver. Returns how many frames it delivered.
pub fn abuse_receiver(script: &[u8]) -> usize {
    let ((session, choice, actions), mut now) = (read(script), at(SECOND));
    let release = if choice & 2 == 0 { Release::Timed } else { Release::Immediate };
    let config = ReceiverConfig { release, max_buffered_bytes: MAX_BUFFERED, ..Default::default() };
    let mut machine = ReceiverMachine::new(&session, &config, now);
    let (mut newest, mut delivered) = ([FrameId::BEFORE_FIRST; 2], 0);
    for (stream, action) in actions {
        let (ssrc, mut datagram) = (session.streams[stream].offer.ssrc, Vec::new());
        match action {
            ToReceiver::Wait(span) => pass(&mut machine, &mut now, span.wait()),
            ToReceiver::Raw(bytes) => datagram = bytes,
            ToReceiver::Packet { fields, key, parity } => {
                let [sequence, ahead, packet, more, back, delay, len] = fields.map(Number::get);
                let frame = (newest[stream].low_byte()).wrapping_add(ahead as u8);
                RtpPacket {
                    payload_type: 101,
                    sequence: sequence as u16,
                    timestamp: (newest[stream].get() as u32)
                        .wrapping_add(ahead as u32)
                        .wrapping_mul(900),
                    ssrc,
                    key,
                    frame,
                    packet: packet as u16,
                    last_packet: packet.wrapping_add(more) as u16,
                    reference: frame.wrapping_sub(back as u8),
                    playout_delay: Some(Duration::from_millis(delay)),
                    parity: parity.map(|it| it.map(Number::get)).map(|[index, more, len]| Parity {
                        index: index as u16,
                        count: index.wrapping_add(more) as u16,
                        frame_len: len as u32,
                    }),
                    payload: &vec![7; (len as u16).into()],
                }
                .write(&mut datagram);
            }
            ToReceiver::Report([time, timestamp, echoed, held]) => {
                let (time, timestamp) = (time.time(now), timestamp.get() as u32);
                SenderReport { sender: ssrc, time, timestamp, packets: 0, bytes: 0 }
                    .write(&mut datagram);
                let echo =
                    Echo { time: echoed.time(now).short(), held: ShortTime(held.get() as u32) };
                let echo = Some((session.streams[stream].receiver, echo));
                ExtendedReport { author: ssrc, time: None, echo }.write(&mut datagram);
            }
            ToReceiver::Take { played, lead } => {
                machine.set_lead(stream, Duration::from_micros(lead.get()));
                if let Some(frame) = machine.poll_frame(now, stream) {
                    let (token, id) = (frame.token, frame.token.id());
                    assert!(std::mem::replace(&mut newest[stream], id) < id, "out of order");
                    delivered += 1;
                    let when = now.shifted(played.map_or(0, Number::get) as i64);
                    let _ = machine.mark(now, stream, token, Step::DecodeBegin, now);
                    let _ = machine.mark(now, stream, token, Step::DecodeEnd, when);
                    let _ = match played {
                        Some(_) => machine.played_out(now, stream, token, when),
                        None => machine.discard(now, stream, token, DropReason::Decoder, when),
                    };
                }
            }
        }
        machine.receive(now, &datagram);
        pass(&mut machine, &mut now, Duration::ZERO);
        assert!(machine.stats().buffered_bytes <= 2 * MAX_BUFFERED, "over its cap");
    }
    machine.close(now);
    delivered
}

/// Runs `script` against a sender. Returns how many frames it admitted.
pub fn abuse_sender(script: &[u8]) -> usize {
    let ((session, _, actions), mut now) = (read(script), at(60 * SECOND));
    let mut machine =
        SenderMachine::new(&session, &SenderConfig::default(), SAFE_DATAGRAM..=1472, now);
    let mut fates: [Vec<u8>; 2] = Default::default();
    let count_fates = |machine: &mut SenderMachine, fates: &mut [Vec<u8>; 2]| {
        for (stream, fates) in fates.iter_mut().enumerate() {
            while let Some(event) = machine.poll_event(stream) {
                if let Event::Acked(id) | Event::Cancelled(id) = event {
                    fates[id.get() as usize] += 1;
                }
            }
        }
    };
    for (stream, action) in actions {
        let ends = (session.streams[stream].receiver, session.streams[stream].offer.ssrc);
        let (next, mut datagram) = (FrameId::new(fates[stream].len() as i64), Vec::new());
        let id = |back: Number| next + -1 + -(back.get() as i16 as i64);
        match action {
            ToSender::Wait(span) => pass(&mut machine, &mut now, span.wait()),
            ToSender::Raw(bytes) => datagram = bytes,
            ToSender::Enqueue { len, reference, key, age, media_time } => {
                let usual = if key { Dependency::Key } else { Dependency::Previous };
                let dependency = reference.map_or(usual, |it| Dependency::On(id(it)));
                let mut frame = Frame::new(
                    vec![7; len.into()],
                    dependency,
                    now.shifted((age.get() as i64).wrapping_neg()),
                );
                if let Some(position) = media_time {
                    frame = frame.media_time(Duration::from_millis(position.get()));
                }
                fates[stream].extend(machine.enqueue(now, stream, frame).map(|_| 0));
            }
            ToSender::Cancel(back) => _ = machine.cancel(now, stream, id(back)),
            ToSender::Feedback { fields, nacks, acks, arrivals, log, picture_lost } => {
                let [checkpoint, time, echoed, rest @ ..] = fields;
                write_reports(
                    &mut datagram,
                    ends,
                    [time.time(now), echoed.time(now)],
                    rest,
                    picture_lost,
                );
                let nacks = nacks.into_iter().map(|(frame, place)| Nack {
                    frame: id(frame),
                    missing: place
                        .map_or(Missing::WholeFrame, |it| Missing::Packet(it.get() as u16)),
                });
                let (delay, acks) =
                    (Duration::from_millis(rest[0].get()), acks.into_iter().map(id));
                Feedback::write(&mut datagram, ends, id(checkpoint), delay, 0, nacks, acks);
                let first_sequence = session.streams[stream].trace_key() as u16;
                let arrivals = arrivals.into_iter().take(99).map(|fields| {
                    let [stream, sequence, micros] = fields.map(Number::get);
                    let sequence = first_sequence.wrapping_add(sequence as u16);
                    Arrival { stream: stream as u8, sequence, micros: micros as u32 }
                });
                let losses = (rest[1].get() as u16, rest[2].get() as u16);
                Arrivals::write(&mut datagram, (ends.0, rest[3].get() as u32), losses, arrivals);
                let log = log.into_iter().take(99).map(|it| it.map(|it| it.get() as u32));
                let what = Logged::PlayedOut { delay_ms: 0 };
                EventLog::write(
                    &mut datagram,
                    ends.0,
                    log.map(|[timestamp, millis]| LogEvent { timestamp, millis, what }),
                );
            }
        }
        machine.receive(now, &datagram);
        pass(&mut machine, &mut now, Duration::ZERO);
        count_fates(&mut machine, &mut fates);
    }
    machine.close(now);
    count_fates(&mut machine, &mut fates);
    assert!(fates.iter().flatten().all(|&count| count == 1), "a frame has no fate, or two");
    fates.iter().map(Vec::len).sum()
}

fn write_reports(
    out: &mut Vec<u8>,
    (receiver, sender): (Ssrc, Ssrc),
    [time, echoed]: [NtpTime; 2],
    numbers: [Number; 4],
    picture_lost: bool,
) {
    let [_, lost, highest_sequence, held] = numbers.map(|it| it.get() as u32);
    let echo = Echo { time: echoed.short(), held: ShortTime(held) };
    let block = ReportBlock {
        sender,
        fraction_lost: 0,
        lost: lost as i32,
        highest_sequence,
        jitter: 0,
        echo,
    };
    ReceiverReport { receiver, block: Some(block) }.write(out);
    ExtendedReport { author: receiver, time: Some(time), echo: None }.write(out);
    if picture_lost {
        PictureLoss { receiver, sender }.write(out);
    }
}
