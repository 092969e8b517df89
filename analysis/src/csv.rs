use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use tracing_flow::{Fact, Repair, Step};

use crate::FrameRecord;
use crate::stream::breakdown::{LATENCIES, amount, latencies, retransmitted};
use crate::units::millis;

const LEADING: [&str; 7] =
    ["stream", "kind", "frame", "at_s", "trace_ns", "outcome", "drop_reason"];
const FACTS: [Fact; 4] = [Fact::KeyFrame, Fact::Bytes, Fact::Packets, Fact::Parity];
const TRAILING: [&str; 5] = ["retransmitted", "recovered", "frames_delay_ms", "cause", "evidence"];

/// Writes a row for each frame. A cell is empty where nothing was measured.
#[derive(Debug)]
pub struct CsvWriter<W: Write> {
    out: csv::Writer<W>,
    cell: String,
}

/// The summary latencies that are not a stage as well, by their places.
fn summaries() -> impl Iterator<Item = usize> {
    (0..LATENCIES.len()).filter(|place| LATENCIES[*place].0 != "sender_blocking")
}

impl<W: Write> CsvWriter<W> {
    /// Writes the header.
    pub fn new(out: W) -> io::Result<Self> {
        let mut out = csv::Writer::from_writer(out);
        let stages = Step::BUILT_IN.iter().filter_map(Step::stage).chain(["other_stages"]);
        let times = summaries().map(|place| LATENCIES[place].0).chain(stages);
        let header =
            LEADING.map(String::from).into_iter().chain(times.map(|it| format!("{it}_ms")));
        let trailing = FACTS.map(Fact::name).into_iter().chain(TRAILING).map(String::from);
        out.write_record(header.chain(trailing)).map_err(io_error)?;
        Ok(Self { out, cell: String::new() })
    }

    /// Writes a frame's row.
    pub fn write(&mut self, record: &FrameRecord) -> io::Result<()> {
        let frame = &record.timeline;
        self.text(Some(&record.stream))?;
        self.text(Some(record.kind.name()))?;
        self.number(frame.frame)?;
        self.number(Some(record.at_s))?;
        self.number(Some(record.trace_ns))?;
        self.text(Some(frame.outcome.name()))?;
        self.text(frame.drop_reason.map(|reason| reason.name()))?;

        let latencies = latencies(frame);
        summaries().try_for_each(|place| self.number(latencies[place]))?;
        let (mut built_in, mut others) = ([None; Step::BUILT_IN.len()], Vec::new());
        for stage in frame.stages() {
            match stage.step.rank() {
                Some(rank) => *built_in[rank].get_or_insert(0.0) += millis(stage.duration),
                None => others.push(format!("{}={}", stage.name, millis(stage.duration))),
            }
        }
        let mut stages = Step::BUILT_IN.iter().zip(built_in).filter(|it| it.0.stage().is_some());
        stages.try_for_each(|(_, millis)| self.number(millis))?;
        self.text(Some(&others.join(";")))?;

        FACTS.iter().try_for_each(|fact| self.number(amount(frame, *fact)))?;
        self.number(amount(frame, Fact::Packets).map(|_| retransmitted(frame)))?;
        self.number(frame.at(Step::Complete).map(|_| frame.repaired(Repair::Recovered)))?;
        self.number(record.frames_delay.map(millis))?;
        self.text(record.cause.as_deref())?;
        self.text(record.evidence.as_deref())?;
        self.out.write_record(None::<&str>).map_err(io_error)
    }

    /// Writes what is still buffered.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn number(&mut self, number: Option<impl Display>) -> io::Result<()> {
        self.cell.clear();
        number.iter().try_for_each(|it| write!(self.cell, "{it}")).map_err(io::Error::other)?;
        self.out.write_field(&self.cell).map_err(io_error)
    }

    /// A spreadsheet takes a cell that begins with an apostrophe for text, and not for a formula.
    fn text(&mut self, text: Option<&str>) -> io::Result<()> {
        let text = text.unwrap_or_default();
        let formula =
            text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        match formula {
            true => self.out.write_field(format!("'{text}")),
            false => self.out.write_field(text),
        }
        .map_err(io_error)
    }
}

/// `csv`'s own conversion hides the kind, by which callers tell a closed pipe from a full disk.
fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}
