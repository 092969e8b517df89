//! Follows what is on screen, and judges each presentation as it ends.

use std::ops::Range;
use std::time::Duration;

use tracing_flow::{
    DropReason, Outcome, Overlay, Side, Step, StreamKey, Timeline, Timestamp, Value,
};

use super::presentation::{OnScreen, Presentation, Resolution};
use super::schedule::Schedule;
use crate::cause::Verdict;
use crate::scope::Scope;
use crate::units::seconds;

/// A presentation, and what is known of it.
#[derive(Debug, Clone)]
pub(crate) struct Judged {
    pub(crate) shown: OnScreen,
    pub(crate) presentation: Presentation,
    /// Whether it looks delayed only, perhaps, because events were lost.
    pub(crate) unknown: bool,
    pub(crate) verdict: Option<Verdict>,
}

impl Judged {
    /// Its slice on the trace's presentations track.
    pub(crate) fn overlay(&self, stream: StreamKey) -> Overlay {
        let id = |name, id: Option<u64>| id.map(|id| (name, Value::Int(id as i64)));
        let mut overlay = Overlay {
            stream,
            track: "presentations",
            name: if self.unknown { "unknown" } else { "on time" }.into(),
            during: self.presentation.during.clone(),
            annotations: Vec::new(),
            trouble: None,
        };
        if let Some(verdict @ Verdict { awaited, .. }) = &self.verdict {
            let (cause, evidence) = (verdict.first().cause, verdict.first().evidence());
            overlay.name = format!("delayed by {cause}").into();
            overlay.trouble = Some(self.presentation.delay);
            overlay.annotations.extend([
                ("frames_delay_s", Value::Float(seconds(self.presentation.delay))),
                ("cause", Value::Text(cause.to_string().into())),
                ("evidence", Value::Text(evidence.into())),
            ]);
            let ids = [id("on_screen", self.shown.frame), id("awaited", *awaited)];
            overlay.annotations.extend(ids.into_iter().flatten());
        }
        overlay
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Screen {
    pub(crate) shown: Option<OnScreen>,
    resolution: Resolution,
}

impl Screen {
    /// Takes the next frame in the order of capture. Returns the presentation that it ends.
    pub(crate) fn add(
        &mut self,
        frame: &Timeline,
        schedule: &Schedule,
        scope: &Scope,
    ) -> Option<Judged> {
        let (captured, played) = (frame.begin(), frame.end());
        if frame.outcome != Outcome::Played {
            // Frames that were under way when the stream closed had no turn to miss.
            if frame.drop_reason != Some(DropReason::Closed) {
                let OnScreen { unshown, is_in_doubt, .. } = self.shown.as_mut()?;
                *is_in_doubt |= is_unrecorded(frame);
                let (first, last) = unshown.unwrap_or((captured, captured));
                *unshown = Some((first.min(captured), last.max(captured)));
            }
            return None;
        }
        let next = OnScreen {
            stream: frame.stream,
            frame: frame.frame,
            captured,
            played,
            unshown: None,
            is_in_doubt: false,
        };
        let shown = self.shown.replace(next)?;
        self.resolution.add(played - shown.played);
        self.judge(shown, played, Some(captured), schedule, scope)
    }

    /// The presentation that no frame has ended, as far as `until`.
    pub(crate) fn unfinished(
        &self,
        until: Timestamp,
        schedule: &Schedule,
        scope: &Scope,
    ) -> Option<Judged> {
        self.judge(self.shown?, until, None, schedule, scope)
    }

    /// When the last frame that never came would have left the screen. The picture that stays
    /// up after that keeps nobody waiting.
    pub(crate) fn awaited_until(&self, schedule: &Schedule) -> Option<Timestamp> {
        let OnScreen { captured, played, unshown, .. } = self.shown?;
        Some(played + (unshown?.1 - captured) + schedule.rates(played)?.interval)
    }

    /// Whether a variable-rate source may have captured a frame for `span` that is yet to be seen.
    pub(crate) fn is_undecided(&self, span: &Range<Timestamp>, schedule: &Schedule) -> bool {
        self.shown.is_some_and(|shown| {
            let rates = schedule.rates(shown.played).filter(|rates| rates.variable);
            let usual = rates.map_or(Duration::MAX, |rates| rates.interval);
            shown.unshown.is_none() && span.end > shown.played + usual
        })
    }

    fn judge(
        &self,
        shown: OnScreen,
        end: Timestamp,
        next: Option<Timestamp>,
        schedule: &Schedule,
        scope: &Scope,
    ) -> Option<Judged> {
        let presentation = Presentation::judge(&shown, end, next, schedule, self.resolution)?;
        let unknown = presentation.is_delayed()
            && (shown.is_in_doubt || scope.has_holes(shown.stream, &(shown.captured..end)));
        Some(Judged { shown, presentation, unknown, verdict: None })
    }
}

/// Whether the receiver acknowledged a frame, and the recording has nothing else of it from there.
pub(super) fn is_unrecorded(frame: &Timeline) -> bool {
    frame.outcome == Outcome::Unfinished
        && frame.fate.is_some_and(|fate| fate.step == Step::Acked)
        && frame.marks.iter().all(|mark| mark.side == Side::Sender || mark.step < Step::Complete)
}
