//! The check for a sample ratio mismatch: an A/B test whose traffic is not split as it should be.

use super::sets;
use crate::base::VariantNo;
use crate::counts::Timeline;
use crate::experiment::{CandidateSet, Experiment, Mode};
use crate::stats::chi_square_tail;

/// A split less likely than this is taken for a fault.
const SIGNIFICANCE: f64 = 0.001;

pub fn is_mismatched(experiment: &Experiment, timeline: &Timeline) -> bool {
    experiment.settings.mode == Mode::AbTest && p_value(experiment, timeline) < SIGNIFICANCE
}

/// The probability of a split this uneven or worse, by a chi-square test. In each period the
/// variants that were offered should have equal shares.
fn p_value(experiment: &Experiment, timeline: &Timeline) -> f64 {
    let variants = &experiment.variants;
    let live: Vec<_> = variants.live().iter().map(|&position| &variants[position]).collect();
    let (mut seen, mut expected) = (vec![0.0; live.len()], vec![0.0; live.len()]);
    let sets = sets::members(timeline);
    for period in timeline.periods.iter().filter(|period| period.candidates != CandidateSet::MIXED)
    {
        let shown = |number: VariantNo| {
            let found = period.tallies.binary_search_by_key(&number, |entry| entry.0);
            found.map_or(0.0, |index| period.tallies[index].1.exposures as f64)
        };
        let available: Vec<usize> =
            (0..live.len()).filter(|&k| sets.was_offered(live[k], period)).collect();
        let total: f64 = available.iter().map(|&k| shown(live[k].number)).sum();
        for &k in &available {
            seen[k] += shown(live[k].number);
            expected[k] += total / available.len() as f64;
        }
    }
    let terms: Vec<f64> = (seen.iter().zip(expected).filter(|(_, expected)| *expected > 0.0))
        .map(|(seen, expected)| (seen - expected).powi(2) / expected)
        .collect();
    chi_square_tail(terms.iter().sum(), terms.len() as f64 - 1.0)
}
