use std::fmt;

use super::{Report, StreamReport};
use crate::terminal::{write_figures, write_prose};
use crate::units::printable;

/// How many problems and pieces of advice a stream lists.
const MAX_PROBLEMS: usize = 8;
const MAX_ADVICE: usize = 5;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for stream in &self.streams {
            write_stream(f, stream)?;
        }
        writeln!(f, "Summary")?;
        let caveats = self.caveats().into_iter().map(|caveat| ["note".into(), caveat]);
        let findings = self.streams.iter().map(|it| [it.name.clone(), it.findings.join(" ")]);
        write_prose(f, caveats.chain(findings))
    }
}

fn write_stream(f: &mut fmt::Formatter<'_>, stream: &StreamReport) -> fmt::Result {
    let heading = format!("{}: {}", stream.name, stream.nature());
    writeln!(f, "{}\n", printable(heading.trim_end_matches([':', ' '])))?;
    let tables = [
        stream.latency_table(),
        stream.stage_table(),
        stream.critical_table(),
        stream.pacing_table(),
        stream.scene_table(),
        stream.cause_table(),
    ];
    for table in tables.iter().flatten() {
        write_figures(f, &table.header, &table.rows)?;
        writeln!(f)?;
    }
    write_prose(f, stream.lines().into_iter().map(|(label, line)| [label.into(), line]))?;
    let (problems, advice) = (stream.problem_lines(MAX_PROBLEMS), stream.advice_lines());
    if !problems.is_empty() {
        writeln!(f, "\n  Problems")?;
        write_prose(f, problems)?;
    }
    if !advice.is_empty() {
        writeln!(f, "\n  To take latency off")?;
        write_prose(f, advice.into_iter().take(MAX_ADVICE))?;
    }
    writeln!(f)
}
