//! Between an experiment's counts, the log-linear model of periods, and the binomial model of the prior.

use super::windowed_counts::Entry;
use super::{Measure, WindowedCounts};
use crate::stats::Beta;
use crate::stats::change::{self, Change};
use crate::stats::mixture::Component;
use crate::stats::pooling::SegmentMix;
use crate::stats::prior::{Binomial, Hierarchy};
use crate::stats::same_period::{Evidence, Observation, PeriodFit};

/// What the log-linear model counts. That model has no upper bound, so where most visitors convert
/// it counts those who do not.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    measure: Measure,
    /// The overall score, from 0 to 1.
    level: f64,
    counts_failures: bool,
}

impl Outcome {
    pub fn of(counts: &WindowedCounts, measure: Measure) -> Self {
        let sum = |of: &dyn Fn(&Entry) -> f64| -> f64 {
            counts.entries.iter().map(|entry| counts.weights[entry.period] * of(entry)).sum()
        };
        let successes = measure.scale() * sum(&|entry| measure.successes(entry.tally));
        let level = (successes + 1e-9) / (sum(&|entry| entry.tally.exposures as f64) + 2e-9);
        Self {
            measure,
            level,
            counts_failures: level > 0.5 && matches!(measure, Measure::Conversions),
        }
    }

    /// `offset` multiplies the expected successes of each period.
    pub fn observations(
        self,
        counts: &WindowedCounts,
        mix: Option<&SegmentMix>,
        offset: impl Fn(usize) -> f64,
    ) -> Vec<Observation> {
        let observe = |&Entry { period, variant, tally }: &Entry| {
            let segments = mix.map_or(1.0, |mix| mix.factors[period * counts.live.len() + variant]);
            let mut factor = segments * offset(period) * counts.adjustment.factor(period, variant);
            let (mut successes, trials) = (self.measure.successes(tally), tally.exposures as f64);
            if self.counts_failures {
                successes = trials - successes;
                // What raises the successes by `factor` lowers the failures by as many.
                factor =
                    (1.0 + (1.0 - factor) * self.level / (1.0 - self.level).max(0.01)).max(0.05);
            }
            let weight = counts.weights[period];
            Observation {
                period,
                variant,
                successes: weight * successes,
                trials: weight * factor * trials,
            }
        };
        counts.entries.iter().map(observe).filter(|observation| observation.trials > 0.0).collect()
    }

    /// How many binomial trials each of a variant's trials is worth.
    pub fn weights(
        self,
        counts: &WindowedCounts,
        fit: &PeriodFit,
        mix: Option<&SegmentMix>,
    ) -> Vec<f64> {
        let weight = |(k, evidence): (usize, &Evidence)| {
            let values = match self.measure {
                Measure::Conversions => 1.0,
                Measure::Value { orders, max } => {
                    orders.weight(counts.orders[k], evidence.trials, max)
                }
            };
            let weight = values * mix.map_or(1.0, |mix| mix.weights[k]);
            let Binomial { successes, trials } = self.binomial(evidence, weight);
            let from_counts = Beta::FLAT.update(successes, trials).relative_variance();
            weight / (1.0 + counts.adjustment.maturity.variance(k) / from_counts)
        };
        fit.evidence.iter().enumerate().map(weight).collect()
    }

    fn binomial(self, evidence: &Evidence, weight: f64) -> Binomial {
        let counted = self.measure.scale() * evidence.successes;
        let (weight, trials) = (weight * evidence.weight, evidence.trials.max(counted));
        let successes = if self.counts_failures { trials - counted } else { counted };
        Binomial { successes: weight * successes, trials: weight * trials }
    }

    pub fn binomials(self, evidence: &[Evidence], weights: &[f64]) -> Vec<Binomial> {
        evidence
            .iter()
            .zip(weights)
            .map(|(evidence, &weight)| self.binomial(evidence, weight))
            .collect()
    }

    /// The information on each variant's log rate that one success brings.
    pub fn information(self, weights: &[f64]) -> Vec<f64> {
        let dispersion = self.level.max(1.0 - self.level) / self.measure.scale();
        weights.iter().map(|weight| weight / dispersion).collect()
    }

    /// Mixes `components`, which take the rates for constant, with the posterior after each change.
    pub fn allow_for(self, changes: Vec<Change>, components: &mut Vec<Component>, weights: &[f64]) {
        let unchanged = 1.0 - changes.iter().map(|change| change.probability).sum::<f64>();
        components.iter_mut().for_each(|component| component.weight *= unchanged.max(0.0));
        for change in changes {
            let since = self.binomials(&change.evidence, weights);
            let fit = Hierarchy::fit(&since, change::SPREAD, Beta::vague(self.level));
            components.extend(fit.components(change.probability));
        }
    }
}
