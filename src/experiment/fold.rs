//! Folding neighbouring periods together, so that years of counts take bounded room.
//!
//! Joining two periods biases a comparison only if both the variants' shares and the level differ
//! between them. So the pairs that are joined first are those with the least product of the two.

use rustc_hash::FxHashMap;

use super::{Period, Tally, Timeline, Timestamp, VariantNo};

/// A period should span no more than this share of its age, which keeps conversion windows and
/// half-lives sharp.
const SPAN_TO_AGE: f64 = 0.25;

/// The new number of each period that is gone.
pub(super) type Moves = FxHashMap<u32, u32>;

impl Timeline {
    /// Folds until at most `target` periods are left, or as near as the newest and the undated
    /// period, which stay as they are, allow. Returns whether any is gone.
    pub(super) fn fold(&mut self, target: usize, moves: &mut Moves) -> bool {
        let (totals, before) = (self.by_variant(), self.periods.len());
        // The latest exposure serves as the present, so that the same counts always fold alike.
        let now = self.periods.iter().map(|period| period.last_exposure).max().unwrap_or_default();
        while self.periods.len() > target {
            let mut pairs: Vec<(f64, usize)> = (0..self.periods.len().saturating_sub(2))
                .filter(|&i| self.periods[i].start != Period::UNDATED)
                .map(|i| (harm(&self.periods[i], &self.periods[i + 1], &totals, now), i))
                .collect();
            if pairs.is_empty() {
                break;
            }
            pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
            pairs.truncate((self.periods.len() - target).min(pairs.len().div_ceil(4)));
            let mut taken = vec![false; self.periods.len()];
            for (_, i) in pairs {
                if !(taken[i] || taken[i + 1]) {
                    (taken[i], taken[i + 1]) = (true, true);
                    let later = self.periods[i + 1].clone();
                    let earlier = &mut self.periods[i];
                    moves
                        .values_mut()
                        .filter(|to| **to == later.number)
                        .for_each(|to| *to = earlier.number);
                    moves.insert(later.number, earlier.number);
                    earlier.absorb(later);
                }
            }
            self.periods.retain(|period| !moves.contains_key(&period.number));
        }
        self.periods.len() < before
    }
}

impl Period {
    fn absorb(&mut self, later: Self) {
        self.through = later.through;
        self.last_exposure = self.last_exposure.max(later.last_exposure);
        later.tallies.into_iter().for_each(|(variant, tally)| self.add(variant, tally));
    }
}

/// The squared bias, in standard errors and up to a constant, that joining `a` and `b` could cause.
fn harm(a: &Period, b: &Period, totals: &FxHashMap<VariantNo, Tally>, now: Timestamp) -> f64 {
    let size = |tally: Tally| (tally.exposures as f64).max(1.0);
    let (total_a, total_b) = (a.total(), b.total());
    let (size_a, size_b) = (size(total_a), size(total_b));

    let mut shifts: FxHashMap<VariantNo, f64> = FxHashMap::default();
    for (period, scale) in [(a, 1.0 / size_a), (b, -1.0 / size_b)] {
        for (variant, tally) in &period.tallies {
            *shifts.entry(*variant).or_default() += scale * tally.exposures as f64;
        }
    }
    let shares: f64 = shifts.iter().map(|(k, shift)| shift * shift / size(totals[k])).sum();
    // Shares can differ within segments, and levels can come to differ, where neither shows yet.
    let shares = shares + 0.001 / size(totals.values().copied().sum());
    let rate = |tally: Tally| (tally.conversions as f64 + 1.0) / size(tally);
    let levels = (rate(total_a) / rate(total_b)).ln().powi(2).min(4.0) + 0.02;

    let age = (now - b.last_exposure).0 as f64 + 1.0;
    let stretch = (b.last_exposure - a.start).0 as f64 / (SPAN_TO_AGE * age);
    (size_a * size_b / (size_a + size_b)).powi(2) * shares * levels * (1.0 + stretch.powi(4))
}
