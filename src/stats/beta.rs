//! The Beta distribution, which every belief in banditd is expressed as.

use serde::{Deserialize, Serialize};

/// A Beta distribution over a rate. Both parameters are positive and finite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beta {
    alpha: f64,
    beta: f64,
}

impl Beta {
    /// Beta(1, 1): every rate is equally likely.
    pub const FLAT: Self = Self { alpha: 1.0, beta: 1.0 };

    /// Beta(½, ½), which lets the counts speak even when they are few.
    pub(crate) const JEFFREYS: Self = Self { alpha: 0.5, beta: 0.5 };

    /// `None` unless both parameters are positive and finite.
    pub fn new(alpha: f64, beta: f64) -> Option<Self> {
        (alpha > 0.0 && beta > 0.0 && (alpha + beta).is_finite()).then_some(Self { alpha, beta })
    }

    /// The widest Beta with this mean whose density stays finite: its smaller parameter is 1.
    pub(crate) fn vague(mean: f64) -> Self {
        let mean = inside_unit_interval(mean);
        let smaller = mean.min(1.0 - mean);
        Self { alpha: mean / smaller, beta: (1.0 - mean) / smaller }
    }

    /// The Beta with this mean and this variance over the squared mean, or the nearest that exists.
    pub(crate) fn with_moments(mean: f64, relative_variance: f64) -> Self {
        let mean = inside_unit_interval(mean);
        let total = ((1.0 - mean) / (mean * relative_variance.max(1e-18)) - 1.0).max(1.0);
        Self { alpha: mean * total, beta: (1.0 - mean) * total }
    }

    /// The posterior after `successes` in `trials`, neither of which need be whole.
    #[must_use]
    pub fn update(self, successes: f64, trials: f64) -> Self {
        Self {
            alpha: self.alpha + successes.max(0.0),
            beta: self.beta + (trials - successes).max(0.0),
        }
    }

    /// The same mean, with about `factor` times the standard deviation.
    pub(crate) fn narrowed(self, factor: f64) -> Self {
        Self { alpha: self.alpha / factor.powi(2), beta: self.beta / factor.powi(2) }
    }

    /// The first parameter: successes, the prior's included.
    pub fn alpha(self) -> f64 {
        self.alpha
    }

    /// The second parameter: failures, the prior's included.
    pub fn beta(self) -> f64 {
        self.beta
    }

    /// The number of trials that this belief is worth.
    pub fn total(self) -> f64 {
        self.alpha + self.beta
    }

    /// The expected rate.
    pub fn mean(self) -> f64 {
        self.alpha / self.total()
    }

    /// The density at `rate`, as a share of the density at the mean.
    pub(crate) fn relative_density(self, rate: f64) -> f64 {
        let (mean, rate) = (self.mean(), inside_unit_interval(rate));
        let failures = (self.beta - 1.0) * ((1.0 - rate) / (1.0 - mean)).ln();
        ((self.alpha - 1.0) * (rate / mean).ln() + failures).exp()
    }

    /// The variance over the squared mean.
    pub(crate) fn relative_variance(self) -> f64 {
        self.beta / (self.alpha * (self.total() + 1.0))
    }
}

fn inside_unit_interval(mean: f64) -> f64 {
    if mean.is_nan() { 0.5 } else { mean.clamp(1e-30, 1.0 - 1e-12) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_must_be_positive_and_finite() {
        for bad in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert_eq!(Beta::new(bad, 1.0), None);
            assert_eq!(Beta::new(1.0, bad), None);
        }
    }

    #[test]
    fn moments_give_back_the_distribution() {
        let beta = Beta::FLAT.update(12.0, 340.0);
        let again = Beta::with_moments(beta.mean(), beta.relative_variance());
        assert!((again.alpha() - 13.0).abs() < 1e-9 && (again.beta() - 329.0).abs() < 1e-9);
    }
}
