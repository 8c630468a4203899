//! The estimators. `docs/events.md` gives their formulas.

use serde::Serialize;

/// With a smaller effective sample size, or with less of the traffic than this covered, the log cannot answer.
const FEWEST_EFFECTIVE: f64 = 100.0;
const LEAST_COVERED: f64 = 0.9;
/// The mean weight is 1 if the policy's variants were always on offer. Below this, they clearly were not.
const LEAST_MEAN_WEIGHT: f64 = 0.5;
const Z: f64 = 1.959_964;

/// Sums over choices, each of which has the weight 1 over its propensity.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub count: f64,
    pub rewards: f64,
    squared_rewards: f64,
    weights: f64,
    weighted_rewards: f64,
    squared_weights: f64,
    /// With the roots of the weights in their place.
    roots: f64,
    root_weighted_rewards: f64,
}

impl Sums {
    pub fn add(&mut self, propensity: f64, reward: f64) {
        let weight = 1.0 / propensity;
        *self += &Self {
            count: 1.0,
            rewards: reward,
            squared_rewards: reward * reward,
            weights: weight,
            weighted_rewards: weight * reward,
            squared_weights: weight * weight,
            roots: weight.sqrt(),
            root_weighted_rewards: weight.sqrt() * reward,
        };
    }

    fn mean(&self) -> f64 {
        self.rewards / self.count.max(1.0)
    }
}

impl std::ops::AddAssign<&Sums> for Sums {
    fn add_assign(&mut self, other: &Self) {
        self.count += other.count;
        self.rewards += other.rewards;
        self.squared_rewards += other.squared_rewards;
        self.weights += other.weights;
        self.weighted_rewards += other.weighted_rewards;
        self.squared_weights += other.squared_weights;
        self.roots += other.roots;
        self.root_weighted_rewards += other.root_weighted_rewards;
    }
}

impl<'a> std::iter::Sum<&'a Sums> for Sums {
    fn sum<I: Iterator<Item = &'a Sums>>(all: I) -> Self {
        let mut total = Self::default();
        all.for_each(|sums| total += sums);
        total
    }
}

/// A variant in one context: the policy's share for it, and what the log has of it there and in all contexts.
pub(super) struct Cell {
    pub share: f64,
    pub own: Sums,
    pub everywhere: Sums,
}

impl Cell {
    /// The reward model.
    fn predicted(&self) -> f64 {
        if self.own.count > 0.0 { self.own.mean() } else { self.everywhere.mean() }
    }

    /// The mean and the variance of one reward. Half a pseudo-choice with the `largest` reward and half
    /// of one with none keep the variance above 0, and ten from other contexts steady it.
    fn moments(&self, largest: f64) -> (f64, f64) {
        let (own, all) = (&self.own, &self.everywhere);
        let mean = (all.rewards + largest / 2.0) / (all.count + 1.0);
        let square = (all.squared_rewards + largest * largest / 2.0) / (all.count + 1.0);
        let [mean, square] = [(own.rewards, mean), (own.squared_rewards, square)]
            .map(|(sum, usual)| (sum + 10.0 * usual) / (own.count + 10.0));
        (mean, (square - mean * mean).max(0.0))
    }
}

/// A policy's mean reward for each choice, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    /// The estimate itself.
    pub value: f64,
    /// The low end of its interval.
    pub low: f64,
    /// The high end.
    pub high: f64,
}

/// What a log says of one policy.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluation {
    /// Self-normalised inverse propensity weighting (Swaminathan and Joachims, 2015).
    pub self_normalised: Estimate,
    /// Doubly robust (Dudík, Langford and Li, 2011), with each context's and variant's mean as the reward model.
    pub doubly_robust: Estimate,
    /// With weights that steady the variance where a bandit made the log (Hadad and others, 2021).
    pub adaptively_weighted: Estimate,
    /// How many choices of the policy itself the log is worth.
    pub effective_sample_size: f64,
    /// Why the log cannot answer, if it cannot.
    pub problem: Option<String>,
}

/// `contexts` have their number of choices, and a cell for each variant that the policy shows there.
pub(super) fn evaluate(contexts: &[(f64, Vec<Cell>)], largest: f64) -> Evaluation {
    let (total, largest) = (
        contexts.iter().map(|context| context.0).sum::<f64>(),
        largest.max(f64::MIN_POSITIVE.sqrt()),
    );
    // The first argument is the share of all choices that the policy would make in the cell.
    let sum = |term: &dyn Fn(f64, &Cell) -> f64| -> f64 {
        contexts
            .iter()
            .flat_map(|(count, cells)| {
                cells.iter().map(move |cell| term(count / total * cell.share, cell))
            })
            .sum()
    };
    let weights = sum(&|_, cell| cell.share * cell.own.weights);
    let squared_weights = |cell: &Cell| cell.share.powi(2) * cell.own.squared_weights;
    let usual = sum(&|share, cell| share * cell.moments(largest).0);
    // Contexts differ, and the log has only a sample of them.
    let in_context =
        |cells: &[Cell]| cells.iter().map(|cell| cell.share * cell.predicted()).sum::<f64>();
    let predicted = sum(&|share, cell| share * cell.predicted());
    let between = contexts
        .iter()
        .map(|(count, cells)| count * (in_context(cells) - predicted).powi(2))
        .sum::<f64>()
        / total.powi(2);
    let estimate =
        |value: f64, variance: f64| wilson(value, usual * (largest - usual) / variance, largest);

    let self_normalised = estimate(
        sum(&|_, cell| cell.share * cell.own.weighted_rewards) / weights,
        sum(&|_, cell| {
            squared_weights(cell)
                * (cell.moments(largest).1 + (cell.moments(largest).0 - usual).powi(2))
        }) / weights.powi(2),
    );
    let doubly_robust = estimate(
        predicted
            + sum(&|_, cell| {
                cell.share * (cell.own.weighted_rewards - cell.predicted() * cell.own.weights)
            }) / total,
        // Each reward counts by its weight, and through the model by what the weights fall short of their mean.
        between
            + sum(&|share, cell| {
                let (count, mean_weight) =
                    (cell.own.count.max(1.0), cell.share * cell.own.weights / total);
                cell.moments(largest).1
                    * (squared_weights(cell) / total.powi(2)
                        + (share.powi(2) - mean_weight.powi(2)) / count)
            }),
    );
    let adaptively_weighted = estimate(
        sum(&|share, cell| {
            share
                * if cell.own.count > 0.0 {
                    cell.own.root_weighted_rewards / cell.own.roots
                } else {
                    cell.predicted()
                }
        }),
        between
            + sum(&|share, cell| {
                share.powi(2)
                    * cell.moments(largest).1
                    * (cell.own.weights / cell.own.roots.powi(2)).min(1.0)
            }),
    );

    let (covered, mean_weight) =
        (sum(&|share, cell| if cell.own.count > 0.0 { share } else { 0.0 }), weights / total);
    let effective_sample_size =
        if weights > 0.0 { weights.powi(2) / sum(&|_, cell| squared_weights(cell)) } else { 0.0 };
    let problem = if covered < LEAST_COVERED {
        Some(format!(
            "{:.0}% of its choices are of a kind that the log never made",
            100.0 * (1.0 - covered)
        ))
    } else if effective_sample_size < FEWEST_EFFECTIVE {
        Some(format!(
            "the log is worth {effective_sample_size:.0} of its choices, and {FEWEST_EFFECTIVE} are needed"
        ))
    } else if mean_weight < LEAST_MEAN_WEIGHT {
        Some(format!(
            "its choices had a real chance for only about {:.0}% of the log",
            100.0 * mean_weight
        ))
    } else {
        None
    };
    Evaluation {
        self_normalised,
        doubly_robust,
        adaptively_weighted,
        effective_sample_size,
        problem,
    }
}

/// Wilson's interval for the mean of `size` rewards from 0 to `largest`. Unlike a symmetric one, it holds where rewards are rare.
fn wilson(value: f64, size: f64, largest: f64) -> Estimate {
    let (share, pull) = ((value / largest).clamp(0.0, 1.0), Z * Z / size);
    let (centre, reach) =
        (share + pull / 2.0, (pull * share * (1.0 - share) + pull * pull / 4.0).sqrt());
    Estimate {
        value,
        low: largest * (centre - reach) / (1.0 + pull),
        high: largest * (centre + reach) / (1.0 + pull),
    }
}
