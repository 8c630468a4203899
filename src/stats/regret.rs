//! Regret: what was lost against always showing the best variant on offer.

use std::collections::BTreeMap;

use rand::Rng;

use super::thompson::Arm;
use super::value::Market;
use super::{Beta, Contest, Direction};

/// A stretch of traffic during which the same variants were on offer.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub on_offer: Vec<usize>,
    /// Each shown variant with its exposures, weighted by the level of the stretch.
    pub shown: Vec<(usize, f64)>,
}

impl Stretch {
    fn exposures(&self) -> f64 {
        self.shown.iter().map(|(_, exposures)| exposures).sum()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub expected: f64,
    /// What an even split of the same traffic would have lost.
    pub even_split: f64,
    /// The part of `expected` that is the winner's curse, where priors are flat. The best estimate
    /// exceeds the best true rate by about as much as the expected best exceeds that estimate in turn
    /// (the bootstrap's estimate of bias), and a posterior loss holds both steps.
    pub curse: f64,
}

/// The expected loss of each stretch.
pub fn losses(stretches: &[Stretch], beliefs: &[Beta], direction: Direction) -> Vec<Loss> {
    let mut bests: BTreeMap<&[usize], f64> = BTreeMap::new();
    (stretches.iter())
        .map(|stretch| {
            let best = *bests.entry(&stretch.on_offer).or_insert_with(|| {
                let on_offer: Vec<Beta> = stretch.on_offer.iter().map(|&k| beliefs[k]).collect();
                Contest::of(&on_offer, direction).expected_best
            });
            let loss = |k: usize| (direction.sign() * (best - beliefs[k].mean())).max(0.0);
            let each: f64 = stretch.on_offer.iter().map(|&k| loss(k)).sum();
            let least = stretch.on_offer.iter().map(|&k| loss(k)).fold(f64::MAX, f64::min);
            Loss {
                curse: 2.0 * stretch.exposures() * least,
                expected: stretch.shown.iter().map(|&(k, exposures)| exposures * loss(k)).sum(),
                even_split: stretch.exposures() * each / stretch.on_offer.len() as f64,
            }
        })
        .collect()
}

/// The total regret in one world that the beliefs allow.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// Against the variants that are best in that world.
    pub against_best: f64,
    /// Against those that lead in the beliefs. It is never more, and it can be nothing, as the
    /// truth is where variants are equal.
    pub against_leader: f64,
}

/// The total regret in each of `count` worlds drawn from the beliefs. Where `shared` has a row for
/// a world, that is the error in each log rate that these beliefs have in common with others.
pub fn draws(
    stretches: &[Stretch],
    beliefs: &[Beta],
    shared: &[Vec<f64>],
    direction: Direction,
    count: usize,
    rng: &mut impl Rng,
) -> Vec<Draw> {
    let mut by_offer: BTreeMap<&[usize], f64> = BTreeMap::new();
    let mut by_variant = vec![0.0; beliefs.len()];
    for stretch in stretches {
        *by_offer.entry(&stretch.on_offer).or_default() += stretch.exposures();
        for &(k, exposures) in &stretch.shown {
            by_variant[k] += exposures;
        }
    }
    let lead = |(offer, n): (&&[usize], &f64)| {
        (offer[direction.best(offer.iter().map(|&k| beliefs[k].mean()))], *n)
    };
    let leaders: Vec<(usize, f64)> = by_offer.iter().map(lead).collect();
    let arms: Vec<Arm> = beliefs.iter().map(|&belief| belief.into()).collect();
    let mut scores = Vec::with_capacity(arms.len());
    (0..count)
        .map(|world| {
            scores.clear();
            scores.extend(arms.iter().map(|arm| direction.sign() * arm.draw(rng)));
            for (score, error) in scores.iter_mut().zip(shared.get(world).into_iter().flatten()) {
                *score *= error.exp();
            }
            let best = |offer: &[usize]| offer.iter().map(|&k| scores[k]).fold(f64::MIN, f64::max);
            let possible: f64 = by_offer.iter().map(|(offer, n)| n * best(offer)).sum();
            let earned: f64 = by_variant.iter().zip(&scores).map(|(n, score)| n * score).sum();
            let led: f64 = leaders.iter().map(|&(k, n)| n * scores[k]).sum();
            Draw {
                against_best: (possible - earned).max(0.0),
                against_leader: (led - earned).max(0.0),
            }
        })
        .collect()
}

/// The limit of regret over the log of exposures for an optimal policy, given each variant's mean
/// (Lai and Robbins, "Asymptotically efficient adaptive allocation rules", 1985).
///
/// Where conversions have a value, `market` describes it, and the divergence is that of a Poisson
/// count with the same mean and variance as the value.
pub fn lai_robbins_rate(means: &[f64], leader: usize, market: Option<Market>) -> f64 {
    let best = means[leader];
    let divergence = |p: f64| match market {
        None => p * (p / best).ln() + (1.0 - p) * ((1.0 - p) / (1.0 - best)).ln(),
        Some(market) => (p * (p / best).ln() - p + best) / (market.mean + market.unit()),
    };
    means.iter().filter(|&&mean| mean != best).map(|&p| (best - p).abs() / divergence(p)).sum()
}
