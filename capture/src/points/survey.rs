//! The first reading of several captures: which follow each other, and which saw the same traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use castflow_wire::{NtpTime, Ssrc};
use tracing_flow::{Side, Timestamp};

use crate::datagram::Datagram;
use crate::packets::Decoder;
use crate::{CaptureError, MAX_STREAMS, file};

/// The reports of one SSRC in a file.
struct Reports {
    side: Side,
    first: NtpTime,
    last: NtpTime,
    /// The least by which the capture's time of one exceeds the time in it.
    lag: i64,
}

/// What one file holds.
pub(super) struct Survey {
    pub(super) path: PathBuf,
    /// Whether it has no bytes, as tcpdump leaves a file until its first buffer is full.
    pub(super) is_empty: bool,
    /// The times of its first packet and its last.
    during: Option<(Timestamp, Timestamp)>,
    reports: BTreeMap<Ssrc, Reports>,
    /// Every sender report, sorted. Files that have the same ones saw the same stream.
    sender_reports: Vec<(Ssrc, u64)>,
}

impl Survey {
    pub(super) fn of(path: &Path) -> Result<Self, CaptureError> {
        let (mut reports, mut sender_reports) = (BTreeMap::<_, Reports>::new(), Vec::new());
        let mut each = |datagram: Datagram<'_>| {
            let has_room = reports.len() < 16 * MAX_STREAMS;
            let is_kept = |author| has_room || reports.contains_key(&author);
            let Some(report) = datagram.report().filter(|it| is_kept(it.author)) else {
                return Ok(());
            };
            let (side, time) = (report.side, report.time);
            let lag = datagram.at.nanos().saturating_sub(time.nanos());
            let first = Reports { side, first: time, last: time, lag };
            let known = reports.entry(report.author).or_insert(first);
            (known.last, known.lag) = (time, known.lag.min(lag));
            sender_reports.extend((side == Side::Sender).then_some((report.author, time.0)));
            Ok(())
        };
        let (mut decoder, mut during) = (Decoder::default(), None);
        let is_empty = path.metadata()?.len() == 0;
        if !is_empty {
            file::for_each_packet(file::open(path)?, |packet| {
                during.get_or_insert((packet.at, packet.at)).1 = packet.at;
                decoder.take(&packet, &mut each)
            })?;
        }
        sender_reports.sort_unstable();
        sender_reports.dedup();
        Ok(Self { path: path.into(), is_empty, during, reports, sender_reports })
    }

    /// The reports of each SSRC that both files have, this one's first.
    fn common<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Reports, &'a Reports)> {
        self.reports.iter().filter_map(|(ssrc, own)| Some((own, other.reports.get(ssrc)?)))
    }

    /// Whether it ends before `other` begins. The ends' clocks are trusted over the capture's,
    /// which may have been set back.
    fn precedes(&self, other: &Self) -> bool {
        let mut common = self.common(other).peekable();
        match (common.peek(), self.during, other.during) {
            (Some(_), ..) => common.all(|(own, later)| later.first.nanos_since(own.last) >= 0),
            (None, Some((_, end)), Some((begin, _))) => end <= begin.shifted(1_000_000),
            (None, own, _) => own.is_none(),
        }
    }

    /// The streams of which both files have the same sender reports. One alone may be a packet
    /// that was seen on two interfaces, with the rotation in between.
    fn shared(&self, other: &Self) -> impl Iterator<Item = Ssrc> {
        let same =
            self.sender_reports.iter().filter(|it| other.sender_reports.binary_search(it).is_ok());
        let same: Vec<_> = same.map(|(ssrc, _)| *ssrc).collect();
        let runs: Vec<_> =
            same.chunk_by(|a, b| a == b).filter(|run| run.len() > 1).map(|run| run[0]).collect();
        runs.into_iter()
    }

    /// How unlike the two files' lags are, which differ with the clock and the place.
    fn distance(&self, other: &Self) -> u64 {
        self.common(other).map(|(own, other)| own.lag.abs_diff(other.lag)).max().unwrap_or(u64::MAX)
    }
}

/// The files that one point of capture wrote, in order.
pub(super) struct Point(pub(super) Vec<Survey>);

impl Point {
    /// Groups `files` by point. The result does not depend on their order.
    pub(super) fn group(mut files: Vec<Survey>) -> Vec<Self> {
        files.sort_by(|a, b| (a.during, &a.path).cmp(&(b.during, &b.path)));
        let mut points: Vec<Self> = Vec::new();
        for file in files {
            let fits = |point: &&mut Self| {
                point.0.iter().all(|it| it.precedes(&file) || file.precedes(it))
            };
            let distance = |point: &&mut Self| point.0.iter().map(|it| it.distance(&file)).min();
            match points.iter_mut().filter(fits).min_by_key(distance) {
                Some(Self(files)) => {
                    let place = files.iter().rposition(|it| it.precedes(&file));
                    files.insert(place.map_or(0, |place| place + 1), file);
                }
                None => points.push(Self(vec![file])),
            }
        }
        // The first point's clock is kept, and the one nearest the receiver has the playouts.
        for next in 1..points.len() {
            if let Some(place) = (0..next).find(|&it| points[next].is_downstream_of(&points[it])) {
                points[place..=next].rotate_right(1);
            }
        }
        points
    }

    fn overlapping<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a Survey, &'a Survey)> {
        let pairs = self.0.iter().flat_map(|own| other.0.iter().map(move |other| (own, other)));
        pairs.filter(|(own, other)| !own.precedes(other) && !other.precedes(own))
    }

    /// The streams that both points saw.
    pub(super) fn shared(&self, other: &Self) -> BTreeSet<Ssrc> {
        self.overlapping(other).flat_map(|(own, other)| own.shared(other)).collect()
    }

    /// Towards the receiver, the sender's reports lag more and the receiver's less. The difference
    /// between the two is free of the points' clocks.
    fn is_downstream_of(&self, other: &Self) -> bool {
        let mut same_session =
            self.overlapping(other).filter(|(a, b)| a.shared(b).next().is_some());
        same_session.next().is_some_and(|(own, other)| {
            let extra_lag = |side| {
                let reports = own.common(other).find(|(it, _)| it.side == side);
                reports.map(|(own, other)| own.lag.saturating_sub(other.lag))
            };
            extra_lag(Side::Sender).zip(extra_lag(Side::Receiver)).is_some_and(|(a, b)| a > b)
        })
    }
}
