//! The check for a sample ratio mismatch: an A/B test whose traffic is not split as it should be.

use rustc_hash::FxHashMap;

use super::sets::{self, Members};
use crate::base::VariantNo;
use crate::counts::{Period, Timeline};
use crate::experiment::{CandidateSet, Experiment, Mode, SPLITS_KEPT, Split};
use crate::stats::chi_square_tail;

/// A split less likely than this is taken for a fault.
const SIGNIFICANCE: f64 = 0.001;
/// A smaller period cannot tell which of several splits it had.
const FEWEST_TO_MATCH: u64 = 200;

/// Each variant that was offered, with its weight.
type Weights = Vec<(VariantNo, f64)>;

pub fn is_mismatched(experiment: &Experiment, timeline: &Timeline) -> bool {
    experiment.settings.mode == Mode::AbTest && p_value(experiment, timeline) < SIGNIFICANCE
}

/// The probability of a split this far from the intended one or worse, by a chi-square test.
fn p_value(experiment: &Experiment, timeline: &Timeline) -> f64 {
    let (variants, sets) = (&experiment.variants, sets::members(timeline));
    let is_live =
        |number| variants.position(number).is_some_and(|position| variants[position].is_live());
    let mut totals: FxHashMap<VariantNo, (f64, f64)> = FxHashMap::default();
    for period in timeline.periods.iter().filter(|period| period.candidates != CandidateSet::MIXED)
    {
        let mut weights = intended(experiment, &sets, period).unwrap_or_default();
        // A ranking shows no variant twice, so it cannot follow unequal weights.
        let is_known =
            period.slots.is_empty() || weights.iter().all(|entry| entry.1 == weights[0].1);
        weights.retain(|entry| is_known && is_live(entry.0));
        for (variant, seen, expected) in compare(period, &weights) {
            let total = totals.entry(variant).or_default();
            *total = (total.0 + seen, total.1 + expected);
        }
    }
    totals.retain(|_, total| total.1 > 0.0);
    chi_square_tail(chi_square(totals.values().copied()), totals.len() as f64 - 1.0)
}

fn chi_square(counts: impl Iterator<Item = (f64, f64)>) -> f64 {
    counts.map(|(seen, expected)| (seen - expected).powi(2) / expected).sum()
}

/// Each variant's exposures in `period`, and how many it should have had.
fn compare(period: &Period, weights: &Weights) -> impl Iterator<Item = (VariantNo, f64, f64)> {
    let shown = |number: VariantNo| {
        let found = period.tallies.binary_search_by_key(&number, |entry| entry.0);
        found.map_or(0.0, |index| period.tallies[index].1.exposures as f64)
    };
    let per_weight = weights.iter().map(|entry| shown(entry.0)).sum::<f64>()
        / weights.iter().map(|entry| entry.1).sum::<f64>();
    weights.iter().map(move |&(variant, weight)| (variant, shown(variant), per_weight * weight))
}

/// The split that a period's visitors were meant to have, if that is known.
fn intended(experiment: &Experiment, sets: &Members, period: &Period) -> Option<Weights> {
    let (splits, created) = (&experiment.splits, experiment.lifecycle.created);
    let offered = experiment.variants.iter().filter(|variant| sets.was_offered(variant, period));
    let even: Weights = offered.map(|variant| (variant.number, 1.0)).collect();
    let Some(first) = splits.first() else { return Some(even) };
    let among_offered = |split: &Split| -> Weights {
        let kept =
            split.weights.iter().filter(|entry| even.iter().any(|offered| offered.0 == entry.0));
        if split.weights.is_empty() { even.clone() } else { kept.copied().collect() }
    };
    // A draw with unequal weights has them in its set of candidates.
    let mut drawn = splits.iter().flat_map(|split| [split.weights.clone(), among_offered(split)]);
    if let Some(weights) =
        drawn.find(|weights| CandidateSet::weighted(weights) == period.candidates)
    {
        return Some(weights);
    }
    if splits.len() == SPLITS_KEPT && period.start < first.since {
        return None;
    }
    // The splits that were in force at some time of the period.
    let from = splits.partition_point(|split| split.since <= period.start);
    let during = &splits[from.saturating_sub(1)
        ..splits.partition_point(|split| split.since <= period.last_exposure).max(from)];
    if period.start >= created && during.iter().all(|split| split.weights.is_empty()) {
        return during.iter().all(|split| !split.is_adaptive).then_some(even);
    }
    // An import does not say which split it had, so it is held to the nearest that the experiment has had.
    let is_import = period.candidates == CandidateSet::ALL
        && (period.start < created || !during.iter().any(|split| split.is_adaptive));
    let known =
        splits.iter().map(among_offered).chain((first.since > created).then(|| even.clone()));
    let distance = |weights: &Weights| {
        chi_square(compare(period, weights).map(|(_, seen, expected)| (seen, expected)))
    };
    let nearest = known
        .filter(|weights| weights.len() == even.len())
        .min_by(|a, b| distance(a).total_cmp(&distance(b)));
    nearest.filter(|_| is_import && period.total().exposures >= FEWEST_TO_MATCH)
}
