//! WebRTC's congestion control (GCC), as str0m implements it.
//!
//! str0m does the estimating, probing, pacing, TWCC, NACK, RTX and SRTP. It runs in RTP mode, as
//! in its own tests of these, so that no jitter buffer holds a frame back. This file does what
//! str0m leaves to an application: it splits frames, steers the encoder, and asks for key frames.
//!
//! libwebrtc also holds its encoder back while too much is unsent or unacknowledged. str0m does
//! not, and without that it can overrun a full queue for good. [`Pushback`] stands in for it.
//!
//! The constants were chosen from about 40 runs over the open traces and the built-in paths.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use str0m::bwe::{Bitrate, BweKind};
use str0m::format::Codec;
use str0m::media::{Direction, KeyframeRequestKind, MediaKind, Mid, Pt};
use str0m::rtp::rtcp::Rtcp;
use str0m::rtp::{RawPacket, RtpWrite};
use str0m::{Event, Input, Rtc};

use crate::assembly::Assembly;
use crate::link::Link;
use crate::paths::Path;
use crate::peer::Peer;
use crate::race::{Delivery, Transport};
use crate::source::{Encoded, Encoder, SOUND_BYTES, SOUND_INTERVAL};

const FIRST_ESTIMATE: Bitrate = Bitrate::mbps(1);

/// The share of the estimate that the encoder aims for. At 0.95, goodput is a tenth higher on
/// traces, but the 95th percentile is a sixth longer there, and nearly double on the other paths.
const ENCODER_SHARE: f64 = 0.85;

/// It probes for this many times the encoder's most, so that the encoder's share can reach that.
const HEADROOM: f64 = 1.25;

/// A packet's payload, in bytes: about what castflow's hold.
const PAYLOAD: usize = 1400;

/// The packets that the sender keeps for sending and resending, and for how long.
const HISTORY: (usize, Duration) = (4096, Duration::from_secs(3));

/// The share of what is sent that may be resends: str0m's default.
const RESEND_SHARE: f32 = 0.15;

/// The receiver waits for repairs this long and one and a half round trips, queues included, and
/// then asks for a key frame. If it ignored queues, it would ask again and again behind one.
const PATIENCE: Duration = Duration::from_millis(50);

/// What a packet of sound carries besides, in bytes: IP, UDP, RTP with extensions, and SRTP's tag.
const SOUND_HEADERS: usize = 64;

/// Holds the encoder back while packets wait, in the pacer or on the path.
#[derive(Default)]
struct Pushback {
    /// Transport-wide sequence numbers that no feedback has covered, and when each was sent.
    unacknowledged: VecDeque<(u16, Duration)>,
    /// When it last let a picture through.
    admitted_at: Duration,
}

impl Pushback {
    /// The queue on the path that it accepts: libwebrtc's default `QueueSize`.
    const PATH_QUEUE: Duration = Duration::from_millis(350);

    /// A picture goes this often all the same, so that there is something to acknowledge.
    const KEEP_ALIVE: Duration = Duration::from_millis(500);

    /// The pacer's queue that it accepts, in seconds.
    const PACER_QUEUE: f64 = 0.1;

    /// The share of the estimate that the encoder yields for each second of the pacer's queue.
    const YIELD: f64 = 2.0;

    fn on_packet(&mut self, now: Duration, packet: &RawPacket) {
        match packet {
            RawPacket::RtpTx(header, _) => {
                self.unacknowledged.extend(header.ext_vals.transport_cc.map(|it| (it, now)));
            }
            RawPacket::RtcpRx(Rtcp::Twcc(feedback)) => {
                let end = feedback.base_seq.wrapping_add(feedback.status_count);
                let is_covered = |it: &mut (u16, _)| end.wrapping_sub(it.0) as i16 > 0;
                while self.unacknowledged.pop_front_if(is_covered).is_some() {}
            }
            _ => {}
        }
    }

    fn admits(&mut self, now: Duration, round_trip: Duration, pacer_queue: f64) -> bool {
        let oldest = self.unacknowledged.front().map_or(Duration::ZERO, |it| now - it.1);
        let is_clear = oldest <= round_trip + Self::PATH_QUEUE;
        let is_due = now >= self.admitted_at + Self::KEEP_ALIVE;
        let admits = (is_clear || is_due) && pacer_queue <= Self::PACER_QUEUE;
        if admits {
            self.admitted_at = now;
        }
        admits
    }
}

pub struct Gcc {
    sender: Peer,
    receiver: Peer,
    start: Instant,
    mid: Mid,
    payload_type: Pt,
    sound: Option<(Mid, Pt)>,
    round_trip: Duration,
    estimate: Bitrate,
    needs_key_frame: bool,
    pushback: Option<Pushback>,
    assembly: Assembly,
}

impl Gcc {
    /// str0m with [`Pushback`].
    pub fn new(encoder: Encoder, path: &Path) -> Self {
        Self { pushback: Some(Pushback::default()), ..Self::bare(encoder, path) }
    }

    /// str0m alone. The two ends connect before the race starts.
    pub fn bare(encoder: Encoder, path: &Path) -> Self {
        let config = Rtc::builder()
            .enable_bwe(Some(FIRST_ESTIMATE))
            // By default it reports the mean of three seconds, which does worse here.
            .set_bwe_smoothing(false)
            .set_send_buffer_video(HISTORY.0)
            .enable_raw_packets(true);
        let mut now = Instant::now();
        let mut sender = Peer::new(config, 1000, 2000, now);
        let mut receiver = Peer::new(Rtc::builder(), 2000, 1000, now);
        let mut change = sender.rtc.sdp_api();
        let mid = change.add_media(MediaKind::Video, Direction::SendOnly, None, None, None);
        let sound = encoder
            .audio
            .then(|| change.add_media(MediaKind::Audio, Direction::SendOnly, None, None, None));
        let (offer, pending) = change.apply().expect("there is a change");
        let answer = receiver.rtc.sdp_api().accept_offer(offer).expect("str0m wrote it");
        sender.rtc.sdp_api().accept_answer(pending, answer).expect("str0m wrote it");
        while !(sender.rtc.is_connected() && receiver.rtc.is_connected()) {
            now += Duration::from_millis(1);
            sender.handle(Input::Timeout(now));
            receiver.handle(Input::Timeout(now));
            receiver.datagrams.drain(..).for_each(|it| sender.receive(now, &it));
            sender.datagrams.drain(..).for_each(|it| receiver.receive(now, &it));
        }
        sender.rtc.bwe().set_bitrate(Bitrate::ZERO, (encoder.max_bps * HEADROOM).into());
        let mut api = sender.rtc.direct_api();
        let stream = api.stream_tx_by_mid(mid, None).expect("it was negotiated");
        stream.set_rtx_cache(HISTORY.0, HISTORY.1, Some(RESEND_SHARE));
        sender.poll();
        let payload_type = |codec| {
            let params = sender.rtc.codec_config().find(|it| it.spec().codec == codec);
            params.expect("it is enabled").pt()
        };
        Self {
            payload_type: payload_type(Codec::Vp8),
            sound: sound.map(|mid| (mid, payload_type(Codec::Opus))),
            sender,
            receiver,
            start: now,
            mid,
            round_trip: path.base_round_trip(),
            estimate: FIRST_ESTIMATE,
            needs_key_frame: true,
            pushback: None,
            assembly: Assembly::default(),
        }
    }

    /// The seconds that the pacer's queue would take at the estimate.
    fn pacer_queue(&mut self) -> f64 {
        let mut api = self.sender.rtc.direct_api();
        let queue = api.stream_tx_by_mid(self.mid, None).and_then(|it| it.queue_info());
        queue.map_or(0.0, |it| it.byte_size() as f64 * 8.0 / self.estimate.as_f64())
    }
}

impl Transport for Gcc {
    fn target_bps(&mut self, _: Duration) -> f64 {
        let queue = if self.pushback.is_some() { self.pacer_queue() } else { 0.0 };
        let sound = 8.0 * (SOUND_BYTES + SOUND_HEADERS) as f64 / SOUND_INTERVAL.as_secs_f64();
        let estimate = self.estimate.as_f64();
        let left = (estimate - self.sound.map_or(0.0, |_| sound)).max(estimate / 4.0);
        left * (ENCODER_SHARE - Pushback::YIELD * queue).max(0.1)
    }

    fn needs_key_frame(&self) -> bool {
        self.needs_key_frame
    }

    fn has_room(&mut self, now: Duration, _: bool) -> bool {
        let queue = self.pacer_queue();
        self.pushback.as_mut().is_none_or(|it| it.admits(now, self.round_trip, queue))
    }

    fn send(&mut self, now: Duration, frame: Encoded) {
        self.needs_key_frame &= !frame.key;
        let count = frame.bytes.div_ceil(PAYLOAD);
        let time = (frame.captured.as_secs_f64() * 90e3) as u32;
        for (place, sequence) in self.assembly.expect(frame, count).enumerate() {
            let payload = vec![0; (frame.bytes + place) / count];
            let packet =
                RtpWrite::new(self.payload_type, sequence.into(), time, self.start + now, payload);
            let mut api = self.sender.rtc.direct_api();
            let stream = api.stream_tx_by_mid(self.mid, None).expect("it was negotiated");
            stream.write_rtp(packet.marker(place + 1 == count).nackable(true));
            self.sender.poll();
        }
    }

    fn send_sound(&mut self, now: Duration, captured: Duration) {
        let Some((mid, payload_type)) = self.sound else { return };
        let sequence = captured.div_duration_f64(SOUND_INTERVAL).round() as u64;
        let (time, payload) = ((captured.as_secs_f64() * 48e3) as u32, vec![0; SOUND_BYTES]);
        let packet = RtpWrite::new(payload_type, sequence.into(), time, self.start + now, payload);
        let mut api = self.sender.rtc.direct_api();
        api.stream_tx_by_mid(mid, None).expect("it was negotiated").write_rtp(packet);
        self.sender.poll();
    }

    fn receive(&mut self, now: Duration, out: &mut Link, back: &mut Link) {
        while let Some(datagram) = out.receive(now) {
            self.receiver.receive(self.start + now, &datagram);
        }
        while let Some(datagram) = back.receive(now) {
            self.sender.receive(self.start + now, &datagram);
        }
    }

    fn transmit(&mut self, now: Duration, out: &mut Link, back: &mut Link) {
        for event in self.receiver.events.drain(..) {
            if let Event::RtpPacket(packet) = event
                && packet.header.payload_type == self.payload_type
            {
                self.assembly.on_packet(now, *packet.seq_no);
            }
        }
        let round_trip_now = self.assembly.transit + self.round_trip / 2;
        if self.assembly.gives_up(now, PATIENCE + round_trip_now * 3 / 2) {
            let mut api = self.receiver.rtc.direct_api();
            let stream = api.stream_rx_by_mid(self.mid, None).expect("it has had packets");
            stream.request_keyframe(KeyframeRequestKind::Pli);
            self.receiver.poll();
        }
        self.sender.advance(self.start + now);
        self.receiver.advance(self.start + now);
        for event in self.sender.events.drain(..) {
            match (event, &mut self.pushback) {
                (Event::EgressBitrateEstimate(BweKind::Twcc { estimate, .. }), _) => {
                    self.estimate = estimate;
                }
                (Event::KeyframeRequest(_), _) => self.needs_key_frame = true,
                (Event::RawPacket(packet), Some(pushback)) => pushback.on_packet(now, &packet),
                _ => {}
            }
        }
        self.sender.datagrams.drain(..).for_each(|it| out.send(now, &it));
        self.receiver.datagrams.drain(..).for_each(|it| back.send(now, &it));
    }

    fn deadline(&mut self) -> Option<Duration> {
        Some(self.sender.timeout.min(self.receiver.timeout).saturating_duration_since(self.start))
    }

    fn finish(self, _: Duration) -> Vec<Delivery> {
        self.assembly.delivered
    }
}
