//! The figures of a recording, as `report.json` holds them.

pub(crate) mod findings;
mod html;
mod playout;
mod stream;
mod tables;
mod text;
mod verdict;

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::playout::{
    Audio, Cause, Delayed, FrameBudget, Pacing, Scene, Second, Smoothness, StageLoad,
};
pub(crate) use self::stream::Charts;
pub use self::stream::{Counter, FrameCounts, StreamReport, Transport, Waterfall};
pub use self::verdict::{Advice, Headroom, Problem, ProblemKind, Target};
use crate::units::counted;

/// The version of `report.json`. Keys may be added within a version, but none changes its meaning.
pub const SCHEMA: u64 = 1;

/// Why a file is not a report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReportError {
    /// It is not JSON, or lacks what every report has.
    #[error("it is not a castflow report")]
    Malformed(#[from] serde_json::Error),
    /// A later release wrote it.
    #[error("its schema is version {found}, and this release reads up to {SCHEMA}: upgrade")]
    NewerSchema {
        /// The report's version.
        found: u64,
    },
}

/// The part of a recording that a report covers, in seconds from its first frame event.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Span {
    /// Where it begins.
    pub from_s: f64,
    /// Where it ends, if before the recording does.
    pub to_s: Option<f64>,
}

/// Everything that is known of a recording. It displays as tables for a terminal.
///
/// What was not measured is `None` or empty, and never zero. Rates are fractions.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of its layout: [`SCHEMA`].
    pub schema: u64,
    /// How many events never reached the recording.
    pub lost_events: u64,
    /// Whether the recording ends early.
    #[serde(default)]
    pub cut_short: bool,
    /// Whether its events were inferred, as from a packet capture, and not measured.
    #[serde(default)]
    pub estimate: bool,
    /// The part that it covers, if not all.
    pub span: Option<Span>,
    /// How many streams it leaves out, for want of room.
    #[serde(default)]
    pub omitted_streams: u64,
    /// What its source has to say of it.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Its streams, video first.
    pub streams: Vec<StreamReport>,
}

impl Report {
    /// The stream of this name.
    pub fn stream(&self, name: &str) -> Option<&StreamReport> {
        self.streams.iter().find(|stream| stream.name == name)
    }

    /// Reads a `report.json` of this release or an earlier one.
    pub fn from_json(json: &[u8]) -> Result<Self, ReportError> {
        #[derive(Deserialize)]
        struct Versioned {
            schema: u64,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        match serde_json::from_slice::<Versioned>(json)?.schema {
            found if found > SCHEMA => Err(ReportError::NewerSchema { found }),
            _ => Ok(serde_json::from_slice(json)?),
        }
    }

    /// The contents of `report.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string") + "\n"
    }

    /// The contents of `report.html`: one page with no script, that makes no request.
    ///
    /// A report that was read from JSON has no charts over time.
    pub fn to_html(&self) -> String {
        html::render(self)
    }

    /// Writes `report.json` and `report.html` into `folder`.
    pub fn save(&self, folder: impl AsRef<Path>) -> io::Result<()> {
        std::fs::write(folder.as_ref().join("report.json"), self.to_json())?;
        std::fs::write(folder.as_ref().join("report.html"), self.to_html())
    }

    /// What a reader must know before trusting the figures.
    fn caveats(&self) -> Vec<String> {
        let Self { lost_events: lost, omitted_streams: omitted, .. } = *self;
        let span = self.span.map(|Span { from_s, to_s }| {
            let end = to_s.map_or("the end".into(), |to_s| format!("{to_s} s"));
            format!("This covers the time from {from_s} s to {end}.")
        });
        let caveats = [
            self.estimate.then(|| "These figures are estimates.".into()),
            self.cut_short
                .then(|| "The recording was cut short. It is reported as far as it goes.".into()),
            (lost > 0).then(|| {
                let lost = counted(lost, "event");
                format!("The recording lost {lost}, so frames may be missing or lack stages.")
            }),
            (omitted > 0)
                .then(|| format!("There was no room for {}.", counted(omitted, "more stream"))),
            self.streams.is_empty().then(|| "No stream was recorded.".into()),
            span,
        ];
        caveats.into_iter().flatten().chain(self.notes.iter().cloned()).collect()
    }
}
