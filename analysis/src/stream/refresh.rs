//! Finds a display's refresh period in the times at which it showed frames.

use std::collections::VecDeque;

/// How many playouts are searched.
const WINDOW: usize = 128;

/// The rates that displays have. Those that are 0.1% slower are found through them.
const COMMON_HERTZ: [f64; 11] =
    [24.0, 30.0, 50.0, 60.0, 75.0, 90.0, 100.0, 120.0, 144.0, 165.0, 240.0];

/// The most milliseconds by which a playout time is off its refresh, as in a log of whole ones.
const MAX_NOISE: f64 = 1.2;

/// Gaps of more refreshes than this say little, until the period is known exactly.
const MAX_REFRESHES: f64 = 40.0;

/// A gap of one refresh each time shows a display only if it is no longer than this.
const LONGEST_PLAIN: f64 = 21.0;

/// One played frame. Times are in milliseconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Playout {
    /// Since the frame before it played.
    pub(crate) gap: f64,
    pub(crate) latency: f64,
    /// How long it waited for the display.
    pub(crate) waited: f64,
    /// Whether it took the place of a frame that was ready too.
    pub(crate) superseded: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct RefreshEstimator {
    recent: VecDeque<Playout>,
    added: usize,
    /// Milliseconds, and how many refreshes they held.
    grid: Option<(f64, f64)>,
    /// A bit for each recent playout that was off the grid.
    misses: u32,
}

impl RefreshEstimator {
    pub(crate) fn add(&mut self, playout: Playout) {
        let is_new = self.recent.back().is_none_or(|last| (last.gap - playout.gap).abs() > 2.0);
        self.recent.push_back(playout);
        self.recent.drain(..self.recent.len().saturating_sub(WINDOW));
        self.added += 1;
        if let Some((time, refreshes)) = &mut self.grid {
            let (count, off) = on_grid(playout.gap, *time / *refreshes);
            let fits = count >= 1.0 && off <= tolerance(*time / *refreshes);
            if fits && count <= MAX_REFRESHES {
                (*time, *refreshes) = (*time + playout.gap, *refreshes + count);
            }
            self.misses = self.misses << 1 | u32::from(!fits && count <= MAX_REFRESHES);
            if self.misses.count_ones() > 8 {
                (self.grid, self.misses) = (None, 0);
            }
        }
        let is_due = self.added.is_multiple_of(if self.added <= WINDOW { 16 } else { WINDOW });
        // A grid that a frame has missed may be coarser than the display's.
        if self.misses & 1 == 1 || (self.grid.is_none() && (is_new || is_due)) {
            let common = COMMON_HERTZ.iter().map(|hertz| 1e3 / hertz);
            let gaps =
                self.recent.iter().map(|it| it.gap).filter(|it| (4.0..LONGEST_PLAIN).contains(it));
            let other = is_due.then(|| gaps.reduce(f64::min)).flatten();
            self.grid = common.chain(other).find_map(|period| self.fit(period)).or(self.grid);
        }
    }

    /// In milliseconds.
    pub(crate) fn period(&self) -> Option<f64> {
        self.grid.map(|(time, refreshes)| time / refreshes)
    }

    /// The grid near `period`, if the playouts lie on it, and a display must have put them there.
    fn fit(&self, period: f64) -> Option<(f64, f64)> {
        let mut strays = self.recent.len() / 32;
        let mut fitting = Vec::new();
        for playout in self.recent.iter().rev() {
            match on_grid(playout.gap, period) {
                (count, _) if count > MAX_REFRESHES => {}
                (count, off) if count >= 1.0 && off <= tolerance(period) + playout.gap / 900.0 => {
                    fitting.push((count, playout));
                }
                _ => strays = strays.checked_sub(1)?,
            }
        }
        let (time, refreshes) =
            fitting.iter().fold((0.0, 0.0), |sum, (count, it)| (sum.0 + it.gap, sum.1 + count));
        let noise =
            fitting.iter().map(|(_, it)| on_grid(it.gap, time / refreshes).1).reduce(f64::max)?
                + 0.02;
        let range = |of: fn(&Playout) -> f64| {
            let values = fitting.iter().map(|(_, it)| of(it));
            values.clone().fold(f64::MIN, f64::max) - values.fold(f64::MAX, f64::min)
        };
        let mut counts = [0; MAX_REFRESHES as usize + 1];
        fitting.iter().for_each(|(count, _)| counts[*count as usize] += 1);
        let is_finest = (2..counts.len())
            .all(|it| fitting.iter().any(|(count, _)| !(*count as usize).is_multiple_of(it)));
        let uncommon = fitting.len() - counts.iter().max()?;

        // Frames that are shown a fixed time after their capture or their last stage keep to any
        // grid that their source does.
        let (latency, waited) = (range(|it| it.latency), range(|it| it.waited));
        let is_display = if uncommon == 0 {
            let superseded = fitting.iter().filter(|(_, it)| it.superseded).count();
            let moves =
                (latency > 6.0 * noise && waited > 6.0 * noise) || 4 * superseded >= fitting.len();
            fitting.len() >= 16 && period < LONGEST_PLAIN && moves
        } else {
            let chance = (2.0 * noise / period).powi(uncommon as i32);
            let allowed = if (period - 1e3 / 60.0).abs() < 0.1 { 0.2 } else { 0.002 };
            chance < allowed && latency.min(waited) > period / 8.0
        };
        (is_finest && is_display).then_some((time, refreshes))
    }
}

/// The nearest number of refreshes to `gap`, and how far off that is.
fn on_grid(gap: f64, period: f64) -> (f64, f64) {
    let count = (gap / period).round();
    (count, (gap - count * period).abs())
}

fn tolerance(period: f64) -> f64 {
    MAX_NOISE.min(period / 8.0)
}
