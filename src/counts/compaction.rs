//! Compaction: merging neighbouring periods, so that years of counts take bounded room.
//!
//! Merging two periods biases a comparison only if they differ both in the variants' shares of
//! traffic and in the overall conversion rate. The pairs that differ least are merged first.

use rustc_hash::FxHashMap;

use super::{Period, Tally, Timeline};
use crate::base::{Timestamp, VariantNo};

/// A period should span no more than this share of its age, so that conversion windows and
/// half-lives still apply to it accurately.
const SPAN_TO_AGE: f64 = 0.25;

/// The new number of each period that is gone.
pub(super) type Moves = FxHashMap<u32, u32>;

/// Merges periods until at most `target` are left. The newest and the undated period are never
/// merged. Returns whether any period is gone.
pub(super) fn compact(timeline: &mut Timeline, target: usize, moves: &mut Moves) -> bool {
    let (totals, before) = (timeline.by_variant(), timeline.periods.len());
    // The latest exposure serves as the present, so that the same counts are always compacted alike.
    let now = timeline.periods.iter().map(|period| period.last_exposure).max().unwrap_or_default();
    while timeline.periods.len() > target {
        let mut pairs: Vec<(f64, usize)> = (0..timeline.periods.len().saturating_sub(2))
            .filter(|&i| timeline.periods[i].start != Period::UNDATED)
            .map(|i| (bias(&timeline.periods[i], &timeline.periods[i + 1], &totals, now), i))
            .collect();
        if pairs.is_empty() {
            break;
        }
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        pairs.truncate((timeline.periods.len() - target).min(pairs.len().div_ceil(4)));
        let mut taken = vec![false; timeline.periods.len()];
        for (_, i) in pairs {
            if !(taken[i] || taken[i + 1]) {
                (taken[i], taken[i + 1]) = (true, true);
                let later = timeline.periods[i + 1].clone();
                let earlier = &mut timeline.periods[i];
                moves
                    .values_mut()
                    .filter(|to| **to == later.number)
                    .for_each(|to| *to = earlier.number);
                moves.insert(later.number, earlier.number);
                earlier.absorb(later);
            }
        }
        timeline.periods.retain(|period| !moves.contains_key(&period.number));
    }
    timeline.periods.len() < before
}

/// The squared bias, in standard errors and up to a constant, that merging `a` and `b` could cause.
fn bias(a: &Period, b: &Period, totals: &FxHashMap<VariantNo, Tally>, now: Timestamp) -> f64 {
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
    // Neither factor reaches 0: shares may differ within segments, and rates once late rewards come.
    let shares = shares + 0.001 / size(totals.values().copied().sum());
    let rate = |tally: Tally| (tally.conversions as f64 + 1.0) / size(tally);
    let rates = (rate(total_a) / rate(total_b)).ln().powi(2).min(4.0) + 0.02;

    let age = (now - b.last_exposure).0 as f64 + 1.0;
    let width = (b.last_exposure - a.start).0 as f64 / (SPAN_TO_AGE * age);
    (size_a * size_b / (size_a + size_b)).powi(2) * shares * rates * (1.0 + width.powi(4))
}
