//! From counts to one Beta for each variant, by same-period fit.

use rustc_hash::FxHashMap;

use super::DataWindow;
use crate::base::VariantNo;
use crate::counts::{Tally, Timeline};
use crate::experiment::{Experiment, Variant};
use crate::stats::Beta;
use crate::stats::same_period::{self, Observation};
use crate::stats::value::{OrderValuePrior, Orders};

/// Beliefs about the variants that a [`DataWindow`] takes in, in its order.
#[derive(Clone, Debug)]
pub struct Posterior {
    pub positions: Vec<usize>,
    /// Conversion rates.
    pub rates: Vec<Beta>,
    /// What the goal ranks variants by: the rates again, or value per exposure over `max_value`.
    pub scores: Vec<Beta>,
    /// For each rate, further relative variance from an error that all variants share. It widens
    /// the rate's interval, and cancels in comparisons.
    pub shared_variances: Vec<f64>,
    /// The time effect of each period of the timeline.
    pub time_effects: Vec<f64>,
    pub order_prior: Option<OrderValuePrior>,
}

/// A variant's counts in one period, with the weight that the window gives them.
struct WeightedTally {
    period: usize,
    variant: usize,
    weight: f64,
    tally: Tally,
}

impl Posterior {
    pub fn fit(experiment: &Experiment, timeline: &Timeline, window: DataWindow) -> Self {
        let positions = window.variants(experiment);
        let variants: Vec<&Variant> = positions.iter().map(|&k| &experiment.variants[k]).collect();
        let live: Vec<bool> = variants.iter().map(|variant| variant.is_live()).collect();
        let entries = entries(experiment, timeline, window, &variants);
        let compare = |observe: &dyn Fn(Tally) -> (f64, f64)| {
            let observations: Vec<Observation> = (entries.iter())
                .map(|&WeightedTally { period, variant, weight, tally }| {
                    let (successes, trials) = observe(tally);
                    Observation {
                        period,
                        variant,
                        successes: weight * successes,
                        trials: weight * trials,
                    }
                })
                .filter(|observation| observation.trials > 0.0)
                .collect();
            same_period::compare(&observations, timeline.periods.len(), &live)
        };

        let fit = compare(&|t| (t.conversions.min(t.exposures) as f64, t.exposures as f64));
        let sum = |of: fn(&same_period::Evidence) -> f64| fit.evidence.iter().map(of).sum::<f64>();
        let (successes, trials) = (sum(|e| e.successes), sum(|e| e.trials));
        let first_exposure = timeline.periods.iter().map(|p| p.start.min(p.last_exposure)).min();
        let rates: Vec<Beta> = (variants.iter().zip(&fit.evidence))
            .map(|(variant, e)| {
                let newcomer =
                    variant.added.zip(first_exposure).is_some_and(|(added, first)| first <= added);
                let siblings = Beta::FLAT.update(successes - e.successes, trials - e.trials);
                let usual = if newcomer { Beta::vague(siblings.mean()) } else { Beta::FLAT };
                variant.prior.unwrap_or(usual).update(e.weight * e.successes, e.weight * e.trials)
            })
            .collect();

        let (mut scores, mut order_prior) = (rates.clone(), None);
        if let Some(max_value) = experiment.settings.goal.max_value {
            let mut orders = vec![Orders::default(); variants.len()];
            for &WeightedTally { variant, weight, tally, .. } in &entries {
                orders[variant].count += weight * tally.conversions as f64;
                orders[variant].sum += weight * tally.value;
                orders[variant].square_sum += weight * tally.value_square;
            }
            let order_prior = *order_prior.insert(OrderValuePrior::of(&orders, max_value));
            // Prices move with sales too, so orders are compared within periods as well.
            let values =
                compare(&|t| (t.value / order_prior.poisson_scale(), t.conversions as f64));
            for ((score, orders), e) in scores.iter_mut().zip(orders).zip(values.evidence) {
                *score = order_prior
                    .mean_order(orders, e.trials, e.weight)
                    .per_exposure(*score, max_value);
            }
        }
        let shared_variances = vec![0.0; rates.len()];
        Self {
            positions,
            rates,
            scores,
            shared_variances,
            time_effects: fit.time_effects,
            order_prior,
        }
    }
}

fn entries(
    experiment: &Experiment,
    timeline: &Timeline,
    window: DataWindow,
    variants: &[&Variant],
) -> Vec<WeightedTally> {
    let columns: FxHashMap<VariantNo, usize> = variants.iter().map(|v| v.number).zip(0..).collect();
    let mut entries = Vec::new();
    for (index, period) in timeline.periods.iter().enumerate() {
        let weight = window.weight(period, experiment);
        entries.extend(period.tallies.iter().filter_map(|&(number, tally)| {
            Some(WeightedTally { period: index, variant: *columns.get(&number)?, weight, tally })
        }));
    }
    entries
}
