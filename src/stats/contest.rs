//! Win probability and expected loss of any number of Beta beliefs, by one shared integral.

use super::Beta;
use super::quadrature::{Density, NODES, Panel, logistic};

/// Which end of the scale wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The highest rate is the best.
    Maximize,
    /// The lowest rate is the best.
    Minimize,
}

impl Direction {
    /// The factor that turns a rate into something to maximise.
    pub(crate) fn sign(self) -> f64 {
        match self {
            Self::Maximize => 1.0,
            Self::Minimize => -1.0,
        }
    }

    /// The position of the best of `rates`; the first where several tie.
    pub(crate) fn best(self, rates: impl IntoIterator<Item = f64>) -> usize {
        let costs = rates.into_iter().map(|rate| -self.sign() * rate).enumerate();
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(position, _)| position)
    }
}

/// How independent beliefs compare.
#[derive(Clone, Debug, PartialEq)]
pub struct Contest {
    /// For each belief, the probability that its rate is the best.
    pub win_probability: Vec<f64>,
    /// For each belief, the expected distance from its rate to the best one.
    pub expected_loss: Vec<f64>,
    /// The expectation of the best rate.
    pub expected_best: f64,
}

/// A belief that has mass at or above the current panel.
struct Competitor {
    position: usize,
    density: Density,
    /// The probability of being below the top of the current panel.
    below: f64,
    /// Density over distribution function at the current nodes.
    hazard: [f64; NODES],
}

impl Contest {
    /// Integrates `P(k wins) = ∫ f_k ∏_{j≠k} F_j`, from the best end down to where the product of
    /// the distribution functions vanishes. Accurate to about 1e-8.
    ///
    /// ```
    /// use banditd::stats::{Beta, Contest, Direction};
    ///
    /// let beliefs = [Beta::FLAT.update(0.0, 1.0), Beta::FLAT.update(0.0, 4.0)];
    /// let contest = Contest::of(&beliefs, Direction::Maximize);
    /// assert!((contest.win_probability[0] - 5.0 / 7.0).abs() < 1e-8);
    /// ```
    pub fn of(beliefs: &[Beta], direction: Direction) -> Self {
        let sign = direction.sign();
        let mut competitors: Vec<Competitor> = (beliefs.iter().enumerate())
            .map(|(position, belief)| {
                let density = match direction {
                    Direction::Maximize => Density::of(*belief),
                    Direction::Minimize => Density::new(belief.beta(), belief.alpha()),
                };
                Competitor { position, density, below: 1.0, hazard: [0.0; NODES] }
            })
            .collect();
        competitors.sort_by(|a, b| b.density.high.total_cmp(&a.density.high));
        let floor =
            competitors.iter().map(|competitor| competitor.density.low).fold(f64::MIN, f64::max);
        // The best of many is more sharply peaked than any one of them.
        let narrowing = 1.0 / (1.0 + (beliefs.len() as f64 / 2.0).ln().max(0.0) / 5.0);

        let mut wins = vec![0.0; beliefs.len()];
        let mut best = 0.0;
        let mut top = competitors.first().map_or(floor, |competitor| competitor.density.high);
        while top > floor
            && competitors.iter().map(|competitor| competitor.below).product::<f64>() > 1e-11
        {
            let (bottom, reached) = next_panel(&competitors, top, narrowing);
            let panel = Panel::new(top, bottom);
            let mut all_below = [1.0; NODES];
            for competitor in &mut competitors[..reached] {
                let density = panel.nodes.map(|t| competitor.density.at(t));
                let above = panel.integrals_above(&density);
                for i in 0..NODES {
                    let below = (competitor.below - above[i]).max(1e-30);
                    all_below[i] *= below;
                    competitor.hazard[i] = density[i] / below;
                }
                competitor.below = (competitor.below - panel.integral(&density)).max(0.0);
            }
            let rates = panel.nodes.map(|t| logistic(sign * t));
            for competitor in &competitors[..reached] {
                for i in 0..NODES {
                    let mass = panel.weights[i] * competitor.hazard[i] * all_below[i];
                    wins[competitor.position] += mass;
                    best += mass * rates[i];
                }
            }
            top = bottom;
        }

        let total: f64 = wins.iter().sum();
        let expected_best = best / total;
        Self {
            win_probability: wins.iter().map(|win| win / total).collect(),
            expected_loss: (beliefs.iter())
                .map(|belief| (sign * (expected_best - belief.mean())).max(0.0))
                .collect(),
            expected_best,
        }
    }
}

/// The bottom of the widest panel that suits every density in it, and how many those are.
fn next_panel(competitors: &[Competitor], top: f64, narrowing: f64) -> (f64, usize) {
    let mut bottom = f64::MIN;
    for (reached, competitor) in competitors.iter().enumerate() {
        let high = competitor.density.high;
        if high > bottom {
            // A density that is too narrow for a panel from `top` starts one of its own.
            bottom = bottom.max(high.min(top - narrowing * competitor.density.step(top.min(high))));
        }
        if high <= bottom && high < top {
            return (bottom, reached);
        }
    }
    (bottom.min(top.next_down()), competitors.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// The closed form of P(X > Y) for whole parameters.
    fn exactly_above(x: Beta, y: Beta) -> f64 {
        let ln_beta = |a: f64, b: f64| libm::lgamma(a) + libm::lgamma(b) - libm::lgamma(a + b);
        (0..x.alpha() as u32)
            .map(f64::from)
            .map(|i| {
                (ln_beta(y.alpha() + i, x.beta() + y.beta())
                    - (x.beta() + i).ln()
                    - ln_beta(1.0 + i, x.beta())
                    - ln_beta(y.alpha(), y.beta()))
                .exp()
            })
            .sum()
    }

    fn any_belief() -> impl Strategy<Value = Beta> {
        (-3.0..1.0f64, -3.0..1.0f64, 0.0..9.0f64, -0.2..1.2f64).prop_map(|(a, b, size, rate)| {
            let trials = 10f64.powf(size).floor() - 1.0;
            let prior = Beta::new(10f64.powf(a), 10f64.powf(b)).unwrap();
            prior.update((trials * rate.clamp(0.0, 1.0)).floor(), trials)
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn two_beliefs_agree_with_the_closed_form(p in prop::array::uniform4(0.0..8.0f64)) {
            let [a, b, c, d] = p.map(|x| x.exp().floor());
            let (x, y) = (Beta::new(a, b).unwrap(), Beta::new(c, d).unwrap());
            let contest = Contest::of(&[x, y], Direction::Maximize);
            prop_assert!((contest.win_probability[0] - exactly_above(x, y)).abs() < 2e-8);
            let best = x.mean() * exactly_above(x.update(1.0, 1.0), y)
                + y.mean() * exactly_above(y.update(1.0, 1.0), x);
            prop_assert!((contest.expected_best - best).abs() < 2e-8);
        }

        #[test]
        fn probabilities_sum_to_one_and_nothing_is_nan(
            beliefs in prop::collection::vec(any_belief(), 1..=100),
            minimize: bool,
        ) {
            let direction = if minimize { Direction::Minimize } else { Direction::Maximize };
            let contest = Contest::of(&beliefs, direction);
            prop_assert!((contest.win_probability.iter().sum::<f64>() - 1.0).abs() < 1e-9);
            for value in contest.win_probability.iter().chain(&contest.expected_loss) {
                prop_assert!((0.0..=1.0 + 1e-12).contains(value));
            }
        }

        #[test]
        fn a_lone_belief_is_best_at_its_mean(belief in any_belief()) {
            let contest = Contest::of(&[belief], Direction::Maximize);
            prop_assert!((contest.expected_best - belief.mean()).abs() < 2e-8);
        }

        /// The best of Beta(a_k, 1) variables is Beta(sum a_k, 1), and k wins in proportion to a_k.
        #[test]
        fn many_power_laws_agree_with_their_closed_form(
            exponents in prop::collection::vec(-3.0..3.0f64, 2..=100),
            scale in -2.0..15.0f64,
        ) {
            let alphas: Vec<f64> = exponents.iter().map(|x| (x + scale).exp()).collect();
            let sum: f64 = alphas.iter().sum();
            let beliefs: Vec<_> = alphas.iter().map(|&a| Beta::new(a, 1.0).unwrap()).collect();
            let contest = Contest::of(&beliefs, Direction::Maximize);
            for (win, alpha) in contest.win_probability.iter().zip(&alphas) {
                prop_assert!((win - alpha / sum).abs() < 2e-8);
            }
            prop_assert!((contest.expected_best - sum / (sum + 1.0)).abs() < 2e-8);
        }
    }

    #[test]
    fn minimizing_swaps_the_winner_of_two() {
        let beliefs = [Beta::FLAT.update(50.0, 1000.0), Beta::FLAT.update(60.0, 1000.0)];
        let high = Contest::of(&beliefs, Direction::Maximize);
        let low = Contest::of(&beliefs, Direction::Minimize);
        assert!((high.win_probability[0] - low.win_probability[1]).abs() < 1e-8);
        assert!((high.expected_loss[0] - low.expected_loss[1]).abs() < 1e-9);
    }
}
