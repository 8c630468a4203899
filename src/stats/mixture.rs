//! Turning a mixture of posteriors into one Beta for each variant.

use super::Beta;

/// The mean and variance of one rate.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub mean: f64,
    pub variance: f64,
}

/// One account of all the variants, under which their rates are independent.
#[derive(Clone, Debug)]
pub struct Component {
    pub weight: f64,
    pub rates: Vec<Moments>,
}

#[derive(Clone, Copy, Debug)]
pub struct Belief {
    /// What to compare the variant by.
    pub beta: Beta,
    /// Further relative variance, from an error that all variants share. It widens the rate's
    /// interval, and cancels in comparisons.
    pub shared_variance: f64,
}

/// Independent Betas with the mixture's means, whose differences vary as much as they do in the
/// mixture. What moves all variants together is kept apart. The weights must add up to 1.
pub fn collapse(components: &[Component]) -> Vec<Belief> {
    let count = components.first().map_or(0, |component| component.rates.len());
    let average = |of: &dyn Fn(&Component) -> f64| -> f64 {
        components.iter().map(|component| component.weight * of(component)).sum()
    };
    let means: Vec<f64> = (0..count).map(|k| average(&|c| c.rates[k].mean)).collect();
    let within: Vec<f64> = (0..count).map(|k| average(&|c| c.rates[k].variance)).collect();
    let precision: f64 = within.iter().map(|variance| variance.recip()).sum();
    let share = |k: usize| 1.0 / (within[k] * precision);

    let (mut total, mut contrast) = (vec![0.0; count], vec![0.0; count]);
    for Component { weight, rates } in components {
        let common: f64 = (0..count).map(|k| share(k) * (rates[k].mean - means[k])).sum();
        for k in 0..count {
            let deviation = rates[k].mean - means[k];
            total[k] += weight * deviation.powi(2);
            // A variant is part of `common` itself, which hides that share of its variance.
            contrast[k] += weight * (deviation - common).powi(2) / (1.0 - share(k)).max(1e-9);
        }
    }
    let belief = |k: usize| Belief {
        beta: Beta::with_moments(means[k], (within[k] + contrast[k]) / means[k].powi(2)),
        shared_variance: (total[k] - contrast[k]).max(0.0) / means[k].powi(2),
    };
    (0..count).map(belief).collect()
}

/// Probabilities in proportion to the exponentials of `logs`, and the log of their sum.
pub(super) fn normalise(logs: &[f64]) -> (Vec<f64>, f64) {
    let most = logs.iter().copied().fold(f64::MIN, f64::max);
    let sum: f64 = logs.iter().map(|log| (log - most).exp()).sum();
    (logs.iter().map(|log| (log - most).exp() / sum).collect(), most + sum.ln())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_difference_of_two_keeps_its_variance(
            weight in 0.01..0.99f64,
            means in prop::array::uniform4(0.04..0.06f64),
            variances in prop::array::uniform4(1e-8..1e-4f64),
        ) {
            let rates = |from: usize| [from, from + 1].map(|i| Moments { mean: means[i], variance: variances[i] }).into();
            let beliefs = collapse(&[Component { weight, rates: rates(0) }, Component { weight: 1.0 - weight, rates: rates(2) }]);
            let apart = (means[0] - means[1]) - (means[2] - means[3]);
            let exact = weight * (variances[0] + variances[1]) + (1.0 - weight) * (variances[2] + variances[3])
                + weight * (1.0 - weight) * apart * apart;
            let kept: f64 = beliefs.iter().map(|b| b.beta.relative_variance() * b.beta.mean().powi(2)).sum();
            prop_assert!((kept / exact - 1.0).abs() < 1e-6);
        }
    }
}
