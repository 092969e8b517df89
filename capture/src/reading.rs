//! Reads what one point of capture saw: packets to datagrams, their times corrected, to streams.

use std::io::Read;

use crate::clock_steps::StepFilter;
use crate::datagram::Datagram;
use crate::packets::Decoder;
use crate::streams::{Sink, Streams};
use crate::{CaptureError, Summary, file};

/// Takes one file, or the files of a rotation in order.
pub(crate) struct Reading<'a, S> {
    decoder: Decoder,
    filter: StepFilter,
    streams: Streams<'a, S>,
    cut_short: bool,
}

impl<'a, S: Sink> Reading<'a, S> {
    pub(crate) fn new(sink: &'a mut S) -> Self {
        let (decoder, filter, cut_short) = Default::default();
        Self { decoder, filter, streams: Streams::new(sink), cut_short }
    }

    pub(crate) fn read(&mut self, source: impl Read + Send) -> Result<(), CaptureError> {
        let mut each = |datagram: Datagram<'_>| match datagram.is_rtp_or_rtcp() {
            true => self.filter.take(datagram, &mut |datagram| self.streams.take(datagram)),
            false => Ok(()),
        };
        let whole = file::for_each_packet(source, |packet| self.decoder.take(&packet, &mut each))?;
        self.cut_short |= !whole;
        Ok(self.decoder.flush(&mut each)?)
    }

    pub(crate) fn finish(mut self) -> Result<Summary, CaptureError> {
        self.filter.flush(&mut |datagram| self.streams.take(datagram))?;
        let summary = self.streams.finish()?;
        if summary.streams.is_empty() {
            return Err(self.decoder.refusal());
        }
        Ok(Summary {
            cut_short: self.cut_short,
            clock_steps: self.filter.steps,
            lacks_later_fragments: self.decoder.lacks_later_fragments(),
            ..summary
        })
    }
}

pub(crate) fn read_one(
    source: impl Read + Send,
    sink: &mut impl Sink,
) -> Result<Summary, CaptureError> {
    let mut reading = Reading::new(sink);
    reading.read(source)?;
    reading.finish()
}
