//! Finds the Cast streams among a capture's datagrams, and gives each its own.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use castflow_wire::rtcp::{self, Packet};
use castflow_wire::{RtpPacket, Ssrc};
use rustc_hash::FxHashMap;
use tracing_flow::Timestamp;

use crate::Summary;
use crate::datagram::Datagram;
use crate::stream::{Description, Finished, Stream};

/// The most streams that are followed at once, and the most that a summary lists.
pub const MAX_STREAMS: usize = 64;

/// A stream that has been silent for this long is over.
const SILENCE: Duration = Duration::from_secs(60);

/// How often, in the capture's time, frames that are due are emitted.
const SWEEP: Duration = Duration::from_millis(250);

/// The most flows that are remembered as RTP of some other protocol.
const MAX_FOREIGN: usize = 4096;

/// Feedback may come from another port than media goes to, so only the sending end names a stream.
type Key = (SocketAddr, Ssrc);

/// What a capture has shown of a stream.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are frames")]
pub(crate) enum Found {
    /// Its next frame.
    Frame(Description, Finished),
    /// That it was last heard at this time.
    End(Description, Timestamp),
}

/// Takes what is found.
pub(crate) trait Sink {
    /// Whether it wants the bytes of this stream's frames.
    fn wants_payload(&self, _: Ssrc) -> bool {
        false
    }

    fn take(&mut self, found: Found) -> io::Result<()>;
}

pub(crate) struct Streams<'a, S> {
    sink: &'a mut S,
    /// In the order found, so that the results do not depend on hashing.
    live: Vec<Stream>,
    /// The place in `live`, or none for a flow that is not Cast.
    places: FxHashMap<Key, Option<usize>>,
    swept: Timestamp,
    summary: Summary,
}

impl<'a, S: Sink> Streams<'a, S> {
    pub(crate) fn new(sink: &'a mut S) -> Self {
        let (live, places, swept, summary) = Default::default();
        Self { sink, live, places, swept, summary }
    }

    pub(crate) fn finish(mut self) -> io::Result<Summary> {
        self.end_where(|_| true)?;
        Ok(self.summary)
    }

    pub(crate) fn take(&mut self, datagram: Datagram<'_>) -> io::Result<()> {
        let now = datagram.at;
        if now.nanos_since(self.swept).unsigned_abs() >= SWEEP.as_nanos() as u64 {
            self.swept = now;
            self.end_where(|stream| (now - stream.heard).max(stream.heard - now) > SILENCE)?;
            (0..self.live.len()).try_for_each(|place| self.emit_finished(place, now))?;
        }
        if rtcp::is_rtcp(datagram.payload) {
            return self.take_rtcp(&datagram);
        }
        let Ok(first) = RtpPacket::parse(datagram.payload) else { return Ok(()) };
        let key = (datagram.from, first.ssrc);
        let Some(place) = self.place_of(key, datagram.to, now)? else { return Ok(()) };
        let stream = &mut self.live[place];
        for segment in datagram.segments() {
            if let Ok(packet) = RtpPacket::parse(segment.payload) {
                stream.on_packet(now, &packet, segment.cut);
            }
        }
        if stream.is_foreign() {
            self.end_where(Stream::is_foreign)?;
            if self.places.len() >= MAX_FOREIGN {
                self.places.retain(|_, place| place.is_some());
            }
            self.places.insert(key, None);
            return Ok(());
        }
        self.emit_finished(place, now)
    }

    fn take_rtcp(&mut self, datagram: &Datagram<'_>) -> io::Result<()> {
        let (now, bytes) = (datagram.at, datagram.rtcp());
        // Between castflow's ends, one datagram has feedback for several streams.
        let (mut previous, mut is_first) = (None, true);
        for packet in rtcp::parse(&bytes).map_while(Result::ok) {
            let sender = match packet {
                Packet::SenderReport(report) => {
                    if let Some(place) =
                        self.place_of((datagram.from, report.sender), datagram.to, now)?
                    {
                        self.live[place].on_sender_rtcp(now, &bytes);
                    }
                    return Ok(());
                }
                Packet::ReceiverReport(report) => report.block.map(|block| block.sender),
                Packet::PictureLoss(loss) => Some(loss.sender),
                Packet::Feedback(feedback) => {
                    // Only Cast sends this, whatever its packets looked like.
                    if self.places.get(&(datagram.to, feedback.sender)) == Some(&None) {
                        self.places.remove(&(datagram.to, feedback.sender));
                    }
                    Some(feedback.sender)
                }
                _ => None,
            };
            let Some(ssrc) = sender.filter(|&it| previous.replace(it) != Some(it)) else {
                continue;
            };
            let has_reports = std::mem::take(&mut is_first);
            if let Some(&Some(place)) = self.places.get(&(datagram.to, ssrc)) {
                let stream = &mut self.live[place];
                stream.summary.truncated |= datagram.cut > 0;
                stream.on_receiver_rtcp(now, &bytes, has_reports);
            }
        }
        Ok(())
    }

    fn place_of(&mut self, key: Key, to: SocketAddr, now: Timestamp) -> io::Result<Option<usize>> {
        if let Some(&place) = self.places.get(&key) {
            return Ok(place);
        }
        if self.live.len() == MAX_STREAMS {
            let unconfirmed = self.live.iter().find(|it| !it.is_cast()).map(key_of);
            let Some(unconfirmed) = unconfirmed else {
                self.summary.crowded = true;
                return Ok(None);
            };
            self.end_where(|stream| key_of(stream) == unconfirmed)?;
        }
        let stream = Stream::new(key.1, (key.0, to), now, self.sink.wants_payload(key.1));
        self.live.push(stream);
        Ok(*self.places.entry(key).or_insert(Some(self.live.len() - 1)))
    }

    fn emit_finished(&mut self, place: usize, now: Timestamp) -> io::Result<()> {
        let stream = &mut self.live[place];
        while let Some((description, frame)) = stream.next_finished(now) {
            if stream.is_cast() {
                self.sink.take(Found::Frame(description, frame))?;
            }
        }
        Ok(())
    }

    fn end_where(&mut self, is_over: impl Fn(&Stream) -> bool) -> io::Result<()> {
        let mut place = 0;
        while let Some(stream) = self.live.get(place) {
            if !is_over(stream) {
                self.places.insert(key_of(stream), Some(place));
                place += 1;
                continue;
            }
            self.places.remove(&key_of(stream));
            if stream.is_cast() {
                self.emit_finished(place, Timestamp::MAX)?;
            }
            let stream = self.live.remove(place);
            if let Some(description) = stream.description.filter(|_| stream.is_cast()) {
                self.sink.take(Found::End(description, stream.heard))?;
                match self.summary.streams.len() {
                    MAX_STREAMS => self.summary.crowded = true,
                    _ => self.summary.streams.push(stream.summary),
                }
            }
        }
        Ok(())
    }
}

fn key_of(stream: &Stream) -> Key {
    (stream.summary.from, stream.summary.ssrc)
}
