//! A report's table of variants.

use super::Analysis;
use crate::base::Id;
use crate::counts::Tally;
use crate::model::{Measure, Posterior};
use crate::stats::{Beta, Cdf, Contest};

/// What is known of one variant.
#[derive(Clone, Debug, PartialEq)]
pub struct VariantReport {
    /// The variant's name.
    pub id: Id,
    /// Whether it is no longer shown.
    pub retired: bool,
    /// How often it was shown.
    pub exposure_count: u64,
    /// How many of those exposures converted.
    pub conversion_count: u64,
    /// How many of the others still may.
    pub pending_count: u64,
    /// The belief in its conversion rate that it is compared by.
    pub posterior: Beta,
    /// The same, widened by the doubt that all variants share. The interval comes from this.
    pub marginal: Beta,
    /// Its expected conversion rate.
    pub rate: f64,
    /// The central 95% interval of that rate.
    pub rate_interval: (f64, f64),
    /// The probability that it is the best live variant. It is 0 for all while there is no data.
    pub win_probability: f64,
    /// What showing it to everyone is expected to lose for each exposure, against the best.
    pub expected_loss: f64,
    /// How far it exceeds the control: 0.1 is 10% more.
    pub lift: f64,
    /// The central 95% interval of that lift.
    pub lift_interval: (f64, f64),
    /// The probability that it does better than the control. `None` for the control, and without data.
    pub beat_control_probability: Option<f64>,
    /// In a metric with a guardrail, the probability that it does more harm than that allows.
    pub breach_probability: Option<f64>,
    /// Its expected value for each exposure, under a value goal.
    pub value_per_exposure: Option<f64>,
    /// How many visitors' orders passed `max_value`.
    pub capped_count: u64,
    /// The value that was cut off their orders.
    pub capped_value: f64,
    /// The belief in what the goal ranks by: the rate, or value per exposure over `max_value`.
    pub score: Beta,
}

impl VariantReport {
    /// One for each variant, live or retired, in order.
    pub(crate) fn all(analysis: &Analysis<'_>) -> Vec<Self> {
        let (contest, has_data) = (analysis.contest(), analysis.has_data());
        let (variants, goal) = (&analysis.experiment.variants, &analysis.experiment.settings.goal);
        let mut counts = vec![(Tally::default(), 0); variants.len()];
        for period in &analysis.timeline.periods {
            let open = period.closes(analysis.experiment.settings.conversion_window) > analysis.now;
            for (position, tally) in
                period.tallies.iter().filter_map(|(k, t)| Some((variants.position(*k)?, t)))
            {
                counts[position].0 += *tally;
                counts[position].1 += if open { tally.unconverted() } else { 0 };
            }
        }
        // Variants that were retired long ago take no part in the present fit.
        let hindsight = (analysis.scores.positions.len() < variants.len()).then(|| {
            let counts = analysis.hindsight();
            [Measure::Conversions, counts.goal]
                .map(|measure| Posterior::fit(&counts, measure, None))
        });
        let mut beliefs = vec![(Beta::FLAT, Beta::FLAT, 0.0); variants.len()];
        for [rates, scores] in
            hindsight.iter().map(<[_; 2]>::each_ref).chain([[&analysis.rates, &analysis.scores]])
        {
            for (i, &position) in rates.positions.iter().enumerate() {
                beliefs[position] =
                    (rates.beliefs[i], scores.beliefs[i], rates.shared_variances[i]);
            }
        }

        let (delay_correction, control) = (analysis.delay_correction(), analysis.scores.beliefs[0]);
        let control_cdf = Cdf::of(control);
        let row = |position: usize| {
            let ((tally, pending_count), (rate, score, shared)) =
                (counts[position], beliefs[position]);
            let index = variants.live().binary_search(&position).ok();
            let widened = Beta::with_moments(rate.mean(), rate.relative_variance() + shared);
            let marginal = if shared > 0.0 { widened } else { rate };
            let (low, high) = Cdf::of(marginal).interval();
            let excess = analysis.timeline.excess_of(variants[position].number);
            let ratio = if index == Some(0) {
                (1.0, 1.0)
            } else {
                Cdf::of(score).ratio_interval(&control_cdf)
            };
            let loss = goal.direction().sign() * (contest.expected_best - score.mean());
            let corrected = |rate: f64| (rate * delay_correction).min(1.0);
            Self {
                id: variants[position].id.clone(),
                retired: index.is_none(),
                exposure_count: tally.exposures,
                conversion_count: tally.conversions,
                pending_count,
                posterior: rate,
                marginal,
                rate: corrected(rate.mean()),
                rate_interval: (corrected(low), corrected(high)),
                win_probability: index
                    .filter(|_| has_data)
                    .map_or(0.0, |index| contest.win_probability[index]),
                expected_loss: f64::from(has_data)
                    * loss.max(0.0)
                    * delay_correction
                    * analysis.goal_scale(),
                lift: score.mean() / control.mean() - 1.0,
                lift_interval: (ratio.0 - 1.0, ratio.1 - 1.0),
                beat_control_probability: (has_data && index != Some(0))
                    .then(|| Contest::of(&[score, control], goal.direction()).win_probability[0]),
                breach_probability: None,
                value_per_exposure: goal.max_value.map(|max| corrected(score.mean()) * max),
                capped_count: excess.visitors.max(0) as u64,
                capped_value: excess.value,
                score,
            }
        };
        (0..variants.len()).map(row).collect()
    }
}
