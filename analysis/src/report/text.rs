use std::fmt;

use super::{Report, StreamReport};
use crate::terminal::{write_figures, write_prose};
use crate::units::printable;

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
        stream.pacing_table(),
        stream.scene_table(),
        stream.cause_table(),
    ];
    for table in tables.iter().flatten() {
        write_figures(f, &table.header, &table.rows)?;
        writeln!(f)?;
    }
    write_prose(f, stream.lines().into_iter().map(|(label, line)| [label.into(), line]))?;
    writeln!(f)
}
