//! PresentMon's CSV, whose rows give one moment and durations from it.
//!
//! Version 1 counts from the call to `Present()`. Version 2.0 counts from when the CPU began the
//! frame, which is when the previous call returned. From 2.3.1 it has both, and each in part.

use csv::ByteRecord;
use rustc_hash::FxHashMap;

use super::columns::fault;
use super::csv::cells;
use super::number::{self, BadNumber, Separator, is_missing};
use super::{Fault, Table};

const COLUMNS: [&str; 9] = [
    "input_ns",
    "capture_ns",
    "cpu_begin_ns",
    "cpu_end_ns",
    "cpu_wait_begin_ns",
    "cpu_wait_end_ns",
    "gpu_begin_ns",
    "gpu_end_ns",
    "played_out_ns",
];

/// Whether a header with this cell is PresentMon's.
pub(super) fn is_signature(cell: &str) -> bool {
    cell.trim().eq_ignore_ascii_case("SwapChainAddress")
}

/// A column of moments. Its name does not give its unit: `TimeInSeconds` has held milliseconds,
/// and a performance counter has a frequency of its own. The durations beside it do.
#[derive(Clone, Copy)]
struct Clock {
    column: usize,
    /// In billionths of its unit, as are its readings.
    origin: i128,
    nanos_per_unit: f64,
}

pub(super) struct PresentMon {
    header: Vec<String>,
    separator: Separator,
    /// The table's index for each of [`COLUMNS`].
    columns: Vec<usize>,
    fields: Fields,
    clock: Clock,
    /// By stream, how long its latest call to `Present()` took.
    in_present: FxHashMap<u16, i64>,
}

/// Where each metric is, under whichever name this version has for it.
struct Fields {
    chain: [Option<usize>; 3],
    present: Option<usize>,
    start: Option<usize>,
    between_presents: Option<usize>,
    cpu_busy: Option<usize>,
    cpu_wait: Option<usize>,
    gpu_latency: Option<usize>,
    gpu_busy: Option<usize>,
    gpu_wait: Option<usize>,
    until_render_start: Option<usize>,
    until_render_complete: Option<usize>,
    until_displayed: Option<usize>,
    display_latency: Option<usize>,
    dropped: Option<usize>,
    since_input: Option<usize>,
    input_to_photon: [Option<usize>; 2],
}

impl Fields {
    fn find(header: &[String]) -> Self {
        let plain: Vec<_> = header.iter().map(|it| it.to_lowercase()).collect();
        let find =
            |name: &str| plain.iter().position(|it| it.strip_prefix("ms").unwrap_or(it) == name);
        let starting = |prefix: &str| plain.iter().position(|it| it.starts_with(prefix));
        Self {
            chain: ["application", "processid", "swapchainaddress"].map(find),
            present: starting("timein"),
            start: starting("cpustart"),
            between_presents: find("betweenpresents"),
            cpu_busy: find("cpubusy"),
            cpu_wait: find("cpuwait").or(find("inpresentapi")),
            gpu_latency: find("gpulatency"),
            gpu_busy: find("gpubusy"),
            gpu_wait: find("gpuwait"),
            until_render_start: find("untilrenderstart"),
            until_render_complete: find("untilrendercomplete").or(find("renderpresentlatency")),
            until_displayed: find("untildisplayed"),
            display_latency: find("displaylatency"),
            dropped: find("dropped"),
            since_input: find("sinceinput"),
            input_to_photon: ["allinputtophotonlatency", "clicktophotonlatency"].map(find),
        }
    }
}

impl PresentMon {
    pub(super) fn new(
        table: &mut Table,
        header: &ByteRecord,
        sample: &[ByteRecord],
        separator: Separator,
    ) -> Result<Self, Fault> {
        let header: Vec<_> = cells(header).map(|cell| cell.trim().to_owned()).collect();
        let mut fields = Fields::find(&header);
        fields.present = fields.present.filter(|_| fields.between_presents.is_some());
        let column = fields.present.or(fields.start.filter(|_| fields.cpu_busy.is_some()));
        let column = column.ok_or(Fault::PresentMon(
            "a time: `TimeInSeconds` with `MsBetweenPresents`, or `CPUStartTime` with `CPUBusy`",
        ))?;
        let columns = COLUMNS.iter().map(|name| table.column(name)).collect::<Result<_, _>>()?;
        let clock = Clock { column, origin: 0, nanos_per_unit: 1.0 };
        let mut this =
            Self { header, separator, columns, fields, clock, in_present: FxHashMap::default() };
        let nanos_per_unit =
            this.calibrate(sample).ok_or(Fault::PresentMon("two frames of one swap chain"))?;
        // Only a whole power of ten is exact enough to count from zero.
        let is_exact = nanos_per_unit.log10().fract() == 0.0;
        let first = sample.iter().find_map(|row| this.reading(row).ok());
        this.clock =
            Clock { column, origin: first.filter(|_| !is_exact).unwrap_or(0), nanos_per_unit };
        Ok(this)
    }

    /// Compares the clock's readings in successive rows with the interval that they state.
    fn calibrate(&self, sample: &[ByteRecord]) -> Option<f64> {
        let (mut previous, mut pairs) = (FxHashMap::default(), Vec::new());
        for row in sample {
            let span = |field| self.span(row, field).ok().flatten();
            let Ok(reading) = self.reading(row) else { continue };
            let frame_time =
                span(self.fields.cpu_busy).zip(span(self.fields.cpu_wait)).map(|(a, b)| a + b);
            if let Some((before, took)) = previous.insert(self.chain(row), (reading, frame_time)) {
                let nanos = if self.fields.present.is_some() {
                    span(self.fields.between_presents)
                } else {
                    took
                };
                let units = (reading - before) as f64 / 1e9;
                pairs
                    .extend(nanos.filter(|&it| it > 0 && units > 0.0).map(|it| (it as f64, units)));
            }
        }
        pairs.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        // The middle half leaves out the pairs that had a row removed between them.
        let middle = &pairs[pairs.len() / 4..pairs.len() - pairs.len() / 4];
        let (nanos, units) = middle.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let (measured, round) = (nanos / units, 10f64.powf((nanos / units).log10().round()));
        (units > 0.0).then_some(if (measured / round - 1.0).abs() < 0.01 {
            round
        } else {
            measured
        })
    }

    fn text(row: &ByteRecord, field: Option<usize>) -> &str {
        field.and_then(|it| str::from_utf8(row.get(it)?).ok()).unwrap_or("").trim()
    }

    fn chain(&self, row: &ByteRecord) -> String {
        self.fields.chain.map(|field| Self::text(row, field)).join(" ")
    }

    /// The clock's column, in billionths of its unit.
    fn reading(&self, row: &ByteRecord) -> Result<i128, Fault> {
        let text = Self::text(row, Some(self.clock.column));
        let at_scale = |scale| {
            number::scaled(text, scale, self.separator)
                .map(|it| i128::from(it) * 10i128.pow(9 - scale as u32))
        };
        let read = match at_scale(9) {
            Err(BadNumber::OutOfRange) => at_scale(4).or_else(|_| at_scale(0)),
            Err(bad) => number::date_time(text).map(i128::from).ok_or(bad),
            read => read,
        };
        read.map_err(|bad| fault(bad, &self.header[self.clock.column], text))
    }

    /// A duration in nanoseconds. Zero stays zero, though old versions also write it for "none".
    fn span(&self, row: &ByteRecord, field: Option<usize>) -> Result<Option<i64>, Fault> {
        let text = Self::text(row, field);
        let Some(field) = field.filter(|_| !is_missing(text)) else { return Ok(None) };
        let nanos = number::scaled(text, 6, self.separator);
        let nanos = nanos
            .and_then(|it| if it.abs() < 1 << 56 { Ok(it) } else { Err(BadNumber::OutOfRange) });
        nanos.map(Some).map_err(|bad| fault(bad, &self.header[field], text))
    }

    pub(super) fn add(
        &mut self,
        table: &mut Table,
        line: u64,
        row: &ByteRecord,
    ) -> Result<(), Fault> {
        table.row.begin(line);
        if row.as_slice().trim_ascii().is_empty() {
            return Ok(());
        } else if row.len() < self.header.len() {
            return Err(Fault::PresentMon("the end of this row"));
        }
        let Fields { chain: [application, ..], .. } = self.fields;
        let stream = table.stream(&self.chain(row), Self::text(row, application))?;
        let (times, in_present) = self.times(row, self.in_present.get(&stream).copied())?;
        self.in_present.insert(stream, in_present);
        table.row.stream = stream;
        let cells = self.columns.iter().zip(times).filter_map(|(&column, at)| Some((column, at?)));
        table.row.cells.extend(cells);
        table.rows.push(&table.row)
    }

    /// The row's times in the order of [`COLUMNS`], and how long its call to `Present()` took.
    fn times(
        &self,
        row: &ByteRecord,
        previous_call: Option<i64>,
    ) -> Result<([Option<i64>; 9], i64), Fault> {
        let Self { fields, clock, .. } = self;
        let span = |field| self.span(row, field);
        let positive = |field| Ok::<_, Fault>(span(field)?.filter(|&it| it > 0));
        let units = self.reading(row)? - clock.origin;
        let whole = (units / 1_000_000_000) as f64 * clock.nanos_per_unit;
        let at = (whole as i64).clamp(-1 << 61, 1 << 61)
            + ((units % 1_000_000_000) as f64 / 1e9 * clock.nanos_per_unit)
                .round()
                .clamp(-1e15, 1e15) as i64;
        let cpu = match span(fields.cpu_busy)? {
            Some(busy) => busy,
            None => span(fields.between_presents)?.unwrap_or(0) - previous_call.unwrap_or(0),
        };
        let cpu = cpu.max(0);
        let (start, present) =
            if fields.present.is_some() { (at - cpu, at) } else { (at, at + cpu) };
        let call = span(fields.cpu_wait)?.unwrap_or(0).max(0);

        let displayed = positive(fields.until_displayed)?.map(|it| present + it);
        let displayed = displayed.or(positive(fields.display_latency)?.map(|it| start + it));
        let displayed = displayed.filter(|_| Self::text(row, fields.dropped) != "1");
        let gpu = match (span(fields.gpu_latency)?, positive(fields.gpu_busy)?) {
            (Some(latency), Some(busy)) => Some((
                start + latency,
                start + latency + busy + span(fields.gpu_wait)?.unwrap_or(0),
            )),
            _ => {
                let began = present + span(fields.until_render_start)?.unwrap_or(0);
                span(fields.until_render_complete)?.map(|it| (began, present + it))
            }
        };
        // The GPU may have begun while the previous frame was still being presented.
        let gpu =
            gpu.map(|(begin, end)| (begin.max(start), end)).filter(|(begin, end)| begin < end);
        let to_photon =
            positive(fields.input_to_photon[0])?.or(positive(fields.input_to_photon[1])?);
        let input = displayed.zip(to_photon).map(|(at, latency)| at - latency);
        let input = input.or(positive(fields.since_input)?.map(|it| present - it));

        // `Present()` may return after its frame is on screen, which then did not wait for it.
        let shown_by = |at: i64| Some(displayed.map_or(at, |displayed| at.min(displayed)));
        let [gpu_begin, gpu_end] = [gpu.map(|it| it.0), gpu.map(|it| it.1)].map(|at| shown_by(at?));
        let (start, returned, present) = (Some(start), shown_by(present + call), shown_by(present));
        Ok(([input, start, start, present, present, returned, gpu_begin, gpu_end, displayed], call))
    }
}
