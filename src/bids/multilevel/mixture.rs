//! A group's prior for its items' rates, as a mixture of Betas, and an item's posterior as one Beta.

use crate::stats::Beta;

/// Weights, and the parameters of each Beta. The weights have seen all the data already, so an
/// item's own counts update the Betas alone.
#[derive(Clone, Debug, Default)]
pub struct Mixture(pub(super) Vec<(f64, (f64, f64))>);

#[derive(Clone, Copy, Debug)]
pub struct Shrunk {
    pub belief: Beta,
    /// The weight of the item's observed rate against its group's.
    pub own_weight: f64,
}

impl From<Beta> for Mixture {
    fn from(prior: Beta) -> Self {
        Self(vec![(1.0, (prior.alpha(), prior.beta()))])
    }
}

impl Mixture {
    /// The Beta with the mixture's mean and its mean of `ln(rate * (1 - rate))`. Matching the
    /// variance instead would put the lower quantiles, which bids rest on, too low.
    pub fn shrink(&self, successes: f64, trials: f64) -> Shrunk {
        let log_term =
            |alpha: f64, beta: f64| digamma(alpha) + digamma(beta) - 2.0 * digamma(alpha + beta);
        let (mut mean, mut target, mut own_weight, mut total) = (0.0, 0.0, 0.0, 0.0);
        for &(weight, (alpha, beta)) in &self.0 {
            let (alpha, beta) = (alpha + successes, beta + trials - successes);
            mean += weight * alpha / (alpha + beta);
            target += weight * log_term(alpha, beta);
            own_weight += weight * trials / (alpha + beta);
            total += weight * (alpha + beta);
        }
        // The term's shortfall from that of a point mass is nearly proportional to 1 / total.
        let limit = (mean * (1.0 - mean)).ln();
        if self.0.len() > 1 && limit - target > 1e-12 {
            for _ in 0..20 {
                let ratio =
                    (limit - log_term(mean * total, (1.0 - mean) * total)) / (limit - target);
                total *= ratio.clamp(0.01, 100.0).powf(0.9);
                if (ratio - 1.0).abs() < 1e-6 {
                    break;
                }
            }
        }
        let belief = Beta::new(mean * total, (1.0 - mean) * total).unwrap_or(Beta::vague(mean));
        Shrunk { belief, own_weight }
    }
}

/// By recurrence, and then the asymptotic series.
fn digamma(mut x: f64) -> f64 {
    let mut sum = 0.0;
    while x < 6.0 {
        sum -= 1.0 / x;
        x += 1.0;
    }
    let s = 1.0 / (x * x);
    sum + x.ln() - 0.5 / x - s * (1.0 / 12.0 - s * (1.0 / 120.0 - s / 252.0))
}
