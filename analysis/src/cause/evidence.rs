//! Says why a cause is named.

use tracing_flow::{Fact, Repair, Role, Timeline};

use super::lateness::Fault;
use crate::stream::breakdown::{amount, is_key, retransmitted};
use crate::units::{counted, figure, time};

/// How a frame lost its time. Times are in milliseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Loss {
    /// A stage took longer than usual.
    Slow { took: f64, usual: f64 },
    /// A stage took a little longer than for the frame before, and that decided the refresh.
    Varied { took: f64, before: f64 },
    /// A stage takes longer than a frame lasts.
    Overloaded { usual: f64, interval: f64 },
    /// No stage is too slow, but they take turns.
    Serial { periods: f64 },
    /// It waited for a stage to finish the frames ahead.
    Queued { waited: f64 },
    /// It was in a stage that it never left.
    Stuck { waited: f64 },
    /// The sender had no room for it.
    NoRoom { waited: f64 },
    /// It kept the path full for this much longer than usual.
    FilledPath { took: f64 },
    /// Its acknowledgement took longer than usual.
    Unacknowledged { took: f64, usual: f64 },
    /// It arrived later than usual for its deadline.
    ArrivedLate { by: f64 },
    /// It began this long after the frame before it.
    CameLate { gap: f64 },
    /// It was due this long after the frame before it.
    NotSent { gap: f64 },
    /// The playout delay grew.
    Postponed { by: f64 },
    /// It was not shown, though none of its stages stands out.
    Unshown,
    /// Source and display beat.
    Beat { fps: f64, hertz: f64 },
    /// It was due this near a refresh.
    OnTheEdge { apart: f64 },
    /// It was ready this long before it was due.
    NoSlack { spare: f64 },
    /// Nothing stands out.
    Unexplained,
}

impl Loss {
    /// About how many milliseconds it stands for, to tell the more telling of two.
    pub(super) fn size(self) -> f64 {
        match self {
            Self::Slow { took, usual } | Self::Unacknowledged { took, usual } => took - usual,
            Self::Stuck { waited: it }
            | Self::NoRoom { waited: it }
            | Self::Postponed { by: it } => it,
            Self::ArrivedLate { by: it }
            | Self::CameLate { gap: it }
            | Self::NotSent { gap: it } => it,
            Self::Overloaded { usual: it, .. } | Self::FilledPath { took: it } => it,
            _ => 0.0,
        }
    }
}

impl Fault {
    pub(crate) fn evidence(&self) -> String {
        let Self { cause: stage, frame: culprit, .. } = self;
        let frame = name(culprit);
        let mut parts = vec![match self.loss {
            Loss::Overloaded { usual, interval } => {
                return format!(
                    "{stage} usually takes {}, and a frame lasts {}",
                    time(usual),
                    time(interval)
                );
            }
            Loss::Serial { periods } => {
                return format!(
                    "no stage exceeds the period, but they add up to {} periods",
                    figure(periods)
                );
            }
            Loss::Beat { fps, hertz } => return format!("{fps:.2} fps on a {hertz:.2} Hz display"),
            Loss::OnTheEdge { apart } => {
                return format!(
                    "the frame was due {} from a refresh, and was aimed at the next",
                    time(apart)
                );
            }
            Loss::NoSlack { spare } => {
                let (by, when) = (time(spare.abs()), if spare < 0.0 { "after" } else { "before" });
                return format!(
                    "no stage was slow, yet the frame was ready {by} {when} it was due"
                );
            }
            Loss::Unexplained => return "no stage took longer than usual".into(),
            Loss::Slow { took, usual } => {
                format!("{frame} spent {} in {stage}, usually {}", time(took), time(usual))
            }
            Loss::Varied { took, before } => format!(
                "{frame} took {} longer in {stage} than the frame before, with no time to spare",
                time(took - before)
            ),
            Loss::Queued { waited } => {
                format!("{frame} waited {} for {stage} to finish those ahead", time(waited))
            }
            Loss::Stuck { waited } => {
                format!("{frame} was given up after {} in {stage}", time(waited))
            }
            Loss::NoRoom { waited } => {
                format!("{frame} waited {} for room on the path", time(waited))
            }
            Loss::FilledPath { took } => format!("{frame} filled the path for {}", time(took)),
            Loss::Unacknowledged { took, usual } => {
                format!("feedback on {frame} took {}, usually {}", time(took), time(usual))
            }
            Loss::ArrivedLate { by } => format!("{frame} arrived {} later than usual", time(by)),
            Loss::CameLate { gap } => format!("{frame} came {} after the one before", time(gap)),
            Loss::NotSent { gap } => {
                format!(
                    "{frame} was due {} after the one before, and only the sender knows why",
                    time(gap)
                )
            }
            Loss::Postponed { by } => format!("the playout delay grew by {} at {frame}", time(by)),
            Loss::Unshown => format!("{frame} was never shown"),
        }];
        parts.extend(culprit.drop_reason.map(|reason| format!("dropped as {}", reason.name())));
        if is_key(culprit) {
            let size = amount(culprit, Fact::Bytes)
                .map(|it| format!(" of {} kB", figure(it as f64 / 1e3)));
            parts.push(format!("a key frame{}", size.unwrap_or_default()));
        }
        let repairs = [
            (culprit.repaired(Repair::Nack).into(), "asked for again"),
            (retransmitted(culprit), "retransmitted"),
            (culprit.repaired(Repair::Recovered).into(), "recovered from parity"),
        ];
        let done = repairs.iter().filter(|(packets, _)| *packets > 0);
        parts.extend(done.map(|(packets, what)| format!("{} {what}", counted(*packets, "packet"))));
        if Role::of_name(stage) == Role::Travel {
            parts.extend(
                amount(culprit, Fact::Rtt).map(|it| format!("RTT {}", time(it as f64 / 1e3))),
            );
        }
        parts.join(", ")
    }
}

fn name(frame: &Timeline) -> String {
    frame.frame.map_or("a frame with no id".into(), |id| format!("frame {id}"))
}
