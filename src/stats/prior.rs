//! The default prior: the variants' rates scatter around one unknown centre, most often by little.
//!
//! Under a flat prior, a test that is watched all the time stops on its luckiest moment and
//! overstates its lift. This prior takes the luck out. It mixes several spreads, so its tails are
//! heavy: it gives way to a difference that is clearly large.

use libm::lgamma;

use super::Beta;
use super::mixture::{Component, Moments, normalise};

/// Standard deviations of the lift between two variants, each with its prior probability.
const SPREADS: [(f64, f64); 5] =
    [(0.04, 0.02), (0.095, 0.56), (0.25, 0.12), (0.6, 0.2), (1.5, 0.1)];

/// Successes among trials. Neither need be whole.
#[derive(Clone, Copy, Debug)]
pub struct Binomial {
    pub successes: f64,
    pub trials: f64,
}

/// The posterior of the variants' rates.
pub fn posterior(counts: &[Binomial]) -> Vec<Component> {
    let fits = SPREADS.map(|(spread, _)| Hierarchy::fit(counts, spread, Beta::FLAT));
    let logs: Vec<f64> =
        fits.iter().zip(SPREADS).map(|(fit, (_, prior))| prior.ln() + fit.log_evidence()).collect();
    fits.iter().zip(normalise(&logs).0).flat_map(|(fit, weight)| fit.components(weight)).collect()
}

/// The beta-binomial model for one spread of the lift.
pub struct Hierarchy<'a> {
    counts: &'a [Binomial],
    /// The prior of each variant's rate, given the best estimate of the centre.
    prior: Beta,
    centre_variance: f64,
}

impl<'a> Hierarchy<'a> {
    /// `guess` says where the centre is while there are hardly any counts.
    pub fn fit(counts: &'a [Binomial], spread: f64, guess: Beta) -> Self {
        // The guess is dealt out in proportion to trials, so that it fades as they grow.
        let trials: f64 = counts.iter().map(|c| c.trials + 1e-9).sum();
        let centre_of = |strength: f64| {
            counts.iter().fold((0.0, 0.0), |sum, c| {
                let (share, weight) =
                    ((c.trials + 1e-9) / trials, 1.0 / (1.0 + c.trials / strength));
                let successes = sum.0 + weight * (c.successes + share * guess.alpha());
                (successes, sum.1 + weight * (c.trials + share * guess.total()))
            })
        };
        let (mut prior, mut strength, mut centre_variance) = (guess, f64::INFINITY, 0.0);
        for _ in 0..4 {
            let (successes, trials) = centre_of(strength);
            let centre = (successes / trials).clamp(1e-30, 1.0 - 1e-12);
            // A lift is relative to the rarer outcome, so that rates near 100% stay below it.
            let deviation = spread / 2f64.sqrt() * centre.min(1.0 - centre);
            prior = Beta::with_moments(centre, (deviation / centre).powi(2));
            (strength, centre_variance) = (prior.total(), centre * (1.0 - centre) / (trials + 1.0));
        }
        Self { counts, prior, centre_variance }
    }

    /// The log of the marginal likelihood, with the centre integrated out by Laplace's method.
    fn log_evidence(&self) -> f64 {
        let ln_beta = |b: Beta| lgamma(b.alpha()) + lgamma(b.beta()) - lgamma(b.total());
        let (before, centre) = (ln_beta(self.prior), self.prior.mean());
        let likelihood =
            self.counts.iter().map(|c| ln_beta(self.prior.update(c.successes, c.trials)) - before);
        likelihood.sum::<f64>() + (self.centre_variance.sqrt() / (centre * (1.0 - centre))).ln()
    }

    /// The posterior, with the centre one standard deviation to either side.
    pub fn components(&self, weight: f64) -> [Component; 2] {
        [-1.0, 1.0].map(|side| {
            let rate = |c: &Binomial| {
                let own = self.prior.update(c.successes, c.trials);
                let shrinkage = self.prior.total() / own.total();
                Moments {
                    mean: own.mean() + side * shrinkage * self.centre_variance.sqrt(),
                    variance: own.relative_variance() * own.mean().powi(2),
                }
            };
            Component { weight: weight / 2.0, rates: self.counts.iter().map(rate).collect() }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::stats::mixture::collapse;
    use crate::stats::{Contest, Direction};
    use crate::testing::seeded;

    fn beliefs(counts: &[(f64, f64)]) -> Vec<Beta> {
        let counts: Vec<_> =
            counts.iter().map(|&(successes, trials)| Binomial { successes, trials }).collect();
        collapse(&posterior(&counts)).iter().map(|belief| belief.beta).collect()
    }

    fn loss(counts: &[(f64, f64)]) -> f64 {
        let beliefs = beliefs(counts);
        Contest::of(&beliefs, Direction::Maximize).expected_loss[0] / beliefs[0].mean()
    }

    #[test]
    fn an_early_lucky_lead_still_carries_risk() {
        // Under a flat prior this loss is 0.2%.
        assert!(loss(&[(14.0, 300.0), (5.0, 300.0)]) > 0.01);
    }

    #[test]
    fn a_disastrous_variant_with_little_traffic_is_no_risk() {
        assert!(loss(&[(5000.0, 100_000.0), (0.0, 300.0)]) < 1e-3);
    }

    #[test]
    fn the_loss_falls_smoothly_as_the_lead_grows() {
        let losses: Vec<f64> =
            (20..60).map(|s| loss(&[(s.into(), 1000.0), (20.0, 1000.0)])).collect();
        assert!(
            losses.windows(2).all(|pair| (1.0..2.0).contains(&(pair[0] / pair[1]))),
            "{losses:?}"
        );
    }

    #[test]
    fn a_large_difference_is_hardly_shrunk() {
        let beliefs = beliefs(&[(300.0, 1000.0), (100.0, 10_000.0)]);
        assert!(
            (beliefs[0].mean() / 0.3 - 1.0).abs() < 0.02
                && (beliefs[1].mean() / 0.01 - 1.0).abs() < 0.02
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn swapping_successes_and_failures_mirrors_any_beliefs(
            cells in prop::collection::vec((-1.0..7.0f64, -0.2..1.2f64), 1..6),
        ) {
            let counts: Vec<(f64, f64)> = cells.iter().map(|&(size, rate)| {
                let trials = 10f64.powf(size).floor();
                ((trials * rate.clamp(0.0, 1.0)).floor(), trials)
            }).collect();
            let mirrored: Vec<_> = counts.iter().map(|&(successes, trials)| (trials - successes, trials)).collect();
            for (own, mirrored) in beliefs(&counts).into_iter().zip(beliefs(&mirrored)) {
                prop_assert!((own.mean() + mirrored.mean() - 1.0).abs() < 1e-4);
                prop_assert!((own.total() / mirrored.total() - 1.0).abs() < 1e-2);
            }
        }
    }
}
