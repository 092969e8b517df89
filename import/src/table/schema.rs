//! Which columns are steps and stages. Their names propose, and their values must bear it out.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use tracing_flow::{Fact, Role, Step, Timestamp};

use super::columns::{Content, is_time_name, stage_edge};
use super::{Fault, Table};

/// No frame takes an hour, so a time this far from the rest of its row is on another clock.
pub(super) const OTHER_CLOCK: i64 = 3_600_000_000_000;

/// A column's pace is judged on its first rows, if it has the least of these.
const SAMPLE_ROWS: RangeInclusive<usize> = 4..=1024;

/// Fewer rows cannot show that a column does not advance.
const MIN_TREND: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Schema {
    /// For each of the table's columns, the one that stands for it, unless it is left out. Files
    /// may give one time in different units.
    pub(super) slots: Vec<Option<usize>>,
    pub(super) steps: Vec<(usize, Step)>,
    /// Each with its name and role, and the columns of its begin and end.
    pub(super) stages: Vec<(String, Role, [usize; 2])>,
    pub(super) facts: Vec<(usize, Fact)>,
    pub(super) input: Option<usize>,
    pub(super) capture: Option<usize>,
    pub(super) played_out: Option<usize>,
    pub(super) dropped: Option<usize>,
    /// The earliest time, if that is negative.
    origin: i64,
}

/// The reference column's values, each with a column's own in the same row.
#[derive(Clone, Default)]
struct Pace(Vec<(i64, i64)>);

impl Pace {
    fn add(&mut self, reference: i64, value: i64) {
        if self.0.len() < *SAMPLE_ROWS.end() {
            self.0.push((reference, value));
        }
    }

    /// How the column differs from a time on the reference's clock, if it does. A few wrong values
    /// do not count here, so that their own lines are named later.
    fn mismatch(&mut self) -> Option<String> {
        self.0.sort_unstable();
        let seconds = |from: i64, to: i64| (to as f64 - from as f64) / 1e9;
        let halves = self.0.iter().zip(&self.0[self.0.len() / 2..]).filter(|(a, b)| a.0 < b.0);
        let mut moves: Vec<_> =
            halves.map(|(a, b)| (seconds(a.1, b.1), seconds(a.0, b.0))).collect();
        moves.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        if let Some((own, elapsed)) = moves.get(moves.len() / 2)
            && SAMPLE_ROWS.contains(&self.0.len())
            && !(0.2..100.0).contains(&(own / elapsed))
        {
            return Some(format!("it moves by {own:.3} s in {elapsed:.3} s"));
        }
        let nearest = self.0.iter().map(|it| it.0.abs_diff(it.1)).min()?;
        (nearest > OTHER_CLOCK as u64)
            .then(|| format!("the two are {} s apart", nearest / 1_000_000_000))
    }
}

impl Schema {
    pub(super) fn of(table: &mut Table) -> Result<Self, Fault> {
        let times = find_times(table)?;
        let columns = &table.columns;
        let first_named = |name: &str| times.iter().copied().find(|&it| columns[it].name == name);
        let slot =
            |index: usize| times.contains(&index).then(|| first_named(&columns[index].name))?;
        let mut schema = Self { slots: (0..columns.len()).map(slot).collect(), ..Self::default() };
        [schema.input, schema.capture, schema.played_out, schema.dropped] =
            ["input", "capture", "played_out", "dropped"].map(first_named);
        let edge = |stage, is_end| {
            times.iter().copied().find(|&it| stage_edge(&columns[it].name) == Some((stage, is_end)))
        };
        for &index in times.iter().filter(|&&it| slot(it) == Some(it)) {
            let custom = |name: &str| Step::custom_as(name, Role::of_name(name));
            let step = match (&*columns[index].name, stage_edge(&columns[index].name)) {
                ("input", _) => Step::Input,
                ("capture", _) => Step::Capture,
                ("played_out", _) => Step::PlayedOut,
                ("dropped", _) => Step::Dropped,
                (name, None) => custom(name),
                (_, Some((stage, true))) if edge(stage, false).is_some() => continue,
                (_, Some((stage, true))) => custom(stage),
                (_, Some((stage, false))) => {
                    let end = edge(stage, true);
                    schema
                        .stages
                        .extend(end.map(|end| (stage.into(), Role::of_name(stage), [index, end])));
                    match (stage, end) {
                        ("capture", _) if schema.capture.is_none() => {
                            schema.capture = Some(index);
                            Step::Capture
                        }
                        (_, Some(_)) => continue,
                        (_, None) => custom(&format!("{stage}_wait")),
                    }
                }
            };
            schema.steps.push((index, step));
        }
        for (index, column) in columns.iter().enumerate() {
            if let Content::Fact(fact) = column.content {
                schema.facts.push((index, fact));
                schema.slots[index] = Some(index);
            }
        }
        schema.origin = times
            .iter()
            .filter_map(|&it| table.rows.range(it))
            .fold(0, |least, it| least.min(it.0));
        Ok(schema)
    }

    /// A value of the table as a time in a trace, which has no negative ones.
    pub(super) fn time(&self, nanos: i64) -> Timestamp {
        Timestamp::from_nanos(nanos.saturating_sub(self.origin))
    }

    /// Whether `column` is a time of the frame's own passage.
    pub(super) fn is_passage(&self, column: usize) -> bool {
        Some(column) != self.input && self.facts.iter().all(|fact| fact.0 != column)
    }
}

/// Whether values, each with its stream and frame number, advance from frame to frame as moments do.
/// Rows with no numbers may be in any order, and then a column's name is trusted if it `is_time`.
fn advances(mut sample: Vec<(u16, Option<u64>, i64)>, is_time: bool) -> bool {
    let has_trend = |sample: &[(u16, Option<u64>, i64)]| {
        let pairs = || sample.array_windows().filter(|[a, b]| a.0 == b.0);
        let [rises, falls] = [Ordering::Less, Ordering::Greater]
            .map(|order| pairs().filter(|[a, b]| a.2.cmp(&b.2) == order).count());
        pairs().count() < MIN_TREND || rises.max(falls) > 3 * rises.min(falls) + pairs().count() / 8
    };
    sample.sort_by_key(|it| it.0);
    let (in_row_order, is_numbered) = (has_trend(&sample), sample.iter().all(|it| it.1.is_some()));
    sample.sort_by_key(|it| (it.0, it.1));
    sample.dedup_by_key(|it| (it.0, it.1));
    in_row_order || if is_numbered { has_trend(&sample) } else { is_time }
}

/// The columns that hold moments on the table's clock. A note names those that are left out.
fn find_times(table: &mut Table) -> Result<Vec<usize>, Fault> {
    let columns = &table.columns;
    let ranges: Vec<_> = (0..columns.len()).map(|column| table.rows.range(column)).collect();
    let is_time = |&index: &usize| {
        matches!(columns[index].content, Content::Time(_)) && ranges[index].is_some()
    };
    let candidates: Vec<_> = (0..columns.len()).filter(is_time).collect();
    let standing = |&index: &usize| {
        let (name, span) = (
            &columns[index].name,
            ranges[index].map(|(least, most): (i64, i64)| most.abs_diff(least)),
        );
        (name == "capture", is_time_name(name), span)
    };
    let reference = candidates.iter().copied().max_by_key(standing).ok_or(Fault::NoTimes)?;
    let (mut paces, mut sample) = (vec![Pace::default(); columns.len()], Vec::new());
    // It stops once every column has its sample.
    _ = table.rows.try_for_each(|_, row| {
        if let Some(&(_, at)) = row.cells.iter().find(|cell| cell.0 == reference) {
            row.cells.iter().for_each(|&(column, value)| paces[column].add(at, value));
            if sample.len() < *SAMPLE_ROWS.end() {
                sample.push((row.stream, row.frame.and_then(Result::ok), at));
            }
        }
        candidates.iter().any(|&it| paces[it].0.len() < *SAMPLE_ROWS.end()).then_some(()).ok_or(())
    });
    if !advances(sample, is_time_name(&columns[reference].name)) {
        return Err(Fault::Durations { column: columns[reference].header.clone() });
    }
    let (mut times, mut left_out) = (Vec::new(), Vec::new());
    for (index, column) in columns.iter().enumerate().filter(|(_, it)| !it.name.is_empty()) {
        // One that shares no row with the reference must at least share its hours.
        let apart = ranges[index]
            .zip(ranges[reference])
            .map(|(own, other)| own.0.saturating_sub(other.1).max(other.0.saturating_sub(own.1)));
        let is_other_unit = column.name == columns[reference].name;
        let apart = apart
            .filter(|&it| it > OTHER_CLOCK && !is_other_unit)
            .map(|it| format!("the two are {} s apart", it / 1_000_000_000));
        match (column.content, paces[index].mismatch().or(apart)) {
            (Content::Time(_), _) if ranges[index].is_none() => {}
            (Content::Time(_), None) => times.push(index),
            (Content::Time(_), Some(how)) if is_time_name(&column.name) => {
                let (column, reference) =
                    (column.header.clone(), columns[reference].header.clone());
                return Err(Fault::OtherClock { column, reference, how });
            }
            (Content::Time(_) | Content::Ignored, _) => {
                left_out.push(format!("`{}`", column.header))
            }
            _ => {}
        }
    }
    if !left_out.is_empty() {
        let (left_out, reference) = (left_out.join(", "), &columns[reference].header);
        table.summary.notes.push(format!(
            "Left out, as not moments in a known unit on the clock of `{reference}`: {left_out}."
        ));
    }
    Ok(times)
}
