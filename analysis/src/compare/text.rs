use std::fmt;

use super::{Change, Comparison, Verdict};
use crate::report::ProblemKind;
use crate::terminal::{write_figures, write_prose};
use crate::units::counted;

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for changes in self.changes.chunk_by(|a, b| a.stream == b.stream) {
            let header = [&*changes[0].stream, "before", "after", "change", "limit", ""];
            write_figures(f, &header, &changes.iter().map(Change::row).collect::<Vec<_>>())?;
            writeln!(f)?;
        }
        let regressed = self.changes.iter().filter(|change| change.regressed);
        match self.verdict {
            Verdict::Pass => writeln!(f, "No regression."),
            Verdict::Regression => {
                writeln!(f, "{}:", counted(regressed.clone().count() as u64, "regression"))?;
                write_prose(f, regressed.map(|change| [change.sentence()]))
            }
            Verdict::Failure => {
                writeln!(f, "These two cannot be compared:")?;
                write_prose(f, self.problems.iter().map(|problem| [problem]))
            }
        }
    }
}

impl Change {
    /// The figure's name for people, what to multiply it by, and the unit that it then has.
    fn reading(&self) -> (String, f64, &'static str) {
        match self.figure.strip_suffix("_share") {
            Some(name) => (name.replace('_', " "), 100.0, "%"),
            None if self.figure == "first_frame_s" => ("first frame".into(), 1.0, " s"),
            None if let Some(kind) = self.figure.strip_prefix("problems.") => {
                let unit = if kind == ProblemKind::DeclinedStream.name() { "" } else { " s" };
                (kind.replace('_', " "), 1.0, unit)
            }
            None => {
                let name = self.figure.replacen("slack_ms", "slack", 1);
                let name = name.strip_prefix("stages_ms.").unwrap_or(&name);
                let name = name.replacen("latency_ms.", "latency: ", 1);
                let (name, statistic) = name.rsplit_once('.').unwrap_or((&name, ""));
                (format!("{name} {statistic}"), 1.0, " ms")
            }
        }
    }

    fn row(&self) -> Vec<String> {
        let (name, scale, unit) = self.reading();
        let cell = |value: f64| format!("{:.2}{unit}", value * scale);
        let change = format!("{:+.2}", (self.after - self.before) * scale);
        let verdict = if self.regressed { "WORSE" } else { "" };
        let limit = self.limit.map(cell).unwrap_or_default();
        vec![name, cell(self.before), cell(self.after), change, limit, verdict.into()]
    }

    fn sentence(&self) -> String {
        let row = self.row();
        format!("{}: {} went from {} to {}, past {}.", self.stream, row[0], row[1], row[2], row[4])
    }
}
