//! Regret: what was lost against always showing the best variant that was available.

use std::collections::BTreeMap;

use rand::Rng;

use super::thompson::Arm;
use super::value::OrderValuePrior;
use super::{Beta, Contest, Direction};

/// Traffic during which the same variants were available.
#[derive(Clone, Debug)]
pub struct Epoch {
    pub available: Vec<usize>,
    /// Each shown variant with its exposures, weighted by the time effect of the epoch.
    pub shown: Vec<(usize, f64)>,
    /// The same exposures by slot, the most valuable first. It is empty unless they were in rankings.
    pub slots: Vec<f64>,
}

impl Epoch {
    /// What its slots earn at these `scores` if they are filled in the order of `merits`.
    fn best_ranking(&self, merits: &[f64], scores: &[f64]) -> f64 {
        let mut order = self.available.clone();
        order.sort_unstable_by(|&a, &b| merits[b].total_cmp(&merits[a]));
        order.iter().cycle().zip(&self.slots).map(|(&k, exposures)| exposures * scores[k]).sum()
    }

    fn exposures(&self) -> f64 {
        self.shown.iter().map(|(_, exposures)| exposures).sum()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub expected: f64,
    /// What an even split of the same traffic would have lost.
    pub even_split: f64,
    /// The winner's curse in `expected`: how far the expected best rate lies above the highest
    /// estimate. The prior has already taken the luck out of that estimate.
    pub curse: f64,
}

/// The expected loss of each epoch.
pub fn losses(epochs: &[Epoch], beliefs: &[Beta], direction: Direction) -> Vec<Loss> {
    let mut bests: BTreeMap<&[usize], f64> = BTreeMap::new();
    (epochs.iter())
        .map(|epoch| {
            if !epoch.slots.is_empty() {
                let scores: Vec<f64> =
                    beliefs.iter().map(|belief| direction.sign() * belief.mean()).collect();
                let (possible, even) = (
                    epoch.best_ranking(&scores, &scores),
                    epoch.available.iter().map(|&k| scores[k]).sum::<f64>()
                        / epoch.available.len() as f64,
                );
                let earned: f64 =
                    epoch.shown.iter().map(|&(k, exposures)| exposures * scores[k]).sum();
                return Loss {
                    expected: (possible - earned).max(0.0),
                    even_split: (possible - even * epoch.exposures()).max(0.0),
                    curse: 0.0,
                };
            }
            let best = *bests.entry(&epoch.available).or_insert_with(|| {
                let available: Vec<Beta> = epoch.available.iter().map(|&k| beliefs[k]).collect();
                Contest::of(&available, direction).expected_best
            });
            let loss = |k: usize| (direction.sign() * (best - beliefs[k].mean())).max(0.0);
            let each: f64 = epoch.available.iter().map(|&k| loss(k)).sum();
            let least = epoch.available.iter().map(|&k| loss(k)).fold(f64::MAX, f64::min);
            Loss {
                curse: epoch.exposures() * least,
                expected: epoch.shown.iter().map(|&(k, exposures)| exposures * loss(k)).sum(),
                even_split: epoch.exposures() * each / epoch.available.len() as f64,
            }
        })
        .collect()
}

/// The total regret in one draw from the beliefs.
#[derive(Clone, Copy, Debug)]
pub struct RegretSample {
    /// Against the variants that are best in that draw.
    pub against_best: f64,
    /// Against the variants with the best means. Unlike the other it can be 0, as the true regret is
    /// when variants are equal.
    pub against_leader: f64,
}

/// The total regret in each of `count` draws from the beliefs. `shared` may have a row for each
/// draw, with the error in each variant's log rate that this segment shares with the others.
pub fn draws(
    epochs: &[Epoch],
    beliefs: &[Beta],

    shared: &[Vec<f64>],
    direction: Direction,
    count: usize,
    rng: &mut impl Rng,
) -> Vec<RegretSample> {
    let mut by_available: BTreeMap<&[usize], f64> = BTreeMap::new();
    let mut by_variant = vec![0.0; beliefs.len()];
    for epoch in epochs {
        if epoch.slots.is_empty() {
            *by_available.entry(&epoch.available).or_default() += epoch.exposures();
        }
        for &(k, exposures) in &epoch.shown {
            by_variant[k] += exposures;
        }
    }
    let lead = |(available, n): (&&[usize], &f64)| {
        (available[direction.best(available.iter().map(|&k| beliefs[k].mean()))], *n)
    };
    let leaders: Vec<(usize, f64)> = by_available.iter().map(lead).collect();
    let arms: Vec<Arm> = beliefs.iter().map(|&belief| belief.into()).collect();
    let mut scores = Vec::with_capacity(arms.len());
    let (rankings, means) = (
        epochs.iter().filter(|epoch| !epoch.slots.is_empty()),
        beliefs.iter().map(|belief| direction.sign() * belief.mean()).collect::<Vec<_>>(),
    );
    (0..count)
        .map(|draw| {
            scores.clear();
            scores.extend(arms.iter().map(|arm| direction.sign() * arm.draw(rng)));
            for (score, error) in scores.iter_mut().zip(shared.get(draw).into_iter().flatten()) {
                *score *= error.exp();
            }
            let best =
                |available: &[usize]| available.iter().map(|&k| scores[k]).fold(f64::MIN, f64::max);
            let possible: f64 = by_available
                .iter()
                .map(|(available, n)| n * best(available))
                .chain(rankings.clone().map(|epoch| epoch.best_ranking(&scores, &scores)))
                .sum();
            let earned: f64 = by_variant.iter().zip(&scores).map(|(n, score)| n * score).sum();
            let led: f64 = leaders
                .iter()
                .map(|&(k, n)| n * scores[k])
                .chain(rankings.clone().map(|epoch| epoch.best_ranking(&means, &scores)))
                .sum();
            RegretSample {
                against_best: (possible - earned).max(0.0),
                against_leader: (led - earned).max(0.0),
            }
        })
        .collect()
}

/// The limit of regret over the log of exposures for an optimal policy, given each variant's mean
/// (Lai and Robbins, "Asymptotically efficient adaptive allocation rules", 1985).
///
/// Where conversions have a value, `order_prior` describes it, and the divergence is that of a Poisson
/// count with the same mean and variance as the value.
pub fn lai_robbins_rate(means: &[f64], leader: usize, order_prior: Option<OrderValuePrior>) -> f64 {
    let best = means[leader];
    let divergence = |p: f64| match order_prior {
        None => p * (p / best).ln() + (1.0 - p) * ((1.0 - p) / (1.0 - best)).ln(),
        Some(order_prior) => (p * (p / best).ln() - p + best) / order_prior.poisson_unit(),
    };
    means.iter().filter(|&&mean| mean != best).map(|&p| (best - p).abs() / divergence(p)).sum()
}
