//! Finds the Cast streams among a capture's datagrams, and gives each its own.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::time::Duration;

use castflow_wire::rtcp::{self, Packet};
use castflow_wire::{RtpPacket, Ssrc};
use rustc_hash::FxHashMap;
use tracing_flow::Timestamp;

use crate::datagram::{Datagram, UnknownLink};
use crate::stream::{Finished, Stream};
use crate::{CaptureError, Summary, file};

/// The most streams that are followed at once, and the most that a summary lists.
pub const MAX_STREAMS: usize = 64;

/// A stream that has been silent for this long is over.
const SILENCE: Duration = Duration::from_secs(60);

/// How often, in the capture's time, frames that are due are handed on.
const SWEEP: Duration = Duration::from_millis(250);

/// The most flows that are remembered as RTP of some other protocol.
const MAX_FOREIGN: usize = 4096;

/// Feedback may come from another port than media goes to, so only the sending end names a stream.
type Key = (SocketAddr, Ssrc);

/// Takes what is found.
pub(crate) trait Sink {
    /// What it keeps for each stream.
    type State: Default;

    /// Whether it wants the bytes of this stream's frames.
    fn wants_payload(&self, ssrc: Ssrc) -> bool;

    fn frame(
        &mut self,
        state: &mut Self::State,
        stream: &Stream,
        frame: Finished,
    ) -> io::Result<()>;

    fn end(&mut self, state: Self::State, stream: &Stream);
}

struct Streams<'a, S: Sink> {
    sink: &'a mut S,
    /// In the order found, so that the results do not depend on hashing.
    live: Vec<(Stream, S::State)>,
    /// The place in `live`, or none for a flow that is not Cast.
    places: FxHashMap<Key, Option<usize>>,
    swept: Timestamp,
    summary: Summary,
}

/// Reads `source` to its end.
pub(crate) fn find(
    source: impl Read + Send,
    sink: &mut impl Sink,
) -> Result<Summary, CaptureError> {
    let (live, places, swept, summary) = Default::default();
    let mut streams = Streams { sink, live, places, swept, summary };
    let (mut packets, mut datagrams, mut unknown_link, mut snap_length) = (0, 0, None, None);
    let whole = file::for_each_packet(source, |packet| {
        packets += 1;
        match Datagram::of(&packet) {
            Err(UnknownLink) => unknown_link = Some(packet.link.0),
            Ok(None) => {}
            Ok(Some(datagram)) => {
                datagrams += 1;
                if datagram.cut > 0 && datagram.payload.len() < RtpPacket::MAX_HEADER {
                    snap_length = Some(packet.data.len());
                }
                streams.take(datagram)?;
            }
        }
        Ok(())
    })?;
    streams.end_where(|_| true)?;
    match (streams.summary.streams.is_empty(), unknown_link, snap_length) {
        (false, ..) => Ok(Summary { cut_short: !whole, ..streams.summary }),
        (_, Some(link), _) if datagrams == 0 => Err(CaptureError::LinkType(link)),
        (_, _, Some(len)) => Err(CaptureError::SnapLength(len)),
        _ => Err(CaptureError::NoCast { packets, datagrams }),
    }
}

impl<S: Sink> Streams<'_, S> {
    fn take(&mut self, datagram: Datagram<'_>) -> io::Result<()> {
        let now = datagram.at;
        if now.nanos_since(self.swept).unsigned_abs() >= SWEEP.as_nanos() as u64 {
            self.swept = now;
            self.end_where(|stream| (now - stream.heard).max(stream.heard - now) > SILENCE)?;
            (0..self.live.len()).try_for_each(|place| self.hand_on(place, now))?;
        }
        if rtcp::is_rtcp(datagram.payload) {
            return self.take_rtcp(&datagram);
        }
        let Ok(first) = RtpPacket::parse(datagram.payload) else { return Ok(()) };
        let key = (datagram.from, first.ssrc);
        let Some(place) = self.place_of(key, datagram.to, now)? else { return Ok(()) };
        let stream = &mut self.live[place].0;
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
        self.hand_on(place, now)
    }

    fn take_rtcp(&mut self, datagram: &Datagram<'_>) -> io::Result<()> {
        let (now, bytes) = (datagram.at, datagram.rtcp());
        let mut sender = None;
        for packet in rtcp::parse(&bytes).map_while(Result::ok) {
            match packet {
                Packet::SenderReport(report) => {
                    if let Some(place) =
                        self.place_of((datagram.from, report.sender), datagram.to, now)?
                    {
                        self.live[place].0.on_sender_rtcp(now, &bytes);
                    }
                    return Ok(());
                }
                Packet::ReceiverReport(report) => sender = report.block.map(|block| block.sender),
                Packet::Feedback(feedback) => {
                    sender = Some(feedback.sender);
                    // Only Cast sends this, whatever its packets looked like.
                    if self.places.get(&(datagram.to, feedback.sender)) == Some(&None) {
                        self.places.remove(&(datagram.to, feedback.sender));
                    }
                    break;
                }
                _ => {}
            }
        }
        if let Some(&Some(place)) = sender.and_then(|ssrc| self.places.get(&(datagram.to, ssrc))) {
            self.live[place].0.on_receiver_rtcp(now, &bytes, datagram.cut > 0);
        }
        Ok(())
    }

    fn place_of(&mut self, key: Key, to: SocketAddr, now: Timestamp) -> io::Result<Option<usize>> {
        if let Some(&place) = self.places.get(&key) {
            return Ok(place);
        }
        if self.live.len() == MAX_STREAMS {
            let doubtful = self.live.iter().map(|(it, _)| it).find(|it| !it.is_cast()).map(key_of);
            let Some(doubtful) = doubtful else {
                self.summary.crowded = true;
                return Ok(None);
            };
            self.end_where(|stream| key_of(stream) == doubtful)?;
        }
        let stream = Stream::new(key.1, (key.0, to), now, self.sink.wants_payload(key.1));
        self.live.push((stream, S::State::default()));
        Ok(*self.places.entry(key).or_insert(Some(self.live.len() - 1)))
    }

    fn hand_on(&mut self, place: usize, now: Timestamp) -> io::Result<()> {
        let (stream, state) = &mut self.live[place];
        while let Some(frame) = stream.next_finished(now) {
            if stream.is_cast() {
                self.sink.frame(state, stream, frame)?;
            }
        }
        Ok(())
    }

    fn end_where(&mut self, is_over: impl Fn(&Stream) -> bool) -> io::Result<()> {
        let mut place = 0;
        while let Some((stream, _)) = self.live.get(place) {
            if !is_over(stream) {
                self.places.insert(key_of(stream), Some(place));
                place += 1;
                continue;
            }
            self.places.remove(&key_of(stream));
            if stream.is_cast() {
                self.hand_on(place, Timestamp::MAX)?;
            }
            let (stream, state) = self.live.remove(place);
            if stream.is_cast() && stream.summary.frames > 0 {
                self.sink.end(state, &stream);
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
