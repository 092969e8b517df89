//! Says why a stage is blamed.

use tracing_flow::{Fact, Repair, Timeline};

use super::blame::{Blame, Loss};
use crate::stream::breakdown::{amount, is_key, retransmitted};
use crate::units::{counted, figure, time};

pub(super) fn describe(blame: &Blame) -> String {
    let Blame { stage, culprit, .. } = blame;
    let (stage, frame) = (&**stage, name(culprit));
    let mut parts = vec![match blame.loss {
        Loss::Slow { took, usual } => {
            format!("{frame} spent {} in {stage}, usually {}", time(took), time(usual))
        }
        Loss::Stuck { waited } => format!("{frame} was given up after {} in {stage}", time(waited)),
        Loss::CapturedLate { gap } => format!("{frame} came {} after the one before", time(gap)),
        Loss::Postponed { by } => format!("the playout delay grew by {} at {frame}", time(by)),
        Loss::Unshown => format!("{frame} was never shown"),
    }];
    parts.extend(culprit.drop_reason.map(|reason| format!("dropped as {}", reason.name())));
    if is_key(culprit) {
        let size =
            amount(culprit, Fact::Bytes).map(|it| format!(" of {} kB", figure(it as f64 / 1e3)));
        parts.push(format!("a key frame{}", size.unwrap_or_default()));
    }
    let repairs = [
        (culprit.repaired(Repair::Nack).into(), "asked for again"),
        (retransmitted(culprit), "retransmitted"),
        (culprit.repaired(Repair::Recovered).into(), "recovered from parity"),
    ];
    let done = repairs.iter().filter(|(packets, _)| *packets > 0);
    parts.extend(done.map(|(packets, what)| format!("{} {what}", counted(*packets, "packet"))));
    if matches!(stage, "network" | "pacing" | "send_queue" | "sender_blocking") {
        parts.extend(amount(culprit, Fact::Rtt).map(|it| format!("RTT {}", time(it as f64 / 1e3))));
    }
    parts.join(", ")
}

fn name(frame: &Timeline) -> String {
    frame.frame.map_or("a frame with no id".into(), |id| format!("frame {id}"))
}
