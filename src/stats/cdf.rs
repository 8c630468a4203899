//! Probabilities and quantiles of one Beta, and of the ratio of two.

use super::Beta;
use super::quadrature::{Density, NODES, Panel, logistic, logit};

#[derive(Clone, Copy)]
struct Knot {
    log_odds: f64,
    density: f64,
    below: f64,
    /// The probability that this knot stands for in an integral.
    mass: f64,
}

/// The distribution function of a Beta, tabulated once and accurate to about 1e-6 at any size.
pub struct Cdf {
    /// Descending.
    knots: Vec<Knot>,
    relative_variance: f64,
}

impl Cdf {
    /// Tabulates `belief`.
    pub fn of(belief: Beta) -> Self {
        let density = Density::of(belief);
        let (mut knots, mut top, mut below) = (Vec::with_capacity(32 * NODES), density.high, 1.0);
        while top > density.low {
            // Interpolation needs closer knots than integration does, except far out in the long lower tail.
            let step = density.step(top) / if below < 1e-4 { 1.0 } else { 2.0 };
            let bottom = (top - step).min(top.next_down());
            let panel = Panel::new(top, bottom);
            let values = panel.nodes.map(|t| density.at(t));
            let above = panel.integrals_above(&values);
            knots.extend((0..NODES).map(|i| Knot {
                log_odds: panel.nodes[i],
                density: values[i],
                below: below - above[i],
                mass: panel.weights[i] * values[i],
            }));
            below -= panel.integral(&values);
            top = bottom;
        }
        Self { knots, relative_variance: belief.relative_variance() }
    }

    /// The probability that the rate is below `rate`.
    pub fn below(&self, rate: f64) -> f64 {
        let t = logit(rate.clamp(0.0, 1.0));
        match self.knots.partition_point(|knot| knot.log_odds > t) {
            0 => 1.0,
            next if next == self.knots.len() => 0.0,
            next => {
                let (low, high) = (self.knots[next], self.knots[next - 1]);
                let place = (t - low.log_odds) / (high.log_odds - low.log_odds);
                interpolate(low, high, place).clamp(0.0, 1.0)
            }
        }
    }

    /// The rate below which `probability` of the belief lies.
    pub fn quantile(&self, probability: f64) -> f64 {
        let next = self.knots.partition_point(|knot| knot.below > probability);
        let next = next.clamp(1, self.knots.len() - 1);
        let (low, high) = (self.knots[next], self.knots[next - 1]);
        let width = high.log_odds - low.log_odds;
        let newton_step = |u: f64, _| {
            let slope = width * (low.density + u * (high.density - low.density));
            let miss = interpolate(low, high, u) - probability;
            (u - miss / slope.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0)
        };
        logistic(low.log_odds + width * (0..4).fold(0.5, newton_step))
    }

    /// The central interval that holds 95% of the belief.
    pub fn interval(&self) -> (f64, f64) {
        (self.quantile(0.025), self.quantile(0.975))
    }

    /// The probability that this rate is below `ratio` times an independent `other`.
    pub fn ratio_below(&self, other: &Self, ratio: f64) -> f64 {
        if self.relative_variance < other.relative_variance {
            return 1.0 - other.ratio_below(self, 1.0 / ratio);
        }
        let below =
            other.knots.iter().map(|knot| knot.mass * self.below(ratio * logistic(knot.log_odds)));
        below.sum::<f64>().clamp(0.0, 1.0)
    }

    /// The central 95% interval of this rate divided by an independent `other`.
    pub fn ratio_interval(&self, other: &Self) -> (f64, f64) {
        // The sum runs over the narrower belief, so that the wider one is smooth between knots.
        if self.relative_variance < other.relative_variance {
            let (low, high) = other.ratio_interval(self);
            return (1.0 / high, 1.0 / low);
        }
        let divisors: Vec<(f64, f64)> = (other.knots.iter())
            .filter(|knot| knot.mass > 1e-7)
            .map(|knot| (logistic(knot.log_odds), knot.mass))
            .collect();
        let log_quantile = |cdf: &Self, p: f64| cdf.quantile(p).max(1e-100).ln();
        let low = log_quantile(self, 0.01) - log_quantile(other, 0.99);
        let high = log_quantile(self, 0.99) - log_quantile(other, 0.01);
        let quantile = |probability: f64| {
            let too_low = |log_ratio: f64| {
                let ratio = log_ratio.exp();
                let below = divisors.iter().map(|(rate, mass)| mass * self.below(ratio * rate));
                below.sum::<f64>() < probability
            };
            bisect(low, high, too_low).exp()
        };
        (quantile(0.025), quantile(0.975))
    }
}

/// The cubic that matches the distribution function and its slope at both knots, where `u` is 0 and 1.
fn interpolate(low: Knot, high: Knot, u: f64) -> f64 {
    let (width, rise) = (high.log_odds - low.log_odds, high.below - low.below);
    let bend = (1.0 - u) * (low.density * width - rise) - u * (high.density * width - rise);
    low.below + u * rise + u * (1.0 - u) * bend
}

fn bisect(mut low: f64, mut high: f64, too_low: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..20 {
        let middle = (low + high) / 2.0;
        if too_low(middle) { low = middle } else { high = middle }
    }
    (low + high) / 2.0
}

/// The probability that a chi-square variable exceeds `statistic`.
pub(crate) fn chi_square_tail(statistic: f64, degrees_of_freedom: f64) -> f64 {
    // B times a Beta(a, B) variable tends to a Gamma(a) variable.
    const LARGE: f64 = 1e12;
    Beta::new(degrees_of_freedom / 2.0, LARGE)
        .map_or(1.0, |beta| 1.0 - Cdf::of(beta).below(statistic / 2.0 / LARGE))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn quantiles_of_a_power_law_match_its_closed_form(size in -1.0..9.0f64, p in 0.01..0.99f64) {
            let beta = 10f64.powf(size);
            let rate = Cdf::of(Beta::new(1.0, beta).unwrap()).quantile(p);
            let exact = -((-p).ln_1p() / beta).exp_m1();
            prop_assert!((rate / exact - 1.0).abs() < 1e-4);
        }

        #[test]
        fn a_quantile_has_its_probability_below_it(a in -0.5..9.0f64, b in 0.0..9.0f64, p in 0.01..0.99f64) {
            let cdf = Cdf::of(Beta::new(10f64.powf(a), 10f64.powf(b)).unwrap());
            prop_assert!((cdf.below(cdf.quantile(p)) - p).abs() < 1e-5);
        }
    }

    #[test]
    fn ten_in_fifty_has_the_known_quantile() {
        assert!((Cdf::of(Beta::FLAT.update(10.0, 50.0)).quantile(0.2) - 0.1630874).abs() < 2e-7);
    }

    #[test]
    fn the_ratio_of_two_flat_rates_spans_a_twentieth_to_twenty() {
        let (low, high) = Cdf::of(Beta::FLAT).ratio_interval(&Cdf::of(Beta::FLAT));
        assert!((low - 0.05).abs() < 1e-4 && (high - 20.0).abs() < 0.02, "{low} {high}");
    }

    #[test]
    fn chi_square_tails_match_the_tables() {
        assert!((chi_square_tail(10.828, 1.0) - 0.001).abs() < 1e-6);
        assert!((chi_square_tail(18.307, 10.0) - 0.05).abs() < 1e-5);
    }
}
