//! The shares that Thompson sampling would give, in closed form and in a fraction of a microsecond.
//!
//! The cube root of a rate's belief is nearly normal (Wilson and Hilferty, 1931), and so is the largest
//! of several normal variables (Clark, "The greatest of a finite set of random variables", 1961).

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use smallvec::SmallVec;

use super::{Beta, Direction};

pub type Shares = SmallVec<[f64; 8]>;

/// A belief on a scale where it is normal, and where higher is better.
#[derive(Clone, Copy, Debug, Default)]
pub struct Normal {
    pub mean: f64,
    variance: f64,
}

/// A belief in a rate, as the cube root of its mean and its variance over the squared mean.
#[derive(Clone, Copy, Debug)]
pub struct CubeRoot {
    pub root: f64,
    pub relative_variance: f64,
}

impl CubeRoot {
    pub fn of(belief: Beta) -> Self {
        Self { root: belief.mean().cbrt(), relative_variance: belief.relative_variance() }
    }

    /// The belief in the product of two that are independent.
    pub fn times(self, other: Self) -> Self {
        let relative_variance = self.relative_variance + other.relative_variance;
        Self { root: self.root * other.root, relative_variance }
    }

    pub fn normal(self, direction: Direction) -> Normal {
        let (root, variance) = (self.root, self.relative_variance.clamp(1e-18, 4.0) * (1.0 / 9.0));
        Normal {
            mean: direction.sign() * root * (1.0 - variance),
            variance: root * root * variance,
        }
    }
}

/// The standard normal's distribution function, within 1.5e-7, and its density. It needs no exponential
/// (Abramowitz and Stegun, "Handbook of mathematical functions", 26.2.19).
fn normal_cdf_and_density(z: f64) -> (f64, f64) {
    const D: [f64; 6] =
        [0.049_867_347, 0.021_141_006_1, 0.003_277_626_3, 3.800_36e-5, 4.889_06e-5, 5.383e-6];
    let x = z.abs().min(40.0);
    let (square, fourth) = (x * x, x.powi(4));
    let sum =
        (1.0 + D[0] * x) + square * (D[1] + D[2] * x) + fourth * (D[3] + D[4] * x + D[5] * square);
    let slope = (D[0] + 2.0 * D[1] * x)
        + square * (3.0 * D[2] + 4.0 * D[3] * x)
        + fourth * (5.0 * D[4] + 6.0 * D[5] * x);
    let inverse = sum.recip();
    let tail = inverse.powi(16) / 2.0;
    (0.5 + (0.5 - tail).copysign(z), 16.0 * tail * inverse * slope)
}

impl Normal {
    /// With `factor` times the standard deviation.
    pub fn narrowed(self, factor: f64) -> Self {
        Self { variance: self.variance * factor * factor, ..self }
    }

    pub fn draw(self, rng: &mut impl Rng) -> f64 {
        self.mean + self.variance.sqrt() * rng.sample::<f64, _>(StandardNormal)
    }

    /// How far it is ahead, in standard deviations.
    fn lead_over(self, other: Self) -> f64 {
        (self.mean - other.mean) / (self.variance + other.variance).sqrt()
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        let (gap, spread) = (self.mean - other.mean, (self.variance + other.variance).sqrt());
        let (ahead, density) = normal_cdf_and_density(gap / spread);
        let bump = spread * density;
        // Both moments are taken about the other's mean, so that no large terms cancel.
        let mean = gap * ahead + bump;
        let square =
            (gap * gap + self.variance) * ahead + other.variance * (1.0 - ahead) + gap * bump;
        Self {
            mean: other.mean + mean,
            variance: (square - mean * mean).max(self.variance.min(other.variance) / 4.0),
        }
    }
}

/// For each of `N` contests of one size, about the probability that each belief is the best.
///
/// Each step waits for the one before, so several contests side by side take little longer than one.
pub fn win_probabilities<const N: usize>(contests: [&[Normal]; N]) -> [Shares; N] {
    let last = contests[0].len() - 1;
    if last == 0 {
        return contests.map(|_| Shares::from_elem(1.0, 1));
    }
    let larger = |a: [Normal; N], b: [Normal; N]| std::array::from_fn(|i| a[i].max(b[i]));
    // The best of the beliefs up to each, and of those from each on.
    let mut up_to: SmallVec<[_; 8]> =
        (0..=last).map(|k| contests.map(|beliefs| beliefs[k])).collect();
    let mut from = up_to.clone();
    let (up_to, from) = (&mut up_to[..], &mut from[..]);
    for k in 1..last {
        up_to[k] = larger(up_to[k - 1], up_to[k]);
        from[last - k] = larger(from[last - k], from[last - k + 1]);
    }
    let best_other = |k: usize| match k {
        0 => from[1],
        _ if k == last => up_to[k - 1],
        _ => larger(up_to[k - 1], from[k + 1]),
    };
    let best_others: SmallVec<[_; 8]> = (0..=last).map(best_other).collect();
    std::array::from_fn(|i| chances(contests[i], best_others.iter().map(|best| best[i])))
}

/// Each belief's chance to beat the best of the others, scaled so that they add up to 1.
fn chances(beliefs: &[Normal], best_others: impl Iterator<Item = Normal>) -> Shares {
    // A wide rival makes the best of the others seem to reach below these two, which it cannot.
    let [leader, safest] = [0.0, 2.0].map(|caution| {
        Direction::Maximize
            .best(beliefs.iter().map(|belief| belief.mean - caution * belief.variance.sqrt()))
    });
    let chance = |((k, belief), best_other): ((usize, &Normal), Normal)| {
        let over =
            |rival: usize| if rival == k { f64::MAX } else { belief.lead_over(beliefs[rival]) };
        normal_cdf_and_density(belief.lead_over(best_other).min(over(leader)).min(over(safest))).0
    };
    let mut shares: Shares = beliefs.iter().enumerate().zip(best_others).map(chance).collect();
    let total: f64 = shares.iter().sum();
    shares.iter_mut().for_each(|share| *share /= total);
    shares
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::stats::Contest;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_normal_distribution_is_near_the_exact_one(z in -9.0..9.0f64) {
            let (below, density) = normal_cdf_and_density(z);
            prop_assert!((below - libm::erfc(-z / 2f64.sqrt()) / 2.0).abs() < 1.5e-7);
            prop_assert!((density - (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt()).abs() < 2e-6);
        }

        #[test]
        fn the_shares_are_near_the_exact_win_probabilities(
            arms in prop::collection::vec((0.03..0.06, 2.0..5.0), 1..12),
            direction in prop::sample::select(vec![Direction::Maximize, Direction::Minimize]),
        ) {
            let belief = |&(rate, size): &(f64, f64)| Beta::FLAT.update(rate * 10f64.powf(size), 10f64.powf(size));
            let beliefs: Vec<Beta> = arms.iter().map(belief).collect();
            let normals: Vec<_> = beliefs.iter().map(|&b| CubeRoot::of(b).normal(direction)).collect();
            let ([near], exact) = (win_probabilities([&normals]), Contest::of(&beliefs, direction).win_probability);
            let distance = near.iter().zip(&exact).map(|(a, b)| (a - b).abs()).sum::<f64>() / 2.0;
            prop_assert!(distance < if arms.len() <= 2 { 0.01 } else { 0.15 }, "{near:?} {exact:?}");
        }
    }
}
