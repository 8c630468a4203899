//! From counts to one Beta for each variant, by same-period comparison.

use rustc_hash::FxHashMap;

use super::{Experiment, Period, Tally, Timeline, Timestamp, Variant, VariantNo};
use crate::stats::Beta;
use crate::stats::same_period::{self, Observation};
use crate::stats::value::{Market, Orders};

/// Retired variants help to compare the live ones that they met. This many of the latest take part.
const RETIRED_WITNESSES: usize = 16;

/// Which of the counts a fit looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lens {
    /// What is best to show now.
    Present(Timestamp),
    /// The same, from visitors whose window has closed. A variant that converts sooner looks
    /// better early, so a verdict sees only these.
    Closed(Timestamp),
    /// Every variant and period at full weight, to judge the past by.
    Hindsight,
}

impl Lens {
    pub(super) fn weight(self, period: &Period, experiment: &Experiment) -> f64 {
        let settings = &experiment.settings;
        match self {
            Self::Hindsight => 1.0,
            Self::Closed(now) if period.closes(settings.conversion_window) > now => 0.0,
            Self::Present(now) | Self::Closed(now) => period.freshness(settings.half_life, now),
        }
    }

    /// The positions of the variants that take part: first the live ones, in order.
    pub(super) fn variants(self, experiment: &Experiment) -> Vec<usize> {
        let retired = if self == Self::Hindsight { usize::MAX } else { RETIRED_WITNESSES };
        let variants = &experiment.variants;
        variants
            .live()
            .iter()
            .copied()
            .chain(variants.retired().into_iter().take(retired))
            .collect()
    }
}

/// Beliefs about the variants that a [`Lens`] takes in, in its order.
#[derive(Clone, Debug)]
pub struct Posterior {
    pub positions: Vec<usize>,
    /// Conversion rates.
    pub rates: Vec<Beta>,
    /// What the goal ranks variants by: the rates again, or value per exposure over `max_value`.
    pub scores: Vec<Beta>,
    /// For each rate, relative variance beyond its Beta's that all variants share.
    pub shared_variances: Vec<f64>,
    /// The level of each period of the timeline.
    pub levels: Vec<f64>,
    pub market: Option<Market>,
}

/// A variant's counts in one period, with the weight that the lens gives them.
struct Entry {
    period: usize,
    variant: usize,
    weight: f64,
    tally: Tally,
}

impl Posterior {
    pub fn fit(experiment: &Experiment, timeline: &Timeline, lens: Lens) -> Self {
        let positions = lens.variants(experiment);
        let variants: Vec<&Variant> = positions.iter().map(|&k| &experiment.variants[k]).collect();
        let live: Vec<bool> = variants.iter().map(|variant| variant.is_live()).collect();
        let entries = entries(experiment, timeline, lens, &variants);
        let compare = |observe: &dyn Fn(Tally) -> (f64, f64)| {
            let observations: Vec<Observation> = (entries.iter())
                .map(|&Entry { period, variant, weight, tally }| {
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

        let comparison = compare(&|t| (t.conversions.min(t.exposures) as f64, t.exposures as f64));
        let sum =
            |of: fn(&same_period::Evidence) -> f64| comparison.evidence.iter().map(of).sum::<f64>();
        let (successes, trials) = (sum(|e| e.successes), sum(|e| e.trials));
        let first_exposure = timeline.periods.iter().map(|p| p.start.min(p.last_exposure)).min();
        let rates: Vec<Beta> = (variants.iter().zip(&comparison.evidence))
            .map(|(variant, e)| {
                let newcomer =
                    variant.added.zip(first_exposure).is_some_and(|(added, first)| first <= added);
                let siblings = Beta::FLAT.update(successes - e.successes, trials - e.trials);
                let usual = if newcomer { Beta::vague(siblings.mean()) } else { Beta::FLAT };
                variant.prior.unwrap_or(usual).update(e.weight * e.successes, e.weight * e.trials)
            })
            .collect();

        let (mut scores, mut market) = (rates.clone(), None);
        if let Some(max_value) = experiment.settings.goal.max_value {
            let mut orders = vec![Orders::default(); variants.len()];
            entries
                .iter()
                .for_each(|entry| entry.tally.add_to(&mut orders[entry.variant], entry.weight));
            let market = *market.insert(Market::of(&orders, max_value));
            // Prices move with sales too, so orders are compared within periods as well.
            let values = compare(&|t| (t.value / market.unit(), t.conversions as f64));
            for ((score, orders), e) in scores.iter_mut().zip(orders).zip(values.evidence) {
                *score =
                    market.mean_order(orders, e.trials, e.weight).per_exposure(*score, max_value);
            }
        }
        let shared_variances = vec![0.0; rates.len()];
        Self { positions, rates, scores, shared_variances, levels: comparison.levels, market }
    }
}

impl Tally {
    pub(super) fn add_to(self, orders: &mut Orders, weight: f64) {
        orders.count += weight * self.conversions as f64;
        orders.sum += weight * self.value;
        orders.square_sum += weight * self.value_square;
    }
}

fn entries(
    experiment: &Experiment,
    timeline: &Timeline,
    lens: Lens,
    variants: &[&Variant],
) -> Vec<Entry> {
    let columns: FxHashMap<VariantNo, usize> = variants.iter().map(|v| v.number).zip(0..).collect();
    let mut entries = Vec::new();
    for (index, period) in timeline.periods.iter().enumerate() {
        let weight = lens.weight(period, experiment);
        entries.extend(period.tallies.iter().filter_map(|&(number, tally)| {
            Some(Entry { period: index, variant: *columns.get(&number)?, weight, tally })
        }));
    }
    entries
}
