//! The names that every track interns, so that events can give them by number.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::perfetto::proto;
use crate::{Fact, Outcome, Side, Step};

/// The interned text that holds the name of a track's stream.
pub(super) const STREAM_NAME_IID: u64 = 1;

/// The first two of [`COMMON_ANNOTATIONS`], which every step has.
pub(super) const STREAM_IID: u64 = 1;
pub(super) const FRAME_IID: u64 = 2;

/// Annotations common enough to intern, besides the facts.
const COMMON_ANNOTATIONS: &[&str] = &[
    "stream",
    "frame",
    "outcome",
    "events",
    "packets",
    "sender_shift_ns",
    "receiver_shift_ns",
    "uncertainty_ns",
    "frames_delay_s",
];

/// What every slice track interns when it opens.
pub(super) static INTERNED: LazyLock<proto::InternedData> = LazyLock::new(|| {
    let entry = |iid, text: &str| proto::Interned { iid, text: text.into() };
    let steps = Step::BUILT_IN.iter().flat_map(|step| {
        let stage = step.stage().map(|stage| entry(stage_iid(step), stage));
        stage.into_iter().chain([entry(step_iid(step), &step.name())])
    });
    let outcomes = Outcome::ALL.iter().map(|&it| entry(outcome_iid(it), it.name()));
    proto::InternedData {
        categories: Side::ALL.iter().map(|&side| entry(side as u64 + 1, side.name())).collect(),
        event_names: steps.collect(),
        annotation_names: ANNOTATION_IIDS.iter().map(|(name, &iid)| entry(iid, name)).collect(),
        texts: outcomes.collect(),
    }
});

pub(super) static ANNOTATION_IIDS: LazyLock<FxHashMap<&str, u64>> = LazyLock::new(|| {
    let facts = Fact::ALL.iter().map(|fact| fact.name());
    COMMON_ANNOTATIONS.iter().copied().chain(facts).zip(1..).collect()
});

/// Zero for a step that is not interned.
pub(super) fn step_iid(step: &Step) -> u64 {
    step.rank().map_or(0, |rank| 2 * rank as u64 + 1)
}

pub(super) fn stage_iid(step: &Step) -> u64 {
    step.rank().map_or(0, |rank| 2 * rank as u64 + 2)
}

pub(super) fn outcome_iid(outcome: Outcome) -> u64 {
    STREAM_NAME_IID + 1 + outcome as u64
}
