//! Whether a value goal's cap, and not the variants, decides the verdict.

use super::Analysis;
use crate::counts::Excess;
use crate::stats::{Beta, Contest};

/// Uncapped sums contradict a choice if another variant is this likely to do better by them.
const CLEAR: f64 = 0.9;

/// The live variant, if any, that clearly beats `choice` when no order is capped. One huge order
/// does not make that clear, since it adds as much doubt as value.
pub(super) fn uncapped_rival(analysis: &Analysis<'_>, choice: usize) -> Option<usize> {
    let (experiment, timeline) = (analysis.experiment, &analysis.timeline);
    if timeline.excess.is_empty() {
        return None;
    }
    let totals = timeline.by_variant();
    let uncapped = |(score, &position): (&Beta, &usize)| {
        let number = experiment.variants[position].number;
        let (capped, Excess { value, value_square, .. }) =
            (*totals.get(&number)?, timeline.excess_of(number));
        let (sum, square_sum) = (capped.value + value, capped.value_square + value_square);
        let added = square_sum / sum.powi(2) - capped.value_square / capped.value.powi(2);
        (capped.value > 0.0).then(|| {
            (score.mean() * sum / capped.value, score.relative_variance() + added.max(0.0))
        })
    };
    let moments: Vec<(f64, f64)> = (analysis.live_scores().iter().zip(experiment.variants.live()))
        .map(|variant| {
            uncapped(variant).unwrap_or((variant.0.mean(), variant.0.relative_variance()))
        })
        .collect();
    let (direction, threshold) =
        (experiment.settings.goal.direction(), experiment.settings.threshold_of_caring);
    (0..moments.len()).find(|&rival| {
        // Uncapped scores can pass 1, so both are scaled to lie well below it.
        let scale = 100.0 * moments[rival].0.max(moments[choice].0);
        let pair = [rival, choice].map(|k| Beta::with_moments(moments[k].0 / scale, moments[k].1));
        direction.sign() * (moments[rival].0 / moments[choice].0 - 1.0) > threshold
            && Contest::of(&pair, direction).win_probability[0] >= CLEAR
    })
}
