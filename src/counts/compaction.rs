//! Compaction: merging neighbouring slices of time, so that years of counts take bounded room.
//!
//! Merging two biases a comparison only if they differ both in the variants' shares of traffic and
//! in the overall conversion rate. The pairs that differ least are merged first.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Period, Tally, Timeline};
use crate::base::{Timestamp, VariantNo, limits};
use crate::experiment::CandidateSet;

/// A period should span no more than this share of its age, so that conversion windows and
/// half-lives still apply to it accurately.
const SPAN_TO_AGE: f64 = 0.25;

/// The new number of each period that is gone.
pub(super) type Moves = FxHashMap<u32, u32>;

/// Merges away a quarter of the slices. The newest and the undated one are never merged. Returns
/// whether any slice is gone.
pub(super) fn compact(timeline: &mut Timeline, moves: &mut Moves) -> bool {
    let totals = timeline.by_variant();
    // The latest exposure serves as the present, so that the same counts are always compacted alike.
    let now = timeline.periods.iter().map(|period| period.last_exposure).max().unwrap_or_default();
    let mut slices: Vec<Vec<Period>> = timeline.slices().map(Vec::from).collect();
    let (before, target) = (slices.len(), slices.len() * 3 / 4);
    while slices.len() > target {
        let sums: Vec<Period> = slices.iter().map(|slice| sum(slice)).collect();
        let mut pairs: Vec<(f64, usize)> = (0..sums.len().saturating_sub(2))
            .filter(|&i| sums[i].start != Period::UNDATED)
            .map(|i| (bias(&sums[i], &sums[i + 1], &totals, now), i))
            .collect();
        if pairs.is_empty() {
            break;
        }
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        pairs.truncate((slices.len() - target).min(pairs.len().div_ceil(4)));
        let mut taken = vec![false; slices.len()];
        for (_, i) in pairs {
            if !(taken[i] || taken[i + 1]) {
                (taken[i], taken[i + 1]) = (true, true);
                let later = std::mem::take(&mut slices[i + 1]);
                merge(&mut slices[i], later, moves);
            }
        }
        slices.retain(|slice| !slice.is_empty());
    }
    let is_shorter = slices.len() < before;
    timeline.periods = slices.into_iter().flatten().collect();
    is_shorter
}

fn sum(slice: &[Period]) -> Period {
    let mut sum = slice[0].clone();
    slice[1..].iter().for_each(|period| sum.absorb(period));
    sum
}

/// Joins the periods that have the same candidates. If too many are left, the smallest are mixed.
fn merge(slice: &mut Vec<Period>, later: Vec<Period>, moves: &mut Moves) {
    let (start, through) = (slice[0].start, later[0].through);
    let mut join = |slice: &mut Vec<Period>, period: Period| {
        let Some(kept) = slice.iter_mut().find(|kept| kept.candidates == period.candidates) else {
            return slice.push(period);
        };
        moves.values_mut().filter(|to| **to == period.number).for_each(|to| *to = kept.number);
        moves.insert(period.number, kept.number);
        kept.absorb(&period);
    };
    later.into_iter().for_each(|period| join(slice, period));
    if slice.len() > limits::CANDIDATE_SETS {
        slice.sort_by_cached_key(|period| {
            (period.candidates == CandidateSet::MIXED, Reverse(period.total().exposures))
        });
        for period in slice.split_off(limits::CANDIDATE_SETS) {
            join(slice, Period { candidates: CandidateSet::MIXED, ..period });
        }
    }
    slice.iter_mut().for_each(|period| (period.start, period.through) = (start, through));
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
