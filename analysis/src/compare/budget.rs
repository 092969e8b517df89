use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::Distribution;
use crate::report::ProblemKind;

/// Why a text is not a budget.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct BudgetError(toml::de::Error);

/// A number that is neither negative nor infinite, nor NaN, which would let everything pass.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Amount(pub(super) f64);

impl TryFrom<f64> for Amount {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        (0.0..=1e9).contains(&value).then_some(Self(value)).ok_or("it must be from 0 to 1e9")
    }
}

/// How much worse a figure may get.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Limit {
    /// As a share of what it was.
    relative: Option<Amount>,
    /// In its own unit. The larger of the two allowances holds.
    absolute: Option<Amount>,
    /// The worst that it may be, whatever it was.
    worst: Option<Amount>,
}

impl Limit {
    const fn new(relative: f64, absolute: f64) -> Self {
        Self { relative: Some(Amount(relative)), absolute: Some(Amount(absolute)), worst: None }
    }

    /// Only as much of it as does not depend on what the figure was.
    pub(super) fn fixed_part(self) -> Self {
        Self { relative: None, absolute: None, ..self }
    }

    /// The worst value that passes, where `sign` is 1 if more is worse and -1 if less is.
    pub(super) fn bound(&self, before: f64, sign: f64) -> Option<f64> {
        let allowances =
            [self.relative.map(|it| it.0 * before.abs()), self.absolute.map(|it| it.0)];
        let allowed = allowances.into_iter().flatten().reduce(f64::max);
        let bounds = [allowed.map(|it| sign * before + it), self.worst.map(|it| sign * it.0)];
        bounds.into_iter().flatten().reduce(f64::min).map(|bound| sign * bound)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Statistic {
    Mean,
    P50,
    P95,
    P99,
    Max,
}

impl Statistic {
    pub(super) const ALL: [Self; 5] = [Self::Mean, Self::P50, Self::P95, Self::P99, Self::Max];

    pub(super) fn of(self, summary: &Distribution) -> (&'static str, f64) {
        match self {
            Self::Mean => ("mean", summary.mean),
            Self::P50 => ("p50", summary.p50),
            Self::P95 => ("p95", summary.p95),
            Self::P99 => ("p99", summary.p99),
            Self::Max => ("max", summary.max),
        }
    }
}

pub(super) type Limits = IndexMap<Statistic, Limit>;

/// What a [`Comparison`](super::Comparison) lets pass. It is parsed from TOML, in which every key
/// is optional.
///
/// ```
/// let budget: castflow_analysis::Budget = "
///     warm_up_s = 2
///     frames_delay = { worst = 0.005 }
///     stages.encode.p99 = { relative = 0.2, absolute = 0.5, worst = 8 }
/// ".parse()?;
/// assert_eq!(budget.warm_up().as_secs(), 2);
/// # Ok::<(), castflow_analysis::BudgetError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    warm_up_s: Amount,
    pub(super) min_frames: u64,
    /// For every stage in which frames are worked on or travel.
    pub(super) working: Limits,
    pub(super) stages: IndexMap<String, Limits>,
    pub(super) latency: IndexMap<String, Limits>,
    pub(super) slack: Limit,
    pub(super) frames_delay: Limit,
    pub(super) played: Limit,
    pub(super) first_frame: Limit,
    problems: IndexMap<ProblemKind, Limit>,
}

impl Budget {
    /// The limit on the worst problem of each kind, in seconds. Brief stutters, gaps and skips come
    /// and go between runs, and count by their shares.
    pub(super) fn problem_limits(&self) -> impl Iterator<Item = (ProblemKind, Limit)> {
        let defaults = [
            (ProblemKind::Stutter, 0.1),
            (ProblemKind::SlowStart, 0.0),
            (ProblemKind::LatencyGrowth, 0.0),
            (ProblemKind::SkippedFrames, 0.25),
            (ProblemKind::AudioGaps, 0.1),
            (ProblemKind::DeclinedStream, 0.0),
            (ProblemKind::Unjudged, 0.0),
        ];
        let limit =
            |kind, absolute| self.problems.get(&kind).copied().unwrap_or(Limit::new(0.5, absolute));
        defaults.map(|(kind, absolute)| (kind, limit(kind, absolute))).into_iter()
    }

    /// How much of each recording's start is to be left out of its report.
    pub fn warm_up(&self) -> Duration {
        Duration::from_secs_f64(self.warm_up_s.0)
    }
}

/// Wide enough for two runs of one program on a machine that does little else.
impl Default for Budget {
    fn default() -> Self {
        let working =
            [(Statistic::P50, Limit::new(0.3, 1.0)), (Statistic::P95, Limit::new(1.0, 5.0))];
        Self {
            warm_up_s: Amount(0.0),
            min_frames: 100,
            working: working.into(),
            stages: IndexMap::new(),
            latency: IndexMap::new(),
            slack: Limit::new(0.1, 5.0),
            frames_delay: Limit::new(0.5, 0.01),
            played: Limit::new(0.0, 0.01),
            first_frame: Limit::new(0.5, 0.5),
            problems: IndexMap::new(),
        }
    }
}

impl std::str::FromStr for Budget {
    type Err = BudgetError;

    fn from_str(text: &str) -> Result<Self, BudgetError> {
        let budget: Self = toml::from_str(text).map_err(BudgetError)?;
        match budget.problems.contains_key(&ProblemKind::Other) {
            true => Err(BudgetError(serde::de::Error::custom("[problems] names an unknown kind"))),
            false => Ok(budget),
        }
    }
}
