//! Tables for a terminal, in which no name from a trace can steer it.

use std::fmt;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, Width, presets};

use crate::units::printable;

/// Text wraps at this many columns.
const WIDTH: u16 = 100;

fn table<R: IntoIterator<Item: AsRef<str>>>(rows: impl IntoIterator<Item = R>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| printable(cell.as_ref())).collect::<Vec<_>>());
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
    table
}

/// Writes rows that each have a name and then figures.
pub(crate) fn write_figures(
    f: &mut fmt::Formatter<'_>,
    header: &[&str],
    rows: &[Vec<String>],
) -> fmt::Result {
    let cells = rows.iter().map(|row| row.iter().map(String::as_str).collect());
    let mut table = table([header.to_vec()].into_iter().chain(cells));
    for (place, column) in table.column_iter_mut().enumerate() {
        // So that the columns of one table stand under those of the last.
        let least = if place == 0 { 26 } else { 9 };
        column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(least)));
        column.set_cell_alignment(if place == 0 {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    writeln!(f, "{}", table.trim_fmt())
}

/// Writes rows whose last cell is prose, which wraps.
pub(crate) fn write_prose<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    rows: impl IntoIterator<Item = [impl AsRef<str>; N]>,
) -> fmt::Result {
    let mut table = table(rows);
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH);
    for column in table.column_iter_mut().take(N - 1) {
        column.set_constraint(ColumnConstraint::ContentWidth);
    }
    if table.is_empty() { Ok(()) } else { writeln!(f, "{}", table.trim_fmt()) }
}
