//! The model: from counts to one Beta for each variant. `docs/statistics.md` explains each step.

use super::outcome::Outcome;
use super::{Measure, WindowedCounts};
use crate::base::Timestamp;
use crate::stats::mixture::{self, Belief};
use crate::stats::pooling::SegmentMix;
use crate::stats::prior::{self, Binomial};
use crate::stats::{Beta, change, same_period, shifts};

/// What is believed of one measure, for the variants of some [`WindowedCounts`].
#[derive(Clone, Debug)]
pub struct Posterior {
    pub positions: Vec<usize>,
    /// Conversion rates, or value per exposure over `max_value`.
    pub beliefs: Vec<Beta>,
    /// See [`Belief::shared_variance`].
    pub shared_variances: Vec<f64>,
    /// The time effect of each period of the timeline.
    pub time_effects: Vec<f64>,
    pub measure: Measure,
    /// Each time at which the variants may last have changed, with its probability.
    pub changes: Vec<(Timestamp, f64)>,
    /// How often the overall rate has clearly shifted. It is counted for bandits only.
    pub shifts: usize,
    /// What the data say of each variant, as if all its visitors had come in one period.
    pub evidence: Vec<Binomial>,
}

/// A report must not mislead, whatever the traffic did. A choice that is wrong is soon put right, so
/// it can assume more, and learn faster.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Report,
    Choice,
}

impl Posterior {
    /// `mix` is given if the counts are the totals of several segments.
    pub fn fit(counts: &WindowedCounts, measure: Measure, mix: Option<&SegmentMix>) -> Self {
        Self::fit_for(Purpose::Report, counts, measure, mix)
    }

    /// The scores that choices are drawn from.
    pub fn for_choices(counts: &WindowedCounts) -> Self {
        Self::fit_for(Purpose::Choice, counts, counts.goal, None)
    }

    fn fit_for(
        purpose: Purpose,
        counts: &WindowedCounts,
        measure: Measure,
        mix: Option<&SegmentMix>,
    ) -> Self {
        let outcome = Outcome::of(counts, measure);
        let matured =
            || outcome.observations(counts, mix, |period| counts.adjustment.maturity.usual(period));
        let (observations, shifts, fit);
        if purpose == Purpose::Choice {
            observations = matured();
            shifts = shifts::find(&observations, &counts.series);
            let breaks = shifts.iter().map(|shift| shift.period);
            fit = same_period::compare_between(breaks, &observations, &counts.series, &counts.live);
        } else {
            observations = outcome.observations(counts, mix, |_| 1.0);
            shifts = if counts.follows_changes {
                shifts::find(&matured(), &counts.series)
            } else {
                Vec::new()
            };
            fit = same_period::compare(&observations, &counts.series, &counts.live);
        }
        let weights = outcome.weights(counts, &fit, mix);

        let (own, stated) =
            (outcome.binomials(&fit.evidence, &weights), stated_priors(counts, measure));
        let with_prior = |(own, prior): (&Binomial, &Option<Beta>)| {
            prior.map(|prior| prior.update(own.successes, own.trials))
        };
        let stated: Vec<Option<Beta>> = own.iter().zip(&stated).map(with_prior).collect();
        // A stated prior is left as it is, but it tells the other variants where to start.
        let known = own.iter().zip(&stated).map(|(&own, stated)| {
            stated.map_or(own, |beta| Binomial { successes: beta.alpha(), trials: beta.total() })
        });
        let mut components = prior::posterior(&known.collect::<Vec<_>>());
        let mut changes = Vec::new();
        if counts.follows_changes {
            let found =
                change::last_change(&observations, &fit, &shifts, &outcome.information(&weights));
            changes.extend(
                found.iter().map(|change| (counts.starts[change.period], change.probability)),
            );
            outcome.allow_for(found, &mut components, &weights);
        }
        let beliefs =
            mixture::collapse(&components).into_iter().zip(stated).map(|(usual, stated)| {
                let Belief { beta, shared_variance } = usual;
                stated.map_or((beta, shared_variance), |beta| (beta, 0.0))
            });
        let (beliefs, shared_variances) = beliefs.unzip();
        let (positions, time_effects) = (counts.positions.clone(), fit.time_effects);
        Self {
            positions,
            beliefs,
            shared_variances,
            time_effects,
            measure,
            changes,
            shifts: shifts.len(),
            evidence: own,
        }
    }

    /// Of what the goal ranks variants by, with no regard to segments.
    pub fn of_goal(counts: &WindowedCounts) -> Self {
        Self::fit(counts, counts.goal, None)
    }

    /// The likeliest time of the last change, if there has almost surely been one.
    pub fn clear_change(&self) -> Option<Timestamp> {
        let likeliest = self.changes.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        (self.changes.iter().map(|change| change.1).sum::<f64>() > 0.99).then_some(likeliest.0)
    }
}

/// Under a value goal, a prior on the conversion rate counts as conversions of the usual value.
fn stated_priors(counts: &WindowedCounts, measure: Measure) -> Vec<Option<Beta>> {
    let for_measure = |prior: Beta| match measure {
        Measure::Conversions => prior,
        Measure::Value { orders, max } => Beta::with_moments(
            prior.mean() * orders.mean / max,
            prior.relative_variance() + orders.spread / (prior.alpha() + 1.0),
        ),
    };
    counts.priors.iter().map(|prior| prior.map(for_measure)).collect()
}
